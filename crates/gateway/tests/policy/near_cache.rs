//! The near cache, and hot reads on replicas.

use std::thread::sleep;
use std::time::{Duration, Instant};

use cotenant_testkit::{Client, Flavor, Pool, Server, Value, eventually};

use crate::rig::{Rig, calls};

pub fn tenant(settings: &str) -> String {
    format!("[tenants.c]\npassword = 'secret-c'\npool = 'main'\n{settings}")
}

fn pipeline(client: &mut Client, requests: &[&str]) -> Vec<Value> {
    client.pipeline(requests.iter().map(|request| request.split(' ').collect()))
}

/// Returns once this connection's read is answered from the cache.
pub fn cache<P: Pool>(rig: &Rig<P>, client: &mut Client, read: &str) -> Value {
    let cached = || rig.gateway.status().totals.cached_reads;
    let mut reply = Value::ok();
    eventually("the read is cached", || {
        pipeline(client, &[read; 40]);
        let before = cached();
        reply = client.run(read);
        cached() > before
    });
    pipeline(client, &[read; 4]);
    reply
}

#[test]
fn every_kind_of_write_is_seen_at_once_on_every_connection_of_the_gateway() {
    let rig = Rig::with(Flavor::Redis8, &tenant("near_cache = ['hot*']"));
    // Connections go to the workers in turn.
    let (mut readers, mut writer) = ([rig.login("c"), rig.login_resp3("c")], rig.login("c"));
    let script = "EVAL return(redis.call('set','hot','script')) 0";
    let writes: [(&[&str], Option<&str>); 8] = [
        (&["SET hot plain"], Some("plain")),
        (&["MULTI", "APPEND hot !", "EXEC"], Some("plain!")),
        (&[script], Some("script")),
        (&["SET other renamed", "RENAME other hot"], Some("renamed")),
        (&["FLUSHALL"], None),
        (&["MSET a 1 hot many"], Some("many")),
        (&["SWAPDB 0 1"], None),
        (&["SETRANGE hot 0 last"], Some("last")),
    ];
    for (requests, expected) in writes.iter().cycle().take(3 * writes.len()) {
        readers.iter_mut().for_each(|reader| drop(cache(&rig, reader, "GET hot")));
        pipeline(&mut writer, requests);
        for reply in readers.each_mut().map(|reader| reader.run("GET hot")) {
            let value = (!reply.is_null()).then(|| reply.text());
            assert_eq!(value.as_deref(), *expected, "after {requests:?}");
        }
    }
    cache(&rig, &mut readers[0], "GET hot");
    let around = pipeline(&mut readers[0], &["GET hot", "SET hot x", "GET hot"]);
    assert_eq!(around, [Value::bulk("last"), Value::ok(), Value::bulk("x")]);

    cache(&rig, &mut readers[0], "GET hot");
    let before = rig.gateway.status().totals.cached_reads;
    pipeline(&mut readers[0], &["GET unchosen"; 2000]);
    pipeline(&mut rig.login("a"), &["GET hot"; 2000]);
    pipeline(&mut readers[0], &["WATCH hot", "GET hot"]);
    assert_eq!(rig.gateway.status().totals.cached_reads, before);
}

#[test]
fn the_server_reports_other_writers_and_a_silent_server_leaves_nothing_past_five_seconds() {
    let mut rig = Rig::with(Flavor::Redis70, &tenant("near_cache = true"));
    let (mut client, mut direct) = (rig.login("c"), rig.server.client());
    let cut_feed = ["CLIENT KILL TYPE normal", "SET tenant:c:k again"];
    for change in [&["SET tenant:c:k direct"][..], &cut_feed, &["DEL tenant:c:k"]] {
        cache(&rig, &mut client, "GET k");
        pipeline(&mut direct, change);
        let (expected, start) = (direct.run("GET tenant:c:k"), Instant::now());
        eventually("the change is seen", || client.run("GET k") == expected);
        assert!(start.elapsed() < Duration::from_secs(4), "{change:?} was not reported");
    }

    client.ok("SET k old");
    assert_eq!(cache(&rig, &mut client, "GET k"), Value::bulk("old"));
    rig.server.process().freeze();
    let frozen_at = Instant::now();
    client.stream().set_read_timeout(Some(Duration::from_millis(500))).unwrap();
    loop {
        let age = frozen_at.elapsed();
        client.send("GET k");
        let Ok(reply) = client.try_read() else { break };
        assert!(reply == Value::bulk("old") && age < Duration::from_secs(5));
        sleep(Duration::from_millis(5));
    }
    rig.server.process().kill();
}

