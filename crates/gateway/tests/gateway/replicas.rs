//! Reads that tenants let replicas answer.

use cotenant_testkit::{Client, Cluster, Flavor, Pool, Replicated, Server, Value, eventually};

use crate::rig::{Rig, calls};

fn reader(setting: &str) -> String {
    format!("[tenants.r]\npassword = 'secret-r'\npool = 'main'\n{setting}")
}

fn until_read_from(replica: &Server, client: &mut Client, key: &str, expected: &str) {
    let before = calls(replica, "get");
    eventually("the replica answers", || {
        assert_eq!(client.run(&format!("GET {key}")), Value::bulk(expected));
        calls(replica, "get") > before
    });
}

#[test]
fn only_the_chosen_reads_of_the_chosen_tenant_go_to_a_replica() {
    let rig = Rig::in_front_of(
        Replicated::start(Flavor::Redis8, 1, 1, &[]),
        &reader("replica_reads = ['page:*']"),
    );
    let (mut client, mut other, replica) =
        (rig.login("r"), rig.login("a"), &rig.server.servers()[1]);
    client.ok("MSET page:1 one cart:1 two");
    until_read_from(replica, &mut client, "page:1", "one");
    for request in
        ["STRLEN cart:1", "MGET page:1 cart:1", "HSCAN page:2 0", "WATCH page:1", "STRLEN page:1"]
    {
        client.run(request);
    }
    other.run("STRLEN page:1");
    assert_eq!(["strlen", "mget", "hscan"].map(|command| calls(replica, command)), [0; 3]);
}

#[test]
fn a_connection_reads_its_own_writes_and_a_lagging_replica_is_left() {
    let rig = Rig::with(Flavor::Valkey9, &reader("replica_reads = true\nreplica_max_lag = '2s'"));
    let replica = rig.server.start_replica(&[]);
    let (mut writer, mut onlooker) = (rig.login("r"), rig.login("r"));
    writer.ok("SET k old");
    until_read_from(&replica, &mut writer, "k", "old");
    until_read_from(&replica, &mut onlooker, "k", "old");
    let around_a_write =
        writer.pipeline([vec!["GET", "k"], vec!["SET", "k", "new"], vec!["GET", "k"]]);
    assert_eq!(around_a_write, [Value::bulk("old"), Value::ok(), Value::bulk("new")]);
    // Any other connection may be given the old value until the replica has the new one.
    rig.server.wait_for_replica(&replica);
    until_read_from(&replica, &mut onlooker, "k", "new");

    // It stays reachable, and stops following.
    replica.client().ok("REPLICAOF NO ONE");
    writer.ok("SET k newest");
    assert_eq!(writer.run("GET k"), Value::bulk("newest"));
    std::thread::sleep(std::time::Duration::from_secs(2));
    assert_eq!(onlooker.run("GET k"), Value::bulk("newest"));
}

#[test]
fn a_replica_that_dies_or_freezes_costs_no_error() {
    let rig = Rig::with(Flavor::Redis70, &reader("replica_reads = true\nreplica_max_lag = '1m'"));
    let mut client = rig.login("r");
    client.ok("SET k v");
    for freezes in [false, true] {
        let mut replica = rig.server.start_replica(&[]);
        until_read_from(&replica, &mut client, "k", "v");
        if freezes {
            replica.process().freeze()
        } else {
            replica.process().kill()
        }
        assert_eq!(client.pipeline(vec![vec!["GET", "k"]; 20]), vec![Value::bulk("v"); 20]);
    }
}

#[test]
fn a_key_that_has_left_its_shard_is_not_taken_for_missing() {
    let mut cluster = Cluster::start(Flavor::Redis8, 2, &[]);
    let (slot, home) = (cluster.slot_of("r"), cluster.owner(cluster.slot_of("r")));
    let replica = cluster.add_replica(home);
    let rig = Rig::in_front_of(cluster, &reader("replica_reads = true"));
    let (mut client, nodes) = (rig.login("r"), &rig.server.nodes);
    client.ok("SET k v");
    until_read_from(&nodes[replica], &mut client, "k", "v");
    let moving = rig.server.begin_move(slot, 1 - home);
    while moving.step(10) {}
    nodes[home].wait_for_replica(&nodes[replica]);
    until_read_from(&nodes[replica], &mut client, "k", "v");
    moving.finish();
}
