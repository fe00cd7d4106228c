//! What TLS costs on each side of the gateway, and what a storm of handshakes does to a client.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;
use std::time::{Duration, Instant};

use cotenant_testkit::{Authority, Client, Flavor};

use crate::load::{LOADS, cpu_table};
use crate::proxies::Proxy;
use crate::quantile;

const STORM_THREADS: usize = 4;
const STORM_HANDSHAKES: usize = 1000;

pub fn compare_sides() {
    let authority = Authority::new();
    let own = authority.issue("DNS:localhost");
    let flags = ["--tls-auth-clients", "no", "--enable-debug-command", "yes"];
    let (server, port) = authority.server(Flavor::Redis8, &own, &flags);
    // With it, Redis 8.8 now and then closes a TLS connection amid large replies. See docs/tls.md.
    server.client().ok("DEBUG REPLY-COPY-AVOIDANCE 0");
    let plain = format!("[pools.main]\nurl = '{}'\n", server.url());
    let secure = format!(
        "[pools.main]\nurl = 'rediss://localhost:{port}'\ntls_ca_file = {:?}\n",
        authority.cert
    );
    let front = format!("[tls]\ncert_file = {:?}\nkey_file = {:?}\n", own.cert, own.key);
    let proxies = [
        ("No TLS", plain.clone()),
        ("To clients", plain + &front),
        ("To the server", secure.clone()),
        ("Both", secure + &front),
    ]
    .map(|(name, sections)| {
        let sections = sections + "[tenants.tenant0]\npassword = 'secret'\n";
        let proxy = Proxy::cotenant_of(&server, name, &sections);
        Proxy { is_tls: sections.contains("[tls]"), ..proxy }
    });
    cpu_table(&LOADS, &proxies.each_ref());
    storm(&proxies[1], &authority);
}

fn storm(proxy: &Proxy, authority: &Authority) {
    let config = authority.client_config(None);
    let connect = || {
        let mut client = Client::connect_tls(proxy.port, config.clone()).expect("a handshake");
        client.ok("AUTH tenant0 secret");
        client
    };
    let (mut bystander, is_over) = (connect(), AtomicBool::new(false));
    let mut round_trips = |while_running: &(dyn Fn() + Sync)| {
        is_over.store(false, Relaxed);
        let mut samples = Vec::new();
        thread::scope(|scope| {
            scope.spawn(|| (while_running(), is_over.store(true, Relaxed)));
            while !is_over.load(Relaxed) {
                let start = Instant::now();
                assert!(bystander.run("GET absent").is_null());
                samples.push(start.elapsed().as_secs_f64() * 1e6);
                thread::sleep(Duration::from_millis(1));
            }
        });
        [0.5, 0.99].map(|fraction| quantile(&mut samples, fraction))
    };
    let quiet = round_trips(&|| thread::sleep(Duration::from_secs(1)));
    let (cpu_before, start) = (proxy.process.cpu_time(), Instant::now());
    let stormy = round_trips(&|| {
        thread::scope(|scope| {
            for _ in 0..STORM_THREADS {
                scope.spawn(|| (0..STORM_HANDSHAKES).for_each(|_| drop(connect())));
            }
        });
    });
    let count = (STORM_THREADS * STORM_HANDSHAKES) as f64;
    println!(
        "{:.0} logins a second with a handshake (ECDSA P-256), at {:.0} microseconds of CPU each",
        count / start.elapsed().as_secs_f64(),
        (proxy.process.cpu_time() - cpu_before).as_secs_f64() * 1e6 / count,
    );
    println!(
        "Another client's p50 and p99, microseconds: {quiet:.0?} before, {stormy:.0?} meanwhile"
    );

    let peak_before = proxy.process.peak_memory_bytes();
    let _idle: Vec<Client> = (0..5000).map(|_| connect()).collect();
    let growth = proxy.process.peak_memory_bytes() - peak_before;
    println!("{:.1} KiB for each of 5,000 idle connections", growth as f64 / 5000.0 / 1024.0);
}
