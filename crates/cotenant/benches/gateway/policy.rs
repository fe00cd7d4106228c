//! What a policy and TTL rules cost, in the gateway and on the server.

use std::process::{Command, Stdio};

use cotenant_testkit::{Flavor, Server};

use crate::proxies::Proxy;
use crate::quantile;

const LISTS: &str = "deny_commands = ['@dangerous']\nmax_value = '1mb'\nmax_elements = 1000";
const TTLS: &str = "default_ttl = '1h'\nmax_ttl = '1d'\nttl_jitter = '10%'";

const VALUES: &str = "max_collection = 1000000\ncompress = true";

const COMMANDS: [(&str, usize); 4] = [
    ("GET s:__rand_int__", 320_000),
    ("SET s:__rand_int__ v", 160_000),
    ("HSET h:__rand_int__ f v", 96_000),
    ("EVAL return(redis.call('incr',KEYS[1])) 1 n:__rand_int__", 12_800),
];

pub fn compare() {
    // Gateways that share a server tell each other what they compress, so each has its own.
    let mut servers = [(); 4].map(|()| Server::start(Flavor::Redis8));
    let mut unused = servers.iter();
    let proxies = [
        ("No policy", ""),
        ("Lists and limits", LISTS),
        ("TTL rules", TTLS),
        ("`max_collection` and `compress`", VALUES),
    ]
    .map(|(name, settings)| Proxy::cotenant_with(unused.next().unwrap(), name, 1, settings));
    println!("\nCPU in microseconds per request at depth 64: the gateway's (the server's)\n");
    println!(
        "| | {} |\n|---|---|---|---|---|",
        proxies.each_ref().map(|proxy| proxy.name).join(" | ")
    );
    for (command, requests) in COMMANDS {
        let mut samples = [const { [Vec::new(), Vec::new()] }; 4];
        for _ in 0..5 {
            for ((proxy, server), samples) in proxies.iter().zip(&mut servers).zip(&mut samples) {
                let mut times = || [proxy.process.cpu_time(), server.process().cpu_time()];
                let before = times();
                load(proxy, command, requests);
                for ((samples, after), before) in samples.iter_mut().zip(times()).zip(before) {
                    samples.push((after - before).as_secs_f64() * 1e6 / requests as f64);
                }
            }
        }
        let cells = samples.map(|[mut ours, mut theirs]| {
            format!("{:.2} ({:.2})", quantile(&mut ours, 0.5), quantile(&mut theirs, 0.5))
        });
        println!("| `{}` | {} |", command.split(' ').next().unwrap(), cells.join(" | "));
    }
}

fn load(proxy: &Proxy, command: &str, requests: usize) {
    let options = format!("-p {} -c 50 -r 1000 -P 64 -n {requests} -q", proxy.port);
    let mut benchmark = Command::new(Flavor::Redis8.program("redis-benchmark"));
    benchmark.args(options.split(' ')).args(["--user", "tenant0", "-a", "secret"]);
    benchmark.args(command.split(' ')).stdout(Stdio::null()).stderr(Stdio::null());
    assert!(benchmark.status().expect("run redis-benchmark").success(), "{command} failed");
}
