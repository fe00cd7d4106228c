//! BullMQ's job rate and pub/sub fan-out. The method is in docs/benchmarks.md.
//!
//! Arguments choose the parts to run: `bullmq`, `fan-out`; by default, both.

mod bullmq;
mod fan_out;
#[path = "../gateway/proxies.rs"]
#[expect(dead_code, reason = "the gateway benchmark uses the other proxies")]
mod proxies;
#[path = "../../tests/clients/runtimes.rs"]
#[expect(dead_code, reason = "the tests use the other runtimes")]
mod runtimes;

use std::{array, env};

use cotenant_testkit::{Flavor, Server};
use proxies::Proxy;

fn main() {
    let chosen: Vec<String> = env::args().skip(1).filter(|arg| !arg.starts_with('-')).collect();
    let parts = [("bullmq", bullmq::compare as fn(&mut _, &_)), ("fan-out", fan_out::compare)];
    for (name, compare) in parts {
        if chosen.is_empty() || chosen.iter().any(|part| part == name) {
            let mut server = Server::start_with(Flavor::Redis8, &["--maxclients", "11000"]);
            let gateway = Proxy::cotenant(&server, "cotenant", 1);
            compare(&mut server, &gateway);
        }
    }
}

/// The median of each figure of each side. Sides take turns, so that noise falls on all of them.
fn medians<const SIDES: usize, const FIGURES: usize>(
    mut measure: impl FnMut(usize) -> [f64; FIGURES],
) -> [[f64; FIGURES]; SIDES] {
    let count = env::var("ROUNDS").map_or(5, |rounds| rounds.parse().expect("ROUNDS"));
    let mut rounds: Vec<[_; SIDES]> = (0..count).map(|_| array::from_fn(&mut measure)).collect();
    array::from_fn(|side| {
        array::from_fn(|figure| {
            rounds.sort_by(|a, b| a[side][figure].total_cmp(&b[side][figure]));
            rounds[count / 2][side][figure]
        })
    })
}
