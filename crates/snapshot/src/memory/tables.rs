//! Hash tables, inside collections and as the index of a database.
//!
//! Which entries collide is random, so these are expected values.

use super::{Cost, DICT_ENTRY, KeyHome, Model, POINTER};

const BUCKET: u64 = 64;
const BUCKET_ENTRIES: u64 = 7;

/// The memory of one database's tables, which MEMORY USAGE leaves out.
#[derive(Clone, Copy, Debug, Default)]
pub struct TableCost {
    pub keys: u64,
    pub expiries: u64,
}

impl Model {
    /// `cluster_slots` is the number of slots that hold keys, on a cluster node.
    pub fn tables(&self, keys: u64, expiring: u64, cluster_slots: Option<u64>) -> TableCost {
        let table_per_slot = self.server.is_from(7, 4);
        let bare = self.key_home == KeyHome::Object;
        let split = |entries: u64| {
            let tables = cluster_slots.filter(|_| table_per_slot).unwrap_or(1).max(1).min(entries);
            if tables == 0 {
                0
            } else {
                tables * self.table(entries.div_ceil(tables), bare).allocated
            }
        };
        // Unless the table is bare, its entries are already part of each key's cost.
        let counted = if bare { 0 } else { keys * DICT_ENTRY };
        // Before tables per slot, a node linked the keys of a slot in a list, or kept a radix tree.
        let slot_index = match cluster_slots {
            Some(_) if !self.server.is_from(7, 0) => keys * 56,
            Some(_) if !table_per_slot => keys * 2 * POINTER,
            _ => 0,
        };
        TableCost { keys: split(keys) - counted + slot_index, expiries: split(expiring) }
    }

    /// A table without its content. In a `bare` one, an entry is a pointer that needs a link only
    /// when it collides, though MEMORY USAGE still counts a whole entry.
    pub(super) fn table(&self, entries: u64, bare: bool) -> Cost {
        if self.bucket_tables {
            let buckets = entries.div_ceil(BUCKET_ENTRIES).next_power_of_two();
            return Cost::exact(80 + BUCKET * (buckets + overflow_buckets(entries, buckets)));
        }
        let slots = entries.next_power_of_two().max(4);
        let base = if self.server.is_from(7, 0) { 56 } else { 96 } + slots * POINTER;
        let reported = base + entries * DICT_ENTRY;
        if !bare {
            return Cost::exact(reported);
        }
        let taken = slots as f64 * -(-(entries as f64) / slots as f64).exp_m1();
        Cost {
            reported,
            allocated: base + 2 * POINTER * entries.saturating_sub(taken.round() as u64),
        }
    }
}

/// A full bucket gives up one entry for a link to the next. Entries per bucket are Poisson.
fn overflow_buckets(entries: u64, buckets: u64) -> u64 {
    if entries <= BUCKET_ENTRIES {
        return 0;
    }
    let mean = entries as f64 / buckets as f64;
    let (mut chance, mut expected) = ((-mean).exp(), 0.0);
    for count in 1..32_u64 {
        chance *= mean / count as f64;
        expected +=
            chance * count.saturating_sub(BUCKET_ENTRIES).div_ceil(BUCKET_ENTRIES - 1) as f64;
    }
    (expected * buckets as f64).round() as u64
}
