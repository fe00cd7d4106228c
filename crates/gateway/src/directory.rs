//! The pools and tenants of one version of the configuration.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use cotenant_tenancy::config::{Config, Limits};
use cotenant_tenancy::{KeyLayout, TenantId};
use tokio::runtime::Handle;

use crate::Error;
use crate::backend::Pool;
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
    /// Keeps the live state of whatever `current` already has, and changes none of it.
    pub fn new(
        config: &Config,
        current: Option<&Self>,
        gateway_name: &str,
        control: &Handle,
    ) -> Result<Self, Error> {
        let _on_control = control.enter();
        config.listen.ok_or(Error::NothingToServe)?;
        let pools: BTreeMap<_, _> = config
            .pools
            .iter()
            .map(|(name, settings)| {
                let kept =
                    current.and_then(|c| c.pools.get(name)).filter(|p| p.settings == *settings);
                (
                    name.clone(),
                    kept.cloned()
                        .unwrap_or_else(|| Arc::new(Pool::new(name, settings, gateway_name))),
                )
            })
            .collect();
        let tenants = config.tenants.iter().map(|(id, settings)| {
            let stranding = |setting| Err(Error::WouldStrandData(id.clone(), setting));
            let pool = &pools[settings.pool.as_ref().ok_or(Error::NothingToServe)?];
            let layout = KeyLayout::on(&pool.settings, settings.placement);
            let tenant = match current.and_then(|current| current.tenants.get(id)) {
                Some(kept) if kept.settings().pool != settings.pool => return stranding("pool"),
                Some(kept) if kept.settings().naming != settings.naming => {
                    return stranding("naming");
                }
                Some(kept) if kept.namespace.layout != layout => return stranding("placement"),
                Some(kept) => kept.clone(),
                None => {
                    let tenant = Tenant::new(id, settings, pool, layout);
                    let records = pool.records.lock();
                    tenant.set_stored(
                        records.by_tenant.get(id.as_str()).copied().unwrap_or_default(),
                    );
                    Arc::new(tenant)
                }
            };
            Ok((id.clone(), tenant))
        });
        Ok(Self {
            file: Arc::new(config.clone()),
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
