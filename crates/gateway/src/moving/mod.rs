//! The gateways' part in moving a tenant. `cotenant_jobs` copies the data, on one of them.
//!
//! The job's gateway writes what all must do into the tenant's `cutover` record, and then asks
//! each to confirm it. One that is live and silent stops the cutover. One that is gone is fenced.
//!
//! ```text
//! journal ─> hold ─> switch ─> open
//!              └── the job gives up, or its time is over ──> journal
//! ```
//!
//! Any gateway ends a hold whose time is over. That and the switch are both a compare-and-set on
//! the same record, so only one of them happens. For when that cannot be reached, see `pledge`.
//!
//! Stored format 1: `Cutover`, in JSON.

mod blocks;
mod collection;
mod cursors;
mod events;
mod fence;
mod guards;
mod host;
mod journal;
mod listing;
mod mirror;
mod pledge;
mod registry;
mod runner;
mod split_keys;
mod steps;

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use cotenant_pools::state::{Error, Place, Versioned};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::time::sleep;

use crate::shared::Shared;
use crate::state::Gate;
use crate::tenant::Tenant;
use crate::worker::Worker;
pub use guards::{check_removals, reserved_pools};
pub use journal::Journals;
pub use registry::{MOVE, Migration};
pub use runner::{Runner, Turn};

pub const CUTOVER: &str = "cutover";
/// What the job has, beyond a hold's limit, to end the hold itself.
const HOLD_GRACE: Duration = Duration::from_millis(500);

/// It is never removed, so that a gateway cannot take the end of a hold for more than it is.
#[derive(Clone, Default, Serialize, Deserialize)]
struct Cutover {
    /// The placement that it is about.
    epoch: u64,
    /// Tells one run of the journals from the next.
    journal: Option<u32>,
    mirror: Option<Place>,
    hold_ms: Option<u64>,
}

/// What a gateway keeps for a tenant's move, on the tenant.
#[derive(Default)]
pub struct Moving {
    /// The version of the record that its gates reflect.
    version: Mutex<u64>,
    pledge: Mutex<pledge::Pledge>,
    ledger: Mutex<Option<Arc<journal::Ledger>>>,
    mirror: Mutex<Option<mirror::Mirror>>,
    /// That of its placement, where the fast path can read it.
    epoch: AtomicU64,
}

impl Moving {
    #[inline]
    pub fn epoch(&self) -> u64 {
        self.epoch.load(Relaxed)
    }
}

impl Shared {
    pub fn take_part_in_moves(self: &Arc<Self>) {
        steps::serve(self);
        self.control.spawn(runner::run_jobs(self.clone()));
    }

    /// Makes the tenant's gates match its record.
    pub fn follow_cutover(self: &Arc<Self>, tenant: &Arc<Tenant>) {
        let Some(Versioned { version, value }) =
            self.store.get::<Cutover>(CUTOVER, tenant.id.as_str())
        else {
            return;
        };
        let epoch = tenant.standing.lock().epoch;
        tenant.moving.epoch.fetch_max(epoch, Relaxed);
        let cutover = if value.epoch < epoch { Cutover::default() } else { value };
        let is_news = std::mem::replace(&mut *tenant.moving.version.lock(), version) != version;

        journal::follow(self, tenant, cutover.journal);
        mirror::follow(self, tenant, cutover.mirror.as_ref());
        let is_called_off = *tenant.moving.pledge.lock() == pledge::Pledge::Withheld(version);
        if (cutover.hold_ms.is_some() && !is_called_off) || (cutover.epoch > epoch && epoch > 0) {
            self.shut_out(tenant, Gate::Moving);
        } else if tenant.gates.set(Gate::Moving, false) {
            tenant.gates.set(Gate::Stuck, false);
            self.tell_workers(Worker::unpark);
        }
        if let Some(limit) = cutover.hold_ms.filter(|_| is_news).map(Duration::from_millis) {
            let open = Cutover { hold_ms: None, ..cutover };
            let ending = end_hold(self.clone(), tenant.clone(), version, open);
            self.control.spawn(async move {
                sleep(limit + HOLD_GRACE).await;
                ending.await;
            });
        }
    }
}

/// Without the state, a gateway that has pledged cannot tell whether the switch was made.
async fn end_hold(shared: Arc<Shared>, tenant: Arc<Tenant>, version: u64, open: Cutover) {
    let deadline = Instant::now() + shared.directory().limits.backend_timeout;
    while *tenant.moving.version.lock() == version
        && let Err(Error::Unavailable(why)) =
            shared.store.put(CUTOVER, tenant.id.as_str(), version, &open).await
    {
        if tenant.moving.pledge.lock().withhold(version) {
            tracing::warn!(tenant = %tenant.id, why, "its cutover is called off");
            shared.follow_cutover(&tenant);
        }
        let is_overdue = Instant::now() > deadline && tenant.gates.has(Gate::Moving);
        if is_overdue && tenant.gates.set(Gate::Stuck, true) {
            tracing::error!(tenant = %tenant.id, why, "refused: its cutover cannot be ended");
            shared.tell_workers(Worker::unpark);
        }
        sleep(Duration::from_millis(100)).await;
    }
}
