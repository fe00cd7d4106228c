//! One tenant on a server that has its own data, and other clients.

use std::path::Path;

use cotenant_gateway::Gateway;
use cotenant_tenancy::config::Config;
use cotenant_testkit::{Client, Cluster, Flavor, Pool, Server, Value, eventually, free_port};

use crate::rig::Rig;
use crate::scripts::{assert_same, eval};

/// Its only tenant is `a`, whose settings `extra` goes on with.
pub fn exclusive<P: Pool>(server: P, extra: &str) -> Rig<P> {
    let pool = server.settings();
    exclusive_as(server, &pool, extra)
}

fn exclusive_as<P>(server: P, pool: &str, extra: &str) -> Rig<P> {
    let port = free_port();
    let text = format!(
        "listen = '127.0.0.1:{port}'\nworkers = 2\n[pools.main]\n{pool}\nexclusive = true\n\
         [tenants.a]\npassword = 'secret-a'\n{extra}"
    );
    let config = Config::parse(Path::new("test.toml"), &text).unwrap();
    assert_eq!(config.warnings, []);
    Rig { gateway: Gateway::start(&config).unwrap(), server, port }
}

fn in_database(mut client: Client, database: u32) -> Client {
    client.ok(&format!("SELECT {database}"));
    client
}

#[test]
fn the_data_scripts_and_libraries_that_are_there_can_be_used() {
    for flavor in Flavor::ALL {
        let server = Server::start_with(flavor, &["--databases", "40"]);
        let mut direct = in_database(server.client(), 39);
        direct.ok("SET k far");
        let sha = direct.call(&["SCRIPT", "LOAD", "return redis.call('get', 'k')"]).text();
        let library = "#!lua name=old\nredis.register_function('f', function() return 7 end)";
        let has_functions = direct.call(&["FUNCTION", "LOAD", library]) == Value::bulk("old");
        assert_eq!(has_functions, flavor != Flavor::Redis62);

        let rig = exclusive(server, "");
        let mut client = in_database(rig.login_resp3("a"), 39);
        assert_eq!(client.run("SELECT 40").error(), "ERR DB index is out of range");
        assert_eq!(client.run("CONFIG GET databases").field("databases").unwrap().text(), "40");
        assert_eq!(client.run(&format!("EVALSHA {sha} 0")), Value::bulk("far"));
        assert!(client.run("INFO").text().contains("\r\ndb39:keys=1,expires=0,"));
        assert_eq!(client.run("MOVE k 20").int(), 1);
        client.ok("SWAPDB 20 39");
        assert_eq!(direct.run("GET k"), Value::bulk("far"));
        let payload = client.run("DUMP k");
        assert_eq!(client.call(&[&b"RESTORE"[..], b"copy", b"0", payload.bytes()]), Value::ok());
        if has_functions {
            assert_eq!(client.run("FCALL f 0").int(), 7);
            assert_eq!(client.run("FUNCTION DUMP"), direct.run("FUNCTION DUMP"));
            client.ok("FUNCTION DELETE old");
            assert_eq!(direct.run("FUNCTION LIST").items(), []);
        }
        for refused in
            ["CONFIG SET maxmemory 1", "SHUTDOWN", "REPLICAOF NO ONE", "ACL LIST", "SAVE"]
        {
            assert!(client.run(refused).error().starts_with("NOPERM"), "{refused}");
        }
        client.ok("QUIT");
    }
}

#[test]
fn each_request_runs_in_its_client_s_database() {
    let lines = "FLUSHALL; SET k 0; SELECT 1; SET k 1; WATCH k; SELECT 2; SET k 2; BLPOP none 0.0011; \
        MULTI; SELECT 3; SET k 3; SELECT 99; SWAPDB 3 4; SELECT 4; APPEND k 4; EXEC; GET k; \
        WATCH k; SELECT 0; MOVE k 5; SWAPDB 4 5; MULTI; SELECT 1; DEL k; EXEC; GET k; \
        MULTI; SELECT 1; DISCARD; GET k; BLPOP none 0.0011; RPUSH l x; SELECT 1; BLPOP l 0.0011; \
        SELECT 0; BLPOP l 0.0011; INFO nothing";
    let lines: Vec<_> = lines.split("; ").map(|line| line.replace(' ', "|")).collect();
    for flavor in Flavor::ALL {
        let (rig, private) = (exclusive(Server::start(flavor), ""), Server::start(flavor));
        let lines: Vec<_> = lines.iter().map(String::as_str).collect();
        assert_same(&mut rig.login("a"), &mut private.client(), &lines);
        for database in 0..6 {
            // Enough new clients that some share a link with the first.
            for client in [rig.server.client(), rig.login("a"), rig.login("a")] {
                let mut theirs = in_database(private.client(), database);
                assert_eq!(in_database(client, database).run("GET k"), theirs.run("GET k"));
            }
        }
    }
}

