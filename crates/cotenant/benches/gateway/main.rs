//! The gateway's CPU per request beside other proxies. The method is in docs/benchmarks.md.
//!
//! Arguments choose the parts to run: `cpu`, `latency`, `idle`; by default, all.

mod proxies;

use std::process::{Command, Stdio};
use std::time::Instant;

use cotenant_testkit::{Client, Flavor, Server};
use proxies::Proxy;

#[derive(Clone, Copy)]
struct Load {
    name: &'static str,
    value_bytes: usize,
    depth: usize,
    /// Of SET, and again of GET.
    requests: usize,
}

const LOADS: [Load; 4] = [
    Load { name: "64 B, no pipeline", value_bytes: 64, depth: 1, requests: 25_000 },
    Load { name: "16 KiB, no pipeline", value_bytes: 16 << 10, depth: 1, requests: 12_000 },
    Load { name: "64 B, depth 16", value_bytes: 64, depth: 16, requests: 160_000 },
    Load { name: "64 B, depth 64", value_bytes: 64, depth: 64, requests: 320_000 },
];

fn main() {
    let parts: Vec<String> = std::env::args().skip(1).filter(|arg| !arg.starts_with('-')).collect();
    let wants = |part: &str| parts.is_empty() || parts.iter().any(|wanted| wanted == part);
    let server = Server::start(Flavor::Redis8);
    let ours = Proxy::cotenant(&server, "cotenant", 1);
    if wants("cpu") {
        compare_with_peers(&server, &ours);
    }
    if wants("latency") {
        compare_latency(&server, &ours);
    }
    if wants("idle") {
        compare_with_idle_connections(&server, &ours);
    }
}

fn compare_with_peers(server: &Server, ours: &Proxy) {
    let peers = [Proxy::twemproxy(server), Proxy::envoy(server), Proxy::haproxy(server)];
    let costs = cpu_table(&[ours, &peers[0], &peers[1], &peers[2]]);
    let against_best = |row: &[f64]| row[1..].iter().copied().fold(f64::MAX, f64::min) / row[0];
    at_least("no pipeline: best peer / cotenant", against_best(&costs[0]), 1.25);
    at_least("16 KiB: best peer / cotenant", against_best(&costs[1]), 1.25);
    at_least("depth 16: twemproxy / cotenant", costs[2][1] / costs[2][0], 3.5);
    at_most("depth 16: cotenant / HAProxy", costs[2][0] / costs[2][3], 1.0);
    at_least("depth 64: twemproxy / cotenant", costs[3][1] / costs[3][0], 8.0);
    at_most("depth 64: cotenant / HAProxy", costs[3][0] / costs[3][3], 1.2);
}

fn compare_latency(server: &Server, ours: &Proxy) {
    let twemproxy = Proxy::twemproxy(server);
    let mut clients = [ours.client(), twemproxy.client(), server.client()];
    let mut samples = [const { Vec::new() }; 3];
    for _ in 0..100 {
        for (client, samples) in clients.iter_mut().zip(&mut samples) {
            samples.extend((0..200).map(|_| {
                let start = Instant::now();
                assert!(client.run("GET absent").is_null());
                start.elapsed().as_secs_f64() * 1e6
            }));
        }
    }
    println!("\nRound trip of one client, microseconds\n\n| | p50 | p99 |\n|---|---|---|");
    for (name, samples) in ["cotenant", "twemproxy", "no proxy"].iter().zip(&mut samples) {
        println!("| {name} | {:.1} | {:.1} |", quantile(samples, 0.5), quantile(samples, 0.99));
    }
    println!();
    let [ours, theirs, _] = samples.each_mut().map(|samples| quantile(samples, 0.5));
    at_most("median latency: cotenant / twemproxy", ours / theirs, 1.0);
}

fn compare_with_idle_connections(server: &Server, ours: &Proxy) {
    let crowded = Proxy::cotenant(server, "with 10,000 idle", 1000);
    let connect = |n: usize| {
        let mut client = Client::connect(crowded.port);
        client.ok(&format!("AUTH tenant{} secret", n % 1000));
        client.ok("SET k v");
        client
    };
    let _idle: Vec<Client> = (0..10_000).map(connect).collect();
    for (load, row) in LOADS.iter().zip(cpu_table(&[ours, &crowded])) {
        at_most(&format!("{}: crowded / alone", load.name), row[1] / row[0], 1.1);
    }
    at_most(
        "peak MiB with 10,000 connections",
        (crowded.process.peak_memory_bytes() >> 20) as f64,
        100.0,
    );
}

/// Prints and returns the median microseconds per request, by load and proxy. Proxies take turns,
/// so that the machine's noise falls on all of them.
fn cpu_table(proxies: &[&Proxy]) -> Vec<Vec<f64>> {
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
    let table = LOADS.map(row).to_vec();
    println!();
    table
}

fn measure(proxy: &Proxy, load: Load) -> (f64, f64) {
    let Load { value_bytes, depth, requests, .. } = load;
    let options = format!(
        "-p {} -c 50 -t set,get -r 1000 -d {value_bytes} -P {depth} -n {requests} -q",
        proxy.port
    );
    let mut benchmark = Command::new(Flavor::Redis8.program("redis-benchmark"));
    benchmark.args(options.split(' ')).stdout(Stdio::null()).stderr(Stdio::null());
    if let Some((user, password)) = proxy.login {
        benchmark.args(["--user", user, "-a", password]);
    }
    let (cpu_before, start) = (proxy.process.cpu_time(), Instant::now());
    // It fails on the first error reply.
    assert!(benchmark.status().expect("run redis-benchmark").success(), "{} failed", proxy.name);
    let (cpu, total) = (proxy.process.cpu_time() - cpu_before, 2.0 * requests as f64);
    (cpu.as_secs_f64() * 1e6 / total, total / start.elapsed().as_secs_f64())
}

fn quantile(samples: &mut [f64], fraction: f64) -> f64 {
    samples.sort_by(f64::total_cmp);
    samples[(samples.len() as f64 * fraction) as usize]
}

fn at_least(what: &str, figure: f64, target: f64) {
    println!("{} {what} = {figure:.2} (at least {target})", verdict(figure >= target));
}

fn at_most(what: &str, figure: f64, target: f64) {
    println!("{} {what} = {figure:.2} (at most {target})", verdict(figure <= target));
}

fn verdict(is_met: bool) -> &'static str {
    if is_met { "met   " } else { "MISSED" }
}
