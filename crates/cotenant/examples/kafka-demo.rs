//! A stuck tenant beside healthy ones, on a real broker. Run it with `scripts/demo kafka`.

#[allow(dead_code, unused_imports)]
#[path = "../tests/kafka/support/mod.rs"]
mod support;

use std::thread::sleep;
use std::time::Duration;

use cotenant_testkit::Broker;
use support::*;

const TENANTS: [&str; 4] = ["acme", "globex", "initech", "stuck-inc"];

fn main() {
    println!("Starting a Kafka broker...");
    let broker = Broker::start();
    let kafka = Kafka::new(&broker);
    let mut load = Load::new(&kafka, "orders", 3, "");
    let endpoint = Endpoint::with_stuck(Answer::Refuse);
    let show = |command: &Cotenant| {
        let command = command.command();
        let words: Vec<_> = command.get_args().map(|word| word.to_string_lossy()).collect();
        println!("\n$ cotenant {}", words.join(" "));
    };

    println!("Four tenants share the topic `orders`. The handler of stuck-inc answers 503.");
    let dispatch = kafka
        .reader("dispatch", "orders")
        .args(&format!("--url {} --max-backoff 2s", endpoint.url));
    show(&dispatch);
    let mut running = dispatch.start();
    running.until_logged("reading orders");

    println!("\n{:>10}{}", "each sent", TENANTS.map(|tenant| format!("{tenant:>12}")).concat());
    let report = |load: &Load| {
        let received = TENANTS.map(|tenant| format!("{:>12}", endpoint.received().count(tenant)));
        println!("{:>10}{}", load.sent["acme"], received.concat());
    };
    for _ in 0..6 {
        load.send(&kafka, &TENANTS, 20_000);
        sleep(Duration::from_secs(1));
        report(&load);
    }
    running.until("the healthy are committed", || kafka.lag("orders").keys().eq(["stuck-inc"]));
    let lag = kafka.cotenant("lag --from orders --group orders");
    show(&lag);
    print!("{}", lag.run());

    println!("\nNow the handler of stuck-inc is mended.");
    endpoint.take_everything();
    running.until("it has caught up", || endpoint.received().has_all(&load, ""));
    report(&load);
    println!(
        "\nEvery record arrived in key order, with {} repeats. cotenant used {} MiB at most.",
        endpoint.received().repeats,
        running.process.peak_memory_bytes() >> 20
    );
    running.stop();
}