#[test]
fn what_is_popped_for_a_client_that_has_gone_goes_back_to_its_database() {
    let mut rig = exclusive(Server::start(Flavor::Redis62), "");
    let mut direct = in_database(rig.server.client(), 7);
    for (gone, pop) in (1..).zip(["BLPOP jobs 0", "BLMOVE jobs taken LEFT LEFT 0"]) {
        let mut leaver = in_database(rig.login("a"), 7);
        leaver.send(pop);
        rig.wait_for_blocked(1);
        // The server takes the push before it hears that the client has gone.
        rig.server.process().freeze();
        direct.send("RPUSH jobs x");
        drop(leaver);
        eventually("the hang-up is seen", || rig.disconnects("hung_up") == gone);
        rig.server.process().thaw();
        direct.read();
        rig.wait_for_blocked(0);
        eventually("the element is back", || direct.run("KEYS *") == Value::bulks(["jobs"]));
        assert_eq!(direct.run("LPOP jobs 9"), Value::bulks(["x"]));
    }
    assert_eq!(rig.server.client().run("DBSIZE").int(), 0);
}

#[test]
fn the_databases_are_counted_where_config_is_withheld() {
    for count in [1, 2, 23, 300] {
        let args = ["--databases", &count.to_string(), "--rename-command", "CONFIG", ""];
        let rig = exclusive(Server::start_with(Flavor::Redis70, &args), "");
        let (mut client, usable) = (rig.login("a"), count.min(256));
        client.ok("SET k first");
        assert_eq!(rig.server.client().run("GET k"), Value::bulk("first"));
        assert!(client.run(&format!("SELECT {usable}")).error().contains("out of range"));
        in_database(client, usable - 1).ok("SET k last");
        assert_eq!(in_database(rig.server.client(), usable - 1).run("GET k"), Value::bulk("last"));
    }
}

#[test]
fn messages_events_and_invalidations_are_shared_with_direct_clients() {
    for flavor in Flavor::ALL {
        let rig = exclusive(Server::start(flavor), "");
        let (mut client, mut direct) = (rig.login("a"), in_database(rig.server.client(), 3));
        let mut listeners = [rig.server.client(), rig.login("a"), rig.login("a"), rig.login("a")];
        listeners.iter_mut().for_each(|listener| drop(listener.run("SUBSCRIBE news")));
        assert_eq!(client.run("PUBLISH news ours").int(), 4);
        direct.run("PUBLISH news theirs");
        for (listener, text) in (0..8).map(|n| (n / 2, ["ours", "theirs"][n % 2])) {
            assert_eq!(listeners[listener].read(), Value::bulks(["message", "news", text]));
        }
        assert_eq!(client.run("PUBSUB NUMSUB news").items()[1].int(), 4);
        assert_eq!(direct.run("PUBSUB CHANNELS"), Value::bulks(["news"]));

        client.ok("CONFIG SET notify-keyspace-events E$");
        assert_eq!(client.run("CONFIG GET notify-*"), direct.run("CONFIG GET notify-*"));
        let [theirs, ours, ..] = &mut listeners;
        for listener in [&mut *ours, theirs] {
            listener.run("PSUBSCRIBE *");
        }
        assert_eq!(client.run("PUBSUB NUMPAT"), direct.run("PUBSUB NUMPAT"));
        let mut tracker = in_database(rig.login_resp3("a"), 3);
        tracker.ok("CLIENT TRACKING on");
        tracker.run("GET k");
        direct.ok("SET k v");
        assert_eq!(ours.read(), Value::bulks(["pmessage", "*", "__keyevent@3__:set", "k"]));
        assert_eq!(tracker.read().items(), [Value::bulk("invalidate"), Value::bulks(["k"])]);
        client.ok("FLUSHALL");
        assert!(tracker.read().items()[1].is_null());
        assert_eq!(ours.run("PING"), Value::bulks(["pong", ""]));
    }
}

