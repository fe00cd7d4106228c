//! Loading proxies with `redis-benchmark`, and reading what it cost them.

use std::process::{Command, Stdio};
use std::time::Instant;

use cotenant_testkit::Flavor;

use crate::proxies::Proxy;
use crate::quantile;

#[derive(Clone, Copy)]
pub struct Load {
    pub name: &'static str,
    pub work: Work,
    pub depth: usize,
    /// Of each command.
    pub requests: usize,
}

#[derive(Clone, Copy)]
pub enum Work {
    SetAndGet {
        value_bytes: usize,
    },
    /// Of keys that `SetAndGet` has stored.
    Mget {
        keys: usize,
    },
}

const SMALL: Work = Work::SetAndGet { value_bytes: 64 };

pub const LOADS: [Load; 4] = [
    Load { name: "64 B, no pipeline", work: SMALL, depth: 1, requests: 25_000 },
    Load {
        name: "16 KiB, no pipeline",
        work: Work::SetAndGet { value_bytes: 16 << 10 },
        depth: 1,
        requests: 12_000,
    },
    Load { name: "64 B, depth 16", work: SMALL, depth: 16, requests: 160_000 },
    Load { name: "64 B, depth 64", work: SMALL, depth: 64, requests: 320_000 },
];

/// Prints and returns the median microseconds per request, by load and proxy. Proxies take turns,
/// so that the machine's noise falls on all of them.
pub fn cpu_table(loads: &[Load], proxies: &[&Proxy]) -> Vec<Vec<f64>> {
    let rounds: usize = std::env::var("ROUNDS").map_or(5, |rounds| rounds.parse().expect("ROUNDS"));
    let names: Vec<_> = proxies.iter().map(|proxy| proxy.name).collect();
    println!("\nProxy CPU in microseconds per request (thousands of requests per second)\n");
    println!("| Load | {} |\n|---|{}", names.join(" | "), "---|".repeat(names.len()));
    let row = |load: Load| {
        let mut samples = vec![(Vec::new(), Vec::new()); proxies.len()];
        for _ in 0..rounds {
            for (proxy, (costs, rates)) in proxies.iter().zip(&mut samples) {
                let (cost, rate) = measure(proxy, load);
                costs.push(cost);
                rates.push(rate);
            }
        }
        let medians =
            samples.iter_mut().map(|(costs, rates)| (quantile(costs, 0.5), quantile(rates, 0.5)));
        let (costs, rates): (Vec<f64>, Vec<f64>) = medians.unzip();
        let cells =
            costs.iter().zip(rates).map(|(cost, rate)| format!("{cost:.2} ({:.0})", rate / 1000.0));
        println!("| {} | {} |", load.name, cells.collect::<Vec<_>>().join(" | "));
        costs
    };
    let table = loads.iter().copied().map(row).collect();
    println!();
    table
}

fn measure(proxy: &Proxy, load: Load) -> (f64, f64) {
    let Load { work, depth, requests, .. } = load;
    let (commands, work) = match work {
        Work::SetAndGet { value_bytes } => (2.0, format!("-t set,get -d {value_bytes}")),
        Work::Mget { keys } => (1.0, format!("MGET{}", " key:__rand_int__".repeat(keys))),
    };
    let options = format!("-p {} -c 50 -r 1000 -P {depth} -n {requests} -q", proxy.port);
    let mut benchmark = Command::new(Flavor::Redis8.program("redis-benchmark"));
    benchmark.args(options.split(' ')).stdout(Stdio::null()).stderr(Stdio::null());
    if let Some((user, password)) = proxy.login {
        benchmark.args(["--user", user, "-a", password]);
    }
    benchmark.args(["--tls", "--insecure"].iter().filter(|_| proxy.is_tls));
    benchmark.args(work.split(' '));
    let (cpu_before, start) = (proxy.process.cpu_time(), Instant::now());
    // It fails on the first error reply.
    assert!(benchmark.status().expect("run redis-benchmark").success(), "{} failed", proxy.name);
    let (cpu, total) = (proxy.process.cpu_time() - cpu_before, commands * requests as f64);
    (cpu.as_secs_f64() * 1e6 / total, total / start.elapsed().as_secs_f64())
}
