//! Values that all gateways share through the state pool, and that work without it: an alert is
//! needed most while a pool is down. The value with the latest stamp wins.
//!
//! This is a stored format: `{"format": 1, "stamp_ms": ..., "value": ...}`. A record with a later
//! format is neither read nor replaced.

use std::collections::BTreeMap;
use std::sync::Arc;

use cotenant_pools::state::Store;
use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::sync::Notify;

use crate::now_ms;

const FORMAT: u32 = 1;

#[derive(Serialize, Deserialize)]
struct Stamped<T> {
    format: u32,
    stamp_ms: u64,
    value: T,
}

struct Entry<T> {
    stamp_ms: u64,
    value: Arc<T>,
    is_saved: bool,
}

pub struct Kept<T> {
    kind: &'static str,
    entries: Mutex<BTreeMap<String, Entry<T>>>,
    /// The store's generation when it was last read.
    generation: Mutex<u64>,
    changed: Notify,
}

impl<T: Serialize + DeserializeOwned> Kept<T> {
    pub fn new(kind: &'static str) -> Self {
        Self { kind, entries: Mutex::default(), generation: 0.into(), changed: Notify::new() }
    }

    pub fn get(&self, name: &str) -> Option<Arc<T>> {
        self.entries.lock().get(name).map(|entry| entry.value.clone())
    }

    pub fn put(&self, name: &str, value: T) {
        let entries = &mut *self.entries.lock();
        let stamp_ms = entries.get(name).map_or(0, |old| old.stamp_ms + 1).max(now_ms());
        entries.insert(name.into(), Entry { stamp_ms, value: value.into(), is_saved: false });
        self.changed.notify_one();
    }

    pub async fn changed(&self) {
        self.changed.notified().await;
    }

    /// What cannot be saved now is tried again by the next call.
    pub async fn exchange(&self, store: &Store) {
        self.read(store);
        let unsaved = |(name, entry): (&String, &Entry<T>)| {
            (!entry.is_saved).then(|| (name.clone(), entry.stamp_ms, entry.value.clone()))
        };
        let unsaved = Vec::from_iter(self.entries.lock().iter().filter_map(unsaved));
        for (name, stamp_ms, value) in unsaved {
            let stored = store.get::<serde_json::Value>(self.kind, &name);
            let is_newer = stored.as_ref().is_some_and(|it| it.value["format"] != FORMAT);
            let version = stored.map_or(0, |stored| stored.version);
            let record = Stamped { format: FORMAT, stamp_ms, value: &*value };
            if (is_newer || store.put(self.kind, &name, version, &record).await.is_ok())
                && let Some(entry) = self.entries.lock().get_mut(&name)
            {
                entry.is_saved |= entry.stamp_ms == stamp_ms;
            }
        }
    }

    fn read(&self, store: &Store) {
        let since = std::mem::replace(&mut *self.generation.lock(), store.generation());
        for name in store.changed_since(self.kind, since) {
            let Some(stored) = store.get::<Stamped<T>>(self.kind, &name) else { continue };
            let Stamped { format, stamp_ms, value } = stored.value;
            let entries = &mut *self.entries.lock();
            if format == FORMAT && entries.get(&name).is_none_or(|own| own.stamp_ms < stamp_ms) {
                entries.insert(name, Entry { stamp_ms, value: value.into(), is_saved: true });
            }
        }
    }
}
