//! Hot keys: what looking for them costs, and what serving them gains.

use std::io::{Read, Write};
use std::time::Instant;

use cotenant_testkit::{Client, Flavor, Server, encode};

use crate::proxies::Proxy;
use crate::{at_least, at_most, quantile};

const SETTINGS: [(&str, &str); 3] = [
    ("No coalescing", "coalesce_reads = false"),
    ("Default", ""),
    ("Near cache", "near_cache = true"),
];

pub fn compare() {
    let server = &Server::start(Flavor::Redis8);
    let proxies = SETTINGS.map(|(name, settings)| {
        let sections = format!(
            "[pools.main]\nurl = '{}'\n[tenants.tenant0]\npassword = 'secret'\n{settings}",
            server.url()
        );
        Proxy::cotenant_by_default(server, name, &sections)
    });
    let fields = (0..100).flat_map(|n| [format!("field:{n}"), format!("value:{n:014}")]);
    let fill: Vec<_> = ["HSET".into(), "hot".into()].into_iter().chain(fields).collect();
    assert_eq!(
        (server.client().call(&fill).int(), proxies[0].client().call(&fill).int()),
        (100, 100)
    );

    println!("\nThousands of reads a second by 200 clients (reads for each that the server ran)\n");
    println!("| | Redis | {} |\n|---|---|---|---|---|", SETTINGS.map(|(name, _)| name).join(" | "));
    let mut verdicts = Vec::new();
    for (read, depth, requests) in
        [("HGETALL hot", 1, 40_000), ("HGETALL hot", 4, 80_000), ("HGET hot field:1", 4, 160_000)]
    {
        let mut samples = [const { [Vec::new(), Vec::new()] }; 4];
        for _ in 0..5 {
            let targets = [None].into_iter().chain(proxies.iter().map(Some));
            for (proxy, [rates, shares]) in targets.zip(&mut samples) {
                let connect = |_| proxy.map_or_else(|| server.client(), Proxy::client);
                let clients = Vec::from_iter((0..200).map(connect));
                let (before, start) = (reads_of(server), Instant::now());
                load(&clients, read, depth, requests);
                rates.push(requests as f64 / start.elapsed().as_secs_f64());
                shares.push(requests as f64 / (reads_of(server) - before).max(1) as f64);
            }
        }
        let medians = samples.map(|samples| samples.map(|mut figures| quantile(&mut figures, 0.5)));
        let cells = medians.map(|[rate, share]| format!("{:.0} ({share:.0})", rate / 1000.0));
        println!("| `{read}`, depth {depth} | {} |", cells.join(" | "));
        verdicts.push(medians);
    }
    println!();
    at_least("hot HGETALL at depth 4: default / Redis", verdicts[1][2][0] / verdicts[1][0][0], 2.0);
    at_least("hot HGET at depth 4: reads for each of the server's", verdicts[2][2][1], 10.0);
    cost_of_a_warm_key(server);
}

fn reads_of(server: &Server) -> u64 {
    server.client().info("keyspace_hits").expect("INFO has it").parse().expect("a number")
}

/// Replies are compared as bytes. A client that parsed 200 elements would be slower than the server.
fn load(clients: &[Client], read: &str, depth: usize, requests: usize) {
    let request = encode(&Vec::from_iter(read.split(' ')));
    let (mut first, mut reply) = (clients[0].stream(), Vec::new());
    first.write_all(&[request.clone(), encode(&["PING"])].concat()).expect("write");
    while !reply.ends_with(b"+PONG\r\n") {
        let mut part = [0; 8192];
        let count = first.read(&mut part).expect("read");
        reply.extend(&part[..count]);
    }
    let (batch, expected) = (request.repeat(depth), reply[..reply.len() - 7].repeat(depth));
    let (mut replies, rounds) = (expected.clone(), requests / depth / clients.len());
    for round in 0..=rounds {
        for mut stream in clients.iter().map(Client::stream) {
            if round > 0 {
                stream.read_exact(&mut replies).expect("read");
                assert!(replies == expected && replies[0] != b'-');
            }
            if round < rounds {
                stream.write_all(&batch).expect("write");
            }
        }
    }
}

/// A key that is hot enough to be named, among a million, must not slow the others down.
fn cost_of_a_warm_key(server: &Server) {
    const DEPTH: usize = 64;
    let proxy = Proxy::cotenant(server, "cotenant", 1);
    let mut clients: Vec<_> = (0..50).map(|_| proxy.client()).collect();
    let batches = |hot_share: f64| -> Vec<Vec<u8>> {
        let read = |_| {
            let key =
                if rand::random_bool(hot_share) { 0 } else { rand::random_range(1..1_000_000) };
            encode(&["GET", &format!("key:{key:012}")])
        };
        (0..5000).map(|_| (0..DEPTH).flat_map(read).collect()).collect()
    };
    let (loads, mut costs) = ([batches(0.0), batches(0.05)], [Vec::new(), Vec::new()]);
    for _ in 0..3 {
        for (batches, costs) in loads.iter().zip(&mut costs) {
            let before = proxy.process.cpu_time();
            for round in batches.chunks(clients.len()).cycle().take(400) {
                clients.iter_mut().zip(round).for_each(|(client, batch)| client.write(batch));
                for client in &mut clients {
                    (0..DEPTH).for_each(|_| assert!(client.read().is_null()));
                }
            }
            costs.push((proxy.process.cpu_time() - before).as_secs_f64());
        }
    }
    let [without, with] = costs.map(|mut costs| quantile(&mut costs, 0.5));
    at_most("depth 64: with a key that has 5% of the reads / without", with / without, 1.1);
}
