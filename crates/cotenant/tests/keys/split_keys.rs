//! What a split key means for the rest of its tenant.

use std::thread;

use cotenant_testkit::{Client, Flavor, Server, Value, eventually};

use crate::fill;
use crate::rig::Rig;

#[track_caller]
fn is_refused(client: &mut Client, words: &[&str]) {
    let reply = client.call(words);
    assert!(reply.error().contains("SPLITKEY"), "{words:?}: {reply:?}");
}

fn pipeline(client: &mut Client, lines: &str) -> Vec<Value> {
    client.pipeline(lines.split('|').map(|line| Vec::from_iter(line.split(' '))))
}

#[test]
fn what_cannot_be_kept_is_an_error_and_the_rest_shows_one_key() {
    let rig = Rig::on_server(&[("a", ""), ("b", "")]);
    let [mut one, mut other] = rig.logins("a");
    fill(&mut one, "HSET k m# v", 300);
    one.run("XADD events * f v");
    rig.gateways[1].split("a");

    let lines = "RENAME k j|RENAME events k|COPY k j|COPY events k DB 0 REPLACE|DUMP k|MOVE k 1|\
                 WATCH k|XLEN k|MSET j 1 k 2|SORT none BY *->m1|BLPOP k j 1|SORT k STORE j|\
                 SORT k GET j*|GEORADIUS k 0 0 1 m STORE j|LMOVE k j LEFT LEFT|SUNION k j";
    lines.split('|').for_each(|line| is_refused(&mut other, &Vec::from_iter(line.split(' '))));
    is_refused(&mut other, &["EVAL", "return 1", "1", "k"]);
    for call in ["'HGET', 'k', 'm1'", "'DEL', 'k'", "'FLUSHDB'"] {
        is_refused(&mut other, &["EVAL", &format!("return redis.call({call})"), "0"]);
    }
    assert_eq!(other.call(&["EVAL", "return redis.call('XLEN', 'events')", "0"]).int(), 1);
    let replies =
        pipeline(&mut other, "SELECT 1|MULTI|HSET k m1 w|SELECT 0|HSET k m1 w|EXEC|SELECT 0");
    assert_eq!(replies[2].text(), "QUEUED");
    assert!(
        replies[4].error().starts_with("SPLITKEY") && replies[5].error().starts_with("EXECABORT")
    );

    assert_eq!(other.run("DBSIZE").int(), 2);
    assert_eq!(other.run("EXISTS k events").int(), 2);
    assert_eq!(other.run("KEYS k*"), Value::bulks(["k"]));
    assert_eq!(other.run("SCAN 0 TYPE hash COUNT 1000").items()[1], Value::bulks(["k"]));
    assert_eq!(other.run("SCAN 0 TYPE stream COUNT 1000").items()[1], Value::bulks(["events"]));
    assert!(other.run("MEMORY USAGE k").int() > 3000);
    assert_eq!(rig.gateways[0].login("b").run("HSET k m1 theirs").int(), 1);
    other.write(b"HGET k m1\r\nHGET k m2\r\n");
    assert_eq!([other.read(), other.read()], ["v"; 2].map(Value::bulk));

    assert_eq!(rig.gateways[0].run("key purge a k --members m1?? --yes").ok()["members"], 100);
    one.ok("SWAPDB 0 3");
    assert_eq!(other.run("HLEN k").int(), 0);
    other.ok("SELECT 3");
    assert_eq!(other.run("HLEN k").int(), 200);
    let listed = rig.gateways[1].run("key list a").ok();
    assert_eq!(listed, serde_json::json!({ "db": 3, "key": "k", "type": "hash", "buckets": 64 }));
    other.ok("CLIENT TRACKING on");
    is_refused(&mut other, &["HGET", "k", "m1"]);
}

