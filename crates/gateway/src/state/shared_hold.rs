//! A tenant held on the other gateways while this one runs FLUSHDB, SWAPDB or CONFIG SET.
//!
//! They hold it on a lease, which the holder renews. When it ends, by a release or because the
//! holder has died, they first read what the command has changed.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use cotenant_tenancy::TenantId;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::task::AbortHandle;
use tokio::time::sleep;

use super::{Gate, ask_peers, serve_peers, tell_peers};
use crate::backend::read_records;
use crate::local::follow_swap;
use crate::request::drain_links;
use crate::shared::Shared;
use crate::tenant::{DatabaseMap, Tenant};
use crate::worker::Worker;

const TOPIC: &str = "hold";
const RENEWAL: Duration = Duration::from_millis(500);
const LEASE: Duration = Duration::from_secs(4);
const BUSY: &[u8] = b"busy";

#[derive(Clone, Serialize, Deserialize)]
struct Notice {
    tenant: TenantId,
    token: u64,
    step: Step,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Step {
    Take,
    Renew,
    Follow,
    Excuse,
    Release,
}

/// The holder's side. Dropping it releases the others.
pub struct SharedHold {
    shared: Arc<Shared>,
    notice: Notice,
    /// `None` once a renewal has come too late.
    renewed_at: Arc<Mutex<Option<Instant>>>,
    renewing: AbortHandle,
}

impl SharedHold {
    /// `None` if some other gateway holds the tenant. To be run on the control runtime.
    pub async fn take(shared: Arc<Shared>, tenant: TenantId) -> Option<Self> {
        let notice = Notice { tenant, token: rand::random(), step: Step::Renew };
        let renewed_at = Arc::new(Mutex::new(Some(Instant::now())));
        let (teller, renewal, at) = (shared.clone(), notice.clone(), renewed_at.clone());
        let renewing = tokio::spawn(async move {
            loop {
                sleep(RENEWAL).await;
                let mut at = at.lock();
                *at = at.filter(is_recent).map(|_| Instant::now());
                tell_peers(&teller, TOPIC, &renewal);
            }
        });
        let hold = Self { shared, notice, renewed_at, renewing: renewing.abort_handle() };
        let answers = hold.ask(Step::Take).await;
        answers.bodies.values().all(|answer| answer != BUSY).then_some(hold)
    }

    /// False if this process has stood still for so long that the others may have let go.
    pub fn is_valid(&self) -> bool {
        self.renewed_at.lock().as_ref().is_some_and(is_recent)
    }

    /// Has the others take up the tenant's stored settings.
    pub fn spread(&self) -> impl Future<Output = ()> + Send + use<> {
        let asking = self.ask(Step::Follow);
        async { drop(asking.await) }
    }

    /// Spares them that.
    pub fn excuse(&self) -> impl Future<Output = ()> + Send + use<> {
        let asking = self.ask(Step::Excuse);
        async { drop(asking.await) }
    }

    fn ask(&self, step: Step) -> impl Future<Output = cotenant_pools::Answers> + Send + use<> {
        let (shared, notice) = (self.shared.clone(), Notice { step, ..self.notice.clone() });
        let patience = shared.directory().limits.backend_timeout;
        async move { ask_peers(&shared, TOPIC, &notice, patience).await }
    }
}

fn is_recent(renewal: &Instant) -> bool {
    renewal.elapsed() < LEASE - 2 * RENEWAL
}

impl Drop for SharedHold {
    fn drop(&mut self) {
        self.renewing.abort();
        tell_peers(&self.shared, TOPIC, &Notice { step: Step::Release, ..self.notice.clone() });
    }
}

/// A hold for another gateway.
struct Lease {
    tenant: Arc<Tenant>,
    until: Mutex<Instant>,
    is_released: tokio::sync::Notify,
    /// The map that its clients go by, until they have followed the command.
    databases: tokio::sync::Mutex<Option<DatabaseMap>>,
}

pub(super) fn serve(shared: &Arc<Shared>) {
    let mut leases = HashMap::<u64, std::sync::Weak<Lease>>::new();
    serve_peers(shared, TOPIC, move |shared, Notice { tenant, token, step }| {
        leases.retain(|_, lease| lease.strong_count() > 0);
        let mut lease = leases.get(&token).and_then(|lease| lease.upgrade());
        let mut is_busy = false;
        if let (Step::Take, None, Some(tenant)) =
            (step, &lease, shared.directory().tenants.get(&tenant))
        {
            lease = Lease::begin(&shared, tenant);
            leases.extend(lease.as_ref().map(|lease| (token, Arc::downgrade(lease))));
            is_busy = lease.is_none();
        }
        async move {
            match (step, lease) {
                (Step::Take, Some(lease)) => drain_links(&shared, &lease.tenant).await,
                (Step::Renew, Some(lease)) => *lease.until.lock() = Instant::now() + LEASE,
                (Step::Follow, Some(lease)) => lease.follow(&shared).await,
                (Step::Excuse, Some(lease)) => *lease.databases.lock().await = None,
                (Step::Release, Some(lease)) => lease.is_released.notify_one(),
                (_, None) => {}
            }
            if is_busy { BUSY.to_vec() } else { Vec::new() }
        }
    });
}

impl Lease {
    fn begin(shared: &Arc<Shared>, tenant: &Arc<Tenant>) -> Option<Arc<Self>> {
        tenant.gates.set(Gate::Command, true).then_some(())?;
        let lease = Arc::new(Self {
            tenant: tenant.clone(),
            until: Mutex::new(Instant::now() + LEASE),
            is_released: Default::default(),
            databases: Some(tenant.databases()).into(),
        });
        let (shared, kept) = (shared.clone(), lease.clone());
        tokio::spawn(async move {
            while let Some(left) = kept.time_left() {
                if tokio::time::timeout(left, kept.is_released.notified()).await.is_ok() {
                    break;
                }
            }
            kept.follow(&shared).await;
            kept.tenant.gates.set(Gate::Command, false);
            shared.tell_workers(Worker::unpark);
        });
        Some(lease)
    }

    fn time_left(&self) -> Option<Duration> {
        self.until.lock().checked_duration_since(Instant::now())
    }

    async fn follow(&self, shared: &Arc<Shared>) {
        let mut databases = self.databases.lock().await;
        let Some(before) = databases.take() else { return };
        if let Some(pool) = shared.directory().pools.get(&self.tenant.pool) {
            // If the pool is down, they are read before it is used again.
            let _ = read_records(pool, shared).await;
        }
        if before != self.tenant.databases() {
            follow_swap(shared, &self.tenant, before).await;
        }
    }
}
