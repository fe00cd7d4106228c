//! Everything arrives, between all kinds of pool and all versions.

use std::thread;
use std::time::Duration;

use cotenant_jobs::migration::{Options, Order, Phase, Place, Registry};
use cotenant_jobs::{Pace, UNSWAPPED};
use cotenant_tenancy::Naming;
use cotenant_testkit::sample_data::{collection, every_type, words};
use cotenant_testkit::{Cluster, Flavor, Replicated, Server, Value, eventually};

use crate::churn::Churn;
use crate::host::{GO, Host, options};

const LIBRARY: &str = "#!lua name=library\nredis.register_function('one', function() return 1 end)";

/// What both have, with an element that versions pack differently in a small stream too.
pub fn common_data(a: Flavor, b: Flavor) -> Vec<Vec<String>> {
    let has_field_expiry = |flavor| matches!(flavor, Flavor::Redis8 | Flavor::Valkey9);
    let mut all = every_type(a);
    all.retain(|command| match command[0].as_str() {
        "HEXPIRE" => has_field_expiry(b),
        "ARINSERT" | "ARSET" | "VADD" => b == Flavor::Redis8,
        _ => true,
    });
    let groups = ["XGROUP CREATE # g 0", "XREADGROUP GROUP g c COUNT 3 STREAMS # >", "XDEL # 2-1"];
    for stream in ["stream:3000x90", "stream:3x16378", "stream:7x10"] {
        all.extend(groups.map(|line| words(&line.replace('#', stream))));
    }
    all.push(words("XTRIM stream:3000x90 MINID 2"));
    all
}

fn moves_every_type(from: Flavor, to: Flavor) {
    let (servers, host) = ([from, to].map(Server::start), Host::new());
    let how = |flavor| if flavor == Flavor::Redis62 { "exclusive" } else { "shared" };
    let (source, target) =
        (host.add("a", &servers[0], how(from)), host.add("b", &servers[1], how(to)));
    host.direct(&source).load(common_data(from, to));
    let expected = host.direct(&source).data();
    assert!(expected.len() > 80);
    host.start(&target, &options());
    let progress = host.comes_to(Phase::Done).progress;
    let is_exact = ![from, to].contains(&Flavor::Redis62);
    host.direct(&target).data().assert_same(&expected, if is_exact { 0 } else { 2000 });
    assert_eq!((progress.verified_keys, progress.repaired_keys), (expected.len() as u64, 0));
}

#[test]
fn every_type_moves_within_a_version() {
    moves_every_type(Flavor::Redis8, Flavor::Redis8);
}

#[test]
fn every_type_moves_to_newer_servers() {
    moves_every_type(Flavor::Redis62, Flavor::Valkey9);
    moves_every_type(Flavor::Redis70, Flavor::Redis8);
}

#[test]
fn every_type_moves_to_older_servers() {
    moves_every_type(Flavor::Redis8, Flavor::Redis70);
    moves_every_type(Flavor::Valkey9, Flavor::Redis62);
}

#[test]
fn every_type_moves_between_redis_and_valkey() {
    moves_every_type(Flavor::Redis8, Flavor::Valkey9);
    moves_every_type(Flavor::Valkey9, Flavor::Redis8);
}

#[test]
fn a_tenant_that_keeps_writing_goes_round_shared_pools_and_back() {
    let (plain, cluster) = (Server::start(Flavor::Redis8), Cluster::start(Flavor::Valkey9, 2, &[]));
    let (replicated, host) = (Replicated::start(Flavor::Redis8, 1, 1, &[]), Host::new());
    let home = host.add("plain", &plain, "shared");
    let stops = [
        host.add("cluster", &cluster, "shared"),
        host.add("cluster", &cluster, "spread"),
        host.add("replicated", &replicated, "shared"),
        home.clone(),
    ];
    plain.client().ok("SET tenant:acme2:k neighbour");
    let churn = Churn::start(&host, Flavor::Redis8, 3, true);
    for (stop, pace) in stops.iter().zip([100, 50, 100, 100]) {
        host.start(stop, &Options { pace: Pace::try_from(pace).unwrap(), ..options() });
        assert_eq!(host.comes_to(Phase::Done).progress.repaired_keys, 0);
    }
    assert_eq!(host.record().old_copies.len(), 3);
    host.order(Order::Purge);
    host.resume();
    host.wait_for_purge();
    churn.finish(&home);
    assert!(stops[..3].iter().all(|stop| host.direct(stop).data().len() == 0));
    assert_eq!(plain.client().run("GET tenant:acme2:k"), Value::bulk("neighbour"));
}

#[test]
fn a_tenant_that_keeps_writing_moves_in_from_its_own_sentinel_pool_and_out_to_a_cluster() {
    let (watched, shared) =
        (Replicated::start(Flavor::Redis70, 1, 1, &[]), Server::start(Flavor::Valkey9));
    let legacy = &watched.nodes[0];
    let (cluster, host) = (Cluster::start(Flavor::Redis70, 2, &[]), Host::new());
    host.add("legacy", &watched, "exclusive");
    let stops = [host.add("shared", &shared, "shared"), host.add("own", &cluster, "exclusive")];
    assert_eq!(legacy.client().call(&["FUNCTION", "LOAD", LIBRARY]), Value::bulk("library"));
    let churn = Churn::start(&host, Flavor::Redis70, 1, false);
    for stop in &stops {
        host.start(stop, &Options { grace_ms: 0, ..options() });
        host.comes_to(Phase::Done);
        host.wait_for_purge();
    }
    churn.finish(&stops[1]);
    for node in &cluster.nodes {
        assert_eq!(node.client().run("FCALL one 0"), Value::Int(1));
    }
    for mut client in [legacy.client(), shared.client()] {
        assert_eq!((client.run("DBSIZE").int(), client.run("FUNCTION LIST").items().len()), (0, 0));
    }
}

