//! Many tenants.

use std::time::{Duration, Instant};

use cotenant_testkit::{Flavor, Server};
use serde_json::{Value, json};

use crate::site::{Site, pool};

/// Returns the last URL, and how long each call took, in order of that.
fn add(site: &Site, numbers: std::ops::Range<u32>) -> (String, Vec<Duration>) {
    let (mut url, mut times) = (Value::Null, Vec::new());
    for number in numbers {
        let (new, began) =
            (json!({ "id": format!("t{number}"), "settings": { "tier": "free" } }), Instant::now());
        url = site.ok("POST /tenants", new)["url"].take();
        times.push(began.elapsed());
    }
    times.sort();
    (url.as_str().unwrap().into(), times)
}

fn two_gateways(server: &Server) -> [Site; 2] {
    let file = format!("{}[tiers.free]\nmax_memory = '64mb'", pool("main", server));
    let sites = [(); 2].map(|()| Site::start(&file));
    sites[0].meet(2);
    sites
}

#[test]
fn no_gateway_reads_all_markers_or_records_for_a_new_tenant() {
    let server = Server::start(Flavor::Redis8);
    let [one, other] = two_gateways(&server);
    add(&one, 0..200);
    let (mut raw, began) = (server.client(), Instant::now());
    raw.ok("CONFIG RESETSTAT");
    other.login(&add(&one, 200..300).0).ok("SET k v");
    let stats = raw.run("INFO commandstats").text();
    let calls = stats
        .split_once("cmdstat_hgetall:calls=")
        .map_or("0", |(_, rest)| rest.split(',').next().unwrap());
    // Each reads the tenants' own settings once a second.
    assert!(calls.parse::<u64>().unwrap() <= 2 * began.elapsed().as_secs() + 10, "{calls}");
    assert_eq!(raw.run("HLEN cotenant:owners").int(), 301);
}

#[test]
#[ignore = "a benchmark"]
fn adding_ten_thousand() {
    let server = Server::start(Flavor::Redis8);
    let [one, mut other] = two_gateways(&server);
    let mut last = String::new();
    for first in (0..10_000).step_by(1000) {
        let (url, times) = add(&one, first..first + 1000);
        let mean = times.iter().sum::<Duration>() / 1000;
        println!(
            "from {first}: median {:.1?}, mean {mean:.1?}, p99 {:.1?}",
            times[500], times[990]
        );
        other.login(&url).ok("SET k v");
        last = url;
    }
    let began = Instant::now();
    let unconfirmed = one.ok("POST /tenants/t0/suspend", Value::Null)["unconfirmed"].take();
    println!("a suspension: {:.1?}, unconfirmed: {unconfirmed}", began.elapsed());
    let began = Instant::now();
    other.crash_and_restart();
    assert_eq!(other.login(&last).run("GET k").text(), "v");
    println!("a restart: {:.1?}", began.elapsed());
}
