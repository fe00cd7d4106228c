//! The Prometheus rules and the Grafana dashboard in deploy/monitoring.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Command;

use cotenant_testkit::tools_dir;
use serde_json::{Value, json};

use crate::site::Gateway;

fn folder() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../../deploy/monitoring")
}

fn read(name: &str) -> String {
    fs::read_to_string(folder().join(name)).unwrap()
}

fn promtool(args: &[&str], input: &str) {
    let mut file = tempfile::NamedTempFile::new().unwrap();
    std::io::Write::write_all(&mut file, input.as_bytes()).unwrap();
    let mut promtool = Command::new(tools_dir().join("promtool"));
    promtool.args(args).current_dir(folder()).stdin(File::open(&file).unwrap());
    let output = promtool.output().expect("promtool, from scripts/install-promtool");
    assert!(output.status.success(), "{output:?}");
}

/// The gateway has every metric that the rules and the panels name, but those of Kafka pipelines.
pub fn check_metrics(gateway: &Gateway) {
    let metrics = gateway.call("GET", "/metrics", "").1;
    promtool(&["check", "metrics"], &metrics);
    let files = read("rules.yml") + &read("grafana.json");
    let words = files.split(|c: char| c != '_' && !c.is_ascii_alphanumeric());
    for name in words.filter(|it| it.starts_with("cotenant_") && !it.starts_with("cotenant_kafka_"))
    {
        let family = name.trim_end_matches("_bucket");
        assert!(metrics.contains(&format!("# TYPE {family} ")), "there is no metric {name}");
    }
}

#[test]
fn every_rule_fires_in_its_test_and_has_a_runbook() {
    promtool(&["check", "rules", "rules.yml"], "");
    promtool(&["test", "rules", "rules.test.yml"], "");
    let (rules, tests) = (read("rules.yml"), read("rules.test.yml"));
    let headings = read("../../docs/alerts.md").to_lowercase().replace(' ', "-");
    for line in rules.lines().map(str::trim) {
        if let Some(name) = line.strip_prefix("- alert: ") {
            assert!(tests.contains(&format!("- alertname: {name}\n")), "{name} has no test");
        } else if let Some(anchor) = line.strip_prefix("runbook: docs/alerts.md#") {
            assert!(headings.contains(&format!("#-{anchor}\n")), "there is no runbook {anchor}");
        }
    }
}

#[test]
fn the_queries_of_the_grafana_dashboard_are_valid() {
    let dashboard: Value = read("grafana.json").replace("$__rate_interval", "1m").parse().unwrap();
    let panels = dashboard["panels"].as_array().unwrap().iter();
    let rule = |it: &Value| json!({"record": format!("panel{}", it["id"]), "expr": it["targets"][0]["expr"]});
    let rules = json!({"groups": [{"name": "panels", "rules": Vec::from_iter(panels.map(rule))}]});
    promtool(&["check", "rules", "/dev/stdin"], &rules.to_string());
}
