//! A quiet tenant's latency beside a noisy one, through the gateway and on a plain shared server.

use std::io::{Read, Write};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;
use std::time::{Duration, Instant};

use cotenant_testkit::{Client, Flavor, Server, encode};

use crate::proxies::Proxy;
use crate::{at_most, quantile};

const QUIET_PERIOD: Duration = Duration::from_millis(1);
const QUIET_REQUESTS: u32 = 1500;
/// For the noisy clients' threads to start.
const WARM_UP: Duration = Duration::from_millis(300);
const ROUNDS: usize = 5;
const HUGE_SETS: usize = 2;
/// Where the noisy tenant's keys are on the server.
const STORED: &str = "tenant:tenant1:";

#[derive(Clone, Copy, PartialEq)]
enum Noise {
    None,
    Flood,
    WholeRead,
    Keys,
    Delete,
    Storm,
}

const NOISES: [(Noise, &str, usize); 5] = [
    (Noise::WholeRead, "`HGETALL` of 300,000 fields", 1),
    (Noise::Keys, "`KEYS` among 500,000 keys", 1),
    (Noise::Delete, "`DEL` of 1,000,000 members", 1),
    (Noise::Flood, "50 pipelines of 1,000 `SET`s", 50),
    (Noise::Storm, "50 threads that connect, `GET` and leave", 50),
];

#[derive(Clone, Copy)]
struct Route {
    port: u16,
    is_gateway: bool,
}

impl Route {
    fn connect(self, tenant: &str) -> Client {
        let mut client = Client::connect(self.port);
        client.ok(&format!("AUTH {tenant} secret"));
        client
    }

    fn key(self, name: &str) -> String {
        format!("{}{name}", if self.is_gateway { "" } else { STORED })
    }
}

pub fn run() {
    let server = Server::start(Flavor::Redis8);
    let tenants = "[tenants.tenant0]\npassword = 'secret'\n[tenants.tenant1]\npassword = 'secret'";
    let settings = format!("[pools.main]\nurl = '{}'\n{tenants}", server.url());
    let gateway = Proxy::cotenant_by_default(&server, "cotenant", &settings);
    let mut direct = server.client();
    for tenant in ["tenant0", "tenant1"] {
        direct.ok(&format!("ACL SETUSER {tenant} on >secret ~* +@all"));
    }
    let routes = [(server.port(), false), (gateway.port, true)]
        .map(|(port, is_gateway)| Route { port, is_gateway });
    let idle = compare(&mut direct, routes, Noise::None, 0).map(|(latency, _)| latency);
    println!("\nA quiet tenant's p99 in milliseconds (the neighbour's rounds per second)\n");
    println!("| Beside | Plain server | cotenant |\n|---|---|---|");
    println!("| Nothing | {:.2} | {:.2} |", idle[0], idle[1]);
    let rows = NOISES.map(|(noise, name, clients)| {
        let [plain, ours] = compare(&mut direct, routes, noise, clients);
        println!("| {name} | {:.2} ({:.1}) | {:.2} ({:.1}) |", plain.0, plain.1, ours.0, ours.1);
        (name, ours.0, f64::max(plain.0 / 10.0, idle[1] * 2.0))
    });
    println!();
    for (name, figure, target) in rows {
        at_most(&format!("p99 beside {name}"), figure, (target * 100.0).round() / 100.0);
    }
}

/// The median round of each route. They take turns, so that the machine's noise falls on both.
fn compare(
    direct: &mut Client,
    routes: [Route; 2],
    noise: Noise,
    clients: usize,
) -> [(f64, f64); 2] {
    prepare(direct, noise);
    let mut round = |route| {
        for copy in (0..HUGE_SETS).filter(|_| noise == Noise::Delete) {
            assert_eq!(direct.run(&format!("COPY {STORED}huge {STORED}huge{copy}")).int(), 1);
        }
        beside(route, noise, clients)
    };
    let rounds = [(); ROUNDS].map(|()| routes.map(&mut round));
    [0, 1].map(|route| {
        let mut results = rounds.map(|round| round[route]);
        results.sort_by(|a, b| a.0.total_cmp(&b.0));

        results[ROUNDS / 2]
    })
}

