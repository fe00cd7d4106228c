//! A gateway in this process, in front of a real server.

use std::path::Path;

use cotenant_gateway::Gateway;
use cotenant_tenancy::config::Config;
use cotenant_testkit::{Client, Cluster, Flavor, Pool, Server, eventually, free_port};

/// Tenant `a`'s id starts the others', to catch a prefix that is matched too loosely.
pub const TENANTS: [&str; 3] = ["a", "a1", "a-b"];
pub const SPREAD: &str = "wide";

pub struct Rig<P = Server> {
    // Declared first, so that it drains while the server still runs.
    pub gateway: Gateway,
    pub server: P,
    pub port: u16,
}

impl Rig {
    pub fn start() -> Self {
        Self::with(Flavor::Redis8, "")
    }

    /// `extra` is appended to the configuration.
    pub fn with(flavor: Flavor, extra: &str) -> Self {
        let server = Server::start(flavor);
        let url = server.url();
        Self::on(server, &url, extra)
    }

    pub fn on(server: Server, url: &str, extra: &str) -> Self {
        let port = free_port();
        Self { gateway: Gateway::start(&config(port, url, extra)).unwrap(), server, port }
    }

    pub fn wait_for_blocked(&self, count: usize) {
        let mut direct = self.server.client();
        eventually("the server has that many blocked clients", || {
            direct.info("blocked_clients") == Some(count.to_string())
        });
    }
}

impl Rig<Cluster> {
    /// Three shards. The tenants are pinned, and `SPREAD` is one more that is not.
    pub fn on_cluster(flavor: Flavor, extra: &str) -> Self {
        Self::in_front_of(Cluster::start(flavor, 3, &[]), extra)
    }
}

impl<P: Pool> Rig<P> {
    pub fn in_front_of(server: P, extra: &str) -> Self {
        let port = free_port();
        Self {
            gateway: Gateway::start(&pool_config(port, &server.settings(), extra)).unwrap(),
            server,
            port,
        }
    }

    pub fn config(&self, extra: &str) -> Config {
        pool_config(self.port, &self.server.settings(), extra)
    }

    /// Another gateway on the same pool, and its port.
    pub fn second_gateway(&self, extra: &str) -> (Gateway, u16) {
        let port = free_port();
        (Gateway::start(&pool_config(port, &self.server.settings(), extra)).unwrap(), port)
    }

    pub fn wait_for_peers(&self, other: &Gateway) {
        eventually("the gateways have met", || {
            !self.gateway.peers().is_empty() && !other.peers().is_empty()
        });
    }

    pub fn stranger(&self) -> Client {
        Client::connect(self.port)
    }

    pub fn login(&self, tenant: &str) -> Client {
        login(self.port, tenant)
    }

    pub fn login_resp3(&self, tenant: &str) -> Client {
        let mut client = self.stranger();
        let hello = client.run(&format!("HELLO 3 AUTH {tenant} secret-{tenant}"));
        assert_eq!(hello.field("proto").unwrap().int(), 3);
        client
    }

    pub fn disconnects(&self, reason: &str) -> u64 {
        self.gateway.status().disconnects.get(reason).copied().unwrap_or(0)
    }
}

pub fn login(port: u16, tenant: &str) -> Client {
    let mut client = Client::connect(port);
    client.ok(&format!("AUTH {tenant} secret-{tenant}"));
    client
}

pub fn config(port: u16, url: &str, extra: &str) -> Config {
    pool_config(port, &format!("url = '{url}'"), extra)
}

pub fn pool_config(port: u16, pool: &str, extra: &str) -> Config {
    let spread = format!(
        "[tenants.{SPREAD}]\npassword = 'secret-{SPREAD}'\npool = 'main'\nplacement = 'spread'\n"
    );
    let spread = if pool.starts_with("cluster") { &spread[..] } else { "" };
    let tenants =
        TENANTS.map(|id| format!("[tenants.{id}]\npassword = 'secret-{id}'\npool = 'main'\n"));
    let text = format!(
        "listen = '127.0.0.1:{port}'\nworkers = 2\n[pools.main]\n{pool}\n{spread}{}{extra}",
        tenants.concat()
    );
    Config::parse(Path::new("test.toml"), &text).unwrap()
}

/// How often the server has run a command.
pub fn calls(server: &Server, command: &str) -> u64 {
    server.statistic(command, "calls")
}

/// Stores `count` keys `<prefix>0`, `<prefix>1` and so on.
pub fn fill(client: &mut Client, prefix: &str, count: usize) {
    for start in (0..count).step_by(5000) {
        let pairs =
            (start..count.min(start + 5000)).flat_map(|n| [format!("{prefix}{n}"), "v".into()]);
        let command: Vec<String> = std::iter::once("MSET".into()).chain(pairs).collect();
        assert_eq!(client.call(&command), cotenant_testkit::Value::ok());
    }
}
