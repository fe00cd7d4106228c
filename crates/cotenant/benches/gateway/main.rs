//! The gateway's CPU per request beside other proxies. The method is in docs/benchmarks.md.
//!
//! Arguments choose the parts to run, by the names in `main`; by default, all.

mod admin;
mod cluster;
mod copying;
mod families;
mod hot;
mod limits;
mod load;
mod memory;
mod neighbours;
mod pause;
mod policy;
mod proxies;
#[allow(dead_code)]
#[path = "../../tests/moving/site.rs"]
mod site;
mod split;
mod split_costs;
mod tls;

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::Instant;

use cotenant_testkit::{Client, Flavor, Server};
use load::{LOADS, cpu_table};
use proxies::Proxy;

fn main() {
    let parts: Vec<String> = std::env::args().skip(1).filter(|arg| !arg.starts_with('-')).collect();
    let wants = |part: &str| parts.is_empty() || parts.iter().any(|wanted| wanted == part);
    let server = Server::start(Flavor::Redis8);
    let ours = Proxy::cotenant(&server, "cotenant", 1);
    let all: [(&str, &dyn Fn()); 15] = [
        ("cpu", &|| compare_with_peers(&server, &ours)),
        ("latency", &|| compare_latency(&server, &ours)),
        ("idle", &|| compare_with_idle_connections(&server, &ours)),
        ("limits", &|| limits::compare(&server, &ours)),
        ("memory", &memory::measure_accounting),
        ("policy", &policy::compare),
        ("families", &families::compare),
        ("hot", &hot::compare),
        ("neighbours", &neighbours::run),
        ("pause", &pause::measure),
        ("copying", &|| {
            copying::compare_with_a_script();
            copying::compare_neighbours();
        }),
        ("split", &split::model_case),
        ("admin", &admin::measure),
        ("tls", &tls::compare_sides),
        ("cluster", &cluster::compare_with_envoy),
    ];
    let chosen = all.into_iter().filter(|(name, _)| wants(name));
    let failed = chosen.filter(|(_, run)| catch_unwind(AssertUnwindSafe(run)).is_err());
    let failed = Vec::from_iter(failed.map(|(name, _)| name));
    assert!(failed.is_empty(), "these parts did not finish: {failed:?}");
}

fn compare_with_peers(server: &Server, ours: &Proxy) {
    let peers = [Proxy::twemproxy(server), Proxy::envoy(server), Proxy::haproxy(server)];
    let costs = cpu_table(&LOADS, &[ours, &peers[0], &peers[1], &peers[2]]);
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
    for (load, row) in LOADS.iter().zip(cpu_table(&LOADS, &[ours, &crowded])) {
        at_most(&format!("{}: crowded / alone", load.name), row[1] / row[0], 1.1);
    }
    at_most(
        "peak MiB with 10,000 connections",
        (crowded.process.peak_memory_bytes() >> 20) as f64,
        100.0,
    );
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
