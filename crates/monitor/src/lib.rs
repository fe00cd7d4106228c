//! What all gateways and pools are doing, for the person on call.
//!
//! ```text
//! own counters ─► sampler ─┬─► other gateways
//! other gateways ──────────┴─► history ─┐
//! servers ─► nodes, scans ──────────────┼─► views: overview, ranking, one tenant
//! Kafka ─► lag ─────────────────────────┴─► alerts ─► webhook
//! ```
//!
//! Every gateway can answer for all of them. One, the leader, judges alerts, runs scheduled scans
//! and measures Kafka. Only pools of the configuration are ever connected to.

mod activity;
mod alerts;
mod detail;
mod history;
mod kafka;
mod kept;
mod keys;
mod nodes;
mod peers;
mod sampler;
mod scans;
pub mod views;

use std::sync::Arc;
use std::time::SystemTime;

use cotenant_gateway::Gateway;
use parking_lot::Mutex;

pub use activity::Rates;
pub use alerts::{Alert, AlertList};
pub use detail::SlowRequest;
pub use history::Range;
pub use kafka::{KafkaLag, KafkaSource, TenantLag};
pub use keys::{BigKey, HotKey, Key, shown};
pub use nodes::{NodeLoad, PoolLoad, Skew};
pub use scans::{Growth, PoolScan};

pub struct Monitor {
    gateway: Arc<Gateway>,
    history: Mutex<history::History>,
    peers: Mutex<peers::Peers>,
    details: detail::Details,
    nodes: nodes::Nodes,
    alerts: kept::Kept<alerts::Ledger>,
    scans: scans::Scans,
    kafka: Mutex<KafkaLag>,
}

impl Monitor {
    pub fn new(gateway: Arc<Gateway>) -> Arc<Self> {
        Arc::new(Self {
            peers: Mutex::new(peers::Peers::new(&gateway.fleet().name)),
            history: Mutex::default(),
            details: detail::Details::default(),
            nodes: nodes::Nodes::default(),
            alerts: kept::Kept::new("alerts"),
            scans: scans::Scans::default(),
            kafka: Mutex::default(),
            gateway,
        })
    }

    /// Its tasks run on the caller's runtime, until that ends. Sorting thousands of tenants must
    /// not delay the gateway's control thread, which shares out rates.
    pub fn start(self: &Arc<Self>, kafka: Option<KafkaSource>) {
        tokio::spawn(self.clone().keep_reporting());
        tokio::spawn(self.clone().keep_listening());
        tokio::spawn(self.clone().keep_answering());
        tokio::spawn(self.clone().keep_probing());
        tokio::spawn(self.clone().keep_judging());
        tokio::spawn(self.clone().keep_scanning());
        tokio::spawn(self.clone().keep_saving());
        if let Some(source) = kafka {
            tokio::spawn(self.clone().keep_measuring_kafka(source));
        }
    }

    async fn keep_saving(self: Arc<Self>) {
        let store = self.gateway.store();
        let mut changes = store.changes();
        loop {
            self.alerts.exchange(store).await;
            self.scans.kept.exchange(store).await;
            tokio::select! {
                _ = changes.changed() => {}
                () = self.alerts.changed() => {}
                () = self.scans.kept.changed() => {}
                () = tokio::time::sleep(history::STEP) => {}
            }
        }
    }
}

fn now_ms() -> u64 {
    cotenant_jobs::now_ms().unsigned_abs()
}

fn unix_ms(time: SystemTime) -> u64 {
    time.duration_since(SystemTime::UNIX_EPOCH).map_or(0, |since| since.as_millis() as u64)
}

fn encode(message: &impl serde::Serialize) -> Vec<u8> {
    serde_json::to_vec(message).expect("messages have text for keys")
}

/// Unlike with `spawn_blocking`, the process can end without waiting for it.
async fn on_own_thread<T: Send + 'static>(
    name: &str,
    work: impl FnOnce() -> Result<T, String> + Send + 'static,
) -> Result<T, String> {
    let (sender, outcome) = tokio::sync::oneshot::channel();
    let thread = std::thread::Builder::new().name(name.into());
    thread.spawn(move || drop(sender.send(work()))).map_err(|error| error.to_string())?;
    outcome.await.unwrap_or_else(|_| Err("it ended with no result".into()))
}
