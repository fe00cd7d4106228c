//! What a command on one field costs on a split key, on an ordinary key, and on 64 ordinary keys
//! that the application chooses among. They take turns, so that noise falls on all of them.

use std::time::Instant;

use cotenant_testkit::{Client, Value, encode};

use crate::split::{Shop, VALUE_BYTES, field};
use crate::{at_most, quantile};

/// Of the ordinary keys.
pub const MOST_FIELDS: usize = 2_300_000;
const BUCKETS: usize = 64;
const CLIENTS: usize = 50;
const ROUNDS: usize = 7;

#[derive(Clone, Copy)]
enum Work {
    Hit,
    Miss,
    Replace,
    Count,
    InsertAndRemove,
}

const WORKS: [(&str, Work); 5] = [
    ("HGET", Work::Hit),
    ("HGET of no field", Work::Miss),
    ("HSET", Work::Replace),
    ("HINCRBY", Work::Count),
    ("HSET of a new field, then HDEL", Work::InsertAndRemove),
];

struct Target {
    clients: Vec<Client>,
    fields: usize,
    is_by_hand: bool,
    sent: usize,
}

impl Target {
    /// In the `turn` after it has inserted a field, it removes that.
    fn request(&mut self, work: Work, (turn, width): (usize, usize)) -> Vec<u8> {
        self.sent += 1;
        let is_removal = matches!(work, Work::InsertAndRemove) && turn % 2 == 1;
        let number = (self.sent - if is_removal { width } else { 0 }) * 1_000_003 % self.fields;
        let number = if matches!(work, Work::Count) { number % 10_000 } else { number };
        let key =
            if self.is_by_hand { format!("cart:{}", number % BUCKETS) } else { "cart".into() };
        let (name, other, value) =
            (field(number), format!("other:{number}"), "v".repeat(VALUE_BYTES));
        match work {
            Work::Hit => encode(&["HGET", &key, &name]),
            Work::Miss => encode(&["HGET", &key, &other]),
            Work::Replace => encode(&["HSET", &key, &name, &value]),
            Work::Count => encode(&["HINCRBY", &key, &format!("count:{number}"), "1"]),
            Work::InsertAndRemove if is_removal => encode(&["HDEL", &key, &other]),
            Work::InsertAndRemove => encode(&["HSET", &key, &other, &value]),
        }
    }

    /// Returns the microseconds that each turn took.
    fn run(&mut self, work: Work, (clients, depth): (usize, usize), turns: usize) -> Vec<f64> {
        let turn = |turn| {
            let mut batch =
                || (0..depth).flat_map(|_| self.request(work, (turn, clients * depth))).collect();
            let (batches, began): (Vec<Vec<u8>>, _) =
                ((0..clients).map(|_| batch()).collect(), Instant::now());
            self.clients.iter_mut().zip(&batches).for_each(|(client, batch)| client.write(batch));
            for client in &mut self.clients[..clients] {
                (0..depth).for_each(|_| assert!(!matches!(client.read(), Value::Error(_))));
            }
            began.elapsed().as_secs_f64() * 1e6
        };
        (0..turns).map(turn).collect()
    }
}

pub fn compare(shop: &Shop, fields: usize) {
    let ordinary = fields.min(MOST_FIELDS);
    shop.fill("twin", "cart", 0..ordinary);
    (0..BUCKETS)
        .for_each(|at| shop.fill("twin", &format!("cart:{at}"), (at..ordinary).step_by(BUCKETS)));
    let mut targets =
        [("shop", fields, false), ("twin", ordinary, false), ("twin", ordinary, true)].map(
            |(tenant, fields, is_by_hand)| {
                let clients = (0..CLIENTS).map(|_| shop.login(tenant)).collect();
                Target { clients, fields, is_by_hand, sent: 0 }
            },
        );
    let cpu = || {
        let servers = ["used_cpu_sys", "used_cpu_user"].map(|name| shop.numbers(name)).concat();
        (servers.iter().sum::<f64>() + shop.gateway.cpu_time().as_secs_f64()) * 1e6
    };
    println!(
        "\nMicroseconds per request\n\n| Load | Split | Ordinary | By hand |\n|---|---|---|---|"
    );
    let mut ratios = Vec::new();
    for (name, work) in WORKS {
        let mut report = |load: &str, mut samples: [Vec<f64>; 3]| {
            let [split, one, by_hand] = samples.each_mut().map(|samples| quantile(samples, 0.5));
            println!("| {name}, {load} | {split:.2} | {one:.2} | {by_hand:.2} |");
            ratios.push((format!("{name}, {load}: split / ordinary"), split / one));
        };
        let mut samples = [const { Vec::new() }; 3];
        for _ in 0..20 {
            for (target, samples) in targets.iter_mut().zip(&mut samples) {
                samples.extend(target.run(work, (1, 1), 200));
            }
        }
        report("round trip", samples);
        for (depth, turns) in [(1, 200), (16, 60)] {
            let mut samples = [const { Vec::new() }; 3];
            for _ in 0..ROUNDS {
                for (target, samples) in targets.iter_mut().zip(&mut samples) {
                    let before = cpu();
                    target.run(work, (CLIENTS, depth), turns);
                    samples.push((cpu() - before) / (CLIENTS * depth * turns) as f64);
                }
            }
            report(&format!("CPU at depth {depth}"), samples);
        }
    }
    println!();
    ratios.iter().for_each(|(what, ratio)| at_most(what, *ratio, 1.1));
}