#[test]
fn wait_counts_the_writes_and_nothing_of_ours_is_left_or_shown() {
    for flavor in Flavor::ALL {
        let server = Server::start(flavor);
        let (mut replica, mut monitor) = (server.start_replica(&[]), server.client());
        monitor.ok("MONITOR");
        server.client().ok("CONFIG RESETSTAT");
        let rig = exclusive(server, "");
        let mut client = rig.login("a");
        client.ok("SET k 1");
        assert_eq!(client.run("WAIT 1 0").int(), 1);
        replica.process().freeze();
        client.ok("SET k 2");
        assert_eq!(client.run("WAIT 1 100").int(), 0, "{flavor:?}");
        replica.process().thaw();
        assert_eq!(client.run("WAIT 1 0").int(), 1);

        assert_eq!(eval(&mut client, "return redis.call('incr', 'k')").int(), 3);
        let mut listeners = [(); 4].map(|()| rig.login("a"));
        listeners.iter_mut().for_each(|listener| drop(listener.run("PSUBSCRIBE __key*")));
        listeners.iter_mut().for_each(|listener| drop(listener.run("SUBSCRIBE news")));
        client.ok("SWAPDB 0 1");
        client.run("ECHO done");
        let seen = std::iter::repeat_with(|| monitor.read().text());
        for line in seen.take_while(|line| !line.ends_with("\"done\"")) {
            // Before a first placement, the gateway asks whether the pool was once shared.
            let is_allowed =
                ["\"SETNAME\"", "\"HGET\" \"cotenant:owners\""].map(|it| line.contains(it));
            assert!(!line.contains("tenant") || is_allowed.contains(&true), "{line}");
        }
        let mut direct = rig.server.client();
        assert_eq!(direct.run("ACL USERS"), Value::bulks(["default"]));
        assert_eq!(direct.run("CONFIG GET sanitize-dump-payload").items()[1].text(), "no");
        assert_eq!(direct.info("cmdstat_config|set"), None);
    }
}

#[test]
fn a_runaway_script_can_be_killed_also_after_its_link_has_timed_out() {
    for flavor in [Flavor::Redis62, Flavor::Redis8] {
        let server = Server::start_with(flavor, &["--lua-time-limit", "20"]);
        let rig = exclusive(server, "[limits]\nbackend_timeout = '2s'");
        let (mut runner, mut killer) = (rig.login("a"), rig.login("a"));
        assert!(eval(&mut runner, "while true do end").error().contains("may have run"));
        eventually("the script is killed", || killer.run("SCRIPT KILL") == Value::ok());
        eventually("the server serves", || runner.run("SET k v") == Value::ok());
        in_database(killer, 15).ok("SET k v");
    }
}

#[test]
fn scripts_can_be_off_and_names_can_be_enforced() {
    let rig = exclusive(Server::start(Flavor::Redis8), "scripts = false\nnaming = 'prefixed'");
    let mut client = rig.login("a");
    assert!(eval(&mut client, "return 1").error().contains("scripts are off"));
    client.ok("MULTI");
    client.run("EVAL return 0");
    assert!(format!("{:?}", client.run("EXEC")).contains("scripts are off"));
    client.ok("SET tenant:a:k v");
    assert!(client.run("COPY tenant:a:k other").error().starts_with("NOPERM"));
    assert_eq!(rig.server.client().run("KEYS *"), Value::bulks(["tenant:a:k"]));
}

#[test]
fn no_key_is_put_into_a_database_that_cannot_be_selected() {
    let rig = exclusive(Cluster::start(Flavor::Valkey9, 2, &["--cluster-databases", "16"]), "");
    let mut client = rig.login("a");
    client.ok("SET k v");
    for line in ["SELECT 4", "MOVE k 4", "COPY k {k}2 REPLACE DB 4", "COPY k {k}2 DB\0 4"] {
        assert_eq!(client.run(line).error(), "ERR DB index is out of range");
    }
    assert_eq!(client.run("COPY k {k}2 DB 0"), Value::Int(1));
}

