//! How fast a migration copies, and what a paced one does to a neighbour's latency.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::process::Command;
use std::sync::LazyLock;
use std::thread::sleep;
use std::time::{Duration, Instant};

use cotenant_jobs::migration::{Move, Phase, Record};
use cotenant_resp::{Commands, Frames, ReplyScanner};
use cotenant_testkit::{Client, Flavor, Server, Value, eventually, free_port, tools_dir};

use crate::proxies::Proxy;
use crate::{at_least, at_most, quantile};

static KEYS: LazyLock<usize> =
    LazyLock::new(|| std::env::var("KEYS").map_or(300_000, |keys| keys.parse().expect("KEYS")));
/// Four in five are strings of 100 bytes, half of which expire. The rest are hashes of ten fields.
const FILL: &str = "
    for i = ARGV[1], ARGV[1] + 999 do
        local key, text = 'tenant:tenant0:key:' .. i, redis.sha1hex(i) .. redis.sha1hex(-i)
        if i % 5 == 0 then
            for f = 1, 10 do redis.call('HSET', key, 'field' .. f, text:sub(f * 5, f * 5 + 15)) end
        else
            redis.call('SET', key, text .. text:reverse():sub(1, 20))
            if i % 2 == 0 then redis.call('EXPIRE', key, 99999) end
        end
    end";

struct Setup {
    gateway: Proxy,
    admin_port: u16,
    source: Server,
    target: Server,
}

impl Setup {
    fn start() -> Self {
        let ([source, target], admin_port) = ([Flavor::Redis8; 2].map(Server::start), free_port());
        let mut sections =
            format!("[admin]\nlisten = '127.0.0.1:{admin_port}'\ntoken = 'benchmark'\n");
        sections +=
            &format!("[pools.a]\nurl = '{}'\n[pools.b]\nurl = '{}'\n", source.url(), target.url());
        for (n, pool) in ["a", "a", "b"].iter().enumerate() {
            sections += &format!("[tenants.tenant{n}]\npassword = 'secret'\npool = '{pool}'\n");
        }
        let mut gateway = Proxy::cotenant_of(&source, "cotenant", &sections);
        assert!(gateway.process.wait_for_port(admin_port));
        eventually("the tenant is placed", || gateway.client().run("GET absent").is_null());
        let fill = |first: usize| vec!["EVAL".into(), FILL.into(), "0".into(), first.to_string()];
        assert!(
            source.client().pipeline((0..*KEYS).step_by(1000).map(fill)).iter().all(Value::is_null)
        );
        Self { gateway, admin_port, source, target }
    }

    fn ask(&self, method: &str, path: &str, body: &str) -> Record {
        let mut stream = TcpStream::connect(("127.0.0.1", self.admin_port)).unwrap();
        let head = format!("{method} /api/v1/tenants/tenant0/migration{path} HTTP/1.0");
        let headers = format!("Authorization: Bearer benchmark\r\nContent-Length: {}", body.len());
        stream.write_all(format!("{head}\r\n{headers}\r\n\r\n{body}").as_bytes()).unwrap();
        let mut response = String::new();
        stream.read_to_string(&mut response).unwrap();
        serde_json::from_str(response.split_once("\r\n\r\n").unwrap().1).expect(&response)
    }

