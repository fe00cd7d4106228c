//! Features that are each tested elsewhere, here at the same time.

use std::sync::Mutex;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;
use std::time::Duration;

use cotenant_testkit::{Client, Cluster, Flavor, Pool, Server, Value, eventually};

use crate::differential::{Comparison, for_each_kind};
use crate::fill;
use crate::rig::Rig;

const MOVE: &str = "--to next --pace 100 --max-pause 10s";

/// Repeats `work` from before the command until after it.
fn during(rig: &Rig<impl Pool>, line: &str, mut work: impl FnMut()) {
    work();
    let mut job = rig.gateways[0].start(line);
    while !job.has_exited() {
        work();
        thread::sleep(Duration::from_millis(5));
    }
    assert!(job.wait().success(), "{line}");
    work();
}

fn before_a_second_pool(tenants: &[(&str, &str)]) -> (Rig<Server>, Server) {
    let [server, target] = [Flavor::Redis8; 2].map(Server::start);
    let pools = format!("{}\n[pools.next]\n{}", server.settings(), target.settings());
    (Rig::start(server, |_| pools.clone(), tenants), target)
}

/// Each takes 10 KiB, so 400 fill a quota of 4 MiB.
fn add_strings(client: &mut Client, prefix: usize, count: usize) -> usize {
    let replies = fill(client, &format!("SET {prefix}:# {}", "v".repeat(9000)), count);
    let refused = replies.iter().filter(|reply| **reply != Value::ok());
    count - refused.inspect(|reply| assert!(reply.error().starts_with("OOM"), "{reply:?}")).count()
}

#[test]
fn a_quota_holds_through_a_move_and_the_copy_costs_no_key() {
    let evicting = "max_memory = '4mb'\nwhen_full = 'evict'";
    let (rig, _target) = before_a_second_pool(&[("full", "max_memory = '4mb'"), ("lru", evicting)]);
    let (mut clients, mut turn) = (rig.logins("full"), 0);
    let mut stored = add_strings(&mut clients[0], 0, 300);
    // It floods once the checks are over, which refuse a tenant that is beyond its quota.
    let has_begun = || rig.gateways[1].job("full")["kind"] == "migration";
    during(&rig, &format!("migrate full {MOVE}"), || {
        turn += 1;
        stored += add_strings(&mut clients[turn % 2], turn, if has_begun() { 20 } else { 0 });
    });
    for _ in 0..20 {
        turn += 1;
        stored += add_strings(&mut clients[turn % 2], turn, 20);
    }
    assert!((370..=450).contains(&stored), "{stored} strings");
    assert_eq!(clients[1].run("DBSIZE").int(), stored as i64);
    fill(&mut clients[0], "DEL 0:#", 300);
    eventually("deleted space is usable", || add_strings(&mut clients[1], 0, 200) == 200);

    let mut clients = rig.logins("lru");
    assert_eq!(add_strings(&mut clients[0], 0, 300), 300);
    during(&rig, &format!("migrate lru {MOVE}"), || clients[1].ok("SET small v"));
    assert_eq!(add_strings(&mut clients[0], 1, 20), 20);
    assert_eq!(clients[0].run("DBSIZE").int(), 321);
    assert_eq!(add_strings(&mut clients[1], 2, 400), 400);
    eventually("it is evicted from on its new pool", || clients[0].run("DBSIZE").int() <= 450);
}

#[test]
fn values_that_are_compressed_during_a_move_arrive_whole_and_stay_compressed() {
    let (rig, target) = before_a_second_pool(&[("a", "compress = true")]);
    let (mut clients, mut count) = (rig.logins("a"), 0);
    let value = |n: usize| format!("{n}.").repeat(2000);
    for client in &mut clients {
        eventually("it compresses", || {
            client.ok(&format!("SET k0 {}", value(0)));
            rig.pool.client().run("STRLEN tenant:a:k0").int() < 500
        });
    }
    during(&rig, &format!("migrate a {MOVE}"), || {
        count += 1;
        clients[count % 2].ok(&format!("SET k{count} {}", value(count)));
        assert_eq!(clients[1 - count % 2].run(&format!("GET k{count}")).text(), value(count));
    });
    let stored = fill(&mut target.client(), "STRLEN tenant:a:k#", count);
    assert!(stored.iter().all(|length| (1..500).contains(&length.int())), "{stored:?}");
    let found = fill(&mut clients[0], "GET k#", count);
    assert!(found.iter().map(Value::text).eq((1..=count).map(value)));
}

/// The slots are those of the stubs and manifests, and of all the parts of a pinned tenant's key.
#[test]
fn keys_are_split_used_and_merged_while_their_slots_keep_moving() {
    struct Stop<'a>(&'a AtomicBool);
    impl Drop for Stop<'_> {
        fn drop(&mut self) {
            self.0.store(true, Relaxed);
        }
    }
    let spread = "placement = 'spread'";
    let cluster = Cluster::start(Flavor::Redis8, 2, &[]);
    let settings = format!("{}\n[limits]\nbackend_timeout = '60s'", cluster.settings());
    let tenants = [("hash", spread), ("list", spread), ("set", ""), ("zset", spread)];
    let (rig, is_done) =
        (Rig::start(cluster, |_| settings.clone(), &tenants), AtomicBool::new(false));
    let (slots, compared) = (["k", "set"].map(|key| rig.pool.slot_of(key)), Mutex::new(Vec::new()));
    thread::scope(|scope| {
        let _stop = Stop(&is_done);
        scope.spawn(|| {
            for slot in slots.iter().cycle().take_while(|_| !is_done.load(Relaxed)) {
                let moving = rig.pool.begin_move(*slot, 1 - rig.pool.owner(*slot));
                while moving.step(5) {}
                moving.finish();
                thread::sleep(Duration::from_millis(400));
            }
        });
        for_each_kind(|kind| {
            let mut both = Comparison::new(&rig, kind);
            both.compare_during(&rig, 0, &format!("key split {kind} k --watch 1ms --pace 100"));
            both.compare(20);
            both.compare_during(&rig, 1, &format!("key merge {kind} k --pace 100"));
            compared.lock().unwrap().push(both);
        });
    });
    // A client's own cursor does not outlast a key's move, with or without a gateway.
    compared.into_inner().unwrap().iter_mut().for_each(Comparison::compare_whole);
}
