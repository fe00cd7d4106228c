//! A cursor per tenant, with the log as the overflow buffer. No sockets and no clock.
//!
//! ```text
//!  head reader ──► lane (tenant, partition) ──► schedule ──► sink
//!  catch-up scan ──┘ ▲        │ before retention
//!                    └─ spill topic
//! ```
//!
//! What must stay true: a lane holds its tenant's records in offset order with none left out, and
//! they leave it only once a sink has taken them.

mod catch_up;
mod intake;
mod lane;
mod policy;
mod progress;
mod schedule;
#[cfg(test)]
mod simulation;
mod spill;
mod tenant;

use std::collections::{BTreeMap, HashMap};

use cotenant_tenancy::TenantId;
use slab::Slab;

pub use catch_up::{Log, Scan};
pub use policy::{Closing, Limits, Policy};
pub use progress::TenantStatus;
pub use schedule::{Batch, Outcome, Ticket};
pub use spill::{Chunk, Loss};

use crate::TenantSource;
use lane::Memory;
use schedule::Schedule;
use tenant::Tenant;

/// The policy of a tenant, or with `None` that of the records that have no tenant.
pub type Policies = Box<dyn Fn(Option<&TenantId>) -> Policy + Send>;

/// Idle tenants are remembered, for their counters, until there are this many tenants.
const REMEMBERED_TENANTS: usize = 20_000;

pub struct Engine {
    source: TenantSource,
    only: Option<TenantId>,
    policies: Policies,
    partitions: BTreeMap<i32, Partition>,
    tenants: Slab<Tenant>,
    /// The empty name stands for the records that have no tenant.
    by_name: HashMap<Box<[u8]>, usize>,
    memory: Memory,
    schedule: Schedule,
    /// Counts the slices taken in, so that a mark can tell one from the next.
    pass: u64,
}

#[derive(Default)]
struct Partition {
    head: i64,
    log_start: i64,
    spill_end: i64,
    scans: u64,
    last_scan: u64,
    scanning: bool,
}

impl Engine {
    /// With `only`, all other records are skipped.
    pub fn new(
        source: TenantSource,
        only: Option<TenantId>,
        limits: Limits,
        policies: Policies,
    ) -> Self {
        Self {
            source,
            only,
            policies,
            partitions: BTreeMap::new(),
            tenants: Slab::new(),
            by_name: HashMap::new(),
            memory: Memory::new(limits.buffer_bytes),
            schedule: Schedule::new(limits),
            pass: 0,
        }
    }

    pub fn buffered_bytes(&self) -> usize {
        self.memory.bytes
    }

    fn tenant_named(&mut self, name: &[u8]) -> usize {
        if let Some(&index) = self.by_name.get(name) {
            return index;
        }
        let id = TenantId::from_bytes(name).ok();
        let policy = (self.policies)(id.as_ref());
        let index = self.tenants.insert(Tenant::new(id, policy));
        self.by_name.insert(name.into(), index);
        index
    }

    /// Drops the tenant's finished lanes, and the tenant too if there are many.
    fn tidy(&mut self, index: usize) {
        let tenant = &mut self.tenants[index];
        let before = tenant.lanes.len();
        tenant.lanes.retain(|lane| !lane.is_finished(self.partitions[&lane.partition].head));
        self.memory.lanes -= before - tenant.lanes.len();
        if tenant.lanes.is_empty() && self.by_name.len() > REMEMBERED_TENANTS {
            self.schedule.withdraw(index, tenant);
            self.by_name.remove(name_of(self.tenants.remove(index).id.as_ref()));
        }
    }
}

fn name_of(tenant: Option<&TenantId>) -> &[u8] {
    tenant.map_or("", TenantId::as_str).as_bytes()
}
