//! Limits on requests and bytes per second, and on connections.

use std::thread::sleep;
use std::time::{Duration, Instant};

use cotenant_testkit::{Client, Cluster, Flavor, Pool, Server, Value, eventually, free_port};

use crate::load::{Load, tenant};
use crate::rig::{Rig, login};

fn rig(settings: &str) -> Rig {
    let server = Server::start(Flavor::Redis8);
    let extra = tenant(&server, "x", settings);
    Rig::in_front_of(server, &extra)
}

/// The median of nine seconds, since a busy machine can take several of them away.
fn per_second(count: impl Fn() -> u64) -> f64 {
    let mut rates = [(); 9].map(|()| {
        let (before, start) = (count(), Instant::now());
        sleep(Duration::from_secs(1));
        (count() - before) as f64 / start.elapsed().as_secs_f64()
    });
    rates.sort_by(f64::total_cmp);
    rates[4]
}

#[track_caller]
fn assert_near(figure: f64, target: f64, tolerance: f64) {
    assert!((figure / target - 1.0).abs() <= tolerance, "{figure} is not near {target}");
}

fn is_over_quota(reply: &Value) -> bool {
    matches!(reply, Value::Error(text) if text.starts_with("ERR tenant quota exceeded"))
}

fn two_gateways_hold_a_rate(pool: impl Pool) {
    let extra = tenant(&pool, "x", "max_ops = 1000");
    let rig = Rig::in_front_of(pool, &extra);
    let (second, port) = rig.second_gateway(&extra);
    rig.wait_for_peers(&second);
    let ports = [rig.port, port];
    let mut clients = ports.map(|port| [(); 3].map(|()| login(port, "x")));
    clients.iter_mut().for_each(|of_gateway| assert!(of_gateway[0].run("GET n").is_null()));

    let start = Instant::now();
    let loads = clients.map(|clients| Load::start(clients, &["INCR", "n"], 20));
    let total = || loads.iter().map(Load::replies).sum();
    assert_near(per_second(total), 1000.0, 0.05);
    assert!(total() as f64 <= 1050.0 * start.elapsed().as_secs_f64(), "{}", total());
    assert_near(loads[0].replies() as f64, loads[1].replies() as f64, 0.25);

    let [first, other] = loads;
    drop(other);
    assert_near(per_second(|| first.replies()), 1000.0, 0.05);
}

#[test]
fn two_gateways_hold_a_rate_together_and_one_alone_gets_all_of_it() {
    two_gateways_hold_a_rate(Server::start(Flavor::Redis8));
}

#[test]
fn two_gateways_hold_a_rate_on_a_cluster() {
    two_gateways_hold_a_rate(Cluster::start(Flavor::Redis8, 3, &[]));
}

#[test]
fn a_burst_after_a_pause_is_slowed_in_order_and_neighbours_are_not() {
    let rig = rig("max_ops = 500");
    let (mut client, mut neighbour) = (rig.login("x"), rig.login("a"));
    sleep(Duration::from_millis(1200));
    let start = Instant::now();
    client.write(&b"INCR n\r\nCLIENT GETNAME\r\n".repeat(250));
    assert_eq!(neighbour.pipeline(vec![vec!["INCR", "n"]; 2000]).len(), 2000);
    for n in 1..=250 {
        assert_eq!((client.read().int(), client.read().is_null()), (n, true));
        assert!(2.0 * n as f64 <= 51.0 + 500.0 * start.elapsed().as_secs_f64());
    }
}

#[test]
fn by_choice_requests_over_the_rate_are_refused_and_do_not_run() {
    let rig = rig("max_ops = 100\nwhen_over_rate = 'Reject'");
    let (mut client, start) = (rig.login("x"), Instant::now());
    let replies = client.pipeline(vec![vec!["INCR", "n"]; 1000]);
    let (refused, served): (Vec<_>, Vec<_>) = replies.iter().partition(|r| is_over_quota(r));
    assert!(served.iter().map(|reply| reply.int()).eq(1..=served.len() as i64));
    assert!((20.0..=21.0 + 100.0 * start.elapsed().as_secs_f64()).contains(&(served.len() as f64)));
    let error = "ERR tenant quota exceeded: 100 requests per second (max_ops)";
    assert_eq!(*refused[0], Value::Error(error.into()));
    eventually("the rate has recovered", || {
        client.run("GET n") == Value::bulk(served.len().to_string())
    });
}

