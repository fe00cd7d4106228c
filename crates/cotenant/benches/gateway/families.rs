//! Every family of commands beside the peers, on a load that nothing was tuned for: 50 tenants,
//! skewed keys, values of mixed sizes, and the gateway's default of a worker for each core.

use std::io::{Read, Write};
use std::time::{Duration, Instant};

use cotenant_resp::ReplyScanner;
use cotenant_testkit::{Client, Flavor, Server, Value, encode};
use rand::prelude::*;

use crate::proxies::Proxy;
use crate::quantile;

const TENANTS: usize = 50;
const KEYS: usize = 40;
/// Rounds of a family's commands that a client sends at a time.
const DEPTH: usize = 4;
const TURN: Duration = Duration::from_millis(120);

/// A name, what fills each key, and one round. `K` is a key, `V` a value, `M` a member and `N`
/// the size. What stands in brackets is repeated `N` times, with `I` counting.
/// `P` matches the tenant's keys, and `C` is the count that gives about `N` of them.
const FAMILIES: [(&str, &str, &str); 26] = [
    ("Strings", "SET K V", "GET K; SET K V"),
    ("Counters", "", "INCR K; EXPIRE K 100"),
    ("Many strings", "MSET [K.I V]", "MGET [K.I]"),
    ("Keys", "", "SET K 1; EXISTS K; TTL K; TYPE K; DEL K"),
    ("Hashes", "HSET K [I V]", "HGET K M; HSET K M V"),
    ("`HGETALL`", "HSET K [I V]", "HGETALL K"),
    ("`HSCAN`", "HSET K [I V]", "HSCAN K 0"),
    ("Lists", "RPUSH K [V]", "LPUSH K V; RPOP K; LRANGE K 0 -1"),
    ("Blocking pops", "", "RPUSH K V; BLPOP K 1"),
    ("Sets", "SADD K [I]", "SADD K M; SISMEMBER K M; SMEMBERS K"),
    ("Stored results", "SADD K [I]", "SUNIONSTORE K.to K K"),
    ("Sorted sets", "ZADD K [I I]", "ZINCRBY K 1 M; ZRANK K M; ZRANGE K 0 -1 WITHSCORES"),
    ("`SORT`", "RPUSH K [I]", "SORT K DESC"),
    ("Bitmaps", "", "SETBIT K M 1; BITCOUNT K"),
    ("HyperLogLogs", "", "PFADD K [I]; PFCOUNT K"),
    ("Places", "GEOADD K [I 0 I]", "GEOADD K 1 1 M; GEODIST K 0 M"),
    ("Streams", "", "XADD K MAXLEN ~ N * f V; XREVRANGE K + - COUNT N"),
    (
        "Consumer groups",
        "XGROUP CREATE K g 0 MKSTREAM",
        "XADD K MAXLEN ~ N * f V; XREADGROUP GROUP g c NOACK STREAMS K >",
    ),
    ("Transactions", "", "MULTI; HSET K [I 1]; EXPIRE K 100; EXEC"),
    ("Watched transactions", "", "WATCH K; GET K; MULTI; SET K V; EXEC"),
    ("Scripts", "", "EVAL return(redis.call('sadd',KEYS[1],unpack(ARGV))) 1 K [I]"),
    ("`PUBLISH`", "", "PUBLISH K V"),
    ("`SCAN`", "", "SCAN 0 COUNT N"),
    ("`SCAN` of own keys", "SET K 1", "SCAN 0 MATCH P COUNT C"),
    ("`PING`", "", "PING"),
    ("`INFO`", "", "INFO"),
];

/// What a template is filled in with.
struct Filling {
    /// The prefix that the client has to write itself.
    owner: String,
    key: String,
    size: usize,
}

impl Filling {
    fn commands(&self, template: &str, rng: &mut StdRng) -> Vec<Vec<String>> {
        let lines = template.split("; ").filter(|line| !line.is_empty());
        let command = |line: &str| {
            let (head, repeated) = line.split_once(" [").unwrap_or((line, ""));
            let repeated = repeated.trim_end_matches(']').split_whitespace();
            let repeated = (0..self.size).flat_map(|at| repeated.clone().map(move |it| (it, at)));
            let words = head.split(' ').map(|word| (word, 0)).chain(repeated);
            words.map(|(word, at)| self.word(word, at, rng)).collect()
        };
        lines.map(command).collect()
    }

    fn word(&self, word: &str, at: usize, rng: &mut StdRng) -> String {
        match word {
            "K" => self.key.clone(),
            "K.I" => format!("{}.{at}", self.key),
            "K.to" => format!("{}.to", self.key),
            "V" => "v".repeat(self.size << rng.random_range(0..6)),
            "M" => rng.random_range(0..self.size).to_string(),
            "N" => self.size.to_string(),
            "I" => at.to_string(),
            "P" => format!("{}*", self.owner),
            "C" => (self.size * if self.owner.is_empty() { 1 } else { TENANTS }).to_string(),
            _ => word.into(),
        }
    }
}

/// A client for each tenant, with the batches that it sends in turn and the replies to each.
struct Crowd {
    clients: Vec<(Client, Vec<Vec<u8>>)>,
    replies: u32,
}

