//! The cases in the folder that SHARED_DIR names: public snapshots, and a data set with faults.
//! SCALE sizes that data set, where 1 is three million keys.

#[path = "analysis/run.rs"]
mod run;

use std::process::Command;
use std::{env, fs};

use cotenant_testkit::{Flavor, Server, eventually};
use run::{assert_finds, error, json, keys, snapshot};

fn shared(path: &str) -> String {
    format!("{}/{path}", env::var("SHARED_DIR").expect("SHARED_DIR is set"))
}

fn lines(name: &str) -> Vec<String> {
    let text = fs::read_to_string(shared(&format!("data/rdb/{name}"))).unwrap();
    text.lines().filter(|line| !line.starts_with('#')).map(String::from).collect()
}

#[test]
fn public_snapshots_give_the_rows_that_servers_give() {
    let mut rows = Vec::new();
    for file in lines("loadable.txt") {
        for key in keys(&shared(&format!("data/rdb/{file}"))) {
            let name = key["key"]
                .as_str()
                .map_or_else(|| key["key_hex"].as_str().unwrap().into(), hex::encode);
            let (kind, expiry) =
                (key["type"].as_str().unwrap(), key["expires_at_ms"].as_i64().unwrap_or(-1));
            rows.push(format!(
                "{file}\t{}\t{name}\t{kind}\t{}\t{expiry}",
                key["db"], key["elements"]
            ));
        }
    }
    let mut expected = lines("expected.tsv").split_off(1);
    rows.sort();
    expected.sort();
    assert_eq!(rows, expected);
    println!("{} rows agree", rows.len());
}

#[test]
fn snapshots_that_servers_refuse_are_read_if_they_are_sound() {
    for line in lines("unloadable.txt") {
        let [file, _, reason, checked] = line.split('\t').collect::<Vec<_>>()[..] else {
            panic!("{line}")
        };
        let path = shared(&format!("data/rdb/{file}"));
        if let Some(module) = reason.strip_prefix("needs module ") {
            let report = json(&["scan", &path]);
            assert_eq!(format!("accepts, {} keys", report["keys"]), checked, "{file}");
            assert!(report.to_string().contains(&module[..9]), "{file}");
        } else if reason.contains("integrity") {
            assert!(error(&["scan", &path]).contains("damaged"), "{file}");
        } else {
            assert!(!keys(&path).is_empty(), "{file}");
        }
    }
}

#[test]
fn every_planted_fault_is_named_and_the_sizes_are_the_servers() {
    let scale = env::var("SCALE").unwrap_or("0.05".into());
    for flavor in Flavor::ALL {
        let debug: &[&str] =
            if flavor == Flavor::Redis62 { &[] } else { &["--enable-debug-command", "yes"] };
        let server = Server::start_with(flavor, debug);
        let mut client = server.client();
        let used = || server.client().info("used_memory").unwrap().parse::<f64>().unwrap();
        let (empty, port) = (used(), server.port().to_string());
        assert!(
            Command::new("python3")
                .args([&shared("make_snapshot.py"), &port, &scale])
                .status()
                .unwrap()
                .success()
        );
        let file = snapshot(&server);
        // While a server rehashes, it holds an old table beside each new one.
        eventually("the rehashing ends", || {
            !client.run("DEBUG HTSTATS 0").text().contains("rehashing target")
        });
        for (name, source) in [("snapshot", &file), ("live", &server.url())] {
            let report = json(&["scan", source, "--duty", "100%"]);
            assert_eq!(report["tenants"].as_array().unwrap().len(), 200);
            assert_eq!(report["tenants"][0]["name"], "1000");
            let faults = [
                ("expiry-storm", "tenant:1003:cache:*"),
                ("missing-ttl", "tenant:1007:session:*"),
                ("big-keys", "tenant:1001:cart:all"),
                ("uneven-members", ":skew:"),
                ("hash-tag", "{1005}"),
            ];
            assert_finds(&report, &faults);
            let error = report["bytes"].as_f64().unwrap() / (used() - empty) - 1.0;
            println!("{} {name}: total {:+.1}% from used_memory", flavor.name(), 100.0 * error);
            assert!(error.abs() < 0.05);
        }
        let sizes: Vec<(String, f64)> =
            (run::stdout(&["scan", &file, "--keys", "--format", "jsonl"]).lines())
                .map(|line| line.parse::<serde_json::Value>().unwrap())
                .map(|key| (key["key"].as_str().unwrap().into(), key["bytes"].as_f64().unwrap()))
                .collect();
        let usage = client
            .pipeline(sizes.iter().map(|(name, _)| vec!["MEMORY", "USAGE", name, "SAMPLES", "0"]));
        let error = |((_, bytes), usage): (&(String, f64), cotenant_testkit::Value)| {
            (bytes / usage.int() as f64 - 1.0).abs()
        };
        let mut errors: Vec<f64> = sizes.iter().zip(usage).map(error).collect();
        errors.sort_by(f64::total_cmp);
        let [median, p99] = [50, 99].map(|percent| 100.0 * errors[errors.len() * percent / 100]);
        println!("{} keys: median {median:.1}%, p99 {p99:.1}% from MEMORY USAGE", flavor.name());
        assert!(median < 2.0);
    }
}
