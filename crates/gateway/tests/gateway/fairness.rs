//! Sharing a busy server by weight.

use std::io::{self, Write};
use std::net::Shutdown;
use std::thread::{self, sleep};
use std::time::Duration;

use cotenant_testkit::{Cluster, Flavor, Pool, Server, Value, encode, eventually};

use crate::load::{Load, statistic, tenant};
use crate::rig::Rig;

/// About a millisecond.
const SLOW_SCRIPT: &str = "for n = 1, 60000 do end return redis.call('INCR', KEYS[1])";

fn weighted<P: Pool>(pool: P) -> Rig<P> {
    // A script that the machine holds up would pause its tenant for seconds.
    let heavy = tenant(&pool, "heavy", "weight = 3\nscript_cooldown = 0");
    let extra = tenant(&pool, "light", "weight = 1") + &heavy;
    Rig::in_front_of(pool, &extra)
}

/// The median of five seconds, since a busy machine can leave a client idle for one of them.
#[track_caller]
fn assert_one_to_three(totals: impl Fn() -> [u64; 2]) {
    eventually("both tenants are at work", || totals().iter().all(|total| *total > 0));
    let mut ratios = [(); 5].map(|()| {
        let before = totals();
        sleep(Duration::from_secs(1));
        let after = totals();
        (after[1] - before[1]) as f64 / (after[0] - before[0]) as f64
    });
    ratios.sort_by(f64::total_cmp);
    assert!((2.7..=3.3).contains(&ratios[2]), "{ratios:?}");
}

/// One tenant has many connections and cheap commands, and the other a few that run scripts.
fn server_time_goes_by_weight(pool: impl Pool) {
    let rig = weighted(pool);
    let members = (0..3000).map(|n| vec!["SADD".into(), "{k}".into(), format!("member{n}")]);
    rig.login("light").pipeline(members);
    let clients = |tenant, count| Vec::from_iter((0..count).map(|_| rig.login(tenant)));
    let _light = Load::start(clients("light", 9), &["SINTERCARD", "2", "{k}", "{k}"], 20);
    let _heavy = Load::start(clients("heavy", 3), &["EVAL", SLOW_SCRIPT, "1", "{k}"], 50);
    let time = |command| statistic(&rig.server, command, "usec");
    assert_one_to_three(|| [time("sintercard"), time("eval") + time("evalsha")]);
}

#[test]
fn server_time_goes_by_weight_whatever_the_commands() {
    server_time_goes_by_weight(Server::start(Flavor::Redis8));
}

#[test]
fn server_time_goes_by_weight_on_a_cluster() {
    server_time_goes_by_weight(Cluster::start(Flavor::Valkey9, 3, &[]));
}

#[test]
fn floods_of_plain_commands_share_by_weight() {
    let rig = weighted(Server::start(Flavor::Redis70));
    let clients = ["light", "light", "light", "heavy", "heavy"].map(|tenant| rig.login(tenant));
    // Clients that parsed their replies would be slower than the server.
    for client in &clients {
        let [mut writer, mut reader] = [(); 2].map(|()| client.stream().try_clone().unwrap());
        let batch = encode(&["INCR", "n"]).repeat(10_000);
        thread::spawn(move || while writer.write_all(&batch).is_ok() {});
        thread::spawn(move || io::copy(&mut reader, &mut io::sink()));
    }
    let totals = || {
        let counts = rig.server.client().run("MGET tenant:light:n tenant:heavy:n");
        let count = |n: &Value| if n.is_null() { 0 } else { n.text().parse().unwrap() };
        [0, 1].map(|at| count(&counts.items()[at]))
    };
    // Each tenant's cost is learnt from one sample in some 4,000 requests, so the light one's lags.
    eventually("both costs have been learnt", || totals()[0] > 300_000);
    assert_one_to_three(totals);
    clients.iter().for_each(|client| client.stream().shutdown(Shutdown::Both).unwrap());
}

