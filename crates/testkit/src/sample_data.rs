//! Seeded data sets, as the commands that write them.

use std::time::{SystemTime, UNIX_EPOCH};

use crate::{Client, Flavor, Server, Value};

pub type Command = Vec<String>;

/// Runs `commands`, and fails on any error.
#[track_caller]
pub fn load(client: &mut Client, commands: impl IntoIterator<Item = Command>) {
    let mut commands = commands.into_iter().peekable();
    while commands.peek().is_some() {
        for reply in client.pipeline(commands.by_ref().take(1000)) {
            assert!(!matches!(reply, Value::Error(_)), "{reply:?}");
        }
    }
}

/// Runs `line(i)` for each `i` below `count`.
#[track_caller]
pub fn repeat(server: &Server, count: u64, line: impl Fn(u64) -> String) {
    load(&mut server.client(), (0..count).map(|index| words(&line(index))));
}

/// The words of `line`, as a command.
pub fn words(line: &str) -> Command {
    line.split(' ').map(String::from).collect()
}

/// SplitMix64: the same numbers on every machine and with every release of every library.
pub struct Seeded(pub u64);

impl Seeded {
    pub fn below(&mut self, limit: u64) -> u64 {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mixed = (self.0 ^ self.0 >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let mixed = (mixed ^ mixed >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
        (mixed ^ mixed >> 31) % limit
    }

    /// At least `least`, and now and then much more.
    pub fn long_tailed(&mut self, least: u64, most: u64) -> u64 {
        let unit = (self.below(1 << 30) + 1) as f64 / f64::from(1 << 30);
        most.min((least as f64 / unit.powf(0.67)) as u64)
    }

    pub fn token(&mut self, length: u64) -> String {
        (0..length)
            .map(|_| char::from(b"abcdefghijklmnopqrstuvwxyz012345"[self.below(32) as usize]))
            .collect()
    }

    pub fn prose(&mut self, length: u64) -> String {
        const WORDS: [&str; 8] =
            ["invoice ", "sent ", "draft ", "due ", "item ", "net ", "tax ", "to "];
        let mut text = String::new();
        while (text.len() as u64) < length {
            text += WORDS[self.below(8) as usize];
        }
        text.truncate(length as usize);
        text
    }
}

const DAY_MS: u64 = 86_400_000;

fn now_ms() -> u64 {
    SystemTime::now().duration_since(UNIX_EPOCH).expect("a clock after 1970").as_millis() as u64
}

/// `count` items after `start`, in commands of at most 500.
pub fn collection(
    start: String,
    count: u64,
    mut item: impl FnMut(u64) -> Command,
) -> impl Iterator<Item = Command> {
    (0..count).step_by(500).map(move |first| {
        let items = (first..count.min(first + 500)).flat_map(&mut item);
        words(&start).into_iter().chain(items).collect()
    })
}

/// Every type that `flavor` has, in each of its encodings, in databases 0 and 3.
pub fn every_type(flavor: Flavor) -> Vec<Command> {
    let mut random = Seeded(1);
    let mut all = Vec::new();
    let mut set = |name: String, value: String| all.push(vec!["SET".into(), name, value]);
    for length in [0, 1, 31, 32, 44, 45, 63, 64, 252, 253, 16_383, 16_384, 70_000, 600_000] {
        set(format!("token:{length}"), random.token(length));
        set(format!("prose:{length}"), random.prose(2 * length));
    }
    for number in [0, -1, 127, -129, 9999, 10_000, 1 << 31, i64::MIN, i64::MAX] {
        set(number.to_string(), number.to_string());
    }
    set(String::new(), "007".into());
    set("long".repeat(100), "x".into());
    for (count, width) in [(1, 3), (7, 10), (100, 20), (5, 300), (700, 8), (3000, 90), (3, 16_378)]
    {
        let name = format!("{count}x{width}");
        let mut text = |i: u64| format!("{i:03}{}", random.token(width - 3));
        all.extend(collection(format!("RPUSH list:{name}"), count, |i| vec![text(i)]));
        all.extend(collection(format!("SADD set:{name}"), count, |i| vec![text(i)]));
        all.extend(collection(format!("HSET hash:{name}"), count, |i| {
            vec![format!("f{i}"), text(i)]
        }));
        all.extend(collection(format!("ZADD zset:{name}"), count, |i| {
            vec![format!("{i}.5"), text(i)]
        }));
        let number = |i: u64| vec![(i << (width % 50)).to_string()];
        all.extend(collection(format!("SADD integers:{name}"), count, number));
        all.extend(collection(format!("RPUSH numbers:{name}"), count, number));
        all.extend((1..=count).map(|i| words(&format!("XADD stream:{name} {i}-1 f {}", text(i)))));
        all.push(words(&format!("PEXPIREAT hash:{name} {}", now_ms() + DAY_MS + count)));
        if matches!(flavor, Flavor::Redis8 | Flavor::Valkey9) {
            let key = format!("field-ttl:{name}");
            all.extend(collection(format!("HSET {key}"), count, |i| {
                vec![format!("f{i}"), text(i)]
            }));
            all.push(words(&format!("HEXPIRE {key} 90000 FIELDS 2 f0 f2")));
        }
        if flavor == Flavor::Redis8 {
            all.extend(collection(format!("ARINSERT array:{name}"), count, |i| vec![text(i)]));
        }
    }
    let mut lines = vec![
        "ZADD zset:700x8 inf top -inf bottom",
        "XADD stream:emptied MAXLEN 0 1-1 f v",
        "XDEL stream:700x8 5-1",
        "XGROUP CREATE stream:700x8 idle 0",
        "XGROUP CREATE stream:700x8 busy 0",
        "XREADGROUP GROUP busy first COUNT 3 STREAMS stream:700x8 >",
        "XREADGROUP GROUP busy second COUNT 9 STREAMS stream:700x8 >",
        "PFADD estimate a b c",
        "GEOADD places 13.4 52.5 berlin",
    ];
    if flavor == Flavor::Redis8 {
        lines.extend([
            "XNACK stream:700x8 busy FAIL IDS 1 1-1",
            "XADD stream:once IDMP producer first * f v",
            "ARSET array:sparse 0 word 1 3.5",
            "ARSET array:sparse 90000000 far",
            "VADD vectors VALUES 3 1 2 3 first",
        ]);
    }
    lines.extend(["SELECT 3", "SET elsewhere 1 EX 90000", "RPUSH list:1x3 other", "SELECT 0"]);
    all.extend(lines.into_iter().map(words));
    if flavor != Flavor::Redis62 {
        let source = "#!lua name=library\nredis.register_function('one', function() return 1 end)";
        all.push(vec!["FUNCTION".into(), "LOAD".into(), source.into()]);
    }
    all
}

/// About `count` keys of 100 tenants, `t0` the largest, in a mix of types and sizes.
///
/// With `faults`, `t1` has a giant hash, `t2:page:*` expires in one second, `t3:login:*` never
/// expires, `t4` puts all under one hash tag, and a few `t5:doc:*` fields hold most of their bytes.
pub fn tenants(count: u64, faults: bool) -> impl Iterator<Item = Command> {
    let (mut random, base) = (Seeded(count), (now_ms() + 30 * DAY_MS) / 1000 * 1000);
    let planted = if faults { planted_hashes(count / 6) } else { Vec::new() };
    let key = move |id: u64| {
        let tenant = (101_f64.powf(random.below(1000) as f64 / 1000.0) - 1.0) as u64;
        let fault = |owner: u64| faults && tenant == owner;
        let prefix = if fault(4) { "tenant:{t4}".into() } else { format!("tenant:t{tenant}") };
        let later = base + random.below(7 * DAY_MS);
        let size = random.long_tailed(if id.is_multiple_of(10_000) { 2000 } else { 3 }, 4000);
        let r = &mut random;
        let mut grow = |verb: &str, name: &str, item: &dyn Fn(&mut Seeded, u64) -> Command| {
            collection(format!("{verb} {prefix}:{name}:{id}"), size, |i| item(r, i)).collect()
        };
        let set = |name: &str, value: String, expiry: Option<u64>| {
            let mut command = vec!["SET".into(), format!("{prefix}:{name}:{id}"), value];
            command.extend(expiry.into_iter().flat_map(|at| ["PXAT".into(), at.to_string()]));
            vec![command]
        };
        match (id + id / 10_000) % 30 {
            0..5 => grow("HSET", "account", &|r, i| vec![format!("field{i}"), r.token(6 + i % 20)]),
            5 => grow("RPUSH", "inbox", &|r, _| vec![r.token(16)]),
            6 => grow("SADD", "seen", &|r, _| vec![r.below(1 << 20).to_string()]),
            7 => grow("SADD", "labels", &|r, _| vec![r.token(9)]),
            8 => grow("ZADD", "scores", &|r, _| vec![r.below(99_999).to_string(), r.token(9)]),
            9..18 => set("login", random.token(32 + id % 64), (!fault(3)).then_some(later)),
            18..24 => {
                let length = random.long_tailed(100, if faults { 200_000 } else { 9000 });
                set(
                    "page",
                    random.prose(length),
                    Some(if fault(2) { base + id % 1000 } else { later }),
                )
            }
            _ => set("hits", random.long_tailed(900, 1 << 40).to_string(), None),
        }
    };
    (0..count).flat_map(key).chain(planted)
}

fn planted_hashes(giant_fields: u64) -> Vec<Command> {
    let mut random = Seeded(2);
    let item = |i| vec![format!("item{i}"), random.token(20)];
    let mut all: Vec<_> =
        collection("HSET tenant:t1:basket:all".into(), giant_fields.max(6000), item).collect();
    for id in 0..3 {
        let item = |i| vec![format!("f{i}"), random.token(if i % 100 == 0 { 6000 } else { 15 })];
        all.extend(collection(format!("HSET tenant:t5:doc:{id}"), 3000, item));
    }
    all
}
