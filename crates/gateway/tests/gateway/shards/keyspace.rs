//! Commands about whole databases.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use cotenant_testkit::{Client, Cluster, Flavor, Pool, Server, Value, eventually, free_port};

use super::{PINNED, TENANTS, finish_scan, names, on_each_flavor, scan_page};
use crate::rig::{Rig, SPREAD, fill, login};

/// Returns the names in database 0.
fn load(client: &mut Client) -> Vec<String> {
    fill(client, "k", 2500);
    fill(client, "{a}", 300);
    names(&client.run("KEYS *"))
}

fn agrees_with_a_private_server(mut clients: [Client; 2], flavor: Flavor) {
    let private = Server::start(flavor);
    let mut oracle = private.client();
    let all = load(&mut oracle);
    assert_eq!(load(&mut clients[0]), all);
    // A gateway that has yet to reach a shard does not know its cursors, and starts it again.
    assert_eq!(clients[1].run("DBSIZE"), Value::Int(2800));

    let (mut cursor, mut found) = (0, Vec::new());
    for turn in 0.. {
        cursor = scan_page(&mut clients[turn % 2], cursor, &mut found);
        if cursor == 0 {
            break;
        }
    }
    found.sort();
    assert_eq!(found, all, "each key once, through either gateway");

    let client = &mut clients[0];
    assert!(all.contains(&client.run("RANDOMKEY").text()));
    for pattern in ["k1?", "{a}2*", "k7", "none*"] {
        let [ours, theirs] =
            [&mut *client, &mut oracle].map(|it| it.run(&format!("KEYS {pattern}")));
        assert_eq!(names(&ours), names(&theirs));
    }
    assert!(client.info("db0").unwrap().starts_with("keys=2800,expires=0,avg_ttl=0"));
    for line in
        ["DBSIZE", "FLUSHDB", "DBSIZE", "RANDOMKEY", "SET x y", "RANDOMKEY", "FLUSHALL", "KEYS *"]
    {
        assert_eq!(client.run(line), oracle.run(line), "{line}");
    }
}

#[test]
fn every_shard_is_covered_and_no_neighbour() {
    on_each_flavor(|flavor| {
        let rig = Rig::on_cluster(flavor, "");
        let (_gateway, port) = rig.second_gateway("");
        fill(&mut rig.login("a1"), "k", 500);
        for tenant in TENANTS {
            agrees_with_a_private_server([rig.login(tenant), login(port, tenant)], flavor);
        }
        assert_eq!(rig.login("a1").run("DBSIZE"), Value::Int(500));

        let [mut pinned, mut spread] = TENANTS.map(|tenant| rig.login(tenant));
        for call in ["'dbsize'", "'keys','*'", "'scan',0", "'randomkey'", "'flushdb'", "'flushall'"]
        {
            let script = format!("EVAL return(redis.call({call})) 0");
            assert!(spread.run(&script).error().starts_with("CROSSSLOT"), "{call}");
            assert!(!matches!(pinned.run(&script), Value::Error(_)), "{call}");
        }
    });
}

#[test]
fn an_exclusive_cluster_is_covered_too() {
    let (cluster, ports) = (Cluster::start(Flavor::Redis8, 3, &[]), [free_port(), free_port()]);
    let _gateways = ports.map(|port| super::exclusive_gateway(port, &cluster.settings()));
    agrees_with_a_private_server(ports.map(|port| login(port, "own")), Flavor::Redis8);
}

#[test]
fn flushing_an_exclusive_cluster_stores_nothing_there() {
    let (cluster, port) = (Cluster::start(Flavor::Redis8, 2, &[]), free_port());
    let _gateway = super::exclusive_gateway(port, &cluster.settings());
    let mut client = login(port, "own");
    client.ok("MSET a 1 b 2 c 3");
    client.ok("FLUSHDB");
    assert_eq!(client.run("DBSIZE"), Value::Int(0));
    assert!(cluster.nodes.iter().all(|node| node.client().info("cmdstat_hset").is_none()));
    assert!(cluster.nodes.iter().any(|node| node.client().info("cmdstat_unlink").is_some()));
}

