//! The engine, joined to a topic on one side and a [`Sink`] on the other.

mod commit;
mod deliver;
mod guard;
mod head;
mod membership;
mod options;
mod output;
mod restore;
mod scan;
mod session;
mod sink;

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::time::Instant;

use cotenant_tenancy::TenantId;
use parking_lot::{Mutex, RwLock};
use tokio::sync::{Notify, watch};

pub use options::{Reader, Replay};
pub use output::Output;
pub(crate) use output::restore_set_aside;
pub use sink::{Delivery, Failure, Pace, Sink, Tenants};

use crate::client::Cluster;
use crate::engine::{Engine, Limits, Policy};
use crate::{Lag, Result, Retention};

/// Reads a shared topic for a sink. Clones control the same pipeline.
pub struct Pipeline<S: Sink>(Arc<Core<S>>);

/// What outlasts a rebalance.
struct Core<S: Sink> {
    cluster: Cluster,
    reader: Reader,
    sink: Arc<S>,
    tenants: Arc<RwLock<Arc<Tenants<S::Settings>>>>,
    engine: Mutex<Engine>,
    /// Tells the deliverer that the engine may have a batch.
    work: Notify,
    stop: watch::Sender<bool>,
    retention: Mutex<Option<Retention>>,
    /// The id that the source had when it was first read.
    source_id: OnceLock<u128>,
    quarantined: AtomicU64,
    unread_lost_offsets: AtomicU64,
}

#[derive(Clone, Debug)]
pub struct Status {
    pub tenants: Vec<TenantProgress>,
    pub buffered_bytes: usize,
    pub quarantined: u64,
    /// Offsets that retention deleted before the shared reader came to them.
    pub unread_lost_offsets: u64,
}

#[derive(Clone, Debug)]
pub struct TenantProgress {
    /// Of the records that this instance has come to.
    pub lag: Lag,
    /// Records taken by the sink, or set aside.
    pub delivered: u64,
    pub failed_batches: u64,
}

impl<S: Sink> Pipeline<S> {
    pub fn new(
        cluster: &Cluster,
        reader: Reader,
        sink: S,
        tenants: Tenants<S::Settings>,
    ) -> Result<Self> {
        reader.check()?;
        sink.check(&reader, &tenants)?;
        let limits = Limits { buffer_bytes: reader.buffer_bytes, ..sink.limits() };
        let (sink, tenants) = (Arc::new(sink), Arc::new(RwLock::new(Arc::new(tenants))));
        let policies = {
            let (sink, tenants) = (sink.clone(), tenants.clone());
            let (chosen, to_quarantine) =
                (reader.just.clone(), Policy { max_records: usize::MAX, ..Policy::default() });
            move |id: Option<&TenantId>| {
                let policy = id.and_then(|id| tenants.read().get(id).map(|t| sink.policy(t)));
                let mut policy = policy.unwrap_or_else(|| to_quarantine.clone());
                policy.paused |= chosen.is_some() && chosen.as_ref() != id;
                policy
            }
        };
        let engine = Engine::new(reader.tenant.clone(), sink.only(), limits, Box::new(policies));
        Ok(Self(Arc::new(Core {
            cluster: cluster.clone(),
            reader,
            sink,
            tenants,
            engine: Mutex::new(engine),
            work: Notify::new(),
            stop: watch::Sender::new(false),
            retention: Mutex::default(),
            source_id: OnceLock::new(),
            quarantined: AtomicU64::new(0),
            unread_lost_offsets: AtomicU64::new(0),
        })))
    }

    /// Runs until [`Self::stop`], or until idle if the reader says so. It rides out broker
    /// outages. Call it once.
    pub async fn run(&self) -> Result<()> {
        membership::run(&self.0).await
    }

    /// Makes `run` finish the batches in flight, commit, leave the group and return.
    pub fn stop(&self) {
        self.0.stop.send_replace(true);
    }

    /// Takes effect from each tenant's next batch. Failing tenants are tried again at once.
    pub fn reload(&self, tenants: Tenants<S::Settings>) -> Result<()> {
        self.0.sink.check(&self.0.reader, &tenants)?;
        *self.0.tenants.write() = Arc::new(tenants);
        self.0.engine.lock().reload(Instant::now());
        self.0.work.notify_one();
        Ok(())
    }

    pub fn status(&self) -> Status {
        let engine = self.0.engine.lock();
        let retention = *self.0.retention.lock();
        let tenants = engine.status().into_iter().map(|status| TenantProgress {
            lag: Lag::of(status.tenant, &status.cursors, retention),
            delivered: status.delivered,
            failed_batches: status.failed_batches,
        });
        Status {
            tenants: tenants.collect(),
            buffered_bytes: engine.buffered_bytes(),
            quarantined: self.0.quarantined.load(Relaxed),
            unread_lost_offsets: self.0.unread_lost_offsets.load(Relaxed),
        }
    }
}

impl<S: Sink> Clone for Pipeline<S> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<S: Sink> Core<S> {
    async fn stopped(&self) {
        let _ = self.stop.subscribe().wait_for(|&stop| stop).await;
    }
}

/// Stands for the records that have no tenant, in logs and metrics. No id has parentheses.
pub const NO_TENANT: &str = "(none)";

fn label(tenant: Option<&TenantId>) -> &str {
    tenant.map_or(NO_TENANT, TenantId::as_str)
}

/// Logs a recurring trouble at most every ten seconds.
#[derive(Default)]
struct Complaint(Option<Instant>);

impl Complaint {
    fn make(&mut self, trouble: impl std::fmt::Display) {
        if self.0.is_none_or(|last| last.elapsed().as_secs() >= 10) {
            self.0 = Some(Instant::now());
            tracing::warn!("{trouble}");
        }
    }
}
