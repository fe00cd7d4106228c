//! How long healthy tenants' records take from the producer to their handler, beside a noisy one.

use std::sync::{Arc, Mutex};
use std::thread;
use std::time::{Duration, Instant};

use cotenant_testkit::Broker;

use crate::support::*;
use crate::target;

const HEALTHY: usize = 20;
/// Each healthy tenant sends one record in each tick.
const TICK: Duration = Duration::from_millis(20);
const WARM_UP_TICKS: usize = 100;
const TICKS: usize = 500;
const FLOOD_PER_TICK: usize = 1000;
const ROUNDS: usize = 3;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Neighbour {
    None,
    Stuck,
    Flooding,
}

const NEIGHBOURS: [Neighbour; 3] = [Neighbour::None, Neighbour::Stuck, Neighbour::Flooding];

pub fn of_dispatch(broker: &Broker) -> bool {
    let start = |kafka: &Kafka, topic: &str, healthy: &str, noisy: &str| {
        let file = ConfigFile::new(&format!("tenants.noisy.kafka.handler.url = '{noisy}'"));
        let command =
            kafka.reader("dispatch", topic).args(&format!("--undeclared accept --url {healthy}"));
        (command.config(&file.path).start(), file)
    };
    // The broker's own code is warmed first.
    run(broker, "warm-up", Neighbour::Flooding, start);
    let mut p99s = [const { Vec::new() }; 3];
    for round in 0..ROUNDS {
        for (neighbour, p99s) in NEIGHBOURS.into_iter().zip(&mut p99s) {
            p99s.push(run(broker, &format!("{neighbour:?}-{round}"), neighbour, start));
        }
    }
    let [alone, stuck, flooding] = p99s.map(|mut p99s| {
        p99s.sort_by(f64::total_cmp);
        p99s[ROUNDS / 2]
    });
    println!(
        "median p99: {alone:.1} ms alone, {stuck:.1} beside a stuck tenant, {flooding:.1} beside a flood"
    );
    let worst = stuck.max(flooding) / alone;
    target(format!("{worst:.2} times the p99 alone, of at most 2"), worst <= 2.0)
}

pub fn of_plain_loop(broker: &Broker) -> bool {
    for neighbour in NEIGHBOURS {
        run(broker, &format!("{neighbour:?}"), neighbour, |kafka, topic, healthy, noisy| {
            let arguments = format!("{} {topic} {healthy} {noisy}", kafka.address);
            Java::with_options("", "benches/kafka/PlainLoop.java", &arguments)
        });
    }
    true
}

/// A call takes 1 ms and 50 µs a record, so one tenant's handler takes under 20,000 a second.
fn work(records: usize) -> Answer {
    Answer::TakeAfter(Duration::from_micros(1000 + 50 * records as u64))
}

/// Returns the p99 in milliseconds. It is infinite if more than 1% never came.
fn run<T>(
    broker: &Broker,
    topic: &str,
    neighbour: Neighbour,
    start: impl Fn(&Kafka, &str, &str, &str) -> T,
) -> f64 {
    let kafka = Kafka::new(broker);
    let (mut load, tenants) = (Load::new(&kafka, topic, 4, ""), names("healthy", HEALTHY));
    load.value_bytes = 200;
    let arrivals = Arc::new(Mutex::new(Vec::new()));
    let noted = arrivals.clone();
    let healthy = Endpoint::start(move |call| {
        let now = Instant::now();
        noted
            .lock()
            .unwrap()
            .extend(call.records.iter().map(|item| (Load::position(&item.key, &item.value), now)));
        work(call.records.len())
    });
    let noisy = Endpoint::start(move |call| {
        if neighbour == Neighbour::Stuck { Answer::Hang } else { work(call.records.len()) }
    });
    let _consumer = start(&kafka, topic, &healthy.url, &noisy.url);
    load.send(&kafka, &tenants, HEALTHY);
    until("the consumer is up", || healthy.received().has_all(&load, "healthy"));

    let mut sent_at = vec![Instant::now()];
    thread::scope(|scope| {
        scope.spawn(|| {
            let kafka = Kafka::new(broker);
            let mut load = Load::new(&kafka, topic, 4, "");
            load.value_bytes = 200;
            let count = [0, 10, FLOOD_PER_TICK][neighbour as usize];
            // A slightly other rhythm, so that the two loads meet in every phase.
            every(TICK.mul_f64(0.987), || load.send(&kafka, &["noisy"], count));
        });
        every(TICK, || {
            sent_at.push(Instant::now());
            load.send(&kafka, &tenants, HEALTHY);
        });
    });
    thread::sleep(Duration::from_millis(500));

    let arrivals = arrivals.lock().unwrap();
    let measured = arrivals.iter().filter(|(tick, _)| *tick as usize > WARM_UP_TICKS);
    let mut delays: Vec<f64> =
        measured.map(|(tick, at)| (*at - sent_at[*tick as usize]).as_secs_f64() * 1e3).collect();
    let (arrived, all) = (delays.len(), TICKS * HEALTHY);
    delays.resize(all, f64::INFINITY);
    delays.sort_by(f64::total_cmp);
    let (p50, p99, noise) =
        (delays[all / 2], delays[all * 99 / 100], noisy.received().count("noisy"));
    println!(
        "{topic:<12} p50 {p50:>7.1} ms  p99 {p99:>7.1} ms  {arrived} of {all} came, and {noise} of the neighbour's"
    );
    p99
}

fn every(tick: Duration, mut act: impl FnMut()) {
    let start = Instant::now();
    for n in 0..(WARM_UP_TICKS + TICKS) as u32 {
        thread::sleep((start + tick * n).saturating_duration_since(Instant::now()));
        act();
    }
}
