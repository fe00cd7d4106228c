//! Jobs as an operator sees them, from any gateway: splits, merges, purges, and moves beside them.
//!
//! Their records are in the state. `runner` does the work; a move has a runner of its own.

mod leeway;
mod runner;
mod start;
mod work;

use std::sync::Arc;

use cotenant_jobs::job::{Job, Order, Status};
use cotenant_jobs::keys::split::{Kind, Record, Stage};
use cotenant_jobs::{Error, Keyspace, Pace, Result, migration};
use cotenant_pools::state;
use cotenant_tenancy::TenantId;
use serde::{Deserialize, Serialize};

use crate::Gateway;
use crate::moving::Migration;
use crate::shared::Shared;
use crate::split::SPLIT;
use crate::state::Gate;
use crate::tenant::Tenant;
pub use start::Started;

/// The kind of the records.
pub const JOB: &str = "job";

pub(crate) fn unavailable(why: impl ToString) -> Error {
    Error::Unavailable(why.to_string())
}

/// To be used on the control runtime.
pub struct Jobs(Arc<Shared>);

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SplitKey {
    pub db: u8,
    /// With bytes that are not UTF-8 replaced.
    pub key: String,
    pub key_hex: String,
    #[serde(rename = "type")]
    pub kind: Kind,
    /// For a list, the chunks that it had at first.
    pub buckets: u64,
}

impl Gateway {
    pub fn jobs(&self) -> Jobs {
        self.shared.jobs()
    }
}

impl Jobs {
    /// Newest first.
    pub fn list(&self) -> Vec<Status> {
        let mut all = Vec::from_iter(self.records().iter().map(|job| self.status(job)));
        all.extend(self.0.latest_moves());
        all.sort_by(|a, b| (&b.started, &b.id).cmp(&(&a.started, &a.id)));
        all
    }

    pub fn get(&self, id: &str) -> Option<Status> {
        let stored = self.0.store.get::<Job>(JOB, id).map(|job| self.status(&job.value));
        stored.or_else(|| self.0.latest_moves().into_iter().find(|status| status.id == id))
    }

    /// Reads the state, so that what another gateway has just done is known here.
    pub async fn refresh(&self) -> Result<()> {
        self.0.store.refresh().await.map_err(unavailable)?;
        self.0.apply_state();
        Ok(())
    }

    /// `None` if there is no such job.
    pub async fn order(
        &self,
        id: &str,
        order: Order,
        pace: Option<Pace>,
    ) -> Result<Option<Status>> {
        self.refresh().await?;
        let Some(status) = self.get(id) else { return Ok(None) };
        if status.kind != cotenant_jobs::job::Kind::Migration {
            self.0.change_job(id, |job| job.obey(order, pace)).await?;
        } else {
            let order = match order {
                Order::Pause => migration::Order::Pause,
                Order::Resume => migration::Order::Resume(pace),
                Order::Cancel => migration::Order::Abort,
            };
            migration::order(&Migration::new(self.0.clone(), status.tenant.clone()), order).await?;
        }
        tracing::info!(job = id, tenant = %status.tenant, ?order, "a job has been given an order");
        Ok(self.get(id))
    }

    /// Those that are split, or on their way to or from that. `None` if there is no such tenant.
    pub fn split_keys(&self, tenant: &str) -> Option<Vec<SplitKey>> {
        let tenant = self.0.directory().tenants.get(tenant)?.clone();
        let show = |record: Record| {
            let name = [tenant.namespace.channels().visible(), &record.key.name].concat();
            SplitKey {
                db: logical(Some(&tenant), record.key.database),
                key: String::from_utf8_lossy(&name).into(),
                key_hex: hex::encode(name),
                kind: record.kind,
                buckets: record.shape.buckets,
            }
        };
        Some(self.live_splits(&tenant.id).into_iter().map(show).collect())
    }

    pub(crate) fn live_splits(&self, tenant: &TenantId) -> Vec<Record> {
        let all = self.0.store.list::<Record>(SPLIT).into_iter().map(|(_, it)| it.value);
        all.filter(|record| record.tenant == *tenant && record.stage != Stage::Over).collect()
    }

    fn records(&self) -> Vec<Job> {
        self.0.store.list::<Job>(JOB).into_iter().map(|(_, it)| it.value).collect()
    }

    pub(crate) fn unfinished(&self, tenant: &TenantId) -> Vec<Job> {
        let mut all = self.records();
        all.retain(|job| job.tenant == *tenant && !job.state.is_final());
        all
    }

    fn status(&self, job: &Job) -> Status {
        let directory = self.0.directory();
        let tenant = directory.tenants.get(&job.tenant);
        let visible = tenant.map(|it| it.namespace.channels().visible()).unwrap_or_default();
        Status::of_job(job, visible, |stored| logical(tenant, stored))
    }
}

fn logical(tenant: Option<&Arc<Tenant>>, stored: u8) -> u8 {
    tenant.and_then(|tenant| tenant.databases().logical(stored)).unwrap_or(stored)
}

impl Shared {
    pub fn jobs(self: &Arc<Self>) -> Jobs {
        Jobs(self.clone())
    }

    /// Its databases are the stored ones. It sends nothing once the tenant may be elsewhere.
    pub fn keyspace_of(self: &Arc<Self>, tenant: &Arc<Tenant>) -> Result<Keyspace> {
        let pool = self.directory().pools.get(&tenant.pool).cloned();
        let pool = pool.filter(|_| tenant.standing().epoch > 0);
        let pool = pool.ok_or_else(|| unavailable("the tenant has not been placed yet"))?;
        let (layout, naming) = (tenant.namespace.layout, tenant.naming);
        let keyspace = Keyspace::new(pool.servers.clone(), &tenant.id, layout, naming);
        let (shared, tenant) = (self.clone(), tenant.clone());
        let is_current = move || shared.is_up_to_date() && !tenant.gates.has(Gate::Replaced);
        Ok(keyspace.minding_latency().under(Arc::new(is_current)))
    }

    fn is_up_to_date(&self) -> bool {
        self.store.fresh_until().is_some_and(|until| std::time::Instant::now() < until)
    }

    /// Atomically: on a conflict `change` runs again, on the newer record.
    async fn change_job(&self, id: &str, change: impl Fn(&mut Job) -> Result<()>) -> Result<()> {
        loop {
            let stored = self.store.get::<Job>(JOB, id).filter(|it| it.value.is_understood());
            let gone = || Error::Failed("the job is gone, or is of a later version".into());
            let mut stored = stored.ok_or_else(gone)?;
            let before = stored.value.clone();
            change(&mut stored.value)?;
            if stored.value == before {
                return Ok(());
            }
            match self.store.put(JOB, id, stored.version, &stored.value).await {
                Err(state::Error::Conflict) => {}
                written => return written.map(drop).map_err(unavailable),
            }
        }
    }
}
