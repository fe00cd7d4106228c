use std::process::Command;

use cotenant_testkit::sample_data::{every_type, load};
use cotenant_testkit::{Cluster, Flavor, Sentinels, Server, free_port};
use serde_json::Value;

use crate::run::{assert_finds, command, error, json, keys, snapshot};
use crate::{FAULTS, repeat, server_with_faults};

fn was_scanned(server: &Server) -> bool {
    server.client().info("cmdstat_scan").is_some()
}

#[test]
fn a_live_scan_finds_what_the_snapshot_shows() {
    for flavor in Flavor::ALL {
        let server = server_with_faults(flavor);
        let (live, saved) =
            (json(&["scan", &server.url(), "--duty", "100%"]), json(&["scan", &snapshot(&server)]));
        assert_finds(&live, &FAULTS);
        for field in ["keys", "keys_without_ttl", "big_keys"] {
            assert_eq!(live[field], saved[field], "{flavor:?} {field}");
        }
        let ratio = live["bytes"].as_f64().unwrap() / saved["bytes"].as_f64().unwrap();
        assert!((0.95..1.05).contains(&ratio), "{flavor:?}: {ratio}");
    }
}

#[test]
fn live_rows_match_the_snapshots_for_every_type() {
    for flavor in Flavor::ALL {
        let server = Server::start(flavor);
        load(&mut server.client(), every_type(flavor));
        let rows = |source: &str| {
            let row = |key: &Value| {
                // Redis 6.2 tells only the time left, which takes a moment to arrive.
                let expiry = key["expires_at_ms"]
                    .as_i64()
                    .map(|ms| if flavor == Flavor::Redis62 { 0 } else { ms });
                let elements =
                    if key["type"] == "vectorset" { &Value::Null } else { &key["elements"] };
                format!("{} {} {} {elements} {:?}", key["db"], key["key"], key["type"], expiry)
            };
            keys(source).iter().map(row).collect::<std::collections::BTreeSet<_>>()
        };
        assert_eq!(rows(&server.url()), rows(&snapshot(&server)), "{flavor:?}");
    }
}

#[test]
fn no_command_of_a_scan_visits_a_whole_big_key() {
    let server = Server::start_with(
        Flavor::Redis70,
        &["--slowlog-log-slower-than", "0", "--slowlog-max-len", "99999"],
    );
    repeat(&server, 30_000, |i| format!("HSET hash f{i} v"));
    repeat(&server, 1, |_| "SETRANGE text 9000000 x".into());
    server.client().ok("SLOWLOG RESET");
    json(&["scan", &server.url()]);
    let log = server.client().run("SLOWLOG GET -1");
    assert!(log.items().len() > 20);
    for entry in log.items() {
        let words: Vec<String> = entry.items()[3].items().iter().map(|word| word.text()).collect();
        let bound = || words.last().unwrap().parse::<u64>().unwrap();
        match &words[0][..] {
            "MEMORY" | "SCAN" | "HSCAN" => assert!((1..=5000).contains(&bound()), "{words:?}"),
            "GETRANGE" => assert!(bound() < 16 << 10),
            "INFO" | "CLIENT" | "TIME" | "OBJECT" | "TYPE" | "PEXPIRETIME" | "HLEN" | "STRLEN"
            | "SLOWLOG" | "PING" => {}
            other => panic!("a scan ran {other}"),
        }
    }
}

#[test]
fn a_scan_leaves_the_eviction_order_alone() {
    for flavor in Flavor::ALL {
        let server = Server::start_with(flavor, &["--maxmemory-policy", "allkeys-lru"]);
        let mut client = server.client();
        client.ok("SET k value");
        let dump = client.run("DUMP k");
        client.call(&[&b"RESTORE"[..], b"k", b"0", dump.bytes(), b"REPLACE", b"IDLETIME", b"5000"]);
        let has_no_touch = matches!(flavor, Flavor::Redis8 | Flavor::Valkey9);
        assert_eq!(keys(&server.url())[0]["elements"] == 5, has_no_touch);
        assert!(client.run("OBJECT IDLETIME k").int() >= 5000, "{flavor:?}");
    }
}

#[test]
fn a_replica_is_read_in_place_of_its_primary_also_through_a_sentinel() {
    let primary = Server::start(Flavor::Redis8);
    repeat(&primary, 50, |i| format!("SET k{i} v"));
    let mut replica = primary.start_replica(&[]);
    let sentinels = Sentinels::start(&primary, 1, 1);
    let sentinel = sentinels.nodes[0].url();
    for url in [primary.url(), sentinel.clone(), format!("{sentinel}?master=main")] {
        assert_eq!(json(&["scan", &url])["keys"], 50);
    }
    assert!(was_scanned(&replica) && !was_scanned(&primary));
    assert!(error(&["scan", &format!("{sentinel}?master=other")]).contains("watches [main]"));
    assert!(json(&["scan", &sentinel, "--primaries"])["keys"] == 50 && was_scanned(&primary));
    replica.process().kill();
    assert_eq!(json(&["scan", &sentinel])["keys"], 50);
}

