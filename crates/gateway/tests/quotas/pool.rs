//! With no quota set, a flood stops before a shared server evicts or refuses anyone.

use cotenant_testkit::{Flavor, Value};

use crate::site::*;

fn site(shape: Shape, policy: &str, settings: &str) -> Site {
    let args = ["--maxmemory", "40mb", "--maxmemory-policy", policy];
    let mut site = Site::without_gateway(shape, &args);
    site.add_gateway(settings);
    site
}

fn assert_unharmed(site: &Site, quiet: &str, keys: i64) {
    let mut quiet = site.login(quiet);
    assert_eq!(quiet.run("DBSIZE"), Value::Int(keys));
    assert_accepted(&mut quiet, (0..100).map(|n| set(format!("more{n}"), 1000)));
    assert_accepted(&mut quiet, (0..100).map(|n| words(format!("DEL more{n}"))));
    assert_eq!(site.total("evicted_keys"), 0);
    for server in site.pool.servers() {
        assert_eq!(server.client().info("errorstat_OOM"), None);
    }
}

#[test]
fn floods_stop_and_a_quiet_neighbour_goes_on() {
    for (shape, policy) in
        Shape::SHARED.into_iter().zip(["allkeys-lru", "noeviction", "allkeys-lru"])
    {
        let site = site(shape, policy, "");
        assert_accepted(&mut site.login("t2"), (0..1000).map(|n| set(n, 1000)));
        // What has not been counted when the pressure begins is taken for growth under it.
        cotenant_testkit::eventually("it is counted", || site.status("t2").keys == Some(1000));
        assert!(site.flood("t", |n| set(n, 10_000)) > 2500, "it may use most of the server");
        // Buffers that the server frees after a flood can make room for a few more values.
        let mut client = site.login("t");
        let top_up = |n| client.pipeline([set(format!("last{n}"), 10_000), set("k", 1)]).remove(1);
        let refusal = (0..50).map(top_up).find(is_oom).expect("a small write is refused too");
        assert!(refusal.error().contains("shared server is nearly full"));
        assert_unharmed(&site, "t2", 1000);
        site.flood("t1", |n| words(format!("SETBIT {n} 800000 1")));
        assert_unharmed(&site, "t2", 1000);
        assert_accepted(&mut site.login("t"), [words("FLUSHALL")]);
        cotenant_testkit::eventually("there is room", || !is_oom(&site.login("t1").run("SET k v")));
    }
}

#[test]
fn a_full_shard_stops_a_spread_tenant_while_the_others_are_empty() {
    let site = site(Shape::Spread(Flavor::Redis8), "allkeys-lru", "");
    assert_accepted(&mut site.login("t2"), (0..1000).map(|n| set(n, 1000)));
    site.flood("t", |n| set(format!("{{hot}}{n}"), 10_000));
    assert_unharmed(&site, "t2", 1000);
}

#[test]
fn a_tenant_that_evicts_keeps_to_its_part_by_itself() {
    let site = site(Shape::Standalone(Flavor::Redis8), "allkeys-lru", "when_full = 'evict'");
    assert_accepted(&mut site.login("t2"), (0..1000).map(|n| set(n, 1000)));
    assert_accepted(&mut site.login("t"), (0..8000).map(|n| set(n, 10_000)));
    assert!(site.login("t").run("DBSIZE").int() > 2500);
    assert_unharmed(&site, "t2", 1000);
}

#[test]
fn one_command_cannot_fill_the_server() {
    let site = site(Shape::Standalone(Flavor::Redis8), "allkeys-lru", "");
    assert_accepted(&mut site.login("t2"), (0..1000).map(|n| set(n, 1000)));
    let mut client = site.login("t");
    assert!(is_oom(&client.run("SETBIT b 800000000 1")));
    assert_eq!(client.run("SETBIT b 160000000 1"), Value::Int(0));
    client.ok("SET k v");
    cotenant_testkit::eventually("it is measured", || {
        site.total("tracking_clients") == 1 && site.status("t").keys == Some(2)
    });
    assert!(is_oom(&client.run("COPY b c")));
    assert_unharmed(&site, "t2", 1000);
}
