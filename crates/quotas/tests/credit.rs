//! Writes that wait for credit get it, whatever the request path is stuck on.

use std::path::Path;
use std::pin::Pin;
use std::sync::Arc;
use std::time::Instant;

use cotenant_commands::Table;
use cotenant_pools::{Fleet, Pool};
use cotenant_quotas::{Account, Charge, Quotas, Teller, Workers};
use cotenant_resp::RequestBuf;
use cotenant_tenancy::config::Config;
use cotenant_tenancy::{KeyLayout, Namespace};
use cotenant_testkit::{Flavor, Server, eventually};

struct StuckLink;

impl Workers for StuckLink {
    fn drain(&self, _: &str) -> Pin<Box<dyn Future<Output = ()> + Send>> {
        Box::pin(std::future::pending())
    }

    fn wake(&self) {}
}

#[test]
fn a_link_that_never_answers_does_not_end_credit() {
    let server = Server::start_with(Flavor::Redis8, &[]);
    let text = format!(
        "listen = '127.0.0.1:1'\n[pools.p]\nurl = '{}'\n[tenants.t]\npassword = 'x'\nmax_memory = '20mb'",
        server.url()
    );
    let config = Config::parse(Path::new("test.toml"), &text).unwrap();
    let (id, settings) = config.tenants.first_key_value().unwrap();
    let account =
        Account::new(id, &Namespace::new(id, settings.naming, KeyLayout::Plain), settings);
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    runtime.block_on(async {
        let fleet = Fleet::new("test", runtime.handle().clone());
        let quotas = Quotas::new(runtime.handle().clone(), fleet, Arc::new(StuckLink));
        quotas.serve([(Pool::start("p", &config.pools["p"], "test"), vec![account.clone()])]);
        let writing = move || {
            // Each takes more than all credit.
            let set = RequestBuf::new(&["SET", "k", &"v".repeat(2 << 20)]);
            let (teller, mut charge) = (Teller::default(), Charge::default());
            charge.add(Table::known().resolve(set.request()).unwrap(), set.request());
            for _ in 0..2 {
                eventually("there is credit", || {
                    teller.admit(&account, &charge, Vec::new, Instant::now()).is_ok()
                });
            }
            assert!(!quotas.is_blind_to("p"));
        };
        tokio::task::spawn_blocking(writing).await.unwrap();
    });
}
