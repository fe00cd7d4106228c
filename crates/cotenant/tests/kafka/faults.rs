//! Every kind of pipeline, twice, through kill -9, rebalances, a freeze and a broker restart.

use std::time::Duration;

use cotenant_kafka::Retention;
use cotenant_kafka::client::{NewTopic, Position};
use cotenant_testkit::Broker;

use crate::batch::{envelopes, received};
use crate::support::*;

#[test]
fn nothing_is_lost_key_order_holds_and_exactly_once_repeats_nothing() {
    let mut broker = Broker::start();
    let kafka = Kafka::new(&broker);
    let mut load = Load::new(&kafka, "in", 4, "");
    let tenants = [names("healthy", 6), names("stuck", 1)].concat();
    let destinations = |tenant: &String| {
        ["least", "once"].map(|to| kafka.create(&format!("{to}.{tenant}"), 2, ""))
    };
    tenants[..6].iter().for_each(|tenant| _ = destinations(tenant));
    kafka.create("batches", 3, "");
    let endpoint = Endpoint::start(|call| match call.tenant.as_str() {
        "stuck0" => Answer::Refuse,
        _ => Answer::TakeAfter(Duration::from_millis(20)),
    });
    let commands = [
        "route --group least --to least.{tenant}".into(),
        "route --group once --to once.{tenant} --exactly-once".into(),
        "batch --group batches --to batches --order key --max-age 50ms --exactly-once".into(),
        format!("dispatch --group calls --url {}", endpoint.url),
    ]
    .map(|command| {
        let options = "--from in --tenant header:tenant --buffer 256kb -X session.timeout.ms=3000";
        kafka.cotenant(&command).args(options).args("-X default.api.timeout.ms=200000")
    });
    let start_all = || commands.each_ref().map(Cotenant::start);
    let progress = || {
        let written = ["least.healthy0", "once.healthy0", "batches"]
            .map(|topic| kafka.offsets(topic, Position::End).iter().sum());
        [written[0], written[1], written[2], endpoint.received().count("healthy0") as i64]
    };
    // Keeps records coming until every pipeline has moved, so that each fault strikes mid-stream.
    let mut flow = || {
        let before = progress();
        until("every pipeline moves", || {
            load.send(&kafka, &tenants, 70);
            progress().iter().zip(before).all(|(now, before)| *now > before)
        });
        load.send(&kafka, &tenants, 3500);
    };

    let mut first = start_all();
    flow();
    let mut second = start_all();
    second.iter_mut().for_each(|one| one.until_logged("reading in"));
    flow();
    for _ in 0..2 {
        first.iter_mut().for_each(|one| one.process.kill());
        first = start_all();
        first.iter_mut().for_each(|one| one.until_logged("reading in"));
        flow();
        std::mem::swap(&mut first, &mut second);
    }

    let has_all =
        |one: &Running| one.log().rsplit("reading in").next().unwrap().contains("[0, 1, 2, 3]");
    first.iter().for_each(|one| one.process.freeze());
    until("the others take over", || second.iter().all(has_all));
    flow();
    first.iter().for_each(|one| one.process.thaw());
    flow();

    // Kafka 4.4 loses the markers of a transaction that is ending when its partitions go offline
    // (KAFKA-20734). So those that write in transactions stand still, with theirs open or not.
    let transactional = || [&first, &second].into_iter().flat_map(|all| &all[1..3]);
    transactional().for_each(|one| one.process.freeze());
    until("no transaction is ending", || !broker.transactions().contains("Prepare"));
    broker.kill();
    transactional().for_each(|one| one.process.thaw());
    broker.resume();
    flow();
    first.into_iter().for_each(Running::stop);
    flow();
    assert!(second.iter_mut().all(|one| !one.process.has_exited()));
    drop(second);

    destinations(&tenants[6]);
    endpoint.take_everything();
    let mut last = commands.map(|command| command.args("--until-idle").start());
    assert!(last.iter_mut().all(|one| one.wait().success()));
    kafka.settle("once.");
    kafka.settle("batches");

    assert!(Received::routed(&kafka, "least", &load).has_all(&load, ""));
    assert!(endpoint.received().has_all(&load, ""));
    for exact in [Received::routed(&kafka, "once", &load), received(&envelopes(&kafka, "batches"))]
    {
        assert!(exact.has_all(&load, ""));
        assert_eq!(exact.repeats, 0);
    }
}

#[test]
fn reading_and_writing_follow_leaders_to_another_broker() {
    let first = Broker::start();
    let kafka = Kafka::new(&first);
    let route = kafka
        .reader("route", "in")
        .args("--to out.{tenant} --exactly-once --create-topics --partitions 4");
    // The group's and the transactions' own topics are made now, on the broker that stays.
    kafka.create("early", 1, "");
    kafka.write_one("early", Default::default()).unwrap();
    kafka.reader("route", "early").args("--to none.{tenant} --exactly-once").run_until_idle();

    let mut second = first.start_peer();
    let source = NewTopic {
        name: "in".into(),
        partitions: Some(4),
        replication: Some(2),
        config: [("retention.ms".into(), "-1".into())].into(),
    };
    until("the cluster has two brokers", || {
        kafka.wait(kafka.cluster.ensure_topic(&source)).is_ok()
    });
    let (mut load, tenants) = (Load::new(&kafka, "in", 4, ""), names("t", 5));
    let mut running = route.start();
    let mut flow = |load: &mut Load| {
        load.send(&kafka, &tenants, 5000);
        running.until("all is routed", || kafka.lag("in").is_empty());
    };
    flow(&mut load);
    assert_eq!(kafka.wait(kafka.cluster.replication("out.t0")).unwrap(), 2, "as the source");
    assert_eq!(kafka.wait(Retention::of(&kafka.cluster, "out.t0")).unwrap().age, None);
    load.send(&kafka, &tenants, 20_000);
    second.kill();
    flow(&mut load);

    kafka.settle("out.");
    let received = Received::routed(&kafka, "out", &load);
    assert!(received.has_all(&load, "") && received.repeats == 0);
}
