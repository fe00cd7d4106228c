//! The pools and tenants of one version of the configuration and of the placements.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use cotenant_pools::state::{Place, Verdict};
use cotenant_tenancy::TenantId;
use cotenant_tenancy::config::{Config, Limits};
use tokio::runtime::Handle;

use crate::Error;
use crate::backend::Pool;
use crate::state::State;
use crate::tenant::Tenant;

pub struct Directory {
    pub file: Arc<Config>,
    pub limits: Limits,
    pub pools: BTreeMap<String, Arc<Pool>>,
    pub tenants: HashMap<TenantId, Arc<Tenant>>,
    /// The tenant that each name in a client's certificate stands for.
    pub by_client_name: HashMap<String, TenantId>,
}

impl Directory {
    /// Whether this very object serves the tenant.
    pub fn has(&self, id: &TenantId, tenant: &Arc<Tenant>) -> bool {
        self.tenants.get(id).is_some_and(|now| Arc::ptr_eq(now, tenant))
    }

    /// Keeps the live state of whatever `current` already has, and changes none of it.
    pub fn new(
        file: Arc<Config>,
        current: Option<&Self>,
        state: &State,
        control: &Handle,
    ) -> Result<Self, Error> {
        let (config, _on_control) = (&*file, control.enter());
        config.listen.ok_or(Error::NothingToServe)?;
        let pools = state.placer.pools_of(config).into_iter().map(|(name, settings)| {
            let kept = current.and_then(|c| c.pools.get(&name)).filter(|p| p.settings == settings);
            let new = || Arc::new(Pool::new(&name, &settings, &state.fleet.name));
            let pool = kept.cloned().unwrap_or_else(new);
            (name, pool)
        });
        let pools: BTreeMap<_, _> = pools.collect();
        let tenants = config.tenants.iter().map(|(id, settings)| {
            let before = current.and_then(|current| current.tenants.get(id));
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
            Ok::<_, Error>((id.clone(), tenant))
        });
        Ok(Self {
            file: file.clone(),
            limits: config.limits.clone(),
            by_client_name: (config.tenants.iter())
                .flat_map(|(id, own)| {
                    own.client_names.iter().map(|name| (name.clone(), id.clone()))
                })
                .collect(),
            tenants: tenants.collect::<Result<_, _>>()?,
            pools,
        })
    }
}
