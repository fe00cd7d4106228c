//! Running the binary as a user does.

use std::process::{Command, Output};

use cotenant_testkit::{Server, eventually};
use serde_json::Value;

pub fn command(args: &[&str]) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_cotenant"));
    command.args(args).env_remove("REDISCLI_AUTH");
    command
}

pub fn run(args: &[&str]) -> Output {
    command(args).output().unwrap()
}

#[track_caller]
pub fn stdout(args: &[&str]) -> String {
    let output = run(args);
    assert!(output.status.success(), "{args:?}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

/// The message of a run that must fail and print no result.
#[track_caller]
pub fn error(args: &[&str]) -> String {
    let output = run(args);
    assert_eq!((output.status.code(), &output.stdout[..]), (Some(2), &b""[..]), "{args:?}");
    String::from_utf8(output.stderr).unwrap()
}

#[track_caller]
pub fn json(args: &[&str]) -> Value {
    stdout(&[args, &["--format", "json"]].concat()).parse().unwrap()
}

#[track_caller]
pub fn keys(source: &str) -> Vec<Value> {
    let lines = stdout(&["scan", source, "--keys", "--format", "jsonl"]);
    lines.lines().map(|line| line.parse().unwrap()).collect()
}

/// The path of a fresh snapshot.
pub fn snapshot(server: &Server) -> String {
    // A replica's first sync is a save too, and may not have ended.
    eventually("the server saves", || server.client().run("SAVE") == cotenant_testkit::Value::ok());
    server.dir().join("dump.rdb").to_str().unwrap().into()
}

/// Asserts that, for each check, some finding mentions the text beside it.
#[track_caller]
pub fn assert_finds(report: &Value, expected: &[(&str, &str)]) {
    let findings = report["findings"].as_array().unwrap();
    for (check, text) in expected {
        let names_it = |found: &Value| found["check"] == *check && found.to_string().contains(text);
        assert!(findings.iter().any(names_it), "no {check} with {text} in {}", report["findings"]);
    }
}
