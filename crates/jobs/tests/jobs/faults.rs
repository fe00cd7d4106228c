//! Whatever goes wrong, a move ends with the same data or does not switch.

use std::mem::take;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Duration;

use cotenant_jobs::Pace;
use cotenant_jobs::migration::{Options, Order, Phase, Place, Registry};
use cotenant_jobs::transfer::export;
use cotenant_testkit::sample_data::{collection, repeat, words};
use cotenant_testkit::{Cluster, Flavor, Server, Value, eventually};

use crate::churn::Churn;
use crate::direct::TENANT;
use crate::host::{GO, Host, options, runtime, stopping};

fn pair(how: &str) -> ([Server; 2], Host, Place, Place) {
    let (servers, host) = ([Flavor::Redis8; 2].map(Server::start), Host::new());
    let (source, target) = (host.add("a", &servers[0], how), host.add("b", &servers[1], "shared"));
    (servers, host, source, target)
}

#[test]
fn a_move_is_taken_over_in_each_phase_and_outlives_restarts_of_its_target() {
    let (mut servers, host, _, target) = pair("shared");
    let churn = Churn::start(&host, Flavor::Redis8, 2, true);
    host.start(&target, &Options { pace: Pace::try_from(5).unwrap(), ..stopping() });
    for phase in [Phase::Copying, Phase::Verifying, Phase::Waiting] {
        eventually("it has got so far", || host.latest().phase >= phase);
        host.resume();
        if phase == Phase::Copying {
            eventually("keys have arrived", || servers[1].client().run("DBSIZE").int() > 0);
            servers[1].restart();
        }
    }
    host.comes_to(Phase::Waiting);
    servers[1].restart();
    host.order(GO);
    host.comes_to(Phase::Done);
    churn.finish(&target);
}

#[test]
fn verification_finds_and_repairs_any_damage_to_the_copy() {
    let (_servers, host, _, target) = pair("shared");
    let churn = Churn::start(&host, Flavor::Redis8, 1, false);
    let quiet = ["SET same-length abc", "HSET quiet a 1", "SET lasting 1"];
    quiet.iter().for_each(|line| churn.write(line));
    host.start(&target, &stopping());
    host.comes_to(Phase::Waiting);
    let mut copy = host.direct(&target);
    for line in [
        "SET same-length abd",
        "HSET quiet a 2",
        "EXPIRE lasting 9999",
        "SET extra 1",
        "HSET hash extra 1",
        "SADD set extra",
        "LSET alike 3000 x",
        "LSET capped 3000 x",
        "SETRANGE bits 9 x",
        "XACK stream g 800-0 801-0 802-0",
        "XGROUP CREATE stream extra 0",
    ] {
        assert!(!matches!(copy.run(line), Value::Error(_)));
    }
    host.lose_journal();
    host.order(GO);
    assert!(host.comes_to(Phase::Done).progress.repaired_keys >= 5);
    churn.finish(&target);
}

#[test]
fn a_flush_and_the_writes_of_scripts_are_followed() {
    let (servers, host, source, target) = pair("exclusive");
    host.direct(&source)
        .load(["SET flushed 1", "SELECT 2", "XADD s 1-1 f v", "XGROUP CREATE s g 0"].map(words));
    host.start(&target, &stopping());
    host.comes_to(Phase::Waiting);
    host.request(0, &words("FLUSHDB"));
    eventually("the flush has been followed", || servers[1].client().run("DBSIZE").int() == 1);
    host.comes_to(Phase::Waiting);
    for call in ["'SET','k',1", "'XREADGROUP','GROUP','g','c','STREAMS','s','>'"] {
        host.request(2, &["EVAL".into(), format!("redis.call({call})"), "0".into()]);
    }
    host.order(GO);
    host.comes_to(Phase::Done);
    host.direct(&target).data().assert_same(&host.direct(&source).data(), 0);
}

