//! The records of split keys in the state: following them, and ending those of keys that have gone.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use cotenant_jobs::keys::split::{self, KeyName, Record, Stage};
use cotenant_jobs::{Error, Keyspace, Result, now_ms};
use cotenant_pools::state;
use cotenant_tenancy::TenantId;
use parking_lot::Mutex;
use sha2::{Digest, Sha256};
use tokio::time::sleep;

use crate::jobs::unavailable;
use crate::request::quiesce;
use crate::shared::Shared;
use crate::state::{Gate, ask_peers, serve_peers};
use crate::tenant::Tenant;
use crate::worker::task::with;

/// The kind of the records, and the topic on which gateways confirm them.
pub const SPLIT: &str = "split";
const CONFIRMATION: Duration = Duration::from_secs(5);
const TEND_EVERY: Duration = Duration::from_secs(1);
const KEPT_FOR_SCANS_MS: i64 = 10 * 60 * 1000;

/// One name for one stored key, so that it cannot be split twice at once.
pub fn record_name(tenant: &TenantId, key: &KeyName) -> String {
    format!("{tenant}:{}:{}", key.database, hex::encode(&Sha256::digest(&key.name)[..16]))
}

#[derive(Default)]
pub struct Followed {
    /// The tenants that had records when they were last looked at.
    with_records: Mutex<Vec<TenantId>>,
    tended: Mutex<HashSet<TenantId>>,
}

impl Shared {
    pub fn confirm_splits_for_peers(self: &Arc<Self>) {
        serve_peers(self, SPLIT, |shared, name: String| async move {
            let answer = shared.confirm_split_here(&name).await.map_err(|it| it.to_string());
            serde_json::to_vec(&answer).unwrap_or_default()
        });
    }

    /// Makes the tenants look out for the keys that have records. It comes before their gates open.
    pub fn follow_splits(self: &Arc<Self>) {
        let (mut followed, directory) = (self.splits.with_records.lock(), self.directory());
        let mut by_tenant: HashMap<_, Vec<_>> = followed.drain(..).map(|id| (id, vec![])).collect();
        for (_, record) in self.store.list::<Record>(SPLIT) {
            by_tenant.entry(record.value.tenant.clone()).or_default().push(record.value);
        }
        for (id, records) in by_tenant {
            followed.extend((!records.is_empty()).then(|| id.clone()));
            let Some(tenant) = directory.tenants.get(&id) else { continue };
            tenant.splits.follow(records, &tenant.namespace);
            let keys = tenant.splits.current().unwrap_or_default();
            let routed = keys.0.iter().filter(|(record, _)| record.stage == Stage::Routed);
            tenant.memory.set_split_keys(routed.map(|(_, key)| key.split.stored_key()));
            if tenant.splits.any() && self.splits.tended.lock().insert(id.clone()) {
                self.control.spawn(self.clone().tend_splits(id));
            }
        }
    }

    /// For as long as the tenant has records. Every gateway does this, and none needs another.
    async fn tend_splits(self: Arc<Self>, id: TenantId) {
        let mut reached = None::<(Arc<Tenant>, Keyspace)>;
        loop {
            sleep(TEND_EVERY).await;
            let tenant = {
                let mut tended = self.splits.tended.lock();
                let tenant =
                    self.directory().tenants.get(&id).filter(|it| it.splits.any()).cloned();
                let Some(tenant) = tenant else {
                    tended.remove(&id);
                    return;
                };
                tenant
            };
            reached.take_if(|(known, _)| !Arc::ptr_eq(known, &tenant));
            if reached.is_none() {
                reached = self.keyspace_of(&tenant).ok().map(|keyspace| (tenant.clone(), keyspace));
            }
            for (record, key) in &tenant.splits.current().unwrap_or_default().0 {
                // During a move, only what the journals note may be written.
                let is_quiet = !tenant.is_held() && !tenant.gates.has(Gate::Journal);
                match (record.stage, &mut reached) {
                    (Stage::Routed, Some((_, keyspace))) if is_quiet => {
                        let has_ended = split::has_ended(&key.split, keyspace).await == Ok(true);
                        if has_ended && split::clear_up(&key.split, keyspace).await.is_ok() {
                            _ = self.advance_split(&tenant, record, Stage::Over).await;
                        }
                    }
                    (Stage::Over, _) if now_ms() > record.changed_at_ms + KEPT_FOR_SCANS_MS => {
                        let name = record_name(&id, &record.key);
                        let stored = self.store.get::<Record>(SPLIT, &name);
                        if let Some(stored) = stored.filter(|it| it.value == *record) {
                            _ = self.store.remove(SPLIT, &name, stored.version).await;
                        }
                    }
                    _ => {}
                }
            }
        }
    }

