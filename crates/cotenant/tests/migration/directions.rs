//! A busy tenant goes between all kinds of pool, with no error, nothing lost and nothing repeated.

use cotenant_testkit::{Cluster, Flavor, Replicated, Server, Value};

use crate::rig::Rig;
use crate::workload::Workload;

/// The gateways take turns to be asked.
fn travel(rig: &Rig, workload: Workload, stops: &[&str]) {
    for (index, stop) in stops.iter().enumerate() {
        workload.wait_for_writes();
        let outcome = rig.migrate(index % 2, &format!("acme --to {stop}")).exits(0, "is now on");
        assert_eq!(outcome.rows()[0]["repaired"], 0, "{stop}");
    }
    workload.finish(rig);
}

#[test]
fn from_its_own_server_through_shared_pools_and_back() {
    let (own, plain) = (Server::start(Flavor::Redis70), Server::start(Flavor::Redis8));
    let (replicated, cluster) =
        (Replicated::start(Flavor::Valkey9, 1, 1, &[]), Cluster::start(Flavor::Redis8, 2, &[]));
    let rig = Rig::start(
        &[("plain", &plain), ("own", &own), ("replicated", &replicated), ("cluster", &cluster)],
        &[("acme", "own")],
    );
    let mut elsewhere = rig.login(1, "acme");
    ["SELECT 3", "SET k in-3"].iter().for_each(|line| elsewhere.ok(line));
    travel(&rig, Workload::start(&rig, true, true), &["plain", "replicated", "cluster", "own"]);
    assert_eq!(elsewhere.run("GET k"), Value::bulk("in-3"));
    assert_eq!(own.client().run("EXISTS plain0"), Value::Int(1));
}

#[test]
fn between_placements_and_out_to_a_cluster_of_its_own() {
    let (plain, shared) = (Server::start(Flavor::Redis8), Cluster::start(Flavor::Valkey9, 3, &[]));
    let own = Cluster::start(Flavor::Redis70, 2, &[]);
    let rig =
        Rig::start(&[("plain", &plain), ("shared", &shared), ("own", &own)], &[("acme", "plain")]);
    let stops = [
        "shared --placement spread",
        "shared --placement pinned",
        "own",
        "shared --placement spread",
        "plain",
    ];
    travel(&rig, Workload::start(&rig, true, false), &stops);
}

#[test]
fn from_redis_6_and_back() {
    let (own, plain) = (Server::start(Flavor::Redis62), Server::start(Flavor::Valkey9));
    let rig = Rig::start(&[("plain", &plain), ("own", &own)], &[("acme", "own")]);
    travel(&rig, Workload::start(&rig, false, true), &["plain", "own"]);
}
