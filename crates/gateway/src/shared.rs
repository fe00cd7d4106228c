//! What the workers of one gateway have in common, and how they reach each other.

use std::collections::BTreeMap;
use std::io;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};
use std::sync::{Arc, Weak, mpsc};

use cotenant_commands::Table;
use cotenant_pools::Fleet;
use cotenant_pools::state::Store;

use cotenant_quotas::Quotas;
use mio::{Poll, Waker};
use parking_lot::{Mutex, RwLock};
use tokio::runtime::Handle;

use crate::billing::Usage;
use crate::client::Reason;
use crate::directory::Directory;
use crate::fairness::Schedulers;
use crate::local::LoginThrottle;
use crate::request::QuotaWorkers;
use crate::state::State;
use crate::stats::Roster;
use crate::succession::Bequest;
use crate::tenant::Tenant;
use crate::worker::{MAILBOX, Worker};

pub type Job = Box<dyn FnOnce(&mut Worker) + Send>;

pub struct Shared {
    /// Tells this process's backend connections from those of other gateways.
    pub name: String,
    /// Runs everything but the request path.
    pub control: Handle,
    pub fleet: Arc<Fleet>,
    pub quotas: Arc<Quotas>,
    pub store: Arc<Store>,
    pub state: State,
    pub usage: Usage,
    pub roster: Roster,
    directory: RwLock<Arc<Directory>>,
    pub workers: Vec<Mailbox>,
    /// For clients whose server is not known: before login, or if it was never reached.
    pub known_commands: Arc<Table>,
    pub next_client_id: AtomicU64,
    pub buffered_bytes: AtomicUsize,
    pub draining: AtomicBool,
    /// Where connections go during a drain, if another process takes over.
    pub heir: Mutex<Option<mpsc::Sender<Bequest>>>,
    pub disconnects: Mutex<BTreeMap<Reason, u64>>,
    /// Slows logins under names that no tenant has, just like those under real ones.
    pub unknown_logins: LoginThrottle,
    pub schedulers: Schedulers,
    pub findings: crate::hot::Findings,
    pub announced: crate::policy::Announced,
    pub splits: crate::split::Followed,
}

pub struct Mailbox {
    jobs: mpsc::Sender<Job>,
    waker: Waker,
    pub clients: AtomicUsize,
}

/// A worker's end of its mailbox.
pub struct Inbox {
    pub index: usize,
    pub poll: Poll,
    pub jobs: mpsc::Receiver<Job>,
}

impl Mailbox {
    /// A worker that has finished draining drops the job.
    pub fn post(&self, job: impl FnOnce(&mut Worker) + Send + 'static) {
        if self.jobs.send(Box::new(job)).is_ok() {
            let _ = self.waker.wake();
        }
    }
}

impl Shared {
    pub fn new(
        state: State,
        control: Handle,
        directory: Directory,
        workers: usize,
    ) -> io::Result<(Arc<Self>, Vec<Inbox>)> {
        let pair = |index| {
            let (poll, (sender, jobs)) = (Poll::new()?, mpsc::channel());
            let waker = Waker::new(poll.registry(), MAILBOX)?;
            Ok((Mailbox { jobs: sender, waker, clients: 0.into() }, Inbox { index, poll, jobs }))
        };
        let (workers, inboxes) = (0..workers).map(pair).collect::<io::Result<_>>()?;
        let workers_of = |shared: &Weak<Self>| Arc::new(QuotaWorkers(shared.clone()));
        let shared = Arc::new_cyclic(|shared| Self {
            quotas: Quotas::new(control.clone(), state.fleet.clone(), workers_of(shared)),
            name: state.fleet.name.clone(),
            control,
            fleet: state.fleet.clone(),
            store: state.store.clone(),
            state,
            usage: Usage::open(&directory),
            roster: Roster::default(),
            directory: RwLock::new(Arc::new(directory)),
            workers,
            known_commands: Arc::new(Table::known()),
            // Ids are unique among gateways, and JavaScript can still count them.
            next_client_id: rand::random_range(1..1 << 52).into(),
            buffered_bytes: 0.into(),
            draining: false.into(),
            heir: Mutex::default(),
            disconnects: Mutex::default(),
            unknown_logins: LoginThrottle::default(),
            schedulers: Schedulers::default(),
            findings: Default::default(),
            announced: Default::default(),
            splits: Default::default(),
        });
        shared.meter_tenants();

        Ok((shared, inboxes))
    }

    /// To be called whenever the directory has changed.
    fn meter_tenants(&self) {
        let directory = self.directory();
        self.usage.follow(directory.tenants.values());
        self.roster.follow(&directory);
        self.keep_accounts(&directory);
    }

    pub fn directory(&self) -> Arc<Directory> {
        self.directory.read().clone()
    }

    pub fn publish(&self, directory: Directory) {
        let edition = self.directory().edition + 1;
        *self.directory.write() = Arc::new(Directory { edition, ..directory });
        self.meter_tenants();
    }

    /// For a directory that has the tenants of the last, and these.
    pub fn publish_arrivals(&self, directory: Directory, arrivals: &[Arc<Tenant>]) {
        *self.directory.write() = Arc::new(directory);
        self.usage.follow(arrivals.iter());
        self.roster.add(arrivals.iter().map(|tenant| tenant.stats.clone()));
        arrivals.iter().for_each(|tenant| self.quotas.add(&tenant.pool, tenant.memory.clone()));
    }

    pub fn tell_workers(&self, job: impl FnOnce(&mut Worker) + Clone + Send + 'static) {
        self.workers.iter().for_each(|worker| worker.post(job.clone()));
    }

    pub fn count_disconnect(&self, reason: Reason) {
        *self.disconnects.lock().entry(reason).or_default() += 1;
    }
}