impl Crowd {
    /// `None` if the proxy does not take these commands in a pipeline.
    fn new(proxy: Option<&Proxy>, server: &Server, family: usize, size: usize) -> Option<Self> {
        let ((_, fill, round), rng) = (FAMILIES[family], &mut StdRng::seed_from_u64(1));
        let port = proxy.map_or(server.port(), |proxy| proxy.port);
        let member = |tenant: usize| {
            let mut client = Client::connect(port);
            let is_ours = proxy.is_some_and(|proxy| proxy.login.is_some());
            if is_ours {
                client.ok(&format!("AUTH tenant{tenant} secret"));
            }
            let owner = if is_ours { String::new() } else { format!("tenant:tenant{tenant}:") };
            let filling = |key| Filling {
                owner: owner.clone(),
                key: format!("{owner}{family}:{size}:{key}"),
                size,
            };
            if is_ours || proxy.is_none() {
                let fills =
                    Vec::from_iter((0..KEYS).flat_map(|it| filling(it).commands(fill, rng)));
                client.pipeline(fills);
            }
            let trial = Vec::from_iter((0..2).flat_map(|key| filling(key).commands(round, rng)));
            client.write(&Vec::from_iter(trial.iter().flat_map(|command| encode(command))));
            for _ in &trial {
                client.try_read().ok().filter(|reply| !matches!(reply, Value::Error(_)))?;
            }
            let mut batch = |_| {
                let keys = [(); DEPTH].map(|()| (KEYS as f64).powf(rng.random()) as usize - 1);
                let commands = keys.into_iter().flat_map(|key| filling(key).commands(round, rng));
                commands.flat_map(|command| encode(&command)).collect()
            };
            Some((client, (0..16).map(&mut batch).collect()))
        };
        let clients = (0..TENANTS).map(member).collect::<Option<_>>()?;
        Some(Self { clients, replies: (DEPTH * round.split("; ").count()) as u32 })
    }

    /// Returns how many commands were answered.
    fn load(&self) -> usize {
        let (start, mut batches, mut buffer) = (Instant::now(), 0, vec![0; 1 << 20]);
        loop {
            let is_last = start.elapsed() > TURN;
            for (client, own) in &self.clients {
                if batches > 0 {
                    self.read_batch(client, &mut buffer);
                }
                if !is_last {
                    client.stream().write_all(&own[batches % own.len()]).expect("write");
                }
            }
            if is_last {
                return batches * TENANTS * self.replies as usize;
            }
            batches += 1;
        }
    }

    fn read_batch(&self, client: &Client, buffer: &mut [u8]) {
        let (mut scanner, mut due, mut kept) = (ReplyScanner::default(), self.replies, 0);
        while due > 0 {
            let filled = kept + client.stream().read(&mut buffer[kept..]).expect("read");
            let scanned = scanner.scan(&buffer[..filled], due).expect("a sound reply");
            assert!(filled > kept && scanned.errors == 0, "{}", buffer[..filled].escape_ascii());
            buffer.copy_within(scanned.bytes..filled, 0);
            (due, kept) = (due - scanned.replies, filled - scanned.bytes);
        }
    }
}

pub fn compare() {
    let (mut server, only) = (Server::start(Flavor::Redis8), std::env::var("FAMILY").ok());
    let tenants = (0..TENANTS).map(|n| format!("[tenants.tenant{n}]\npassword = 'secret'\n"));
    let sections =
        format!("[pools.main]\nurl = '{}'\n{}", server.url(), String::from_iter(tenants));
    let proxies = [
        Proxy::cotenant_by_default(&server, "cotenant", &sections),
        Proxy::twemproxy(&server),
        Proxy::envoy(&server),
        Proxy::haproxy(&server),
    ];
    println!(
        "\nCPU of proxy and server together, in microseconds per command (the proxy's part)\n"
    );
    println!(
        "| Family | Size | No proxy | {} | Best peer / cotenant |\n|---|---|---|---|---|---|---|---|",
        proxies.each_ref().map(|proxy| proxy.name).join(" | ")
    );
    for (family, (name, ..)) in FAMILIES.iter().enumerate() {
        for size in [8, 80].into_iter().filter(|_| only.as_ref().is_none_or(|it| name.contains(it)))
        {
            let costs = measure(&mut server, &proxies, family, size);
            let cell = |cost: &Option<[f64; 2]>| match cost {
                Some([all, own]) if *own == 0.0 => format!("{all:.1}"),
                Some([all, own]) => format!("{all:.1} ({own:.1})"),
                None => "Refused".into(),
            };
            let best = costs[2..].iter().flatten().map(|[all, _]| *all).fold(f64::MAX, f64::min);
            let ratio = best / costs[1].expect("the gateway has every command")[0];
            let cells = Vec::from_iter(costs.iter().map(cell)).join(" | ");
            println!("| {name} | {size} | {cells} | {ratio:.2} |");
        }
    }
}

/// With no proxy, and then through each.
fn measure(
    server: &mut Server,
    proxies: &[Proxy],
    family: usize,
    size: usize,
) -> Vec<Option<[f64; 2]>> {
    let ways = Vec::from_iter([None].into_iter().chain(proxies.iter().map(Some)));
    let crowds = Vec::from_iter(ways.iter().map(|way| Crowd::new(*way, server, family, size)));
    let mut samples = vec![[Vec::new(), Vec::new()]; ways.len()];
    for _ in 0..3 {
        for ((way, crowd), samples) in ways.iter().zip(&crowds).zip(&mut samples) {
            let Some(crowd) = crowd else { continue };
            let mut times = || {
                let own = way.map_or(Duration::ZERO, |proxy| proxy.process.cpu_time());
                [own + server.process().cpu_time(), own]
            };
            let (before, commands) = (times(), crowd.load());
            for ((samples, after), before) in samples.iter_mut().zip(times()).zip(before) {
                samples.push((after - before).as_secs_f64() * 1e6 / commands as f64);
            }
        }
    }
    let medians =
        |it: [Vec<f64>; 2]| (!it[0].is_empty()).then(|| it.map(|mut it| quantile(&mut it, 0.5)));
    samples.into_iter().map(medians).collect()
}