#[test]
fn a_writer_that_bypasses_the_gateways_stops_the_cutover() {
    for (how, key) in [("exclusive", "k"), ("shared", "tenant:acme:k")] {
        let ((servers, host, _, target), stop) = (pair(how), AtomicBool::new(false));
        // A writer that is kept off the processor for the whole watch still writes in the pause.
        *host.0.hold_takes.lock().unwrap() = Duration::from_secs(3);
        let (obstacle, count) = thread::scope(|scope| {
            let writer = scope.spawn(|| {
                let (mut client, mut count) = (servers[0].client(), 0);
                while !stop.load(SeqCst) {
                    count = client.call(&["INCR", key]).int();
                    thread::sleep(Duration::from_millis(1));
                }
                count
            });
            host.start(&target, &options());
            eventually("the move is at rest", || host.latest().is_at_rest());
            stop.store(true, SeqCst);
            (host.comes_to(Phase::Waiting).obstacle.unwrap(), writer.join().unwrap())
        });
        assert!(obstacle.contains("bypass") && obstacle.contains("\"k\""), "{obstacle}");
        *host.0.hold_takes.lock().unwrap() = Duration::ZERO;
        let expected = Value::bulk(count.to_string());
        eventually("its writes are copied", || host.direct(&target).run("GET k") == expected);
        let watched_since_ms = host.latest().progress.watched_since_ms;
        servers[0].client().run("CLIENT KILL TYPE normal");
        eventually("it has begun again", || {
            host.latest().progress.watched_since_ms > watched_since_ms
        });
        assert!(host.comes_to(Phase::Waiting).obstacle.unwrap().contains("\"k\""));
        host.order(GO);
        host.comes_to(Phase::Done);
    }
}

#[test]
fn a_consumer_left_on_the_old_server_stops_the_cutover_and_expiry_does_not() {
    let (servers, host, _, target) = pair("exclusive");
    let mut consumer = servers[0].client();
    consumer.send("BLPOP jobs 0");
    host.start(&target, &options());
    let obstacle = host.comes_to(Phase::Waiting).obstacle.unwrap();
    assert!(obstacle.contains(&format!("{} (BLPOP)", consumer.stream().local_addr().unwrap())));
    drop(consumer);
    eventually("it has gone", || servers[0].client().info("blocked_clients").unwrap() == "0");
    (0..200).for_each(|i| drop(host.request(1, &words(&format!("SET k{i} namesake")))));
    eventually("they are copied", || servers[1].client().run("DBSIZE").int() == 200);
    for i in 0..200 {
        host.request(0, &words(&format!("SET k{i} v PX {}", 10 * i + 1)));
        host.request(0, &words(&format!("HSETEX h PX {} FIELDS 1 f{i} v", 20 * i + 1)));
    }
    host.order(GO);
    host.comes_to(Phase::Done);
}

#[test]
fn a_client_whose_writes_look_like_the_gateways_stops_the_cutover_unless_it_is_ignored() {
    let (servers, host, _, target) = pair("exclusive");
    let mut stranger = servers[0].client();
    host.start(&target, &options());
    eventually("the move is at rest", || {
        // In one write, since a client is named once, with its last command at that moment.
        stranger.pipeline(["INCR hits", "GET hits"].map(words));
        // This comes last: a stranger's write just after the key's copy is taken for this one.
        host.request(0, &words("INCR hits"));
        host.latest().objections.iter().any(|it| it.contains("(GET)"))
            || host.latest().phase.is_final()
    });
    host.comes_to(Phase::Waiting);
    let expected = stranger.run("GET hits");
    eventually("its writes are copied", || host.direct(&target).run("GET hits") == expected);
    stranger.run("SUBSCRIBE news");
    host.order(GO);
    assert!(host.comes_to(Phase::Waiting).obstacle.unwrap().contains("(SUBSCRIBE)"));
    host.order(Order::CutOver { max_pause_ms: None, ignore_clients: true });
    host.comes_to(Phase::Done);
}

#[test]
fn a_big_key_that_expires_and_is_made_again_or_is_popped_under_new_members_is_followed() {
    let (servers, host, source, target) = pair("shared");
    let mut tenant = host.direct(&source);
    tenant.call(0, &["SET", "seen", &"x".repeat(100_000)]);
    let member = |i: u64| vec![i.to_string(), format!("long-enough-to-make-a-big-key-{i}")];
    tenant.load(collection("ZADD queue".into(), 5000, member));
    host.start(&target, &stopping());
    host.comes_to(Phase::Waiting);
    servers[0].client().ok("CONFIG RESETSTAT");
    host.pipeline(&["EXPIRE seen 0", "SETBIT seen 799999 1"]);
    host.pipeline(&["ZPOPMIN queue 3", "ZADD queue -1 urgent -2 sooner"]);
    host.pipeline(&["ZREMRANGEBYSCORE queue 4000 +inf", "ZADD queue 9999 last"]);
    host.order(GO);
    host.comes_to(Phase::Done);
    host.direct(&target).data().assert_same(&tenant.data(), 0);
    assert_eq!(servers[0].client().info("cmdstat_zscan"), None);
}

