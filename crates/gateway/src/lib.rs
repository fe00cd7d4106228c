//! The request path.
//!
//! ```text
//!            ┌────────────── one worker per core, sharing nothing on the fast path ─────────────┐
//! acceptor ─>│ client ─> parse ─> look up ─> rewrite ─> link ═══ one pipelined connection ═══>  │ server
//!            │ client <─ outbox <────── runs of replies, copied undecoded <─ link <═══════════  │
//!            └──────────────────────────────────────────────────────────────────────────────────┘
//! ```
//!
//! What must stay true:
//! - A link's replies are matched to requests by position alone. If that is ever in doubt, the
//!   link is closed and nothing more is delivered from it.
//! - A client's requests are in flight on one link at a time, so they run in order. Over a
//!   cluster's shards, that holds for each slot.
//! - A request is sent again only if a server has said that it did not run. After a failure the
//!   client is told whether it may have run.
//! - A shared link is never paused for one client.

mod accept;
mod backend;
mod billing;
mod buffer;
mod client;
mod control;
mod directory;
pub mod enrolment;
mod exclusive;
mod fairness;
mod health;
mod hot;
mod jobs;
mod local;
mod messaging;
mod moving;
mod observe;
mod policy;
mod request;
mod scripts;
mod shared;
mod slicing;
mod split;
mod state;
mod stats;
mod status;
mod stream;
mod succession;
mod tenant;
mod worker;

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::thread::{self, JoinHandle};

pub use cotenant_commands::policy::check_names;
use cotenant_tenancy::TenantId;
use cotenant_tenancy::config::{self, Config};
use cotenant_usage::{Query, Report, TooManyLines};
use parking_lot::Mutex;