#[test]
fn a_replica_that_is_cut_off_does_not_pass_for_the_whole() {
    let replica = Server::start(Flavor::Redis8);
    replica.client().ok(&format!("REPLICAOF 127.0.0.1 {}", free_port()));
    assert!(json(&["scan", &replica.url()])["notes"].to_string().contains("cut off"));
}

#[test]
fn a_cluster_is_read_whole_from_one_node_or_not_at_all() {
    for flavor in [Flavor::Redis62, Flavor::Valkey9] {
        let mut cluster = Cluster::start(flavor, 3, &[]);
        cluster.load((0..500).map(|i| vec!["SET".into(), format!("tenant:a:{i}"), "v".into()]));
        cluster.add_replica(1);
        let report = json(&["scan", &cluster.nodes[3].url()]);
        assert!(report["keys"] == 500 && report["nodes"].as_array().unwrap().len() == 3);
        assert_eq!(
            cluster.nodes.iter().map(was_scanned).collect::<Vec<_>>(),
            [true, false, true, true]
        );
        assert!(
            error(&["scan", &cluster.nodes[0].url(), &cluster.nodes[1].url()])
                .contains("count twice")
        );
        cluster.nodes[2].process().kill();
        assert!(error(&["scan", &cluster.nodes[0].url()]).starts_with("error: 127.0.0.1:"));
    }
}

#[test]
fn passwords_work_and_show_nowhere() {
    let server = Server::start_with(Flavor::Redis8, &["--requirepass", "s3cr/t"]);
    let address = format!("127.0.0.1:{}", server.port());
    for verb in ["scan", "doctor"] {
        let output = json(&[verb, &format!("redis://default:s3cr%2Ft@{address}/0")]).to_string();
        assert!(output.contains(&address) && !output.contains("s3cr"));
        assert!(error(&[verb, &server.url()]).contains("needs a password"));
        assert!(
            error(&[verb, &format!("redis://:wrong@{address}")]).contains("refused (WRONGPASS)")
        );
        for start in [
            "redis://:s3cr/t",
            "redis:/:s3cr",
            "redis://u:s3cr#t",
            "http://u:s3cr",
            "u:s3cr",
            "redis://:s3cr",
        ] {
            assert!(
                !error(&[verb, &format!("{start}@127.0.0.1:{}", free_port())]).contains("s3cr"),
                "{start}"
            );
        }
    }
    assert!(
        command(&["scan", &server.url()])
            .env("REDISCLI_AUTH", "s3cr/t")
            .output()
            .unwrap()
            .status
            .success()
    );
    let no_auth =
        Server::start_with(Flavor::Redis8, &["--rename-command", "AUTH", "", "--requirepass", "x"]);
    assert!(
        !error(&["scan", &format!("redis://:s3cr@127.0.0.1:{}", no_auth.port())]).contains("s3cr")
    );
}

#[test]
fn tls_is_verified_and_a_unix_socket_works() {
    let (dir, port) = (tempfile::tempdir().unwrap(), free_port().to_string());
    let [cert, key, socket] =
        ["cert", "key", "socket"].map(|name| dir.path().join(name).to_str().unwrap().to_owned());
    let request = "req -x509 -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256 -subj /CN=test \
        -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE";
    let mut openssl = Command::new(Flavor::Redis8.program("openssl"));
    assert!(
        openssl
            .args(request.split(' '))
            .args(["-keyout", &key, "-out", &cert])
            .output()
            .unwrap()
            .status
            .success()
    );
    let args = [
        "--tls-port",
        &port,
        "--tls-cert-file",
        &cert,
        "--tls-key-file",
        &key,
        "--tls-auth-clients",
        "no",
        "--unixsocket",
        &socket,
    ];
    let server = Server::start_with(Flavor::Redis8, &args);
    server.client().ok("SET k v");
    let url = format!("rediss://127.0.0.1:{port}");
    assert!(error(&["scan", &url]).contains("certificate"));
    let trusted = command(&["scan", &url]).env("SSL_CERT_FILE", &cert).output().unwrap();
    assert!(trusted.stdout.starts_with(b"1 key "), "{trusted:?}");
    assert_eq!(json(&["scan", &format!("unix://{socket}")])["keys"], 1);
}

#[test]
fn a_server_that_turns_clients_away_is_quoted() {
    let server = Server::start(Flavor::Redis8);
    let mut holder = server.client();
    holder.ok("CONFIG SET maxclients 1");
    assert!(error(&["doctor", &server.url()]).contains("max number of clients"));
}

#[test]
fn a_sentinel_may_have_no_password_or_one_of_its_own() {
    let primary = Server::start(Flavor::Redis8);
    let sentinels = Sentinels::start(&primary, 1, 1);
    primary.client().ok("SET k v");
    primary.client().ok("ACL SETUSER reader on >data ~* +@all");
    primary.client().ok("CONFIG SET requirepass unknown");
    let url = format!("redis://reader:data@127.0.0.1:{}", sentinels.nodes[0].port());
    assert_eq!(json(&["scan", &url])["keys"], 1);
    sentinels.nodes[0].client().ok("ACL SETUSER default >watch");
    assert!(error(&["scan", &url]).contains("refused"));
    assert_eq!(json(&["scan", &format!("{url}?sentinel_password=watch")])["keys"], 1);
}
