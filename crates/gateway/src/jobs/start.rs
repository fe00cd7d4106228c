//! Starting a job.

use std::sync::Arc;
use std::time::{Duration, Instant};

use cotenant_jobs::job::{Job, Kind, Order, Request, Status, Work};
use cotenant_jobs::keys::Purge;
use cotenant_jobs::keys::split::{self, KeyName, Record, Stage, Survey};
use cotenant_jobs::{Error, Pace, Result};
use cotenant_pools::state::{self, Change};
use cotenant_tenancy::TenantId;
use serde::{Deserialize, Serialize};

use super::{JOB, Jobs, unavailable};
use crate::split::{SPLIT, record_name};
use crate::tenant::Tenant;

/// Of one tenant. Each of its requests is compared with every one.
const MOST_SPLIT_KEYS: usize = 64;
/// Of one tenant.
const MOST_UNFINISHED: usize = 100;
const WATCH_MS: u64 = 10_000;
const FIRST_COUNT: Duration = Duration::from_secs(10);

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Started {
    /// A split's dry run has none.
    pub job: Option<Status>,
    pub survey: Option<Survey>,
}

fn refuse<T>(why: impl Into<String>) -> Result<T> {
    Err(Error::Failed(why.into()))
}

/// What the tenant's quota has left, short of where eviction starts.
async fn room(tenant: &Tenant) -> Result<Option<u64>> {
    let Some(quota) = tenant.settings().max_memory else { return Ok(None) };
    // A gateway that has just started has no count yet.
    let began = Instant::now();
    while tenant.memory.used().is_none() && began.elapsed() < FIRST_COUNT {
        tenant.memory.ask_for_count();
        tokio::time::sleep(Duration::from_millis(50)).await;
    }
    let used = tenant.memory.used();
    let used = used.ok_or_else(|| unavailable("the tenant's memory has not been counted yet"))?;
    Ok(Some((quota.0 - quota.0 / 32).saturating_sub(used.bytes)))
}

impl Jobs {
    /// A split or merge that is under way already is resumed, and no other is started.
    pub async fn start(&self, request: &Request) -> Result<Started> {
        let name = request.check().or_else(refuse)?;
        if self.0.state_pool().is_none() {
            return refuse("jobs are kept in a shared pool, and the gateway has none");
        }
        self.refresh().await?;
        let tenant = self.0.directory().tenants.get(&request.tenant).cloned();
        let Some(tenant) = tenant else { return refuse("there is no such tenant") };
        let unfinished = self.unfinished(&tenant.id);
        if self.0.is_moving(&tenant.id) {
            return refuse("the tenant is being moved");
        } else if unfinished.len() >= MOST_UNFINISHED {
            return refuse(format!("a tenant can have {MOST_UNFINISHED} unfinished jobs"));
        }
        let (database, pace) =
            (tenant.databases().physical(request.db), request.pace.unwrap_or_default());
        if request.kind == Kind::Purge {
            let work = Work::Purge(Purge { database, ..request.purge(name) });
            return Ok(Started {
                job: Some(self.add(&tenant.id, (work, 0), pace, None).await?),
                survey: None,
            });
        }
        let visible = tenant.namespace.channels().visible();
        let Some(name) = name.strip_prefix(visible) else {
            return refuse(format!("this tenant's names start with {}", visible.escape_ascii()));
        };
        let key = KeyName { database, name: name.into() };
        let job = match unfinished.iter().find(|job| job.split_key() == Some(&key)) {
            Some(job) if self.status(job).kind == request.kind && !request.dry_run => {
                self.order(&job.id, Order::Resume, request.pace).await?
            }
            Some(job) => return refuse(format!("job {} is working on the key", job.id)),
            None if request.kind == Kind::Split => return self.split(&tenant, key, request).await,
            None => Some(self.merge(&tenant.id, key, pace, false).await?),
        };
        Ok(Started { job, survey: None })
    }

    async fn split(
        &self,
        tenant: &Arc<Tenant>,
        key: KeyName,
        request: &Request,
    ) -> Result<Started> {
        let (name, pace) = (record_name(&tenant.id, &key), request.pace.unwrap_or_default());
        let mut keyspace = self.0.keyspace_of(tenant)?.at_pace(Pace::UNPACED);
        let mut survey = split::survey(&mut keyspace, &key, room(tenant).await?).await?;
        if tenant.stored().events != Default::default() {
            survey.note("the tenant has keyspace events on, and a split key's members send none");
        }
        let earlier = self.0.store.get::<Record>(SPLIT, &name);
        let live = earlier.as_ref().map(|it| &it.value).filter(|it| it.stage != Stage::Over);
        match live {
            Some(_) if survey.members > 0 => {
                return Err(unavailable("the key's last split is still being cleared up"));
            }
            Some(record) => survey.shape = record.shape,
            None if self.live_splits(&tenant.id).len() >= MOST_SPLIT_KEYS => {
                return refuse(format!("a tenant can have {MOST_SPLIT_KEYS} split keys"));
            }
            None => {}
        }
        if request.dry_run {
            return Ok(Started { job: None, survey: Some(survey) });
        }
        let record = survey.begin(&mut keyspace, key.clone(), rand::random()).await?;
        let put = Change::put(SPLIT, &name, earlier.map_or(0, |it| it.version), &record);
        let watch_ms = request.watch_ms.unwrap_or(WATCH_MS);
        let work = Work::Split { key, watch_ms, was_split: record.stage == Stage::Routed };
        let job = self.add(&tenant.id, (work, survey.copy_bytes()), pace, Some(put)).await;
        if let Err(Error::Failed(_)) = job {
            record.discard(&mut keyspace).await?;
        }
        Ok(Started { job: Some(job?), survey: Some(survey) })
    }

    pub(crate) async fn merge(
        &self,
        tenant: &TenantId,
        key: KeyName,
        pace: Pace,
        is_for_move: bool,
    ) -> Result<Status> {
        let name = record_name(tenant, &key);
        let stored = self.0.store.get::<Record>(SPLIT, &name);
        let Some(stored) = stored.filter(|it| it.value.stage != Stage::Over) else {
            return refuse("the key is not split");
        };
        let owner = self.0.directory().tenants.get(tenant).cloned();
        let Some(owner) = owner else { return refuse("there is no such tenant") };
        let mut keyspace = self.0.keyspace_of(&owner)?.at_pace(Pace::UNPACED);
        let copy_bytes =
            split::survey_merge(&mut keyspace, &stored.value, room(&owner).await?).await?;
        // So that of two jobs that start at once, one fails.
        let touch = Change::put(SPLIT, &name, stored.version, &stored.value);
        self.add(tenant, (Work::Merge { key, is_for_move }, copy_bytes), pace, Some(touch)).await
    }

    async fn add(
        &self,
        tenant: &TenantId,
        (work, copy_bytes): (Work, u64),
        pace: Pace,
        also: Option<Change>,
    ) -> Result<Status> {
        let mut job = Job::new(rand::random(), tenant.clone(), work, pace);
        job.copy_bytes = copy_bytes;
        let changes = Vec::from_iter(also.into_iter().chain([Change::put(JOB, &job.id, 0, &job)]));
        match self.0.store.write(&changes).await {
            Err(state::Error::Conflict) => return refuse("another job has just begun on the key"),
            written => written.map_err(unavailable)?,
        };
        let status = self.status(&job);
        tracing::info!(job = job.id, %tenant, kind = ?status.kind, "a job has been started");
        Ok(status)
    }
}
