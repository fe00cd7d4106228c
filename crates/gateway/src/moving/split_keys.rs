//! A move's dealings with its tenant's jobs and split keys.

use std::sync::Arc;
use std::time::Duration;

use cotenant_jobs::job::{State, Work};
use cotenant_jobs::{Error, Pace, Result};
use cotenant_tenancy::TenantId;
use tokio::time::sleep;

use crate::shared::Shared;

const LOOK_EVERY: Duration = Duration::from_millis(100);

impl Shared {
    /// The id of a job that no move has started.
    pub(super) fn job_in_the_way(self: &Arc<Self>, tenant: &TenantId) -> Option<String> {
        let mut jobs = self.jobs().unfinished(tenant).into_iter();
        jobs.find(|job| !matches!(job.work, Work::Merge { is_for_move: true, .. }))
            .map(|job| job.id)
    }

    /// One at a time, since each needs room for a second copy.
    pub(super) async fn merge_split_keys(
        self: &Arc<Self>,
        tenant: &TenantId,
        pace: Pace,
    ) -> Result<()> {
        let jobs = self.jobs();
        loop {
            jobs.refresh().await?;
            let id = match (jobs.unfinished(tenant).pop(), jobs.live_splits(tenant).pop()) {
                (Some(begun), _) => begun.id,
                (None, Some(record)) => jobs.merge(tenant, record.key, pace, true).await?.id,
                (None, None) => return Ok(()),
            };
            while jobs.get(&id).is_some_and(|job| !job.state.is_final()) {
                sleep(LOOK_EVERY).await;
            }
            if let Some(job) = jobs.get(&id).filter(|job| job.state != State::Done) {
                let why = job.error.unwrap_or_else(|| format!("job {id} has been cancelled"));
                return Err(Error::Failed(format!("a split key cannot be merged: {why}")));
            }
        }
    }
}
