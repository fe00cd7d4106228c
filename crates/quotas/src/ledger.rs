//! The size of each key of a tenant that is near a limit, so that a change costs one measurement.
//!
//! It keeps no names. An entry is 13 bytes, in tables that together are about 60% full. Keys go by 38
//! bits of a keyed hash; the rare two that collide count as one.

use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;
use std::time::Duration;

use cotenant_pools::Layout;
use cotenant_tenancy::slots::{SLOTS, slot_of};

use crate::amount::{Count, Nature};

/// Many small tables, so that none takes long to grow.
const TABLES: usize = 64;
const SIZE_UNIT: u64 = 8;
const NEVER: u32 = u32::MAX;
/// A ledger is to be made anew at this age, well before its milliseconds run out.
pub(crate) const LIFETIME: Duration = Duration::from_millis(NEVER as u64 / 2);

#[derive(Clone, Copy)]
struct Entry {
    /// In `SIZE_UNIT`s.
    size: u32,
    /// In milliseconds since the ledger began. With coarser ticks, the dead keys of a fast writer
    /// would fill its quota.
    expires_at: u32,
}

impl Entry {
    fn bytes(self) -> u64 {
        u64::from(self.size) * SIZE_UNIT
    }

    fn nature(self, key: &[u8]) -> Nature {
        Nature::of(key, self.expires_at != NEVER)
    }
}

/// Times are counted from its beginning.
pub(crate) struct Ledger {
    /// Says which shard a key is counted under. Without it, all are the first's.
    layout: Option<Arc<Layout>>,
    hasher: RandomState,
    /// `TABLES` for each shard.
    tables: Vec<HashMap<u32, Entry>>,
    count: Count,
    /// No entry expires sooner.
    first_expiry: u32,
}

impl Ledger {
    pub fn new(layout: Option<Arc<Layout>>) -> Self {
        let shards = layout.as_ref().map_or(1, |layout| layout.shards.len());
        let (hasher, tables) = (RandomState::new(), vec![HashMap::new(); shards * TABLES]);
        Self { layout, hasher, tables, count: Count::default(), first_expiry: NEVER }
    }

    /// Whether it holds for this layout too, as it does unless slots have moved.
    pub fn adopt(&mut self, layout: &Arc<Layout>) -> bool {
        let Some(own) = self.layout.as_mut().filter(|own| !Arc::ptr_eq(own, layout)) else {
            return true;
        };
        let holds = (0..SLOTS as u16).all(|slot| own.owner(slot) == layout.owner(slot));
        if holds {
            *own = layout.clone();
        }
        holds
    }

    pub fn count(&self) -> &Count {
        &self.count
    }

    pub fn size_of(&self, key: &[u8]) -> Option<u64> {
        let (table, id) = self.place(key);
        self.tables[table].get(&id).map(|entry| entry.bytes())
    }

    pub fn set(&mut self, key: &[u8], bytes: u64, expires_at: Option<Duration>) {
        let (table, id) = self.place(key);
        let entry = Entry {
            size: bytes.div_ceil(SIZE_UNIT).try_into().unwrap_or(u32::MAX),
            expires_at: expires_at.map_or(NEVER, |at| ticks(at) + 1),
        };
        if let Some(old) = self.tables[table].insert(id, entry) {
            self.count.remove(table / TABLES, old.bytes(), old.nature(key));
        }
        self.count.add(table / TABLES, entry.bytes(), entry.nature(key));
        self.first_expiry = self.first_expiry.min(entry.expires_at);
    }

    pub fn remove(&mut self, key: &[u8]) {
        let (table, id) = self.place(key);
        if let Some(old) = self.tables[table].remove(&id) {
            self.count.remove(table / TABLES, old.bytes(), old.nature(key));
            shrink(&mut self.tables[table]);
        }
    }

    pub fn may_have_expired(&self, now: Duration) -> bool {
        self.first_expiry <= ticks(now)
    }

    /// Drops the keys whose time is up, which a server can take minutes to notice. It visits
    /// every entry, and so also learns which key is the largest now.
    pub fn review(&mut self, now: Duration) {
        let (now, count) = (ticks(now), &mut self.count);
        (self.first_expiry, count.largest) = (NEVER, 0);
        for (index, table) in self.tables.iter_mut().enumerate() {
            table.retain(|_, entry| {
                if entry.expires_at <= now {
                    count.remove(index / TABLES, entry.bytes(), Nature::Expiring);
                    return false;
                }
                self.first_expiry = self.first_expiry.min(entry.expires_at);
                count.largest = count.largest.max(entry.bytes());
                true
            });
            shrink(table);
        }
    }

