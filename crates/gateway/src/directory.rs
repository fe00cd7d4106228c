//! The pools and tenants of one version of the configuration and of the placements.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use cotenant_pools::state::{Place, Verdict};
use cotenant_tenancy::config::{self, Config, Limits};
use cotenant_tenancy::{TenantId, TenantMap};
use tokio::runtime::Handle;

use crate::Error;
use crate::backend::Pool;
use crate::state::State;
use crate::tenant::Tenant;

#[derive(Clone)]
pub struct Directory {
    /// As it is written, without what has been done at run time.
    pub file: Arc<Config>,
    pub limits: Limits,
    pub pools: BTreeMap<String, Arc<Pool>>,
    pub tenants: TenantMap<Arc<Tenant>>,
    /// How many tenants each pool has.
    pub occupants: HashMap<String, usize>,
    /// It stays the same while tenants are only added.
    pub edition: u64,
    /// The tenant that each name in a client's certificate stands for.
    pub by_client_name: Arc<HashMap<String, TenantId>>,
}

impl Directory {
    /// Whether this very object serves the tenant.
    pub fn has(&self, id: &TenantId, tenant: &Arc<Tenant>) -> bool {
        self.tenants.get(id).is_some_and(|now| Arc::ptr_eq(now, tenant))
    }

    /// Keeps the live state of whatever `current` already has, and changes none of it.
    /// `config` is the file with the tenants as they are to be served.
    pub fn new(
        file: Arc<Config>,
        config: &Config,
        current: Option<&Self>,
        state: &State,
        control: &Handle,
    ) -> Result<Self, Error> {
        let _on_control = control.enter();
        config.listen.ok_or(Error::NothingToServe)?;
        let pools = state.placer.pools_of(config).into_iter().map(|(name, settings)| {
            let kept = current.and_then(|c| c.pools.get(&name)).filter(|p| p.settings == settings);
            let new = || Arc::new(Pool::new(&name, &settings, &state.fleet.name));
            let pool = kept.cloned().unwrap_or_else(new);
            (name, pool)
        });
        let names = config
            .tenants
            .iter()
            .flat_map(|(id, own)| own.client_names.iter().map(|name| (name.clone(), id.clone())));
        let mut directory = Self {
            file,
            limits: config.limits.clone(),
            pools: pools.collect(),
            tenants: TenantMap::from_iter([]),
            occupants: HashMap::new(),
            edition: 0,
            by_client_name: Arc::new(names.collect()),
        };
        for (id, settings) in &config.tenants {
            let before = current.and_then(|current| current.tenants.get(id));
            let before = before.filter(|it| it.settings().access.life == settings.access.life);
            directory.insert(id, settings, before, state)?;
        }
        Ok(directory)
    }

    /// Keeps the object `before` if the tenant is still there.
    pub fn insert(
        &mut self,
        id: &TenantId,
        settings: &config::Tenant,
        before: Option<&Arc<Tenant>>,
        state: &State,
    ) -> Result<Arc<Tenant>, Error> {
        let pools = &self.pools;
        // One that has not been found waits or is refused, wherever it is put for now.
        let likely = match state.placer.verdict(id.as_str()) {
            Verdict::Placed(located) => Some(located.place),
            Verdict::Unreached => None,
            _ => before.map(|it| it.place()).or_else(|| state.placer.place_of(id.as_str())),
        };
        let first = settings.pools.first().ok_or(Error::NothingToServe)?;
        let place = (likely.filter(|place| pools.contains_key(&place.pool)))
            .unwrap_or_else(|| Place::on(first, &pools[first].settings, settings));
        let pool = &pools[&place.pool];
        let tenant = match before {
            Some(kept) if kept.place() == place && kept.is_on_cluster == pool.is_cluster() => {
                kept.clone()
            }
            _ => {
                let tenant = Tenant::new(id, settings, pool, &place, before.map(|it| &**it));
                pool.records.lock().apply_to(&tenant);
                Arc::new(tenant)
            }
        };
        *self.occupants.entry(place.pool).or_default() += 1;
        self.tenants.insert(id.clone(), tenant.clone());
        Ok(tenant)
    }

    pub fn remove(&mut self, id: &TenantId) {
        let pool = self.tenants.remove(id).and_then(|tenant| self.occupants.get_mut(&tenant.pool));
        pool.into_iter().for_each(|count| *count -= 1);
    }

    pub fn is_occupied(&self, pool: &str) -> bool {
        self.occupants.get(pool).is_some_and(|count| *count > 0)
    }

    /// The file, with the tenants as they are served.
    pub fn in_force(&self) -> Config {
        let tenants =
            self.tenants.iter().map(|(id, it)| (id.clone(), config::Tenant::clone(&it.settings())));
        Config { tenants: tenants.collect(), ..Config::clone(&self.file) }
    }
}
