//! TTL rules, with a private server as the oracle for replies.

use std::collections::BTreeSet;
use std::time::{SystemTime, UNIX_EPOCH};

use cotenant_testkit::{Client, Flavor, Server, Value};

use crate::requests::{in_script, tenant};
use crate::rig::Rig;

const RULES: &str = "default_ttl = '1000s'\nmax_ttl = '5000s'\n\
    ttl_rules = [{ pattern = '*free', default_ttl = 'none', max_ttl = 'none' }]";
const DEFAULT: i64 = 1000;
const MAX: i64 = 5000;

/// Commands, and then the TTL of `{t}k`. `K` and `F` stand for that key and for an exempt one.
const CASES: &[(&str, i64)] = &[
    ("SET K v", DEFAULT),
    ("SET K v NX GET", DEFAULT),
    ("SET K v XX", -2),
    ("SET K v EX 3000", 3000),
    ("SET K v px 99999000", MAX),
    ("SET K v EXAT 4000000000", MAX),
    ("SET K v KEEPTTL", DEFAULT),
    ("SET K v EX 3000; SET K w KEEPTTL; APPEND K x", 3000),
    ("SET K v EX 0", -2),
    ("SET K v EX 9223372036854775807", -2),
    ("SET K v EX", -2),
    ("SETEX K 99999 v", MAX),
    ("PSETEX K 3000000 v", 3000),
    ("SETNX K v", DEFAULT),
    ("SETNX K v; SETNX K w; GET K", DEFAULT),
    ("MSETNX F v K w; MSETNX F x K y; MGET F K", DEFAULT),
    ("SET F v; MSETNX K v F w", -2),
    ("MSETNX K v F", -2),
    ("SET K v EX 3000; GETSET K w", DEFAULT),
    ("MSET F v K v", DEFAULT),
    ("INCR K", DEFAULT),
    ("SETBIT K 9 1", DEFAULT),
    ("HSET K f v", DEFAULT),
    ("HSET K f v; EXPIRE K 3000; HSET K g v; LPUSH K wrong", 3000),
    ("SADD K m; EXPIRE K 99999", MAX),
    ("ZADD K 1 m; PEXPIREAT K 4000000000000", MAX),
    ("ZADD K 1 m; EXPIRE K -1", -2),
    ("RPUSH K m; EXPIRE K 3000; PERSIST K", MAX),
    ("SET K v; GETEX K PERSIST", MAX),
    ("SET K v; GETEX K EX 99999", MAX),
    ("SET K v EX 3000; GETEX K", 3000),
    ("XADD K 1-1 f v", DEFAULT),
    ("XGROUP CREATE K g 0 MKSTREAM", DEFAULT),
    ("XGROUP CREATECONSUMER K g c", -2),
    ("PFADD K m", DEFAULT),
    ("SET F v; RENAME F K", DEFAULT),
    ("SET F v EX 99999; RENAME F K", MAX),
    ("SET F v EX 3000; COPY F K", 3000),
    ("SELECT 1; SET F v; COPY F K DB 0; SELECT 0", DEFAULT),
    ("SELECT 1; SET K v; MOVE K 0; SELECT 0", DEFAULT),
    ("SADD F m; SUNIONSTORE K F", DEFAULT),
    ("SADD F m; SMOVE F K m", DEFAULT),
    ("SET F v; BITOP NOT K F", DEFAULT),
    ("ZADD F 1 m; ZRANGESTORE K F 0 -1", DEFAULT),
    ("GEOADD F 0 0 m; GEORADIUS F 0 0 9 km STORE K", DEFAULT),
    ("RPUSH F 1; SORT F STORE K", DEFAULT),
    ("RPUSH F 1; SORT F BY nosort STORE K", DEFAULT),
    ("RPUSH F 1 2; LMOVE F K LEFT LEFT", DEFAULT),
    ("RPUSH F 1 2; BLMOVE F K LEFT LEFT 1", DEFAULT),
];

#[derive(Clone, Copy, Debug)]
enum Way {
    Pipelined,
    Transaction,
    Script,
    WhileWatching,
}