    fn place(&self, key: &[u8]) -> (usize, u32) {
        let layout = self.layout.as_ref().filter(|layout| layout.is_cluster());
        let shard = layout.map_or(0, |layout| layout.owner(slot_of(key)));
        let hash = self.hasher.hash_one(key);
        // The last table gets twice the keys of the first, so that they never double all at once.
        let part = (hash >> 32) as f64 / (1_u64 << 32) as f64;
        let table = ((1.0 + part).log2() * TABLES as f64) as usize;
        (shard * TABLES + table.min(TABLES - 1), hash as u32)
    }
}

fn ticks(time: Duration) -> u32 {
    time.as_millis().min(u128::from(NEVER - 2)) as u32
}

/// Does nothing until a table of half the size has room to spare.
fn shrink(table: &mut HashMap<u32, Entry>) {
    table.shrink_to(table.len() + table.len() / 24);
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use proptest::prelude::*;

    use super::*;

    #[test]
    fn a_key_costs_at_most_25_bytes_as_the_ledger_grows_and_shrinks() {
        let check = |ledger: &Ledger, keys: u32| {
            let slots = |table: &HashMap<_, _>| (table.capacity() * 8 / 7).next_power_of_two();
            let bytes = ledger.tables.iter().map(slots).sum::<usize>() * (size_of::<Entry>() + 5);
            assert!(bytes <= 25 * keys as usize, "{bytes} bytes for {keys} keys");
        };
        let (mut ledger, is_checked) =
            (Ledger::new(None), |n: u32| n > 5000 && n.is_multiple_of(97));
        for n in 0..60_000_u32 {
            ledger.set(&n.to_be_bytes(), 64, None);
            is_checked(n).then(|| check(&ledger, n + 1));
        }
        for n in (0..60_000_u32).rev() {
            ledger.remove(&n.to_be_bytes());
            is_checked(n).then(|| check(&ledger, n));
        }
    }

    #[test]
    fn a_key_counts_until_a_millisecond_after_its_time_however_far_that_is() {
        let (mut ledger, ms) = (Ledger::new(None), Duration::from_millis);
        ledger.set(b"brief", 64, Some(ms(101)));
        ledger.set(b"lasting", 64, Some(LIFETIME * 9));
        let keys_at = [ms(101), ms(102), LIFETIME * 8].map(|now| {
            ledger.review(now);
            ledger.count().total().keys
        });
        assert_eq!(keys_at, [2, 1, 1]);
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: proptest::test_runner::RngSeed::Fixed(1),
            ..ProptestConfig::default()
        })]

        #[test]
        fn its_count_is_that_of_the_keys_that_are_left(
            changes in prop::collection::vec((0..20_u8, 0..50_u64, prop::option::of(0..9_u64)), 0..99),
            now in 0..9_u64,
        ) {
            let (mut ledger, mut model) = (Ledger::new(None), BTreeMap::new());
            for (key, size, expiry) in changes {
                if size < 10 {
                    ledger.remove(&[key]);
                    model.remove(&key);
                } else {
                    ledger.set(&[key], size * 8, expiry.map(Duration::from_secs));
                    model.insert(key, (size * 8, expiry));
                }
            }
            let had = model.len();
            model.retain(|_, (_, expiry)| expiry.is_none_or(|at| at >= now));
            prop_assert!(model.len() == had || ledger.may_have_expired(Duration::from_secs(now)));
            ledger.review(Duration::from_secs(now));

            let mut expected = Count::default();
            for (key, (bytes, expiry)) in &model {
                expected.add(0, *bytes, Nature::of(&[*key], expiry.is_some()));
            }
            let first = |count: &Count| (count.shards.first().copied().unwrap_or_default(), count.largest);
            prop_assert_eq!(first(ledger.count()), first(&expected));
            for key in 0..20 {
                prop_assert_eq!(ledger.size_of(&[key]), model.get(&key).map(|entry| entry.0));
            }
        }
    }
}
