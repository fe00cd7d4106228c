//! The commands, as an operator uses them.

use std::fs;

use cotenant_testkit::sample_data::{load, words};
use cotenant_testkit::{Flavor, Server, Value, eventually};

use crate::rig::Rig;

fn tenant_keys(server: &Server) -> usize {
    server.client().run("KEYS tenant:acme*").items().len()
}

#[test]
fn a_move_is_checked_stopped_aborted_finished_and_purged() {
    let [a, b] = [Flavor::Redis8; 2].map(Server::start);
    let rig = Rig::start(&[("a", &a), ("b", &b)], &[("acme", "a")]);
    let mut client = rig.login(0, "acme");
    ["SET k first", "SELECT 1", "SET k second", "SWAPDB 0 1"]
        .iter()
        .for_each(|line| client.ok(line));

    rig.migrate(0, "nobody --to b").exits(2, "there is no tenant");
    rig.migrate(0, "acme --to nowhere").exits(2, "there is no pool");
    rig.migrate(0, "acme --to b --placement spread").exits(2, "not a cluster");
    rig.migrate(0, "acme --to a").exits(0, "already");
    rig.run(0, "migrate acme --cutover").exits(2, "no move is under way");
    let dry = rig.migrate(0, "acme --to b --dry-run").exits(0, "Nothing was changed");
    assert_eq!((&dry.rows()[0]["keys"], tenant_keys(&b)), (&2.into(), 0));

    b.client().ok("SET tenant:acme:stale 1");
    rig.migrate(0, "acme --to b").exits(1, "--replace");
    rig.migrate(0, "acme --to b --replace").exits(2, "--yes");
    rig.migrate(0, "acme --to b --replace --yes --stop-before-cutover").exits(0, "--cutover");
    rig.run(0, "migrate acme --purge --yes").exits(2, "a move is under way");
    assert_eq!(tenant_keys(&b), 2);
    rig.run(1, "migrate acme --abort").exits(0, "aborted");
    assert_eq!(tenant_keys(&b), 0);

    rig.migrate(1, "acme --to b --stop-before-cutover --detach").exits(0, "");
    rig.migrate(1, "acme --to b").exits(0, "following");
    client.ok("SET late 1");
    rig.run(0, "migrate acme --cutover").exits(0, "is now on pool `b`");
    assert_eq!(client.run("MGET k late"), Value::bulks(["first", "1"]));
    assert_eq!(rig.run(0, "migrate acme --format json").rows()[0]["phase"], "done");

    rig.run(0, "migrate acme --purge").exits(2, "--yes");
    assert_eq!(tenant_keys(&a), 3);
    rig.run(0, "migrate acme --purge --yes").exits(0, "");
    assert_eq!((tenant_keys(&a), tenant_keys(&b)), (0, 3));

    rig.migrate(0, "acme --to b --naming prefixed").exits(0, "must add");
    assert_eq!(client.run("GET tenant:acme:k"), Value::bulk("first"));
}

#[test]
fn a_consumer_that_bypasses_the_gateways_is_named_and_stops_the_cutover() {
    let [own, shared] = [Flavor::Redis8; 2].map(Server::start);
    let rig = Rig::start(&[("shared", &shared), ("own", &own)], &[("acme", "own")]);
    let mut stranger = own.client();
    stranger.send("BLPOP jobs 0");
    let address = stranger.stream().local_addr().unwrap().to_string();
    rig.migrate(0, "acme --to shared").exits(1, &address);
    rig.run(0, "migrate acme").exits(0, "without a gap since");
    rig.login(1, "acme").ok("SET k v");
    rig.run(1, "migrate acme --cutover --ignore-clients").exits(0, "is now on");
    own.client().run("HSET cotenant:owners shop here");
    for _ in 0..2 {
        rig.run(0, "migrate acme --purge --yes").exits(1, "will not be erased");
    }
    assert_eq!((own.client().run("DBSIZE").int(), tenant_keys(&shared)), (2, 1));
}

