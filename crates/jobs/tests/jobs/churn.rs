//! A tenant that writes all the time, to big keys of every type and to small ones. A private
//! server is given the same commands.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::thread::{self, JoinHandle};

use cotenant_jobs::migration::Place;
use cotenant_testkit::sample_data::{Seeded, collection, words};
use cotenant_testkit::{Flavor, Server, Value, eventually};

use crate::direct::Direct;
use crate::host::Host;

const SIZE: u64 = 6000;
const FAR: u64 = 4_000_000_000_000;
const PAD: &str = "long-enough-to-make-its-key-a-big-one";

pub struct Churn {
    stop: Arc<AtomicBool>,
    count: Arc<AtomicU64>,
    writer: JoinHandle<()>,
    oracle: Server,
    host: Host,
}

fn first_data() -> Vec<Vec<String>> {
    let mut all = Vec::new();
    all.extend(collection("HSET hash".into(), SIZE, |i| {
        vec![format!("f{i}"), format!("{PAD}{i}")]
    }));
    all.extend(collection("SADD set".into(), SIZE, |i| vec![format!("{PAD}{i}")]));
    all.extend(collection("ZADD zset".into(), SIZE, |i| vec![i.to_string(), format!("{PAD}{i}")]));
    for list in ["queue", "capped", "stack"] {
        all.extend(collection(format!("RPUSH {list}"), SIZE, |i| vec![format!("{PAD}{i}")]));
    }
    all.extend(collection("RPUSH alike".into(), SIZE, |i| vec![format!("{PAD}{}", i / 5000)]));
    all.extend((1..=1500).map(|i| words(&format!("XADD stream {i}-0 f {PAD}{PAD}{PAD}"))));
    all.extend((0..300).map(|i| words(&format!("SET k{i} {i}"))));
    let lines = [
        "SETBIT bits 2000000 1",
        "XGROUP CREATE stream g 0",
        "XGROUP CREATECONSUMER stream g thief",
        "XREADGROUP GROUP g idle COUNT 900 STREAMS stream >",
    ];
    all.into_iter().chain(lines.map(words)).collect()
}

/// `n` counts the commands.
fn next_command(random: &mut Seeded, n: u64, has_field_expiry: bool) -> String {
    let (i, k, few) = (random.below(SIZE), random.below(400), 1 + random.below(3));
    match random.below(36) {
        0 => format!("HSET hash f{i} {n} new{n} {n}"),
        1 => format!("HDEL hash f{i}"),
        2 if has_field_expiry => format!("HPEXPIREAT hash {} FIELDS 1 f{i}", FAR + n),
        3 => format!("SADD set {n}"),
        4 => format!("SREM set {PAD}{i}"),
        5 => format!("ZADD zset CH {n}.25 {PAD}{i} {i} new{n}"),
        6 => format!("ZINCRBY zset -3 {PAD}{i}"),
        7 => format!("{} zset", ["ZPOPMIN", "ZPOPMAX"][n as usize % 2]),
        8 => format!("ZREMRANGEBYRANK zset 0 {}", few - 1),
        9 => format!("LPUSH queue {n}a {n}b"),
        10 => format!("RPOP queue {few}"),
        11 => format!("LPUSH capped {n}"),
        12 => format!("LTRIM capped 0 {SIZE}"),
        13 => format!("RPUSH stack {n}"),
        14 => "RPOP stack".into(),
        15 => "LMOVE stack stack LEFT RIGHT".into(),
        16 => format!("SETBIT bits {} {}", i * 400, n % 2),
        17 => format!("APPEND bits {n}"),
        18 => format!("BITFIELD bits SET u16 #{} {k}", i * 20),
        19 | 20 => format!("XADD stream MAXLEN 1500 {}-0 f {PAD}{PAD}{PAD}", 2000 + n),
        21 => format!("XREADGROUP GROUP g c{few} COUNT {few}0 STREAMS stream >"),
        22 => format!("XACK stream g {}-0 {}-0", i / 8, (2000 + n).saturating_sub(k)),
        23 => format!("XDEL stream {}-0", (2000 + n).saturating_sub(k)),
        24 => format!("XCLAIM stream g thief 0 {}-0", (2000 + n).saturating_sub(k)),
        25 => format!("PEXPIREAT {} {}", ["hash", "queue", "bits"][few as usize - 1], FAR + n),
        26 => format!("PERSIST {}", ["hash", "queue", "bits"][few as usize - 1]),
        27 => format!("SET k{k} {n} PXAT {}", FAR + n),
        28 => format!("DEL k{k}"),
        29 => format!("HINCRBY small{} f{few} 1", k % 20),
        30 => format!("XADD log{} {n}-1 n {n}", k % 5),
        31 if k == 0 => format!("LSET queue {} {n}", i / 2),
        32 if k == 0 => format!("ZREMRANGEBYRANK zset {0} {0}", i / 2),
        _ => format!("INCR k{k}"),
    }
}

impl Churn {
    /// The oracle is of this flavor. `databases` is how many the tenant uses.
    pub fn start(host: &Host, flavor: Flavor, databases: u64, has_field_expiry: bool) -> Self {
        let oracle = Server::start(flavor);
        let (through, mut private) = (host.clone(), Direct::private(&oracle));
        let mut both = move |database, command: &[String]| {
            let replies = [through.request(database, command), private.call(database, command)];
            assert!(
                !replies.iter().any(|it| matches!(it, Value::Error(_))),
                "{command:?} {replies:?}"
            );
        };
        first_data().iter().for_each(|command| both(0, command));
        let (stop, count) = (Arc::new(AtomicBool::new(false)), Arc::new(AtomicU64::new(0)));
        let (stopped, counted) = (stop.clone(), count.clone());
        let writer = thread::spawn(move || {
            let mut random = Seeded(7);
            while !stopped.load(SeqCst) {
                let line =
                    next_command(&mut random, counted.fetch_add(1, SeqCst), has_field_expiry);
                let database = if line.starts_with("INCR") { random.below(databases) } else { 0 };
                both(database as u8, &words(&line));
                thread::sleep(std::time::Duration::from_micros(200));
            }
        });
        Self { stop, count, writer, oracle, host: host.clone() }
    }

    /// For a key that it does not write by itself.
    pub fn write(&self, line: &str) {
        assert_eq!(self.host.request(0, &words(line)), self.oracle.client().run(line));
    }

    pub fn wait_for_writes(&self) {
        let before = self.count.load(SeqCst);
        eventually("the tenant has written more", || self.count.load(SeqCst) > before + 200);
    }

    /// Stops, and requires that this place has what the private server has.
    #[track_caller]
    pub fn finish(self, place: &Place) {
        self.wait_for_writes();
        self.stop.store(true, SeqCst);
        self.writer.join().unwrap();
        self.host.direct(place).data().assert_same(&Direct::private(&self.oracle).data(), 0);
    }
}