#[test]
fn a_cluster_looks_like_one_server() {
    for flavor in [Flavor::Redis62, Flavor::Redis8] {
        let cluster = Cluster::start(flavor, 2, &[]);
        let keys: Vec<String> = (0..20).map(|n| format!("k{n}")).collect();
        cluster.load(keys.iter().map(|key| vec!["SET", key, key]));
        let rig = exclusive(cluster, "");
        let mut client = rig.login("a");
        assert_eq!(client.run(&format!("MGET {}", keys.join(" "))), Value::bulks(&keys));
        assert!(client.run("INFO keyspace").text().contains("db0:keys=20,"));
        assert!(client.run("SELECT 1").error().contains("out of range"));

        let [loaded, sent] = ["return redis.call('get', KEYS[1])", "return KEYS[1]"];
        let loaded = client.call(&["SCRIPT", "LOAD", loaded]).text();
        client.call(&["EVAL", sent, "1", "k0"]);
        let sent = client.call(&["EVAL", "return redis.sha1hex(ARGV[1])", "0", sent]).text();
        let exist = client.run(&format!("SCRIPT EXISTS {loaded} {sent} 0"));
        assert_eq!(exist.items(), [1, 1, 0].map(Value::Int));
        for (key, sha) in keys.iter().flat_map(|key| [(key, &loaded), (key, &sent)]) {
            assert_eq!(client.run(&format!("EVALSHA {sha} 1 {key}")), Value::bulk(key));
        }
        client.ok("SCRIPT FLUSH");
        for key in &keys {
            assert!(client.run(&format!("EVALSHA {sent} 1 {key}")).error().starts_with("NOSCRIPT"));
        }
        let transaction = ["MULTI", "APPEND {k0}a x", "GET k0", "EXEC"];
        let replies = client.pipeline(transaction.map(|line| line.split(' ').collect()));
        assert_eq!(replies[3].items(), [Value::Int(1), Value::bulk("k0")]);
        assert_eq!(
            [client.run("DBSIZE").int(), client.run("KEYS k*").items().len() as i64],
            [21, 20]
        );

        client.ok("CONFIG SET notify-keyspace-events E$");
        let (mut listener, mut tracker) = (rig.login("a"), rig.login_resp3("a"));
        listener.run("SUBSCRIBE __keyevent@0__:set news");
        listener.read();
        tracker.ok("CLIENT TRACKING on BCAST");
        for key in &keys {
            rig.server.load([vec!["SET", key, "new"]]);
            assert_eq!(listener.read().items()[2], Value::bulk(key));
            assert_eq!(tracker.read().items()[1], Value::bulks([key]));
        }
        assert_eq!(client.run("WAIT 0 0").int(), 0);
        for node in &rig.server.nodes {
            node.client().run("PUBLISH news direct");
            assert_eq!(listener.read(), Value::bulks(["message", "news", "direct"]));
        }
        client.ok("FLUSHALL");
        assert_eq!(listener.run("PING"), Value::bulks(["pong", ""]));
        assert!(rig.server.nodes.iter().all(|node| node.client().run("DBSIZE").int() == 0));
    }
}

#[test]
fn clients_stay_in_their_databases_through_a_failover() {
    let rig = exclusive(cotenant_testkit::Replicated::start(Flavor::Redis62, 1, 1, &[]), "");
    let mut client = in_database(rig.login("a"), 5);
    client.ok("SET k before");
    assert_eq!(client.run("WAIT 1 0").int(), 1);
    let run_id = rig.server.nodes[1].client().info("run_id").unwrap();
    rig.server.fail_over_by_hand();
    let is_there = |info: Value| matches!(&info, Value::Bulk(_)) && info.text().contains(&run_id);
    eventually("the promoted replica takes writes", || {
        is_there(client.run("INFO server")) && client.run("SET later v") == Value::ok()
    });
    assert_eq!(in_database(rig.server.nodes[1].client(), 5).run("EXISTS later").int(), 1);
    assert_eq!(client.run("GET k"), Value::bulk("before"));
}
