//! `when_full = "evict"`: a tenant loses its own coldest keys.

use std::ops::Range;
use std::thread::sleep;
use std::time::Duration;

use cotenant_testkit::{Client, Flavor, eventually};

use crate::site::*;

fn values(prefix: &str, numbers: Range<usize>) -> impl Iterator<Item = Command> {
    numbers.map(move |n| set(format!("{prefix}{n}"), 10_000))
}

fn left(client: &mut Client, prefix: &str, count: usize) -> i64 {
    let replies = client.pipeline((0..count).map(|n| words(format!("EXISTS {prefix}{n}"))));
    replies.iter().map(|reply| reply.int()).sum()
}

#[test]
fn the_least_recently_used_keys_go_and_never_a_neighbours() {
    for shape in Shape::SHARED {
        let site = Site::start(shape, &format!("{WITH_QUOTA}\nwhen_full = 'evict'"));
        let (mut client, mut neighbour) = (site.login("t"), site.login("t1"));
        assert_accepted(&mut neighbour, values("cold", 0..100));
        let before = site.total("used_memory");
        assert_accepted(&mut client, values("used", 0..500).chain(values("cold", 0..1000)));
        // Servers tell idle time in whole seconds.
        sleep(Duration::from_millis(2100));
        assert_accepted(&mut client, (0..500).map(|n| words(format!("GETRANGE used{n} 0 0"))));
        assert_accepted(&mut client, values("new", 0..900));
        assert_eq!([left(&mut client, "used", 500), left(&mut client, "new", 900)], [500, 900]);
        assert!(left(&mut client, "cold", 1000) < 650);

        assert_accepted(&mut client, values("flood", 0..4000));
        site.assert_at_quota("an evicting tenant", before);
        assert_eq!(left(&mut neighbour, "cold", 100), 100);
        let evicted = site.status("t").evicted_keys;
        assert!(evicted > 4000);
        assert!(client.info("evicted_keys").unwrap().parse::<u64>().unwrap() >= evicted);
    }
}

#[test]
fn by_choice_only_keys_with_a_ttl_go() {
    let settings = format!("{WITH_QUOTA}\nwhen_full = 'evict-volatile'");
    let site = Site::start(Shape::Standalone(Flavor::Redis8), &settings);
    let mut client = site.login("t");
    assert_accepted(&mut client, values("kept", 0..1000));
    assert_accepted(&mut client, values("ttl", 0..3000).map(|set| [set, words("EX 999")].concat()));
    let accepted = site.flood("t", |n| set(n, 10_000));
    assert_eq!(client.run("DBSIZE").int(), 1000 + accepted as i64);
    assert_eq!(left(&mut client, "kept", 1000), 1000);
}

#[test]
fn max_keys_evicts_too_also_on_a_server_that_counts_uses() {
    let lfu = ["--maxmemory-policy", "allkeys-lfu"];
    let mut site = Site::without_gateway(Shape::Standalone(Flavor::Valkey9), &lfu);
    site.add_gateway("max_keys = 200\nwhen_full = 'evict'");
    let mut client = site.login("t");
    assert_accepted(&mut client, (0..1000).map(|n| set(format!("hot{}", n % 10), 1)));
    assert_accepted(&mut client, (0..2000).map(|n| set(n, 1)));
    eventually("it is within its limit", || (180..=200).contains(&client.run("DBSIZE").int()));
    assert_eq!(left(&mut client, "hot", 10), 10);
}