    /// On the word of what has been found in this tenant's place, which must still be its place.
    pub async fn advance_split(
        self: &Arc<Self>,
        tenant: &Tenant,
        record: &Record,
        stage: Stage,
    ) -> Result<()> {
        let name = record_name(&record.tenant, &record.key);
        loop {
            self.store.refresh().await.map_err(unavailable)?;
            self.apply_state();
            if tenant.gates.has(Gate::Replaced) {
                return Err(unavailable("the tenant has moved"));
            }
            let stored = self.store.get::<Record>(SPLIT, &name);
            let stored = stored.filter(|it| it.value.id == record.id && it.value.stage < stage);
            let Some(stored) = stored else { return Ok(()) };
            let next = Record { stage, changed_at_ms: now_ms(), ..stored.value };
            match self.store.put(SPLIT, &name, stored.version, &next).await {
                Err(state::Error::Conflict) => {}
                written => return written.map(drop).map_err(unavailable),
            }
        }
    }

    /// See `split::Host::confirm`.
    pub async fn confirm_split(self: &Arc<Self>, record: &Record) -> Result<Option<String>> {
        let name = record_name(&record.tenant, &record.key);
        let mut misuse = self.confirm_split_here(&name).await?;
        let answers = ask_peers(self, SPLIT, &name, CONFIRMATION).await;
        // One that is frozen counts as gone, as do all others for one that has just woken.
        let mut unheard = self.fleet.listeners().await.unwrap_or_default();
        unheard.retain(|name| *name != self.name && !answers.bodies.contains_key(name));
        if let Some(silent) = answers.silent.first().or(unheard.first()) {
            return Err(unavailable(format!("gateway {silent} does not answer")));
        }
        for (gateway, body) in answers.bodies {
            let answer: Result<Option<String>, String> =
                serde_json::from_slice(&body).map_err(unavailable)?;
            let refusal = |why| Error::Unavailable(format!("gateway {gateway}: {why}"));
            misuse = misuse.or(answer.map_err(refusal)?);
        }
        Ok(misuse)
    }

    async fn confirm_split_here(self: &Arc<Self>, name: &str) -> Result<Option<String>> {
        self.store.refresh().await.map_err(unavailable)?;
        self.apply_state();
        let record = self.store.get::<Record>(SPLIT, name);
        let record = record.ok_or_else(|| unavailable("the key has no record"))?.value;
        let Some(tenant) = self.directory().tenants.get(&record.tenant).cloned() else {
            return Ok(None);
        };
        let (asked, key) = (tenant.clone(), record.key.clone());
        let recent = self.on_workers(move || async move {
            if with(|worker| worker.index == 0).await {
                quiesce(asked.clone()).await;
            }
            with(move |worker| {
                let prefix = asked.namespace.database(key.database);
                worker.recent_uses.find(prefix, &[prefix.visible(), &key.name].concat(), worker.now)
            })
            .await
        });
        let recent = recent.await.into_iter().flatten().next();
        let keys = tenant.splits.current().unwrap_or_default();
        let own = keys.0.iter().find(|(known, _)| known.id == record.id);
        Ok(own.and_then(|(_, key)| key.misuse.lock().clone()).or(recent))
    }
}
