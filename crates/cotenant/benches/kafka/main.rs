//! The figures of docs/kafka-benchmarks.md. Exits with 1 if one misses its target.
//!
//! Arguments choose the parts; with none, all run.

mod backlog;
mod latency;
mod route;
#[allow(dead_code, unused_imports)]
#[path = "../../tests/kafka/support/mod.rs"]
mod support;

use std::process::ExitCode;

use cotenant_testkit::Broker;

type Part = (&'static str, fn(&Broker) -> bool);

const PARTS: [Part; 6] = [
    ("route-10", |broker| route::compare(broker, 10)),
    ("route-1000", |broker| route::compare(broker, 1000)),
    ("latency", latency::of_dispatch),
    ("plain-loop", latency::of_plain_loop),
    ("stuck", backlog::stuck_tenants),
    ("batch", backlog::batch_balance),
];

fn main() -> ExitCode {
    let chosen: Vec<String> = std::env::args().skip(1).filter(|word| word != "--bench").collect();
    if let Some(unknown) = chosen.iter().find(|word| PARTS.iter().all(|(name, _)| name != word)) {
        eprintln!("error: {unknown:?} is none of {:?}", PARTS.map(|(name, _)| name));
        return ExitCode::from(2);
    }
    let mut all_met = true;
    for (name, run) in PARTS {
        if chosen.is_empty() || chosen.iter().any(|word| word == name) {
            println!("\n== {name}");
            all_met &= run(&Broker::start());
        }
    }
    if all_met { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

fn target(claim: String, is_met: bool) -> bool {
    println!("{claim}: {}", if is_met { "met" } else { "MISSED" });
    is_met
}

fn mebibytes(process: &cotenant_testkit::Process) -> f64 {
    process.peak_memory_bytes() as f64 / f64::from(1 << 20)
}
