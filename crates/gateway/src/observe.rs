//! What a monitor reads of a gateway: cheaper than a whole `Status`, and one tenant at a time.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use cotenant_pools::{Fleet, Pool};
use cotenant_quotas::Amount;
use cotenant_tenancy::{TenantId, config};

use crate::enrolment::Phase;
use crate::tenant::Tenant;
use crate::{Gateway, Incidents, Totals};

#[derive(Clone, Copy)]
pub struct Observed<'a>(&'a Tenant);

impl<'a> Observed<'a> {
    pub fn id(self) -> &'a TenantId {
        &self.0.id
    }

    pub fn pool(self) -> &'a str {
        &self.0.pool
    }

    pub fn settings(self) -> Arc<config::Tenant> {
        self.0.settings()
    }

    /// Tells it from earlier tenants that had its id.
    pub fn life(self) -> u32 {
        self.settings().access.life
    }

    pub fn phase(self) -> Phase {
        Phase::of(&self.settings().access)
    }

    pub fn totals(self) -> Totals {
        self.0.stats.totals()
    }

    pub fn incidents(self) -> Incidents {
        self.0.stats.incidents()
    }

    pub fn clients(self) -> usize {
        self.0.clients.load(Relaxed)
    }

    /// `None` until it has been counted.
    pub fn used(self) -> Option<Amount> {
        self.0.memory.used()
    }

    pub fn is_full(self) -> bool {
        self.0.memory.fullness().is_some()
    }

    /// Why it is refused, or is not where the file says.
    pub fn notice(self) -> Option<String> {
        self.0.standing().notice
    }

    /// The database and the name by which the tenant knows a key of its server's `database`.
    pub fn own_name(self, database: u32, stored: &[u8]) -> Option<(u8, Vec<u8>)> {
        let (physical, name) = self.0.namespace.locate(stored)?;
        if self.0.namespace.is_bare() {
            return Some((database.try_into().ok()?, name));
        }
        Some((self.0.databases().logical(physical).filter(|_| database == 0)?, name))
    }
}

impl Gateway {
    /// In no order.
    pub fn each_tenant(&self, mut visit: impl FnMut(Observed)) {
        self.shared.directory().tenants.values().for_each(|tenant| visit(Observed(tenant)));
    }

    pub fn with_tenant<T>(&self, id: &str, read: impl FnOnce(Observed) -> T) -> Option<T> {
        self.shared.directory().tenants.get(id).map(|tenant| read(Observed(tenant)))
    }

    /// Each pool, and why one of its primaries cannot be used.
    pub fn pools(&self) -> Vec<(Arc<Pool>, Option<String>)> {
        let with_problem = |pool: &Arc<crate::backend::Pool>| {
            let problem = (pool.primaries())
                .map_or_else(Some, |all| all.iter().find_map(|server| server.problem()));
            (pool.servers.clone(), problem)
        };
        self.shared.directory().pools.values().map(with_problem).collect()
    }

    pub fn fleet(&self) -> &Arc<Fleet> {
        &self.shared.fleet
    }
}
