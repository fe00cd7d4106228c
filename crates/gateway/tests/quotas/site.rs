//! Gateways with two workers in front of real servers, and ways to fill them.

use std::path::Path;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;

use cotenant_gateway::{Gateway, TenantStatus};
use cotenant_tenancy::config::Config;
use cotenant_testkit::{Client, Cluster, Flavor, Pool, Server, Value, eventually, free_port};

pub const MIB: u64 = 1 << 20;
pub const QUOTA: u64 = 20 * MIB;
pub const WITH_QUOTA: &str = "max_memory = '20mb'";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Shape {
    Standalone(Flavor),
    Pinned(Flavor),
    Spread(Flavor),
    Exclusive(Flavor),
}

impl Shape {
    pub const SHARED: [Self; 3] = [
        Self::Standalone(Flavor::Redis8),
        Self::Pinned(Flavor::Redis70),
        Self::Spread(Flavor::Valkey9),
    ];
}

pub type Command = Vec<String>;

pub fn words(line: impl AsRef<str>) -> Command {
    line.as_ref().split(' ').map(String::from).collect()
}

pub fn set(key: impl std::fmt::Display, bytes: usize) -> Command {
    vec!["SET".into(), key.to_string(), "v".repeat(bytes)]
}

pub fn is_oom(reply: &Value) -> bool {
    matches!(reply, Value::Error(error) if error.starts_with("OOM tenant quota exceeded"))
}

/// Tenant `t` has the settings under test. On a shared pool `t1` and `t2` are its neighbours.
pub struct Site<P: ?Sized = dyn Pool + Sync> {
    /// With their ports. Declared first, so that they drain while the servers still run.
    pub gateways: Vec<(Gateway, u16)>,
    pub pool: Box<P>,
    pub shape: Shape,
    /// A server that cannot be asked, and the `used_memory` that it last had.
    pub silent: Option<(usize, u64)>,
}

impl Site {
    pub fn start(shape: Shape, settings: &str) -> Self {
        let mut site = Self::without_gateway(shape, &[]);
        site.add_gateway(settings);
        site
    }

    pub fn without_gateway(shape: Shape, args: &[&str]) -> Self {
        let pool: Box<dyn Pool + Sync> = match shape {
            Shape::Standalone(flavor) | Shape::Exclusive(flavor) => {
                Box::new(Server::start_with(flavor, args))
            }
            Shape::Pinned(flavor) | Shape::Spread(flavor) => {
                Box::new(Cluster::start(flavor, 2, args))
            }
        };
        Self::on(pool, shape)
    }
}

impl<P: Pool + Sync + ?Sized> Site<P> {
    pub fn on(pool: Box<P>, shape: Shape) -> Self {
        Self { gateways: Vec::new(), pool, shape, silent: None }
    }

    pub fn add_gateway(&mut self, settings: &str) {
        let port = free_port();
        self.gateways.push((Gateway::start(&self.config(port, settings)).unwrap(), port));
    }

    pub fn reload(&self, settings: &str) {
        for (gateway, port) in &self.gateways {
            gateway.reload(&self.config(*port, settings)).unwrap();
        }
    }

    fn config(&self, port: u16, settings: &str) -> Config {
        let (exclusive, ids) = match self.shape {
            Shape::Exclusive(_) => ("exclusive = true", &["t"][..]),
            _ => ("", &["t1", "t2", "t"][..]),
        };
        let placement = if let Shape::Spread(_) = self.shape { "placement = 'spread'" } else { "" };
        let tenant = |id| format!("[tenants.{id}]\npassword = 'secret'\n{placement}\n");
        let (pool, tenants) = (self.pool.settings(), String::from_iter(ids.iter().map(tenant)));
        let text = format!(
            "listen = '127.0.0.1:{port}'\nworkers = 2\n[pools.main]\n{pool}\n{exclusive}\n{tenants}{settings}"
        );
        Config::parse(Path::new("test.toml"), &text).unwrap()
    }

    pub fn login(&self, tenant: &str) -> Client {
        self.login_at(0, tenant)
    }

    pub fn login_at(&self, gateway: usize, tenant: &str) -> Client {
        let mut client = Client::connect(self.gateways[gateway].1);
        client.ok(&format!("AUTH {tenant} secret"));
        client
    }

    pub fn status(&self, tenant: &str) -> TenantStatus {
        let mut tenants = self.gateways[0].0.status().tenants.into_iter();
        tenants.find(|status| status.id.as_str() == tenant).unwrap()
    }

    pub fn is_measured(&self) -> bool {
        self.gateways[0].0.status().pools[0].measured
    }

    /// The sum of a field of INFO over the servers.
    pub fn total(&self, field: &str) -> u64 {
        let read = |(index, server): (usize, &Server)| match self.silent {
            Some((silent, used)) if silent == index && field == "used_memory" => used,
            _ => server.client().info(field).unwrap().parse().unwrap(),
        };
        self.pool.servers().iter().enumerate().map(read).sum()
    }

    /// Empties the servers behind the gateways' backs, and returns their `used_memory`.
    pub fn empty(&self) -> u64 {
        self.pool.servers().iter().for_each(|server| server.client().ok("FLUSHALL SYNC"));
        for gateway in 0..self.gateways.len() {
            let mut client = self.login_at(gateway, "t");
            eventually("there is room again", || client.run("SET k v PX 1") == Value::ok());
        }
        self.total("used_memory")
    }

    /// Pipelines numbered commands from two clients of each gateway, until each has had a few
    /// pipelines with refusals. Returns how many commands were accepted.
    pub fn flood(&self, tenant: &str, command: impl Fn(usize) -> Command + Sync) -> usize {
        let (next, accepted, before) =
            (AtomicUsize::new(0), AtomicUsize::new(0), self.total("used_memory"));
        let depth = (4_000_000 / command(0).concat().len()).clamp(1, 1000);
        let flood = |mut client: Client| {
            let mut refused = 0;
            while refused < 2 {
                let first = next.fetch_add(depth, Ordering::Relaxed);
                let replies = client.pipeline((first..first + depth).map(&command));
                let other = replies.iter().find(|it| matches!(it, Value::Error(_)) && !is_oom(it));
                assert_eq!(other, None);
                refused += usize::from(replies.iter().any(is_oom));
                accepted
                    .fetch_add(replies.iter().filter(|it| !is_oom(it)).count(), Ordering::Relaxed);
                assert!(self.total("used_memory") < before + 5 * QUOTA, "nothing stops the flood");
            }
        };
        let clients = (0..2 * self.gateways.len()).map(|n| self.login_at(n / 2, tenant));
        thread::scope(|scope| {
            for client in Vec::from_iter(clients) {
                scope.spawn(|| flood(client));
            }
        });
        accepted.into_inner()
    }

    /// Checks that the servers hold 85% to 105% of the quota more than they did. A table that is
    /// being rehashed, and the buffers of a flood, take a moment to go.
    pub fn assert_at_quota(&self, what: &str, before: u64) {
        let percent =
            || self.total("used_memory").saturating_sub(before) as f64 * 100.0 / QUOTA as f64;
        let (first, what) = (percent(), format!("{what} on {:?}", self.shape));
        println!("{first:5.1}% {what}");
        assert!((85.0..120.0).contains(&first), "{what} stopped at {first:.1}%");
        eventually(&format!("{what} is within 105%, from {first:.1}%"), || percent() <= 105.0);
    }
}

pub fn assert_accepted(client: &mut Client, commands: impl IntoIterator<Item = Command>) {
    let replies = client.pipeline(commands);
    assert_eq!(replies.iter().find(|reply| matches!(reply, Value::Error(_))), None);
}
