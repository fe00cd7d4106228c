//! Recording this gateway's part of each tenant's usage, and reading bills.

use std::collections::HashMap;
use std::sync::{Arc, Weak};
use std::time::Duration;

use cotenant_pools::Client;

use cotenant_usage::{
    Archive, Bill, Payer, Query, Reading, Recorder, Report, TooManyLines, Traffic, unix_seconds,
};
use parking_lot::Mutex;
use tokio::task::spawn_blocking;
use tokio::time::{sleep, timeout};

use crate::directory::Directory;
use crate::shared::Shared;
use crate::stats::TenantStats;
use crate::tenant::Tenant;

/// With the time that a write takes, this is the most that a crash can lose.
const PERIOD: Duration = Duration::from_secs(3);
/// For the state pool, which must not hold up the next local write, or a shutdown.
const PATIENCE: Duration = Duration::from_secs(3);

pub struct Usage {
    archive: Archive,
    ledger: Mutex<Ledger>,
    /// Why the folder and the state pool did not take the latest usage.
    problems: Mutex<[Option<String>; 2]>,
    /// Tenants that have appeared since the last reading, and may be gone before the next.
    arrivals: Mutex<Vec<Account>>,
    /// Held while sharing, so that an older revision cannot overtake a newer one.
    client: tokio::sync::Mutex<Option<Client>>,
}

#[derive(Debug, serde::Serialize)]
pub struct UsageStatus {
    /// Hourly records with changes that the state pool has not taken.
    pub unshared: usize,
    pub is_saved_locally: bool,
    pub is_saved_in_pool: bool,
}

struct Ledger {
    recorder: Recorder,
    /// By the address of their statistics: an id may be removed and given out again.
    accounts: HashMap<usize, Account>,
}

struct Account {
    tenant: Payer,
    tier: Option<String>,
    stats: Arc<TenantStats>,
    recorded: Traffic,
}

impl Usage {
    pub fn open(directory: &Directory) -> Self {
        let state_dir = directory.file.state.dir.as_ref();
        let ledger = Ledger { recorder: Recorder::new(unix_seconds()), accounts: HashMap::new() };
        Self {
            archive: Archive::open(state_dir.map(|dir| dir.join("usage"))),
            ledger: Mutex::new(ledger),
            problems: Mutex::default(),
            arrivals: Mutex::default(),
            client: Default::default(),
        }
    }

    /// To be called with each tenant that is new, or has new settings.
    pub fn follow<'a>(&self, tenants: impl Iterator<Item = &'a Arc<Tenant>>) {
        self.arrivals.lock().extend(tenants.map(|tenant| Account {
            tenant: payer(tenant),
            tier: tenant.settings().tier.clone(),
            stats: tenant.stats.clone(),
            recorded: Traffic::default(),
        }));
    }

    pub fn status(&self, shared: &Shared) -> UsageStatus {
        let [is_saved_locally, is_saved_in_pool] =
            self.problems.lock().each_ref().map(Option::is_none);
        let is_saved_in_pool = is_saved_in_pool && !misses_state_pool(shared);
        UsageStatus { unshared: self.archive.unshared(), is_saved_locally, is_saved_in_pool }
    }

    /// Blocks until all usage so far is in the folder.
    fn record(&self, directory: &Directory) {
        let Ledger { recorder, accounts } = &mut *self.ledger.lock();
        for arrival in std::mem::take(&mut *self.arrivals.lock()) {
            let key = Arc::as_ptr(&arrival.stats).addr();
            let recorded = accounts.get(&key).map_or(arrival.recorded, |known| known.recorded);
            accounts.insert(key, Account { recorded, ..arrival });
        }
        let mut readings = Vec::new();
        accounts.retain(|_, account| {
            // Asked first, so that nothing can be counted after the last reading.
            let is_in_use = Arc::strong_count(&account.stats) > 1;
            let totals = account.stats.totals();
            let (requests, bytes_in, bytes_out) =
                (totals.commands, totals.in_bytes, totals.out_bytes);
            let so_far = Traffic { requests, bytes_in, bytes_out };
            let traffic = so_far - std::mem::replace(&mut account.recorded, so_far);
            let current = directory.tenants.get(&account.tenant.id);
            let current = current.filter(|tenant| Arc::ptr_eq(&tenant.stats, &account.stats));
            let memory_bytes =
                current.and_then(|tenant| tenant.memory.used()).map_or(0, |used| used.bytes);
            if traffic != Traffic::default() || memory_bytes > 0 {
                let (tenant, tier) = (account.tenant.clone(), account.tier.clone());
                readings.push(Reading { tenant, tier, traffic, memory_bytes });
            }
            is_in_use
        });
        for sheet in recorder.record(unix_seconds(), &readings) {
            self.note(0, "state_dir", self.archive.keep(&sheet).err().map(|e| e.to_string()));
        }
    }

    fn note(&self, place: usize, name: &str, problem: Option<String>) {
        match (std::mem::replace(&mut self.problems.lock()[place], problem.clone()), problem) {
            (None, Some(error)) => tracing::warn!(error, "cannot save usage in the {name}"),
            (Some(_), None) => tracing::info!("usage is saved in the {name} again"),
            _ => {}
        }
    }
}

