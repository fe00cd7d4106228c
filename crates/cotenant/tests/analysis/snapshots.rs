use std::fs::{self, File};
use std::process::{Command, Stdio};

use cotenant_testkit::sample_data::{load, tenants};
use cotenant_testkit::{Cluster, Flavor, Server, eventually};
use serde_json::{Value, json};

use crate::run::{assert_finds, command, error, json, keys, snapshot, stdout};
use crate::{FAULTS, repeat, server_with_faults};

#[test]
fn the_report_names_each_fault_and_its_groups_add_up() {
    let server = server_with_faults(Flavor::Redis8);
    let report = json(&["scan", &snapshot(&server)]);
    assert_finds(&report, &FAULTS);
    assert_eq!(report["keys"], server.client().run("DBSIZE").int());
    assert!(
        report["tenants"]
            .as_array()
            .unwrap()
            .iter()
            .map(|row| row["bytes"].as_u64())
            .rev()
            .is_sorted()
    );
    for groups in ["tenants", "types", "databases", "patterns", "nodes"] {
        let rows = report[groups].as_array().unwrap();
        let sum = |field: &str| rows.iter().map(|row| row[field].as_u64().unwrap()).sum::<u64>();
        assert_eq!(report["keys"], sum("keys"), "{groups}");
        assert!(
            report["bytes"].as_u64().unwrap().abs_diff(sum("bytes")) <= rows.len() as u64,
            "{groups}"
        );
    }
    assert_eq!(report["patterns"].as_array().unwrap().len(), 10);
    let timeline = report["expiry_timeline"]
        .as_array()
        .unwrap()
        .iter()
        .map(|bin| bin["keys"].as_u64().unwrap());
    assert_eq!(
        report["keys"],
        timeline.sum::<u64>() + report["keys_without_ttl"].as_u64().unwrap()
    );
}

#[test]
fn data_without_faults_has_no_warning() {
    let server = Server::start(Flavor::Valkey9);
    load(&mut server.client(), tenants(20_000, false));
    let report = json(&["scan", &snapshot(&server)]);
    let findings = report["findings"].as_array().unwrap();
    assert!(findings.iter().all(|found| found["check"] == "compression"), "{findings:?}");
}

#[test]
fn a_key_row_has_the_documented_fields() {
    let server = Server::start(Flavor::Redis70);
    let mut client = server.client();
    client.ok("SET tenant:acme@3:k value PXAT 4000000000000");
    client.ok("SELECT 2");
    client.call(&[&b"RPUSH"[..], b"\xff\x00", b"a", b"b"]);
    let list_bytes = client.call(&[&b"MEMORY"[..], b"USAGE", b"\xff\x00"]).int();
    let string_bytes = server.client().run("MEMORY USAGE tenant:acme@3:k").int();
    let expected = [
        json!({"db": 0, "key": "tenant:acme@3:k", "type": "string", "elements": 5, "bytes": string_bytes,
               "expires_at_ms": 4_000_000_000_000_u64, "tenant": "acme"}),
        json!({"db": 2, "key_hex": "ff00", "type": "list", "elements": 2, "bytes": list_bytes,
               "expires_at_ms": null, "tenant": null}),
    ];
    assert_eq!(keys(&snapshot(&server)), expected);
}

#[test]
fn big_keys_start_just_above_each_limit_and_the_limits_and_the_rule_can_be_set() {
    let server = Server::start(Flavor::Redis8);
    repeat(&server, 2, |extra| format!("SETRANGE org/{extra}/text {} x", 10_239 + extra));
    repeat(&server, 10_001, |i| format!("RPUSH org/{}/list x", 1 - i % 2));
    repeat(&server, 2, |i| format!("HSET org/1/hash f{i} {}", "x".repeat(600_000)));
    let file = snapshot(&server);
    let report = json(&["scan", &file, "--tenant-rule", "x:<id>", "--tenant-rule", "org/<id>/"]);
    let big = report["biggest_keys"].as_array().unwrap();
    assert!(
        big.len() == 3 && big.iter().all(|key| key["tenant"] == "1" && key["remedy"] != ""),
        "{big:?}"
    );
    let lenient = ["--big-string", "1MB", "--big-elements", "9000", "--big-collection", "1 GiB"];
    assert_eq!(json(&[&["scan", &file][..], &lenient].concat())["big_keys"], 0);
}

