use cotenant_kafka::record::{Content, Header, Record};

use crate::support::*;

fn java(kafka: &Kafka, arguments: &str) -> Java {
    Java::start("tests/kafka/JavaClient.java", &format!("{} {arguments}", kafka.address))
}

pub fn header<'a>(record: Record<'a>, name: &str) -> &'a str {
    let last = record.headers().filter(|header| header.name == name.as_bytes()).last();
    str::from_utf8(last.unwrap().value.unwrap()).unwrap()
}

#[test]
fn java_reads_back_what_java_wrote_in_the_same_partitions_in_every_codec() {
    let kafka = Kafka::shared();
    kafka.create("same", 5, "");
    java(&kafka, "write same").finish();
    kafka.settle("same");
    let mut topics = String::from("same");
    for codec in ["none", "gzip", "snappy", "lz4", "zstd"] {
        let route = format!(
            "route --from same --group same-{codec} --tenant header:tenant --to same-{codec}.{{tenant}}"
        );
        let exactly_once = if codec == "lz4" { "--exactly-once" } else { "" };
        let options =
            format!("--create-topics --partitions 5 -X compression.type={codec} {exactly_once}");
        kafka.cotenant(&route).args(&options).run_until_idle();
        topics += &format!(" same-{codec}.a");
    }
    kafka.settle("same-");
    let printed = java(&kafka, &format!("print {topics}")).finish();
    let (source, copies) = printed.split_once('\n').unwrap();
    assert_eq!(source.matches('@').count(), 5 * 2 * 60);
    assert_eq!(copies.lines().count(), 5);
    for (copy, topic) in copies.lines().zip(topics.split(' ').skip(1)) {
        let same = copy.split('@').zip(source.split('@')).take_while(|(a, b)| a == b).count();
        let records = copy.matches('@').count();
        assert!(copy == source, "{topic} has {records} records, and differs from number {same} on");
    }
}

#[test]
fn a_missing_or_failing_destination_parks_only_its_tenant() {
    for (name, mode) in [("parks", ""), ("parks-once", "--exactly-once")] {
        let kafka = Kafka::shared();
        let mut load = Load::new(&kafka, name, 2, "");
        kafka.create(&format!("{name}.fine"), 3, "");
        kafka.create(&format!("{name}.picky"), 3, "max.message.bytes=2000");
        let tenants = ["fine", "missing", "picky"];
        load.send(&kafka, &tenants, 300);
        load.value_bytes = 3000;
        load.send(&kafka, &tenants, 3);
        load.value_bytes = 40;
        load.send(&kafka, &tenants, 3000);

        let route = kafka.reader("route", name).args(&format!("--to {name}.{{tenant}} {mode}"));
        let mut running = route.start();
        running.until("two tenants are parked", || {
            let lag = kafka.lag(name);
            lag.keys().eq(["missing", "picky"]) && lag.values().all(|lag| lag.state == "failing")
        });
        load.send(&kafka, &tenants, 300);
        running.until("the third flows", || {
            Received::routed(&kafka, name, &load).has_all(&load, "fine")
        });
        assert!(running.log().contains("--create-topics"));
        running.stop();

        let rows = kafka.cotenant(&format!("lag --from {name} --group {name}")).rows();
        assert_eq!(
            (&rows[0]["tenant"], &rows[0]["backlog"]),
            (&"missing".into(), &load.sent["missing"].into())
        );
        assert!(rows[0]["retention_left_seconds"].as_f64().unwrap() > 6.0 * 86_400.0);

        kafka.create(&format!("{name}.missing"), 2, "");
        kafka.alter(&format!("{name}.picky"), "max.message.bytes=100000");
        route.run_until_idle();
        kafka.settle(&format!("{name}."));
        let received = Received::routed(&kafka, name, &load);
        assert!(received.has_all(&load, ""));
        assert!(mode.is_empty() || received.repeats == 0);
        assert!(kafka.lag(name).is_empty());
    }
}

