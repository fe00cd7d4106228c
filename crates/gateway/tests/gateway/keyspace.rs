use std::collections::BTreeSet;
use std::thread;

use cotenant_testkit::{Client, Flavor, Server, Value};

use crate::rig::{Rig, fill, login};

/// The keys of a whole SCAN loop, and how many calls it took.
fn scan(client: &mut Client, options: &str) -> (BTreeSet<String>, usize) {
    let (mut keys, mut cursor) = (BTreeSet::new(), "0".to_owned());
    for calls in 1.. {
        let page = client.run(&format!("SCAN {cursor}{options}"));
        keys.extend(page.items()[1].items().iter().map(Value::text));
        cursor = page.items()[0].text();
        if cursor == "0" {
            return (keys, calls);
        }
    }
    unreachable!()
}

#[test]
fn a_small_tenant_among_a_million_keys_is_served_in_slices() {
    let server = Server::start_with(Flavor::Redis8, &["--enable-debug-command", "yes"]);
    let (url, mut direct) = (server.url(), server.client());
    direct.ok("DEBUG POPULATE 1000000 tenant:a1:");
    let rig = Rig::on(server, &url, "");
    let mut client = rig.login("a");
    fill(&mut client, "k", 1000);
    direct.ok("CONFIG RESETSTAT");

    let (keys, calls) = scan(&mut client, "");
    assert_eq!(keys, (0..1000).map(|n| format!("k{n}")).collect());
    assert!(calls <= 300, "{calls} calls");
    assert_eq!(client.run("DBSIZE").int(), 1000);
    assert_eq!(client.run("KEYS k99?").items().len(), 10);
    assert!(keys.contains(&client.run("RANDOMKEY").text()));
    client.ok("FLUSHDB");
    assert_eq!(client.run("RANDOMKEY"), Value::NullBulk);

    for whole in ["keys", "flushdb", "dbsize", "del"] {
        assert_eq!(direct.info(&format!("cmdstat_{whole}")), None, "{whole} reached the server");
    }
    assert_eq!(direct.run("EXISTS tenant:a1::0 tenant:a1::999999 tenant:a:k0").int(), 2);
}

#[test]
fn scan_filters_by_pattern_type_and_database() {
    for flavor in Flavor::SHARED {
        let rig = Rig::with(flavor, "");
        let mut client = rig.login("a");
        fill(&mut rig.login("a1"), "k", 3000);
        fill(&mut client, "k", 300);
        client.run("RPUSH k-list x");
        assert_eq!(scan(&mut client, " COUNT 7").0.len(), 301);
        assert_eq!(
            scan(&mut client, " MATCH k2? COUNT 100000"),
            ((20..30).map(|n| format!("k{n}")).collect(), 1)
        );
        assert_eq!(scan(&mut client, " TYPE list").0, ["k-list".to_owned()].into());
        client.ok("SELECT 1");
        assert_eq!(scan(&mut client, ""), (BTreeSet::new(), 1));
    }
}

#[test]
fn keys_are_stored_under_the_documented_names() {
    let rig = Rig::start();
    let (mut client, mut direct) = (rig.login("a"), rig.server.client());
    client.ok("SET k 0");
    assert_eq!(client.run("COPY k k DB 3").int(), 1);
    assert_eq!(direct.run("MGET tenant:a:k tenant:a@3:k"), Value::bulks(["0", "0"]));
    rig.login("a1").ok("SET k other");
    assert!(
        client
            .run("INFO keyspace")
            .text()
            .ends_with("db0:keys=1,expires=0,avg_ttl=0\r\ndb3:keys=1,expires=0,avg_ttl=0\r\n")
    );
    client.ok("FLUSHALL");
    assert_eq!(direct.run("KEYS tenant:*"), Value::bulks(["tenant:a1:k"]));
}

#[test]
fn a_flush_never_removes_a_write_made_after_it_was_seen() {
    let rig = Rig::start();
    fill(&mut rig.login("a1"), "k", 50_000);
    let (mut flusher, mut writer) = (rig.login("a"), rig.login("a"));
    for _ in 0..3 {
        fill(&mut flusher, "old", 200);
        thread::scope(|scope| {
            scope.spawn(|| flusher.ok("FLUSHDB"));
            let exists: Vec<String> =
                ["EXISTS".into()].into_iter().chain((0..200).map(|n| format!("old{n}"))).collect();
            let left =
                std::iter::repeat_with(|| writer.call(&exists).int()).find(|left| *left != 200);
            assert_eq!(left, Some(0), "a flush was seen half done");
            fill(&mut writer, "new", 200);
        });
        assert_eq!(flusher.run("DBSIZE").int(), 200);
    }
}

