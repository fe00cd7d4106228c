//! A pool and its servers, as all workers see them.

use std::collections::HashMap;
use std::sync::{Arc, Weak};
use std::time::Instant;

use cotenant_pools::Discovered;
use cotenant_tenancy::config::{self, Endpoint, Topology};
use parking_lot::Mutex;

use super::Facts;
use super::stored::Records;
use crate::scripts::{PoolScripts, ServerScripts};

const NOT_YET_REACHED: &str = "connecting";

pub struct Pool {
    pub name: String,
    pub settings: config::Pool,
    /// Its layout, and connections for background work.
    pub servers: Arc<cotenant_pools::Pool>,
    /// Of the server that was reached last.
    pub(super) facts: Mutex<Option<Arc<Facts>>>,
    pub records: Mutex<Records>,
    pub(super) records_client: tokio::sync::Mutex<cotenant_pools::Client>,
    pub scripts: PoolScripts,
    known: Mutex<HashMap<Endpoint, Weak<Server>>>,
}

pub struct Server {
    pub endpoint: Endpoint,
    pub(super) facts: Mutex<Option<Arc<Facts>>>,
    /// A moment just before its clock showed this many Unix milliseconds.
    pub(super) clock: Mutex<Option<(Instant, u64)>>,
    /// Every link to it holds a clone.
    pub(super) open_links: Arc<()>,
    /// Why it cannot be used, as last seen by any worker.
    problem: Mutex<Option<String>>,
    pub scripts: Arc<ServerScripts>,
}

impl Pool {
    /// To be called on the control runtime.
    pub fn new(name: &str, settings: &config::Pool, gateway_name: &str) -> Self {
        let connection_name = format!("cotenant-{gateway_name}-control");
        let servers = cotenant_pools::Pool::start(name, settings, &connection_name);
        Self {
            name: name.into(),
            settings: settings.clone(),
            facts: Mutex::default(),
            records: Mutex::default(),
            records_client: servers.client().into(),
            scripts: PoolScripts::default(),
            known: Mutex::default(),
            servers,
        }
    }

    pub fn is_cluster(&self) -> bool {
        matches!(self.settings.topology, Topology::Cluster(_))
    }

    pub fn facts(&self) -> Option<Arc<Facts>> {
        self.facts.lock().clone()
    }

    /// Whether some primary has neither answered nor failed yet.
    pub(super) fn is_being_reached(&self) -> bool {
        let is_pending = |problem: Option<String>| problem.as_deref() == Some(NOT_YET_REACHED);
        match self.primaries() {
            Ok(servers) => servers.iter().any(|server| is_pending(server.problem())),
            Err(problem) => is_pending(Some(problem)),
        }
    }

    pub fn server(&self, endpoint: &Endpoint) -> Arc<Server> {
        let mut known = self.known.lock();
        known.get(endpoint).and_then(Weak::upgrade).unwrap_or_else(|| {
            let server = Arc::new(Server {
                endpoint: endpoint.clone(),
                facts: Mutex::default(),
                clock: Mutex::default(),
                open_links: Arc::default(),
                problem: Mutex::new(Some(NOT_YET_REACHED.into())),
                scripts: Arc::default(),
            });
            known.retain(|_, server| server.strong_count() > 0);
            known.insert(endpoint.clone(), Arc::downgrade(&server));
            server
        })
    }

    /// Its primaries, or why they are not known.
    pub fn primaries(&self) -> Result<Vec<Arc<Server>>, String> {
        match self.servers.discovered() {
            Discovered::NotYet => Err(NOT_YET_REACHED.into()),
            Discovered::Nothing(problem) => Err(problem),
            Discovered::Layout(layout) => {
                Ok(layout.primaries().map(|at| self.server(at)).collect())
            }
        }
    }
}

impl Server {
    pub fn facts(&self) -> Option<Arc<Facts>> {
        self.facts.lock().clone()
    }

    pub fn problem(&self) -> Option<String> {
        self.problem.lock().clone()
    }

    /// What its clock will show at that moment, or a little more.
    pub fn time_ms(&self, at: Instant) -> Option<u64> {
        self.clock.lock().map(|(asked_at, time_ms)| time_ms + (at - asked_at).as_millis() as u64)
    }

    /// How many more links clients may cause, keeping some of `maxclients` for the shared ones.
    pub fn room_for_links(&self) -> usize {
        let max_clients = self.facts().map_or(0, |facts| facts.max_clients);
        (max_clients - max_clients / 8).saturating_sub(Arc::strong_count(&self.open_links))
    }

    /// Logs a change once, however many workers see it.
    pub(super) fn report(&self, pool: &str, problem: Option<String>) {
        let (mut current, server) = (self.problem.lock(), &self.endpoint);
        if *current != problem {
            match &problem {
                Some(problem) => tracing::error!(pool, %server, problem, "a server is unavailable"),
                None => tracing::info!(pool, %server, "a server is up"),
            }
            *current = problem;
        }
    }
}