#[test]
fn a_refusal_never_splits_a_transaction_or_loses_a_select() {
    let rig = rig("max_ops = 200\nwhen_over_rate = 'reject'");
    let (mut client, mut committed, mut aborted) = (rig.login("x"), 0, 0);
    let lines = ["SELECT 1", "MULTI"].into_iter().chain(["INCR n"; 50]).chain(["EXEC", "SELECT 0"]);
    let round: Vec<Vec<&str>> = lines.map(|line| line.split(' ').collect()).collect();
    while committed < 3 || aborted == 0 {
        let replies = client.pipeline(round.clone());
        assert!([0, 1, 53].iter().all(|at| replies[*at] == Value::ok()));
        match &replies[52] {
            Value::Array(results) if results.len() == 50 => committed += 1,
            Value::Error(text) if text.starts_with("EXECABORT") => {
                aborted += 1;
                // Trying again at once would use up the allowance as it comes.
                std::thread::sleep(std::time::Duration::from_millis(500));
            }
            other => panic!("{other:?}"),
        }
    }
    assert_eq!(rig.server.client().run("GET tenant:x@1:n").text(), (committed * 50).to_string());
}

#[test]
fn bandwidth_counts_requests_and_replies() {
    let (rig, value) = (rig("max_bandwidth = '1mb'"), "v".repeat(10 << 10));
    assert_eq!(rig.login("x").call(&["SET", "k", &value]), Value::ok());
    for command in [&["GET", "k"][..], &["SET", "k", &value]] {
        let load = Load::start([(); 2].map(|()| rig.login("x")), command, 4);
        assert_near(per_second(|| load.replies()), 102.0, 0.05);
    }
}

#[test]
fn a_reload_changes_the_rate_of_clients_that_are_waiting() {
    let rig = rig("max_ops = 1");
    let reload = |settings| rig.gateway.reload(&rig.config(&tenant(&rig.server, "x", settings)));
    let mut client = rig.login("x");
    client.write(&b"INCR n\r\n".repeat(1000));
    assert_eq!(client.read().int(), 1);
    reload("").unwrap();
    (2..=1000).for_each(|n| assert_eq!(client.read().int(), n));
    reload("max_ops = 1\nwhen_over_rate = 'reject'").unwrap();
    assert!(client.pipeline(vec![vec!["PING"]; 100]).iter().any(is_over_quota));
}

#[test]
fn connections_are_limited_across_gateways() {
    let rig = rig("max_clients = 3");
    let (second, port) = rig.second_gateway(&tenant(&rig.server, "x", "max_clients = 3"));
    rig.wait_for_peers(&second);
    let is_refused = |port| match Client::connect(port).run("AUTH x secret-x") {
        Value::Error(text) => text.starts_with("ERR max number of clients reached"),
        _ => false,
    };
    let mut clients = vec![rig.login("x"), rig.login("x"), rig.login("x")];
    assert!(is_refused(rig.port));
    clients[0].ok("AUTH x secret-x");
    rig.login("a");
    eventually("the other gateway has heard", || is_refused(port));
    clients.pop();
    eventually("there is room again", || !is_refused(port));
}

#[test]
fn a_port_without_a_password_is_limited_too() {
    let port = free_port();
    let extra = format!("[tenants.x]\npool = 'main'\nlisten = '127.0.0.1:{port}'\nmax_clients = 1");
    let _rig = Rig::with(Flavor::Redis8, &extra);
    let mut first = Client::connect(port);
    first.ok("SET k v");
    let mut second = Client::connect(port);
    assert!(second.read().error().starts_with("ERR max number of clients reached"));
    assert!(second.is_closed());
    assert_eq!(
        (first.run("RESET").text(), first.run("GET k").text()),
        ("RESET".into(), "v".into())
    );
}

#[test]
fn a_storm_of_logins_is_paced_only_beside_a_neighbour() {
    let rig = rig("login_rate = 2");
    let time_for = |logins| {
        let start = Instant::now();
        (0..logins).for_each(|_| drop(rig.login("x")));
        start.elapsed().as_secs_f64()
    };
    assert!(time_for(100) < 40.0);
    let neighbour = Load::start([rig.login("a")], &["BLPOP", "none", "0.1"], 1);
    eventually("the neighbour is at work", || neighbour.replies() > 0);
    assert!(time_for(5) >= 1.8);
}
