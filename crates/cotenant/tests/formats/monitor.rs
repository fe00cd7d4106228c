//! The records of scans, with their baselines, and of alerts.

use std::fs;
use std::path::Path;

use cotenant_testkit::{Flavor, eventually};
use serde_json::Value;

use crate::fixture;
use crate::site::{Site, printed};

/// Gives a key this size, and returns the scan that follows.
fn scan_with(site: &Site, mib: usize) -> Value {
    site.login("mover").run(&format!("SETRANGE grown {} x", mib << 20));
    let latest = || {
        let mut scans = site.api("GET scans")["scans"].as_array().unwrap().clone().into_iter();
        scans.find(|scan| scan["pool"] == "old").unwrap()
    };
    let before = latest();
    site.api("POST pools/old/scan");
    eventually("it has been scanned", || {
        let now = latest();
        now["scanned_ms"] != before["scanned_ms"] && now["is_running"] == false
    });
    latest()
}

pub fn write(folder: &Path) {
    let mut site = Site::new(Flavor::Redis8);
    site.serve();
    [2, 8].into_iter().for_each(|mib| drop(scan_with(&site, mib)));
    let mut export = Value::Null;
    eventually("the growth and its alert are in the state", || {
        export = serde_json::from_str(&printed(site.output("state export"))).unwrap();
        let records = export["records"].as_object_mut().unwrap();
        records.retain(|name, _| name.starts_with("scan/") || name.starts_with("alerts/"));
        records.values().filter(|record| record.to_string().contains("grown")).count() == 2
    });
    fs::write(folder.join("monitor.json"), export.to_string()).unwrap();
}

#[test]
fn a_scan_is_compared_with_a_stored_baseline_and_alerts_are_remembered() {
    let mut site = Site::new(Flavor::Redis8);
    fs::copy(fixture("monitor.json"), site.path("monitor.json")).unwrap();
    printed(site.output("state import monitor.json"));
    site.serve();
    for page in ["GET alerts", "GET scans"] {
        eventually(page, || site.api(page).to_string().contains("grown"));
    }
    let growth = scan_with(&site, 16)["growth"][0].take();
    assert!((2 << 20..8 << 20).contains(&growth["old_bytes"].as_u64().unwrap()), "{growth}");
}
