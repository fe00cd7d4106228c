//! Primaries that die, freeze or step down, under writers on two gateways.

use std::time::{Duration, Instant};

use cotenant_testkit::{
    Cluster, Flavor, Pool, Process, Replicated, Server, Value, eventually, free_port,
};

use crate::rig::{Rig, SPREAD, TENANTS, login};
use crate::writers::Writers;

#[derive(Clone, Copy)]
enum Fault {
    Kill,
    Freeze,
    ByHand,
}

fn until_primary(server: &Server) -> Instant {
    let mut client = None;
    eventually("the replica is promoted", || {
        // Sentinel closes the connections of the replica that it promotes.
        let connection = client.get_or_insert_with(|| server.client());
        connection.send("ROLE");
        let role = connection.try_read().inspect_err(|_| client = None);
        role.is_ok_and(|role| role.items()[0].text() == "master")
    });
    Instant::now()
}

/// `cause` returns when the replica has been promoted.
fn survives<P: Pool>(
    mut rig: Rig<P>,
    tenants: &[&'static str],
    cause: impl FnOnce(&mut P) -> Instant,
) -> Vec<String> {
    let (_second, port) = rig.second_gateway("");
    let writers = Writers::new([rig.port, port], tenants);
    let served = writers.during(|| {
        let promoted = cause(&mut rig.server);
        let delay = writers.all_served_since(promoted) - promoted;
        assert!(delay < Duration::from_secs(1), "{delay:?} after the promotion");
        // What the old primary took up to here is lost, as it would be with no gateway.
        std::thread::sleep(Duration::from_secs(1));
        Instant::now()
    });
    writers.check(served);
    writers.errors()
}

fn with_sentinels(flavor: Flavor, fault: Fault) {
    let rig = Rig::in_front_of(Replicated::start(flavor, 1, 3, &[]), "");
    survives(rig, &["a"], |pool| {
        pool.nodes[0].wait_for_replica(&pool.nodes[1]);
        match fault {
            Fault::Kill => pool.nodes[0].process().kill(),
            Fault::Freeze => pool.nodes[0].process().freeze(),
            Fault::ByHand => pool.fail_over_by_hand(),
        }
        if !matches!(fault, Fault::ByHand) {
            pool.fail_over_quickly();
        }
        until_primary(&pool.nodes[1])
    });
}

fn in_a_cluster(flavor: Flavor, fault: Fault) -> Vec<String> {
    let mut cluster = Cluster::start(flavor, 3, &[]);
    let home = cluster.owner(cluster.slot_of("a"));
    let replica = cluster.add_replica(home);
    survives(Rig::in_front_of(cluster, ""), &["a", SPREAD], |cluster| {
        cluster.nodes[home].wait_for_replica(&cluster.nodes[replica]);
        if !matches!(fault, Fault::ByHand) {
            cluster
                .nodes
                .iter()
                .for_each(|node| node.client().ok("CONFIG SET cluster-node-timeout 2000"));
        }
        match fault {
            Fault::Kill => cluster.nodes[home].process().kill(),
            Fault::Freeze => cluster.nodes[home].process().freeze(),
            Fault::ByHand => cluster.nodes[replica].client().ok("CLUSTER FAILOVER"),
        }
        until_primary(&cluster.nodes[replica])
    })
}

#[test]
fn sentinels_replace_a_dead_primary() {
    with_sentinels(Flavor::Redis8, Fault::Kill);
}

#[test]
fn sentinels_replace_a_frozen_primary() {
    with_sentinels(Flavor::Valkey9, Fault::Freeze);
}

#[test]
fn sentinels_fail_over_by_hand() {
    with_sentinels(Flavor::Redis70, Fault::ByHand);
}

#[test]
fn a_cluster_replaces_a_dead_primary() {
    in_a_cluster(Flavor::Redis70, Fault::Kill);
}

#[test]
fn a_cluster_replaces_a_frozen_primary() {
    in_a_cluster(Flavor::Redis8, Fault::Freeze);
}

#[test]
fn a_cluster_fails_over_by_hand_with_no_error() {
    assert_eq!(in_a_cluster(Flavor::Valkey9, Fault::ByHand), [""; 0]);
}

#[test]
fn a_primary_that_has_become_a_replica_is_not_used() {
    let rig = Rig::start();
    let (mut client, mut direct) = (rig.login("a"), rig.server.client());
    client.ok("SET k v");
    direct.ok(&format!("REPLICAOF 127.0.0.1 {}", free_port()));
    eventually(
        "stale reads end",
        || matches!(client.run("GET k"), Value::Error(e) if e.contains("not sent")),
    );
    assert!(rig.gateway.status().pools[0].problem.as_ref().unwrap().contains("is a replica"));
    direct.ok("REPLICAOF NO ONE");
    eventually("service resumes", || client.run("SET k w") == Value::ok());
}

/// Settings for a pool that exists elsewhere.
struct Described(String);

impl Pool for Described {
    fn settings(&self) -> String {
        self.0.clone()
    }

    fn servers(&self) -> &[Server] {
        &[]
    }
}

#[test]
fn sentinels_have_a_login_of_their_own_and_need_not_all_answer() {
    let mut pool = Replicated::start(Flavor::Redis8, 0, 2, &[]);
    pool.nodes[0].client().ok("CONFIG SET requirepass for-data");
    for sentinel in &pool.sentinels.nodes {
        sentinel.client().ok("ACL SETUSER watcher on >for-sentinels &* +@all");
        sentinel.client().ok("ACL SETUSER default off");
    }
    pool.sentinels.nodes[0].process().freeze();
    let with = |password: &str| {
        let logins = "password = 'for-data'\nsentinel_username = 'watcher'\nsentinel_password";
        Rig::in_front_of(Described(format!("{}\n{logins} = '{password}'", pool.settings())), "")
    };
    with("for-sentinels").login("a").ok("SET k v");

    let refused = with("hunter2");
    assert!(refused.login("a").run("GET k").error().contains("backend unavailable"));
    let problem = refused.gateway.status().pools[0].problem.clone().unwrap();
    assert!(problem.contains("WRONGPASS") && !problem.contains("hunter2"), "{problem}");
}

#[test]
fn a_pinned_tenants_flush_does_not_wait_for_another_shard() {
    let mut rig = Rig::on_cluster(Flavor::Redis8, "[limits]\nbackend_timeout = '10m'");
    let needed = ["a", "cotenant:tenants"].map(|key| rig.server.owner(rig.server.slot_of(key)));
    let frozen = (0..3).find(|node| !needed.contains(node)).unwrap();
    let key =
        ["b", "c", "d"].into_iter().find(|key| rig.server.owner(rig.server.slot_of(key)) == frozen);
    let (mut pinned, mut stuck) = (rig.login("a"), rig.login(SPREAD));
    pinned.ok("SET k v");
    stuck.ok(&format!("SET {} v", key.unwrap()));
    rig.server.nodes[frozen].process().freeze();
    stuck.send(&format!("GET {}", key.unwrap()));
    for _ in 0..10 {
        pinned.ok("FLUSHDB");
    }
    rig.server.nodes[frozen].process().thaw();
    assert_eq!(stuck.read(), Value::bulk("v"));
}

#[test]
fn a_pinned_tenants_flush_does_not_need_the_shard_that_has_the_records() {
    let cluster = Cluster::start(Flavor::Redis8, 3, &["--cluster-node-timeout", "600000"]);
    let limits = "[limits]\nbackend_timeout = '10m'";
    let mut rig = Rig::in_front_of(cluster, limits);
    let (second, port) = rig.second_gateway(limits);
    rig.wait_for_peers(&second);
    let shard_of = |key| rig.server.owner(rig.server.slot_of(key));
    let keeper = shard_of("cotenant:tenants");
    let tenant = TENANTS.into_iter().find(|id| shard_of(id) != keeper).unwrap();
    let (mut flusher, mut other) = (rig.login(tenant), login(port, tenant));
    other.ok("SET k v");
    flusher.ok("SET k v");
    for fault in [|it: &mut Process| it.freeze(), Process::kill] {
        fault(rig.server.nodes[keeper].process());
        flusher.ok("FLUSHDB");
        other.ok("SET k v NX");
    }
}

#[test]
fn a_frozen_shard_delays_only_the_requests_that_need_it() {
    let mut rig = Rig::on_cluster(Flavor::Redis8, "[limits]\nbackend_timeout = '60s'");
    let frozen = rig.server.owner(rig.server.slot_of(&format!("tenant:{SPREAD}")));
    let keys = ["k1", "k2", "k3", "k4"]
        .map(|key| (rig.server.owner(rig.server.slot_of(key)) == frozen, key));
    let [there, elsewhere] =
        [true, false].map(|wanted| keys.iter().find(|(is, _)| *is == wanted).unwrap().1);
    let (mut stuck, mut other) = (rig.login(SPREAD), rig.login(SPREAD));
    for client in [&mut stuck, &mut other] {
        client.ok(&format!("MSET {there} 1 {elsewhere} 2"));
    }
    rig.server.nodes[frozen].process().freeze();
    stuck.send(&format!("GET {there}"));
    assert_eq!(other.run(&format!("GET {elsewhere}")), Value::bulk("2"));
    assert_eq!(rig.login(SPREAD).run(&format!("EVAL return(7) 1 {elsewhere}")), Value::Int(7));
    rig.server.nodes[frozen].process().thaw();
    assert_eq!(stuck.read(), Value::bulk("1"));
}
