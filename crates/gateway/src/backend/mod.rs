//! Servers, and the links to them.

mod facts;
mod link;
mod node;
mod own_link;
mod replies;
mod stored;

use std::sync::Arc;
use std::time::Instant;

use cotenant_tenancy::config;
use parking_lot::Mutex;

pub use cotenant_resp::Commands;
pub use facts::Facts;
pub use link::{Failure, Handler, Link, LinkId, Pending, Role, Shaper, call};
pub use node::{Node, NodeId, NodeState, call_node};
pub use own_link::on_errand;
pub use stored::{Stored, store};

/// A pool as all workers see it.
pub struct Pool {
    pub name: String,
    pub settings: config::Pool,
    facts: Mutex<Option<Arc<Facts>>>,
    pub records: Mutex<stored::Records>,
    /// A moment just before the server's clock showed this many Unix milliseconds.
    clock: Mutex<Option<(Instant, u64)>>,
    /// Every link to the pool holds a clone.
    open_links: Arc<()>,
    /// Why it cannot be used, as last seen by any worker.
    pub problem: Mutex<Option<String>>,
    pub scripts: crate::scripts::PoolScripts,
}

impl Pool {
    const NOT_YET_REACHED: &str = "connecting";

    pub fn new(name: &str, settings: &config::Pool) -> Self {
        let problem = Mutex::new(Some(Self::NOT_YET_REACHED.into()));
        Self {
            name: name.into(),
            settings: settings.clone(),
            facts: Mutex::default(),
            records: Mutex::default(),
            clock: Mutex::default(),
            open_links: Arc::default(),
            problem,
            scripts: Default::default(),
        }
    }

    pub fn facts(&self) -> Option<Arc<Facts>> {
        self.facts.lock().clone()
    }

    /// What the server's clock will show at that moment, or a little more.
    pub fn server_time_ms(&self, at: Instant) -> Option<u64> {
        self.clock.lock().map(|(asked_at, time_ms)| time_ms + (at - asked_at).as_millis() as u64)
    }

    /// How many more links clients may cause, keeping some of `maxclients` for the shared ones.
    pub fn room_for_links(&self) -> usize {
        let max_clients = self.facts().map_or(0, |facts| facts.max_clients);
        (max_clients - max_clients / 8).saturating_sub(Arc::strong_count(&self.open_links))
    }

    /// The user and password that links log in with. A server without a password takes any.
    pub fn login(&self) -> [&[u8]; 2] {
        let password = self.settings.password.as_ref().map_or("none", |secret| secret.expose());
        [self.settings.username.as_deref().unwrap_or("default").as_bytes(), password.as_bytes()]
    }

    /// Logs a change once, however many workers see it.
    fn report(&self, problem: Option<String>) {
        let mut current = self.problem.lock();
        if *current != problem {
            match &problem {
                Some(problem) => tracing::error!(pool = self.name, problem, "pool is unavailable"),
                None => tracing::info!(pool = self.name, "pool is up"),
            }
            *current = problem;
        }
    }
}