#[test]
fn a_big_string_that_is_evicted_and_grows_back_within_a_round_keeps_no_old_bytes() {
    let (_servers, host, source, target) = pair("shared");
    let mut tenant = host.direct(&source);
    tenant.call(0, &["SET", "seen", &"x".repeat(200_000)]);
    host.start(&target, &stopping());
    host.comes_to(Phase::Waiting);
    // No journal has an eviction, and the writes around it explain the feed's report.
    host.pipeline(&["SETBIT seen 1599999 1"]);
    tenant.run("DEL seen");
    host.pipeline(&["SETBIT seen 1599999 1"]);
    host.order(GO);
    eventually("it is done", || {
        if host.latest().obstacle.is_some() && host.latest().phase == Phase::Waiting {
            host.order(GO);
        }
        host.latest().phase == Phase::Done
    });
    assert_eq!(host.direct(&target).run("BITCOUNT seen").int(), 1);
}

#[test]
fn a_key_that_cannot_be_read_within_the_pause_is_named_and_not_waited_for_again() {
    let (_servers, host, source, target) = pair("shared");
    let member = |i: u64| vec![i.to_string(), i.to_string()];
    host.direct(&source).load(collection("ZADD big".into(), 30_000, member));
    host.start(&target, &stopping());
    host.comes_to(Phase::Waiting);
    *host.0.before_hold.lock().unwrap() = Some("ZREMRANGEBYRANK big 9000 9000");
    host.order(Order::CutOver { max_pause_ms: Some(60), ignore_clients: false });
    eventually("it says why", || {
        host.latest().obstacle.is_some_and(|it| it.contains("\"big\" has to be read whole"))
    });
    host.order(Order::CutOver { max_pause_ms: Some(20_000), ignore_clients: false });
    host.comes_to(Phase::Done);
    host.direct(&target).data().assert_same(&host.direct(&source).data(), 0);
}

#[test]
fn a_move_that_has_to_verify_again_and_again_says_so_and_waits() {
    let (_servers, host, _, target) = pair("shared");
    host.0.keeps_flushing.store(true, SeqCst);
    host.start(&target, &options());
    assert!(host.comes_to(Phase::Waiting).obstacle.unwrap().contains("a flush"));
    host.request(0, &words("SET k v"));
    host.0.keeps_flushing.store(false, SeqCst);
    host.order(GO);
    host.comes_to(Phase::Done);
    assert_eq!(host.direct(&target).run("GET k"), Value::bulk("v"));
}

#[test]
fn a_pause_that_would_be_too_long_is_ended_and_tried_again() {
    let (_servers, host, _, target) = pair("shared");
    *host.0.hold_takes.lock().unwrap() = Duration::from_millis(600);
    host.start(&target, &Options { max_pause_ms: 500, ..options() });
    eventually("it has backed off", || host.latest().progress.cutover_attempts >= 2);
    assert!(host.latest().obstacle.unwrap().contains("pause"));
    assert_eq!(host.request(0, &words("SET k v")), Value::ok());
    host.order(Order::CutOver { max_pause_ms: Some(20_000), ignore_clients: false });
    host.comes_to(Phase::Done);
    assert_eq!(host.direct(&target).run("GET k"), Value::bulk("v"));
}

#[test]
fn mirrored_reads_that_differ_for_no_reason_stop_the_cutover() {
    let (_servers, host, source, target) = pair("shared");
    let options = Options { mirror_ms: 300, ..options() };
    host.start(&target, &options);
    assert!(host.comes_to(Phase::Done).progress.mirrored_reads > 0);
    *host.0.differing.lock().unwrap() = Some("odd");
    host.start(&source, &options);
    assert_eq!(host.comes_to(Phase::Waiting).progress.differing_keys, ["\"odd\""]);
    host.order(GO);
    host.comes_to(Phase::Done);
}

#[test]
fn a_move_that_is_aborted_or_fails_leaves_nothing_on_the_target() {
    let (servers, host, source, target) = pair("shared");
    repeat(&servers[0], 2000, |i| format!("SET tenant:acme:{i} {i}"));
    for phase in [Phase::Aborted, Phase::Failed] {
        host.start(&target, &stopping());
        host.comes_to(Phase::Waiting);
        if phase == Phase::Aborted {
            host.order(Order::Abort);
        } else {
            servers[1].client().ok("CONFIG SET maxmemory 1");
            host.request(0, &words("SET 1 changed"));
            eventually("it has failed", || {
                host.latest().obstacle.is_some_and(|it| it.contains("OOM"))
            });
        }
        host.comes_to(phase);
        host.wait_for_purge();
        assert_eq!(servers[1].client().run("DBSIZE"), Value::Int(0));
    }
    assert_eq!(host.direct(&source).data().len(), 2000);
}

