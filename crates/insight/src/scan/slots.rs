//! How keys fall into cluster slots and hash tags.

use std::hash::BuildHasher;

use cotenant_snapshot::{Cost, Key, Kind};
use cotenant_tenancy::slots::{SLOTS, hash_tag, slot_of_hashed};

use super::bounded::Heaviest;
use crate::report::{HashTag, Slot};
use crate::text;

pub struct Slots {
    all: Vec<Slot>,
    /// `all` does not fit in the cache. Updated in batches, its misses overlap.
    pending: Vec<(u16, Cost, u64)>,
    /// By a hash of the tag, which may be long.
    tags: Heaviest<u64, HashTag>,
    hasher: foldhash::quality::RandomState,
    /// These two are of the current node.
    is_used: Vec<bool>,
    untagged_keys: u64,
}

impl Slots {
    pub fn new() -> Self {
        Self {
            all: (0..SLOTS as u16).map(|slot| Slot { slot, ..Slot::default() }).collect(),
            pending: Vec::new(),
            tags: Heaviest::new(7000, |tag| tag.bytes),
            hasher: Default::default(),
            is_used: vec![false; SLOTS],
            untagged_keys: 0,
        }
    }

    #[inline]
    pub fn add(&mut self, key: &Key, tenant: Option<&[u8]>) -> u16 {
        let tag = hash_tag(&key.name);
        let number = slot_of_hashed(tag.unwrap_or(&key.name));
        self.is_used[usize::from(number)] = true;
        self.untagged_keys += u64::from(tag.is_none() && key.db == 0);
        let is_collection = !matches!(key.kind, Kind::String | Kind::Module(_));
        self.pending.push((number, key.cost, if is_collection { key.elements } else { 0 }));
        if self.pending.len() == 256 {
            self.settle();
        }
        if let Some(tag) = tag {
            let new = || HashTag {
                tag: text::name(tag),
                slot: number,
                keys: 0,
                bytes: 0,
                tenant: tenant.map(text::name),
            };
            if let Some(tag) = self.tags.entry(self.hasher.hash_one(tag), new) {
                tag.keys += 1;
                tag.bytes += key.cost.allocated;
            }
        }
        number
    }

    /// The number of slots that the node uses, if it is part of a cluster. Old snapshots do not
    /// say so, but a thousand keys do not miss a thousand adjacent slots by chance.
    pub fn end_node(&mut self, is_cluster: bool) -> Option<u64> {
        let has_gap = self.is_used.split(|&used| used).any(|gap| gap.len() >= 1000);
        let is_cluster = is_cluster | (std::mem::take(&mut self.untagged_keys) >= 1000 && has_gap);
        let used = self.is_used.iter().filter(|&&used| used).count() as u64;
        self.is_used.fill(false);
        is_cluster.then_some(used)
    }

    fn settle(&mut self) {
        for (number, cost, elements) in self.pending.drain(..) {
            let slot = &mut self.all[usize::from(number)];
            slot.keys += 1;
            slot.bytes += cost.allocated;
            slot.largest_key_bytes = slot.largest_key_bytes.max(cost.reported);
            slot.most_elements = slot.most_elements.max(elements);
        }
    }

    pub fn finish(mut self) -> (Vec<Slot>, Vec<HashTag>) {
        self.settle();
        (self.all, self.tags.map.into_values().collect())
    }
}