#[test]
fn prefixed_naming_is_enforced_and_keeps_existing_data() {
    let rig = Rig::with(Flavor::Redis8, "[tenants.p]\npassword = 'secret-p'\nnaming = 'prefixed'");
    rig.server.client().run("RPUSH tenant:p:list x y z");
    rig.login("a").ok("SET k theirs");
    let mut client = rig.login("p");
    assert_eq!(client.run("BLPOP tenant:p:list 0"), Value::bulks(["tenant:p:list", "x"]));
    for command in [
        "GET k",
        "GET tenant:a:k",
        "MGET tenant:p:k tenant:p1:k",
        "SORT tenant:p:list GET tenant:*",
        "COPY tenant:p:list k",
        "BLPOP k 0",
        "PUBLISH c m",
    ] {
        assert!(client.run(command).error().starts_with("NOPERM"), "{command}");
    }
    for pattern in ["*", "tenant:*", "tenant:p:l*", "*list"] {
        assert_eq!(
            client.run(&format!("KEYS {pattern}")),
            Value::bulks(["tenant:p:list"]),
            "{pattern}"
        );
    }
    assert_eq!(client.run("KEYS list"), Value::Array(Vec::new()));
    assert_eq!(client.run("MOVE tenant:p:list 2").int(), 1);
    client.ok("SELECT 2");
    assert_eq!(client.run("RANDOMKEY").text(), "tenant:p:list");
    assert!(client.run("XPENDING tenant:p:s g").error().contains("'tenant:p:s'"));
    client.ok("MULTI");
    assert!(client.run("SET k v").error().starts_with("NOPERM"));
    assert!(client.run("EXEC").error().starts_with("EXECABORT"));
}

#[test]
fn dump_and_restore_work_and_payloads_are_checked_deeply() {
    for flavor in Flavor::SHARED {
        let rig = Rig::with(flavor, "");
        let mut client = rig.login("a");
        client.run("RPUSH list a b");
        let payload = client.run("DUMP list");
        assert_eq!(client.call(&[b"RESTORE", &b"copy"[..], b"0", payload.bytes()]), Value::ok());
        assert_eq!(client.run("LRANGE copy 0 -1"), Value::bulks(["a", "b"]));
        assert!(client.run("MEMORY USAGE copy").int() > 0);
        assert!(client.run("OBJECT IDLETIME copy").int() >= 0);
        assert!(client.run("OBJECT FREQ copy").error().contains("LFU"));
        assert_eq!(rig.server.client().info("dump_payload_sanitizations").unwrap(), "1");
    }
}

#[test]
fn restore_is_refused_where_payloads_cannot_be_checked() {
    let server = Server::start_with(Flavor::Redis8, &["--rename-command", "CONFIG", ""]);
    let url = server.url();
    let rig = Rig::on(server, &url, "");
    assert!(rig.login("a").run("RESTORE k 0 payload").error().contains("sanitize-dump-payload"));
}

#[test]
fn swapped_databases_stay_swapped_for_the_next_gateway() {
    let rig = Rig::start();
    let (mut client, mut waiter) = (rig.login("a"), rig.login("a"));
    client.run("RPUSH list x y");
    waiter.ok("SELECT 5");
    waiter.send("BLPOP list 0");
    rig.wait_for_blocked(1);
    client.ok("SWAPDB 0 5");
    assert_eq!(waiter.read(), Value::bulks(["list", "x"]));
    assert_eq!(client.run("DBSIZE").int(), 0);

    let (_gateway, port) = rig.second_gateway("");
    let mut client = login(port, "a");
    client.ok("SELECT 5");
    assert_eq!(client.run("LPOP list").text(), "y");
}

#[test]
fn restore_is_refused_where_the_pools_user_is_spared_the_check() {
    let server = Server::start(Flavor::Valkey9);
    server.client().ok("ACL SETUSER default skip-sanitize-payload");
    let url = server.url();
    let rig = Rig::on(server, &url, "");
    assert!(rig.login("a").run("RESTORE k 0 payload").error().contains("skip-sanitize-payload"));
}