fn perform(client: &mut Client, way: Way, lines: &[String]) -> Vec<Value> {
    let mut pipeline = |before: &[&str], after: &[&str]| {
        let all = before.iter().copied().chain(lines.iter().map(String::as_str));
        client.pipeline(all.chain(after.iter().copied()).map(|line| line.split(' ').collect()))
    };
    match way {
        Way::Pipelined => pipeline(&[], &[]),
        Way::Transaction => pipeline(&["MULTI"], &["EXEC"]),
        // Whether EXEC runs shows that the watch is still there.
        Way::WhileWatching => pipeline(&["WATCH {t}w"], &["SET {t}w 1", "MULTI", "PING", "EXEC"]),
        Way::Script => {
            let script = "redis.setresp(2) local replies = {} for at = 2, #ARGV do local words = {} \
                for word in string.gmatch(ARGV[at], '%S+') do words[#words + 1] = word end \
                replies[at - 1] = redis.pcall(unpack(words)) end return replies";
            let start = ["EVAL", script, "1", "{t}k", ""].into_iter();
            vec![client.call(&Vec::from_iter(start.chain(lines.iter().map(String::as_str))))]
        }
    }
}

#[track_caller]
fn assert_ttl(client: &mut Client, key: &str, expected: i64, case: &str) {
    let ttl = client.run(&format!("TTL {key}")).int();
    let least = if expected < 0 { expected } else { expected - 100 };
    assert!((least..=expected).contains(&ttl), "{case}: {key} has {ttl}, not {expected}");
}

fn check_every_way(client: &mut Client, flavor: Flavor) {
    let private = Server::start(flavor);
    let oracle = &mut private.client();
    for way in [Way::Pipelined, Way::Transaction, Way::Script, Way::WhileWatching] {
        for (commands, ttl) in CASES {
            let word = |word| match word {
                "K" => "{t}k",
                "F" => "{t}free",
                other => other,
            };
            let line = |line: &'static str| Vec::from_iter(line.split(' ').map(word)).join(" ");
            let lines = Vec::from_iter(commands.split("; ").map(line));
            let case = format!("{flavor:?} {way:?} {commands}");
            assert_eq!(perform(client, way, &lines), perform(oracle, way, &lines), "{case}");
            // Redis 7.0 refuses BLMOVE in a script.
            let exists = oracle.run("EXISTS {t}k").int() == 1;
            assert_ttl(client, "{t}k", if exists { *ttl } else { -2 }, &case);
            let never_expires = |client: &mut Client| client.run("TTL {t}free").int() == -1;
            assert_eq!(never_expires(client), never_expires(oracle), "{case}");
            for line in ["SELECT 1", "DEL {t}k {t}free", "SELECT 0", "DEL {t}k {t}free"] {
                assert_eq!(client.run(line), oracle.run(line), "{case}");
            }
        }
    }
}

#[test]
fn every_way_to_make_a_key_gives_it_a_ttl_and_the_same_reply() {
    for flavor in Flavor::SHARED {
        check_every_way(&mut Rig::with(flavor, &tenant(RULES)).login("p"), flavor);
    }
}

#[test]
fn the_rules_hold_on_a_cluster() {
    let spread = "[tenants.s]\npassword = 'secret-s'\ntier = 't'\nplacement = 'spread'\n";
    let rig = Rig::on_cluster(Flavor::Redis8, &(tenant(RULES) + spread));
    check_every_way(&mut rig.login("p"), Flavor::Redis8);
    let client = &mut rig.login("s");
    check_every_way(client, Flavor::Redis8);
    client.ok("MSET a 1 b 2 free 3");
    for (key, ttl) in [("a", DEFAULT), ("b", DEFAULT), ("free", -1)] {
        assert_ttl(client, key, ttl, "over several slots");
    }

    let slot = rig.server.slot_of("moving");
    client.run("RPUSH moving 1");
    rig.server.begin_move(slot, (rig.server.owner(slot) + 1) % 3).finish();
    let replies = client.pipeline([vec!["DEL", "moving"], vec!["RPUSH", "moving", "2"]]);
    assert_eq!(Vec::from_iter(replies.iter().map(Value::int)), [1, 1]);
    assert_ttl(client, "moving", DEFAULT, "after a redirect");
}

