//! A pool whose layout is kept up to date for as long as anyone holds it.

use std::sync::Arc;
use std::time::Duration;

use cotenant_tenancy::config::{self, Endpoint, Topology};
use tokio::sync::{Notify, watch};
use tokio::task::JoinSet;
use tokio::time::timeout;

use crate::discovery::{Finder, cluster, replicas, sentinel};
use crate::{Client, Dialer, Error, Layout, Replica, Shard};

#[derive(Clone, Debug, Default, PartialEq)]
pub enum Discovered {
    #[default]
    NotYet,
    /// Why no layout has been found. Once one has, it stands until a later one is.
    Nothing(String),
    Layout(Arc<Layout>),
}

pub struct Pool {
    pub name: String,
    pub settings: config::Pool,
    pub dialer: Dialer,
    found: watch::Sender<Discovered>,
    doubts: watch::Sender<()>,
    replicas: watch::Sender<Vec<Arc<Replica>>>,
    replicas_wanted: Arc<Notify>,
    _discovery: JoinSet<()>,
}

impl Pool {
    /// To be called on a tokio runtime. Its connections go by `connection_name`.
    pub fn start(name: &str, settings: &config::Pool, connection_name: &str) -> Arc<Self> {
        let dialer = Dialer::new(settings, connection_name);
        let (found, doubts) = (watch::Sender::default(), watch::Sender::new(()));
        let finder = Finder {
            pool: name.into(),
            dialer: dialer.clone(),
            found: found.clone(),
            doubts: doubts.subscribe(),
        };
        let mut discovery = JoinSet::new();
        match settings.topology.clone() {
            Topology::Standalone(primary) => {
                finder.publish(Layout::single(Shard { primary, replicas: Vec::new() }));
            }
            Topology::Sentinel(sentinels) => {
                _ = discovery.spawn(sentinel::follow(finder, sentinels, doubts.clone()))
            }
            Topology::Cluster(seeds) => _ = discovery.spawn(cluster::follow(finder, seeds)),
        }
        let (replicas, asks_primary) =
            (watch::Sender::default(), matches!(settings.topology, Topology::Standalone(_)));
        let following =
            replicas::follow(dialer.clone(), asks_primary, found.subscribe(), replicas.clone());
        let wanted = Arc::new(Notify::new());
        discovery.spawn({
            let wanted = wanted.clone();
            async move {
                wanted.notified().await;
                following.await;
            }
        });
        let (name, settings) = (name.into(), settings.clone());
        Arc::new(Self {
            name,
            settings,
            dialer,
            found,
            doubts,
            replicas,
            replicas_wanted: wanted,
            _discovery: discovery,
        })
    }

    pub fn discovered(&self) -> Discovered {
        self.found.borrow().clone()
    }

    pub fn changes(&self) -> watch::Receiver<Discovered> {
        self.found.subscribe()
    }

    /// From the first call on, their lag is measured.
    pub fn replicas(&self) -> watch::Receiver<Vec<Arc<Replica>>> {
        self.replicas_wanted.notify_one();
        self.replicas.subscribe()
    }

    /// Waits for the first one, but not for long.
    pub async fn layout(&self) -> Result<Arc<Layout>, Error> {
        let mut changes = self.changes();
        let first = changes.wait_for(|found| matches!(found, Discovered::Layout(_)));
        drop(timeout(Duration::from_secs(3), first).await);
        match self.discovered() {
            Discovered::Layout(layout) => Ok(layout),
            Discovered::Nothing(problem) => Err(Error::Unreachable(problem)),
            Discovered::NotYet => Err(Error::Unreachable("no server has answered".into())),
        }
    }

    /// Has the servers asked again soon. Any thread may call it, as often as it likes.
    pub fn doubt_layout(&self) {
        self.doubts.send_replace(());
    }

    /// Returns a moment after a failover has replaced this primary, and otherwise never.
    pub async fn deposed(&self, primary: &Endpoint) {
        let mut changes = self.changes();
        let mut before = changes.borrow_and_update().clone();
        while changes.changed().await.is_ok() {
            let after = changes.borrow_and_update().clone();
            if let (Discovered::Layout(before), Discovered::Layout(after)) = (&before, &after)
                && after.has_deposed(before, primary)
            {
                break;
            }
            before = after;
        }
        tokio::time::sleep(Layout::GRACE).await;
    }

    pub fn client(self: &Arc<Self>) -> Client {
        Client::new(self.clone())
    }
}
