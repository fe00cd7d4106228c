//! Remembering which keys may hold compressed values, so that no change of the file strands them.
//!
//! A pattern is recorded in the shared state, and other gateways get time to see that, before any
//! value is compressed under it. Its keys are decompressed from then on, whatever the file says.
//!
//! Stored format: the record `compressed/<tenant>` is `{"patterns": [...]}`.

use std::collections::HashMap;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use cotenant_pools::state::Store;
use cotenant_tenancy::TenantId;
use cotenant_tenancy::config::Policy;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use crate::shared::Shared;
use crate::tenant::Tenant;
use crate::worker::Worker;

const KIND: &str = "compressed";
const PERIOD: Duration = Duration::from_millis(250);

#[derive(Default, Deserialize, Serialize)]
struct Record {
    patterns: Vec<String>,
}

/// The patterns that every gateway has had time to learn of.
#[derive(Default)]
pub struct Announced(Mutex<HashMap<TenantId, Vec<String>>>);

impl Shared {
    fn compression_record(&self, id: &TenantId) -> (u64, Record) {
        self.store.get(KIND, id.as_str()).map(|it| (it.version, it.value)).unwrap_or_default()
    }

    pub fn keep_compression_records(self: &Arc<Self>) {
        self.control.spawn(follow_records(Arc::downgrade(self)));
        self.control.spawn(announce_patterns(Arc::downgrade(self)));
    }

    /// The tenant's policy, as far as it is in force.
    pub fn policy_of(&self, tenant: &Tenant) -> Policy {
        let mut policy = tenant.settings().policy.clone();
        let (rules, announced) = (&mut policy.compression, self.announced.0.lock());
        rules.patterns.retain(|it| announced.get(&tenant.id).is_some_and(|all| all.contains(it)));
        rules.stored_patterns.extend(self.compression_record(&tenant.id).1.patterns);
        rules.stored_patterns.sort();
        rules.stored_patterns.dedup();
        policy
    }

    /// Records the tenant's patterns, and returns the record's version if it had them all.
    async fn record_patterns(&self, id: &TenantId, patterns: &[String]) -> Option<u64> {
        let (version, mut record) = self.compression_record(id);
        let new: Vec<_> = patterns.iter().filter(|it| !record.patterns.contains(it)).collect();
        if new.is_empty() {
            return Some(version);
        }
        record.patterns.extend(new.into_iter().cloned());
        // If it fails, it is tried again.
        let _ = self.store.put(KIND, id.as_str(), version, &record).await;
        None
    }
}

/// Has the workers go by the records as they change.
async fn follow_records(shared: Weak<Shared>) -> Option<()> {
    let (mut changes, mut generation) = (shared.upgrade()?.store.changes(), 0);
    loop {
        {
            let shared = shared.upgrade()?;
            let seen = std::mem::replace(&mut generation, shared.store.generation());
            if !shared.store.changed_since(KIND, seen).is_empty() {
                shared.tell_workers(Worker::apply_policies);
            }
        }
        changes.changed().await.ok()?;
    }
}

/// Puts the file's patterns in force, once they are recorded and known.
async fn announce_patterns(shared: Weak<Shared>) -> Option<()> {
    let (mut recorded_at, mut finished) = (HashMap::new(), Weak::new());
    loop {
        tokio::time::sleep(PERIOD).await;
        let shared = shared.upgrade()?;
        let directory = shared.directory();
        if finished.as_ptr() == Arc::as_ptr(&directory) {
            continue;
        }
        let (mut ready, mut is_finished) = (HashMap::new(), true);
        for (id, tenant) in directory.tenants.iter() {
            let patterns = tenant.settings().policy.compression.patterns.clone();
            if patterns.is_empty() {
                continue;
            }
            let version = shared.record_patterns(id, &patterns).await;
            let since =
                version.map(|it| *recorded_at.entry((id.clone(), it)).or_insert(Instant::now()));
            let is_alone = shared.fleet.peers().is_empty();
            match since.is_some_and(|since| is_alone || since.elapsed() > Store::FRESHNESS) {
                true => _ = ready.insert(id.clone(), patterns),
                false => is_finished = false,
            }
        }
        if !ready.is_empty() {
            shared.announced.0.lock().extend(ready);
            shared.tell_workers(Worker::apply_policies);
        }
        if is_finished {
            (finished, recorded_at) = (Arc::downgrade(&directory), HashMap::new());
        }
    }
}
