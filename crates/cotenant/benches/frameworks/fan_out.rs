//! One publisher and many subscribers of one channel, through the gateway and on the server itself.
//!
//! One thread publishes a burst, then reads and checks it on every subscriber, and repeats.

use std::io::Read;
use std::time::Instant;

use cotenant_testkit::{Client, Server, encode, eventually};

use crate::medians;
use crate::proxies::Proxy;

const SOCKET_READS: usize = 30_000;

pub fn compare(server: &mut Server, gateway: &Proxy) {
    println!("\nFan-out of 64-byte messages: thousands of deliveries per second");
    println!("(CPU of the server and the gateway together, in microseconds per delivery)\n");
    println!("| Subscribers | Through | Server's connections | One at a time | Bursts of 32 |");
    println!("|---|---|---|---|---|");
    for count in [10, 100, 1_000, 10_000] {
        for is_direct in [false, true] {
            let connect = || if is_direct { server.client() } else { gateway.client() };
            let mut audience = Audience::gather(count, connect);
            let connections = server.client().info("connected_clients").expect("a count");
            let mut cpu_time = || server.process().cpu_time() + gateway.process.cpu_time();
            let [single, bursts] = medians(|side| {
                let burst = [1, 32][side];
                let (cpu_before, start) = (cpu_time(), Instant::now());
                (0..SOCKET_READS / count).for_each(|_| audience.deliver(burst));
                let (elapsed, cpu) = (start.elapsed(), cpu_time() - cpu_before);
                let deliveries = (SOCKET_READS * burst) as f64;
                [deliveries / elapsed.as_secs_f64() / 1e3, cpu.as_secs_f64() * 1e6 / deliveries]
            })
            .map(|[rate, cpu]| format!("{rate:.0} ({cpu:.2})"));
            let through = if is_direct { "no proxy" } else { gateway.name };
            println!("| {count} | {through} | {connections} | {single} | {bursts} |");
            audience.dismiss();
        }
    }
    println!("\nPeak memory of the gateway: {} MiB", gateway.process.peak_memory_bytes() >> 20);
}

struct Audience {
    publisher: Client,
    subscribers: Vec<Client>,
}

impl Audience {
    fn gather(count: usize, connect: impl Fn() -> Client) -> Self {
        let subscribe = |_| {
            let mut client = connect();
            assert_eq!(client.run("SUBSCRIBE news").items()[2].int(), 1);
            client
        };
        Self { publisher: connect(), subscribers: (0..count).map(subscribe).collect() }
    }

    fn dismiss(mut self) {
        self.subscribers.clear();
        eventually("the subscribers are gone", || self.publisher.run("PUBLISH news -").int() == 0);
    }

    fn deliver(&mut self, burst: usize) {
        let payload = "x".repeat(64);
        let expected = encode(&["message", "news", &payload]).repeat(burst);
        for receivers in self.publisher.pipeline(vec![vec!["PUBLISH", "news", &payload]; burst]) {
            assert_eq!(receivers.int(), self.subscribers.len() as i64);
        }
        let mut received = vec![0; expected.len()];
        for subscriber in &self.subscribers {
            subscriber.stream().read_exact(&mut received).expect("read a burst");
            assert!(received == expected);
        }
    }
}
