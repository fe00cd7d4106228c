use std::io::Write;
use std::net::{TcpListener, TcpStream};
use std::thread;

use cotenant_gateway::Error;
use cotenant_testkit::{Client, Flavor, Value, eventually, free_port};

use crate::rig::Rig;

#[test]
fn a_reload_adds_changes_and_removes_tenants_and_spares_the_rest() {
    let rig = Rig::with(
        Flavor::Redis8,
        "[tenants.b]\npassword = 'secret-b'\n[tenants.c]\npassword = 'secret-c'",
    );
    let (mut untouched, mut changed, mut removed) =
        (rig.login("a"), rig.login("b"), rig.login("c"));
    changed.ok("SET k v");
    let port = free_port();
    let next = format!("[tenants.b]\npassword = 'new'\n[tenants.d]\nlisten = '127.0.0.1:{port}'");
    rig.gateway.reload(&rig.config(&next)).unwrap();

    Client::connect(port).ok("SET k v");
    for revoked in [&mut changed, &mut removed] {
        assert!(revoked.read().error().contains("revoked"));
        assert!(revoked.is_closed());
    }
    let mut client = rig.stranger();
    assert!(client.run("AUTH b secret-b").error().starts_with("WRONGPASS"));
    client.ok("AUTH b new");
    assert_eq!(client.run("GET k").text(), "v");
    assert_eq!(untouched.run("PING").text(), "PONG");

    rig.gateway.reload(&rig.config("")).unwrap();
    // A process that another test is starting holds a copy of the listener for a moment.
    eventually("the tenant's port is closed", || TcpStream::connect(("127.0.0.1", port)).is_err());
}

#[test]
fn a_reload_that_cannot_be_applied_changes_nothing() {
    let rig = Rig::with(Flavor::Redis8, "[tenants.b]\npassword = 'secret-b'");
    let taken = TcpListener::bind(("127.0.0.1", free_port())).unwrap();
    let clash =
        format!("[tenants.b]\npassword = 'new'\nlisten = '{}'", taken.local_addr().unwrap());
    assert!(matches!(rig.gateway.reload(&rig.config(&clash)), Err(Error::Listen(..))));
    rig.login("b").ok("SET k v");
}

#[test]
fn changing_a_pools_login_under_load_fails_no_request() {
    let rig = Rig::start();
    rig.server.client().ok("ACL SETUSER ops on >pw ~* &* +@all");
    let mut client = rig.login("a");
    thread::scope(|scope| {
        let load = scope.spawn(|| client.pipeline((0..50_000).map(|_| vec!["INCR", "n"])));
        for login in ["ops:pw@", ""].iter().cycle().take_while(|_| !load.is_finished()) {
            let url = format!("redis://{login}127.0.0.1:{}", rig.server.port());
            rig.gateway.reload(&crate::rig::config(rig.port, &url, "")).unwrap();
            thread::sleep(std::time::Duration::from_millis(200));
        }
        assert!(load.join().unwrap().into_iter().eq((1..=50_000).map(Value::Int)));
    });
}

#[test]
fn a_drain_answers_what_has_arrived_and_then_closes() {
    let mut rig = Rig::start();
    let (mut idle, mut waiter, mut writer) = (rig.login("a"), rig.login("a"), rig.login("a"));
    waiter.send("BLPOP list 0");
    rig.wait_for_blocked(1);
    rig.server.process().freeze();
    writer.write(&b"INCR n\r\n".repeat(100));
    thread::scope(|scope| {
        scope.spawn(|| rig.gateway.drain());
        assert!(idle.is_closed());
        eventually("the port is closed", || TcpStream::connect(("127.0.0.1", rig.port)).is_err());
        rig.server.process().thaw();
    });
    (1..=100).for_each(|n| assert_eq!(writer.read().int(), n));
    assert_eq!(waiter.read(), Value::NullArray);
    assert!(writer.is_closed() && waiter.is_closed());
}

#[test]
fn a_client_that_never_pauses_gets_a_reply_to_all_that_a_drain_has_run() {
    let rig = Rig::with(Flavor::Redis8, "[limits]\ndrain_timeout = '60s'");
    let mut client = rig.login("a");
    let (mut socket, mut answered) = (client.stream().try_clone().unwrap(), 0);
    thread::scope(|scope| {
        scope.spawn(move || {
            for _ in 0..20_000 {
                if socket.write_all(&b"INCR n\r\n".repeat(64)).is_err() {
                    break;
                }
                thread::sleep(std::time::Duration::from_millis(2));
            }
        });
        while let Ok(reply) = client.try_read() {
            answered += 1;
            assert_eq!(reply.int(), answered);
            if answered == 1 {
                scope.spawn(|| rig.gateway.drain());
            }
        }
    });
    assert_eq!(rig.server.client().run("GET tenant:a:n").text(), answered.to_string());
}
