//! What gateways share through their pools, against real servers.

mod failover;
mod fleet;
mod store;

use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use cotenant_pools::Pool;
use cotenant_tenancy::config::Config;
use cotenant_testkit::{Cluster, Server};

fn pool(name: &str, section: &str) -> Arc<Pool> {
    let text = format!("listen = '127.0.0.1:0'\n[pools.{name}]\n{section}");
    Pool::start(name, &Config::parse(Path::new("test.toml"), &text).unwrap().pools[name], "test")
}

fn standalone(name: &str, server: &Server) -> Arc<Pool> {
    pool(name, &format!("url = '{}'", server.url()))
}

fn clustered(name: &str, cluster: &Cluster) -> Arc<Pool> {
    pool(name, &format!("cluster = ['127.0.0.1:{}']", cluster.nodes[0].port()))
}

async fn until(what: &str, mut condition: impl FnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(60);
    while !condition() {
        assert!(Instant::now() < deadline, "timed out waiting until {what}");
        tokio::time::sleep(Duration::from_millis(5)).await;
    }
}
