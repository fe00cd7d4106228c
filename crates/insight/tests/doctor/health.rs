use cotenant_insight::doctor::diagnose;
use cotenant_insight::{Check, Severity};
use cotenant_testkit::{Cluster, Flavor, Sentinels, Server, eventually};

use crate::clinic::{Patient, Traffic, repeat, start};

/// On a loaded test machine any command can take long.
const CALM: [&str; 4] = ["--slowlog-log-slower-than", "30000000", "--maxmemory", "1gb"];

fn warnings(patient: &Patient) -> Vec<Check> {
    let mut facts = patient.facts();
    // On a loaded machine the fork for a replica's first sync can take long too.
    for node in &mut facts.nodes {
        node.info.0.insert("latest_fork_usec".into(), "40000".into());
    }
    let findings = diagnose(&facts, &patient.options).findings.into_iter();
    findings.filter(|found| found.severity > Severity::Notice).map(|found| found.check).collect()
}

#[test]
fn a_healthy_server_gets_no_warning() {
    for flavor in Flavor::ALL {
        let server = Server::start_with(flavor, &CALM);
        repeat(&server, 5000, |i| format!("SET tenant:t{}:page:{i} text EX {}", i % 20, 9000 + i));
        let _traffic =
            Traffic::start(&server, (0..500).map(|i| format!("GET tenant:t{}:page:{i}", i % 20)));
        let is_old = matches!(flavor, Flavor::Redis62 | Flavor::Redis70);
        assert_eq!(
            warnings(&Patient::new(&server)),
            Vec::from_iter(is_old.then_some(Check::LuaFlaws))
        );
    }
}

#[test]
fn a_healthy_cluster_and_a_healthy_sentinel_group_get_no_warning() {
    let mut cluster = Cluster::start(Flavor::Valkey9, 3, &CALM);
    cluster.add_replica(0);
    cluster.load((0..3000).map(|i| vec!["SET".into(), format!("k{i}"), "v".into()]));
    let primary = Server::start_with(Flavor::Redis8, &CALM);
    let _replica = primary.start_replica(&CALM);
    let sentinels = Sentinels::start(&primary, 3, 2);
    for (seed, nodes) in [(&cluster.nodes[3], 4), (&sentinels.nodes[0], 2)] {
        let mut patient = Patient::new(seed);
        // The chatter of replicas and Sentinels is a high rate in a very short watch.
        patient.options.watch *= 10;
        assert_eq!((warnings(&patient), patient.facts().nodes.len()), (vec![], nodes));
    }
}

#[test]
fn no_hotkeys_session_is_started_unless_asked_for() {
    let (server, patient) = start(&[]);
    let _traffic = Traffic::start(&server, ["GET k".into()]);
    eventually("the server is busy, and the doctor names the flag", || {
        server.client().info("instantaneous_ops_per_sec").is_some_and(|rate| rate.len() > 2)
            && patient.facts().unchecked.iter().any(|gap| gap.reason.contains("--track-hot-keys"))
    });
    assert_eq!(server.client().info("cmdstat_hotkeys|start"), None);
}

#[test]
fn the_doctor_changes_nothing() {
    let (server, mut patient) = start(&[]);
    patient.options.track_hot_keys = true;
    repeat(&server, 100, |i| format!("SET k{i} v"));
    let traffic = Traffic::start(&server, ["GET k1".into()]);
    let state =
        || ["CONFIG GET *", "ACL LIST", "HOTKEYS GET"].map(|line| server.client().run(line));
    let before = (state(), server.client().info("rdb_changes_since_last_save"));
    patient.shows(Check::HotKey, Severity::Warning, "HOTKEYS");
    drop(traffic);
    assert_eq!(before, (state(), server.client().info("rdb_changes_since_last_save")));
}

#[test]
fn refused_commands_are_listed_with_the_checks_that_they_cost() {
    let hidden = ["CONFIG", "SLOWLOG", "LATENCY", "ACL", "MEMORY", "CLIENT", "COMMAND", "TIME"];
    let args: Vec<&str> = hidden.iter().flat_map(|name| ["--rename-command", name, ""]).collect();
    let (server, patient) = start(&args);
    server.client().ok("SET k v");
    let diagnosis = diagnose(&patient.facts(), &patient.options);
    let lost = [
        ("CONFIG GET", Check::Keepalive),
        ("SLOWLOG", Check::SlowCommands),
        ("LATENCY", Check::LatencyEvents),
        ("ACL", Check::LeakyAcl),
        ("MEMORY USAGE", Check::BigKeys),
    ];
    for (command, check) in lost {
        let gap = diagnosis.unchecked.iter().find(|gap| gap.reason.contains(command));
        assert!(
            gap.is_some_and(|gap| gap.checks.contains(&check)),
            "{command}: {:#?}",
            diagnosis.unchecked
        );
    }
    assert!(diagnosis.findings.iter().any(|found| found.check == Check::MemoryLimit));
}
