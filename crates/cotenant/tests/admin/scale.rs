//! Many tenants.

use std::time::Instant;

use cotenant_testkit::{Flavor, Server};
use serde_json::{Value, json};

use crate::site::{Site, pool};

/// Returns the last URL.
fn add(site: &Site, numbers: std::ops::Range<u32>) -> String {
    let mut url = Value::Null;
    for number in numbers {
        let new = json!({ "id": format!("t{number}"), "settings": { "tier": "free" } });
        url = site.ok("POST /tenants", new)["url"].take();
    }
    url.as_str().unwrap().into()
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
    other.login(&add(&one, 200..300)).ok("SET k v");
    let stats = raw.run("INFO commandstats").text();
    let calls = stats
        .split_once("cmdstat_hgetall:calls=")
        .map_or("0", |(_, rest)| rest.split(',').next().unwrap());
    // Each reads the tenants' own settings once a second.
    assert!(calls.parse::<u64>().unwrap() <= 2 * began.elapsed().as_secs() + 10, "{calls}");
    assert_eq!(raw.run("HLEN cotenant:owners").int(), 301);
}
