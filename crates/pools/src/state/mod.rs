//! What gateways keep in the state pool: versioned records, of which each has a full copy.
//!
//! Reads come from the copy. A write is a compare-and-set in the pool. Whenever the pool is found
//! to lack what a copy has, after a flush, an eviction or a failover, that is written back.

mod backup;
mod home;
mod keys;
mod placement;
mod records;
mod sync;
mod table;

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Instant;

use parking_lot::Mutex;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use tokio::sync::{Notify, watch};
use tokio::task::JoinSet;

use crate::{Fleet, Pool};
pub use backup::Backup;
pub use home::Candidates;
use home::Home;
pub use keys::{key, slot};
pub use placement::{Located, OWNERS_KEY, PLACEMENT, Place, Placer, Verdict};
use records::{Batch, Record, Records, path};
use table::Table;

const FORMAT: u32 = 1;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    #[error("the record has been changed meanwhile")]
    Conflict,
    /// A write may still have been made. The next refresh shows it.
    #[error("the shared state is unavailable: {0}")]
    Unavailable(String),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Versioned<T> {
    pub version: u64,
    pub value: T,
}

/// One part of a write.
#[derive(Clone)]
pub struct Change {
    path: String,
    /// 0 for a record that does not exist.
    expected: u64,
    least_version: u64,
    value: Value,
}

impl Change {
    pub fn put(kind: &str, name: &str, expected: u64, value: &impl Serialize) -> Self {
        let value = serde_json::to_value(value).expect("records have text for keys");
        Self { path: path(kind, name), expected, least_version: 1, value }
    }

    pub fn remove(kind: &str, name: &str, expected: u64) -> Self {
        Self::put(kind, name, expected, &Value::Null)
    }

    /// For a record that is known to have had this version before the state was lost.
    pub fn at_least(self, version: u64) -> Self {
        Self { least_version: version, ..self }
    }

    fn applied_to(&self, records: &Records) -> Result<(String, Record), Error> {
        let current = records.get(&self.path);
        let visible = current.filter(|record| !record.value.is_null());
        if visible.map_or(0, |record| record.version) != self.expected {
            return Err(Error::Conflict);
        }
        let version = current.map_or(0, |record| record.version + 1).max(self.least_version);
        Ok((self.path.clone(), Record { version, value: self.value.clone().into() }))
    }
}

/// Any thread may use it, but the `async` methods need a tokio runtime.
pub struct Store {
    fleet: Arc<Fleet>,
    dir: Option<PathBuf>,
    known: Mutex<Known>,
    table: tokio::sync::Mutex<Option<Table>>,
    /// What the directory has.
    saved: tokio::sync::Mutex<(u64, Option<Home>)>,
    changes: watch::Sender<u64>,
    is_due: Notify,
    has_new_home: Notify,
    tenders: Mutex<JoinSet<()>>,
}

#[derive(Default)]
struct Known {
    records: Records,
    has_history: bool,
    home: Option<Home>,
    candidates: Candidates,
    /// The pools that have yet to be asked where the state is.
    unasked: BTreeSet<String>,
    /// Whether the file's choice of a home has yet to be weighed.
    has_new_file: bool,
    /// When the last attempt to read the pool began, and how it went.
    attempt: Option<(Instant, Result<(), Error>)>,
    fresh_until: Option<Instant>,
}

impl Store {
    /// Starts from the local copy in `dir`. It does nothing more until it is configured and run.
    pub fn open(fleet: Arc<Fleet>, dir: Option<PathBuf>) -> std::io::Result<Arc<Self>> {
        let mut known = Known::default();
        if let Some(copy) = dir.as_deref().map(Backup::load).transpose()?.flatten() {
            known.records.absorb(copy.records);
            known.home = copy.home.filter(|home| home.epoch > 0);
            known.has_history = known.home.is_some();
        }
        Ok(Arc::new(Self {
            fleet,
            dir,
            saved: (known.records.generation, known.home.clone()).into(),
            changes: watch::Sender::new(known.records.generation),
            known: known.into(),
            table: None.into(),
            is_due: Notify::new(),
            has_new_home: Notify::new(),
            tenders: Mutex::default(),
        }))
    }