#[test]
fn advice_names_the_large_tenant_and_a_drain_empties_the_pool() {
    let a = Server::start_with(Flavor::Redis8, &["--maxmemory", "20mb"]);
    let [b, own] = [Flavor::Redis8; 2].map(Server::start);
    let rig = Rig::start(&[("a", &a), ("b", &b), ("own", &own)], &[("acme", "a"), ("small", "a")]);
    load(
        &mut rig.login(0, "acme"),
        (0..300).map(|i| words(&format!("SET {i} {}", "x".repeat(10_000)))),
    );
    rig.login(0, "small").ok("SET k v");
    let advice = || rig.run(0, "migrate --advise --format json").rows();
    eventually("its memory has been counted", || !advice().is_empty());
    let commands: Vec<_> = advice().iter().map(|row| row["command"].clone()).collect();
    assert_eq!(commands, ["cotenant migrate acme --to own --config 0.toml"]);

    let moves = rig.migrate(1, "--drain a --grace 0s").exits(0, "small is now on pool `b`");
    assert_eq!(moves.rows().len(), 2);
    assert_eq!(a.client().run("KEYS tenant:*"), Value::Array(Vec::new()));
    assert_eq!(rig.login(0, "acme").run("DBSIZE"), Value::Int(300));
}

#[test]
fn compressed_values_survive_a_move_an_export_and_an_import() {
    let [a, b] = [Flavor::Redis8; 2].map(Server::start);
    let rig = Rig::start(&[("a", &a), ("own", &b)], &[("zip", "a"), ("plain", "a")]);
    let (mut client, text, mut packed) = (rig.login(0, "zip"), "text ".repeat(1000), Vec::new());
    eventually("the value is compressed", || {
        client.call(&["SET", "k", &text]);
        packed = a.client().run("GET tenant:zip:k").bytes().to_vec();
        packed.len() < 100
    });
    client.call(&[b"SET", &b"lookalike"[..], &packed]);
    let expected = Value::bulks([text.as_bytes(), &packed]);
    rig.migrate(1, "zip --to own").exits(0, "");
    assert_eq!(rig.login(1, "zip").run("MGET k lookalike"), expected);
    rig.run(1, "tenant export zip zip.rdb").exits(0, "");
    for tenant in ["plain", "zip"] {
        rig.run(0, &format!("tenant import {tenant} zip.rdb --merge")).exits(0, "");
        assert_eq!(rig.login(0, tenant).run("MGET k lookalike"), expected);
    }
}

#[test]
fn an_export_loads_in_a_plain_server_and_in_another_tenant() {
    let (pool, mut plain) = (Server::start(Flavor::Valkey9), Server::start(Flavor::Redis62));
    let rig = Rig::start(&[("a", &pool)], &[("acme", "a"), ("copy", "a")]);
    let lines = ["SET k v EX 9999", "SELECT 1", "SADD s x", "SWAPDB 1 2"];
    load(&mut rig.login(0, "acme"), lines.map(words));
    let exported = rig.run(1, "tenant export acme acme.rdb --format json").exits(0, "Redis 6.2");
    assert_eq!(exported.rows()[0]["keys"], 2);
    rig.run(1, "tenant export acme acme.rdb").exits(2, "--force");
    fs::copy(rig.path("acme.rdb"), plain.dir().join("dump.rdb")).unwrap();
    plain.restart();

    rig.run(0, "tenant import copy 0.toml").exits(2, "REDIS");
    rig.run(0, "tenant import copy acme.rdb").exits(0, "");
    rig.run(0, "tenant import copy acme.rdb").exits(2, "--replace");
    rig.run(0, "tenant import copy acme.rdb --replace").exits(2, "--yes");
    for mut client in [plain.client(), rig.login(0, "copy")] {
        assert!(client.run("GET k") == Value::bulk("v") && client.run("TTL k").int() > 9000);
        client.ok("SELECT 2");
        assert_eq!(client.run("SMEMBERS s"), Value::bulks(["x"]));
    }
}