fn payer(tenant: &Tenant) -> Payer {
    Payer { id: tenant.id.clone(), life: tenant.settings().access.life }
}

/// Whether there should be a state pool, but none has answered since the gateway started.
fn misses_state_pool(shared: &Shared) -> bool {
    let has_shared_pool = shared.directory().pools.values().any(|pool| !pool.settings.exclusive);
    has_shared_pool && shared.state_pool().is_none()
}

async fn record(shared: &Arc<Shared>) {
    let shared = shared.clone();
    // It fails only when the runtime is stopping.
    let _ = spawn_blocking(move || shared.usage.record(&shared.directory())).await;
}

async fn save(shared: &Arc<Shared>) {
    record(shared).await;
    if misses_state_pool(shared) {
        return;
    }
    let client = &mut *shared.usage.client.lock().await;
    let (pool, archive) = (shared.state_pool(), &shared.usage.archive);
    client.take_if(|client| pool.as_ref().is_none_or(|pool| !Arc::ptr_eq(pool, &client.pool)));
    if client.is_none() {
        *client = pool.map(|pool| pool.client());
    }
    let retention = shared.directory().file.billing.retention;
    let sharing = async {
        // Deleting comes first, since a full pool takes no writes.
        let expired = archive.expire(client.as_mut(), unix_seconds(), retention).await;
        match client {
            Some(client) => archive.share(client).await.and(expired),
            None => expired,
        }
    };
    let problem = match timeout(PATIENCE, sharing).await {
        Ok(result) => result.err().map(|error| error.to_string()),
        Err(_) => Some("it is slow to answer".into()),
    };
    shared.usage.note(1, "state pool", problem);
}

pub async fn keep_saving(shared: Weak<Shared>) {
    while let Some(shared) = shared.upgrade() {
        save(&shared).await;
        drop(shared);
        sleep(PERIOD).await;
    }
}

/// For when the workers have stopped. It blocks.
pub fn save_for_the_last_time(shared: &Arc<Shared>) {
    let (done, wait) = std::sync::mpsc::channel::<()>();
    let its = shared.clone();
    shared.control.spawn(async move {
        save(&its).await;
        drop(done);
    });
    let _ = wait.recv();
}

pub async fn report(shared: Arc<Shared>, query: Query) -> Result<Report, TooManyLines> {
    record(&shared).await;
    let directory = shared.directory();
    let mut bill = Bill::new(query, directory.file.billing.clone());
    if misses_state_pool(&shared) {
        bill.note_gap(
            "the state pool has not answered yet, so other gateways' usage is missing".into(),
        );
    }
    for tenant in directory.tenants.values() {
        bill.list(payer(tenant), tenant.settings().tier.clone());
    }
    shared.usage.archive.report(bill, shared.state_pool(), unix_seconds()).await
}