    /// `None` without a shared pool, and for a moment at the very first start.
    pub fn pool(&self) -> Option<Arc<Pool>> {
        let known = self.known.lock();
        known.candidates.find(&known.home.as_ref()?.pool)
    }

    pub fn get<T: DeserializeOwned>(&self, kind: &str, name: &str) -> Option<Versioned<T>> {
        self.known.lock().records.get(&path(kind, name)).and_then(decode)
    }

    /// Also of a record that has been removed, or cannot be read. 0 if there never was one.
    pub fn last_version(&self, kind: &str, name: &str) -> u64 {
        self.known.lock().records.get(&path(kind, name)).map_or(0, |record| record.version)
    }

    pub fn list<T: DeserializeOwned>(&self, kind: &str) -> Vec<(String, Versioned<T>)> {
        let known = self.known.lock();
        let records = known.records.of_kind(kind);
        records.filter_map(|(name, record)| Some((name.into(), decode(record)?))).collect()
    }

    /// Its value is the copy's generation, which rises with each change.
    pub fn changes(&self) -> watch::Receiver<u64> {
        self.changes.subscribe()
    }

    pub fn generation(&self) -> u64 {
        self.known.lock().records.generation
    }

    /// The names of the records that were written or removed after a generation.
    pub fn changed_since(&self, kind: &str, generation: u64) -> Vec<String> {
        self.known.lock().records.changed_since(kind, generation)
    }

    /// Why the last attempt to read the pool failed, if it did.
    pub fn problem(&self) -> Option<Error> {
        self.known.lock().attempt.clone()?.1.err()
    }

    /// Whether an attempt to read the pool has ended, one way or the other.
    pub fn has_tried(&self) -> bool {
        self.known.lock().attempt.is_some()
    }

    /// Whether the copy has come from the pool or from the local file.
    pub fn has_history(&self) -> bool {
        self.known.lock().has_history
    }

    /// Whether there is known to be a state, of which nothing could be read.
    pub fn is_blind(&self) -> bool {
        let known = self.known.lock();
        !known.has_history && known.home.as_ref().is_some_and(|home| home.epoch > 0)
    }

    /// Returns the new version.
    pub async fn put(
        &self,
        kind: &str,
        name: &str,
        expected: u64,
        value: &impl Serialize,
    ) -> Result<u64, Error> {
        Ok(self.write(&[Change::put(kind, name, expected, value)]).await?[0])
    }

    pub async fn remove(&self, kind: &str, name: &str, expected: u64) -> Result<u64, Error> {
        Ok(self.write(&[Change::remove(kind, name, expected)]).await?[0])
    }

    /// Notes what is known from elsewhere while the pool cannot be asked. It goes there later,
    /// unless the pool turns out to have that version or a later one.
    pub fn assume(&self, changes: &[Change]) {
        let known = self.known.lock();
        let batch = changes.iter().flat_map(|change| change.applied_to(&known.records)).collect();
        drop(known);
        self.absorb(batch);
    }

    pub fn export(&self) -> Backup {
        let known = self.known.lock();
        Backup::new(known.home.clone(), known.records.everything())
    }

    /// Adds the records that are newer than the state's, and returns how many those were.
    pub async fn import(&self, backup: Backup) -> Result<usize, Error> {
        self.refresh().await?;
        let newer = self.absorb(backup.records);
        self.write(&[]).await.map(|_| newer)
    }

    fn absorb(&self, batch: Batch) -> usize {
        let newer = self.known.lock().records.absorb(batch);
        if newer > 0 {
            self.announce();
            self.is_due.notify_one();
        }
        newer
    }

    fn announce(&self) {
        let generation = self.generation();
        self.changes.send_if_modified(|told| std::mem::replace(told, generation) != generation);
    }
}

fn decode<T: DeserializeOwned>(record: &Record) -> Option<Versioned<T>> {
    let value = T::deserialize(&*record.value).ok().filter(|_| !record.value.is_null())?;
    Some(Versioned { version: record.version, value })
}