#[test]
fn a_quiet_tenant_does_not_wait_behind_a_backlog() {
    let mut rig = Rig::start();
    let (mut quiet, mut direct) = (rig.login("a1"), rig.server.client());
    let count = |reply: Value| reply.text().parse::<i64>().unwrap();
    let call = ["EVAL", SLOW_SCRIPT, "1", "n"];
    let transaction = [encode(&["MULTI"]), encode(&call), encode(&["EXEC"])].concat();
    for request in [encode(&call), transaction] {
        let before = rig.login("a").call(&call).int();
        let mut noisy = [(); 8].map(|()| rig.login("a"));
        // The server reads the count as the quiet tenant ends, however late this thread runs.
        direct.write(b"BLPOP tenant:a1:end 0\r\nGET tenant:a:n\r\n");
        rig.wait_for_blocked(1);
        rig.server.process().freeze();
        noisy.iter_mut().for_each(|client| client.write(&request.repeat(100)));
        // DBSIZE waits for the reply before it, so each read takes a turn of its own.
        quiet.write(("GET k\r\nDBSIZE\r\n".repeat(5) + "RPUSH end x\r\n").as_bytes());
        rig.server.process().thaw();
        for _ in 0..5 {
            assert!(quiet.read().is_null());
            assert_eq!(quiet.read().int(), 0);
        }
        assert_eq!(quiet.read().int(), 1);
        direct.read();
        let ahead = count(direct.read()) - before;
        assert!(ahead < 400, "{ahead} scripts went first");
        eventually("the backlog has run", || count(direct.run("GET tenant:a:n")) % 801 == 0);
    }
}

#[test]
fn a_command_that_turns_slow_is_charged_its_true_time() {
    let rig = Rig::start();
    let mut client = rig.login("a");
    client.pipeline(vec![vec!["BITCOUNT", "k"]; 100]);
    // One sample makes a command dear only if it takes over 0.4 ms, on a fast machine too.
    assert_eq!(client.run("SETBIT k 250000000 1").int(), 0);
    let charged = || rig.gateway.status().tenants[0].totals.server_time_ns as f64 / 1000.0;
    let taken = || statistic(&rig.server, "bitcount", "usec") as f64;
    (0..40).for_each(|_| assert_eq!(client.run("BITCOUNT k").int(), 1));
    client.run("PING");
    let before = (charged(), taken());
    (0..200).for_each(|_| assert_eq!(client.run("BITCOUNT k").int(), 1));
    client.run("PING");
    let ratio = (charged() - before.0) / (taken() - before.1);
    assert!((0.95..1.5).contains(&ratio), "{ratio}");
}

#[test]
fn slow_commands_are_charged_where_the_server_withholds_its_clock() {
    let server = Server::start(Flavor::Redis8);
    server.client().ok("ACL SETUSER default -time");
    let rig = Rig::in_front_of(server, "");
    let mut client = rig.login("a");
    // The shortest round trip is taken off each charge, and those of a busy start are long.
    (0..200).for_each(|_| assert!(client.run("GET k").is_null()));
    assert_eq!(client.run("SETBIT k 250000000 1").int(), 0);
    (0..50).for_each(|_| assert_eq!(client.run("BITCOUNT k").int(), 1));
    client.run("PING");
    let charged = rig.gateway.status().tenants[0].totals.server_time_ns / 1000;
    assert!(charged > statistic(&rig.server, "bitcount", "usec") / 2, "{charged} microseconds");
}

#[test]
fn a_walk_is_charged_to_its_tenant() {
    let rig = Rig::start();
    crate::rig::fill(&mut rig.login("a1"), "key", 50_000);
    let mut client = rig.login("a");
    assert_eq!(client.run("KEYS *"), Value::Array(Vec::new()));
    client.run("PING");
    let charged = rig.gateway.status().tenants[0].totals.server_time_ns / 1000;
    assert!(charged > 2000, "{charged} microseconds");
}

#[test]
fn work_that_was_lost_with_a_server_leaves_the_window() {
    let mut rig = Rig::start();
    let mut clients = ["a", "a1"].map(|tenant| rig.login(tenant));
    for _ in 0..3 {
        rig.server.client().ok("CLIENT PAUSE 60000");
        clients.iter_mut().for_each(|client| client.write(&b"SUNION s\r\nINCR n\r\n".repeat(2000)));
        rig.server.restart();
        for client in &mut clients {
            (0..4000).for_each(|_| drop(client.read()));
            eventually("the server is back", || client.run("SET k v") == Value::ok());
        }
    }
}

#[test]
fn blocked_clients_take_no_room_in_the_window() {
    let rig = Rig::start();
    let mut neighbour = rig.login("a1");
    let mut blocked = Vec::from_iter((0..20).map(|_| rig.login("a")));
    let key = "k".repeat(1 << 20);
    blocked.iter_mut().for_each(|client| client.write(&encode(&["BLPOP", &key, "0"])));
    rig.wait_for_blocked(20);
    assert_eq!(neighbour.call(&["EVAL", SLOW_SCRIPT, "1", "n"]).int(), 1);
}
