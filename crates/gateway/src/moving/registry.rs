//! A tenant's moves as any gateway sees them.

use std::sync::Arc;

use cotenant_jobs::migration::{Place, Record, Registry};
use cotenant_jobs::{Databases, Error, Result};
use cotenant_pools::state::{self, Change, Verdict, Versioned};
use cotenant_tenancy::{ByteSize, TenantId, config};

use super::events::read_classes;
use super::{CUTOVER, Cutover};
use crate::backend::{Pool, read_records};
use crate::shared::Shared;
use crate::tenant::Tenant;

/// The kind of the job's own record.
pub const MOVE: &str = "move";

/// How changes reach the store.
pub trait Writer: Send + Sync {
    fn write(
        &self,
        shared: &Shared,
        changes: Vec<Change>,
    ) -> impl Future<Output = Result<Vec<u64>, state::Error>> + Send;
}

/// A gateway that need not be running the job.
pub struct Onlooker;

impl Writer for Onlooker {
    async fn write(&self, shared: &Shared, changes: Vec<Change>) -> Result<Vec<u64>, state::Error> {
        shared.store.write(&changes).await
    }
}

pub struct Migration<W = Onlooker> {
    pub(super) shared: Arc<Shared>,
    pub(super) id: TenantId,
    pub(super) writer: W,
}

pub(super) fn unavailable(why: impl ToString) -> Error {
    Error::Unavailable(why.to_string())
}

impl Migration {
    pub(crate) fn new(shared: Arc<Shared>, id: TenantId) -> Self {
        Self { shared, id, writer: Onlooker }
    }
}

impl<W: Writer> Migration<W> {
    pub(super) fn current(&self) -> Result<(Arc<Tenant>, Arc<Pool>)> {
        let directory = self.shared.directory();
        let gone = || unavailable("the tenant is no longer in this gateway's file");
        let tenant = directory.tenants.get(&self.id).ok_or_else(gone)?;
        Ok((tenant.clone(), directory.pools[&tenant.pool].clone()))
    }

    pub(super) fn stored<T: Default + serde::de::DeserializeOwned>(
        &self,
        kind: &str,
    ) -> Versioned<T> {
        let stored = self.shared.store.get(kind, self.id.as_str());
        stored.unwrap_or_else(|| Versioned { version: 0, value: T::default() })
    }

    /// Changes the `cutover` record, unless `change` returns false, and returns its version.
    pub(super) async fn change_cutover(
        &self,
        change: impl Fn(&mut Cutover) -> bool,
    ) -> Result<u64> {
        loop {
            let Versioned { version, mut value } = self.stored::<Cutover>(CUTOVER);
            if !change(&mut value) {
                return Ok(version);
            }
            let put = Change::put(CUTOVER, self.id.as_str(), version, &value);
            match self.writer.write(&self.shared, vec![put]).await {
                Err(state::Error::Conflict) => {}
                written => {
                    self.shared.apply_state();
                    return Ok(written.map_err(unavailable)?[0]);
                }
            }
        }
    }

    pub(super) async fn end_hold(&self) -> Result<()> {
        self.shared.store.refresh().await.map_err(unavailable)?;
        self.change_cutover(|cutover| cutover.hold_ms.take().is_some()).await.map(drop)
    }
}

impl<W: Writer> Registry for Migration<W> {
    fn tenant(&self) -> &TenantId {
        &self.id
    }

    async fn place(&self) -> Result<Place> {
        // A switch needs the hold in which it was begun.
        self.end_hold().await?;
        self.shared.apply_state();
        match self.shared.state.placer.verdict(self.id.as_str()) {
            Verdict::Placed(located) => Ok(located.place),
            Verdict::Refused(why) => Err(unavailable(format!("the tenant is refused: {why}"))),
            _ => Err(unavailable("the tenant has not been placed yet")),
        }
    }

    async fn databases(&self) -> Result<Databases> {
        let (tenant, pool) = self.current()?;
        read_records(&pool, &self.shared).await?;
        Ok(std::array::from_fn(|logical| tenant.databases().physical(logical as u8)))
    }

    fn compressed(&self) -> Vec<String> {
        let policy = self.current().map(|(tenant, _)| self.shared.policy_of(&tenant));
        policy.unwrap_or_default().compression.stored_patterns
    }

    fn max_memory(&self) -> Option<ByteSize> {
        self.current().ok()?.0.settings().max_memory
    }

    fn pool(&self, name: &str) -> Option<config::Pool> {
        Some(self.shared.directory().pools.get(name)?.settings.clone())
    }

    fn pool_names(&self) -> Vec<String> {
        self.shared.directory().pools.keys().cloned().collect()
    }

    async fn event_classes(&self) -> Result<String> {
        let (tenant, pool) = self.current()?;
        Ok(match tenant.namespace.is_bare() {
            true => read_classes(&mut pool.servers.client()).await?.to_string(),
            false => tenant.stored().events.to_string(),
        })
    }

    fn other_tenant_on(&self, pool: &str) -> Option<TenantId> {
        let directory = self.shared.directory();
        // One that is waiting for its first placement may be waiting for a purge there.
        let (placer, tenants) = (&self.shared.state.placer, directory.tenants.values());
        let can_write =
            |id: &str| placer.place_of(id).is_some() || placer.verdict(id) == Verdict::Unreached;
        let there = tenants.filter(|it| it.pool == pool && can_write(it.id.as_str()));
        let there = there.map(|it| it.id.clone());
        let moves = self.shared.store.list::<Record>(MOVE).into_iter();
        let reserving = moves.filter(|(_, it)| it.value.reserved_pools().any(|it| it == pool));
        there.chain(reserving.flat_map(|(id, _)| id.parse())).find(|id| *id != self.id)
    }

    fn job_in_the_way(&self) -> Option<String> {
        self.shared.job_in_the_way(&self.id)
    }

    fn split_keys(&self) -> usize {
        self.shared.jobs().live_splits(&self.id).len()
    }

    fn record(&self) -> Record {
        self.stored(MOVE).value
    }

    async fn update(
        &self,
        change: impl Fn(&mut Record) -> Result<()> + Send + Sync,
    ) -> Result<Record> {
        self.shared.store.refresh().await.map_err(unavailable)?;
        loop {
            let Versioned { version, mut value } = self.stored::<Record>(MOVE);
            if version == 0 && self.stored::<serde_json::Value>(MOVE).version > 0 {
                return Err(Error::Failed("its moves were recorded by a later version".into()));
            }
            change(&mut value)?;
            let put = Change::put(MOVE, self.id.as_str(), version, &value);
            match self.writer.write(&self.shared, vec![put]).await {
                Err(state::Error::Conflict) => {}
                written => return written.map(|_| value).map_err(unavailable),
            }
        }
    }
}
