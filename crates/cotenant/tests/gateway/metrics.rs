//! What an operator sees of tenants: metrics, the slow log and the log of refusals.

use std::fs::{self, File};
use std::process::Command;

use cotenant_testkit::{Client, Flavor, Server, eventually, tools_dir};
use serde_json::{Value, json};

use crate::metered::Metered;
use crate::served::cotenant;

fn assert_promtool_accepts(gateway: &Metered, metrics: &str) {
    let path = gateway.dir.path().join("metrics");
    fs::write(&path, metrics).unwrap();
    let mut promtool = Command::new(tools_dir().join("promtool"));
    let output = promtool.args(["check", "metrics"]).stdin(File::open(path).unwrap()).output();
    let output = output.expect("promtool, from scripts/install-promtool");
    assert!(output.status.success() && output.stderr.is_empty(), "{output:?}");
}

#[test]
fn refusals_are_counted_in_full_and_logged_sparingly() {
    let server = Server::start(Flavor::Redis8);
    let gateway = Metered::start(&server, "deny_commands = ['del']\nslowlog_threshold = '0s'");
    let client = &mut gateway.login("acme");
    // On one key they would make it hot, which is logged with its name.
    client.pipeline((0..500).map(|n| vec!["DEL".into(), format!("private-name-{n}")]));
    client.call(&[&b"GET"[..], b"k\xff"]);
    // A request is timed after its reply has been sent.
    eventually("it is timed", || gateway.get("/api/v1/tenants/acme/slowlog").contains("\"GET\""));
    (0..3).for_each(|_| _ = Client::connect(gateway.port).run("AUTH acme private-guess"));

    let metrics = gateway.get("/metrics");
    assert_promtool_accepts(&gateway, &metrics);
    for line in [
        "commands_total 502",
        "tenant_commands_total{tenant=\"acme\"} 502",
        "tenant_commands_total{tenant=\"idle\"} 0",
        "tenant_errors_total{tenant=\"acme\"} 500",
        "tenant_misses_total{tenant=\"acme\"} 1",
        "tenant_refusals_total{tenant=\"acme\",limit=\"command\"} 500",
        "tenant_refusals_total{tenant=\"acme\",limit=\"login\"} 3",
        "tenant_request_duration_seconds_bucket{tenant=\"acme\",le=\"+Inf\"} 502",
    ] {
        assert!(metrics.contains(&format!("\ncotenant_{line}\n")), "{line} in {metrics}");
    }
    let slow: Value = gateway.get("/api/v1/tenants/acme/slowlog").parse().unwrap();
    assert_eq!(slow["slowlog"][0]["arguments"], json!(["GET", "k\\xff"]));

    let log = gateway.log();
    for event in ["\"refused\"", "failed login"] {
        let lines = Vec::from_iter(log.lines().filter(|line| line.contains(event)));
        assert!((1..3).contains(&lines.len()) && lines[0].contains("\"tenant\":\"acme\""), "{log}");
    }
    assert!(!log.contains("private"));
}

#[test]
fn ten_thousand_tenants_have_bounded_series_that_include_the_busy_one() {
    let server = Server::start(Flavor::Redis8);
    let tenants = (2..10_000).map(|n| format!("[tenants.t{n}]\npassword = 'secret-t{n}'\n"));
    let gateway = Metered::start(&server, &String::from_iter(tenants));
    gateway.login("t9999").pipeline((0..99).map(|_| vec!["PING"]));
    let metrics = gateway.get("/metrics");
    assert_promtool_accepts(&gateway, &metrics);
    assert!(metrics.contains("\ncotenant_tenant_commands_total{tenant=\"t9999\"} 100\n"));
    assert!(metrics.contains("\ncotenant_tenants_omitted 9500\n"));
    assert!(metrics.lines().count() < 500 * 46);

    let path = gateway.dir.path().join("c.toml");
    let file = fs::read_to_string(&path).unwrap();
    fs::write(&path, file.split_once("[tenants.t9999]").unwrap().0).unwrap();
    gateway.process.hang_up();
    eventually("the tenant is gone", || {
        gateway.get("/metrics").contains("\ncotenant_tenants 9999\n")
    });
    assert!(gateway.get("/metrics").contains("\ncotenant_commands_total 100\n"));
}

#[test]
fn check_refuses_a_list_with_an_unknown_name() {
    let dir = tempfile::TempDir::new().unwrap();
    let file = "listen = '127.0.0.1:0'\n[pools.main]\nurl = 'redis://127.0.0.1:1'\n\
        [tiers.unused]\ndeny_commands = ['@dangerus']";
    fs::write(dir.path().join("c.toml"), file).unwrap();
    let output =
        cotenant().args(["check", "--offline", "-c", "c.toml"]).current_dir(&dir).output().unwrap();
    let error = String::from_utf8(output.stderr).unwrap();
    assert!(error.contains("c.toml:5:18") && error.contains("`@dangerous`"), "{error}");
    assert!(!output.status.success());
}
