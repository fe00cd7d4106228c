use std::ops::Range;
use std::time::Duration;

use cotenant_insight::Check::*;
use cotenant_insight::Severity::*;
use cotenant_tenancy::slots::slot_of;
use cotenant_testkit::sample_data::{collection, load};
use cotenant_testkit::{Cluster, Flavor, Server};

use crate::clinic::{Patient, Traffic, repeat};

fn start(flavor: Flavor, args: &[&str]) -> (Cluster, Patient) {
    let cluster = Cluster::start(flavor, 3, args);
    let patient = Patient::new(&cluster.nodes[0]);
    (cluster, patient)
}

/// Names that hash into `slots`. Data in few slots keeps the moves short.
fn names_in(slots: Range<u16>, count: usize) -> Vec<String> {
    (0..)
        .map(|i| format!("k{i}"))
        .filter(|name| slots.contains(&slot_of(name.as_bytes())))
        .take(count)
        .collect()
}

fn key_count(cluster: &Cluster) -> i64 {
    cluster.nodes.iter().map(|node| node.client().run("DBSIZE").int()).sum()
}

#[test]
fn skew_from_the_slot_count_goes_with_the_planned_moves() {
    for flavor in Flavor::ALL {
        let cluster = Cluster::start_with_slots(flavor, &[16_000, 16_200, 16_384], &[]);
        let (patient, names) = (Patient::new(&cluster.nodes[1]), names_in(0..40, 400));
        repeat(&cluster.nodes[0], 400, |i| format!("SETRANGE {} 8000 x", names[i as usize]));
        patient.is_cured_of(MemorySkew, Severe, "cause: its slot count, 16,000");
        assert_eq!(key_count(&cluster), 400);
    }
}

#[test]
fn no_slot_is_moved_on_the_word_of_a_scan_that_was_cut_short() {
    let ((cluster, mut patient), names) = (start(Flavor::Redis8, &[]), names_in(0..40, 1000));
    repeat(&cluster.nodes[0], 1000, |i| format!("SETRANGE {} 16000 x", names[i as usize]));
    patient.options.walk.as_mut().unwrap().time_limit = Some(Duration::ZERO);
    let finding = patient.shows(MemorySkew, Severe, "One node");
    assert!(finding.commands.is_empty() && finding.fix.contains("--scan-for"), "{finding:#?}");
}

#[test]
fn skew_from_hash_tags_goes_when_their_slots_are_dealt_out() {
    for flavor in Flavor::ALL {
        let ((cluster, patient), tags) = (start(flavor, &[]), names_in(100..5000, 3));
        repeat(&cluster.nodes[0], 900, |i| {
            format!("SETRANGE {{{}}}:{i} 8000 x", tags[usize::from(i < 500) + usize::from(i < 200)])
        });
        repeat(&cluster.nodes[0], 1, |_| format!("SET {{{}}}:'odd\"$name v", tags[1]));
        patient.is_cured_of(MemorySkew, Severe, &format!("cause: the hash tag {{{}}}", tags[0]));
        assert_eq!(key_count(&cluster), 901);
    }
}

#[test]
fn a_big_key_is_not_moved_and_the_skew_goes_when_it_is_split() {
    let ((cluster, patient), big) = (start(Flavor::Redis8, &[]), &names_in(0..5000, 1)[0]);
    let field = |i| vec![format!("f{i}"), "v".into()];
    load(&mut cluster.nodes[0].client(), collection(format!("HSET {big}"), 110_000, field));
    let finding = patient.shows(MemorySkew, Severe, &format!("cause: the big key {big}"));
    assert!(finding.evidence.iter().any(|line| line.ends_with("too big to move safely")));
    assert!(finding.commands.is_empty() && finding.fix.contains("Split it into 64 hashes"));
    cluster.load(
        (0..64).flat_map(|part| collection(format!("HSET {big}:{part}"), 110_000 / 64, field)),
    );
    cluster.nodes[0].client().run(&format!("UNLINK {big}"));
    patient.is_rid_of(MemorySkew);
}

