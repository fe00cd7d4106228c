//! Following, pausing, resuming and cancelling jobs, from either gateway.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;
use std::time::Duration;

use cotenant_testkit::{Value, eventually};

use crate::fill;
use crate::rig::{Gateway, Rig};

/// So many that a copy at the lowest pace takes several seconds on any machine.
const MEMBERS: usize = 100_000;

/// Returns the job's id once it has got somewhere in this phase.
fn begin(gateway: &Gateway, line: &str, phase: &str) -> String {
    let id =
        gateway.run(&format!("{line} --pace 1 --detach")).ok()["id"].as_str().unwrap().to_owned();
    eventually(phase, || {
        let (_, job) = gateway.api(&format!("GET jobs/{id}"), "");
        job["phase"] == phase && job["done"] != 0
    });
    id
}

#[test]
fn a_split_can_be_paused_called_off_and_taken_over_while_no_write_is_lost() {
    let mut rig = Rig::on_server(&[("a", "")]);
    let (mut client, is_done) = (rig.gateways[1].login("a"), &AtomicBool::new(false));
    fill(&mut client, "HSET k m# 0", MEMBERS);
    let write = move || {
        let mut count = 0;
        while !is_done.load(Relaxed) && count < 20_000 {
            count += 1;
            let lines = [format!("HINCRBY k m{count} 1"), "HINCRBY k total 1".into()];
            let replies = client.pipeline(lines.iter().map(|line| Vec::from_iter(line.split(' '))));
            assert_eq!(replies, [Value::Int(1), Value::Int(count)]);
            thread::sleep(Duration::from_millis(3));
        }
        count
    };
    let count = thread::scope(|scope| {
        let (writer, [first, second]) = (scope.spawn(write), &mut rig.gateways);
        let id = begin(first, "key split a k --watch 1ms", "copying");
        second.run("key merge a k").fails_with("is working on the key");
        assert_eq!(second.run(&format!("job pause {id}")).ok()["state"], "paused");
        assert_eq!(first.run(&format!("job cancel {id}")).ok()["state"], "cancelled");
        first.run(&format!("job resume {id}")).fails_with("is cancelled");
        assert!(first.run("key list a").rows.is_empty());
        eventually("the other gateway has heard", || second.job("a")["state"] == "cancelled");
        let history = second.run(&format!("job history {id}")).rows;
        let events = Vec::from_iter(history.iter().map(|it| it["event"].as_str().unwrap()));
        assert!(events.ends_with(&["paused", "asked to cancel", "cancelled"]), "{events:?}");

        let id = begin(first, "key split a k --watch 1ms", "copying");
        first.process.kill();
        second.split("a");
        assert_eq!(second.job("a")["id"], id);
        let id = begin(second, "key merge a k", "copying");
        assert_eq!(second.run(&format!("job cancel {id}")).ok()["state"], "cancelled");
        assert_eq!(second.run("key list a").ok()["buckets"], 64);
        is_done.store(true, Relaxed);
        writer.join().unwrap()
    });
    let values = rig.gateways[1].login("a").run("HVALS k");
    let sum = values.items().iter().map(|value| value.text().parse::<i64>().unwrap()).sum::<i64>();
    assert_eq!((values.items().len(), sum), (MEMBERS + 1, 2 * count));
    assert_eq!(rig.parts("a"), [65]);
}

#[test]
fn a_flush_during_a_split_ends_it_and_leaves_nothing() {
    let rig = Rig::on_server(&[("a", ""), ("b", "")]);
    for (tenant, flush) in [("a", "FLUSHDB"), ("b", "FLUSHALL")] {
        let [mut one, mut other] = rig.logins(tenant);
        fill(&mut one, "ZADD k # m#", MEMBERS);
        begin(&rig.gateways[0], &format!("key split {tenant} k --watch 1ms"), "copying");
        other.ok(flush);
        assert_eq!(one.run("ZADD k 1 m1").int(), 1);
        eventually("the job fails", || rig.gateways[1].job(tenant)["state"] == "failed");
        rig.wait_until_no_parts(tenant);
        assert_eq!(other.run("ZRANGE k 0 -1"), Value::bulks(["m1"]));
    }
}

