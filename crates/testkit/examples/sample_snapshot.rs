//! Writes a snapshot for benchmarks, through a real server: `sample_snapshot KIND COUNT FILE`.
//!
//! `tenants` is a mix of types with faults in it. `hash` is one hash of COUNT fields. `words` has
//! names made of random words, and as many tenants, hash tags and expiry times as can be.
//! `small` has short strings of 10,000 tenants.

use std::{env, fs};

use cotenant_testkit::sample_data::{Seeded, collection, load, tenants, words};
use cotenant_testkit::{Flavor, Server};

fn main() {
    let [_, kind, count, path] = &env::args().collect::<Vec<_>>()[..] else {
        panic!("usage: sample_snapshot tenants|hash|small|words COUNT FILE");
    };
    let count: u64 = count.parse().expect("a count");
    let (server, mut random) = (Server::start(Flavor::Redis8), Seeded(count));
    let mut client = server.client();
    client.stream().set_read_timeout(None).expect("clear the timeout");
    match &kind[..] {
        "tenants" => load(&mut client, tenants(count, true)),
        "hash" => {
            let field = |index| vec![format!("item{index}"), random.token(20)];
            load(&mut client, collection("HSET tenant:t1:basket:all".into(), count, field));
        }
        "words" => {
            let key = |_| {
                let [tenant, tag, a, b, c] = [4, 5, 1, 2, 6].map(|length| random.token(length));
                let ttl = 1_000_000 + random.below(100_000_000);
                words(&format!("SET tenant:{tenant}:{a}:{b}:{{{tag}}}:{c} value EX {ttl}"))
            };
            load(&mut client, (0..count).map(key));
        }
        "small" => {
            let key = |_| {
                let (tenant, user) = (random.below(10_000), random.token(8));
                let kind = ["cart", "profile", "visits", "token"][random.below(4) as usize];
                words(&format!("SET tenant:{tenant}:user:{user}:{kind} {}", random.token(16)))
            };
            load(&mut client, (0..count).map(key));
        }
        _ => panic!("unknown kind {kind}"),
    }
    client.ok("SAVE");
    fs::copy(server.dir().join("dump.rdb"), path).expect("copy the snapshot");
}