#[test]
fn restored_keys_late_pops_and_newer_commands_get_ttls() {
    let rig = Rig::with(Flavor::Redis8, &tenant(RULES));
    let (client, blocked) = (&mut rig.login("p"), &mut rig.login("p"));
    client.ok("SET free v");
    let payload = client.run("DUMP free");
    let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_millis();
    let soon = (now + 3_000_000).to_string();
    for (ttl, option, expected) in
        [("0", "ABSTTL", DEFAULT), ("99999000", "REPLACE", MAX), (&soon, "ABSTTL", 3000)]
    {
        let start = ["RESTORE", "k", ttl].map(str::as_bytes);
        let restore = [&start[..], &[payload.bytes(), b"REPLACE", option.as_bytes()]].concat();
        assert_eq!(client.call(&restore), Value::ok());
        assert_ttl(client, "k", expected, ttl);
    }
    for (line, expected) in [
        ("MSETEX 2 n 1 m 2", DEFAULT),
        ("MSETEX 2 n 1 m 2 EX 99999", MAX),
        ("MSETEX 2 free 1 n 2 EX 99999", MAX),
        ("INCREX n", DEFAULT),
        ("INCREX n EX 99999", MAX),
    ] {
        for run in [Client::run, in_script] {
            client.run("DEL n");
            assert!(!matches!(run(client, line), Value::Error(_)), "{line}");
            assert_ttl(client, "n", expected, line);
        }
    }
    blocked.send("BRPOPLPUSH queue taken 0");
    rig.wait_for_blocked(1);
    client.run("RPUSH queue job");
    assert_eq!(blocked.read().text(), "job");
    assert_ttl(blocked, "taken", DEFAULT, "after a block");
}

#[test]
fn a_failed_setnx_leaves_a_lasting_key_alone() {
    let rig = Rig::with(Flavor::Redis8, &tenant(RULES));
    let client = &mut rig.login("p");
    rig.server.client().ok("SET tenant:p:old v");
    for way in [Way::Pipelined, Way::Transaction, Way::Script, Way::WhileWatching] {
        perform(client, way, &["SETNX old w".into(), "MSETNX new w old w".into()]);
        assert_ttl(client, "old", -1, &format!("{way:?}"));
    }
}

#[test]
fn jitter_spreads_keys_that_are_written_together() {
    let rig = Rig::with(Flavor::Redis70, &tenant("default_ttl = '1000s'\nttl_jitter = '100%'"));
    let client = &mut rig.login("p");
    let script = "for n = 1, 200 do redis.call('set', 'script' .. n, 1, 'ex', 1000) end";
    assert!(client.call(&["EVAL", script, "0"]).is_null());
    for (name, write) in
        [("script", "EXISTS @"), ("set", "SET @ 1"), ("sadd", "SADD @ 1"), ("ex", "SETEX @ 1000 1")]
    {
        let ttls = BTreeSet::from_iter((1..=200).map(|n| {
            client.run(&write.replace('@', &format!("{name}{n}")));
            client.run(&format!("TTL {name}{n}")).int()
        }));
        let (least, most) = (*ttls.first().unwrap(), *ttls.last().unwrap());
        assert!(
            ttls.len() > 100 && least > 900 && (1800..=2000).contains(&most),
            "{name}: {ttls:?}"
        );
    }
}

#[test]
fn the_rules_hold_on_an_exclusive_pool_in_any_database() {
    let own = Server::start(Flavor::Redis8);
    let pool = format!("pool = 'own'\n[pools.own]\nurl = '{}'\nexclusive = true\n", own.url());
    let rig = Rig::with(Flavor::Redis8, &(tenant(RULES) + &pool));
    let client = &mut rig.login("p");
    client.ok("SELECT 3");
    for line in ["SET set v", "HSET hset f v", "COPY set copy"] {
        assert!(!matches!(client.run(line), Value::Error(_)), "{line}");
    }
    for key in ["set", "hset", "copy"] {
        assert_ttl(client, key, DEFAULT, "in database 3");
    }
    assert_eq!(in_script(client, "SADD script m").int(), 1);
    assert_ttl(client, "script", -1, "scripts run unwrapped here");
}
