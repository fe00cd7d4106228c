//! Pub/sub.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use cotenant_testkit::{Client, Cluster, Flavor, Pool, Server, Value, eventually, free_port};

use super::{KEYS, PINNED, TENANTS, exclusive_gateway, names, on_each_flavor};
use crate::rig::{Rig, login};

/// Every reply and message, when three subscribers are published to in every way.
fn transcript(connect: impl Fn() -> Client) -> Vec<Value> {
    let (mut publisher, mut subscribers, mut seen) =
        (connect(), [(); 3].map(|()| connect()), Vec::new());
    for subscriber in &mut subscribers {
        seen.push(subscriber.run("SUBSCRIBE news"));
        seen.push(subscriber.run("SSUBSCRIBE news b c"));
        seen.extend([subscriber.read(), subscriber.read()]);
    }
    seen.push(subscribers[0].run("PSUBSCRIBE o*"));
    for (verb, channel) in
        [("PUBLISH", "news"), ("SPUBLISH", "news"), ("SPUBLISH", "b"), ("SPUBLISH", "c")]
    {
        let mut ways = vec![vec![format!("{verb} {channel} plain")]];
        for key in KEYS {
            ways.push(vec![format!("EVAL return(redis.call('{verb}','{channel}','lua')) 1 {key}")]);
            ways.push(
                ["MULTI", &format!("GET {key}"), &format!("{verb} {channel} multi"), "EXEC"]
                    .map(String::from)
                    .into(),
            );
        }
        for lines in ways {
            seen.extend(lines.iter().map(|line| publisher.run(line)));
            seen.extend(subscribers.iter_mut().map(Client::read));
        }
    }
    for key in KEYS {
        seen.push(
            publisher.run(&format!("EVAL return(redis.call('publish','other','x')) 1 {key}")),
        );
        seen.push(subscribers[0].read());
        seen.push(
            publisher.run(&format!("EVAL return(redis.call('pubsub','shardnumsub','b')) 1 {key}")),
        );
        seen.push(
            publisher
                .run(&format!("EVAL return(redis.call('pubsub','shardchannels','c*')) 1 {key}")),
        );
    }
    for question in ["NUMSUB news b", "SHARDNUMSUB news b none", "NUMPAT", "CHANNELS"] {
        seen.push(publisher.run(&format!("PUBSUB {question}")));
    }
    seen.push(Value::bulks(names(&publisher.run("PUBSUB SHARDCHANNELS"))));
    for subscriber in &mut subscribers {
        seen.push(subscriber.run("SUNSUBSCRIBE b"));
    }
    seen.push(publisher.run("SPUBLISH b nobody"));
    seen
}

#[test]
fn messages_and_counts_are_a_private_servers_from_any_shard() {
    on_each_flavor(|flavor| {
        let (rig, private) = (Rig::on_cluster(flavor, ""), Server::start(flavor));
        let expected = transcript(|| private.client());
        for tenant in TENANTS {
            assert_eq!(transcript(|| rig.login(tenant)), expected, "{tenant}");
        }
    });
}

#[test]
fn subscribers_get_each_message_once_while_slots_move() {
    on_each_flavor(|flavor| {
        let (rig, is_moving) = (Rig::on_cluster(flavor, ""), AtomicBool::new(true));
        std::thread::scope(|scope| {
            for tenant in TENANTS {
                let (mut publisher, mut subscriber) = (rig.login(tenant), rig.login(tenant));
                subscriber.run("SUBSCRIBE a");
                subscriber.run("SSUBSCRIBE a");
                let is_moving = &is_moving;
                scope.spawn(move || {
                    for number in (0..).take_while(|_| is_moving.load(Relaxed)) {
                        let (verb, label) =
                            [("PUBLISH", "message"), ("SPUBLISH", "smessage")][number % 2];
                        publisher.run(&format!("{verb} a {number}")).int();
                        assert_eq!(
                            subscriber.read(),
                            Value::bulks([label, "a", &number.to_string()])
                        );
                    }
                    eventually("it is counted at the new owner", || {
                        publisher.run("SPUBLISH a last") == Value::Int(1)
                    });
                });
            }
            let moves = scope.spawn(|| {
                rig.move_home(0);
                rig.server.settle();
                if rig.has_atomic_moves() {
                    rig.server.move_atomically(rig.home(), rig.home(), 1);
                }
            });
            let outcome = moves.join();
            is_moving.store(false, Relaxed);
            outcome.unwrap();
        });
    });
}

#[test]
fn subscribers_are_closed_when_their_node_leaves_the_cluster() {
    let cluster = Cluster::start_with_slots(Flavor::Redis8, &[15495, 15496, 16384], &[]);
    let rig = Rig::in_front_of(cluster, "");
    assert_eq!(rig.server.owner(rig.home()), 1, "it has that slot alone");
    let (mut publisher, mut subscriber) = (rig.login(PINNED), rig.login(PINNED));
    subscriber.run("SUBSCRIBE news");
    rig.move_home(0);
    rig.server.settle();
    publisher.run("PUBLISH news drained").int();
    assert_eq!(subscriber.read(), Value::bulks(["message", "news", "drained"]));

    for node in [0, 2] {
        rig.server.nodes[node].client().ok(&format!("CLUSTER FORGET {}", rig.server.id(1)));
    }
    assert!(subscriber.is_closed());
}

#[test]
fn an_exclusive_clusters_shard_channels_and_events_are_its_own() {
    let (cluster, port) = (Cluster::start(Flavor::Redis8, 3, &[]), free_port());
    let _gateway = exclusive_gateway(port, &cluster.settings());
    let (mut client, mut sharded, mut plain) =
        (login(port, "own"), login(port, "own"), login(port, "own"));
    client.ok("CONFIG SET notify-keyspace-events E$");
    plain.run("SUBSCRIBE __keyevent@0__:set");
    for key in KEYS {
        sharded.run(&format!("SSUBSCRIBE {key}"));
        let mut direct = cluster.nodes[cluster.owner(cluster.slot_of(key))].client();
        assert_eq!(direct.run(&format!("SPUBLISH {key} hello")), Value::Int(1));
        assert_eq!(sharded.read(), Value::bulks(["smessage", key, "hello"]));
        direct.ok(&format!("SET {key} v"));
        assert_eq!(plain.read(), Value::bulks(["message", "__keyevent@0__:set", key]));
    }
    assert_eq!(names(&client.run("PUBSUB SHARDCHANNELS")), KEYS);
    cluster.begin_move(cluster.slot_of("a"), 0).finish();
    assert!(sharded.is_closed());
    assert_eq!(plain.run("PING"), Value::bulks(["pong", ""]));
}
