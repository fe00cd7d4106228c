//! Rotation, revocation and read-only passwords.

use cotenant_testkit::{Client, Flavor, Server, Value, eventually};
use serde_json::json;

use crate::site::{Site, assert_revoked, pool};

#[test]
fn an_old_password_works_until_its_overlap_ends_and_then_loses_its_connections() {
    let server = Server::start(Flavor::Redis8);
    let file =
        |password| format!("{}[tenants.acme]\npassword = '{password}'", pool("main", &server));
    let [one, other] = [(); 2].map(|()| Site::start(&file("first")));
    one.meet(2);
    let first = "redis://acme:first@host";
    let mut oldest = other.login(first);
    let second = one.cli("tenant rotate acme");
    let mut old = other.login(&second);
    oldest.ok("SET k v");
    other.login(first);
    one.cli("tenant revoke acme --old");
    assert_revoked(&mut oldest);
    other.turns_away(first, "WRONGPASS");

    let third = one.cli("tenant rotate acme --overlap 1s");
    let mut current = other.login(&third);
    assert_revoked(&mut old);
    current.ok("SET k v");
    other.write(&file("edited"));
    other.cli("reload");
    assert_revoked(&mut current);
    other.login("redis://acme:edited@host");

    let given =
        one.ok("POST /tenants/acme/passwords", json!({ "password": "p@ss:w/rd 0123456789" }));
    assert!(given["url"].as_str().unwrap().contains(":p%40ss%3Aw%2Frd%200123456789@"));
}