    fn start_move(&self, pace: u8) {
        let options = format!(r#"{{"pace": {pace}, "stop_before_cutover": true}}"#);
        self.ask("POST", "", &format!(r#"{{"to": "b", "options": {options}}}"#));
    }

    fn job(&self) -> Move {
        self.ask("GET", "", "").latest.unwrap()
    }

    fn reaches(&self, phase: Phase) -> Instant {
        eventually("the move gets on", || self.job().phase >= phase);
        assert!(!self.job().phase.is_final(), "{:?}", self.job());
        Instant::now()
    }

    fn abort(&self) {
        self.ask("POST", "/abort", "");
        eventually("the copy is purged", || !self.ask("GET", "", "").has_work());
    }

    /// Times a copy that is not the gateway's, and removes it.
    fn time(&self, copy: impl FnOnce()) -> f64 {
        let start = Instant::now();
        copy();
        let (seconds, mut target) = (start.elapsed().as_secs_f64(), self.target.client());
        let keys = target.run("KEYS tenant:tenant0:*");
        assert_eq!(keys.items().len(), *KEYS);
        target.pipeline(keys.items().iter().map(|key| vec![b"DEL", key.bytes()]));
        seconds
    }
}

fn exchange(mut stream: &TcpStream, commands: &Commands) -> Vec<u8> {
    stream.write_all(&commands.bytes).unwrap();
    let (mut replies, mut scanner, mut piece) =
        (Vec::new(), ReplyScanner::default(), vec![0; 1 << 16]);
    let (mut scanned, mut left) = (0, commands.count);
    while left > 0 {
        let read = stream.read(&mut piece).unwrap();
        replies.extend(&piece[..read]);
        let more = scanner.scan(&replies[scanned..], left).unwrap();
        (scanned, left) = (scanned + more.bytes, left - more.replies);
    }
    replies
}

/// `copy_keys.py`, with next to no time spent in the client.
fn copy_natively(source: &Client, target: &Client) {
    let mut cursor = String::from("0");
    loop {
        let scan = Commands::one(&["SCAN", &cursor, "MATCH", "tenant:tenant0:*", "COUNT", "1000"]);
        let found = exchange(source.stream(), &scan);
        let (next, keys) = Frames::new(&found).next().unwrap().pairs().next().unwrap();
        let keys = || keys.items().map(|key| key.string().unwrap());
        let reads = keys()
            .fold(Commands::default(), |all, key| all.and(&[b"DUMP", key]).and(&[b"PTTL", key]));
        let (dumped, mut writes) = (exchange(source.stream(), &reads), Commands::default());
        let mut replies = Frames::new(&dumped);
        for key in keys() {
            let payload = replies.next().unwrap().string().unwrap();
            let ttl = replies.next().unwrap().int().unwrap().max(0).to_string();
            writes.add(&[b"RESTORE", key, ttl.as_bytes(), payload, b"REPLACE"]);
        }
        exchange(target.stream(), &writes);
        cursor = next.text().unwrap().into();
        if cursor == "0" {
            return;
        }
    }
}

pub fn compare_with_a_script() {
    let setup = Setup::start();
    let (mut copy, mut verified, mut native) = (Vec::new(), Vec::new(), Vec::new());
    for _ in 0..3 {
        setup.start_move(100);
        let began = setup.reaches(Phase::Copying);
        copy.push((setup.reaches(Phase::Verifying) - began).as_secs_f64());
        verified.push((setup.reaches(Phase::Waiting) - began).as_secs_f64());
        assert_eq!(setup.job().progress.verified_keys, *KEYS as u64);
        setup.abort();
        native.push(setup.time(|| copy_natively(&setup.source.client(), &setup.target.client())));
    }
    let script = setup.time(|| {
        let mut python = Command::new(tools_dir().join("clients/python/bin/python"));
        python.arg(concat!(env!("CARGO_MANIFEST_DIR"), "/benches/gateway/copy_keys.py"));
        python.args([&setup.source, &setup.target].map(|server| server.port().to_string()));
        assert!(python.status().expect("run scripts/install-clients").success());
    });
    let [copy, verified, native] = [copy, verified, native].map(|mut all| quantile(&mut all, 0.5));
    println!(
        "\nCopying {} keys\n\n| | Seconds | Thousands of keys a second |\n|---|---|---|",
        *KEYS
    );
    for (name, seconds) in [
        ("cotenant, unpaced", copy),
        ("with verification", verified),
        ("the script, with redis-py", script),
        ("the script's commands, from Rust", native),
    ] {
        println!("| {name} | {seconds:.2} | {:.0} |", *KEYS as f64 / seconds / 1000.0);
    }
    println!();
    at_least("copy: the script / cotenant", script / copy, 2.0);
    println!("       copy: its commands from Rust / cotenant = {:.2}", native / copy);
}

/// One neighbour on each pool sends a GET after each short rest, before, during and after a move.
pub fn compare_neighbours() {
    let setup = Setup::start();
    let mut neighbours = [1, 2].map(|n| {
        let mut client = Client::connect(setup.gateway.port);
        client.ok(&format!("AUTH tenant{n} secret"));
        client
    });
    let mut sample = |into: &mut [Vec<f64>; 2], rounds| {
        for _ in 0..rounds {
            for (client, samples) in neighbours.iter_mut().zip(&mut *into) {
                let start = Instant::now();
                assert!(client.run("GET absent").is_null());
                samples.push(start.elapsed().as_secs_f64() * 1e6);
                sleep(Duration::from_micros(150));
            }
        }
    };
    let (mut alone, mut beside) = <([Vec<f64>; 2], [Vec<f64>; 2])>::default();
    sample(&mut alone, 10_000);
    setup.start_move(10);
    let began = setup.reaches(Phase::Copying);
    while setup.job().phase < Phase::Waiting {
        sample(&mut beside, 1000);
    }
    let seconds = began.elapsed().as_secs_f64();
    setup.abort();
    sample(&mut alone, 10_000);
    println!(
        "\nCopied and verified at the default pace in {seconds:.0} s. A neighbour's microseconds\n"
    );
    println!("| | p50 alone | p50 beside | p99 alone | p99 beside |\n|---|---|---|---|---|");
    let ratios = [0, 1].map(|side| {
        let [a, b, c, d] =
            [(true, 0.5), (false, 0.5), (true, 0.99), (false, 0.99)].map(|(is_alone, at)| {
                quantile(if is_alone { &mut alone[side] } else { &mut beside[side] }, at)
            });
        println!("| on the {} | {a:.0} | {b:.0} | {c:.0} | {d:.0} |", ["source", "target"][side]);
        d / c
    });
    println!();
    at_most("a neighbour's p99: beside a move / alone", ratios[0].max(ratios[1]), 2.0);
}
