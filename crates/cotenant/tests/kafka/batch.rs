use cotenant_kafka::record::Envelope;

use crate::support::*;

/// With the partition of each.
pub fn envelopes(kafka: &Kafka, topic: &str) -> Vec<(i32, Envelope)> {
    let records = kafka.read(topic);
    records
        .iter()
        .map(|record| (record.partition, Envelope::decode(record.value().unwrap()).unwrap()))
        .collect()
}

pub fn received(envelopes: &[(i32, Envelope)]) -> Received {
    let mut received = Received::default();
    for (_, Envelope { tenant, records }) in envelopes {
        received.add_all(tenant.as_ref().unwrap().as_str(), records);
    }
    received
}

#[test]
fn partitions_stay_within_ten_percent_when_one_tenant_sends_eighty() {
    let kafka = Kafka::shared();
    let mut load = Load::new(&kafka, "skew", 4, "");
    let mix = [names("small", 20), vec!["big".into(); 80]].concat();
    load.send(&kafka, &mix, 40_000);
    kafka
        .reader("batch", "skew")
        .args("--to skew-out --create-topics --partitions 12 --max-records 100")
        .run_until_idle();

    let mut all = envelopes(&kafka, "skew-out");
    let mut loads = [[0; 2]; 12];
    for (partition, Envelope { tenant, records }) in &all {
        assert!(
            records.len() <= 100
                && records.iter().all(|r| tenant_of(r) == tenant.as_ref().unwrap().as_str())
        );
        loads[*partition as usize][0] += records.len();
        loads[*partition as usize][1] += records.size();
    }
    for measure in [loads.map(|load| load[0]), loads.map(|load| load[1])] {
        assert!(
            measure.iter().max().unwrap() * 10 <= measure.iter().min().unwrap() * 11,
            "{measure:?}"
        );
    }
    let mut places: Vec<_> =
        all.iter().flat_map(|(_, e)| e.records.iter().map(|r| (r.partition, r.offset))).collect();
    places.sort_unstable();
    places.dedup();
    assert_eq!(places.len(), 40_000);

    let reader = Java::start(
        "../../examples/kafka/ReadBatches.java",
        &format!("{} skew-out skew-java", kafka.address),
    );
    until("the example has read all", || reader.output().lines().count() == all.len());
    let describe = |(_, e): (i32, Envelope)| {
        format!(
            "{}: {} records, {} bytes",
            e.tenant.unwrap(),
            e.records.len(),
            e.records.len() * 40
        )
    };
    let mut expected: Vec<String> = all.drain(..).map(describe).collect();
    let mut printed: Vec<String> = reader.output().lines().map(String::from).collect();
    expected.sort();
    printed.sort();
    assert_eq!(printed, expected);
}

#[test]
fn a_batch_closes_by_count_by_bytes_or_by_age() {
    let kafka = Kafka::shared();
    let mut load = Load::new(&kafka, "closing", 1, "");
    kafka.create("closing-out", 1, "");
    load.send(&kafka, &["many"], 25);
    load.value_bytes = 900;
    load.send(&kafka, &["large"], 7);
    let lengths = |tenant: &str| {
        let all = envelopes(&kafka, "closing-out").into_iter().map(|(_, envelope)| envelope);
        all.filter(|e| e.tenant == tenant.parse().ok()).map(|e| e.records.len()).collect::<Vec<_>>()
    };
    let batch =
        kafka.reader("batch", "closing").args("--to closing-out --max-records 10 --max-bytes 3kb");
    let mut running = batch.clone().args("--max-age 1h").start();
    running.until("the full ones are out", || {
        lengths("many") == [10, 10] && lengths("large") == [3, 3]
    });
    running.stop();

    let mut running = batch.args("--max-age 500ms").start();
    running.until("the rest has aged", || {
        lengths("many") == [10, 10, 5] && lengths("large") == [3, 3, 1]
    });
}
