//! What fairness and rates cost a tenant that meets neither a busy neighbour nor a limit.

use std::sync::mpsc::{RecvTimeoutError, channel};
use std::thread;
use std::time::Duration;

use cotenant_testkit::{Client, Server};

use crate::at_most;
use crate::load::{LOADS, cpu_table};
use crate::proxies::Proxy;

const FAR_LIMITS: &str = "max_ops = 100000000\nmax_bandwidth = '100gb'\nmax_clients = 10000\n\
                          max_memory = '100gb'\nmax_keys = 1000000000";

pub fn compare(server: &Server, alone: &Proxy) {
    let shared = Proxy::cotenant(server, "with a quiet neighbour", 2);
    let limited = Proxy::cotenant_with(server, "with far limits", 1, FAR_LIMITS);
    let (mut neighbour, (_running, stopped)) = (Client::connect(shared.port), channel::<()>());
    neighbour.ok("AUTH tenant1 secret");
    thread::spawn(move || {
        while stopped.recv_timeout(Duration::from_secs(5)) == Err(RecvTimeoutError::Timeout) {
            assert!(neighbour.run("GET absent").is_null());
        }
    });
    let costs = cpu_table(&LOADS, &[alone, &shared, &limited, &Proxy::haproxy(server)]);
    for (column, name) in [(1, shared.name), (2, limited.name)] {
        at_most(&format!("depth 16: {name} / HAProxy"), costs[2][column] / costs[2][3], 1.0);
        at_most(&format!("depth 64: {name} / HAProxy"), costs[3][column] / costs[3][3], 1.2);
    }
}
