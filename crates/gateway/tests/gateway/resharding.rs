//! Slots that move while tenants use them.

use std::net::TcpListener;
use std::path::Path;
use std::thread;
use std::time::{Duration, Instant};

use cotenant_gateway::Gateway;
use cotenant_tenancy::config::Config;
use cotenant_testkit::{Cluster, Flavor, Pool, Server, Value, eventually, free_port};

use crate::differential::compare_kept;
use crate::rig::{Rig, SPREAD, fill, login};
use crate::writers::Writers;

fn move_slowly(cluster: &Cluster, slot: u16, to: usize) {
    let moving = cluster.begin_move(slot, to);
    while moving.step(1) {
        thread::sleep(Duration::from_millis(10));
    }
    moving.finish();
}

fn next_node(cluster: &Cluster, slot: u16) -> usize {
    (cluster.owner(slot) + 1) % cluster.nodes.len()
}

fn writers_notice_nothing(flavor: Flavor, move_slot: fn(&Cluster, u16, usize)) {
    let mut rig = Rig::on_cluster(flavor, "");
    // The gateways learn of this one from the redirects.
    let empty = rig.server.add_node();
    let (_second, port) = rig.second_gateway("");
    let (start, writers) = (Instant::now(), Writers::new([rig.port, port], &["a", SPREAD]));
    let spread = writers.0.iter().filter(|writer| writer.tenant == SPREAD);
    let tags = spread.map(|writer| &writer.list[..]).chain(["a"]);
    let slots: Vec<u16> = tags.map(|tag| rig.server.slot_of(tag)).collect();
    writers.during(|| {
        slots.iter().for_each(|slot| move_slot(&rig.server, *slot, empty));
        slots[1..].iter().for_each(|slot| move_slot(&rig.server, *slot, 0));
    });
    assert_eq!(writers.errors(), [""; 0]);
    writers.check(start);
}

#[test]
fn key_by_key_on_redis_7() {
    writers_notice_nothing(Flavor::Redis70, move_slowly);
}

#[test]
fn key_by_key_on_valkey_9() {
    writers_notice_nothing(Flavor::Valkey9, move_slowly);
}

#[test]
fn atomically_on_redis_8() {
    writers_notice_nothing(Flavor::Redis8, |cluster, slot, to| {
        cluster.move_atomically(slot, slot, to)
    });
}

#[test]
fn atomically_on_valkey_9() {
    writers_notice_nothing(Flavor::Valkey9, |cluster, slot, to| {
        cluster.move_atomically(slot, slot, to)
    });
}

#[test]
fn a_pinned_tenant_gets_the_replies_of_a_private_server_while_its_slot_keeps_moving() {
    let fast = ["--hz", "500"];
    let rig = Rig::in_front_of(Cluster::start(Flavor::Redis8, 2, &fast), "");
    let (private, slot) = (Server::start_with(Flavor::Redis8, &fast), rig.server.slot_of("a"));
    // A move ends watches, and may change how a value is encoded and the order of its fields.
    let upset = ["watch", "object", "hscan", "hgetall", "hkeys", "hvals", "sscan", "arinfo"];
    let keep =
        |args: &[Vec<u8>]| !upset.iter().any(|name| args[0].eq_ignore_ascii_case(name.as_bytes()));
    thread::scope(|scope| {
        let comparing =
            scope.spawn(|| compare_kept(7, &mut rig.login("a"), &mut private.client(), keep));
        while !comparing.is_finished() {
            let moving = rig.server.begin_move(slot, next_node(&rig.server, slot));
            while moving.step(5) {}
            moving.finish();
            thread::sleep(Duration::from_millis(100));
        }
    });
}

#[test]
fn what_needs_a_whole_slot_waits_for_it_and_single_keys_do_not() {
    let rig = Rig::on_cluster(Flavor::Redis8, "[limits]\nbackend_timeout = '60s'");
    let (mut client, slot) = (rig.login("a"), rig.server.slot_of("a"));
    fill(&mut client, "k", 20);
    client.run("RPUSH order 3 7");
    let moving = rig.server.begin_move(slot, next_node(&rig.server, slot));
    moving.step(10);

    let all: String = (0..20).map(|n| format!(" k{n}")).collect();
    let waiting = [
        ("EVAL \"return redis.call('exists', 'k0', 'k9', 'k19')\" 0".to_owned(), Value::Int(3)),
        (format!("EXISTS{all}"), Value::Int(20)),
        ("SORT order GET k*".into(), Value::bulks(["v", "v"])),
        ("WATCH absent\r\nMULTI\r\nSET never 1\r\nEXEC".into(), Value::NullArray),
    ];
    let waiting = waiting.map(|(request, expected)| {
        let mut waiter = rig.login("a");
        waiter.write(format!("{request}\r\n").as_bytes());
        (1..request.lines().count())
            .for_each(|_| assert!(matches!(waiter.read(), Value::Simple(_))));
        (waiter, expected)
    });
    (0..20).for_each(|n| assert_eq!(client.run(&format!("GET k{n}")), Value::bulk("v")));
    let mut consumer = rig.login("a");
    consumer.send("BLPOP jobs 0");
    client.run("RPUSH jobs one");
    assert_eq!(consumer.read(), Value::bulks(["jobs", "one"]));

    moving.finish();
    for (mut waiter, expected) in waiting {
        assert_eq!(waiter.read(), expected);
    }
    assert!(client.run("GET never").is_null());
}

