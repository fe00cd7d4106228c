use std::fs;

use cotenant_testkit::{Flavor, Server};

use crate::run::{assert_finds, error, json, run, stdout};
use crate::{FAULTS, server_with_faults};

#[test]
fn the_doctor_prints_evidence_fixes_and_gaps_and_fails_only_when_asked_to() {
    let server = Server::start_with(Flavor::Redis8, &["--tcp-keepalive", "0"]);
    let args = ["doctor", &server.url(), "--watch", "100ms", "--scan-for", "0s"];
    let text = stdout(&args);
    let fix =
        format!("    redis-cli -h 127.0.0.1 -p {} CONFIG SET tcp-keepalive 300\n", server.port());
    for part in
        ["\nWARNING keepalive: ", "  - tcp-keepalive is 0\n", &fix, "the keys were not scanned"]
    {
        assert!(text.contains(part), "{text}");
    }
    let status = |severity| run(&[&args[..], &["--fail-on", severity]].concat()).status.code();
    assert_eq!([status("warning"), status("severe")], [Some(1), Some(0)]);
    assert!(stdout(&[&args[..], &["--format", "csv"]].concat()).contains("\nwarning,keepalive,"));
}

#[test]
fn the_doctor_reads_the_keys_and_saved_reports_and_says_when_time_ran_out() {
    let server = server_with_faults(Flavor::Valkey9);
    let mut report = json(&["scan", &server.url(), "--duty", "100%"]);
    report["taken_at_ms"] = (report["taken_at_ms"].as_i64().unwrap() - 7 * 86_400_000).into();
    let saved = server.dir().join("week-ago.json").to_str().unwrap().to_owned();
    fs::write(&saved, report.to_string()).unwrap();
    let args = ["doctor", &server.url(), "--watch", "100ms", "--duty", "100%"];
    let diagnosis = json(&[&args[..], &["--scan-for", "1h", "--history", &saved]].concat());
    assert_finds(&diagnosis, &FAULTS);
    assert_finds(&diagnosis, &[("forecast", "In six months")]);
    assert!(stdout(&[&args[..], &["--scan-for", "1ns"]].concat()).contains("time ran out after"));
}

#[test]
fn a_second_url_is_refused_without_quoting_its_password() {
    let message = error(&["doctor", "unix:///a.sock", "unix:///b.sock?pass=sesame"]);
    assert!(message.contains("give one URL") && !message.contains("sesame"), "{message}");
}
