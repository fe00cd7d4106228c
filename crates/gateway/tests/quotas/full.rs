//! What a tenant can do near its limits and at them, and what it is told.

use std::thread::sleep;
use std::time::{Duration, Instant};

use cotenant_testkit::{Client, Flavor, Server, Value, eventually};

use crate::site::*;

const SMALL: &str = "max_memory = '2mb'";
/// Of 10 kB each, they make 80% of the quota.
const MOST: usize = 1620;

/// Just past the limit, and no further.
fn fill(client: &mut Client) {
    let replies = client.pipeline((0..3000).map(|n| set(n, 1000)));
    assert!(replies.last().is_some_and(|reply| matches!(reply, Value::Error(_))));
}

#[test]
fn overwriting_and_expiring_at_four_fifths_is_never_refused() {
    for shape in Shape::SHARED {
        let site = Site::start(shape, WITH_QUOTA);
        let (before, mut client) = (site.empty(), site.login("t"));
        assert_accepted(&mut client, (0..4 * MOST).map(|n| set(n % MOST, 10_000)));
        assert!(site.total("used_memory") - before > QUOTA * 79 / 100);
        let expiring = |n| [set(format!("brief{n}"), 10_000), words("PX 1")].concat();
        assert_accepted(&mut client, (0..2 * MOST).map(expiring));
        let churn = |n| [set(format!("gone{n}"), 10_000), words(format!("DEL gone{n}"))];
        assert_accepted(&mut client, (0..MOST).flat_map(churn));
    }
}

#[test]
fn deleted_space_is_usable_at_once_and_expired_space_within_two_seconds() {
    for shape in Shape::SHARED {
        let site = Site::start(shape, SMALL);
        let mut client = site.login("t");
        // Among these, a server is slow to find the few keys that have expired.
        let lasting = (0..20_000).map(|n| words(format!("SET {n} v EX 9999")));
        assert_accepted(&mut site.login("t1"), lasting);
        fill(&mut client);
        let deletes = (0..200).map(|n| words(format!("DEL {n}")));
        assert_accepted(&mut client, deletes.chain((0..100).map(|n| set(n, 1000))));

        fill(&mut client);
        assert_accepted(&mut client, (0..200).map(|n| words(format!("PEXPIRE {n} 300"))));
        sleep(Duration::from_millis(2300));
        assert_accepted(&mut client, (0..100).map(|n| set(format!("new{n}"), 1000)));

        fill(&mut client);
        assert_accepted(&mut client, [words("FLUSHDB"), set("k", 1000)]);
    }
}

#[test]
fn a_full_tenant_is_answered_as_by_a_full_server() {
    let eval = |script: &str| vec!["EVAL".into(), script.into(), "0".into()];
    let lines = |lines: &[&str]| Vec::from_iter(lines.iter().map(words));
    let probes = [
        lines(&["SET k v", "APPEND 1 v", "INCR n", "LPUSH l v", "COPY 1 c", "SETBIT b 1 1"]),
        lines(&["STRLEN 1", "DEL none", "EXPIRE 1 999", "LPOP none", "RENAME 2 b", "HDEL h f"]),
        lines(&["MULTI", "STRLEN 1", "DEL none", "EXEC"]),
        lines(&["MULTI", "DEL 1", "SET k v", "EXEC", "EXISTS 1"]),
        vec![
            eval("return redis.call('STRLEN', '1')"),
            eval("return redis.call('SET', 'k', 'v')"),
            eval("return redis.pcall('INCR', 'n')"),
            eval("redis.pcall('SET', 'k', 'v') return redis.call('DEL', 'none')"),
            eval("redis.call('SELECT', 1) return redis.call('SET', 'k', 'v')"),
            eval("redis.call('DEL', 'none') return redis.call('SET', 'begun', 'v')"),
        ],
        vec![
            words("MULTI"),
            eval("return redis.call('SET', 'k', 'v')"),
            words("DEL none"),
            words("EXEC"),
        ],
    ]
    .concat();
    fn code_only(reply: Value) -> Value {
        match reply {
            Value::Error(error) => Value::Error(error.split(' ').next().unwrap().into()),
            Value::Array(items) => Value::Array(items.into_iter().map(code_only).collect()),
            other => other,
        }
    }
    for flavor in Flavor::SHARED {
        let (site, private) =
            (Site::start(Shape::Standalone(flavor), SMALL), Server::start(flavor));
        let (mut ours, mut theirs) = (site.login("t"), private.client());
        fill(&mut ours);
        assert_accepted(&mut theirs, (0..3).map(|n| set(n, 1000)));
        theirs.ok("CONFIG SET maxmemory 1");
        // Some servers refuse to queue anything, even what they would run.
        let queues_reads = theirs.pipeline(lines(&["MULTI", "GET 1", "DISCARD"]))[1]
            == Value::Simple("QUEUED".into());
        let mut is_queueing = false;
        for probe in &probes {
            is_queueing |= probe[0] == "MULTI";
            let (got, expected) = (code_only(ours.call(probe)), code_only(theirs.call(probe)));
            if queues_reads || !is_queueing {
                assert_eq!(got, expected, "{probe:?} on {flavor:?}");
            }
            is_queueing &= probe[0] != "EXEC";
        }
        assert_eq!(
            ours.run("SET k v").error(),
            "OOM tenant quota exceeded: command not allowed when used memory > 'max_memory' (2097152 bytes)."
        );
        assert!(site.status("t").incidents.refusals["max_memory"] > 0);
        site.login("t1").ok("SET k v");
    }
}