#[test]
fn cold_data_and_the_saving_from_compression_are_sized() {
    let server = Server::start_with(Flavor::Redis8, &["--maxmemory-policy", "allkeys-lru"]);
    let (mut client, mut random) = (server.client(), cotenant_testkit::sample_data::Seeded(1));
    for id in 0..300 {
        let noise: Vec<u8> = (0..4000).map(|_| random.below(256) as u8).collect();
        client.call(&[b"SET", format!("noise:{id}").as_bytes(), &noise]);
        client.call(&["SET", &format!("text:{id}"), &"ab".repeat(2000)]);
    }
    let dump = client.run("DUMP noise:0");
    client.call(&[&b"RESTORE"[..], b"old", b"0", dump.bytes(), b"IDLETIME", b"700000"]);
    let report = json(&["scan", &snapshot(&server)]);
    assert!((1_150_000..1_200_000).contains(&report["compressible_bytes"].as_u64().unwrap()));
    assert!((4000..4200).contains(&report["cold_bytes"].as_u64().unwrap()));
    assert_eq!(
        (&report["idle"][1]["name"], &report["idle"][1]["keys"]),
        (&json!("under 30 days"), &json!(1))
    );
}

#[test]
fn stdin_gzip_and_a_saved_report_give_the_same_report() {
    let server = server_with_faults(Flavor::Redis62);
    let file = snapshot(&server);
    let (saved, zipped) = (format!("{file}.json"), format!("{file}.gz"));
    let findings = json(&["scan", &file, "--save", &saved])["findings"].take();
    assert!(Command::new("gzip").args(["-1", "-k", &file]).status().unwrap().success());
    let piped = command(&["scan", "-", "--format", "json"])
        .stdin(File::open(&zipped).unwrap())
        .output()
        .unwrap();
    assert_eq!(serde_json::from_slice::<Value>(&piped.stdout).unwrap()["findings"], findings);
    let text = fs::read_to_string(&saved).unwrap();
    fs::write(&saved, format!("\u{feff}{}", text.replace('\n', "\r\n"))).unwrap();
    assert_eq!(stdout(&["scan", &saved]), stdout(&["scan", &file]));
    fs::write(&saved, text.replacen("\"format_version\": 1", "\"format_version\": 2", 1)).unwrap();
    assert!(error(&["scan", &saved]).contains("format version 2"));
}

#[test]
fn a_bad_file_gives_its_offset_and_no_report() {
    let server = server_with_faults(Flavor::Redis70);
    let file = snapshot(&server);
    let (mut bytes, bad, saved) =
        (fs::read(&file).unwrap(), format!("{file}.bad"), format!("{file}.json"));
    fs::write(&bad, &bytes[..1_000_000]).unwrap();
    let message = error(&["scan", &file, &bad, "--save", &saved]);
    assert!(message.contains("dump.rdb.bad: at byte 1000000: the file is truncated"), "{message}");
    assert!(!fs::exists(&saved).unwrap());
    let listed = command(&["scan", &bad, "--keys", "--format", "json"]).output().unwrap();
    assert!(!listed.status.success() && serde_json::from_slice::<Value>(&listed.stdout).is_err());
    *bytes.last_mut().unwrap() ^= 1;
    fs::write(&bad, &bytes).unwrap();
    assert!(error(&["scan", &bad]).contains("checksum"));
    assert!(error(&["scan", "missing.rdb"]).contains("missing.rdb: No such file"));
    assert!(error(&["scan", &file, "--save", &file]).contains("is a source"));
}

