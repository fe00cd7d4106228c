use cotenant_insight::Check::*;
use cotenant_insight::Severity::*;
use cotenant_testkit::{Flavor, Sentinels, Server};

use crate::clinic::{Patient, Traffic, start};

#[test]
fn a_lone_primary_is_given_a_replica() {
    let ((_server, patient), spare) = (start(&[]), Server::start(Flavor::Redis8));
    let patient = patient.with_env("NEW_HOST", "127.0.0.1").with_env("NEW_PORT", spare.port());
    patient.is_cured_of(NoReplica, Notice, "REPLICAOF");
}

#[test]
fn a_replica_without_the_password_is_cut_off_until_it_has_it() {
    let primary = Server::start_with(
        Flavor::Redis8,
        &["--requirepass", "sesame", "--repl-diskless-sync-delay", "0"],
    );
    let (_replica, patient) = start(&["--replicaof", "127.0.0.1", &primary.port().to_string()]);
    patient.with_env("PRIMARY_PASSWORD", "sesame").is_cured_of(
        ReplicationLag,
        Severe,
        "never been up",
    );
}

#[test]
fn a_stalled_replica_lags_until_it_runs_again() {
    let (primary, mut patient) = start(&[]);
    patient.options.walk = None;
    let mut replica = primary.start_replica(&[]);
    replica.process().freeze();
    primary.client().ok("SET k v");
    patient.shows(ReplicationLag, Warning, &format!("{} is", replica.port()));
    replica.process().thaw();
    patient.is_rid_of(ReplicationLag);
}

#[test]
fn small_replication_buffers_are_sized_by_the_write_rate() {
    let (primary, patient) = start(&["--client-output-buffer-limit", "replica 20mb 0 0"]);
    let _replica = primary.start_replica(&[]);
    let _traffic = Traffic::start(&primary, ["INCR counter".into()]);
    patient.is_cured_of(ReplicationBacklog, Warning, "seconds of writes");
    patient.is_cured_of(OutputBuffers, Warning, "full sync");
}

#[test]
fn a_quorum_that_cannot_be_met_is_made_a_majority() {
    let primary = Server::start(Flavor::Valkey9);
    let sentinels = Sentinels::start(&primary, 3, 4);
    let patient = Patient::new(&sentinels.nodes[0]);
    patient.is_cured_of(SentinelQuorum, Severe, "quorum of 4");
    sentinels.nodes[0].client().ok("SENTINEL SET main quorum 1");
    patient.is_cured_of(SentinelQuorum, Warning, "One Sentinel");
}

#[test]
fn a_dead_sentinel_is_missed_until_it_is_back() {
    let primary = Server::start(Flavor::Redis70);
    let mut sentinels = Sentinels::start(&primary, 3, 2);
    let patient = Patient::new(&sentinels.nodes[0]);
    sentinels.nodes[0].client().ok("SENTINEL SET main down-after-milliseconds 2000");
    sentinels.nodes[2].process().kill();
    patient.shows(SentinelQuorum, Warning, "2 of 3 are up");
    sentinels.nodes[2].restart();
    patient.is_rid_of(SentinelQuorum);
}