#[test]
fn a_move_waits_and_an_export_fails_while_the_source_is_resharded() {
    let (cluster, server) =
        (Cluster::start(Flavor::Redis70, 2, &[]), Server::start(Flavor::Redis70));
    let host = Host::new();
    let (source, target) = (host.add("a", &cluster, "shared"), host.add("b", &server, "shared"));
    host.direct(&source).load((0..100).map(|i| words(&format!("SET k{i} {i}"))));
    let (expected, slot) = (host.direct(&source).data(), cluster.slot_of("acme"));
    let moving = cluster.begin_move(slot, 1 - cluster.owner(slot));
    moving.step(50);
    let file = tempfile::tempfile().unwrap();
    let exported =
        runtime().block_on(async { export(&mut host.keyspace(&source), file, drop).await });
    assert!(exported.unwrap_err().to_string().contains("resharded"));
    host.start(&target, &options());
    eventually("it says why", || host.latest().obstacle.is_some_and(|it| it.contains("resharded")));
    moving.finish();
    host.comes_to(Phase::Done);
    host.direct(&target).data().assert_same(&expected, 0);
}

#[test]
fn a_key_of_the_tenant_s_that_is_in_no_database_is_never_left_behind() {
    let (servers, host, _, target) = pair("shared");
    host.start(&target, &stopping());
    host.comes_to(Phase::Waiting);
    servers[0].client().ok("SET tenant:acme@part 1");
    eventually("it has failed", || host.latest().phase == Phase::Failed);
    host.wait_for_purge();
    host.start(&target, &options());
    assert!(host.comes_to(Phase::Failed).obstacle.unwrap().contains("tenant:acme@part"));
}

#[test]
fn the_cutover_waits_for_the_target_s_replica() {
    let (servers, host, source, target) = pair("shared");
    let mut replica = servers[1].start_replica(&[]);
    replica.process().freeze();
    host.direct(&source).run("SET k v");
    host.start(&target, &Options { replica_wait_ms: 300, ..options() });
    assert!(host.comes_to(Phase::Waiting).obstacle.unwrap().contains("replica"));
    host.order(Order::Abort);
    host.comes_to(Phase::Aborted);
    host.wait_for_purge();
    host.start(&target, &options());
    eventually("it is verified", || host.latest().progress.verified_keys == 1);
    thread::sleep(Duration::from_secs(2));
    assert_eq!(host.latest().phase, Phase::Verifying);
    replica.process().thaw();
    host.comes_to(Phase::Done);
    assert_eq!(replica.client().run("GET tenant:acme:k"), Value::bulk("v"));
}

#[test]
fn an_old_server_that_has_been_written_to_since_is_not_purged() {
    let (servers, host, _, target) = pair("exclusive");
    host.start(&target, &options());
    let ended_at_ms = host.comes_to(Phase::Done).ended_at_ms.unwrap();
    eventually("idle times can tell", || cotenant_jobs::now_ms() > ended_at_ms + 2100);
    let mut stranger = servers[0].client();
    stranger.ok("SET theirs 1");
    stranger.run("GET theirs");
    host.order(Order::Purge);
    host.resume();
    eventually("it says why", || host.record().old_copies[0].obstacle.is_some());
    assert_eq!(stranger.run("DBSIZE"), Value::Int(1));
}

#[test]
fn a_late_pledge_counts_as_a_failed_cutover_and_an_exclusive_source_stays_reserved() {
    let (_servers, host, _, target) = pair("exclusive");
    host.0.is_slow_to_pledge.store(true, SeqCst);
    host.start(&target, &options());
    eventually("it has backed off", || host.latest().progress.cutover_attempts >= 2);
    assert!(host.latest().obstacle.unwrap().contains("could not be kept paused"));
    assert_eq!(Vec::from_iter(host.record().reserved_pools()), ["a"]);
    host.order(GO);
    host.0.is_slow_to_pledge.store(false, SeqCst);
    host.comes_to(Phase::Done);
}

