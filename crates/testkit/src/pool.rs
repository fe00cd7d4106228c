//! Anything that can stand behind a gateway.

use crate::{Cluster, Flavor, Sentinels, Server, eventually};

pub trait Pool {
    /// Its lines in a `[pools.NAME]` section.
    fn settings(&self) -> String;

    /// Every server that holds data, replicas too.
    fn servers(&self) -> &[Server];
}

fn addresses(servers: &[Server]) -> String {
    format!(
        "{:?}",
        Vec::from_iter(servers.iter().map(|server| format!("127.0.0.1:{}", server.port())))
    )
}

impl Pool for Server {
    fn settings(&self) -> String {
        format!("url = '{}'", self.url())
    }

    fn servers(&self) -> &[Server] {
        std::slice::from_ref(self)
    }
}

impl Pool for Cluster {
    fn settings(&self) -> String {
        format!("cluster = {}", addresses(&self.nodes))
    }

    fn servers(&self) -> &[Server] {
        &self.nodes
    }
}

/// A primary and its replicas, with Sentinels that are quick to fail over.
pub struct Replicated {
    /// The first began as the primary.
    pub nodes: Vec<Server>,
    pub sentinels: Sentinels,
}

impl Replicated {
    pub fn start(flavor: Flavor, replicas: usize, sentinels: usize, args: &[&str]) -> Self {
        let mut nodes = vec![Server::start_with(flavor, args)];
        (0..replicas).for_each(|_| nodes.push(nodes[0].start_replica(args)));
        let sentinels = Sentinels::start(&nodes[0], sentinels, sentinels / 2 + 1);
        Self { nodes, sentinels }
    }

    /// Until this is called, a primary has half a minute to answer.
    pub fn fail_over_quickly(&self) {
        for sentinel in &self.sentinels.nodes {
            sentinel
                .client()
                .ok("SENTINEL SET main down-after-milliseconds 1000 failover-timeout 3000");
        }
    }

    /// Returns once it has begun.
    pub fn fail_over_by_hand(&self) {
        let mut sentinel = self.sentinels.nodes[0].client();
        eventually("a replica is eligible", || {
            sentinel.run("SENTINEL FAILOVER main") == crate::Value::ok()
        });
    }
}

impl Pool for Replicated {
    fn settings(&self) -> String {
        format!("sentinels = {}\nmaster = 'main'", addresses(&self.sentinels.nodes))
    }

    fn servers(&self) -> &[Server] {
        &self.nodes
    }
}
