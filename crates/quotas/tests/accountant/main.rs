//! An accountant on a real server, with no gateway around it.

mod calibration;
mod credit;

use std::path::Path;
use std::pin::Pin;
use std::sync::Arc;
use std::time::Instant;

use cotenant_commands::Table;
use cotenant_pools::{Fleet, Pool};
use cotenant_quotas::{Account, Charge, Quotas, Teller, Workers};
use cotenant_resp::RequestBuf;
use cotenant_tenancy::config::{Config, Endpoint};
use cotenant_tenancy::{KeyLayout, Namespace};
use cotenant_testkit::Server;
use tokio::runtime::Builder;

enum Links {
    Idle,
    Stuck,
}

impl Workers for Links {
    fn drain(&self, _: &str, _: Vec<Endpoint>) -> Pin<Box<dyn Future<Output = ()> + Send>> {
        match self {
            Self::Idle => Box::pin(async {}),
            Self::Stuck => Box::pin(std::future::pending()),
        }
    }

    fn wake(&self) {}
}

/// Tenant `t` of pool `p`.
struct Tenant {
    quotas: Arc<Quotas>,
    account: Arc<Account>,
    teller: Teller,
}

impl Tenant {
    fn is_set_admitted(&self, value_bytes: usize) -> bool {
        let set = RequestBuf::new(&["SET", "k", &"v".repeat(value_bytes)]);
        let mut charge = Charge::default();
        charge.add(Table::known().resolve(set.request()).unwrap(), set.request());
        self.teller.admit(&self.account, &charge, Vec::new, Instant::now()).is_ok()
    }
}

/// Runs the test beside a new accountant.
fn with_tenant<T: Send + 'static>(
    server: &Server,
    settings: &str,
    links: Links,
    test: impl FnOnce(Tenant) -> T + Send + 'static,
) -> T {
    let text = format!(
        "listen = '127.0.0.1:1'\n[pools.p]\nurl = '{}'\n[tenants.t]\npassword = 'x'\n{settings}",
        server.url()
    );
    let config = Config::parse(Path::new("test.toml"), &text).unwrap();
    let (id, settings) = config.tenants.first_key_value().unwrap();
    let account =
        Account::new(id, &Namespace::new(id, settings.naming, KeyLayout::Plain), settings);
    let runtime = Builder::new_current_thread().enable_all().build().unwrap();
    runtime.block_on(async {
        let fleet = Fleet::new("test", runtime.handle().clone());
        let quotas = Quotas::new(runtime.handle().clone(), fleet, Arc::new(links));
        quotas.serve([(Pool::start("p", &config.pools["p"], "test"), Vec::new())]);
        quotas.add("p", account.clone());
        let tenant = Tenant { quotas, account, teller: Teller::default() };
        tokio::task::spawn_blocking(move || test(tenant)).await.unwrap()
    })
}
