//! What pinned and spread tenants see of a cluster at rest.

use cotenant_commands::{Flags, Keys, Table};
use cotenant_resp::RequestBuf;
use cotenant_tenancy::slots::slot_of;
use cotenant_testkit::{Cluster, Flavor, Pool, Replicated, Server, Value, eventually};

use crate::differential::compare_kept;
use crate::rig::{Rig, SPREAD, calls};

#[test]
fn a_pinned_tenant_is_in_one_slot_and_a_spread_one_in_its_keys_own() {
    let rig = Rig::on_cluster(Flavor::Redis8, "");
    let (mut pinned, mut spread) = (rig.login("a"), rig.login(SPREAD));
    for key in ["k1", "k2", "k3", "x:{k1}", "{k2}y"] {
        pinned.ok(&format!("SET {key} v"));
        spread.ok(&format!("SET {key} v"));
        let mut owner = rig.server.nodes[rig.server.owner(rig.server.slot_of(key))].client();
        let stored = owner.run(&format!("KEYS tenant:wide:????:{key}"));
        assert_eq!(stored.items().len(), 1, "{key}");
    }
    let mut home = rig.server.nodes[rig.server.owner(rig.server.slot_of("a"))].client();
    assert_eq!(home.run("KEYS tenant:{a}:*").items().len(), 5);
    assert_eq!(pinned.run("EVAL return(redis.call('get','k3')) 0"), Value::bulk("v"));
}

fn matches_a_private_server<P: Pool + Sync>(
    pool: P,
    tenant: &str,
    keep: impl FnMut(&[Vec<u8>]) -> bool,
) {
    let flavor = pool.servers()[0].flavor();
    let (rig, private) = (Rig::in_front_of(pool, ""), Server::start_with(flavor, FAST));
    let (mut shared, mut direct) = (rig.login(tenant), private.client());
    if flavor == Flavor::Redis8 {
        assert_eq!(shared.run("HELLO 3").field("proto"), direct.run("HELLO 3").field("proto"));
    }
    compare_kept(11, &mut shared, &mut direct, keep);
}

/// A high `hz` makes the blocking commands time out promptly.
const FAST: &[&str] = &["--hz", "200"];

#[test]
fn behind_sentinels_a_tenant_gets_the_replies_of_a_private_server() {
    matches_a_private_server(Replicated::start(Flavor::Redis8, 0, 1, FAST), "a", |_| true);
}

#[test]
fn a_pinned_tenant_gets_the_replies_of_a_private_server() {
    for flavor in [Flavor::Redis70, Flavor::Redis8, Flavor::Valkey9] {
        matches_a_private_server(Cluster::start(flavor, 2, FAST), "a", |_| true);
    }
}

/// Leaves out what must be atomic across slots.
fn fits_a_cluster() -> impl FnMut(&[Vec<u8>]) -> bool {
    let (table, mut bound, mut in_multi) = (Table::known(), None, false);
    move |args| {
        let request = RequestBuf::new(args);
        let Ok(command) = table.resolve(request.request()) else { return true };
        let mut slots = Vec::new();
        let keys = if command.name == "move" { Keys::FIRST } else { command.keys };
        keys.for_each(request.request(), |at| slots.push(slot_of(&args[at])));
        let is_bound = in_multi || command.name == "watch";
        slots.extend(bound.filter(|_| is_bound));
        let is_one_slot = slots.windows(2).all(|pair| pair[0] == pair[1]);
        match command.name {
            // Field TTLs make Valkey keep a hash in an order that differs between servers.
            "hgetall" | "hkeys" | "hvals" | "hscan" => return false,
            "multi" => in_multi = true,
            "exec" | "discard" if in_multi => (bound, in_multi) = (None, false),
            "scan" | "keys" | "dbsize" | "flushdb" | "flushall" => return !in_multi,
            "mget" | "mset" | "del" | "unlink" | "exists" | "touch" if !in_multi => return true,
            // It needs a link to its own node, which ends a watch on another.
            _ if command.flags.has(Flags::BLOCKING) && !in_multi && bound.is_some() => {
                return false;
            }
            _ if is_bound && is_one_slot => bound = slots.first().copied(),
            _ => {}
        }
        is_one_slot
    }
}

#[test]
fn a_spread_tenant_gets_them_as_far_as_a_cluster_allows() {
    for flavor in [Flavor::Redis70, Flavor::Redis8, Flavor::Valkey9] {
        matches_a_private_server(Cluster::start(flavor, 3, FAST), SPREAD, fits_a_cluster());
    }
}