#[test]
fn a_malformed_command_does_not_fail_the_redirected_one_before_it() {
    let rig = Rig::on_cluster(Flavor::Redis8, "");
    let (mut client, slot) = (rig.login("a"), rig.server.slot_of("a"));
    client.ok("SET here 1");
    let _moving = rig.server.begin_move(slot, next_node(&rig.server, slot));
    // The server finds no keys in the second, and so does not redirect it.
    client.write(b"ZADD z 1 one\r\nZDIFFSTORE z 7 x\r\nZCARD z\r\n");
    assert_eq!(client.read(), Value::Int(1));
    assert_eq!(client.read().error(), "ERR syntax error");
    assert_eq!(client.read(), Value::Int(1));
}

#[test]
fn past_the_timeout_they_get_tryagain_and_have_not_run() {
    let rig = Rig::on_cluster(Flavor::Redis70, "[limits]\nbackend_timeout = '2s'");
    let (mut client, slot) = (rig.login("a"), rig.server.slot_of("a"));
    client.ok("SET n 0");
    let moving = rig.server.begin_move(slot, next_node(&rig.server, slot));
    client.write(b"EVAL \"return redis.call('incr', KEYS[1])\" 1 n\r\nMULTI\r\nINCR n\r\nEXEC\r\nRENAME n m\r\nGET n\r\n");
    let replies: Vec<_> = (0..6).map(|_| client.read()).collect();
    for refused in [0, 3, 4] {
        assert!(
            replies[refused].error().starts_with("TRYAGAIN The keys are moving"),
            "{replies:?}"
        );
    }
    assert_eq!(replies[5], Value::bulk("0"));
    moving.finish();
}

#[test]
fn pipelined_requests_share_one_timeout() {
    let rig = Rig::on_cluster(Flavor::Redis8, "[limits]\nbackend_timeout = '2s'");
    let (mut client, slot) = (rig.login("a"), rig.server.slot_of("a"));
    client.ok("SET here 1");
    let _stuck = rig.server.begin_move(slot, next_node(&rig.server, slot));
    let start = Instant::now();
    client.write(("MGET here absent\r\n".repeat(20) + "GET absent\r\n").as_bytes());
    (0..20).for_each(|_| assert!(client.read().error().starts_with("TRYAGAIN")));
    assert!(client.read().is_null());
    assert!(start.elapsed() < Duration::from_secs(20), "{:?}", start.elapsed());
}

#[test]
fn on_an_exclusive_cluster_a_scripts_own_error_is_no_redirect() {
    let stay = ["--cluster-allow-replica-migration", "no"];
    let (mut cluster, port) = (Cluster::start(Flavor::Redis8, 2, &stay), free_port());
    let empty = cluster.add_node();
    let text = format!(
        "listen = '127.0.0.1:{port}'\n[limits]\nbackend_timeout = '3s'\n[pools.main]\n{}\n\
         exclusive = true\n[tenants.own]\npassword = 'secret-own'",
        cluster.settings()
    );
    let _gateway = Gateway::start(&Config::parse(Path::new("test.toml"), &text).unwrap()).unwrap();
    let (mut client, mut count) = (login(port, "own"), 0);
    let script = "redis.call('incr', KEYS[1]) return {err = ARGV[1]}";
    for error in ["TRYAGAIN later", "MOVED already", "ASK the owner"] {
        // The script's error gets the same answer after a real redirect.
        for to in [empty, 0] {
            cluster.begin_move(cluster.slot_of("n"), to).finish();
            assert_eq!(client.call(&["EVAL", script, "1", "n", error]).error(), error);
            count += 1;
            assert_eq!(client.run("GET n"), Value::bulk(count.to_string()));
        }
    }

    let outsider = TcpListener::bind("127.0.0.1:0").unwrap();
    let forged = format!("MOVED 1 {}", outsider.local_addr().unwrap());
    client.call(&["EVAL", "return {err = ARGV[1]}", "1", "n", &forged]).error();
    outsider.set_nonblocking(true).unwrap();
    assert!(outsider.accept().is_err(), "the gateway has connected to it");
}

#[test]
fn a_blocked_client_follows_its_slot() {
    let rig = Rig::on_cluster(Flavor::Valkey9, "");
    for (tenant, tag) in [("a", "a"), (SPREAD, "jobs")] {
        let (mut consumer, slot) = (rig.login(tenant), rig.server.slot_of(tag));
        consumer.send("BLPOP jobs 0");
        let mut owner = rig.server.nodes[rig.server.owner(slot)].client();
        eventually("it blocks", || owner.info("blocked_clients").as_deref() == Some("1"));
        rig.server.begin_move(slot, next_node(&rig.server, slot)).finish();
        rig.login(tenant).run("RPUSH jobs one");
        assert_eq!(consumer.read(), Value::bulks(["jobs", "one"]));
    }
}
