use std::path::Path;
use std::sync::Arc;

use cotenant_pools::state::{Backup, Candidates, Change, Error, Store};
use cotenant_pools::{Fleet, Pool};
use cotenant_testkit::{Cluster, Flavor, Sentinels, Server};
use tempfile::TempDir;
use tokio::runtime::Handle;

use crate::{clustered, pool, standalone, until};

/// A store that hears from others only through the state pool.
fn store(pools: &[&Arc<Pool>], named: Option<&str>, dir: Option<&Path>) -> Arc<Store> {
    let fleet = Fleet::new("alone", Handle::current());
    let store = Store::open(fleet, dir.map(Path::to_owned)).unwrap();
    let pools = pools.iter().copied().cloned().collect();
    store.configure(Candidates { pools, named: named.map(String::from), may_move: true });
    store
}

fn running(store: Arc<Store>) -> Arc<Store> {
    let kept = store.clone();
    tokio::spawn(async move { kept.run().await });
    store
}

fn count(store: &Store, name: &str) -> Option<u64> {
    store.get("count", name).map(|record| record.value)
}

async fn add_one(store: &Store) {
    loop {
        let (version, value) = store.get("count", "n").map_or((0, 0), |n| (n.version, n.value));
        match store.put("count", "n", version, &(value + 1u64)).await {
            Err(Error::Conflict) => {}
            outcome => return assert_eq!(outcome, Ok(version + 1)),
        }
    }
}

#[tokio::test]
async fn racing_writers_lose_no_update_on_any_kind_of_pool() {
    let (server, cluster) =
        (Server::start(Flavor::Redis70), Cluster::start(Flavor::Valkey9, 2, &[]));
    let watched = Server::start(Flavor::Redis8);
    let sentinels = Sentinels::start(&watched, 1, 1);
    let section =
        format!("sentinels = ['127.0.0.1:{}']\nmaster = 'main'", sentinels.nodes[0].port());
    for pool in [standalone("p", &server), clustered("p", &cluster), pool("p", &section)] {
        let [a, b, idle] = [(); 3].map(|()| store(&[&pool], None, None));
        idle.refresh().await.unwrap();
        let add_many = async |store: &Store| {
            for _ in 0..50 {
                add_one(store).await;
            }
        };
        tokio::join!(add_many(&a), add_many(&b));
        let idle = running(idle);
        until("a reader has caught up", || count(&idle, "n") == Some(100)).await;
    }
}

#[tokio::test]
async fn the_newest_copy_restores_a_pool_and_no_older_one_undoes_a_removal() {
    let (mut server, dir) = (Server::start(Flavor::Redis8), TempDir::new().unwrap());
    let pool = standalone("p", &server);
    let writer = store(&[&pool], None, Some(dir.path()));
    let many = (0..10_000).map(|n| Change::put("count", &n.to_string(), 0, &n));
    writer.write(&Vec::from_iter(many)).await.unwrap();
    let stale = serde_json::to_vec(&writer.export()).unwrap();
    server.client().ok("SAVE");
    writer.remove("count", "7", 1).await.unwrap();
    writer.save().await.unwrap();

    server.process().kill();
    let restarted = store(&[&pool], None, Some(dir.path()));
    assert!(matches!(restarted.put("count", "n", 0, &1).await, Err(Error::Unavailable(_))));
    assert_eq!((count(&restarted, "7"), count(&restarted, "8")), (None, Some(8)));
    server.restart();
    for _ in ["after a restart from an old snapshot", "after a flush"] {
        restarted.refresh().await.unwrap();
        let newcomer = store(&[&pool], None, None);
        assert_eq!(newcomer.import(Backup::parse(&stale).unwrap()).await, Ok(0));
        assert_eq!((count(&newcomer, "7"), newcomer.list::<u64>("count").len()), (None, 9999));
        server.client().ok("FLUSHALL");
    }
}

#[tokio::test]
async fn the_state_stays_in_its_pool_until_the_file_names_another() {
    let servers = [Flavor::Redis8; 2].map(Server::start);
    let [old, new] = [standalone("old", &servers[0]), standalone("new", &servers[1])];
    let first = store(&[&old], None, None);
    add_one(&first).await;
    let reordered = store(&[&new, &old], None, None);
    add_one(&reordered).await;
    assert_eq!((reordered.pool().unwrap().name.as_str(), count(&reordered, "n")), ("old", Some(2)));

    add_one(&store(&[&new, &old], Some("new"), None)).await;
    add_one(&reordered).await;
    assert_eq!((reordered.pool().unwrap().name.as_str(), count(&reordered, "n")), ("new", Some(4)));
    assert!(first.put("count", "n", 1, &0).await.unwrap_err().to_string().contains("pool `new`"));
}

#[tokio::test]
async fn a_damaged_or_later_copy_is_refused_by_name() {
    let dir = TempDir::new().unwrap();
    for (text, cause) in [("{\"format\":1,\"rec", "not a copy"), ("{\"format\":2}", "later")] {
        std::fs::write(dir.path().join("state.json"), text).unwrap();
        let opened = Store::open(Fleet::new("g", Handle::current()), Some(dir.path().into()));
        let error = opened.err().unwrap().to_string();
        assert!(error.contains("state.json") && error.contains(cause), "{error}");
    }
}
