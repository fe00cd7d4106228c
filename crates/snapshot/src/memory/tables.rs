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
        let index = |entries: u64, slot_header: u64| match cluster_slots {
            _ if entries == 0 => 0,
            Some(slots @ 1..) if table_per_slot => {
                self.slot_tables(entries, slots, bare, slot_header)
            }
            _ => self.table(entries, bare).allocated,
        };
        // Redis counts each slot's memory and traffic beside its table of keys.
        let key_header = if self.server.is_redis_from(8, 4) { 40 } else { 16 };
        // Unless the table is bare, its entries are already part of each key's cost.
        let counted = if bare { 0 } else { keys * DICT_ENTRY };
        // Before tables per slot, a node linked the keys of a slot in a list, or kept a radix tree.
        let slot_index = match cluster_slots {
            Some(_) if !self.server.is_from(7, 0) => keys * 56,
            Some(_) if !table_per_slot => keys * 2 * POINTER,
            _ => 0,
        };
        let keys = index(keys, key_header).saturating_sub(counted) + slot_index;
        TableCost { keys, expiries: index(expiring, 16) }
    }

    /// Slots get unequal numbers of entries, and tables double in steps, so the mean misleads.
    fn slot_tables(&self, entries: u64, slots: u64, bare: bool, header: u64) -> u64 {
        let size = |entries: u64| (header + self.table(entries, bare).allocated) as f64;
        // The slots are known to hold keys, so with enough entries each has one to begin with.
        let least = u64::from(entries >= slots);
        let mean = entries as f64 / slots as f64;
        let each = match mean {
            100.0.. => size(mean as u64),
            _ => (poisson(mean - least as f64).take(200))
                .filter(|(more, _)| least + more > 0)
                .map(|(more, chance)| chance * size(least + more))
                .sum(),
        };
        (each * slots as f64) as u64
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
    let links =
        |count: u64| count.saturating_sub(BUCKET_ENTRIES).div_ceil(BUCKET_ENTRIES - 1) as f64;
    let counts = poisson(entries as f64 / buckets as f64).take(32);
    (counts.map(|(count, chance)| chance * links(count)).sum::<f64>() * buckets as f64).round()
        as u64
}

/// Each count from 0, with its chance.
fn poisson(mean: f64) -> impl Iterator<Item = (u64, f64)> {
    let next =
        move |&(count, chance): &(u64, f64)| Some((count + 1, chance * mean / (count + 1) as f64));
    std::iter::successors(Some((0, (-mean).exp())), next)
}
