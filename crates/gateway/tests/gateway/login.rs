use cotenant_testkit::{Client, Flavor, Value, eventually, free_port};

use crate::rig::Rig;

#[test]
fn every_form_of_login_reaches_the_same_tenant() {
    let port = free_port();
    let rig = Rig::with(
        Flavor::Redis8,
        &format!("[tenants.own]\npassword = 'p:w'\nlisten = '127.0.0.1:{port}'"),
    );
    let forms = [
        (rig.port, "AUTH own p:w"),
        (rig.port, "AUTH own:p:w"),
        (rig.port, "HELLO 2 AUTH own p:w"),
        (rig.port, "HELLO 3 AUTH default own:p:w SETNAME me"),
        (port, "AUTH p:w"),
        (port, "AUTH own p:w"),
        (port, "HELLO 3 AUTH default p:w"),
    ];
    for (count, (port, form)) in (1..).zip(forms) {
        let mut client = Client::connect(port);
        client.write(format!("{form}\r\nINCR n\r\n").as_bytes());
        assert!(!matches!(client.read(), Value::Error(_)), "{form}");
        assert_eq!(client.read().int(), count, "{form}");
        assert_eq!(client.run("ACL WHOAMI").text(), "own");
    }
    assert!(Client::connect(port).run("AUTH a secret-a").error().starts_with("WRONGPASS"));
    assert!(rig.stranger().run("AUTH p:w").error().starts_with("WRONGPASS"));
}

#[test]
fn nothing_runs_before_login_and_wrong_names_look_like_wrong_passwords() {
    let rig = Rig::start();
    let mut client = rig.stranger();
    for command in
        ["GET k", "PING", "INFO", "MULTI", "SUBSCRIBE c", "CLIENT LIST", "HELLO 3", "SAVE"]
    {
        assert!(client.run(command).error().starts_with("NOAUTH"), "{command}");
    }
    let wrong = client.run("AUTH a secret-a1");
    assert!(wrong.error().starts_with("WRONGPASS"));
    assert_eq!(client.run("AUTH nobody secret-a"), wrong);
    assert_eq!(client.run("HELLO 3 AUTH a wrong"), wrong);
    assert!(client.run("HELLO 4").error().starts_with("NOPROTO"));
    assert!(client.run("GET k").error().starts_with("NOAUTH"));
    client.ok("AUTH a secret-a");
    assert_eq!(client.run("GET k"), Value::NullBulk);
    assert_eq!(rig.gateway.status().tenants[0].failed_logins, 2);
}

#[test]
fn a_passwordless_tenant_is_reached_only_through_its_own_port() {
    let port = free_port();
    let rig = Rig::with(Flavor::Redis8, &format!("[tenants.open]\nlisten = '127.0.0.1:{port}'"));
    let mut client = Client::connect(port);
    client.ok("SET k v");
    assert_eq!(client.run("RESET").text(), "RESET");
    assert_eq!(client.run("GET k").text(), "v");
    for form in ["AUTH open x", "AUTH open:", "AUTH default open:x"] {
        assert!(rig.stranger().run(form).error().starts_with("WRONGPASS"), "{form}");
    }
    // What a web page could make a browser send.
    client.write(b"POST / HTTP/1.1\r\nHost: localhost\r\n\r\nDEL k\r\n");
    while client.try_read().is_ok() {}
    assert_eq!(Client::connect(port).run("GET k").text(), "v");
}

#[test]
fn logging_in_again_switches_tenant_in_mid_pipeline() {
    let rig = Rig::start();
    let mut client = rig.stranger();
    client.write(b"AUTH a secret-a\r\nSET k mine\r\nWATCH k\r\nHELLO 3 AUTH a1 secret-a1\r\nGET k\r\nRESET\r\nGET k\r\nQUIT\r\nPING\r\n");
    (0..3).for_each(|_| assert_eq!(client.read(), Value::ok()));
    assert_eq!(
        client.read().field("version").unwrap().text(),
        rig.server.client().info("redis_version").unwrap()
    );
    assert_eq!(client.read(), Value::Null);
    assert_eq!(client.read().text(), "RESET");
    assert!(client.read().error().starts_with("NOAUTH"));
    assert_eq!(client.read(), Value::ok());
    assert!(client.is_closed());
    eventually("nothing is held", || {
        rig.gateway.status().tenants.iter().all(|t| t.clients + t.own_links == 0)
    });
}

#[test]
fn a_stranger_can_hold_little_and_not_for_long() {
    let rig = Rig::with(Flavor::Redis8, "[limits]\nlogin_timeout = '2s'");
    for (input, error) in [
        (&b"*3\r\n$4\r\nAUTH\r\n$5000\r\n"[..], "unauthenticated bulk length"),
        (b"*1000\r\n", "unauthenticated multibulk length"),
        (&[b'x'; 4096], "too big inline request"),
    ] {
        let mut client = rig.stranger();
        client.write(input);
        assert_eq!(client.read().error(), format!("ERR Protocol error: {error}"));
        assert!(client.is_closed());
    }
    let (mut member, mut silent) = (rig.login("a"), rig.stranger());
    assert!(silent.read().error().contains("login_timeout"));
    assert!(silent.is_closed());
    let mut reset = rig.login("a");
    reset.run("RESET");
    assert!(reset.read().error().contains("login_timeout"));
    assert_eq!(member.run("PING").text(), "PONG");
}

#[test]
fn a_large_request_may_follow_the_login_in_one_write() {
    let rig = Rig::start();
    let mut client = rig.stranger();
    let value = vec![b'v'; 100_000];
    client.write(
        &[b"AUTH a secret-a\r\n".to_vec(), cotenant_testkit::encode(&[b"SET", &b"k"[..], &value])]
            .concat(),
    );
    assert_eq!([client.read(), client.read()], [Value::ok(), Value::ok()]);
    assert_eq!(client.run("GET k").bytes(), value);
}
