//! Which gateway runs a tenant's job: the one that keeps writing the tenant's `runner` record.
//!
//! Another takes over when it has seen no write for longer than a lease, so no clocks are compared.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use cotenant_jobs::Lease;
use cotenant_jobs::migration::{self, Record};
use cotenant_pools::state::{Change, Error};
use cotenant_tenancy::TenantId;
use parking_lot::Mutex;
use tokio::task::JoinHandle;
use tokio::time::{sleep, timeout};

use super::host::Job;
use super::registry::{MOVE, Migration};
use crate::shared::Shared;

pub(super) const RUNNER: &str = "runner";
const RENEWAL: Duration = Duration::from_secs(1);
const LEASE: Duration = Duration::from_secs(4);
const TAKEOVER: Duration = Duration::from_secs(5);

pub struct Runner {
    tenant: TenantId,
    until: Arc<Mutex<Instant>>,
    /// Its writes all touch one record, so they take turns.
    turn: tokio::sync::Mutex<()>,
}

/// Watches a tenant's `runner` record: its version, and since when it has been that.
pub struct Turn(u64, Instant);

impl Default for Turn {
    fn default() -> Self {
        Self(0, Instant::now())
    }
}

impl Turn {
    /// The version to take it with, if no gateway has it.
    pub fn is_free(&mut self, shared: &Shared, tenant: &str) -> Option<u64> {
        let version = shared.store.get::<String>(RUNNER, tenant).map_or(0, |runner| runner.version);
        if version != self.0 {
            *self = Self(version, Instant::now());
        }
        (version == 0 || self.1.elapsed() > TAKEOVER).then_some(version)
    }
}

impl Runner {
    pub async fn take_turn(shared: &Shared, id: &TenantId, version: u64) -> Option<Self> {
        let until = Arc::new(Mutex::new(Instant::now() + LEASE));
        shared.store.put(RUNNER, id.as_str(), version, &shared.name).await.ok()?;
        tracing::info!(tenant = %id, gateway = shared.name, "this gateway runs the tenant's job");
        Some(Self { tenant: id.clone(), until, turn: Default::default() })
    }

    /// Runs `work` until it or the lease ends, and then gives the turn up.
    pub async fn keep_turn(&self, shared: &Shared, work: impl Future<Output = ()>) {
        let (id, lease) = (self.tenant.as_str(), self.lease());
        let renewing = async {
            while lease() {
                sleep(RENEWAL).await;
                let _ = self.write(shared, Vec::new()).await;
            }
        };
        tokio::select! { () = work => {}, () = renewing => {} }
        if let Some(own) =
            shared.store.get::<String>(RUNNER, id).filter(|it| it.value == shared.name)
        {
            let _ = shared.store.remove(RUNNER, id, own.version).await;
        }
    }

    pub fn lease(&self) -> Lease {
        let until = self.until.clone();
        Arc::new(move || Instant::now() < *until.lock())
    }

    /// Each write renews the lease, and none is made once another gateway has taken over.
    pub async fn write(
        &self,
        shared: &Shared,
        mut changes: Vec<Change>,
    ) -> Result<Vec<u64>, Error> {
        let (_turn, began) = (self.turn.lock().await, Instant::now());
        let own = shared.store.get::<String>(RUNNER, self.tenant.as_str());
        let own = own.filter(|own| own.value == shared.name && began < *self.until.lock());
        let own = own.ok_or_else(|| Error::Unavailable("this gateway's turn has ended".into()))?;
        changes.push(Change::put(RUNNER, self.tenant.as_str(), own.version, &own.value));
        let versions = shared.store.write(&changes).await?;
        let mut until = self.until.lock();
        if Instant::now() < *until {
            *until = began + LEASE;
        }
        Ok(versions)
    }
}

struct Watched {
    record: Record,
    turn: Turn,
    running: Option<JoinHandle<()>>,
}

pub(super) async fn run_jobs(shared: Arc<Shared>) {
    let (mut changes, mut generation) = (shared.store.changes(), 0);
    let mut watched = BTreeMap::<String, Watched>::new();
    loop {
        let since = std::mem::replace(&mut generation, *changes.borrow_and_update());
        let changed =
            if since < generation { shared.store.changed_since(MOVE, since) } else { Vec::new() };
        for name in changed {
            let record = shared.store.get(MOVE, &name).map_or_else(Record::default, |it| it.value);
            let new = || Watched { record: record.clone(), turn: Turn::default(), running: None };
            watched.entry(name).or_insert_with(new).record = record.clone();
        }
        watched.retain(|_, it| {
            it.running.take_if(|job| job.is_finished());
            it.running.is_some()
                || it.record.under_way().is_some()
                || !it.record.old_copies.is_empty()
        });
        let directory = shared.directory();
        for (name, it) in
            watched.iter_mut().filter(|(_, it)| it.running.is_none() && it.record.has_work())
        {
            if let Some((id, _)) = directory.tenants.get_key_value(name.as_str())
                && let Some(version) = it.turn.is_free(&shared, name)
            {
                it.running = Some(tokio::spawn(run_job(shared.clone(), id.clone(), version)));
            }
        }
        let _ = timeout(RENEWAL / 4, changes.changed()).await;
    }
}

async fn run_job(shared: Arc<Shared>, id: TenantId, version: u64) {
    let Some(runner) = Runner::take_turn(&shared, &id, version).await else { return };
    let host = Migration { shared: shared.clone(), id, writer: Job::new(runner) };
    host.writer.runner.keep_turn(&shared, migration::run(&host)).await;
}
