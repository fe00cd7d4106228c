//! Records, and how copies of them merge: the higher version wins, so nothing is ever undone.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::Value;

/// A removed record keeps its version, or an old copy would bring it back.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Record {
    pub version: u64,
    /// Null once it has been removed. Shared, so that a copy of all records is quickly made.
    #[serde(serialize_with = "write_shared", deserialize_with = "read_shared")]
    pub value: Arc<Value>,
}

fn write_shared<S: Serializer>(value: &Arc<Value>, to: S) -> Result<S::Ok, S::Error> {
    Value::serialize(value, to)
}

fn read_shared<'de, D: Deserializer<'de>>(from: D) -> Result<Arc<Value>, D::Error> {
    Value::deserialize(from).map(Arc::new)
}

/// By `<kind>/<name>`.
pub type Batch = BTreeMap<String, Record>;

pub fn path(kind: &str, name: &str) -> String {
    format!("{kind}/{name}")
}

/// One gateway's copy.
#[derive(Default)]
pub struct Records {
    /// With the generation that last changed each.
    all: BTreeMap<String, (Record, u64)>,
    /// The path of each, by that generation.
    by_generation: BTreeMap<u64, String>,
    /// Those of which the pool has an older version, or none.
    unshared: BTreeSet<String>,
    /// Counts changes to this copy.
    pub generation: u64,
}

impl Records {
    pub fn len(&self) -> usize {
        self.all.len()
    }

    pub fn get(&self, path: &str) -> Option<&Record> {
        self.all.get(path).map(|(record, _)| record)
    }

    /// The names of one kind that changed after a generation, without looking at the others.
    pub fn changed_since(&self, kind: &str, generation: u64) -> Vec<String> {
        let (start, later) = (path(kind, ""), self.by_generation.range(generation + 1..));
        later.filter_map(|(_, path)| Some(path.strip_prefix(&start)?.into())).collect()
    }

    /// The names and records of one kind.
    pub fn of_kind(&self, kind: &str) -> impl Iterator<Item = (&str, &Record)> {
        let start = path(kind, "");
        let later = self.all.range(start.clone()..);
        later.map_while(move |(path, (record, _))| Some((path.strip_prefix(&start)?, record)))
    }

    pub fn everything(&self) -> Batch {
        self.all.iter().map(|(path, (record, _))| (path.clone(), record.clone())).collect()
    }

    pub fn unshared(&self) -> Batch {
        self.unshared.iter().map(|path| (path.clone(), self.all[path].0.clone())).collect()
    }

    /// Takes what is newer from a file or another gateway, and returns how many records that was.
    pub fn absorb(&mut self, batch: Batch) -> usize {
        let before = self.generation;
        for (path, record) in batch {
            if self.get(&path).is_none_or(|own| own.version < record.version) {
                self.unshared.insert(path.clone());
                self.set(path, record);
            }
        }
        (self.generation - before) as usize
    }

    /// Takes what the pool has. Between equal versions it decides, so that all copies agree.
    pub fn follow_pool(&mut self, batch: Batch, is_complete: bool) {
        if is_complete {
            self.unshared = self.all.keys().cloned().collect();
        }
        for (path, record) in batch {
            if self.get(&path).is_none_or(|own| own.version <= record.version) {
                self.unshared.remove(&path);
                if self.get(&path) != Some(&record) {
                    self.set(path, record);
                }
            }
        }
    }

    fn set(&mut self, path: String, record: Record) {
        self.generation += 1;
        self.by_generation.insert(self.generation, path.clone());
        if let Some((_, before)) = self.all.insert(path, (record, self.generation)) {
            self.by_generation.remove(&before);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn batch(records: &[(&str, u64, Value)]) -> Batch {
        let record = |(name, version, value): &(&str, u64, Value)| {
            (path("k", name), Record { version: *version, value: value.clone().into() })
        };
        records.iter().map(record).collect()
    }

    #[test]
    fn a_pool_that_has_gone_back_in_time_is_owed_the_newer_records() {
        let mut copy = Records::default();
        let newer = [("lost", 1, 1.into()), ("revoked", 2, Value::Null)];
        copy.follow_pool(batch(&[&newer[..], &[("tied", 1, "mine".into())]].concat()), true);
        let seen = copy.generation;
        copy.follow_pool(batch(&[("revoked", 1, 1.into()), ("tied", 1, "pool's".into())]), true);
        assert_eq!(copy.unshared(), batch(&newer));
        assert_eq!(copy.changed_since("k", seen), ["tied"]);
        assert_eq!(copy.absorb(batch(&[("revoked", 1, 1.into())])), 0);
    }
}