/// Pipelines of commands on one member, mixed with others, while the buckets' slots move.
#[test]
fn pipelines_keep_their_order_and_a_point_command_is_one_command() {
    let rig = Rig::on_cluster(&[("a", "placement = 'spread'")]);
    let ([mut client, _], private) = (rig.logins("a"), Server::start(Flavor::Redis8));
    let mut oracle = private.client();
    let lines = "HSET k m# 1|HGET k m#|HINCRBY k m# #|SET j #|HGET k m#|HSETNX k n# x|HEXISTS k n#|\
                 HDEL k n#|HSTRLEN k n#|GET j|HMGET k m# n#|HINCRBY k m# x|HSET k n# y|HDEL k n# o#";
    let mut compare = |client: &mut Client, round: usize| {
        let all =
            Vec::from_iter((0..40).map(|n| lines.replace('#', &(n * 31 + round).to_string())));
        assert_eq!(pipeline(client, &all.join("|")), pipeline(&mut oracle, &all.join("|")));
    };
    compare(&mut client, 0);
    rig.gateways[0].split("a");
    (1..4).for_each(|round| compare(&mut client, round));

    let calls = |name: &str| -> usize {
        let count = |node: &Server| {
            let line = node.client().run("INFO commandstats").text();
            line.split_once(&format!("cmdstat_{name}:calls="))?
                .1
                .split_once(',')?
                .0
                .parse::<usize>()
                .ok()
        };
        rig.pool.nodes.iter().filter_map(count).sum()
    };
    // A lease that runs out on a busy machine sends some the long way.
    eventually("hits and misses take no probe", || {
        let before = calls("hexists");
        fill(&mut client, "HGET k m#", 200);
        calls("hexists") == before
    });

    eventually("counters in one bucket share a probe", || {
        let before = calls("hexists");
        fill(&mut client, "HINCRBY k shared 0", 200);
        calls("hexists") < before + 20
    });

    let bucket = rig.pool.nodes[0].client().run("KEYS tenant:a@split*:[1-9]?").items()[0].text();
    let moving = rig.pool.begin_move(rig.pool.slot_of(&bucket), 1);
    compare(&mut client, 4);
    moving.step(10);
    (5..8).for_each(|round| compare(&mut client, round));
    moving.finish();
    (8..11).for_each(|round| compare(&mut client, round));
}

#[test]
fn a_lost_bucket_is_an_error_even_after_a_counter_has_written_to_it() {
    let rig = Rig::on_server(&[("a", "")]);
    let ([mut client, _], mut direct) = (rig.logins("a"), rig.pool.client());
    fill(&mut client, "HSET k m# 5", 2000);
    rig.gateways[0].split("a");
    let bucket = direct.run("KEYS tenant:a@split*:7").items()[0].text();
    let lost = direct.call(&["HLEN", &bucket]).int() as usize - 1;
    direct.call(&["DEL", &bucket]);
    for (line, right) in [
        ("HGET k m#", Value::bulk("5")),
        ("HINCRBY k m# 1", Value::Int(6)),
        ("HGET k m#", Value::bulk("6")),
        ("HMGET k m# m#", Value::bulks(["6", "6"])),
        ("HEXISTS k m#", Value::Int(1)),
    ] {
        let mut wrong = fill(&mut client, line, 2000);
        wrong.retain(|reply| *reply != right);
        assert_eq!(wrong.len(), lost, "{line}");
        assert!(wrong.iter().all(|reply| reply.error().starts_with("SPLITLOST")), "{line}");
    }
    // Clients that share probes.
    let mut crowd = Vec::from_iter((0..20).map(|_| rig.gateways[0].login("a")));
    let mut failed = 0;
    for round in 0..100 {
        let numbered = crowd.iter_mut().zip(20 * round + 1..);
        numbered.for_each(|(client, n)| client.send(&format!("HINCRBY k m{n} 1")));
        for reply in crowd.iter_mut().map(Client::read).filter(|reply| *reply != Value::Int(7)) {
            assert!(reply.error().starts_with("SPLITLOST"));
            failed += 1;
        }
    }
    assert_eq!(failed, lost);
    assert!(client.run("HLEN k").error().starts_with("SPLITLOST"));
    rig.gateways[0].run("key merge a k").fails_with("has been lost");
    assert_eq!(client.run("DEL k").int(), 1);
    rig.wait_until_no_parts("a");
}

