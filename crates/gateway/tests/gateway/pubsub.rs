use cotenant_testkit::{Client, Flavor, Server, Value, encode, eventually};
use rand::prelude::*;

use crate::rig::{Rig, login};

/// Everything that has reached a subscriber, found by a last message that it must also get.
fn drain(subscriber: &mut Client) -> Vec<Value> {
    let is_last = |frame: &Value| matches!(frame, Value::Array(f) | Value::Push(f) if f.last() == Some(&Value::bulk("last")));
    let mut frames: Vec<_> =
        std::iter::repeat_with(|| subscriber.read()).take_while(|f| !is_last(f)).collect();
    frames.sort();
    frames
}

#[test]
fn subscribers_get_what_they_would_from_a_private_server() {
    const NAMES: [&str; 6] = ["c", "c1", "c*", "c?", "[cd]1", "tenant:a:c"];
    for flavor in Flavor::SHARED {
        let (rig, private) = (Rig::with(flavor, ""), Server::start(flavor));
        let mut neighbour = rig.login("a1");
        neighbour.run("PSUBSCRIBE *");
        let pair = |resp3: bool| {
            let mut pair = [rig.login("a"), private.client()];
            pair.iter_mut().filter(|_| resp3).for_each(|client| drop(client.run("HELLO 3")));
            pair
        };
        let (mut publishers, mut subscribers) =
            (pair(false), [false, true, false, true, false].map(pair));
        subscribers.iter_mut().flatten().for_each(|client| drop(client.run("SUBSCRIBE end")));
        let rng = &mut StdRng::seed_from_u64(1);
        for _ in 0..150 {
            let verb = [
                "subscribe",
                "psubscribe",
                "ssubscribe",
                "unsubscribe",
                "punsubscribe",
                "sunsubscribe",
            ]
            .choose(rng)
            .unwrap();
            let change = format!("{verb} {}", NAMES.choose(rng).unwrap());
            let [ours, theirs] =
                subscribers.choose_mut(rng).unwrap().each_mut().map(|client| client.run(&change));
            assert_eq!(ours, theirs, "{change}");
            let name = NAMES.choose(rng).unwrap();
            let questions = [
                "publish _ m",
                "spublish _ m",
                "pubsub numsub _ end",
                "pubsub shardnumsub _",
                "pubsub channels _",
                "pubsub shardchannels",
                "pubsub numpat",
                "publish end last",
            ];
            for question in questions.map(|question| question.replace('_', name)) {
                let [ours, theirs] =
                    publishers.each_mut().map(|client| match client.run(&question) {
                        Value::Array(mut names) if question.contains("channels") => {
                            names.sort();
                            Value::Array(names)
                        }
                        other => other,
                    });
                assert_eq!(ours, theirs, "{question}");
            }
            subscribers
                .iter_mut()
                .for_each(|[ours, theirs]| assert_eq!(drain(ours), drain(theirs)));
        }
        for command in ["GET k", "PING", "PING x", "RESET"] {
            for pair in &mut subscribers {
                assert_eq!(pair[0].run(command), pair[1].run(command), "{command}");
            }
        }
        rig.login("a1").run("PUBLISH c last");
        assert_eq!(drain(&mut neighbour), []);
    }
}

#[test]
fn thousands_of_subscribers_share_a_link_and_are_counted_across_gateways() {
    let rig = Rig::start();
    let (_second, second_port) = rig.second_gateway("");
    let subscribe = |port| {
        let mut client = login(port, "a");
        client.run("SUBSCRIBE c");
        client
    };
    let mut subscribers: Vec<_> =
        (0..2000).map(|n| subscribe(if n % 4 == 0 { second_port } else { rig.port })).collect();
    let listening = rig.server.client().run("CLIENT LIST TYPE pubsub").text();
    assert_eq!(listening.lines().filter(|line| !line.contains("-control")).count(), 4);
    let mut publisher = rig.login("a");
    assert_eq!(publisher.run("PUBSUB NUMSUB c").items()[1].int(), 2000);
    assert_eq!(
        publisher.call(&["EVAL", "return redis.call('PUBLISH', 'c', 'm')", "0"]).int(),
        2000
    );
    subscribers
        .iter_mut()
        .for_each(|client| assert_eq!(client.read(), Value::bulks(["message", "c", "m"])));
    subscribers.clear();
    let left = || rig.server.client().run("PUBSUB CHANNELS *tenant:a:*");
    eventually("nothing is left", || left().items().is_empty());
}

#[test]
fn a_slow_subscriber_is_dropped_and_a_fast_one_misses_nothing() {
    let rig = Rig::with(Flavor::Redis8, "[limits]\nsubscriber_buffer = '1mb'");
    let (mut slow, mut fast, mut publisher) = (rig.login("a"), rig.login("a"), rig.login("a"));
    assert_eq!(slow.run("SUBSCRIBE c"), fast.run("SUBSCRIBE c"));
    for n in 0.. {
        publisher.run(&format!("PUBLISH c {n:060000}"));
        assert_eq!(fast.read().items()[2].text().parse(), Ok(n));
        if rig.disconnects("subscriber_buffer") == 1 {
            break;
        }
        assert!(n < 2000);
    }
    while slow.try_read().is_ok() {}
    publisher.write(&encode(&["PUBLISH", "c", &"m".repeat(17 << 20)]));
    assert!(publisher.read().error().contains("at most"));
}

#[test]
fn a_blocked_resp3_client_still_gets_messages() {
    let rig = Rig::start();
    let mut client = rig.login_resp3("a");
    client.run("SUBSCRIBE c");
    client.send("BLPOP list 0");
    rig.wait_for_blocked(1);
    rig.login("a").run("PUBLISH c m");
    assert_eq!(client.read().items()[2].text(), "m");
}

