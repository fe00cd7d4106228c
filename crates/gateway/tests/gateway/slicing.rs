//! Long commands, cut into slices, against what a private server replies.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use cotenant_testkit::{Client, Cluster, Flavor, Server, Value, eventually};

use crate::load::{Load, statistic};
use crate::rig::{Rig, SPREAD};

const SIZE: usize = 7000;
const READS: &str = "HGETALL h,HKEYS h,HVALS h,SMEMBERS s,LRANGE l 0 -1,LRANGE l 100 6500,\
    LRANGE l -6000 -2,LRANGE l -99999 99999,LRANGE l -6900 6800,ZRANGE z 0 -1,\
    ZRANGE z 5 -5 WITHSCORES,zrange z 0 6000 rev withscores,ZREVRANGE z 3 -1 WITHSCORES,\
    ZRANGEBYSCORE z -inf +inf,ZRANGEBYSCORE z (10 2000 WITHSCORES,\
    ZRANGEBYSCORE z 10 (2300 LIMIT 7 5500,ZREVRANGEBYSCORE z (2200 5 LIMIT 9 -1 WITHSCORES,\
    ZRANGE z +inf 1 BYSCORE REV,ZRANGE z 1 2222.5 BYSCORE LIMIT 1 99999";
/// These are short, or wrong.
const OTHER_READS: &str = "LRANGE l 0 9,LRANGE l 6999 -1,LRANGE l 9000 -1,LRANGE l 0 -9000,\
    LRANGE l 0 x,LRANGE l -9223372036854775807 9223372036854775807,LRANGE h 0 -1,HGETALL l,\
    SMEMBERS none,ZRANGE z 0 -1 LIMIT 0 9000,ZRANGE z 0 -1 REV REV,ZREVRANGE z 0 -1 BYSCORE,\
    ZRANGEBYSCORE z 5 1,ZRANGEBYSCORE z x 1,ZRANGEBYSCORE z -inf +inf LIMIT -1 9000,\
    ZRANGEBYSCORE z -inf +inf LIMIT 9223372036854775807 9223372036854775807,ZRANGE z - + BYLEX";

fn store(client: &mut Client, command: &str, element: impl Fn(usize) -> Vec<String>) {
    let args = command.split(' ').map(String::from).chain((0..SIZE).flat_map(element));
    assert_eq!(client.call(&Vec::from_iter(args)).int(), SIZE as i64);
}

fn fill(client: &mut Client) {
    store(client, "HSET h", |n| vec![format!("f{n}"), format!("v\r\n{n}")]);
    store(client, "SADD s", |n| vec![format!("m{n}")]);
    store(client, "RPUSH l", |n| vec![format!("e{}", n % 5000)]);
    store(client, "ZADD z", |n| vec![format!("{}.5", n / 3), format!("m{n}")]);
}

/// Hashes and sets have no order that two servers would agree on.
fn canonical(line: &str, mut reply: Value) -> Value {
    if let Value::Array(items) | Value::Map(items) | Value::Set(items) = &mut reply
        && line.starts_with(['H', 'S'])
    {
        let mut groups = Vec::from_iter(items.chunks(1 + usize::from(line.starts_with("HGETALL"))));
        groups.sort();
        *items = groups.concat();
    }
    reply
}

#[test]
fn sliced_reads_give_the_replies_of_a_private_server() {
    for flavor in Flavor::SHARED {
        let (rig, private) = (Rig::with(flavor, ""), Server::start(flavor));
        let (mut clients, _neighbour) = ([rig.login("a"), private.client()], rig.login("a1"));
        clients.iter_mut().for_each(fill);
        rig.server.client().ok("CONFIG RESETSTAT");
        for protocol in ["HELLO 2", "HELLO 3"] {
            clients.iter_mut().for_each(|client| drop(client.run(protocol)));
            for line in READS.split(',').chain(OTHER_READS.split(',')) {
                let [ours, theirs] = clients.each_mut().map(|it| canonical(line, it.run(line)));
                assert!(ours == theirs, "{line} after {protocol} on {flavor:?}");
            }
        }
        let calls = |command| statistic(&rig.server, command, "calls");
        assert_eq!(["hkeys", "hvals", "zrevrangebyscore"].map(calls), [0; 3]);
        assert_eq!(calls("exec"), 2 * (READS.split(',').count() as u64 + 1), "one for each");
    }
}

#[test]
fn reads_are_sliced_on_a_cluster() {
    let rig = Rig::<Cluster>::on_cluster(Flavor::Redis8, "");
    let (mut spread, mut pinned) = (rig.login(SPREAD), rig.login("a"));
    [&mut spread, &mut pinned].into_iter().for_each(fill);
    // The spread tenant is now on every node, and so beside the pinned one.
    spread.run("DBSIZE");
    let private = Server::start(Flavor::Redis8);
    fill(&mut private.client());
    for line in READS.split(',') {
        let expected = canonical(line, private.client().run(line));
        assert!(canonical(line, pinned.run(line)) == expected, "{line}");
        assert!(canonical(line, spread.run(line)) == expected, "{line}");
    }
    assert!(statistic(&rig.server, "exec", "calls") > READS.split(',').count() as u64);
}

#[test]
fn a_tenant_with_no_neighbours_reads_whole() {
    let rig = Rig::start();
    let mut client = rig.login("a");
    fill(&mut client);
    // Not a set, since the accountant's sweeps sample those with SSCAN.
    (0..3).for_each(|_| assert_eq!(client.run("HVALS h").items().len(), SIZE));
    assert_eq!(["hvals", "hscan"].map(|name| statistic(&rig.server, name, "calls")), [3, 0]);
}