#[test]
fn a_key_that_ends_is_ordinary_at_once_and_its_buckets_are_freed() {
    let ends = [
        ("a", "DEL j k"),
        ("b", "FLUSHDB"),
        ("c", "FLUSHALL"),
        ("d", "PEXPIRE k 1"),
        ("e", "purge"),
        ("f", "SREM k m#"),
    ];
    let rig = &Rig::on_server(&ends.map(|(tenant, _)| (tenant, "")));
    let run = |(tenant, end): (&str, &str)| {
        let [mut one, mut other] = rig.logins(tenant);
        fill(&mut one, "SADD k m#", 300);
        rig.gateways[0].split(tenant);
        assert_eq!(other.run("SISMEMBER k m1").int(), 1);
        if end == "purge" {
            assert_eq!(rig.gateways[0].run(&format!("key purge {tenant} k --yes")).ok()["keys"], 1);
        } else {
            let replies = fill(&mut one, end, if end.contains('#') { 300 } else { 1 });
            assert!(!replies.iter().any(|reply| matches!(reply, Value::Error(_) | Value::Int(0))));
            thread::sleep(std::time::Duration::from_millis(2));
        }
        assert_eq!(other.run("EXISTS k").int(), 0, "{end}");
        assert_eq!(other.run("SADD k m1").int(), 1, "{end}");
        rig.wait_until_no_parts(tenant);
        let script = ["EVAL", "return redis.call('SCARD', 'k')", "0"];
        eventually("scripts may use it", || one.call(&script) == Value::Int(1));
    };
    thread::scope(|scope| drop(ends.map(|end| scope.spawn(move || run(end)))));
}

#[test]
fn a_string_that_replaces_a_split_key_is_compressed_like_any_other() {
    let rig = Rig::on_server(&[("a", "compress = true")]);
    let ([mut client, _], value) = (rig.logins("a"), "v".repeat(5000));
    let stored = |key| rig.pool.client().run(&format!("STRLEN tenant:a:{key}")).int();
    eventually("it compresses", || {
        client.run(&format!("SET j {value}")) == Value::ok() && stored("j") < 500
    });
    fill(&mut client, "SADD k m#", 300);
    rig.gateways[0].split("a");
    client.ok(&format!("SET k {value}"));
    assert_eq!((client.run("GET k").text(), stored("k")), (value, stored("j")));
    rig.wait_until_no_parts("a");
}

#[test]
fn a_blocking_pop_waits_once_the_list_has_been_emptied() {
    let rig = Rig::on_server(&[("a", "")]);
    let [mut one, mut other] = rig.logins("a");
    fill(&mut one, "RPUSH k #", 400);
    rig.gateways[0].split("a");
    let popped = fill(&mut one, "BLPOP k 0", 399);
    assert!(popped.iter().zip(1..).all(|(reply, n)| *reply == Value::bulks(["k", &n.to_string()])));
    assert_eq!(other.run("RPOP k").text(), "400");
    one.send("BLPOP k 0");
    one.send("PING");
    eventually("it blocks", || rig.pool.client().info("blocked_clients").unwrap() == "1");
    other.run("RPUSH k late");
    assert_eq!(one.read(), Value::bulks(["k", "late"]));
    assert_eq!(one.read().text(), "PONG");
}

