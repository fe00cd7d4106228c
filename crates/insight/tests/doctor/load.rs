use cotenant_insight::Check::*;
use cotenant_insight::Severity::*;
use cotenant_testkit::{Flavor, Server};

use crate::clinic::{Patient, Traffic, repeat, start};

#[test]
fn a_hot_key_is_found_by_hotkeys_or_by_lfu_and_goes_when_copied() {
    for (flavor, policy, means) in
        [(Flavor::Redis8, "noeviction", "HOTKEYS"), (Flavor::Valkey9, "allkeys-lfu", "LFU")]
    {
        let server = Server::start_with(flavor, &["--maxmemory-policy", policy]);
        let mut patient = Patient::new(&server);
        patient.options.track_hot_keys = true;
        repeat(&server, 50, |i| format!("SET tenant:acme:price:{i} 9"));
        let traffic = Traffic::start(&server, ["GET tenant:acme:price:0".into()]);
        let finding = patient.shows(HotKey, Warning, "tenant:acme:price:0 of tenant acme");
        assert!(finding.evidence[0].contains(means));
        drop(traffic);
        server.client().run("UNLINK tenant:acme:price:0");
        let _traffic =
            Traffic::start(&server, (1..50).map(|copy| format!("GET tenant:acme:price:{copy}")));
        patient.is_rid_of(HotKey);
    }
}

#[test]
fn another_operators_hotkeys_session_is_read_and_left_running() {
    let (server, mut patient) = start(&[]);
    patient.options.track_hot_keys = true;
    server.client().ok("HOTKEYS START METRICS 1 NET");
    let _traffic = Traffic::start(&server, ["SET k v".into()]);
    patient.shows(HotKey, Warning, "The key k is hot");
    assert_eq!(server.client().info("hotkeys-tracking-active").unwrap(), "1");
}

/// Runs for ARGV[1] milliseconds. TIME would not do: it stands still until the server turns BUSY.
const SPIN: &str = "local stop = os.clock() + ARGV[1] / 1e3 while os.clock() < stop do end";

#[test]
fn long_commands_are_traced_to_their_tenant_without_their_values() {
    let (server, patient) = start(&["--latency-monitor-threshold", "100"]);
    for milliseconds in ["150"].into_iter().chain(["15"; 10]) {
        server.client().call(&[
            "EVAL",
            SPIN,
            "1",
            "tenant:acme:report",
            milliseconds,
            "private-value",
        ]);
    }
    let findings = [
        patient.shows(SlowCommands, Warning, "was EVAL tenant:acme:report"),
        patient.shows(LatencyEvents, Warning, "`command`"),
        patient.shows(CostlyCommands, Warning, "EVAL: 11 calls"),
    ];
    assert!(
        findings[0].summary.ends_with("tenant acme")
            && !format!("{findings:?}").contains("private-value")
    );
    // From here on, a stall of the test machine must not count.
    server
        .client()
        .ok("CONFIG SET slowlog-log-slower-than 30000000 latency-monitor-threshold 30000");
    for finding in findings {
        patient.apply(&finding);
        patient.is_rid_of(finding.check);
    }
}

#[test]
fn evictions_stop_when_the_limit_is_raised() {
    let (server, patient) = start(&["--maxmemory", "8mb", "--maxmemory-policy", "allkeys-random"]);
    let _traffic = Traffic::start(&server, (0..500).map(|i| format!("SETRANGE k{i} 16000 x")));
    patient.is_cured_of(Evictions, Warning, "a second now");
}

#[test]
fn a_low_hit_rate_goes_when_misses_are_cached() {
    let (server, mut patient) = start(&[]);
    patient.options.watch *= 5;
    let _traffic = Traffic::start(&server, (0..500).map(|i| format!("GET user:{i}")));
    patient.shows(HitRate, Warning, "while watched");
    repeat(&server, 500, |i| format!("SET user:{i} none"));
    patient.is_rid_of(HitRate);
}