#[test]
fn a_transaction_is_judged_again_at_exec_and_a_script_that_only_deletes_always_runs() {
    let site = Site::start(Shape::Standalone(Flavor::Redis8), SMALL);
    let (mut early, mut client) = (site.login("t"), site.login("t"));
    assert_accepted(&mut early, ["WATCH w", "MULTI", "SET k v"].map(words));
    assert_eq!(client.run("SETBIT big 80000000 1"), Value::Int(0));
    assert!(is_oom(&client.run("SET k v")));
    assert!(
        early.run("EXEC").error().starts_with("EXECABORT Transaction discarded because of: OOM")
    );
    assert_eq!(early.run("EXISTS k"), Value::Int(0));

    let both = "redis.call('DEL', 'big') redis.call('SET', 'k', 'v')";
    assert!(is_oom(&client.call(&["EVAL", both, "0"])));
    assert_eq!(client.call(&["EVAL", "return redis.call('DEL', 'big')", "0"]), Value::Int(1));
    client.ok("SET k v");
}

#[test]
fn what_a_full_server_allows_cannot_grow_for_ever() {
    let site = Site::start(Shape::Standalone(Flavor::Redis8), SMALL);
    let mut client = site.login("t");
    assert_accepted(&mut client, ["XADD s * f v", "XGROUP CREATE s g 0"].map(words));
    fill(&mut client);
    assert_eq!(client.run("XREADGROUP GROUP g c STREAMS s >").items().len(), 1);
    let read = |n: usize, width| words(format!("XREADGROUP GROUP g {n:0width$} STREAMS s >"));
    assert!(is_oom(&client.call(&read(0, 50_000))));
    client.pipeline((0..3000).map(|n| read(n, 250)));
    eventually("a sweep finds the consumers", || is_oom(&client.call(&read(0, 250))));
    let script = "return redis.call('XREADGROUP', 'GROUP', 'g', 'new', 'STREAMS', 's', '>')";
    assert!(is_oom(&client.call(&["EVAL", script, "0"])));
    assert_eq!(client.run("DEL s"), Value::Int(1));

    let site = Site::start(Shape::Standalone(Flavor::Redis8), "max_keys = 10");
    let mut client = site.login("t");
    assert_accepted(&mut client, (0..100).map(|n| words(format!("SADD s {n}"))));
    client.pipeline((0..99).map(|n| words(format!("SMOVE s d{n} {n}"))));
    assert_eq!(client.run("DBSIZE"), Value::Int(10));
    assert_eq!(client.run("SMOVE s d0 99"), Value::Int(1));
}

#[test]
fn at_max_keys_only_new_keys_are_refused() {
    for shape in Shape::SHARED {
        let site = Site::start(shape, "max_keys = 1000");
        assert_eq!(site.flood("t", |n| set(n, 1)), 1000);
        let mut client = site.login("t");
        let key = client.run("RANDOMKEY").text();
        assert_accepted(&mut client, (0..100).map(|_| words(format!("APPEND {key} v"))));
        let script = "return redis.call('SET', KEYS[1], 'v')";
        assert_eq!(client.call(&["EVAL", script, "1", &key]), Value::ok());
        assert!(is_oom(&client.call(&["EVAL", script, "1", "new"])));
        assert!(client.run("SET new v").error().contains("'max_keys' (1000 keys)"));
        assert_accepted(&mut client, [words(format!("DEL {key}")), set("new", 1)]);
        assert!(is_oom(&client.run("SET newer v")));
    }
}

#[test]
fn limits_change_on_reload() {
    let site = Site::start(Shape::Standalone(Flavor::Redis8), "");
    let mut client = site.login("t");
    assert_accepted(&mut client, (0..3).map(|n| words(format!("SETBIT {n} 8000000 1"))));
    let steps =
        [(SMALL, true), (WITH_QUOTA, false), ("max_keys = 2", true), ("", false), (SMALL, true)];
    // Each has a key of its own: one that has just been deleted may still count as there.
    for (n, (settings, is_full)) in steps.into_iter().enumerate() {
        site.reload(settings);
        assert_eq!(is_oom(&client.run(&format!("SET new{n} v"))), is_full, "{settings}");
    }
    site.reload(&format!("{SMALL}\nwhen_full = 'evict'"));
    client.ok("SET new v");
    assert!(site.status("t").evicted_keys > 0);
}