#[test]
fn a_split_is_refused_for_a_key_or_traffic_that_it_would_break() {
    let rig = Rig::on_server(&[("a", ""), ("small", "max_memory = '1mb'")]);
    let ([first, second], mut client) = (&rig.gateways, rig.gateways[1].login("a"));
    client.ok("SET text v");
    fill(&mut client, "ZADD k # m#", 300);
    fill(&mut client, "SADD j m#", 300);
    first.run("key split a text").fails_with("the key is a string");
    first.run("key split a absent").fails_with("no such key");
    first.run("key split nobody k").fails_with("no tenant");
    first.run("key merge a k").fails_with("not split");
    assert_eq!(first.run("key split a k --dry-run").ok()["buckets"], 64);
    fill(&mut second.login("small"), &format!("HSET k m# {}", "v".repeat(2000)), 300);
    eventually("it is counted", || {
        first.run("key split small k --dry-run").stderr.contains("max_memory")
    });

    // Before the split, and then while it watches.
    client.call(&["EVAL", "return redis.call('ZCARD', KEYS[1])", "1", "k"]);
    first.run("key split a k --watch 1ms").fails_with("cannot serve: EVAL");
    let mut job = first.start("key split a j --watch 1m");
    eventually("it gives up", || {
        assert_eq!(client.run("SUNION j none").items().len(), 300);
        job.has_exited()
    });
    assert_eq!(job.wait().code(), Some(1));
    assert!(first.job("a")["error"].as_str().unwrap().contains("SUNION"));
    assert_eq!(rig.parts("a"), [0]);
}

#[test]
fn a_quota_counts_the_buckets_and_eviction_takes_none_of_them() {
    let rig = Rig::on_server(&[
        ("a", "max_memory = '1mb'\nwhen_full = 'evict'"),
        ("b", "max_memory = '1mb'"),
    ]);
    let (mut client, mut full) = (rig.gateways[0].login("a"), rig.gateways[0].login("b"));
    for (client, tenant) in [(&mut client, "a"), (&mut full, "b")] {
        fill(client, "HSET k m# v", 300);
        rig.gateways[0].split(tenant);
    }
    let value = "v".repeat(2000);
    let replies = fill(&mut full, &format!("HSET k n# {value}"), 2000);
    let stored = replies.iter().filter(|reply| **reply == Value::Int(1)).count();
    assert!((200..700).contains(&stored), "{stored}");
    assert!(replies[1999].error().starts_with("OOM"));

    // Long enough for the buckets to be the coldest keys.
    let mut direct = rig.pool.client();
    let bucket = direct.run("KEYS tenant:a@split*:7").items()[0].text();
    eventually("a bucket is idle", || direct.call(&["OBJECT", "IDLETIME", &bucket]).int() > 1);
    let mut round = 0;
    eventually("keys are evicted", || {
        round += 1;
        fill(&mut client, &format!("SET key:{round}:# {value}"), 50);
        client.run("DBSIZE").int() < 50 * round - 300
    });
    let length = client.run("HLEN k").int();
    assert!(length == 300 || (length, client.run("EXISTS k").int()) == (0, 0));
}

#[test]
fn a_split_key_that_comes_back_from_a_backup_is_taken_up() {
    let rig = Rig::on_server(&[("a", "")]);
    let (mut client, mut direct) = (rig.gateways[0].login("a"), rig.pool.client());
    fill(&mut client, "SADD k m#", 300);
    rig.gateways[0].split("a");
    let keys = direct.run("KEYS tenant:a[:@]*");
    let backup =
        Vec::from_iter(keys.items().iter().map(|key| direct.call(&[b"DUMP", key.bytes()])));
    assert_eq!(client.run("DEL k").int(), 1);
    for gateway in &rig.gateways {
        eventually("it is cleared up", || gateway.run("key list a").rows.is_empty());
    }
    // The other gateway may have begun to clear up as well.
    thread::sleep(std::time::Duration::from_secs(1));
    for (key, value) in keys.items().iter().zip(backup) {
        assert_eq!(direct.call(&[b"RESTORE", key.bytes(), b"0", value.bytes()]), Value::ok());
    }
    rig.gateways[0].split("a");
    assert_eq!(client.run("SCARD k").int(), 300);
}
