//! Memory while backlogs grow to millions, and the balance of `batch`.

use std::time::Instant;

use cotenant_kafka::record::Envelope;
use cotenant_testkit::Broker;

use crate::support::*;
use crate::{mebibytes, target};

const ROUNDS: usize = 30;
const STUCK_PER_ROUND: usize = 100_000;
const HEALTHY_PER_ROUND: usize = 18_000;

pub fn stuck_tenants(broker: &Broker) -> bool {
    let kafka = Kafka::new(broker);
    let cases = [
        ("one-hangs", 1, 9, Answer::Hang),
        ("500-refuse", 500, 4500, Answer::Refuse),
        ("500-hang", 500, 4500, Answer::Hang),
    ];
    let peaks = cases.map(|(topic, stuck, healthy, answer)| {
        let mut load = Load::new(&kafka, topic, 4, "");
        load.value_bytes = 200;
        let (stuck, healthy) = (names("stuck", stuck), names("healthy", healthy));
        let endpoint = Endpoint::with_stuck(answer);
        let options = format!("--url {} --timeout 10s", endpoint.url);
        let mut running = kafka.reader("dispatch", topic).args(&options).start();
        let started = Instant::now();
        for _ in 0..ROUNDS {
            load.send(&kafka, &stuck, STUCK_PER_ROUND);
            load.send(&kafka, &healthy, HEALTHY_PER_ROUND);
        }
        running.until("the healthy have all", || endpoint.received().has_all(&load, "healthy"));
        let (healthy_time, while_stuck) = (started.elapsed(), mebibytes(&running.process));
        let backlog: u64 = kafka.lag(topic).iter().filter(|(name, _)| name.starts_with("stuck")).map(|(_, lag)| lag.backlog).sum();

        let released = Instant::now();
        endpoint.take_everything();
        running.until("the released have all", || endpoint.received().has_all(&load, "stuck"));
        let peak = mebibytes(&running.process);
        println!(
            "{topic:<11} all {} healthy records in {healthy_time:.1?}, with a backlog of {backlog} and \
             {while_stuck:.0} MiB; caught up in key order in {:.1?}, at {peak:.0} MiB; {:.1?} of CPU",
            ROUNDS * HEALTHY_PER_ROUND,
            released.elapsed(),
            running.process.cpu_time(),
        );
        peak
    });
    let peak = peaks.into_iter().fold(0.0, f64::max);
    target(format!("{peak:.0} MiB at the peak, of under 256"), peak < 256.0)
}

pub fn batch_balance(broker: &Broker) -> bool {
    let kafka = Kafka::new(broker);
    let mix = [names("small", 200), vec!["big".into(); 800]].concat();
    let gaps = [("spread-small", 50_000), ("spread-large", 2_000_000)].map(|(topic, count)| {
        let mut load = Load::new(&kafka, topic, 4, "");
        load.value_bytes = 200;
        load.send(&kafka, &mix, count);
        let started = Instant::now();
        kafka
            .reader("batch", topic)
            .args(&format!("--to {topic}-out --create-topics --partitions 12"))
            .run_until_idle();
        let (took, mut records, batches) =
            (started.elapsed(), [0; 12], kafka.read(&format!("{topic}-out")));
        for batch in batches.iter() {
            records[batch.partition as usize] +=
                Envelope::decode(batch.value().unwrap()).unwrap().records.len();
        }
        assert_eq!(records.iter().sum::<usize>(), count);
        records.sort_unstable();
        println!(
            "{count} records in {} batches in {took:.1?}: {} to {} in a partition",
            batches.len(),
            records[0],
            records[11]
        );
        (records[11] as f64 / records[0] as f64 - 1.0) * 100.0
    });
    let gap = gaps[0].max(gaps[1]);
    target(format!("{gap:.1}% between the fullest and the emptiest, of at most 10"), gap <= 10.0)
}
