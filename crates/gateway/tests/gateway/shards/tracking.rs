//! Client tracking.

use cotenant_testkit::{Client, Cluster, Flavor, Server, Value, eventually};

use super::{KEYS, PINNED, TENANTS, on_each_flavor};
use crate::rig::{Rig, SPREAD};

/// Runs a command, and returns the invalidations up to the reply to a PING after it.
fn pushes(client: &mut Client, line: &str) -> Vec<Value> {
    client.send(line);
    client.send("PING");
    let (mut pushes, mut replies) = (Vec::new(), 0);
    while replies < 2 {
        match client.read() {
            Value::Push(mut push) => pushes.push(push.remove(1)),
            _ => replies += 1,
        }
    }
    pushes
}

fn transcript(connect: impl Fn() -> Client) -> Vec<Vec<Value>> {
    let (mut writer, mut seen) = (connect(), Vec::new());
    for options in ["", " NOLOOP", " BCAST", " BCAST NOLOOP"] {
        let mut reader = connect();
        reader.ok(&format!("CLIENT TRACKING on{options}"));
        for key in KEYS {
            seen.push(pushes(&mut reader, &format!("GET {key}")));
            writer.ok(&format!("SET {key} theirs"));
            writer.run("PING");
            seen.push(pushes(&mut reader, "ECHO x"));
            seen.push(pushes(&mut reader, &format!("GET {key}")));
            let mut own = pushes(&mut reader, &format!("SET {key} own"));
            own.extend(pushes(&mut reader, "ECHO x"));
            seen.push(own);
        }
    }
    seen
}

#[test]
fn invalidations_come_from_every_shard() {
    on_each_flavor(|flavor| {
        let (rig, private) = (Rig::on_cluster(flavor, ""), Server::start(flavor));
        // A shard that is reached after tracking has begun causes a flush.
        rig.wait_for_every_shard();
        let expected = transcript(|| {
            let mut client = private.client();
            client.run("HELLO 3");
            client
        });
        for tenant in TENANTS {
            assert_eq!(transcript(|| rig.login_resp3(tenant)), expected, "{tenant}");
        }
    });
}

/// A key that is absent, so that only the write can invalidate it.
fn a_write_invalidates(
    reader: &mut Client,
    writer: &mut Client,
    key: &str,
    between: impl FnOnce(),
) {
    // A flush right after the read ends the tracking of that key too.
    eventually("the read stands", || pushes(reader, &format!("GET {key}")).is_empty());
    let mut seen = Vec::new();
    between();
    eventually("the write is taken", || writer.run(&format!("SET {key} v")) == Value::ok());
    eventually("the key is invalidated", || {
        seen.extend(pushes(reader, "ECHO x"));
        seen.iter().any(|keys| keys.is_null() || keys.items().contains(&Value::bulk(key)))
    });
}

#[test]
fn no_cache_goes_stale_when_slots_move() {
    on_each_flavor(|flavor| {
        let mut rig = Rig::on_cluster(flavor, "");
        let mut pairs = Vec::new();
        for (tenant, options) in TENANTS.into_iter().flat_map(|it| [(it, ""), (it, " NOLOOP")]) {
            let mut reader = rig.login_resp3(tenant);
            reader.ok(&format!("CLIENT TRACKING on{options}"));
            pairs.push((reader, rig.login(tenant)));
        }
        let added = rig.server.add_node();
        let mut check = |stage: &str| {
            for (number, (reader, writer)) in pairs.iter_mut().enumerate() {
                a_write_invalidates(reader, writer, &format!("{{a}}{stage}{number}"), || ());
            }
        };
        let moving = rig.server.begin_move(rig.home(), added);
        check("during");
        moving.finish();
        check("after");
        if rig.has_atomic_moves() {
            rig.server.settle();
            rig.server.move_atomically(rig.home(), rig.home(), 0);
            check("atomic");
        }
        for (reader, _) in pairs.iter_mut().skip(1).step_by(2) {
            eventually("NOLOOP holds at the new owner", || {
                pushes(reader, "GET {a}own");
                pushes(reader, "SET {a}own v").is_empty()
            });
        }
    });
}

#[test]
fn no_cache_goes_stale_in_a_failover() {
    let rig = Rig::with_sentinel();
    let (mut reader, mut writer) = (rig.login_resp3(PINNED), rig.login(PINNED));
    reader.ok("CLIENT TRACKING on");
    a_write_invalidates(&mut reader, &mut writer, "k", || rig.fail_over());
    a_write_invalidates(&mut reader, &mut writer, "later", || ());

    let mut cluster = Cluster::start(Flavor::Valkey9, 3, &[]);
    let replica = cluster.add_replica(0);
    let rig = Rig::in_front_of(cluster, "");
    let (mut reader, mut writer) = (rig.login_resp3(SPREAD), rig.login(SPREAD));
    reader.ok("CLIENT TRACKING on");
    a_write_invalidates(&mut reader, &mut writer, "{b}k", || {
        let mut direct = rig.server.nodes[replica].client();
        direct.ok("CLUSTER FAILOVER");
        eventually("it is promoted", || direct.info("role").unwrap() == "master");
    });
    a_write_invalidates(&mut reader, &mut writer, "{b}later", || ());
}
