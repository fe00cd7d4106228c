//! What accounting for memory costs a server, and a gateway.

use std::process::{Command, Stdio};
use std::thread::sleep;
use std::time::{Duration, Instant};

use cotenant_testkit::{Client, Flavor, Server, Value, eventually};

use crate::at_most;
use crate::proxies::Proxy;

const FAR_AWAY: &str = "max_memory = '1gb'\nmax_keys = 100000000";
/// What only the accountant sends, among what these loads give rise to.
const SENT_ALONE: [&str; 3] = ["scan", "info", "ping"];
const PIPELINED: [&str; 4] = ["memory|usage", "pttl", "type", "object|encoding"];
/// Name, arguments to `redis-benchmark`, and requests of each kind.
const LOADS: [(&str, &str, usize); 3] = [
    ("64 B, no pipeline", "-d 64 -P 1", 100_000),
    ("16 KiB, no pipeline", "-d 16384 -P 1", 50_000),
    ("64 B, depth 64", "-d 64 -P 64", 2_000_000),
];

pub fn measure_accounting() {
    for (tenants, keys_each) in [(1, 1000), (1000, 10_000)] {
        let mut server = Server::start_with(Flavor::Redis8, &["--enable-debug-command", "yes"]);
        let populate = |n| format!("DEBUG POPULATE {keys_each} tenant:tenant{n}:old");
        (0..tenants).for_each(|n| server.client().ok(&populate(n)));
        let proxy = Proxy::cotenant_with(&server, "cotenant", tenants, FAR_AWAY);
        println!("\n{} keys, {tenants} tenants", tenants * keys_each);
        for (name, arguments, requests) in LOADS {
            let share = added_share(&mut server, || run_load(&proxy, arguments, requests));
            at_most(&format!("{name}: percent added to the server's CPU"), share, 10.0);
        }
        if tenants > 1 {
            let share = added_share(&mut server, || write_as_all(&proxy, tenants));
            at_most("all tenants write: percent added to the server's CPU", share, 10.0);
        }
        assert_eq!(server.client().info("tracking_clients").as_deref(), Some("0"));
        let peak = proxy.process.peak_memory_bytes();
        println!("       the gateway's peak memory: {} MiB", peak >> 20);
    }
    measure_ledger();
}

/// The server's CPU for accounting during a load, in percent of the rest.
///
/// The server's own times for commands leave out reading and answering them. What that takes, for
/// a command in a pipeline and for one alone, is measured with EXISTS.
fn added_share(server: &mut Server, load: impl FnOnce()) -> f64 {
    let mut outside = |depth: usize| {
        let mut client = server.client();
        let pipeline = vec![vec!["EXISTS", "tenant:tenant0:key:000000000000"]; depth];
        let (cpu, stats) =
            observe(server, || (0..500).for_each(|_| drop(client.pipeline(pipeline.clone()))));
        (cpu - stat(&stats, "exists", "usec=")) / stat(&stats, "exists", "calls=")
    };
    let (in_pipeline, alone) = (outside(200), outside(1));
    let (cpu, stats) = observe(server, load);
    let cost = |names: &[&str], each: f64| {
        let of = |name| stat(&stats, name, "usec=") + each * stat(&stats, name, "calls=");
        names.iter().copied().map(of).sum::<f64>()
    };
    let accounting = cost(&SENT_ALONE, alone) + cost(&PIPELINED, in_pipeline);
    100.0 * accounting / (cpu - accounting)
}

/// The server's CPU in microseconds, and its statistics of commands.
fn observe(server: &mut Server, work: impl FnOnce()) -> (f64, String) {
    let mut direct = server.client();
    direct.ok("CONFIG RESETSTAT");
    let before = server.process().cpu_time();
    work();
    let cpu = (server.process().cpu_time() - before).as_secs_f64() * 1e6;
    (cpu, direct.run("INFO commandstats").text())
}

fn stat(stats: &str, command: &str, field: &str) -> f64 {
    let line = stats.lines().find_map(|line| line.strip_prefix(&format!("cmdstat_{command}:")));
    let value = line.and_then(|line| line.split(',').find_map(|part| part.strip_prefix(field)));
    value.map_or(0.0, |value| value.parse().expect("a number"))
}

fn run_load(proxy: &Proxy, arguments: &str, requests: usize) {
    let options = format!(
        "-p {} --user tenant0 -a secret -c 50 -r 1000 -n {requests} -q -t set,get {arguments}",
        proxy.port
    );
    let mut benchmark = Command::new(Flavor::Redis8.program("redis-benchmark"));
    benchmark.args(options.split(' ')).stdout(Stdio::null()).stderr(Stdio::null());
    assert!(benchmark.status().expect("run redis-benchmark").success());
}

fn login(proxy: &Proxy, tenant: usize) -> Client {
    let mut client = Client::connect(proxy.port);
    client.ok(&format!("AUTH tenant{tenant} secret"));
    client
}

/// For three seconds, each tenant in turn overwrites a hundred of its keys.
fn write_as_all(proxy: &Proxy, tenants: usize) {
    let mut clients = Vec::from_iter((0..tenants).map(|tenant| login(proxy, tenant)));
    let (start, mut round) = (Instant::now(), 0);
    while start.elapsed() < Duration::from_secs(3) {
        let set =
            |n: usize| cotenant_testkit::encode(&["SET", &format!("old:{}", n % 10_000), "new"]);
        let pipeline = Vec::from_iter((100 * round..100 * (round + 1)).flat_map(set));
        for some in clients.chunks_mut(50) {
            some.iter_mut().for_each(|client| client.write(&pipeline));
            for client in some {
                (0..100).for_each(|_| assert_eq!(client.read(), Value::ok()));
            }
        }
        round += 1;
    }
}

/// A tenant near its limit has a ledger, which a second walk over its keys fills.
fn measure_ledger() {
    const KEYS: u64 = 940_000;
    let server = Server::start_with(Flavor::Redis8, &["--enable-debug-command", "yes"]);
    server.client().ok(&format!("DEBUG POPULATE {KEYS} tenant:tenant0:old"));
    let peak_with = |settings: &str, ledgers: u64| {
        let mut direct = server.client();
        direct.ok("CONFIG RESETSTAT");
        let proxy = Proxy::cotenant_with(&server, "cotenant", 1, settings);
        eventually("each walk has measured every key", || {
            sleep(Duration::from_millis(200));
            let measured = stat(&direct.run("INFO commandstats").text(), "memory|usage", "calls=");
            measured as u64 >= (1 + ledgers) * KEYS
        });
        assert_eq!(direct.info("tracking_clients"), Some(ledgers.to_string()));
        proxy.process.peak_memory_bytes() as f64
    };
    let (far, near) = (peak_with(FAR_AWAY, 0), peak_with("max_keys = 1000000", 1));
    assert!(near > far, "no ledger was measured");
    println!();
    at_most("bytes of gateway memory for each key near a limit", (near - far) / KEYS as f64, 32.0);
}