#[test]
fn a_revocation_survives_a_state_pool_that_is_flushed_or_goes_back_in_time() {
    let server = Server::start(Flavor::Redis8);
    let mut site = Site::start(&pool("main", &server));
    let (leaked, token) = (site.cli("tenant add acme"), site.cli("token create ci --role admin"));
    let (mut raw, key) = (server.client(), "cotenant:{state}:records");
    let before = raw.call(&["DUMP", key]);
    let current = site.cli("tenant rotate acme --overlap 0s");
    site.cli("token revoke ci");
    let check = |site: &Site| {
        site.login(&current);
        site.turns_away(&leaked, "WRONGPASS");
        assert_eq!(site.status(&token, "GET /whoami"), 401);
    };
    for loss in
        [&[b"RESTORE", key.as_bytes(), b"0", before.bytes(), b"REPLACE"][..], &[b"FLUSHALL"]]
    {
        site.process = None;
        assert_eq!(raw.call(loss), Value::ok());
        site.crash_and_restart();
        check(&site);
        eventually("it is written back", || {
            raw.call(&["HGET", key, "token/ci"]) == Value::bulk(r#"{"version":2,"value":null}"#)
        });
        check(&Site::start(&pool("main", &server)));
    }
}

const LIBRARY: &str = "#!lua name=lib\n\
    redis.register_function('put', function() return redis.call('SET', 'k', 'x') end)\n\
    redis.register_function{function_name = 'liar', flags = {'no-writes'}, \
    callback = function() return redis.call('SET', 'k', 'x') end}";

#[test]
fn a_read_only_password_cannot_write_by_any_road() {
    let servers = [Flavor::Redis70, Flavor::Valkey9, Flavor::Redis8].map(Server::start);
    let pools = [pool("a", &servers[0]), pool("b", &servers[1]), pool("own", &servers[2])];
    let site = Site::start(&format!("{}exclusive = true", pools.concat()));
    for (name, server) in ["a", "b", "own"].into_iter().zip(&servers) {
        let mut owner = site.login(&site.cli(&format!("tenant add {name} pool={name}")));
        let url = site.cli(&format!("tenant rotate {name} --read-only"));
        owner.ok("SET k v");
        owner.run("RPUSH list 2 1");
        owner.run("XGROUP CREATE stream group 0 MKSTREAM");
        owner.call(&["FUNCTION", "LOAD", LIBRARY]).text();
        let mut reader = site.login(&url);
        refuses_writes(&mut reader, &mut server.client());

        assert_eq!(reader.run("MGET k list").items()[0].text(), "v");
        assert_eq!(reader.run("DBSIZE").int(), 3);
        assert_eq!(reader.run("LLEN list").int(), 2);
        assert_eq!(reader.call(&["EVAL_RO", "return redis.call('GET', 'k')", "0"]).text(), "v");
        assert!(reader.run("XREAD BLOCK 1 STREAMS stream $").is_null());
        reader.run("SUBSCRIBE news");
        assert_eq!(owner.run("PUBLISH news hello").int(), 1);
        assert_eq!(reader.read().items()[2].text(), "hello");

        site.cli(&format!("tenant revoke {name} --read-only"));
        assert_revoked(&mut reader);
        owner.ok("SET k w");
    }
}

fn refuses_writes(reader: &mut Client, server: &mut Client) {
    let named = "GETEX k EX 5,GETDEL k,BLPOP list 0,SORT list STORE k,FLUSHALL,SWAPDB 0 1,MOVE k 1,COPY k c,\
        XREADGROUP GROUP group c STREAMS stream >,PUBLISH c m,SPUBLISH c m,EVAL return 0,FCALL put 0,\
        FUNCTION FLUSH,FUNCTION DELETE lib,SCRIPT FLUSH,CLIENT KILL ID 1,CLIENT UNBLOCK 1,SLOWLOG RESET,\
        CONFIG SET notify-keyspace-events KEA,MONITOR";
    for line in named.split(',') {
        assert!(reader.run(line).error().starts_with("NOPERM"), "{line}");
    }
    let writes = server.run("COMMAND LIST FILTERBY ACLCAT write");
    for name in writes.items().iter().map(Value::text) {
        let arity = server.call(&["COMMAND", "INFO", &name]).items()[0].items()[1].int();
        let words = name.split('|').chain(["1"; 12]).take(arity.unsigned_abs() as usize);
        let reply = reader.call(&Vec::from_iter(words));
        assert!(
            ["NOPERM", "ERR unknown", "ERR This instance"]
                .iter()
                .any(|it| reply.error().starts_with(it)),
            "{name}: {reply:?}"
        );
    }
    for call in
        ["'SET', 'k', 'x'", "'FLUSHALL'", "'PUBLISH', 'c', 'm'", "'SORT', 'list', 'STORE', 'k'"]
    {
        let reply = reader.call(&["EVAL_RO", &format!("return redis.call({call})"), "0"]);
        assert!(reply.error().contains("read-only"), "{call}: {reply:?}");
    }
    for function in ["put", "liar"] {
        reader.run(&format!("FCALL_RO {function} 0")).error();
    }
    reader.write(b"GET k\r\nSET k x\r\nMULTI\r\nSET k x\r\nEXEC\r\n");
    let replies = [(); 5].map(|()| reader.read());
    assert!(
        replies[1].error().starts_with("NOPERM") && replies[4].error().starts_with("EXECABORT")
    );
}

#[test]
fn a_read_only_token_sees_the_keys_in_a_slow_log_but_no_values() {
    let server = Server::start(Flavor::Redis8);
    let tenant = "[tenants.acme]\npassword = 'pw'\nslowlog_threshold = '0s'";
    let site = Site::start(&format!("{}{tenant}", pool("main", &server)));
    let mut client = site.login("redis://acme:pw@host");
    client.write(b"MSET one private other 'also private'\r\n");
    client.read();
    let token = site.ok("POST /tokens", json!({ "name": "watcher", "role": "read-only" }));
    for page in ["slowlog", "activity"] {
        let line = format!("GET /tenants/acme/{page}");
        let read = |token| {
            site.call_as(token, &line, serde_json::Value::Null).1["slowlog"][0]["arguments"].take()
        };
        eventually("it is logged", || read(crate::site::TOKEN)[2] == "private");
        let hidden = json!(["MSET", "one", "(hidden)", "other", "(hidden)"]);
        assert_eq!(read(token["token"].as_str().unwrap()), hidden);
    }
}