#[test]
fn subscribers_are_disconnected_when_messages_may_have_been_missed() {
    let rig = Rig::start();
    let mut client = rig.login("a");
    client.run("SUBSCRIBE c");
    rig.server.client().run("CLIENT KILL TYPE pubsub");
    assert!(client.is_closed());
    assert_eq!(rig.login("a").run("SUBSCRIBE c").items()[2].int(), 1);
}

#[test]
fn subscriptions_end_with_the_login_and_are_bounded() {
    let rig = Rig::start();
    let mut client = rig.login_resp3("a");
    client.run("SUBSCRIBE c");
    client.ok("AUTH a1 secret-a1");
    rig.login("a").run("PUBLISH c for-a");
    client.run("SUBSCRIBE c");
    rig.login("a1").run("PUBLISH c for-a1");
    assert_eq!(client.read().items()[2].text(), "for-a1");
    let patterns: Vec<_> = (0..1001).map(|n| format!("p{n}*")).collect();
    assert!(
        client
            .run(&format!("PSUBSCRIBE {}", patterns.join(" ")))
            .error()
            .contains("quota exceeded")
    );
}

#[test]
fn keyspace_events_are_those_of_a_private_server() {
    let commands = "set k v;append k x;expire k 999;persist k;rename k k2;move k2 3;select 3;copy k2 k3 db 1;del k2;\
        rpush l b a;sort l alpha store l2;lpop l2 2;hset h f 1;hincrby h f 1;sadd s 1;sunionstore s2 s;zadd z 1 m;\
        geoadd g 0 0 m;xadd x 1-1 f v;pfadd p 1;incr n;setbit b 1 1;get absent;flushdb;swapdb 0 1;set after v;select 0;del k3";
    for flavor in Flavor::SHARED {
        let (rig, private) = (Rig::with(flavor, ""), Server::start(flavor));
        let mut neighbour = rig.login("a1");
        neighbour.ok("CONFIG SET notify-keyspace-events KEA");
        for classes in ["KEA", "Elh", "K$g", "Eszt", "A", ""] {
            let connect: [&dyn Fn() -> Client; 2] = [&|| rig.login("a"), &|| private.client()];
            let [ours, theirs] = connect.map(|connect| {
                let (mut client, mut subscriber) = (connect(), connect());
                assert_eq!(
                    client.call(&["CONFIG", "SET", "notify-keyspace-events", classes]),
                    Value::ok()
                );
                ["SUBSCRIBE __keyevent@3__:del", "PSUBSCRIBE __key*@3__:*", "PSUBSCRIBE *"]
                    .iter()
                    .for_each(|command| drop(subscriber.run(command)));
                neighbour.ok("SET theirs v");
                commands.split(';').for_each(|command| drop(client.run(command)));
                client.run("PUBLISH end last");
                let seen =
                    (client.run("CONFIG GET notify-keyspace-events"), drain(&mut subscriber));
                client.ok("FLUSHALL");
                seen
            });
            assert_eq!(ours, theirs, "{flavor:?} {classes}");
        }
        assert!(
            neighbour
                .run("CONFIG SET notify-keyspace-events Q")
                .error()
                .contains("Invalid event class")
        );
    }
}

#[test]
fn a_tenants_settings_outlive_a_restart_of_the_server_and_of_the_gateway() {
    let mut rig = Rig::start();
    let mut client = rig.login("a");
    client.ok("CONFIG SET notify-keyspace-events Ex");
    client.ok("SWAPDB 0 2");
    rig.server.restart();
    let mut direct = rig.server.client();
    eventually("they are restored", || {
        direct.run("CONFIG GET notify-keyspace-events").items()[1].text() == "xK"
    });
    assert_eq!(direct.run("HGET cotenant:tenants a").text(), "1 2103456789abcdef xE");

    let (_gateway, port) = rig.second_gateway("");
    let mut subscriber = login(port, "a");
    subscriber.run("SUBSCRIBE __keyevent@0__:expired");
    login(port, "a").ok("SET k v PX 1");
    assert_eq!(subscriber.read().items()[2].text(), "k");
}

#[test]
fn monitor_shows_the_tenants_own_commands_without_passwords() {
    let rig = Rig::start();
    let mut monitor = rig.login("a");
    monitor.ok("MONITOR");
    rig.login("a1").ok("SET theirs v");
    rig.login("a").call(&["SET", "k", "a\"\r\n"]);
    assert!(monitor.read().text().ends_with(r#"] "AUTH" "(redacted)" "(redacted)""#));
    assert!(monitor.read().text().ends_with(r#"] "SET" "k" "a\"\r\n""#));
}

#[test]
fn a_tenant_that_overflows_its_subscribers_loses_only_its_own() {
    let rig = Rig::start();
    rig.server.client().call(&["CONFIG", "SET", "client-output-buffer-limit", "pubsub 1mb 0 0"]);
    let (mut noisy, mut quiet) = (rig.login("a"), [rig.login("a1"), rig.login("a1")]);
    noisy.run("SUBSCRIBE c");
    quiet.iter_mut().for_each(|client| drop(client.run("SUBSCRIBE c")));
    rig.login("a").call(&["PUBLISH", "c", &"m".repeat(4 << 20)]);
    assert!(noisy.is_closed());
    rig.login("a1").run("PUBLISH c m");
    quiet.iter_mut().for_each(|client| assert_eq!(client.read().items()[2].text(), "m"));
}
