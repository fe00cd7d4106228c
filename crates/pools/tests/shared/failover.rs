//! Background connections, and the layout that they follow, while primaries fail.

use std::time::Duration;

use cotenant_pools::{Discovered, Error};
use cotenant_resp::Commands;
use cotenant_testkit::{Cluster, Flavor, Server};
use tokio::time::timeout;

use crate::{pool, until};

#[tokio::test]
async fn connecting_to_a_frozen_primary_ends_when_it_is_replaced() {
    let mut cluster = Cluster::start(Flavor::Redis8, 1, &[]);
    let replica = cluster.add_replica(0);
    let mut successor = cluster.nodes[replica].client();
    let seeds = cluster.nodes.iter().map(|node| format!("127.0.0.1:{}", node.port()));
    let pool = pool("main", &format!("cluster = {:?}", Vec::from_iter(seeds)));
    let (frozen, mut client) = (pool.layout().await.unwrap().primary(0).clone(), pool.client());
    cluster.nodes[0].process().freeze();

    let ping = Commands::one(&["PING"]);
    let taking_over = async { successor.ok("CLUSTER FAILOVER TAKEOVER") };
    let (reply, ()) = tokio::join!(biased; client.call_on(&frozen, &ping), taking_over);
    assert_eq!(reply, Err(Error::Unreachable(format!("{frozen}: it has been replaced"))));
}

#[tokio::test]
async fn a_stale_sentinel_is_not_believed_while_a_later_one_stands() {
    let (dir, old) = (tempfile::tempdir().unwrap(), Server::start(Flavor::Redis8));
    let mut new = Server::start(Flavor::Redis8);
    let sentinel = |primary: &Server, epoch: u64| {
        let (path, port) = (dir.path().join(epoch.to_string()), primary.port());
        let text = format!(
            "sentinel monitor main 127.0.0.1 {port} 2\nsentinel config-epoch main {epoch}\n"
        );
        std::fs::write(&path, text).unwrap();
        Server::start_sentinel(Flavor::Redis8, &path)
    };
    let (stale, mut later) = (sentinel(&old, 1), sentinel(&new, 2));
    let addresses = [&stale, &later].map(|it| format!("127.0.0.1:{}", it.port()));
    let pool = pool("main", &format!("sentinels = {addresses:?}\nmaster = 'main'"));
    let is_on =
        |port| matches!(pool.discovered(), Discovered::Layout(it) if it.primary(0).port == port);
    until("the later one is believed", || is_on(new.port())).await;

    let mut changes = pool.changes();
    new.process().kill();
    assert!(timeout(Duration::from_secs(1), changes.changed()).await.is_err());

    // As when the Sentinels have been set up anew.
    later.process().kill();
    until("the other is believed", || is_on(old.port())).await;
}
