//! What a tenant is said to hold, against what its keys add to the `used_memory` of real servers.

use std::thread;

use cotenant_testkit::{Client, Flavor, Server, Value, eventually};

use crate::{Links, with_tenant};

/// A name, how many times to run some Lua, and that Lua. `k` starts a key, and `n` counts.
const KINDS: [(&str, u32, &str); 17] = [
    ("tiny keys", 34_000, "r('SET', k .. n, n)"),
    ("sorted sets of 200", 20_000, "r('ZADD', k .. n % 100, n, 'm' .. n)"),
    ("tiny keys with TTLs", 20_000, "r('SET', k .. n, 'v', 'EX', 999)"),
    ("100-byte values", 10_000, "r('SET', k .. n, v(100))"),
    ("appended strings", 2000, "r('APPEND', k .. n % 100, v(2000))"),
    ("small hashes", 30_000, "r('HSET', k .. n % 10000, n, v(10))"),
    ("packed hashes", 80_000, "r('HSET', k .. n % 2000, n, v(46))"),
    ("hashes of long values", 20_000, "r('HSET', k .. n % 2000, n, v(70))"),
    ("skewed hashes", 24_000, "r('HSET', k .. n % 40, n, v(n <= 40 and 100000 or 1))"),
    ("one hash", 100_000, "r('HSET', k, n, 'v')"),
    ("sets of 200", 100_000, "r('SADD', k .. n % 500, 'm' .. n)"),
    ("one set", 100_000, "r('SADD', k, 'm' .. n)"),
    ("sets of 7-byte members", 60_000, "r('SADD', k .. n % 20, 'm' .. 100000 + n)"),
    ("one sorted set", 50_000, "r('ZADD', k, n, 'm' .. n)"),
    ("a list of 4 kB items", 1000, "r('RPUSH', k, v(4200))"),
    ("new streams", 1000, "r('XADD', k .. n, '*', 'f', 'v')"),
    ("one stream", 40_000, "r('XADD', k, '*', 'f', v(100))"),
];

/// By a new accountant. The tenant is at its `max_keys`, so a write has it counted at once.
fn counted(server: &Server) -> u64 {
    with_tenant(server, "max_keys = 1", Links::Idle, |tenant| {
        eventually("it is counted", || {
            !tenant.is_set_admitted(1)
                && tenant.account.fullness().is_some()
                && tenant.account.used().is_some()
        });
        tenant.account.used().unwrap().bytes
    })
}

fn used_memory(client: &mut Client) -> f64 {
    client.info("used_memory").unwrap().parse().unwrap()
}

fn ratios(flavor: Flavor) -> Vec<(&'static str, f64)> {
    let server = Server::start_with(flavor, &["--latency-tracking", "no", "--hz", "100"]);
    let mut client = server.client();
    let ratio = |(name, times, lua)| {
        let script = format!(
            "local r, k, v = redis.call, 'tenant:t:', function(n) return string.rep('v', n) end \
             for n = 1, {times} do {lua} end"
        );
        assert_eq!(client.call(&["EVAL", &script, "0"]), Value::NullBulk);
        let said = counted(&server);
        eventually("the accountant's buffers are freed", || {
            client.info("connected_clients").unwrap() == "1"
        });
        let full = used_memory(&mut client);
        client.ok("FLUSHALL SYNC");
        (name, (full - used_memory(&mut client)) / said as f64)
    };
    KINDS.map(ratio).into()
}

#[test]
fn keys_take_85_to_105_percent_of_what_is_counted() {
    let all = Flavor::SHARED.map(|flavor| thread::spawn(move || ratios(flavor)));
    let mut misses = Vec::new();
    for (flavor, ratios) in Flavor::SHARED.into_iter().zip(all) {
        for (name, ratio) in ratios.join().unwrap() {
            let line = format!("{:5.1}% {name} on {}", 100.0 * ratio, flavor.name());
            println!("{line}");
            misses.extend((!(0.85..=1.05).contains(&ratio)).then_some(line));
        }
    }
    assert_eq!(misses, [""; 0]);
}