#[test]
fn nothing_is_missed_or_counted_twice_while_slots_move() {
    on_each_flavor(|flavor| {
        let rig = Rig::on_cluster(flavor, "[limits]\nbackend_timeout = '30s'\n");
        let all = TENANTS.map(|tenant| load(&mut rig.login(tenant)));
        let is_moving = AtomicBool::new(true);
        std::thread::scope(|scope| {
            for (tenant, all) in TENANTS.iter().zip(&all) {
                let (mut client, is_moving) = (rig.login(tenant), &is_moving);
                scope.spawn(move || {
                    assert_eq!(all.len(), 2800);
                    while is_moving.load(Relaxed) {
                        assert_eq!(client.run("DBSIZE"), Value::Int(2800));
                        assert!(names(&client.run("KEYS *")) == *all);
                        assert!(client.info("db0").unwrap().starts_with("keys=2800,"));
                    }
                });
                let mut client = rig.login(tenant);
                scope.spawn(move || {
                    while is_moving.load(Relaxed) {
                        assert!(finish_scan(&mut client, 0, Vec::new()) == *all);
                    }
                });
            }
            let moves = scope.spawn(|| {
                for (to, is_atomic) in [(0, false), (1, true), (2, false), (0, true), (1, false)] {
                    rig.server.settle();
                    match is_atomic && rig.has_atomic_moves() {
                        true => rig.server.move_atomically(rig.home(), rig.home(), to),
                        false => rig.move_home(to),
                    }
                }
            });
            let outcome = moves.join();
            is_moving.store(false, Relaxed);
            outcome.unwrap();
        });
    });
}

#[test]
fn a_scan_finds_the_keys_that_move_behind_its_cursor() {
    on_each_flavor(|flavor| {
        let rig = Rig::on_cluster(flavor, "");
        let scans = TENANTS.map(|tenant| {
            let (mut client, mut found, mut cursor) = (rig.login(tenant), Vec::new(), 0);
            let all = load(&mut client);
            while found.len() < 1200 {
                cursor = scan_page(&mut client, cursor, &mut found);
            }
            (client, all, cursor, found)
        });
        rig.move_home(0);
        for (mut client, all, cursor, found) in scans {
            assert!(finish_scan(&mut client, cursor, found) == all);
        }
    });
}

#[test]
fn a_scan_survives_a_sentinel_failover() {
    let rig = Rig::with_sentinel();
    let (mut client, mut found, mut cursor) = (rig.login(PINNED), Vec::new(), 0);
    let all = load(&mut client);
    while found.len() < 1200 {
        cursor = scan_page(&mut client, cursor, &mut found);
    }
    rig.fail_over();
    assert!(finish_scan(&mut client, cursor, found) == all);
}

#[test]
fn a_slot_that_is_half_moved_is_waited_for() {
    on_each_flavor(|flavor| {
        let rig = Rig::on_cluster(flavor, "[limits]\nbackend_timeout = '3s'\n");
        let mut clients = TENANTS.map(|tenant| rig.login(tenant));
        clients.iter_mut().for_each(|client| drop(load(client)));
        let moving = rig.server.begin_move(rig.home(), 0);
        moving.step(1500);
        clients.iter_mut().for_each(|client| client.send("DBSIZE"));
        for client in &mut clients {
            assert!(client.read().error().starts_with("TRYAGAIN"));
        }

        clients.iter_mut().for_each(|client| client.send("FLUSHALL"));
        moving.finish();
        for (client, tenant) in clients.iter_mut().zip(["{a}", SPREAD]) {
            let mut reply = Some(client.read());
            // A slow machine can take longer over the move than the flush waits.
            eventually("the flush ends", || {
                reply.take().unwrap_or_else(|| client.run("FLUSHALL")) == Value::ok()
            });
            for node in &rig.server.nodes {
                assert_eq!(node.client().run(&format!("KEYS tenant:{tenant}*")).items(), []);
            }
        }
    });
}
