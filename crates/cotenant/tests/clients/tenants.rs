//! Tenants on real servers, behind a gateway.

use std::path::Path;
use std::process::Command;

use cotenant_gateway::Gateway;
use cotenant_tenancy::config::Config;
use cotenant_testkit::{Flavor, Server, free_port};

pub const PAIR: [&str; 2] = ["red", "blue"];

pub struct Tenants {
    // Declared first, so that it drains while the servers still run.
    _gateway: Gateway,
    pub servers: Vec<Server>,
    pub port: u16,
}

impl Tenants {
    /// The tenants of `PAIR` on one server.
    pub fn sharing(flavor: Flavor) -> Self {
        Self::start(&[(flavor, &PAIR)])
    }

    /// For each pool, its server and its tenants.
    pub fn start(pools: &[(Flavor, &[&str])]) -> Self {
        let (port, mut servers) = (free_port(), Vec::new());
        let mut text = format!("listen = '127.0.0.1:{port}'\nworkers = 2\n");
        for (pool, (flavor, tenants)) in pools.iter().enumerate() {
            servers.push(Server::start(*flavor));
            text += &format!("[pools.p{pool}]\nurl = '{}'\n", servers[pool].url());
            for id in *tenants {
                text += &format!("[tenants.{id}]\npassword = 'secret-{id}'\npool = 'p{pool}'\n");
            }
        }
        let config = Config::parse(Path::new("cotenant.toml"), &text).unwrap();
        Self { _gateway: Gateway::start(&config).unwrap(), servers, port }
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
