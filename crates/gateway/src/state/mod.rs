//! What gateways share, and how this one follows it.
//!
//! A `Tenant` has one place for life. When the tenant is found or moved elsewhere, a new one takes
//! its place in the directory, and each worker hands the clients over.

mod clearance;
mod gates;
mod handover;
mod peers;
mod shared_hold;
mod standing;

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::time::{Duration, Instant};

use cotenant_pools::Fleet;
use cotenant_pools::state::{Candidates, Placer, Store};
use cotenant_tenancy::config::Config;
use parking_lot::Mutex;
use tokio::runtime::Handle;

use crate::Error;
use crate::directory::Directory;
use crate::enrolment::Following;
use crate::moving::CUTOVER;
use crate::shared::Shared;
use crate::worker::Worker;
pub use clearance::Opening;
pub use gates::{Gate, Gates};
pub use peers::{ask_peers, serve_peers, tell_peers};
pub use shared_hold::SharedHold;
pub use standing::Standing;

/// How long a start or a reload waits for its tenants to be placed. Their requests wait longer.
const SETTLING: Duration = Duration::from_secs(1);

pub struct State {
    pub fleet: Arc<Fleet>,
    pub store: Arc<Store>,
    pub placer: Arc<Placer>,
    pub following: Following,
    /// The placer's revision and the store's generation that the directory reflects. Whoever
    /// replaces the directory holds this lock.
    applied: Mutex<(u64, u64)>,
    /// Until when the tenants' gates can be relied on.
    current_until: Mutex<Option<Instant>>,
    /// Counts the times that a tenant was stopped from using its place. See `clearance`.
    shutouts: AtomicU64,
}

impl State {
    pub fn open(name: &str, control: &Handle, config: &Config) -> Result<Self, Error> {
        let fleet = Fleet::new(name, control.clone());
        let store =
            Store::open(fleet.clone(), config.state.dir.clone()).map_err(Error::LocalCopy)?;
        let placer = Placer::new(store.clone());
        placer.reserved.get_or_init(|| crate::moving::reserved_pools);
        let (following, applied, current_until) = Default::default();
        Ok(Self { fleet, store, placer, following, applied, current_until, shutouts: 0.into() })
    }
}

impl Shared {
    pub fn follow_state(self: &Arc<Self>) {
        self.use_pools();
        shared_hold::serve(self);
        let shared = self.clone();
        self.control.spawn(async move {
            let State { store, placer, .. } = &shared.state;
            let (mut changes, mut news) = (store.changes(), placer.news());
            let applying = async {
                loop {
                    shared.apply_state();
                    tokio::select! {
                        _ = changes.changed() => {}
                        _ = news.changed() => {}
                        () = tokio::time::sleep(Store::FRESHNESS / 10) => {}
                    }
                }
            };
            // The placer must hear of a removed tenant before it misses its placement.
            tokio::join!(biased; store.run(), applying, placer.run())
        });
    }

    /// `None` without a shared pool, and for a moment at the very first start.
    pub fn state_pool(&self) -> Option<Arc<cotenant_pools::Pool>> {
        self.store.pool()
    }

