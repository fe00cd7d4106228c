//! Jobs and split keys beside a tenant's limits: no job may cost it a key.

use std::sync::mpsc::{RecvTimeoutError, channel};
use std::thread;
use std::time::Duration;

use cotenant_testkit::{Client, Flavor, Pool, Server, Value, eventually};

use crate::fill;
use crate::rig::Rig;

const EVICTING: &str = "max_memory = '10mb'\nwhen_full = 'evict'";
/// For an eviction that is due to have happened.
const SETTLING: Duration = Duration::from_millis(1500);

/// `k`, of about 4 MiB.
fn fill_hash(client: &mut Client) {
    fill(client, &format!("HSET k m# {}", "v".repeat(900)), 4000);
}

/// Each takes about 10 KiB.
#[track_caller]
fn fill_strings(client: &mut Client, prefix: &str, count: usize) {
    let replies = fill(client, &format!("SET {prefix}:# {}", "v".repeat(9000)), count);
    assert_eq!(replies.iter().find(|reply| **reply != Value::ok()), None);
}

#[test]
fn the_parts_of_a_split_key_do_not_count_as_keys() {
    let rig =
        Rig::on_server(&[("a", "max_keys = 30\nwhen_full = 'evict'"), ("b", "max_keys = 30")]);
    for tenant in ["a", "b"] {
        let mut client = rig.gateways[0].login(tenant);
        fill(&mut client, "SET s# v", 22);
        client.run(&format!("HSET k{}", String::from_iter((0..500).map(|n| format!(" m{n} v")))));
        rig.gateways[0].split(tenant);
    }
    thread::sleep(SETTLING);
    for tenant in ["a", "b"] {
        let mut client = rig.gateways[0].login(tenant);
        client.ok("SET new v");
        assert_eq!([client.run("DBSIZE").int(), client.run("HLEN k").int()], [24, 500]);
    }
    let mut client = rig.gateways[0].login("b");
    assert!((0..12).any(|n| matches!(client.run(&format!("SET more{n} v")), Value::Error(_))));
}

#[test]
fn a_split_does_not_wait_for_the_first_sweep_of_a_busy_pool() {
    let server = Server::start_with(Flavor::Redis8, &["--enable-debug-command", "yes"]);
    let (mut direct, (_running, stopped)) = (server.client(), channel::<()>());
    direct.ok("DEBUG POPULATE 200000 tenant:b:old");
    // Too many commands for the server to count as idle, and too cheap to earn a sweep any time.
    thread::spawn(move || {
        while stopped.recv_timeout(Duration::from_millis(20)) == Err(RecvTimeoutError::Timeout) {
            direct.pipeline(vec![vec!["PING"]; 500]);
        }
    });
    let settings = server.settings();
    let rig = Rig::start(server, |_| settings.clone(), &[("a", "max_memory = '1gb'"), ("b", "")]);
    fill(&mut rig.gateways[0].login("a"), "HSET k m# v", 500);
    rig.gateways[0].split("a");
}

#[test]
fn a_merge_needs_room_and_its_copy_costs_the_tenant_nothing() {
    let rig = Rig::on_server(&[("a", EVICTING)]);
    let (gateway, mut direct) = (&rig.gateways[0], rig.pool.client());
    let mut client = gateway.login("a");
    fill_hash(&mut client);
    gateway.split("a");
    let is_refused_for = |limit: &str| {
        let outcome = gateway.run("key merge a k --detach --pace 1");
        assert_ne!(outcome.status, 0);
        outcome.stderr.contains(limit)
    };
    fill_strings(&mut client, "s", 400);
    thread::sleep(SETTLING);
    eventually("they are counted", || {
        gateway.api("GET tenants", "").1["tenants"][0]["used_memory"].as_u64() > Some(7_000_000)
    });
    assert!(is_refused_for("max_memory"));

    fill(&mut client, "DEL s:#", 400);
    let used = direct.info("used_memory").unwrap().parse::<u64>().unwrap();
    direct.ok(&format!("CONFIG SET maxmemory {}", used + (4 << 20)));
    eventually("the shard has no room", || is_refused_for("on one shard"));
    direct.ok("CONFIG SET maxmemory 0");

    // The tenant grows once the merge has been let through, and has made most of its copy.
    let id = gateway.run("key merge a k --detach --pace 2").ok()["id"].as_str().unwrap().to_owned();
    eventually("it copies", || {
        let job = gateway.job("a");
        job["phase"] == "verifying" || job["done"].as_u64() > Some(2500)
    });
    assert_eq!(gateway.api(&format!("POST jobs/{id}/pause"), "").0, 202);
    fill_strings(&mut client, "s", 400);
    thread::sleep(SETTLING);
    gateway.run("key merge a k --pace 100").ok();
    assert_eq!([client.run("DBSIZE").int(), client.run("HLEN k").int()], [401, 4000]);
}

#[test]
fn a_split_key_that_is_not_used_is_evicted_in_place_of_newer_keys() {
    let rig = Rig::on_server(&[("a", EVICTING)]);
    let (mut client, mut direct) = (rig.gateways[0].login("a"), rig.pool.client());
    fill_hash(&mut client);
    rig.gateways[0].split("a");
    eventually("it grows cold", || direct.run("OBJECT IDLETIME tenant:a:k").int() > 3);
    (0..7).for_each(|round| fill_strings(&mut client, &round.to_string(), 100));
    rig.wait_until_no_parts("a");
    assert_eq!([client.run("EXISTS k").int(), client.run("DBSIZE").int()], [0, 700]);
}

#[test]
fn calling_off_a_second_split_leaves_the_key_split() {
    let rig = Rig::on_server(&[("a", "")]);
    let gateway = &rig.gateways[0];
    fill(&mut gateway.login("a"), "SADD k m#", 300);
    gateway.split("a");
    // It can be called off for only half a second.
    eventually("one is called off in time", || {
        let (_, started) = gateway.api("POST jobs", r#"{"kind":"split","tenant":"a","key":"k"}"#);
        gateway.api(&format!("POST jobs/{}/cancel", started["job"]["id"].as_str().unwrap()), "");
        eventually("it ends", || !gateway.job("a")["ended"].is_null());
        gateway.job("a")["state"] == "cancelled"
    });
    assert_eq!(rig.parts("a"), [65]);
}

#[test]
fn a_purge_that_is_taken_over_spares_what_has_been_written_since() {
    let mut rig = Rig::on_server(&[("a", "")]);
    let mut direct = rig.pool.client();
    rig.gateways[0].login("a").ok("SET k old");
    rig.gateways[0].api("POST jobs", r#"{"kind":"purge","tenant":"a","key":"k"}"#);
    eventually("it is erased", || direct.run("EXISTS tenant:a:k").int() == 0);
    rig.gateways.iter_mut().for_each(|gateway| gateway.process.kill());
    direct.ok("SET tenant:a:k new");
    rig.gateways[0].restart();
    eventually("it ends", || !rig.gateways[0].job("a")["ended"].is_null());
    assert_eq!(direct.run("GET tenant:a:k").text(), "new");
}
