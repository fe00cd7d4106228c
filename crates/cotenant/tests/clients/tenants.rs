//! Tenants on real servers, behind a gateway.

use std::path::Path;
use std::process::Command;

use cotenant_gateway::Gateway;
use cotenant_tenancy::config::Config;
use cotenant_testkit::{Cluster, Flavor, Pool, Replicated, Server, free_port};

pub const PAIR: [&str; 2] = ["red", "blue"];

/// What stands behind the gateway, and how the tenants are placed on it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Backing {
    Standalone(Flavor),
    Sentinel(Flavor),
    Pinned(Flavor),
    Spread(Flavor),
}

impl Backing {
    /// Those on which a tenant can do all that a server of its own allows. To keep the run short,
    /// each kind of pool other than the first has one flavor.
    pub const WHOLE: [Self; 5] = [
        Self::Standalone(Flavor::Redis70),
        Self::Standalone(Flavor::Redis8),
        Self::Standalone(Flavor::Valkey9),
        Self::Sentinel(Flavor::Valkey9),
        Self::Pinned(Flavor::Redis8),
    ];
    pub const SPREAD: Self = Self::Spread(Flavor::Redis8);

    pub fn all() -> Vec<Self> {
        [&Self::WHOLE[..], &[Self::SPREAD]].concat()
    }
}

pub struct Tenants<P = Box<dyn Pool>> {
    // Declared first, so that it drains while the servers still run.
    _gateway: Gateway,
    pub pools: Vec<P>,
    pub port: u16,
}

impl Tenants {
    /// The tenants of `PAIR` on one pool.
    pub fn sharing(backing: Backing) -> Self {
        let pool: Box<dyn Pool> = match backing {
            Backing::Standalone(flavor) => Box::new(Server::start(flavor)),
            Backing::Sentinel(flavor) => Box::new(Replicated::start(flavor, 1, 1, &[])),
            Backing::Pinned(flavor) | Backing::Spread(flavor) => {
                Box::new(Cluster::start(flavor, 3, &[]))
            }
        };
        let extra = match backing {
            Backing::Spread(_) => "placement = 'spread'\n",
            // There a script is timed by the wall clock, so a stall of the machine would pause the
            // tenant for twenty times as long.
            Backing::Standalone(Flavor::Redis70) => "script_cooldown = 0\n",
            _ => "",
        };
        Self::start(&sections("main", &pool.settings(), &PAIR, extra), vec![pool])
    }
}

impl Tenants<Server> {
    /// Each on a server of its own.
    pub fn apart(tenants: &[(&str, Flavor)]) -> Self {
        let servers: Vec<_> = tenants.iter().map(|(_, flavor)| Server::start(*flavor)).collect();
        let pools = tenants.iter().zip(&servers);
        let text: String =
            pools.map(|((id, _), server)| sections(id, &server.settings(), &[id], "")).collect();
        Self::start(&text, servers)
    }
}

fn sections(pool: &str, settings: &str, tenants: &[&str], extra: &str) -> String {
    tenants.iter().fold(format!("[pools.{pool}]\n{settings}\n"), |text, id| {
        format!("{text}[tenants.{id}]\npassword = 'secret-{id}'\npool = '{pool}'\n{extra}")
    })
}

impl<P> Tenants<P> {
    fn start(sections: &str, pools: Vec<P>) -> Self {
        let port = free_port();
        let text = format!("listen = '127.0.0.1:{port}'\nworkers = 2\n{sections}");
        let config = Config::parse(Path::new("cotenant.toml"), &text).unwrap();
        Self { _gateway: Gateway::start(&config).unwrap(), pools, port }
    }

    pub fn url(&self, tenant: &str) -> String {
        format!("redis://{tenant}:secret-{tenant}@127.0.0.1:{}", self.port)
    }

    /// A copy of the program for each of `PAIR`, with the arguments `URL TAG`.
    pub fn copies(&self, program: impl Fn() -> Command) -> [Command; 2] {
        PAIR.map(|tenant| {
            let mut copy = program();
            copy.arg(self.url(tenant)).arg(tenant);
            copy
        })
    }
}