#[test]
fn every_tenant_is_counted_and_sees_its_own_memory() {
    for shape in Shape::SHARED {
        let site = Site::start(shape, "max_memory = '1.5gb'\nwhen_full = 'evict-volatile'");
        let (mut own, mut neighbour) = (site.login("t"), site.login("t1"));
        neighbour.ok("SELECT 5");
        assert_accepted(&mut neighbour, (0..1000).map(|n| set(n, 4000)));
        own.ok("SET k v");
        let keys = || ["t", "t1", "t2"].map(|id| site.status(id).keys);
        eventually("all are counted", || keys() == [Some(1), Some(1000), Some(0)]);
        let used =
            |client: &mut Client| client.info("used_memory").unwrap().parse::<u64>().unwrap();
        assert!((4_100_000..4_600_000).contains(&used(&mut neighbour)));
        assert!((40..400).contains(&used(&mut own)));

        let info = own.run("INFO memory").text();
        let limits = Vec::from_iter(info.lines().filter(|line| line.starts_with("maxmemory")));
        assert_eq!(
            limits,
            ["maxmemory:1610612736", "maxmemory_human:1.50G", "maxmemory_policy:volatile-lru"]
        );
        let config = own.run("CONFIG GET maxmemory*");
        assert_eq!(
            config,
            Value::bulks(["maxmemory", "1610612736", "maxmemory-policy", "volatile-lru"])
        );
        assert_eq!(neighbour.info("maxmemory_policy").unwrap(), "noeviction");
    }
}

#[test]
fn far_from_its_limits_a_tenant_that_overwrites_is_not_tracked() {
    let site = Site::start(Shape::Standalone(Flavor::Redis8), "max_memory = '64mb'");
    assert_accepted(&mut site.login("t"), (0..20_000).map(|n| set(n % 100, 10_000)));
    assert_eq!(site.total("tracking_clients"), 0);
}

#[test]
fn a_quota_outlasts_lost_connections_and_writes_go_on_while_nothing_can_be_measured() {
    let site = Site::start(Shape::Standalone(Flavor::Redis8), SMALL);
    let (mut client, mut direct) = (site.login("t"), site.pool.servers()[0].client());
    fill(&mut client);
    let clients = direct.run("CLIENT LIST").text();
    for feed in clients.lines().filter(|line| line.contains(" flags=tB ")) {
        direct.run(&format!("CLIENT KILL ID {}", &feed[3..feed.find(' ').unwrap()]));
    }
    assert_accepted(&mut direct, (0..200).map(|n| words(format!("DEL tenant:t:{n}"))));
    eventually("the missed deletes are seen", || client.run("SET k v") == Value::ok());

    direct.ok("ACL SETUSER default -memory");
    let start = Instant::now();
    assert_accepted(&mut client, (0..3000).map(|n| set(n, 1000)));
    assert!(start.elapsed() < Duration::from_secs(30));
    direct.ok("ACL SETUSER default +memory");
    eventually("it is full again", || is_oom(&client.run("SET k v")));

    direct.ok("ACL SETUSER default -info");
    eventually("nothing is measured", || !site.is_measured());
    assert!(is_oom(&client.run("SET k v")), "the last measurement stands");
    client.ok("FLUSHDB");
    direct.ok("ACL SETUSER default +info");
    eventually("it has room again", || client.run("SET k v") == Value::ok());
}

#[test]
fn without_the_feed_a_quota_goes_by_sweeps() {
    let mut site = Site::without_gateway(Shape::Standalone(Flavor::Redis8), &[]);
    site.pool.servers()[0].client().ok("ACL SETUSER default -client|tracking");
    site.add_gateway(SMALL);
    let mut client = site.login("t");
    client.pipeline((0..3000).map(|n| set(n, 1000)));
    eventually("it is full", || is_oom(&client.run("SET k v")));
    client.ok("FLUSHDB");
    eventually("it has room", || client.run("SET k v") == Value::ok());
}

#[test]
fn an_exclusive_pool_is_held_to_its_quota_by_info() {
    let site = Site::start(Shape::Exclusive(Flavor::Redis62), WITH_QUOTA);
    let before = site.empty();
    site.flood("t", |n| set(n, 1000));
    site.assert_at_quota("a flood", before);

    site.reload(&format!("{WITH_QUOTA}\nwhen_full = 'evict'"));
    let mut client = site.login("t");
    client.ok("SELECT 3");
    assert_accepted(&mut client, (0..1000).map(|n| set(n, 10_000)));
    site.assert_at_quota("eviction", before);
}
