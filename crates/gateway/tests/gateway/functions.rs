//! FUNCTION and FCALL, per tenant.

use cotenant_testkit::{Client, Flavor, Server, Value, eventually};

use crate::rig::Rig;
use crate::scripts::assert_same;

fn library(name: &str, function: &str, result: &str) -> String {
    format!(
        "#!lua name={name}\nredis.register_function('{function}', function(keys) return {result} end)"
    )
}

fn load(client: &mut Client, source: &str) -> Value {
    client.call(&["FUNCTION", "LOAD", source])
}

fn restore(client: &mut Client, payload: &Value, policy: &str) -> Value {
    client.call(&[b"FUNCTION", &b"RESTORE"[..], payload.bytes(), policy.as_bytes()])
}

pub fn compare_functions(ours: &mut Client, private: &mut Client) {
    let counter = library("Lib", "count", "redis.call('incr', keys[1])");
    let loads = [
        format!("FUNCTION|LOAD|{counter}"),
        format!("FUNCTION|LOAD|REPLACE|{counter}"),
        format!("FUNCTION|LOAD|NOSUCH|{counter}"),
        format!("FUNCTION|LOAD|{}", library("other", "COUNT", "1")),
    ];
    let lines = [
        "FLUSHALL",
        "FUNCTION|FLUSH",
        "FUNCTION|LIST",
        &loads[0],
        &loads[0],
        &loads[1],
        &loads[2],
        &loads[3],
        "FUNCTION|LOAD|#!lua name=bad\nx x",
        "FCALL|count|1|n",
        "FCALL|COUNT|0",
        "FCALL_RO|count|1|n",
        "FCALL|count|x",
        "FCALL|nosuch|0",
        "MULTI",
        "FCALL|count|1|n",
        "GET|n",
        "EXEC",
        "FUNCTION|LIST|WITHCODE",
        "FUNCTION|LIST|LIBRARYNAME|l?b",
        "FUNCTION|LIST|LIBRARYNAME|x*",
        "FUNCTION|LIST|LIBRARYNAME",
        "FUNCTION|LIST|WITHCODE|WITHCODE",
        "FUNCTION|STATS",
        "FUNCTION|KILL",
        "FUNCTION|RESTORE|junk",
        "FUNCTION|RESTORE|junk|x",
        "FUNCTION|FLUSH|x",
        "FUNCTION|FLUSH|sync|x",
        "FUNCTION|DELETE|Lib",
        "FUNCTION|DELETE|Lib",
        "FCALL|count|1|n",
    ];
    assert_same(ours, private, &lines);
}

#[test]
fn replies_are_those_of_a_private_server() {
    for flavor in Flavor::SHARED {
        let (rig, server) = (Rig::with(flavor, ""), Server::start(flavor));
        let mut private = server.client();
        load(&mut rig.login("a-b"), &library("Lib", "count", "'theirs'")).text();
        compare_functions(&mut rig.login("a"), &mut private);
        private.run("HELLO 3");
        compare_functions(&mut rig.login_resp3("a1"), &mut private);
        assert_eq!(rig.login("a-b").run("FCALL count 0"), Value::bulk("theirs"));
    }
}

#[test]
fn dumps_move_between_tenants_and_private_servers() {
    for flavor in Flavor::SHARED {
        let (rig, server) = (Rig::with(flavor, ""), Server::start(flavor));
        let (mut ours, mut private) = (rig.login("a"), server.client());
        load(&mut private, &library("one", "f", "redis.call('incr', 'n')")).text();
        let payload = private.run("FUNCTION DUMP");
        load(&mut ours, &library("two", "g", "2")).text();
        assert_eq!(restore(&mut ours, &payload, "APPEND"), Value::ok());
        assert_eq!(
            restore(&mut ours, &payload, "APPEND"),
            restore(&mut private, &payload, "APPEND")
        );
        assert_eq!(restore(&mut ours, &payload, "REPLACE"), Value::ok());
        assert_eq!(ours.run("FCALL f 0"), Value::Int(1));
        assert_eq!(rig.server.client().run("KEYS [^c]*"), Value::bulks(["tenant:a:n"]));

        assert_eq!(restore(&mut private, &ours.run("FUNCTION DUMP"), "FLUSH"), Value::ok());
        assert_eq!(private.run("FCALL g 0"), Value::Int(2));
        assert_eq!(restore(&mut ours, &payload, "FLUSH"), Value::ok());
        assert_eq!(ours.run("FCALL g 0").error(), "ERR Function not found");
    }
}

#[test]
fn a_failed_restore_keeps_the_old_libraries() {
    use cotenant_snapshot::payload::{FUNCTIONS_RDB_VERSION, seal_libraries};
    let rig = Rig::start();
    let mut client = rig.login("a");
    load(&mut client, &library("old", "g", "1")).text();
    let clashing = ["one", "two"].map(|name| library(name, "f", "2"));
    let payload = Value::bulk(seal_libraries(clashing, FUNCTIONS_RDB_VERSION));
    assert_eq!(restore(&mut client, &payload, "FLUSH").error(), "ERR Function f already exists");
    assert_eq!(client.run("FCALL g 0"), Value::Int(1));
}

#[test]
fn libraries_are_saved_with_the_servers_data() {
    let mut rig = Rig::start();
    let mut client = rig.login("a");
    load(&mut client, &library("one", "f", "redis.call('incr', 'n')")).text();
    assert_eq!(client.run("FCALL f 0"), Value::Int(1));
    rig.server.client().ok("SAVE");
    rig.server.restart();
    eventually("the function runs again", || client.run("FCALL f 0") == Value::Int(2));
}

#[test]
fn a_tenants_libraries_are_limited() {
    let rig = Rig::start();
    let (mut client, padding) = (rig.login("a"), " ".repeat(1_000_000));
    let mut replies = (0..6).map(|at| {
        load(&mut client, &(library(&format!("l{at}"), &format!("f{at}"), "1") + &padding))
    });
    assert!(replies.by_ref().take(5).all(|reply| matches!(reply, Value::Bulk(_))));
    assert!(replies.next().unwrap().error().contains("over 16 MiB"));
}