#[test]
fn records_without_a_valid_tenant_go_to_quarantine_with_the_reason() {
    let kafka = Kafka::shared();
    kafka.create("odd.in", 1, "");
    let send = |ids: &[&str]| {
        let headers: Vec<_> = ids.iter().map(|id| Header::new("tenant", id)).collect();
        kafka
            .write_one("odd.in", Content { key: Some(b"\xff"), value: None, headers: &headers })
            .unwrap();
    };
    let route =
        kafka.reader("route", "odd.in").args("--to odd.{tenant} --create-topics --max-topics 2");
    send(&["first"]);
    route.run_until_idle();
    let cases: [(&[&str], &str); 6] = [
        (&[], "missing-tenant"),
        (&["a.b"], "invalid-tenant"),
        (&[""], "invalid-tenant"),
        (&["first", "second"], "ambiguous-tenant"),
        (&["in"], "reserved-topic"),
        (&["second"], "topic-limit"),
    ];
    cases.iter().for_each(|(ids, _)| send(ids));
    send(&["first"]);
    route.args("--quarantine-topic odd-ones").run_until_idle();

    let quarantined = kafka.read("odd-ones");
    assert_eq!((quarantined.len(), kafka.read("odd.first").len()), (cases.len(), 2));
    for record in quarantined.iter() {
        let (ids, reason) = cases[header(record, "cotenant-offset").parse::<usize>().unwrap() - 1];
        assert_eq!(
            (header(record, "cotenant-reason"), header(record, "cotenant-topic")),
            (reason, "odd.in")
        );
        assert_eq!((record.key(), record.value()), (Some(&b"\xff"[..]), None));
        assert_eq!(record.headers().filter(|header| header.name == b"tenant").count(), ids.len());
    }
    assert!(!kafka.has("odd.second"));
}

#[test]
fn small_tenants_share_a_topic_and_undeclared_ones_get_none() {
    let kafka = Kafka::shared();
    let mut load = Load::new(&kafka, "tiers", 2, "");
    load.send(&kafka, &["big", "small1", "small2", "stranger"], 400);
    let config = ConfigFile::new(&format!(
        r#"
        [kafka]
        brokers = ["{}"]
        from = "tiers"
        group = "tiers"
        tenant = "key-prefix:/"
        until_idle = true
        client = {{ session.timeout.ms = 20000 }}
        route = {{ to = "tiers.{{tenant}}", create_topics = true }}
        [tiers.free.kafka]
        route_to = "tiers-small"
        [tenants]
        big = {{}}
        small1.tier = "free"
        small2.tier = "free"
        "#,
        kafka.address
    ));
    Cotenant::new("route").config(&config.path).run();
    let shared = kafka.read("tiers-small");
    assert!(
        shared.len() == 200 && shared.iter().all(|record| tenant_of(record).starts_with("small"))
    );
    assert!(Received::routed(&kafka, "tiers", &load).has_all(&load, "big"));
    let quarantined = kafka.read("cotenant.tiers.tiers.quarantine");
    assert_eq!(
        quarantined
            .iter()
            .filter(|&record| header(record, "cotenant-reason") == "unknown-tenant")
            .count(),
        100
    );
    assert!(!kafka.has("tiers.stranger"));
}

#[test]
fn two_instances_are_idle_together_though_one_has_no_partition_and_new_partitions_are_read() {
    let kafka = Kafka::shared();
    let mut load = Load::new(&kafka, "idle", 1, "");
    load.send(&kafka, &["a"], 50);
    let route = kafka.reader("route", "idle").args("--to idle.{tenant}");
    let mut both = [(); 2].map(|()| route.clone().args("--until-idle").start());
    until("one has no partition", || both.iter().any(|one| one.log().contains("partitions []")));
    assert!(both.iter_mut().all(|one| !one.process.has_exited()));
    kafka.create("idle.a", 1, "");
    assert!(both.iter_mut().all(|one| one.wait().success()));
    assert!(Received::routed(&kafka, "idle", &load).has_all(&load, ""));

    let mut running = route.start();
    running.until_logged("partitions [0]");
    kafka.create("idle", 2, "");
    running.until_logged("partitions [0, 1]");
}

#[test]
fn an_ordinary_consumer_can_share_the_group_and_take_over_without_loss() {
    let kafka = Kafka::shared();
    let mut load = Load::new(&kafka, "takeover", 2, "");
    kafka.create("takeover.fine", 1, "");
    load.send(&kafka, &["fine"], 100);
    load.send(&kafka, &["fine", "stuck"], 200);
    let mut running = kafka.reader("route", "takeover").args("--to takeover.{tenant}").start();
    running.until("only one tenant is left", || kafka.lag("takeover").keys().eq(["stuck"]));

    let consumer = java(&kafka, "join takeover");
    running.until("the consumer has a partition", || !consumer.output().is_empty());
    running.stop();
    until("it has all that was not routed", || {
        let mut received = Received::routed(&kafka, "takeover", &load);
        for (key, value) in consumer.output().lines().map(|line| line.split_once(' ').unwrap()) {
            received.add(key.split('/').next().unwrap(), key, value);
        }
        received.has_all(&load, "")
    });
}
