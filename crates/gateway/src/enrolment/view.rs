//! A tenant as the API shows it: what is in force, and where each part comes from.

use std::collections::BTreeMap;

use cotenant_jobs::now_ms;
use cotenant_tenancy::TenantId;
use cotenant_tenancy::config::{Access, Bar, Config, Settings};
use serde::Serialize;
use serde_json::{Value, json};

use super::erasure::{ERASURE, Progress};
use super::ownership::addresses_of;
use super::{Result, Tenants, no_tenant};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Phase {
    Active,
    Suspended,
    /// Its settings do not fit the file.
    Invalid,
    Removing,
    /// It has been taken out of the file, and its data is still there.
    Unclaimed,
}

impl Phase {
    pub(crate) fn of(access: &Access) -> Self {
        match access.bar {
            None => Self::Active,
            Some(Bar::Suspended) => Self::Suspended,
            Some(Bar::Invalid(_)) => Self::Invalid,
            Some(Bar::Removing) => Self::Removing,
        }
    }
}

#[derive(Debug, Serialize)]
pub struct TenantView {
    pub id: TenantId,
    pub state: Phase,
    /// `file` or `api`.
    pub source: &'static str,
    pub life: u32,
    pub pool: String,
    pub exclusive: bool,
    /// Where an exclusive pool leads now.
    pub servers: Option<String>,
    pub notice: Option<String>,
    /// Each has its `value`, and whether that is `from` the tier, the file or the API.
    pub settings: BTreeMap<String, Value>,
    pub passwords: Vec<PasswordView>,
    pub erasure: Option<Progress>,
}

#[derive(Debug, Serialize)]
pub struct PasswordView {
    pub read_only: bool,
    pub ends_at_ms: Option<i64>,
}

impl Tenants {
    /// Which of the tenants that have had this id has it now, or is the next to.
    pub fn life(&self, id: &TenantId) -> u32 {
        self.record(id).map_or(0, |record| record.value.life)
    }

    /// A file, with the tenants as they would be served under it.
    pub fn in_force(&self, file: &Config) -> Config {
        self.shared.state.in_force(file)
    }

    pub fn show(&self, id: &TenantId) -> Result<TenantView> {
        let (directory, record) = (self.shared.directory(), self.record(id)?.value);
        let tenant = directory.tenants.get(id);
        let place = tenant.map(|it| it.place()).or_else(|| Some(self.remains(id)?.0));
        let (place, file) = (place.ok_or_else(|| no_tenant(id))?, &directory.file);
        let tier = tenant.and_then(|it| it.settings().tier.clone());
        let layers: [(_, Option<&Settings>); 3] = [
            ("tier", tier.and_then(|name| file.written.tier(&name))),
            ("file", file.written.tenant(id.as_str()).filter(|_| !record.is_added)),
            ("api", Some(&record.settings)),
        ];
        let settings = layers.into_iter().flat_map(|(from, layer)| {
            let own = layer.into_iter().flatten().filter(|(name, _)| !name.starts_with("pool"));
            own.map(move |(name, value)| (name.clone(), json!({ "value": value, "from": from })))
        });
        let passwords = record.passwords(file.tenants.get(id).and_then(|it| it.password), now_ms());
        let passwords = (passwords.into_iter().filter(|_| tenant.is_some()))
            .map(|it| PasswordView { read_only: it.is_read_only, ends_at_ms: it.ends_at_ms });
        let erasure = self.shared.store.get(ERASURE, id.as_str()).map(|it| it.value);
        let exclusive = place.layout == cotenant_tenancy::KeyLayout::Bare;
        let servers = directory.pools.get(&place.pool).filter(|_| exclusive);
        let ignored = (record.is_added && file.tenants.contains_key(id))
            .then(|| "the API has added it, so the file's section and tokens are ignored".into());
        Ok(TenantView {
            id: id.clone(),
            state: tenant.map_or(Phase::Unclaimed, |it| Phase::of(&it.settings().access)),
            source: if record.is_added { "api" } else { "file" },
            life: record.life,
            exclusive,
            servers: servers.map(|pool| addresses_of(&pool.settings).join(",")),
            pool: place.pool,
            notice: tenant.and_then(|it| it.standing().notice).or(ignored),
            settings: settings.collect(),
            passwords: passwords.collect(),
            erasure: record.is_removing.then(|| erasure.unwrap_or_default()),
        })
    }
}