#[test]
fn a_tenants_purge_is_a_job_that_keeps_to_its_keys() {
    let mut rig = Rig::on_server(&[("a", "naming = 'prefixed'"), ("b", "")]);
    let (mut client, mut neighbour) = (rig.gateways[1].login("a"), rig.gateways[1].login("b"));
    neighbour.ok("SET tenant:a:old:1 v");
    fill(&mut client, "SET tenant:a:old:# v", 8000);
    fill(&mut client, "ZADD tenant:a:k # m#", 1200);
    client.ok("SWAPDB 0 2");
    client.ok("SET tenant:a:old:1 other-database");
    client.ok("SELECT 2");
    let [first, second] = &mut rig.gateways;
    let dry = first.run("key purge a tenant:a:old:1?? -n 2 --pattern --dry-run --pace 100");
    assert_eq!(dry.stderr.matches("matches: tenant:a:old:1").count(), 10);
    assert_eq!(dry.ok()["keys"], 100);
    first.run("key purge a tenant:a:k -n 2 --keep 100").fails_with("would erase 1100 members");
    first.run("key purge a tenant:a:k -n 2 --keep 1 --oldest head -y").fails_with("only a list");
    first.run("key purge a k -n 2 -y").fails_with("names start with tenant:a:");
    assert_eq!(first.run("key purge a tenant:a:k -n 2 --keep 100 -y").ok()["members"], 1100);

    let id = begin(first, "key purge a tenant:a:old:* -n 2 --pattern --step 10 -y", "erasing");
    second.run(&format!("job pause {id}")).ok();
    let mut left = 0;
    eventually("it rests", || {
        thread::sleep(Duration::from_millis(300));
        std::mem::replace(&mut left, client.run("DBSIZE").int()) == left
    });
    assert!((2..8001).contains(&left), "{left}");
    first.process.kill();
    second.run(&format!("job resume {id} --pace 100")).ok();
    eventually("it ends", || second.job("a")["state"] == "done");
    assert_eq!(client.run("KEYS *"), Value::bulks(["tenant:a:k"]));
    client.ok("SELECT 0");
    assert_eq!([client.run("DBSIZE").int(), neighbour.run("DBSIZE").int()], [1, 1]);
    assert_eq!((second.run("job list").rows.len(), second.run("job list b").rows.len()), (6, 0));

    for (body, status) in [
        (r#"{"kind":"purge","tenant":"a"}"#, 400),
        (r#"{"kind":"purge","tenant":"a","key":"k","pattern":true,"keep":1}"#, 400),
        (r#"{"kind":"merge","tenant":"a","key_hex":"x"}"#, 400),
        (r#"{"kind":"split","tenant":"a","key":"k","db":16}"#, 400),
        (r#"{"kind":"split","tenant":"c","key":"k"}"#, 404),
        (r#"{"kind":"split","tenant":"b","key_hex":"ff"}"#, 409),
    ] {
        assert_eq!(second.api("POST jobs", body).0, status, "{body}");
    }
    assert_eq!(second.api("POST jobs/none/pause", "").0, 404);
}

#[test]
fn a_split_waits_for_a_frozen_gateway_that_counts_as_gone() {
    let rig = Rig::on_server(&[("a", "")]);
    let [first, second] = &rig.gateways;
    let mut sleeper = second.login("a");
    fill(&mut sleeper, "RPUSH k #", 1000);
    second.process.freeze();
    sleeper.send("RPUSH k last");
    std::thread::sleep(std::time::Duration::from_secs(6));
    let mut job = first.start("key split a k --watch 1ms --pace 100");
    eventually("it names the gateway", || first.job("a").to_string().contains("does not answer"));
    second.process.thaw();
    assert_eq!(sleeper.read().int(), 1001);
    assert!(job.wait().success());
}
