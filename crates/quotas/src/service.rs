//! The accountants of all pools, and what gateways tell each other of their charges.

use std::collections::HashMap;
use std::fmt::Write;
use std::pin::Pin;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Weak};

use cotenant_pools::{Fleet, Pool};
use cotenant_tenancy::TenantId;
use cotenant_tenancy::config::Endpoint;
use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio::task::JoinSet;

use crate::accountant::Accountant;
use crate::desk::Desk;
use crate::outage::Outage;
use crate::{Account, Amount};

const TOPIC: &str = "charges";

/// What an accountant needs of the request path.
pub trait Workers: Send + Sync {
    /// Ends once every request that has been charged on this pool has run, or failed, but for
    /// those sent to the `silent` primaries.
    fn drain(&self, pool: &str, silent: Vec<Endpoint>) -> Pin<Box<dyn Future<Output = ()> + Send>>;
    /// Has the requests that were told to wait try again.
    fn wake(&self);
}

struct Office {
    pool: Arc<Pool>,
    desk: Arc<Desk>,
    accounts: HashMap<TenantId, Arc<Account>>,
    _accountant: JoinSet<()>,
}

/// Accounts are kept for as long as this lives.
pub struct Quotas {
    runtime: Handle,
    fleet: Arc<Fleet>,
    workers: Arc<dyn Workers>,
    /// By the name of the pool.
    offices: Mutex<HashMap<String, Office>>,
}

impl Quotas {
    pub fn new(runtime: Handle, fleet: Arc<Fleet>, workers: Arc<dyn Workers>) -> Arc<Self> {
        let mut messages = fleet.subscribe(TOPIC);
        let quotas = Arc::new(Self { runtime, fleet, workers, offices: Mutex::default() });
        let weak = Arc::downgrade(&quotas);
        quotas.runtime.spawn(async move {
            while let Some(message) = messages.recv().await
                && let Some(quotas) = Weak::upgrade(&weak)
            {
                quotas.hear(&message.body);
            }
        });
        quotas
    }

    /// Keeps these accounts from now on, by their present limits. An account stays on one pool.
    pub fn serve(&self, pools: impl IntoIterator<Item = (Arc<Pool>, Vec<Arc<Account>>)>) {
        let mut offices = self.offices.lock();
        let mut before = std::mem::take(&mut *offices);
        for (pool, accounts) in pools {
            let mut office = match before.remove(&pool.name) {
                Some(kept) if Arc::ptr_eq(&kept.pool, &pool) => kept,
                Some(old) => self.open(pool, old.desk),
                None => self.open(pool, Arc::new(Desk::new())),
            };
            for account in &accounts {
                account.desk.get_or_init(|| office.desk.clone());
            }
            office.accounts = accounts.iter().map(|it| (it.id.clone(), it.clone())).collect();
            office.desk.newcomers.lock().clear();
            *office.desk.roster.lock() = Some(accounts);
            office.desk.urge();
            offices.insert(office.pool.name.clone(), office);
        }
    }

    /// Keeps one more account on a pool that is served, in a time that does not depend on the others.
    pub fn add(&self, pool: &str, account: Arc<Account>) {
        let mut offices = self.offices.lock();
        let Some(office) = offices.get_mut(pool) else { return };
        account.desk.get_or_init(|| office.desk.clone());
        office.accounts.insert(account.id.clone(), account.clone());
        office.desk.newcomers.lock().push(account);
        office.desk.urge();
    }

    /// For each pool, one tenant's largest keys among those that sweeps have met since last time.
    pub fn take_large_keys(&self) -> Vec<(TenantId, Vec<Vec<u8>>)> {
        let offices = self.offices.lock();
        offices.values().filter_map(|office| office.desk.large_keys.lock().take()).collect()
    }

    /// Whether some of the pool's memory cannot be measured at the moment.
    pub fn is_blind_to(&self, pool: &str) -> bool {
        self.offices.lock().get(pool).is_some_and(|Office { desk, .. }| {
            desk.is_blind.load(SeqCst) || desk.with_outage(Outage::is_any_lost) == Some(true)
        })
    }

    fn open(&self, pool: Arc<Pool>, desk: Arc<Desk>) -> Office {
        let (fleet, workers, mut tasks) =
            (self.fleet.clone(), self.workers.clone(), JoinSet::new());
        tasks.spawn_on(Accountant::run(pool.clone(), desk.clone(), fleet, workers), &self.runtime);
        Office { pool, desk, accounts: HashMap::new(), _accountant: tasks }
    }

    fn hear(&self, report: &[u8]) -> Option<()> {
        let (mut lines, offices) = (str::from_utf8(report).ok()?.lines(), self.offices.lock());
        let office = offices.get(lines.next()?.strip_prefix("1 ")?)?;
        for line in lines {
            let mut words = line.split(' ');
            let Some(account) = office.accounts.get(words.next()?) else { continue };
            let mut number = || words.next()?.parse().ok();
            account.spent_elsewhere.add(Amount { bytes: number()?, keys: number()? });
            account.guesses_elsewhere.fetch_add(number()?, SeqCst);
            account.activate();
        }
        Some(())
    }
}

/// One round's charges, for the other gateways: `1 <pool>`, where 1 is the format's version, then
/// a line `<tenant> <bytes> <keys> <guesses>` for each tenant. What a lost one told of is found by
/// the pool's growth, or by the next sweep.
pub(crate) struct Report(String);

impl Report {
    pub fn new(pool: &str) -> Self {
        Self(format!("1 {pool}"))
    }

    pub fn add(&mut self, tenant: &TenantId, Amount { bytes, keys }: Amount, guesses: u64) {
        let _ = write!(self.0, "\n{tenant} {bytes} {keys} {guesses}");
    }

    pub fn send(self, fleet: &Fleet) {
        if self.0.contains('\n') {
            fleet.broadcast(TOPIC, self.0.as_bytes());
        }
    }
}