#[test]
fn a_big_key_among_small_ones_is_found_and_halves_stay_in_step() {
    let rig = Rig::start();
    let (mut client, _neighbour) = (rig.login("a"), rig.login("a1"));
    store(&mut client, "HSET h", |n| vec![format!("field{n}"), format!("field{n}")]);
    let mut sliced_rounds = 0;
    eventually("the big key is read in slices", || {
        for small in ["HKEYS", "HVALS", "HGETALL"] {
            client.pipeline(vec![vec![small, "small"]; 50]);
        }
        let whole = statistic(&rig.server, "hscan", "calls");
        assert!(client.run("HKEYS h") == client.run("HVALS h"));
        sliced_rounds += usize::from(statistic(&rig.server, "hscan", "calls") > whole);
        sliced_rounds == 2
    });
}

#[test]
fn a_sliced_read_keeps_its_place_in_a_pipeline() {
    let rig = Rig::start();
    let (mut client, _neighbour) = (rig.login("a"), rig.login("a1"));
    fill(&mut client);
    rig.server.client().ok("CONFIG RESETSTAT");
    client.write(b"RPUSH l last\r\nLRANGE l 0 -1\r\nDEL l\r\nLRANGE l 0 -1\r\n");
    assert_eq!(client.read().int(), SIZE as i64 + 1);
    assert_eq!(client.read().items().last(), Some(&Value::bulk("last")));
    assert_eq!([client.read(), client.read()], [Value::Int(1), Value::Array(Vec::new())]);
    let calls = |command| statistic(&rig.server, command, "calls");
    assert_eq!(["del", "unlink", "exec"].map(calls), [0, 1, 1]);
}

#[test]
fn a_read_that_a_swap_overtakes_shows_no_write_to_another_database() {
    let rig = Rig::start();
    let (mut reader, mut writer, _neighbour) = (rig.login("a"), rig.login("a"), rig.login("a1"));
    for part in 0..20 {
        store(&mut reader, "HSET h", |n| vec![format!("f{part}-{n}"), "v".into()]);
    }
    writer.ok("SELECT 1");
    reader.write(b"HVALS h\r\n");
    eventually("the read has begun", || statistic(&rig.server, "hscan", "calls") > 0);
    writer.ok("SWAPDB 0 1");
    assert_eq!(writer.run("HSET h written in-database-1").int(), 1);
    let length = reader.read().items().len();
    assert!([0, 20 * SIZE].contains(&length), "{length}");
}

/// Each write gives twenty fields one new value, so a torn read shows two.
fn read_beside_writers(rig: &Rig, writers: [Client; 2], key: &str) {
    let (mut reader, _neighbour) = (rig.login("a"), rig.login("a1"));
    store(&mut reader, "HSET h", |n| vec![format!("f{n}"), "0".into()]);
    let script = "for n = 0, 19 do redis.call('HINCRBY', KEYS[1], 'f' .. n * 300, 1) end";
    let writers = Load::start(writers, &["EVAL", script, "1", key], 1);
    for _ in 0..10 {
        let before = writers.replies();
        eventually("the writers go on", || writers.replies() > before + 4);
        let reply = reader.run("HVALS h");
        let changed = Vec::from_iter(reply.items().iter().filter(|it| **it != Value::bulk("0")));
        let values = BTreeSet::from_iter(&changed);
        assert_eq!((reply.items().len(), changed.len(), values.len()), (SIZE, 20, 1));
    }
}

#[test]
fn writers_are_held_so_that_a_read_is_neither_torn_nor_whole() {
    let rig = Rig::start();
    read_beside_writers(&rig, [(); 2].map(|()| rig.login("a")), "h");
    assert_eq!(statistic(&rig.server, "hvals", "calls"), 0);
}

#[test]
fn writers_that_cannot_be_held_make_the_read_run_whole() {
    let rig = Rig::start();
    read_beside_writers(&rig, [(); 2].map(|()| rig.server.client()), "tenant:a:h");
    assert!(statistic(&rig.server, "hvals", "calls") > 0);
}

#[test]
fn fields_that_expire_during_a_read_do_not_tear_it() {
    for flavor in [Flavor::Redis8, Flavor::Valkey9] {
        let rig = Rig::with(flavor, "");
        let (mut client, _neighbour) = (rig.login("a"), rig.login("a1"));
        store(&mut client, "HSET h", |n| vec![n.to_string(), "v".into()]);
        // They expire in the order of their names, so at any moment those that are left are the last.
        let start_ms = client.run("TIME").items()[0].text().parse::<usize>().unwrap() * 1000 + 1500;
        let expire = |n: usize| format!("HPEXPIREAT h {} FIELDS 1 {n}", start_ms + n);
        client.pipeline((0..1500).map(|n| expire(n).split(' ').map(String::from).collect()));
        let (mut left, deadline) = (SIZE, Instant::now() + Duration::from_secs(60));
        while left > SIZE - 1500 {
            let reply = client.run("HKEYS h");
            let names = reply.items().iter().map(|name| name.text().parse::<usize>().unwrap());
            left = reply.items().len();
            assert!(BTreeSet::from_iter(names).into_iter().eq(SIZE - left..SIZE), "{flavor:?}");
            assert!(Instant::now() < deadline);
        }
        assert!(statistic(&rig.server, "hscan", "calls") > 0);
    }
}