#[test]
fn big_keys_that_are_written_all_the_time_are_not_read_again() {
    let (servers, host) = ([Flavor::Redis70; 2].map(Server::start), Host::new());
    let (_, target) = (host.add("a", &servers[0], "shared"), host.add("b", &servers[1], "shared"));
    let churn = Churn::start(&host, Flavor::Redis70, 1, false);
    host.start(&target, &Options { stop_before_cutover: true, ..options() });
    host.comes_to(Phase::Waiting);
    churn.wait_for_writes();
    servers[0].client().ok("CONFIG RESETSTAT");
    (0..5).for_each(|_| churn.wait_for_writes());
    host.order(GO);
    host.comes_to(Phase::Done);
    assert_eq!(
        ["hscan", "sscan"].map(|it| servers[0].client().info(&format!("cmdstat_{it}"))),
        [None, None]
    );
    churn.finish(&target);
}

#[test]
fn a_big_key_that_scripts_write_all_the_time_is_followed_member_by_member() {
    for flavor in [Flavor::Redis62, Flavor::Redis8, Flavor::Valkey9] {
        let (servers, host) = ([flavor; 2].map(Server::start), Host::new());
        let source = host.add("a", &servers[0], "exclusive");
        let target = host.add("b", &servers[1], "exclusive");
        let field = |i: u64| vec![i.to_string(), "x".repeat(500)];
        host.direct(&source).load(collection("HSET big".into(), 3000, field));
        // After a round without a write, the key would rightly be copied whole in the pause.
        *host.0.in_each_journal.lock().unwrap() = Some("EVAL redis.call('HSET','big',0,0) 0");
        host.start(&target, &options());
        // Members of one size, since a server estimates the key's from five of them.
        let script = "return redis.call('HSET', 'big', '\"\\255' .. ARGV[1], ('x'):rep(500))";
        let mut count = 0;
        while !host.latest().is_at_rest() {
            count += 1;
            host.request(0, &["EVAL".into(), script.into(), "0".into(), count.to_string()]);
            thread::sleep(Duration::from_millis(1));
        }
        host.comes_to(Phase::Done);
        assert_eq!(host.direct(&target).run("HLEN big"), Value::Int(3000 + count));
        assert!(servers[0].client().info("cmdstat_monitor").is_some(), "{flavor:?}");
    }
}

#[test]
fn so_is_a_smaller_key_that_cannot_be_read_within_the_pause() {
    let (servers, host) = ([Flavor::Redis8; 2].map(Server::start), Host::new());
    let source = host.add("a", &servers[0], "exclusive");
    let target = host.add("b", &servers[1], "exclusive");
    let field = |i: u64| vec![i.to_string(), "x".into()];
    host.direct(&source).load(collection("HSET big".into(), 10_000, field));
    assert!(servers[0].client().run("MEMORY USAGE big").int() < 1 << 20);
    *host.0.in_each_journal.lock().unwrap() = Some("EVAL redis.call('HSET','big',0,0) 0");
    host.start(&target, &Options { max_pause_ms: 10, ..options() });
    eventually("it is followed", || servers[0].client().info("cmdstat_monitor").is_some());
    host.order(Order::Abort);
    eventually("the move is at rest", || host.latest().is_at_rest());
}

#[test]
fn swapped_databases_are_put_in_order_on_an_exclusive_pool() {
    let (servers, host) = ([Flavor::Redis8; 3].map(Server::start), Host::new());
    let source = host.add("a", &servers[0], "shared");
    let stops = [host.add("b", &servers[1], "shared"), host.add("c", &servers[2], "exclusive")];
    host.direct(&source).load(["SET k first", "SELECT 3", "SET k second"].map(words));
    let mut swapped = UNSWAPPED;
    swapped.swap(0, 3);
    *host.0.databases.lock().unwrap() = swapped;
    for (stop, stored_first) in stops.iter().zip(["first", "second"]) {
        host.start(stop, &options());
        host.comes_to(Phase::Done);
        assert_eq!(host.direct(stop).run("GET k"), Value::bulk(stored_first));
    }
    assert_eq!(host.direct(&stops[1]).call(3, &["GET", "k"]), Value::bulk("first"));
}

#[test]
fn a_change_of_naming_keeps_what_follows_the_prefix() {
    let (servers, host) = ([Flavor::Redis8; 2].map(Server::start), Host::new());
    let prefixed = |place| Place { naming: Naming::Prefixed, ..place };
    let source = host.add("a", &servers[0], "shared");
    host.direct(&source).run("SET k v");
    for stop in [prefixed(source), prefixed(host.add("b", &servers[1], "exclusive"))] {
        assert_eq!(host.record().old_copies, []);
        host.start(&stop, &options());
        host.comes_to(Phase::Done);
    }
    assert_eq!(servers[1].client().run("GET tenant:acme:k"), Value::bulk("v"));
}
