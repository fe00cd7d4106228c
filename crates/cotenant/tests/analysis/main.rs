//! `scan`, `diff`, `gate` and `doctor`, run as a user runs them.

mod budgets;
mod doctor;
mod live;
mod rendering;
mod run;
mod snapshots;

use cotenant_testkit::sample_data::{load, repeat, tenants};
use cotenant_testkit::{Flavor, Server};

/// What `server_with_faults` plants.
const FAULTS: [(&str, &str); 5] = [
    ("big-keys", "the largest is tenant:t1:basket:all"),
    ("expiry-storm", "tenant:t2:page:*"),
    ("missing-ttl", "tenant:t3:login:*"),
    ("hash-tag", "{t4}"),
    ("uneven-members", "tenant:t5:doc:"),
];

fn server_with_faults(flavor: Flavor) -> Server {
    let server = Server::start(flavor);
    load(&mut server.client(), tenants(20_000, true));
    server
}