#[test]
fn a_closed_pipe_ends_a_listing_quietly() {
    let server = server_with_faults(Flavor::Redis8);
    let mut scan = command(&["scan", &snapshot(&server), "--keys", "--format", "jsonl"]);
    let mut scan = scan.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    drop(scan.stdout.take());
    let output = scan.wait_with_output().unwrap();
    assert!(output.status.success() && output.stderr.is_empty(), "{output:?}");
}

#[test]
fn an_aof_says_what_its_base_leaves_out() {
    let server =
        Server::start_with(Flavor::Valkey9, &["--appendonly", "yes", "--appendfsync", "always"]);
    let mut client = server.client();
    client.ok("SET early 1");
    client.run("BGREWRITEAOF");
    eventually("the rewrite ends", || client.info("aof_rewrite_in_progress").unwrap() == "0");
    client.ok("SET late 1");
    let report = json(&["scan", server.dir().join("appendonlydir").to_str().unwrap()]);
    assert!(
        report["keys"] == 1 && report["notes"][0].as_str().unwrap().contains("are not counted")
    );
}

#[test]
fn a_clusters_snapshots_show_skew_by_node_slot_and_tag_and_none_counts_twice() {
    let mut cluster = Cluster::start(Flavor::Redis8, 3, &[]);
    cluster.add_replica(0);
    let name = |i| if i < 600 { format!("{{hot}}:{i}") } else { format!("k{i}") };
    cluster.load((0..900).map(|i| vec!["SET".into(), name(i), "x".repeat(4000)]));
    let files: Vec<String> = cluster.nodes.iter().map(snapshot).collect();
    let report = json(&["scan", &files[0], &files[1], &files[2]]);
    assert_finds(&report, &[("memory-skew", &files[1]), ("hash-tag", "{hot} puts 600 keys")]);
    let slot = cluster.nodes[0].client().run("CLUSTER KEYSLOT hot").int();
    assert_eq!([&report["keys"], &report["heaviest_slots"][0]["slot"]], [900, slot]);
    for twin in [0, 3] {
        assert!(error(&["scan", &files[0], &files[twin]]).contains("would count twice"));
    }
}

#[test]
fn absurd_times_databases_and_names_are_only_counted() {
    let mut bytes = b"REDIS0009".to_vec();
    for (db, expiry) in (0..5000_u32).zip([i64::MAX, i64::MIN, -1, 0].into_iter().cycle()) {
        bytes.extend(
            [&[0xfe, 0x80][..], &(u32::MAX - db).to_be_bytes(), &[0xfc], &expiry.to_le_bytes()]
                .concat(),
        );
        bytes.extend(b"\xf8\x81\xff\xff\xff\xff\xff\xff\xff\xff\x00\x0atenant:{\xff}\x01v");
    }
    bytes.extend(b"\xff\0\0\0\0\0\0\0\0");
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, bytes).unwrap();
    let path = file.path().to_str().unwrap();
    assert!(
        stdout(&["scan", path, "--format", "html", "--big-string", "0"])
            .contains("5,000 keys of 1 tenant")
    );
}

#[test]
fn one_cluster_nodes_snapshot_costs_what_that_node_uses() {
    for flavor in Flavor::ALL {
        let cluster = Cluster::start(flavor, 2, &[]);
        let mut client = cluster.nodes[0].client();
        let mut used = || {
            let mut field = |name| client.info(name).unwrap().parse::<f64>().unwrap();
            field("used_memory") - field("mem_clients_normal")
        };
        let empty = used();
        cluster.load(tenants(50_000, false));
        let bytes = json(&["scan", &snapshot(&cluster.nodes[0])])["bytes"].as_f64().unwrap();
        // The server frees its old tables in the background.
        let what = format!("{flavor:?} uses about {bytes} bytes, not {}", used() - empty);
        eventually(&what, || (bytes / (used() - empty) - 1.0).abs() < 0.05);
        println!("{what}");
    }
}
