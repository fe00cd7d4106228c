//! What is not routed by a key, on clusters and across failovers.

mod events;
mod functions;
mod keyspace;
mod messages;
mod server;
mod tracking;

use std::collections::BTreeSet;
use std::path::Path;

use cotenant_gateway::Gateway;
use cotenant_tenancy::config::Config;
use cotenant_testkit::{Client, Cluster, Flavor, Replicated, Value, eventually};

use crate::rig::{Rig, SPREAD};

const PINNED: &str = "a";
const TENANTS: [&str; 2] = [PINNED, SPREAD];
/// One on each shard of three. The first is in the pinned tenant's slot.
const KEYS: [&str; 3] = ["{a}k", "{b}k", "{c}k"];

fn on_each_flavor(test: impl Fn(Flavor) + Sync) {
    std::thread::scope(|scope| {
        for flavor in Flavor::SHARED {
            let (thread, test) = (std::thread::Builder::new().name(flavor.name().into()), &test);
            thread.spawn_scoped(scope, move || test(flavor)).unwrap();
        }
    });
}

fn names(reply: &Value) -> Vec<String> {
    let mut names: Vec<_> = reply.items().iter().map(Value::text).collect();
    names.sort();
    names
}

/// One page: adds its keys, and returns the next cursor.
fn scan_page(client: &mut Client, cursor: u64, found: &mut Vec<String>) -> u64 {
    let page = client.run(&format!("SCAN {cursor} COUNT 20"));
    found.extend(names(&page.items()[1]));
    let cursor = page.items()[0].text().parse().unwrap();
    assert!(cursor < 1 << 53);
    cursor
}

fn finish_scan(client: &mut Client, mut cursor: u64, mut found: Vec<String>) -> Vec<String> {
    while {
        cursor = scan_page(client, cursor, &mut found);
        cursor != 0
    } {}
    Vec::from_iter(BTreeSet::from_iter(found))
}

impl Rig<Cluster> {
    /// The slot of the pinned tenant, and of the spread one's keys with the tag `{a}`.
    fn home(&self) -> u16 {
        self.server.slot_of(PINNED)
    }

    /// For a gateway that has no clients yet, so that these two get a worker each.
    fn wait_for_every_shard(&self) {
        for mut client in [self.login(SPREAD), self.login(SPREAD)] {
            assert_eq!(client.run("DBSIZE"), Value::Int(0));
        }
    }

    fn move_home(&self, to: usize) {
        self.server.begin_move(self.home(), to).finish();
    }

    fn has_atomic_moves(&self) -> bool {
        self.server.nodes[0].flavor() != Flavor::Redis70
    }
}

impl Rig<Replicated> {
    fn with_sentinel() -> Self {
        Self::in_front_of(Replicated::start(Flavor::Redis8, 1, 1, &[]), "")
    }

    /// Returns once the gateway has followed.
    fn fail_over(&self) {
        self.server.nodes[0].wait_for_replica(&self.server.nodes[1]);
        self.server.fail_over_by_hand();
        let process = self.server.nodes[1].client().info("process_id").unwrap();
        let line = format!("process_id:{process}\r\n");
        // One client for each worker.
        for mut client in [self.login(PINNED), self.login(PINNED)] {
            eventually(
                "the replica has taken over",
                || matches!(client.run("INFO server"), info @ Value::Bulk(_) if info.text().contains(&line)),
            );
        }
    }
}

/// Its one tenant is `own`.
fn exclusive_gateway(port: u16, pool: &str) -> Gateway {
    let text = format!(
        "listen = '127.0.0.1:{port}'\nworkers = 2\n[pools.main]\n{pool}\nexclusive = true\n\
         [tenants.own]\npassword = 'secret-own'\npool = 'main'\n"
    );
    Gateway::start(&Config::parse(Path::new("test.toml"), &text).unwrap()).unwrap()
}
