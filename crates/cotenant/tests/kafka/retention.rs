use std::collections::BTreeMap;

use cotenant_kafka::client::{Commit, Group, Position};

use crate::support::*;

fn route(kafka: &Kafka, name: &str) -> Cotenant {
    kafka.reader("route", name).args(&format!("--to {name}.{{tenant}} -X session.timeout.ms=3000"))
}

/// Whether every record that is in the source and waits has a copy in the spill topic.
fn is_all_spilled(kafka: &Kafka, name: &str, load: &Load) -> bool {
    let mut copies = Received::default();
    for stored in kafka.read(&format!("cotenant.{name}.{name}.spill")).iter() {
        let chunk = cotenant_kafka::engine::Chunk::decode(stored).unwrap();
        if chunk.tenant == "stuck".parse().ok() {
            copies.add_all("stuck", &chunk.records);
        }
    }
    copies.has_all(load, "stuck")
        && kafka.lag(name).keys().eq(["stuck"])
        && kafka.lag(name)["stuck"].spilled
}

fn release(kafka: &Kafka, name: &str, load: &Load) {
    kafka.create(&format!("{name}.stuck"), 2, "");
    route(kafka, name).run_until_idle();
    assert!(Received::routed(kafka, name, load).has_all(load, ""));
}

#[test]
fn a_short_retention_loses_no_parked_record_even_across_a_crash() {
    let kafka = Kafka::shared();
    let mut load = Load::new(&kafka, "brief", 2, "retention.ms=20000 segment.ms=1000");
    kafka.create("brief.fine", 1, "");
    let mut running = route(&kafka, "brief").start();
    running.until_logged("reading brief");
    for _ in 0..5 {
        load.send(&kafka, &["fine", "stuck", "stuck"], 3000);
        std::thread::sleep(std::time::Duration::from_millis(500));
    }
    running.until("retention has taken everything", || {
        kafka.offsets("brief", Position::Start) == kafka.offsets("brief", Position::End)
    });
    load.send(&kafka, &["fine", "stuck"], 100);
    drop(running);
    release(&kafka, "brief", &load);
    let spill = "cotenant.brief.brief.spill";
    assert_eq!(kafka.offsets(spill, Position::Start), kafka.offsets(spill, Position::End));
}

#[test]
fn compaction_and_a_size_limit_take_no_parked_record() {
    let compacted = "cleanup.policy=compact min.cleanable.dirty.ratio=0.01";
    for (name, config) in [("compacted", compacted), ("sized", "retention.bytes=1")] {
        let kafka = Kafka::shared();
        let mut load = Load::new(&kafka, name, 1, config);
        kafka.create(&format!("{name}.fine"), 1, "");
        load.send(&kafka, &["fine", "stuck"], 2000);
        let mut running = route(&kafka, name).start();
        running.until("the backlog is copied", || is_all_spilled(&kafka, name, &load));

        // Only now does the broker close a segment, which lets it remove records.
        kafka.alter(name, "segment.ms=100");
        running.until("the source has lost records", || {
            load.send(&kafka, &["fine"], 1);
            until("it is routed", || Received::routed(&kafka, name, &load).has_all(&load, "fine"));
            kafka.read(name).iter().filter(|&record| tenant_of(record) == "stuck").count() < 1000
        });
        running.stop();
        release(&kafka, name, &load);
    }
}

#[test]
fn spilled_records_outlive_the_loss_of_the_checkpoint_or_of_the_whole_offset() {
    // A broker answers -1 for an offset that has expired.
    for (name, offset) in [("salvage", None), ("expired", Some(-1))] {
        let kafka = Kafka::shared();
        let mut load = Load::new(&kafka, name, 1, "retention.bytes=1");
        kafka.create(&format!("{name}.fine"), 1, "");
        load.send(&kafka, &["fine", "stuck"], 1000);
        let mut running = route(&kafka, name).start();
        running.until("the backlog is copied", || is_all_spilled(&kafka, name, &load));
        running.stop();
        kafka.wait(kafka.cluster.delete_records(name, 0, 900)).unwrap();
        let mut bare =
            Commit { metadata: String::new(), ..kafka.committed(name, name)[&0].clone() };
        bare.offset = offset.unwrap_or(bare.offset);
        kafka
            .wait(Group::new(&kafka.cluster, name, name).reset(&BTreeMap::from([(0, bare)])))
            .unwrap();
        assert_eq!(kafka.committed(name, name).is_empty(), offset.is_some());

        kafka.create(&format!("{name}.stuck"), 1, "");
        route(&kafka, name).args("--until-idle").fails_with("retention deleted offsets 1 to 899");
        assert!(Received::routed(&kafka, name, &load).has_all(&load, ""));
    }
}

#[test]
fn when_records_are_deleted_all_the_same_their_tenant_stops_and_the_range_is_reported() {
    let kafka = Kafka::shared();
    let mut load = Load::new(&kafka, "lost", 1, "");
    kafka.create("lost.fine", 1, "");
    load.send(&kafka, &["fine", "stuck"], 100);
    let mut running = route(&kafka, "lost").start();
    running.until("one tenant is left", || kafka.lag("lost").keys().eq(["stuck"]));
    running.stop();
    kafka.wait(kafka.cluster.delete_records("lost", 0, 60)).unwrap();
    kafka.create("lost.stuck", 1, "");
    load.send(&kafka, &["fine"], 10);

    let until_idle = route(&kafka, "lost").args("--until-idle");
    until_idle.fails_with("tenant stuck is stopped: its records in offsets 1 to 59");
    until_idle.fails_with("--accept-loss");
    assert!(Received::routed(&kafka, "lost", &load).has_all(&load, "fine"));
    let lag = &kafka.lag("lost")["stuck"];
    assert_eq!((lag.state, lag.lost_offsets, kafka.read("lost.stuck").len()), ("stopped", 59, 0));

    until_idle.args("--accept-loss stuck").run();
    assert_eq!(kafka.read("lost.stuck").len(), 20);
}

#[test]
fn a_source_that_is_made_anew_is_not_read_from_the_old_offset() {
    let kafka = Kafka::shared();
    let mut load = Load::new(&kafka, "anew", 1, "");
    load.send(&kafka, &["a"], 10);
    kafka.create("anew.a", 1, "");
    let mut running = route(&kafka, "anew").start();
    running.until("all is routed", || kafka.read("anew.a").len() == 10);
    kafka.wait(kafka.cluster.delete_topic("anew")).unwrap();
    until("it is gone", || !kafka.has("anew"));
    Load::new(&kafka, "anew", 1, "").send(&kafka, &["a"], 30);
    assert!(!running.wait().success());
    assert!(running.log().contains("anew"), "{}", running.log());
    assert_eq!(kafka.read("anew.a").len(), 10);
}

#[test]
fn a_side_topic_keeps_its_records_for_good_unless_it_has_a_retention_of_its_own() {
    let kafka = Kafka::shared();
    for (name, config, age) in [("unset", "", None), ("chosen", "retention.ms=60000", Some(60))] {
        let aside = format!("{name}-aside");
        Load::new(&kafka, name, 1, "").send(&kafka, &["no.tenant"], 1);
        kafka.create(&aside, 1, config);
        route(&kafka, name).args(&format!("--quarantine-topic {aside}")).run_until_idle();
        until("it has the retention", || {
            let kept = kafka.wait(cotenant_kafka::Retention::of(&kafka.cluster, &aside)).unwrap();
            kept.age.map(|it| it.as_secs()) == age
        });
    }
}
