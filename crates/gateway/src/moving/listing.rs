//! Moves as the other jobs see them.

use cotenant_jobs::job::Status;
use cotenant_jobs::migration::Record;
use cotenant_tenancy::TenantId;

use super::registry::MOVE;
use super::runner::RUNNER;
use crate::shared::Shared;

impl Shared {
    /// Each tenant's latest.
    pub fn latest_moves(&self) -> Vec<Status> {
        let status = |(id, record): (String, Record)| {
            let runner = self.store.get::<String>(RUNNER, &id).map(|runner| runner.value);
            Some(Status::of_move(&id.parse().ok()?, &record.latest?, runner))
        };
        let records = self.store.list::<Record>(MOVE).into_iter();
        records.filter_map(|(id, stored)| status((id, stored.value))).collect()
    }

    pub fn is_moving(&self, tenant: &TenantId) -> bool {
        let stored = self.store.get::<Record>(MOVE, tenant.as_str());
        stored.is_some_and(|record| record.value.under_way().is_some())
    }
}
