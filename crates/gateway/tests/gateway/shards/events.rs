//! Keyspace notifications.

use cotenant_testkit::{Client, Cluster, Flavor, Pool, Server, Value, eventually};

use super::{KEYS, PINNED, TENANTS, on_each_flavor};
use crate::rig::{Rig, SPREAD, fill};

struct Watched {
    writer: Client,
    listener: Client,
}

impl Watched {
    fn new(connect: impl Fn() -> Client) -> Self {
        let (mut writer, mut listener) = (connect(), connect());
        writer.ok("CONFIG SET notify-keyspace-events KAn");
        listener.run("PSUBSCRIBE __keyspace@*");
        Self { writer, listener }
    }

    /// Those up to a mark on each shard, by key. Each key's are in their order.
    fn events(&mut self) -> Vec<[String; 2]> {
        for key in KEYS {
            self.writer.run(&format!("INCRBYFLOAT {key}mark 1")).text();
        }
        let (mut events, mut marks) = (Vec::new(), 0);
        while marks < KEYS.len() {
            let message = self.listener.read();
            let event = [2, 3].map(|at| message.items()[at].text());
            marks += usize::from(event[1] == "incrbyfloat");
            events.extend(Some(event).filter(|[channel, _]| !channel.ends_with("mark")));
        }
        events.sort_by(|a, b| a[0].cmp(&b[0]));
        events
    }

    fn work(&mut self) -> Vec<[String; 2]> {
        for key in KEYS {
            for line in [
                "SET @ v",
                "EXPIRE @ 99",
                "RENAME @ @2",
                "MOVE @2 1",
                "RPUSH @ x",
                "DEL @",
                "SET @ v",
            ] {
                assert!(!matches!(self.writer.run(&line.replace('@', key)), Value::Error(_)));
            }
            let payload = self.writer.run(&format!("DUMP {key}"));
            self.writer.run(&format!("DEL {key}"));
            self.writer.call(&[b"RESTORE", key.as_bytes(), b"0", payload.bytes()]);
        }
        self.writer.ok("FLUSHALL");
        self.events()
    }
}

#[test]
fn events_come_from_every_shard_and_none_from_a_flush() {
    on_each_flavor(|flavor| {
        let (rig, private) = (Rig::on_cluster(flavor, ""), Server::start(flavor));
        let expected = Watched::new(|| private.client()).work();
        assert!(expected.len() > 30);
        for tenant in TENANTS {
            assert_eq!(Watched::new(|| rig.login(tenant)).work(), expected, "{tenant}");
        }
    });
}

#[test]
fn a_key_that_moves_makes_no_event_and_a_write_to_it_does() {
    on_each_flavor(|flavor| {
        let mut rig = Rig::on_cluster(flavor, "");
        for tenant in TENANTS {
            fill(&mut rig.login(tenant), "{a}", 300);
            rig.login(tenant).run("HSET {a}hash f v");
        }
        let mut watched = TENANTS.map(|tenant| Watched::new(|| rig.login(tenant)));
        let added = rig.server.add_node();
        wait_for_patterns(&rig.server, added, 2);
        let event = |key: &str, name: &str| [format!("__keyspace@0__:{key}"), name.into()];

        let moving = rig.server.begin_move(rig.home(), added);
        moving.step(300);
        for watched in &mut watched {
            watched.writer.run("DEL {a}7");
            watched.writer.run("SADD {a}set m");
        }
        moving.finish();
        for watched in &mut watched {
            let expected = [event("{a}7", "del"), event("{a}set", "new"), event("{a}set", "sadd")];
            assert_eq!(watched.events(), expected);
        }

        if rig.has_atomic_moves() {
            rig.server.settle();
            rig.server.move_atomically(rig.home(), rig.home(), 0);
            for watched in &mut watched {
                watched.writer.run("APPEND {a}8 x");
                let events = watched.events();
                assert!(events.contains(&event("{a}8", "append")));
                assert!(
                    events.iter().all(|[_, name]| name != "del" && name != "restore"),
                    "{events:?}"
                );
            }
        }
    });
}

fn wait_for_patterns(cluster: &Cluster, node: usize, count: i64) {
    let mut direct = cluster.servers()[node].client();
    eventually("the node is listened to", || {
        direct.run("PUBSUB NUMPAT") == Value::Int(count)
            && !direct.run("CONFIG GET notify-keyspace-events").items()[1].text().is_empty()
    });
}

#[test]
fn only_subscribers_that_miss_events_are_closed_when_a_shard_fails_over() {
    let mut cluster = Cluster::start(Flavor::Valkey9, 3, &[]);
    let home = cluster.owner(cluster.slot_of("tenant:wide"));
    let pinned = cluster.owner(cluster.slot_of(PINNED));
    let other = (0..3).find(|node| ![home, pinned].contains(node)).unwrap();
    let replica = cluster.add_replica(other);
    let rig = Rig::in_front_of(cluster, "");
    let [mut pinned, mut spread] = TENANTS.map(|tenant| Watched::new(|| rig.login(tenant)));
    let mut plain = rig.login(SPREAD);
    plain.run("SUBSCRIBE news");

    rig.server.nodes[replica].client().ok("CLUSTER FAILOVER");
    // Each tenant's events, and the spread one's own pattern.
    wait_for_patterns(&rig.server, replica, 3);
    let expected = pinned.work();
    assert_eq!(spread.work(), expected, "a handover loses nothing");

    drop(spread.writer);
    rig.server.nodes[replica].client().run("CLIENT KILL TYPE pubsub").int();
    assert!(spread.listener.is_closed());
    assert_eq!(pinned.work(), expected);
    assert_eq!(plain.run("PING"), Value::bulks(["pong", ""]));
}

#[test]
fn events_go_on_after_a_sentinel_failover() {
    let rig = Rig::with_sentinel();
    let mut before = Watched::new(|| rig.login(PINNED));
    let expected = before.work();
    rig.fail_over();
    assert!(before.listener.is_closed());
    assert_eq!(Watched::new(|| rig.login(PINNED)).work(), expected);
}