#[test]
fn what_cannot_be_atomic_across_slots_is_refused_and_changes_nothing() {
    let rig = Rig::on_cluster(Flavor::Redis8, "");
    let mut client = rig.login(SPREAD);
    client.ok("MSET k1 a k2 b {k1}x c");
    for request in [
        "RENAME k1 k2",
        "MSETNX k3 v k4 v",
        "EVAL return(1) 2 k1 k2",
        "BLPOP k3 k4 0",
        "WATCH k1 k2",
    ] {
        assert!(client.run(request).error().starts_with("CROSSSLOT"), "{request}");
    }
    let replies = client
        .pipeline(["MULTI", "SET k1 z", "SET k2 z", "EXEC"].map(|line| line.split(' ').collect()));
    assert!(replies[3].error().starts_with("CROSSSLOT"));
    assert_eq!(client.run("MGET k1 k2 {k1}x"), Value::bulks(["a", "b", "c"]));
    client.ok("RENAME {k1}x k1");
}

#[test]
fn nodes_that_announce_host_names_or_no_address_are_reached() {
    for kind in ["hostname", "unknown-endpoint"] {
        let args =
            ["--cluster-announce-hostname", "localhost", "--cluster-preferred-endpoint-type", kind];
        let rig = Rig::in_front_of(Cluster::start(Flavor::Redis8, 2, &args), "");
        let (mut client, slot) = (rig.login(SPREAD), rig.server.slot_of("k1"));
        client.ok("MSET k1 a k2 b k3 c");
        let moving = rig.server.begin_move(slot, 1 - rig.server.owner(slot));
        moving.step(1);
        assert_eq!(client.run("MGET k1 k2 k3"), Value::bulks(["a", "b", "c"]));
        moving.finish();
        let host = if kind == "hostname" { "localhost" } else { "127.0.0.1" };
        eventually("all are known by that name", || {
            rig.gateway.status().pools[0]
                .primaries
                .iter()
                .all(|node| node.address.starts_with(host))
        });
    }
}

#[test]
fn a_flush_that_failed_on_a_frozen_shard_erases_no_later_write() {
    let mut rig = Rig::on_cluster(Flavor::Redis8, "[limits]\nbackend_timeout = '2s'");
    let keeper = rig.server.owner(rig.server.slot_of("cotenant:tenants"));
    let is_elsewhere = |key: &String| rig.server.owner(rig.server.slot_of(key)) != keeper;
    let key = (0..).map(|n| format!("k{n}")).find(is_elsewhere).unwrap();
    let (mut client, mut direct) = (rig.login(SPREAD), rig.server.nodes[keeper].client());
    client.ok("FLUSHDB");
    // If a health check reaches the frozen shard first, the flush fails before it sends its note.
    eventually("a flush has failed with its note on the way", || {
        direct.ok("CONFIG RESETSTAT");
        rig.server.nodes[keeper].process().freeze();
        let failure = client.run("FLUSHDB");
        assert!(failure.error().starts_with("ERR backend"));
        let is_sent = failure.error().contains("may have run");
        if !is_sent {
            rig.server.nodes[keeper].process().thaw();
            eventually("the shard is back", || client.run("FLUSHDB") == Value::ok());
        }
        is_sent
    });
    client.ok(&format!("SET {key} later"));
    rig.server.nodes[keeper].process().thaw();
    eventually("the note has come late, and gone", || {
        calls(&rig.server.nodes[keeper], "hdel") > 0
            && direct.call(&["HEXISTS", "cotenant:tenants", "wide flush"]).int() == 0
    });
    assert_eq!(client.run(&format!("GET {key}")).text(), "later");
}

#[test]
fn a_note_that_comes_late_from_a_gateway_that_has_died_erases_nothing() {
    let rig = Rig::start();
    let (mut client, mut direct) = (rig.login("a"), rig.server.client());
    client.ok("SET k later");
    let note = format!("1 16 {} 0123456789ab", direct.info("run_id").unwrap());
    direct.call(&["HSET", "cotenant:tenants", "a flush", &note, "a unconfirmed", ""]);
    eventually("the note is gone", || direct.run("HLEN cotenant:tenants").int() == 0);
    assert_eq!(client.run("GET k").text(), "later");
}

#[test]
fn the_note_of_a_flush_is_acted_on_only_by_the_server_that_took_it() {
    let rig = Rig::on_cluster(Flavor::Redis8, "");
    let keeper = rig.server.owner(rig.server.slot_of("cotenant:tenants"));
    let (mut client, mut direct) = (rig.login("a"), rig.server.nodes[keeper].client());
    for (run_id, left) in [("an-earlier-one".into(), 1), (direct.info("run_id").unwrap(), 0)] {
        client.ok("SET k v");
        direct.call(&["HSET", "cotenant:tenants", "a flush", &format!("1 16 {run_id}")]);
        eventually("the note is gone", || {
            direct.call(&["HEXISTS", "cotenant:tenants", "a flush"]).int() == 0
        });
        assert_eq!(client.run("EXISTS k").int(), left);
    }
}