#[test]
fn nothing_is_served_past_the_ttl_of_its_key_or_of_a_field() {
    let server = Server::start_with(Flavor::Redis8, &["--enable-debug-command", "yes"]);
    server.client().ok("DEBUG SET-ACTIVE-EXPIRE 0");
    let rig = Rig::in_front_of(server, &tenant("near_cache = true"));
    let mut client = rig.login("c");
    // One at a time, since the first read that finds a field gone has the others invalidated.
    for read in ["GET k", "HGET h goes", "HLEN h"] {
        pipeline(&mut client, &["SET k v", "HSET h stays 1 goes 2"]);
        let alive = cache(&rig, &mut client, read);
        // A length that is first fetched after the expiry may count the field, and be cached.
        let ttl_ms = if read == "HLEN h" { 3000 } else { 700 };
        client.run(&match read {
            "GET k" => format!("PEXPIRE k {ttl_ms}"),
            _ => format!("HPEXPIRE h {ttl_ms} FIELDS 1 goes"),
        });
        let end = Instant::now() + Duration::from_millis(ttl_ms + 1);
        cache(&rig, &mut client, read);
        sleep(end - Instant::now());
        let before = rig.gateway.status().totals.cached_reads;
        let reply = client.run(read);
        // The server's own HLEN may still count the field.
        let is_fresh = rig.gateway.status().totals.cached_reads == before;
        assert!(reply != alive || (is_fresh && read == "HLEN h"), "{read}: {reply:?}");
    }
}

#[test]
fn the_cache_keeps_to_its_size_and_works_on_a_cluster() {
    let settings = tenant("placement = 'spread'\nnear_cache = true\nnear_cache_size = '25kb'");
    let rig = Rig::on_cluster(Flavor::Valkey9, &settings);
    let (mut client, value) = (rig.login("c"), "v".repeat(10_000));
    let held = || rig.gateway.status().tenants.iter().map(|it| it.near_cache_bytes).sum::<usize>();
    ["a", "b", "c", "d"].iter().for_each(|key| drop(client.call(&["SET", key, &value])));
    eventually("two values are cached", || {
        let replies = pipeline(&mut client, &["GET a", "GET b", "GET c", "GET d"].repeat(10));
        assert!(replies.iter().all(|reply| *reply == Value::bulk(&value)));
        (20_000..=25 << 10).contains(&held()) && rig.gateway.status().totals.cached_reads > 500
    });
    client.run("DEL a b c d");
    assert!(client.run("GET a").is_null() && client.run("GET d").is_null());
    eventually("the memory is given back", || held() < 10_000);
}

#[test]
fn only_hot_reads_go_to_a_replica_if_that_is_chosen() {
    let rig = Rig::with(Flavor::Redis8, &tenant("replica_hot_reads = true"));
    let (replica, mut client) = (rig.server.start_replica(&[]), rig.login("c"));
    client.ok("MSET hot v cold w");
    eventually("the replica answers", || {
        (0..100).for_each(|_| assert_eq!(client.run("GET hot"), Value::bulk("v")));
        calls(&replica, "get") > 100
    });
    assert_eq!((client.run("STRLEN cold").int(), calls(&replica, "strlen")), (1, 0));
}