#[test]
fn a_node_that_has_given_the_slot_away_is_not_taken_for_an_empty_source() {
    let (cluster, host) = (Cluster::start(Flavor::Redis8, 2, &[]), Host::new());
    let (place, slot) = (host.add("a", &cluster, "shared"), cluster.slot_of(TENANT));
    cluster.load([words("SET tenant:{acme}:k v")]);
    let exported = runtime().block_on(async {
        let mut keyspace = host.keyspace(&place);
        export(&mut keyspace, tempfile::tempfile().unwrap(), drop).await.unwrap();
        // This blocks the runtime, so the layout goes out of date.
        cluster.move_atomically(slot, slot, 1 - cluster.owner(slot));
        export(&mut keyspace, tempfile::tempfile().unwrap(), drop).await
    });
    match exported {
        Ok(exported) => assert_eq!(exported.totals.keys, 1),
        Err(error) => assert!(error.to_string().contains("resharded"), "{error}"),
    }
}

#[test]
fn a_script_on_a_slot_that_has_just_moved_is_not_blamed_on_the_target() {
    // Each run sets one of two keys and deletes the other, so both differ in every round.
    const SWAP: &str = "EVAL (function(n)redis.call('set',KEYS[n%2+1],n)\
        redis.call('del',KEYS[2-n%2])end)(redis.call('incr',KEYS[3])) 3 a b n";
    let (cluster, server) =
        (Arc::new(Cluster::start(Flavor::Valkey9, 2, &[])), Server::start(Flavor::Redis8));
    let (host, slot) = (Host::new(), cluster.slot_of(TENANT));
    let (source, target) =
        (host.add("a", &*cluster, "shared"), host.add("b", &server, "exclusive"));
    host.pipeline(&["SET other 0"]);
    let (job, mut due, mut copy) = (host.clone(), Arc::downgrade(&cluster), server.client());
    copy.ok("CLIENT SETNAME cotenant-test");
    // It is asked between the copy and its verification. No feed listens on the other node.
    *host.0.is_given_away.lock().unwrap() = Box::new(move |_| {
        if due.strong_count() > 0
            && copy.run("DBSIZE").int() > 0
            && let Some(cluster) = take(&mut due).upgrade()
        {
            cluster.move_atomically(slot, slot, 1 - cluster.owner(slot));
            copy.ok("MSET a stale b stale");
            *job.0.in_each_journal.lock().unwrap() = Some(SWAP);
        }
        false
    });
    host.start(&target, &options());
    host.comes_to(Phase::Done);
    let [ours, theirs] = [&target, &source].map(|place| host.direct(place).run("MGET a b n"));
    assert!(ours == theirs && !ours.items()[2].is_null(), "{ours:?}, {theirs:?}");
}

#[test]
fn the_record_names_the_servers_that_the_copy_is_on() {
    let ([source, target], host) = ([Flavor::Redis8; 2].map(Server::start), Host::new());
    let (_, place) = (host.add("a", &source, "shared"), host.add("b", &target, "exclusive"));
    let first = target.client().info("run_id").unwrap();
    let (target, job, mut is_due) = (Arc::new(Mutex::new(target)), host.clone(), true);
    let replaced = target.clone();
    // It is asked between the first look at the servers and the start of the copy.
    *host.0.is_given_away.lock().unwrap() = Box::new(move |_| {
        if job.record().latest.is_some_and(|it| it.phase == Phase::Clearing) && take(&mut is_due) {
            replaced.lock().unwrap().restart();
        }
        false
    });
    host.start(&place, &options());
    let run_ids = host.comes_to(Phase::Done).to_servers.run_ids;
    *host.0.is_given_away.lock().unwrap() = Box::new(|_| false);
    assert_eq!(run_ids, [target.lock().unwrap().client().info("run_id").unwrap()]);
    assert_ne!(run_ids, [first]);
}

#[test]
fn a_part_that_comes_and_goes_does_not_stop_a_move_to_an_exclusive_pool() {
    let (servers, host) = ([Flavor::Redis8; 2].map(Server::start), Host::new());
    host.add("a", &servers[0], "shared");
    host.start(&host.add("b", &servers[1], "exclusive"), &stopping());
    host.comes_to(Phase::Waiting);
    let script = "redis.call('SET', KEYS[1], '') redis.call('DEL', KEYS[1])";
    servers[0].client().call(&["EVAL", script, "1", "tenant:acme@split{a}1:manifest:mark"]);
    host.order(GO);
    host.comes_to(Phase::Done);
}
