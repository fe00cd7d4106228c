//! One Node process adds empty jobs, then runs them, through the gateway and through HAProxy.

use std::process::Stdio;

use cotenant_testkit::Server;

use crate::medians;
use crate::proxies::Proxy;
use crate::runtimes::{node, source};

const TARGET: f64 = 0.8;

pub fn compare(server: &mut Server, gateway: &Proxy) {
    let proxies = [gateway, &Proxy::haproxy(server)];
    println!("\nBullMQ, jobs per second (server CPU in microseconds per job)\n");
    println!("| Concurrency | Phase | cotenant | HAProxy (TCP) | Ratio | Target of {TARGET} |");
    println!("|---|---|---|---|---|---|");
    for (concurrency, jobs) in [(1, 4_000), (50, 15_000)] {
        let [ours, theirs] = medians(|side| measure(server, proxies[side], concurrency, jobs));
        for (index, phase) in ["add", "run", "add and run"].into_iter().enumerate() {
            let cell = |figures: [f64; 4]| match index {
                2 => format!("{:.0} ({:.0})", figures[index], figures[3]),
                _ => format!("{:.0}", figures[index]),
            };
            let ratio = ours[index] / theirs[index];
            let verdict = if ratio >= TARGET { "met" } else { "MISSED" };
            let (ours, theirs) = (cell(ours), cell(theirs));
            println!("| {concurrency} | {phase} | {ours} | {theirs} | {ratio:.2} | {verdict} |");
        }
    }
}

/// The rates of adding, of running and of both, then the server's microseconds per job.
fn measure(server: &mut Server, proxy: &Proxy, concurrency: u32, jobs: u32) -> [f64; 4] {
    proxy.client().ok("FLUSHALL");
    let login = proxy.login.map(|(user, password)| format!("{user}:{password}@"));
    let url = format!("redis://{}127.0.0.1:{}", login.unwrap_or_default(), proxy.port);
    let cpu_before = server.process().cpu_time();
    let output = node(&source("benches/frameworks/job_rate.js"))
        .args([url, jobs.to_string(), concurrency.to_string()])
        .stderr(Stdio::inherit())
        .output()
        .expect("run node");
    assert!(output.status.success(), "BullMQ failed through {}", proxy.name);
    let cpu = server.process().cpu_time() - cpu_before;
    let printed = String::from_utf8_lossy(&output.stdout);
    let seconds: Vec<f64> = printed.split_whitespace().map(|s| s.parse().expect("time")).collect();
    let (jobs, adding, running) = (f64::from(jobs), seconds[0], seconds[1]);
    [jobs / adding, jobs / running, jobs / (adding + running), cpu.as_secs_f64() * 1e6 / jobs]
}
