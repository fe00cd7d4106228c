//! The longest that a client waits while its tenant is moved, with a million keys and a
//! million-field hash that is written all the time, through two gateways.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;
use std::time::{Duration, Instant};

use cotenant_testkit::{Client, Flavor, Pool, Server};
use serde_json::json;

use crate::at_most;
use crate::site::Site;

const COUNT: usize = 1_000_000;

pub fn measure() {
    let [own, shared] = [Flavor::Redis8; 2].map(Server::start);
    let fill = "for n = 1, ARGV[1] do redis.call('SET', 'key:' .. n, n) redis.call('HSET', 'big', n, n) end";
    own.client().call(&["EVAL", fill, "0", &COUNT.to_string()]);
    let (own, shared) = (own.settings(), shared.settings());
    let site = Site::start("own", |_| {
        format!("[pools.own]\n{own}\nexclusive = true\n[pools.shared]\n{shared}")
    });

    println!(
        "\nA move under writes\n\n| To | Seconds | Writes | Pause, ms | Longest wait of a client, ms |"
    );
    println!("|---|---|---|---|---|");
    let longest = ["shared", "own"].map(|pool| {
        let (is_over, began) = (AtomicBool::new(false), Instant::now());
        let (latest, waits) = thread::scope(|scope| {
            let is_over = &is_over;
            let writers = site.ports().map(|port| scope.spawn(move || write(port, is_over)));
            let latest = std::panic::catch_unwind(|| {
                site.gateways[0].migrate(pool, json!({"max_pause_ms": 500, "pace": 50}));
                site.gateways[0].wait_for_phase("done")
            });
            thread::sleep(Duration::from_millis(200));
            is_over.store(true, Relaxed);
            (latest.unwrap(), writers.map(|writer| writer.join().unwrap()))
        });
        let longest = waits[0].1.max(waits[1].1).as_secs_f64() * 1000.0;
        let (seconds, writes) = (began.elapsed().as_secs_f64(), waits[0].0 + waits[1].0);
        let pause = latest["progress"]["pause_ms"].as_f64().unwrap();
        println!("| {pool} | {seconds:.1} | {writes} | {pause:.1} | {longest:.1} |");
        longest
    });
    println!();
    assert_eq!(site.login().run("HLEN big").int(), COUNT as i64);
    at_most("longest wait of a client, ms", longest[0].max(longest[1]), 100.0);
}

/// Returns how many writes it made, and the longest that one took.
fn write(port: u16, is_over: &AtomicBool) -> (usize, Duration) {
    let (mut client, mut writes, mut longest) = (Client::connect(port), 0, Duration::ZERO);
    client.ok("AUTH t secret");
    while !is_over.load(Relaxed) {
        let (field, sent) = (rand::random_range(1..=COUNT), Instant::now());
        assert_eq!(client.run(&format!("HSET big {field} {writes}")).int(), 0);
        (writes, longest) = (writes + 1, longest.max(sent.elapsed()));
        thread::sleep(Duration::from_micros(500));
    }
    (writes, longest)
}
