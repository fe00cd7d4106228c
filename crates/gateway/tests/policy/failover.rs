//! Cached and shared reads while a replica replaces its primary, which stays up.

use cotenant_testkit::{Cluster, Flavor, Replicated, Server, Value, eventually};

use crate::coalescing::check_order;
use crate::near_cache::{cache, tenant};
use crate::rig::Rig;

fn is_primary(server: &Server) -> bool {
    let mut client = server.client();
    client.send("ROLE");
    client.try_read().is_ok_and(|role| role.items()[0].text() == "master")
}

#[test]
fn the_near_cache_keeps_nothing_of_a_former_primary_and_follows_the_new_one() {
    let pool = Replicated::start(Flavor::Redis8, 1, 1, &["--replica-read-only", "no"]);
    let rig = Rig::in_front_of(pool, &tenant("near_cache = true"));
    let ([old, new], mut client) = ([0, 1].map(|at| &rig.server.nodes[at]), rig.login("c"));
    client.ok("SET k lost");
    old.wait_for_replica(new);
    // As if the replica had lagged. Nothing reports the difference.
    new.client().ok("SET tenant:c:k kept");
    assert_eq!(cache(&rig, &mut client, "GET k"), Value::bulk("lost"));

    rig.server.fail_over_by_hand();
    eventually("the replica is promoted", || is_primary(new));
    let mut turn = 0;
    eventually("requests go to the new primary", || {
        turn += 1;
        // Reading keeps the key hot, and its entry fresh.
        client.pipeline(vec![vec!["GET", "k"]; 40]);
        let mut direct = new.client();
        direct.send(&format!("SET tenant:c:turn {turn}"));
        direct.try_read().is_ok()
            && client.run("MGET turn none")
                == Value::Array(vec![Value::bulk(turn.to_string()), Value::NullBulk])
    });
    assert_eq!(client.run("GET k"), Value::bulk("kept"));

    assert_eq!(cache(&rig, &mut client, "GET k"), Value::bulk("kept"));
    let is_followed = || new.client().info("tracking_total_keys").is_some_and(|keys| keys != "0");
    eventually("the new primary will report a change", || {
        cache(&rig, &mut client, "GET k");
        is_followed()
    });
    new.client().ok("SET tenant:c:k changed");
    eventually("the change is seen", || client.run("GET k") == Value::bulk("changed"));
}

#[test]
fn shared_reads_keep_their_place_and_none_is_stale_through_a_failover() {
    let mut cluster = Cluster::start(Flavor::Valkey9, 3, &[]);
    let home = cluster.owner(cluster.slot_of("a"));
    let replica = cluster.add_replica(home);
    let rig = Rig::in_front_of(cluster, "");
    let (replica, shared) =
        (&rig.server.nodes[replica], || rig.gateway.status().totals.coalesced_reads);
    eventually("reads are shared", || {
        check_order(&rig, "a", |_| {});
        shared() > 0
    });
    eventually("the replica is promoted", || {
        check_order(&rig, "a", |round| {
            if round == 10 {
                replica.client().run("CLUSTER FAILOVER");
            }
        });
        is_primary(replica)
    });
    let before = shared();
    eventually("reads are shared again", || {
        check_order(&rig, "a", |_| {});
        shared() > before
    });
}