fn prepare(direct: &mut Client, noise: Noise) {
    let remove = "for _, key in ipairs(redis.call('KEYS', ARGV[1])) do redis.call('DEL', key) end";
    assert!(direct.call(&["EVAL", remove, "0", &format!("{STORED}*")]).is_null());
    let mut fill = |count: usize, call: &str| {
        let script = format!("for n = 1, {count} do redis.call({call}) end");
        assert!(direct.call(&["EVAL", &script, "0", STORED]).is_null());
    };
    match noise {
        Noise::WholeRead => fill(300_000, "'HSET', ARGV[1] .. 'big', 'field' .. n, 'value' .. n"),
        Noise::Keys => fill(500_000, "'SET', ARGV[1] .. n, 'value'"),
        Noise::Delete => fill(1_000_000, "'SADD', ARGV[1] .. 'huge', 'member' .. n"),
        _ => {}
    }
}

/// The quiet tenant's p99 in milliseconds, and the noisy one's rounds per second.
fn beside(route: Route, noise: Noise, clients: usize) -> (f64, f64) {
    let (mut quiet, stop, start) =
        (route.connect("tenant0"), AtomicBool::new(false), Instant::now());
    assert!(quiet.run("GET absent").is_null());
    thread::scope(|scope| {
        let spawn = |_| scope.spawn(|| make_noise(route, noise, &stop));
        let noisy: Vec<_> = (0..clients).map(spawn).collect();
        thread::sleep(WARM_UP);
        let mut latencies = open_loop(quiet);
        stop.store(true, Relaxed);
        let rounds: usize = noisy.into_iter().map(|client| client.join().expect("noise")).sum();
        (quantile(&mut latencies, 0.99), rounds as f64 / start.elapsed().as_secs_f64())
    })
}

/// Sends on schedule whether or not replies have come, and counts from when each request was due.
fn open_loop(mut quiet: Client) -> Vec<f64> {
    let mut writer = quiet.stream().try_clone().expect("clone a socket");
    let (start, request) = (Instant::now(), encode(&["GET", "absent"]));
    let due = move |n: u32| start + QUIET_PERIOD * n;
    thread::spawn(move || {
        for n in 0..QUIET_REQUESTS {
            thread::sleep(due(n) - Instant::now());
            writer.write_all(&request).expect("write");
        }
    });
    let latency = |n| {
        assert!(quiet.read().is_null());
        due(n).elapsed().as_secs_f64() * 1e3
    };
    (0..QUIET_REQUESTS).map(latency).collect()
}

/// Returns how many rounds it made.
fn make_noise(route: Route, noise: Noise, stop: &AtomicBool) -> usize {
    let (mut client, mut buffer) = (route.connect("tenant1"), vec![0; 64 << 10]);
    let set = |n| encode(&["SET", &route.key(&format!("key{n}")), "0123456789abcdef"]);
    let requests = match noise {
        Noise::Flood => (0..1000).flat_map(set).collect(),
        Noise::WholeRead => encode(&["HGETALL", &route.key("big")]),
        _ => encode(&["KEYS", &route.key("*77*")]),
    };
    let requests = [requests, encode(&["PING"])].concat();
    let mut rounds = 0;
    while !stop.load(Relaxed) && (noise != Noise::Delete || rounds < HUGE_SETS) {
        match noise {
            Noise::Storm => assert!(route.connect("tenant1").run("GET absent").is_null()),
            Noise::Delete => {
                thread::sleep(QUIET_PERIOD * QUIET_REQUESTS / (HUGE_SETS as u32 + 1));
                assert_eq!(client.call(&["DEL", &route.key(&format!("huge{rounds}"))]).int(), 1);
            }
            _ => {
                client.write(&requests);
                skip_to_pong(&client, &mut buffer);
            }
        }
        rounds += 1;
    }
    rounds
}

/// Parsing the replies would take a core from the gateway or the server.
fn skip_to_pong(client: &Client, buffer: &mut [u8]) {
    const PONG: &[u8] = b"+PONG\r\n";
    let mut tail = Vec::new();
    while !tail.ends_with(PONG) {
        let count = client.stream().read(buffer).expect("read");
        assert!(count > 0 && buffer[0] != b'-', "the noisy tenant was refused or disconnected");
        tail.extend(&buffer[count.saturating_sub(PONG.len())..count]);
    }
}