    /// `commit` gets what puts the file in force, and calls it unless it fails.
    pub fn reload(
        self: &Arc<Self>,
        config: &Config,
        commit: impl FnOnce(Box<dyn FnOnce() + '_>) -> Result<(), Error>,
    ) -> Result<(), Error> {
        let _alone = self.state.applied.lock();
        let current = self.directory();
        let in_force = self.check_file(config)?;
        let file = Arc::new(config.clone());
        let directory =
            Directory::new(file, &in_force, Some(&current), &self.state, &self.control)?;
        commit(Box::new(|| {
            in_force
                .tenants
                .iter()
                .for_each(|(id, settings)| directory.tenants[id].configure(settings));
            self.tenants().warn_of_heirs(&current.file, config);
            self.state.note_departures(&current.file, config);
            self.replace_directory(&current, directory);
            self.use_pools();
        }))
    }

    /// Whether a reload would take it. If so, it gives the tenants as they would be served.
    pub fn check_file(&self, file: &Config) -> Result<Config, Error> {
        let (current, in_force) = (self.directory(), self.state.in_force(file));
        self.state.check_enrolled(&current, file, &in_force)?;
        standing::check_reload(&self.state, &current, &in_force)?;
        Ok(in_force)
    }

    /// Until then it would turn away the tenants that were added, and let in those that are barred.
    pub fn wait_for_state(self: &Arc<Self>) {
        self.wait_for(SETTLING * 5, |shared| async move {
            let _ = shared.store.refresh().await;
            shared.apply_state();
        });
    }

    pub fn wait_for_placements(self: &Arc<Self>) {
        self.wait_for(SETTLING, |shared| async move {
            shared.state.placer.settled().await;
            shared.apply_state();
        });
    }

    /// For a gateway that has drained.
    pub fn leave_fleet(self: &Arc<Self>) {
        self.wait_for(SETTLING * 5, |shared| async move {
            _ = tokio::join!(shared.fleet.leave(), shared.store.save());
        });
    }

    /// Runs work on the control runtime, and blocks this thread for it.
    fn wait_for<F>(self: &Arc<Self>, patience: Duration, work: impl FnOnce(Arc<Self>) -> F)
    where
        F: Future<Output = ()> + Send + 'static,
    {
        let ((done, ended), work) = (std::sync::mpsc::channel::<()>(), work(self.clone()));
        self.control.spawn(async move {
            work.await;
            drop(done);
        });
        let _ = ended.recv_timeout(patience);
    }

    /// Makes the directory and the tenants' gates match what is known. It runs on the control
    /// thread, where the store cannot change meanwhile.
    pub fn apply_state(self: &Arc<Self>) {
        let mut applied = self.state.applied.lock();
        self.follow_tenants();
        let now = (self.state.placer.review(), self.store.generation());
        if applied.0 != now.0 {
            let current = self.directory();
            let next = Directory::new(
                current.file.clone(),
                &current.in_force(),
                Some(&current),
                &self.state,
                &self.control,
            )
            .expect("the file has been accepted before");
            let is_same_pool = |(a, b)| Arc::ptr_eq(a, b);
            let has_same_pools = next.pools.values().zip(current.pools.values()).all(is_same_pool);
            if !has_same_pools || next.tenants.iter().any(|(id, it)| !current.has(id, it)) {
                self.replace_directory(&current, next);
            }
            if !has_same_pools {
                self.use_pools();
            }
            self.follow_splits();
            let directory = self.directory();
            directory.tenants.values().for_each(|tenant| self.align(&directory, tenant));
            self.tell_workers(Worker::unpark);
        } else if applied.1 != now.1 {
            let (directory, changed) =
                (self.directory(), self.store.changed_since(CUTOVER, applied.1));
            let tenants = changed.iter().filter_map(|id| directory.tenants.get(id.as_str()));
            tenants.for_each(|tenant| self.follow_cutover(tenant));
            if !self.store.changed_since(crate::split::SPLIT, applied.1).is_empty() {
                self.follow_splits();
            }
        }
        *applied = now;
        *self.state.current_until.lock() = self.store.fresh_until();
    }

    fn replace_directory(&self, current: &Directory, next: Directory) {
        for (id, tenant) in current.tenants.iter() {
            if next.tenants.contains_key(id) && !next.has(id, tenant) {
                self.shut_out(tenant, Gate::Replaced);
            }
        }
        self.publish(next);
        self.tell_workers(Worker::apply_directory);
    }

    fn use_pools(&self) {
        let (directory, _on_control) = (self.directory(), self.control.enter());
        let pools = directory.pools.iter().map(|(name, pool)| (name.clone(), pool.servers.clone()));
        let pools = pools.collect();
        let candidates = Candidates::of(&directory.file, &pools, true);
        self.fleet.meet_on(candidates.pools.clone());
        self.store.configure(candidates);
        self.state.placer.configure(&directory.in_force(), pools);
    }
}