use accept::Acceptor;
pub use accept::listen_on;
pub use billing::UsageStatus;
use control::Control;
use directory::Directory;
pub use hot::{BigKey, HotKey, KeyEvent, KeyEventKind, KeyPeaks};
pub use jobs::{Jobs, SplitKey, Started};
pub use moving::Migration;
pub use observe::Observed;
use shared::Shared;
use state::State;
pub use stats::{Incidents, LATENCY_BOUNDS, Limit, SlowEntry, Totals};
pub use status::{NodeStatus, PoolStatus, StateStatus, Status, TenantStatus};
pub use succession::{Bequest, Passport};
use worker::Worker;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("the file has no `listen` and no pool, so there is no gateway to run")]
    NothingToServe,
    #[error("cannot listen on {0}")]
    Listen(SocketAddr, #[source] io::Error),
    #[error(
        "pool `{1}` holds the data of tenant `{0}`: move that first, with `cotenant migrate {0} --to POOL`"
    )]
    WouldStrandData(TenantId, String),
    #[error("tenant `{0}` is being moved: abort that first, with `cotenant migrate {0} --abort`")]
    WouldStrandMove(TenantId),
    #[error(
        "tenant `{0}` would be refused, since what was set at run time does not fit this file: {1}"
    )]
    WouldBarTenant(TenantId, String),
    #[error("the API has added a tenant `{0}`, so the file cannot declare one")]
    AddedByApi(TenantId),
    #[error(
        "`{0}` comes back with another password, and would get the earlier one's data and tokens: \
         put it back with the password that it had, or first run `cotenant tenant remove {0}`"
    )]
    ChangesHands(TenantId),
    #[error("cannot read the local copy of the state; without it, the state pool provides one")]
    LocalCopy(#[source] io::Error),
    #[error(transparent)]
    Certificates(#[from] cotenant_tenancy::config::Diagnostic),
    #[error(transparent)]
    Io(#[from] io::Error),
}

/// A running gateway. Dropping it closes it.
pub struct Gateway {
    shared: Arc<Shared>,
    acceptor: Mutex<Option<Acceptor>>,
    workers: Mutex<Vec<JoinHandle<()>>>,
    _control: Control,
}

impl Gateway {
    /// Returns once it listens. Pools are connected to in the background.
    pub fn start(config: &Config) -> Result<Self, Error> {
        let gateway = Self::prepare(config, Vec::new())?;
        gateway.open()?;
        Ok(gateway)
    }

    /// Connections wait until `open`. It uses those of the `inherited` sockets that the file names.
    pub fn prepare(config: &Config, inherited: Vec<std::net::TcpListener>) -> Result<Self, Error> {
        check_names(config)?;
        cotenant_tls::check(config)?;
        let control = Control::start()?;
        let name = format!("{:012x}", rand::random::<u64>() >> 16);
        let state = State::open(&name, &control.handle, config)?;
        let (file, in_force) = (Arc::new(config.clone()), state.in_force(config));
        let directory = Directory::new(file, &in_force, None, &state, &control.handle)?;
        let count =
            config.workers.map_or_else(|| thread::available_parallelism().map(usize::from), Ok)?;
        let (shared, inboxes) = Shared::new(state, control.handle.clone(), directory, count)?;
        fairness::start_gossip(&shared);
        shared.control.spawn(billing::keep_saving(Arc::downgrade(&shared)));
        let acceptor = Acceptor::bind(shared.clone(), config, inherited)?;
        shared.follow_state();
        shared.take_part_in_moves();
        shared.take_part_in_enrolment();
        shared.run_jobs();
        shared.keep_compression_records();
        local::serve_client_orders(&shared);
        let workers = inboxes.into_iter().map(|inbox| {
            let shared = shared.clone();
            thread::Builder::new().name("worker".into()).spawn(|| Worker::new(shared, inbox).run())
        });
        let workers = Mutex::new(workers.collect::<Result<_, _>>()?);
        shared.wait_for_state();
        shared.wait_for_placements();
        Ok(Self { shared, acceptor: Mutex::new(Some(acceptor)), workers, _control: control })
    }

    pub fn open(&self) -> io::Result<()> {
        self.acceptor.lock().as_mut().map_or(Ok(()), Acceptor::open)
    }

    /// Whether `reload` would take it, short of opening its ports.
    pub fn check(&self, config: &Config) -> Result<(), Error> {
        cotenant_tls::check(config)?;
        check_names(config)?;
        config.listen.ok_or(Error::NothingToServe)?;
        self.shared.check_file(config).map(drop)
    }

    /// The address of the port that all tenants share, unless the gateway is draining.
    pub fn address(&self) -> Option<SocketAddr> {
        self.acceptor.lock().as_ref()?.main_address()
    }

    /// Applies all of the configuration, or none of it.
    pub fn reload(&self, config: &Config) -> Result<(), Error> {
        cotenant_tls::check(config)?;
        check_names(config)?;
        let acceptor = self.acceptor.lock();
        let Some(acceptor) = acceptor.as_ref() else { return Ok(()) };
        self.shared.reload(config, |commit| acceptor.listen(config, commit))?;
        self.shared.wait_for_placements();
        Ok(())
    }

    pub fn is_draining(&self) -> bool {
        self.shared.draining.load(Relaxed)
    }

    /// The names of the other gateways that it is in touch with.
    pub fn peers(&self) -> Vec<String> {
        self.shared.fleet.peers()
    }

    /// Of all gateways, priced by this one's file.
    pub async fn usage(&self, query: Query) -> Result<Report, TooManyLines> {
        billing::report(self.shared.clone(), query).await
    }

    /// Tells it from the other gateways.
    pub fn name(&self) -> &str {
        &self.shared.name
    }

    pub fn store(&self) -> &Arc<cotenant_pools::state::Store> {
        &self.shared.store
    }

    pub fn tenants(&self) -> enrolment::Tenants {
        self.shared.tenants()
    }

    /// Those that are in force.
    pub fn tenant_settings(&self, id: &str) -> Option<Arc<config::Tenant>> {
        Some(self.shared.directory().tenants.get(id)?.settings())
    }

    /// The file, without what has been done to tenants at run time.
    pub fn config(&self) -> Arc<Config> {
        self.shared.directory().file.clone()
    }

    /// The runtime for background work, on which a `Migration` is to be used.
    pub fn control(&self) -> &tokio::runtime::Handle {
        &self.shared.control
    }

    /// `None` if there is no such tenant.
    pub fn migration(&self, id: &TenantId) -> Option<Migration> {
        self.has_tenant(id.as_str()).then(|| Migration::new(self.shared.clone(), id.clone()))
    }

    pub fn has_tenant(&self, id: &str) -> bool {
        self.shared.directory().tenants.contains_key(id)
    }

    /// Newest first. `None` if there is no such tenant.
    pub fn slowlog(&self, tenant: &str) -> Option<Vec<SlowEntry>> {
        Some(self.shared.directory().tenants.get(tenant)?.stats.slowlog.latest(usize::MAX))
    }

    /// A slow request with only its command and its keys.
    pub fn without_values(&self, arguments: &[String]) -> Vec<String> {
        stats::without_values(&self.shared.known_commands, arguments)
    }

    pub fn state_status(&self) -> StateStatus {
        StateStatus::of(&self.shared)
    }

    pub fn pool_statuses(&self) -> Vec<PoolStatus> {
        PoolStatus::of_all(&self.shared)
    }

    /// It visits every tenant.
    pub fn status(&self) -> Status {
        Status::of(&self.shared)
    }
}

impl Drop for Gateway {
    fn drop(&mut self) {
        self.close();
    }
}