#[test]
fn load_from_a_hot_key_goes_when_it_is_copied_to_other_slots() {
    let (cluster, mut patient) = start(Flavor::Redis8, &[]);
    patient.options.watch *= 5;
    patient.options.track_hot_keys = true;
    let reads = |node: usize, slots| {
        Traffic::start(&cluster.nodes[node], [format!("GET {}", names_in(slots, 1)[0])])
    };
    let _first = reads(0, 0..5000);
    patient.shows(LoadSkew, Severe, &format!("cause: the hot key {}", names_in(0..5000, 1)[0]));
    let _others = [reads(1, 6000..10_000), reads(2, 11_000..16_000)];
    patient.is_rid_of(LoadSkew);
}

#[test]
fn load_on_many_keys_is_planned_away_by_slot() {
    let ((cluster, mut patient), names) = (start(Flavor::Valkey9, &[]), names_in(0..30, 300));
    patient.options.watch *= 5;
    repeat(&cluster.nodes[0], 300, |i| format!("SET {} v", names[i as usize]));
    let reads = |node: &Server| {
        let keys = node.client().run("KEYS *");
        Traffic::start(node, keys.items().iter().map(|key| format!("GET {}", key.text())))
    };
    let traffic = reads(&cluster.nodes[0]);
    patient.apply(&patient.shows(LoadSkew, Severe, "plan:"));
    drop(traffic);
    assert!(
        cluster.nodes.iter().all(|node| (60..150).contains(&node.client().run("DBSIZE").int()))
    );
    let _traffic: Vec<_> = cluster.nodes.iter().map(reads).collect();
    patient.is_rid_of(LoadSkew);
}

#[test]
fn half_moved_and_dropped_slots_are_mended() {
    for flavor in [Flavor::Redis70, Flavor::Valkey9] {
        let (cluster, patient) = start(flavor, &[]);
        cluster.nodes[0].client().ok(&format!("SET {} v", names_in(7..8, 1)[0]));
        cluster.nodes[1].client().ok(&format!("CLUSTER SETSLOT 7 IMPORTING {}", cluster.id(0)));
        cluster.nodes[0].client().ok(&format!("CLUSTER SETSLOT 7 MIGRATING {}", cluster.id(1)));
        patient.is_cured_of(OpenSlots, Warning, "is migrating slot 7");
        assert_eq!(cluster.nodes[1].client().run("DBSIZE").int(), 1);
        patient.is_cured_of(FullCoverage, Notice, "whole cluster");
        cluster.settle();
        cluster.nodes[2].client().ok("CLUSTER DELSLOTS 16000 16001");
        patient.is_cured_of(UncoveredSlots, Severe, "16000-16001");
    }
}

#[test]
fn a_dead_node_without_slots_is_forgotten() {
    let (mut cluster, patient) = start(Flavor::Redis8, &["--cluster-node-timeout", "3000"]);
    let ghost = cluster.add_node();
    let id = cluster.id(ghost);
    cluster.nodes.pop();
    // Each node declares it dead in its own time, and the fix is for those that have.
    cotenant_testkit::eventually("all have noticed", || {
        cluster
            .nodes
            .iter()
            .all(|node| node.client().run("CLUSTER NODES").text().contains(",fail "))
    });
    patient.is_cured_of(GhostNodes, Warning, &id);
}

#[test]
fn the_slots_of_a_dead_primary_go_to_its_replica() {
    let (mut cluster, patient) = start(
        Flavor::Redis8,
        &["--cluster-node-timeout", "3000", "--cluster-replica-no-failover", "yes"],
    );
    cluster.add_replica(2);
    cluster.nodes[2].process().kill();
    patient.shows(Unreachable, Severe, &cluster.nodes[2].port().to_string());
    patient.is_cured_of(UncoveredSlots, Severe, "promote its replica");
    cluster.nodes[2].restart();
    patient.is_rid_of(Unreachable);
}

#[test]
fn a_shard_is_given_a_replica() {
    let (cluster, spare) = (
        Cluster::start(Flavor::Redis8, 1, &[]),
        Server::start_with(Flavor::Redis8, &["--cluster-enabled", "yes"]),
    );
    let patient = Patient::new(&cluster.nodes[0])
        .with_env("NEW_HOST", "127.0.0.1")
        .with_env("NEW_PORT", spare.port());
    patient.is_cured_of(NoReplica, Notice, "add-node");
}
