use std::thread;

use cotenant_testkit::{Flavor, Value, eventually};

use crate::rig::Rig;

#[test]
fn a_watch_sees_its_own_tenant_only() {
    let rig = Rig::start();
    let mut client = rig.login("a");
    for (writer, expected) in [("a1", Value::Array(vec![Value::Int(1)])), ("a", Value::NullArray)] {
        client.ok("WATCH k");
        rig.login(writer).ok("SET k changed");
        client.ok("MULTI");
        client.run("INCR n");
        assert_eq!(client.run("EXEC"), expected);
    }
    eventually("the link is given back", || rig.gateway.status().tenants[0].own_links == 0);
}

#[test]
fn optimistic_increments_lose_nothing() {
    let rig = Rig::start();
    rig.login("a").ok("SET n 0");
    thread::scope(|scope| {
        for mut client in [rig.login("a"), rig.login("a"), rig.login_resp3("a")] {
            scope.spawn(move || {
                let mut done = 0;
                while done < 100 {
                    client.ok("WATCH n");
                    let next = client.run("GET n").text().parse::<u32>().unwrap() + 1;
                    client.write(format!("MULTI\r\nSET n {next}\r\nEXEC\r\n").as_bytes());
                    done += u32::from(![client.read(), client.read(), client.read()][2].is_null());
                }
            });
        }
    });
    assert_eq!(rig.login("a").run("GET n").text(), "300");
}

#[test]
fn an_abandoned_watch_does_not_pass_to_the_next_holder_of_its_link() {
    let rig = Rig::start();
    for _ in 0..4 {
        rig.login("a").ok("WATCH k");
    }
    eventually("the links are given back", || rig.gateway.status().tenants[0].own_links == 0);
    for mut client in [rig.login("a1"), rig.login("a1")] {
        client.ok("WATCH other");
        rig.login("a").ok("SET k changed");
        client.ok("MULTI");
        assert_eq!(client.run("EXEC"), Value::Array(Vec::new()));
    }
}

#[test]
fn a_watch_that_lost_its_link_aborts_the_transaction() {
    let rig = Rig::start();
    let mut client = rig.login("a");
    client.ok("WATCH k");
    rig.server.client().run("CLIENT KILL TYPE normal");
    eventually("the loss is seen", || rig.gateway.status().tenants[0].own_links == 0);
    client.ok("MULTI");
    client.run("SET k v");
    assert_eq!(client.run("EXEC"), Value::NullArray);
}

#[test]
fn a_transaction_that_the_server_refuses_names_the_cause_and_changes_nothing() {
    let rig = Rig::with(Flavor::Redis70, "");
    let mut client = rig.login("a");
    client.ok("SET k v");
    client.ok("MULTI");
    client.run("SELECT 1");
    client.run("SET k w");
    // A gateway that had noticed this would refuse to queue the write.
    rig.server.client().ok("CONFIG SET maxmemory 1");
    let error = client.run("EXEC");
    assert!(error.error().starts_with("EXECABORT") && error.error().contains("OOM"), "{error:?}");
    assert_eq!(client.run("GET k").text(), "v");
}

#[test]
fn whole_database_commands_are_confined_inside_a_transaction_too() {
    let rig = Rig::start();
    let (mut client, mut neighbour) = (rig.login("a"), rig.login("a1"));
    neighbour.ok("SET theirs v");
    client.ok("MULTI");
    for command in ["SET k v", "SCAN 0", "RANDOMKEY", "INFO cluster", "FLUSHALL", "DBSIZE"] {
        assert_eq!(client.run(command).text(), "QUEUED");
    }
    let page = Value::Array(vec![Value::bulk("0"), Value::bulks(["k"])]);
    let info = Value::bulk("# Cluster\r\ncluster_enabled:0\r\n");
    assert_eq!(
        client.run("EXEC").items(),
        [Value::ok(), page, Value::bulk("k"), info, Value::ok(), Value::Int(0)]
    );
    assert_eq!(neighbour.run("DBSIZE").int(), 1);
}
