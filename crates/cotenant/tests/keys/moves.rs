//! Split keys in moves and exports.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;

use cotenant_testkit::{Cluster, Flavor, Pool, Server, Value};

use crate::differential::{Comparison, KINDS, for_each_kind};
use crate::fill;
use crate::rig::{Rig, parts_on};

const HURRIED: &str = "--pace 100 --max-pause 10s";

/// Through a spread and a pinned place, and then to a server of its own.
#[test]
fn each_type_is_like_an_unsplit_key_while_its_tenant_moves() {
    let (server, cluster) = (Server::start(Flavor::Redis8), Cluster::start(Flavor::Redis8, 3, &[]));
    let own = KINDS.map(|_| Server::start(Flavor::Redis8));
    let mut pools = format!("{}\n[pools.big]\n{}\n", server.settings(), cluster.settings());
    for (kind, server) in KINDS.iter().zip(&own) {
        pools += &format!("[pools.{kind}]\n{}\nexclusive = true\n", server.settings());
    }
    let rig = Rig::start(server, |_| pools.clone(), &KINDS.map(|kind| (kind, "")));
    for_each_kind(|kind| {
        let mut both = Comparison::new(&rig, kind);
        rig.gateways[0].split(kind);
        let mut go = |to: &str| {
            both.compare_during(
                &rig,
                1,
                &format!("migrate {kind} --to {to} {HURRIED} --grace 1ms"),
            );
            both.compare(30);
            both.compare_whole();
            rig.gateways[0].run(&format!("key list {kind}")).rows.len()
        };
        assert_eq!(go("big --placement spread"), 1);
        assert!(parts_on(&cluster, kind).iter().all(|parts| *parts > 2));
        assert_eq!(go("big --placement pinned"), 1);
        let plan = rig.gateways[0].run(&format!("migrate {kind} --to {kind} --dry-run"));
        assert!(
            format!("{:?}{}", plan.rows, plan.stderr).contains("merged first"),
            "{}",
            plan.stderr
        );
        assert_eq!(go(kind), 0);
        assert_eq!(rig.gateways[1].run(&format!("job list {kind}")).rows[1]["kind"], "migration");
    });
    assert!(own.iter().all(|server| server.client().run("KEYS *") == Value::bulks(["k"])));
}

/// Its buckets are large enough to be patched by the members that the journals name, and scripts run beside it.
#[test]
fn a_large_split_key_loses_no_write_in_a_move_that_waits_for_its_jobs() {
    let [server, target] = [Flavor::Redis8, Flavor::Valkey9].map(Server::start);
    let pools = format!("{}\n[pools.next]\n{}", server.settings(), target.settings());
    let rig = Rig::start(server, |_| pools.clone(), &[("a", "")]);
    let ([mut client, mut writer], gateway) = (rig.logins("a"), &rig.gateways[0]);
    fill(&mut client, &format!("HSET k m# {}", "v".repeat(1500)), 2500);
    let begun = gateway.run("key split a k --watch 1m --detach").ok();
    gateway.run("migrate a --to next").fails_with("job");
    gateway.run(&format!("job cancel {}", begun["id"].as_str().unwrap())).ok();
    gateway.split("a");

    let is_done = AtomicBool::new(false);
    let count = thread::scope(|scope| {
        let writing = scope.spawn(|| {
            let mut count = 0;
            while !is_done.load(Relaxed) || count < 1000 {
                count += 1;
                assert_eq!(
                    writer.run(&format!("HINCRBY k n{} 1", count % 1000)).int(),
                    (count + 999) / 1000
                );
                writer.call(&["EVAL", "return redis.call('INCR', 'scripts')", "0"]).int();
            }
            count
        });
        let moved = gateway.run(&format!("migrate a --to next {HURRIED}"));
        is_done.store(true, Relaxed);
        moved.ok();
        writing.join().unwrap()
    });
    assert_eq!(parts_on(&target, "a"), [65]);
    let counters = fill(&mut client, "HINCRBY k n# 0", 999).iter().map(Value::int).sum::<i64>();
    assert_eq!(counters + client.run("HINCRBY k n0 0").int(), count);
    assert_eq!(client.run("HLEN k").int(), 3500);
}

#[test]
fn an_export_has_a_split_key_as_the_one_key_that_it_stands_for() {
    let rig = Rig::on_server(&[("a", ""), ("b", "")]);
    let (gateway, mut client) = (&rig.gateways[0], rig.gateways[1].login("a"));
    let keys = [
        ("HSET k m# #", "HMGET k m1 m700|HLEN k|HEXPIRETIME k FIELDS 2 m1 m2|EXPIRETIME k"),
        ("SADD k m#", "SCARD k|SISMEMBER k m700"),
        ("ZADD k #.5 m#", "ZRANGE k 0 -1 WITHSCORES"),
        ("RPUSH k #", "LRANGE k 0 -1"),
    ];
    for (database, (template, _)) in keys.iter().enumerate().rev() {
        client.ok(&format!("SELECT {database}"));
        fill(&mut client, template, 700);
    }
    client.run("HEXPIREAT k 4000000000 FIELDS 1 m1");
    client.run("EXPIREAT k 4000000001");
    thread::scope(|scope| {
        for database in 0..4 {
            scope.spawn(move || {
                gateway.run(&format!("key split a k -n {database} --watch 1ms --pace 100")).ok()
            });
        }
    });
    let file = rig.dir.path().join("a.rdb").display().to_string();
    assert_eq!(gateway.run(&format!("tenant export a {file} --pace 100")).ok()["keys"], 4);
    gateway.run(&format!("tenant import b {file} --pace 100")).ok();
    assert_eq!(rig.parts("b"), [0]);
    let mut copy = gateway.login("b");
    for (database, (_, reads)) in keys.iter().enumerate() {
        for line in format!("SELECT {database}|TYPE k|DBSIZE|{reads}").split('|') {
            assert_eq!(copy.run(line), client.run(line), "{line}");
        }
    }
}
