//! Raising a tenant's `max_memory` by the copies that its jobs make, on every gateway, so that none
//! of its own keys is evicted or refused for them.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use cotenant_jobs::job::Job;
use cotenant_tenancy::TenantId;

use crate::shared::Shared;

/// What a job has freed is still counted for a moment.
const AFTER_END: Duration = Duration::from_secs(5);

/// By job: its tenant, the bytes, and when it was last seen unfinished.
#[derive(Default)]
pub(super) struct Leeways(HashMap<String, (TenantId, u64, Instant)>);

impl Leeways {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn follow<'a>(&mut self, shared: &Shared, unfinished: impl Iterator<Item = &'a Job>) {
        for job in unfinished.filter(|job| job.copy_bytes > 0) {
            // The size is an estimate, and the key may grow.
            let bytes = job.copy_bytes + job.copy_bytes / 2;
            self.0.insert(job.id.clone(), (job.tenant.clone(), bytes, Instant::now()));
        }
        let mut totals = HashMap::<TenantId, u64>::new();
        self.0.retain(|_, (tenant, bytes, seen_at)| {
            let holds = seen_at.elapsed() < AFTER_END;
            *totals.entry(tenant.clone()).or_default() += if holds { *bytes } else { 0 };
            holds
        });
        for (id, bytes) in totals {
            if let Some(tenant) = shared.directory().tenants.get(&id) {
                tenant.memory.set_leeway(bytes);
            }
        }
    }
}
