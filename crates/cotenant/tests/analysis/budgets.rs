use std::fs;
use std::process::Stdio;

use cotenant_testkit::{Flavor, Server};
use serde_json::Value;

use crate::repeat;
use crate::run::{command, error, json, run, snapshot, stdout};

/// A server, a report saved earlier, and a snapshot in which `fast` has grown by a quarter, `slow`
/// by a tenth, `gone` has left and `fresh` has come with a big key.
fn grown() -> (Server, String, String) {
    let server = Server::start(Flavor::Redis8);
    let fill = |tenant: &str, keys| {
        repeat(&server, keys, |i| format!("SETRANGE tenant:{tenant}:{tenant}:{i} 1000 x"))
    };
    ["fast", "slow", "gone"].into_iter().for_each(|tenant| fill(tenant, 100));
    let old = server.dir().join("old.json").to_str().unwrap().to_owned();
    stdout(&["scan", &snapshot(&server), "--save", &old]);
    fill("fast", 125);
    fill("slow", 110);
    repeat(&server, 100, |i| format!("DEL tenant:gone:gone:{i}"));
    server.client().run("SETRANGE tenant:fresh:blob 50000 x");
    let new = snapshot(&server);
    (server, old, new)
}

#[test]
fn diff_flags_what_is_new_or_grew_by_over_a_fifth() {
    let (_server, old, new) = grown();
    let flagged = |extra: &[&str]| {
        let rows = json(&[&["diff", &old, &new], extra].concat());
        let flagged = rows.as_array().unwrap().iter().filter(|row| row["flagged"] == true);
        flagged.map(|row| row["name"].as_str().unwrap().to_owned()).collect::<Vec<_>>()
    };
    assert_eq!(
        flagged(&[]),
        ["fresh", "fast", "tenant:*:blob", "tenant:*:fast:*", "tenant:fresh:blob"]
    );
    assert!(flagged(&["--flag-above", "5%"]).contains(&"slow".into()));
    let table = stdout(&["diff", &old, &new]);
    assert!(table.contains("5 flagged") && table.contains("-100.00"), "{table}");
    assert_eq!(json(&["diff", &new, &new]).as_array().unwrap().len(), 1);
    assert!(
        error(&["diff", &old, &new, "--tenant-rule", "<id>:"]).contains("different tenant rules")
    );
}

#[test]
fn a_saved_report_replaces_a_report_but_never_a_snapshot() {
    let (server, old, new) = grown();
    let other = server.dir().join("other.rdb").to_str().unwrap().to_owned();
    fs::copy(&new, &other).unwrap();
    assert!(error(&["scan", "--save", &other, &new]).contains("is a snapshot"));
    assert_eq!(fs::read(&other).unwrap(), fs::read(&new).unwrap());
    stdout(&["scan", "--save", &old, &new]);
}

#[test]
fn the_gate_fails_on_exactly_the_limits_that_are_exceeded() {
    let (server, old, new) = grown();
    let file = server.dir().join("budgets.toml").to_str().unwrap().to_owned();
    let cases = [
        ("[total]\nmax_memory = \"1 MB\"\nmax_keys = 236\nmax_growth = \"0%\"", vec![]),
        (
            "[total]\nmax_keys = 235\nmax_without_ttl = \"99%\"",
            vec!["all keys max_keys", "all keys max_without_ttl"],
        ),
        (
            "[tenants.\"*\"]\nmax_memory = \"100kb\"\n[tenants.fast]\nmax_memory = \"1mb\"",
            vec!["slow max_memory"],
        ),
        (
            "[tenants.\"*\"]\nmax_growth = \"20 %\"\nmax_big_keys = 0",
            vec!["fast max_growth", "fresh max_big_keys"],
        ),
        (
            "[tenants.fast]\nmax_share = \"30%\"\n[tenants.fsat]\nmax_keys = 1",
            vec!["fast max_share", "fsat name"],
        ),
        (
            "[patterns.\"tenant:*:blob\"]\nmax_key_size = \"10KiB\"",
            vec!["tenant:*:blob max_key_size"],
        ),
        ("forbid = [\"big-keys\", \"expiry-storm\"]", vec!["big-keys forbid"]),
    ];
    for (budgets, expected) in cases {
        fs::write(&file, format!("\u{feff}{}", budgets.replace('\n', "\r\n"))).unwrap();
        let output =
            run(&["gate", &new, "--budgets", &file, "--baseline", &old, "--format", "json"]);
        let verdicts: Vec<Value> = serde_json::from_slice(&output.stdout).unwrap();
        let failed = verdicts.iter().filter(|verdict| verdict["passed"] == false);
        let failed: Vec<_> = failed
            .map(|v| format!("{} {}", v["name"].as_str().unwrap(), v["limit"].as_str().unwrap()))
            .collect();
        assert_eq!(failed, expected, "{budgets}");
        assert_eq!(output.status.code(), Some(i32::from(!expected.is_empty())));
    }
    let mut unread =
        command(&["gate", &new, "--budgets", &file]).stdout(Stdio::piped()).spawn().unwrap();
    drop(unread.stdout.take());
    assert_eq!(unread.wait().unwrap().code(), Some(1));
}

#[test]
fn a_budget_file_that_could_be_misread_is_refused() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let cases = [
        ("", "sets no limit"),
        ("[total]\nmax_memroy = \"1gb\"", "did you mean `max_memory`"),
        ("[total]\nmax_memory = \"1,5gb\"", ":2:14: a comma"),
        ("[total]\nmax_share = \"0.2\"", "write it with its sign"),
        ("[total]\nmax_share = 20", "write it with its sign"),
        ("[total]\nmax_growth = \"5%\"", "pass --baseline"),
        ("forbid = [\"no-password\"]", "doctor --fail-on"),
    ];
    for (budgets, expected) in cases {
        fs::write(&file, budgets).unwrap();
        let message = error(&["gate", "unread.rdb", "--budgets", file.path().to_str().unwrap()]);
        assert!(message.contains(expected), "{message}");
    }
}
