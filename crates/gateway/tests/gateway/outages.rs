use std::thread::sleep;
use std::time::Duration;

use cotenant_testkit::{Flavor, Server, Value, eventually, free_port};

use crate::rig::Rig;

#[test]
fn requests_fail_while_the_server_is_away_and_resume_by_themselves() {
    let mut rig = Rig::start();
    let (mut client, mut waiter) = (rig.login_resp3("a"), rig.login("a"));
    client.ok("SET k v");
    waiter.send("BLPOP list 0");
    rig.wait_for_blocked(1);
    rig.server.process().kill();

    assert!(waiter.read().error().contains("may have run"));
    eventually("the pool is down", || !rig.gateway.status().pools[0].up);
    eventually("the client's worker knows", || client.run("PING").error().contains("not sent"));
    for command in ["GET k", "KEYS *", "BLPOP list 0", "WATCH k", "FLUSHALL", "INFO"] {
        assert_eq!(
            client.run(command).error(),
            "ERR backend unavailable: the command was not sent"
        );
    }
    rig.server.restart();
    eventually("service resumes", || client.run("GET k") == Value::Null);
    eventually("on every worker", || waiter.run("BLPOP list 0.01") == Value::NullArray);
}

#[test]
fn once_a_pool_is_said_to_be_back_every_worker_serves() {
    let server = Server::start_with(Flavor::Redis8, &["--requirepass", "right"]);
    let url = format!("redis://:right@127.0.0.1:{}", server.port());
    let rig = Rig::on(server, &url, "");
    let mut clients = Vec::from_iter((0..4).map(|_| rig.login("a")));
    clients.iter_mut().for_each(|client| client.ok("SET k v"));
    let mut direct = rig.server.client();
    direct.ok("AUTH right");
    direct.ok("CONFIG SET requirepass wrong");
    // One link at a time, so that the workers try again out of step.
    let (links, own) = (direct.run("CLIENT LIST").text(), direct.run("CLIENT ID").int());
    for id in links.lines().filter_map(|line| line.split([' ', '=']).nth(1)) {
        if id != own.to_string() {
            direct.run(&format!("CLIENT KILL ID {id}"));
            sleep(Duration::from_millis(110));
        }
    }
    for client in &mut clients {
        eventually("it is refused", || matches!(client.run("GET k"), Value::Error(_)));
    }
    sleep(Duration::from_secs(1));
    direct.ok("CONFIG SET requirepass right");
    eventually("the pool is up", || rig.gateway.status().pools[0].up);
    clients.iter_mut().for_each(|client| assert_eq!(client.run("GET k"), Value::bulk("v")));
}

#[test]
fn after_a_restart_wait_vouches_for_no_lost_write_and_a_scan_misses_nothing() {
    let mut rig = Rig::start();
    let mut client = rig.login("a");
    client.pipeline((0..3000).map(|n| vec!["HSET".into(), "h".into(), n.to_string(), "v".into()]));
    rig.server.client().ok("SAVE");
    let mut page = client.run("HSCAN h 0 COUNT 1500");
    client.ok("SET lost v");
    let shown = client.info("run_id").unwrap();
    assert!(shown.len() == 40 && Some(&shown) != rig.server.client().info("run_id").as_ref());
    assert!(client.call(&["EVAL", "return redis.call('INFO')", "0"]).text().contains(&shown));

    rig.server.restart();
    eventually("service resumes", || client.run("GET lost").is_null());
    assert!(client.run("WAIT 0 0").error().contains("earlier writes may be lost"));
    assert_eq!(client.run("WAIT 0 0"), Value::Int(0));
    let mut seen = std::collections::BTreeSet::new();
    loop {
        seen.extend(page.items()[1].items().iter().step_by(2).cloned());
        match page.items()[0].text().as_str() {
            "0" => break,
            cursor => page = client.run(&format!("HSCAN h {cursor} COUNT 500")),
        }
    }
    assert_eq!(seen.len(), 3000);
}

#[test]
fn a_write_to_a_frozen_server_is_reported_and_never_sent_again() {
    let mut rig = Rig::with(Flavor::Redis8, "[limits]\nbackend_timeout = '2s'");
    let mut client = rig.login("a");
    client.run("PING");
    rig.server.process().freeze();
    client.write(b"INCR n\r\nSELECT 0\r\nINCR n\r\n");
    assert!(client.read().error().contains("may have run"));
    assert_eq!(client.read(), Value::ok());
    assert!(client.read().error().contains("may have run"));
    assert!(client.run("INCR n").error().contains("not sent"));
    rig.server.process().thaw();
    eventually("service resumes", || !matches!(client.run("PING"), Value::Error(_)));
    let count = client.run("INCRBY n 0").int();
    assert!(count <= 2, "{count}");
}

#[test]
fn a_dead_pool_does_not_touch_the_tenants_of_another() {
    let extra = format!(
        "[pools.dead]\nurl = 'redis://127.0.0.1:{}'\n[tenants.b]\npassword = 'secret-b'\npool = 'dead'",
        free_port()
    );
    let rig = Rig::with(Flavor::Redis8, &extra);
    assert!(rig.login("b").run("GET k").error().contains("backend unavailable"));
    rig.login("a").ok("SET k v");
    assert!(rig.gateway.status().pools[0].problem.as_ref().unwrap().contains("refused"));
}

#[test]
fn an_unfit_server_is_named_as_such_without_its_password() {
    let cases =
        [(Flavor::Redis62, "hunter2", "needs Redis 7.0"), (Flavor::Redis8, "hunter3", "WRONGPASS")];
    for (flavor, password, expected) in cases {
        let server = Server::start_with(flavor, &["--requirepass", "hunter2"]);
        let url = format!("redis://:{password}@localhost:{}", server.port());
        let rig = Rig::on(server, &url, "");
        assert!(rig.login("a").run("GET k").error().contains("backend unavailable"));
        let problem = rig.gateway.status().pools[0].problem.clone().unwrap();
        assert!(problem.contains(expected) && !problem.contains("hunter"), "{problem}");
    }
}

#[test]
fn a_server_with_a_password_and_an_idle_timeout_is_served() {
    let server =
        Server::start_with(Flavor::Valkey9, &["--requirepass", "hunter2", "--timeout", "3"]);
    let url = format!("redis://:hunter2@127.0.0.1:{}", server.port());
    let rig = Rig::on(server, &url, "");
    let mut client = rig.login("a");
    assert_eq!(client.run("BLPOP list 0.01"), Value::NullArray);
    sleep(Duration::from_secs(5));
    assert_eq!(client.run("BLPOP list 0.01"), Value::NullArray);
    client.ok("SET k v");
}
