//! `route` against Kafka Streams, on the same backlog and the same destination topics.

use std::time::{Duration, Instant};

use cotenant_kafka::client::{NewTopic, Position};
use cotenant_testkit::{Broker, Process};

use crate::support::*;
use crate::{mebibytes, target};

const RECORDS: i64 = 6_000_000;
const VALUE_BYTES: usize = 200;
const PATIENCE: Duration = Duration::from_secs(900);
const SMALL_JVM: &str = "-Xmx256m -XX:+UseSerialGC";

struct Score {
    per_cpu_second: f64,
    mebibytes: f64,
}

pub fn compare(broker: &Broker, topics: usize) -> bool {
    let kafka = Kafka::new(broker);
    let tenants = names("t", topics);
    let destinations = tenants
        .iter()
        .map(|tenant| NewTopic { name: format!("out.{tenant}"), ..NewTopic::default() });
    let destinations: Vec<_> = destinations.collect();
    kafka.wait(kafka.cluster.create_topics(&destinations)).unwrap();
    let mut load = Load::new(&kafka, "in", 4, "");
    load.value_bytes = VALUE_BYTES;
    load.send(&kafka, &tenants, RECORDS as usize);

    println!("{RECORDS} records of {VALUE_BYTES} bytes to {topics} topics");
    println!("{:<26}{:>16}{:>12}{:>10}", "", "per CPU-second", "per second", "peak MiB");
    let written = || {
        destinations.iter().map(|topic| kafka.offsets(&topic.name, Position::End)[0]).sum::<i64>()
    };
    let route = |group: &str, options: &str| {
        let command = format!(
            "route --from in --group {group} --tenant header:tenant --to out.{{tenant}} {options}"
        );
        measure(&kafka, group, &mut kafka.cotenant(&command).start().process, 0)
    };
    let streams = |group: &str, jvm: &str, settings: &str| {
        let arguments = format!("{} in {group} out. {settings}", kafka.address);
        let mut java = Java::with_options(jvm, "benches/kafka/StreamsRoute.java", arguments.trim());
        measure(&kafka, group, &mut java.process, RECORDS / 2)
    };
    // The largest batches that leave the producer's buffer room for every topic.
    let batch_bytes = ((32 << 20) / topics).min(256 << 10);
    let tuning = format!(
        "producer.batch.size={batch_bytes} producer.buffer.memory=67108864 consumer.max.poll.records=10000"
    );
    let ours = route("route", "");
    let peers = [streams("streams", "", ""), streams("streams-tuned", SMALL_JVM, &tuning)];
    assert_eq!(written(), 3 * RECORDS);
    if topics <= 10 {
        route("route-exactly-once", "--exactly-once");
    }

    let speed =
        ours.per_cpu_second / peers.iter().map(|peer| peer.per_cpu_second).fold(0.0, f64::max);
    let memory = ours.mebibytes / peers.iter().map(|peer| peer.mebibytes).fold(f64::MAX, f64::min);
    target(
        format!("{speed:.1} times the better Streams' records per CPU-second, of at least 2"),
        speed >= 2.0,
    ) & target(
        format!("{memory:.2} of the smaller Streams' memory, of at most 0.25"),
        memory <= 0.25,
    )
}

/// Counts from the first commit past `warm_up`, or with 0 from the start of the process.
fn measure(kafka: &Kafka, group: &str, process: &mut Process, warm_up: i64) -> Score {
    let mut start = (warm_up == 0).then(|| (0, Duration::ZERO, Instant::now()));
    let deadline = Instant::now() + PATIENCE;
    loop {
        assert!(!process.has_exited(), "{group} exited");
        assert!(Instant::now() < deadline, "{group} has not finished in {PATIENCE:?}");
        std::thread::sleep(Duration::from_millis(10));
        let done: i64 = kafka.committed(group, "in").values().map(|commit| commit.offset).sum();
        if done == RECORDS {
            break;
        }
        start = start.or((done >= warm_up).then(|| (done, process.cpu_time(), Instant::now())));
    }
    let (done, cpu, time) = start.expect("a commit after the warm-up");
    let records = (RECORDS - done) as f64;
    let per_cpu_second = records / (process.cpu_time() - cpu).as_secs_f64();
    let (per_second, mebibytes) = (records / time.elapsed().as_secs_f64(), mebibytes(process));
    println!("{group:<26}{per_cpu_second:>16.0}{per_second:>12.0}{mebibytes:>10.0}");
    Score { per_cpu_second, mebibytes }
}
