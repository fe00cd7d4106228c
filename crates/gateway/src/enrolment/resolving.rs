//! From the file and the records to the settings that are in force.

use std::collections::HashMap;

use cotenant_commands::policy::check_listed;
use cotenant_jobs::now_ms;
use cotenant_pools::state::{PLACEMENT, Place, Store, Versioned};
use cotenant_tenancy::TenantId;
use cotenant_tenancy::config::{self, Bar, Config, Settings};

use super::record::{FORMAT, Record, TENANT};

pub(super) fn read(store: &Store, id: &TenantId) -> Result<Versioned<Record>, &'static str> {
    match store.get::<Record>(TENANT, id.as_str()) {
        Some(record) if record.value.format == FORMAT => Ok(record),
        _ if store.last_version(TENANT, id.as_str()) == 0 => {
            Ok(Versioned { version: 0, value: Record::default() })
        }
        _ => Err("its record is damaged, or from a later version of cotenant"),
    }
}

pub(super) struct Resolver<'a> {
    file: &'a Config,
    store: &'a Store,
    /// By their settings' text, which most added tenants share.
    added: HashMap<String, Result<config::Tenant, String>>,
}

impl<'a> Resolver<'a> {
    pub fn new(file: &'a Config, store: &'a Store) -> Self {
        Self { file, store, added: HashMap::new() }
    }

    /// `None` if there is no such tenant. With it comes when a password of its ends.
    pub fn tenant(&mut self, id: &TenantId) -> Option<(config::Tenant, Option<i64>)> {
        let (record, unreadable) = match read(self.store, id) {
            Ok(record) => (record.value, None),
            Err(why) => (Record::default(), Some(why.to_owned())),
        };
        let declared = self.file.tenants.get(id).filter(|_| !record.is_added);
        (record.is_added || declared.is_some()).then_some(())?;
        let mut tenant = match unreadable.map_or_else(|| self.settings(id, &record), Err) {
            Ok(tenant) => tenant,
            Err(why) => {
                let mut barred =
                    declared.cloned().or_else(|| self.added(id, &Settings::new()).ok())?;
                barred.access.bar = Some(Bar::Invalid(why.into()));
                barred
            }
        };
        let now = now_ms();
        record.apply_to(&mut tenant, now);
        Some((tenant, record.next_end_ms(now)))
    }

    /// Without its passwords.
    pub fn settings(&mut self, id: &TenantId, record: &Record) -> Result<config::Tenant, String> {
        match self.file.tenants.get(id).filter(|_| !record.is_added) {
            Some(declared) if self.would_inherit(id, declared, record) => Err(format!(
                "an earlier `{id}` has left its data on this pool: \
                 take it out of the file, and erase that with `cotenant tenant remove {id}`"
            )),
            Some(declared) if record.settings.is_empty() => Ok(declared.clone()),
            Some(_) => self.file.tenant_with(Some(id), &record.settings, check_listed),
            None => self.added(id, &record.settings),
        }
    }

    fn would_inherit(&self, id: &TenantId, declared: &config::Tenant, record: &Record) -> bool {
        record.abandoned.iter().any(|left| match self.store.get::<Place>(PLACEMENT, id.as_str()) {
            Some(placed) => placed.value.pool == left.pool,
            None => declared.pools.contains(&left.pool),
        })
    }

    /// Its pool is no setting: it is wherever it has been placed, or moved since.
    fn added(&mut self, id: &TenantId, settings: &Settings) -> Result<config::Tenant, String> {
        let pools = &self.file.pools;
        let any = pools.iter().min_by_key(|(_, pool)| pool.exclusive).map(|(name, _)| name);
        let resolved = self.added.entry(settings.to_string()).or_insert_with(|| {
            let mut settings = settings.clone();
            settings.extend(any.map(|name| ("pool".to_owned(), name.as_str().into())));
            self.file.tenant_with(None, &settings, check_listed)
        });
        let mut tenant = resolved.clone()?;
        let placed = self.store.get::<Place>(PLACEMENT, id.as_str()).map(|it| it.value.pool);
        if let Some(pool) = placed.filter(|pool| pools.contains_key(pool)) {
            tenant.pools = vec![pool];
        }
        Ok(tenant)
    }
}
