//! Containers whose size does not grow with the number of keys.

use std::collections::hash_map::Entry;
use std::hash::Hash;

use foldhash::HashMap;

use crate::report::{OTHERS, Tally};
use crate::text;

/// A map that forgets its lighter half when it is full, and from then on takes in only some of
/// the keys that it lacks. What is frequent stays or soon returns; its totals are lower bounds.
pub struct Heaviest<K, V> {
    pub map: HashMap<K, V>,
    capacity: usize,
    weight: fn(&V) -> u64,
    /// Counted once the map has been full.
    misses: Option<u64>,
}

impl<K: Hash + Eq, V> Heaviest<K, V> {
    const ADMIT_ONE_IN: u64 = 17;

    pub fn new(capacity: usize, weight: fn(&V) -> u64) -> Self {
        Self { map: HashMap::default(), capacity, weight, misses: None }
    }

    #[inline]
    pub fn entry(&mut self, key: K, new: impl FnOnce() -> V) -> Option<&mut V> {
        if self.map.len() >= self.capacity {
            self.forget_lighter_half();
        }
        match self.map.entry(key) {
            Entry::Occupied(entry) => Some(entry.into_mut()),
            Entry::Vacant(entry) => {
                self.misses = self.misses.map(|misses| misses + 1);
                self.misses
                    .is_none_or(|misses| misses % Self::ADMIT_ONE_IN == 0)
                    .then(|| entry.insert(new()))
            }
        }
    }

    fn forget_lighter_half(&mut self) {
        self.misses.get_or_insert(0);
        let mut weights: Vec<u64> = self.map.values().map(self.weight).collect();
        let median = *weights.select_nth_unstable(self.capacity / 2).1;
        // Draining leaves no tombstones, which would make the table grow.
        let kept: Vec<_> =
            self.map.drain().filter(|(_, value)| (self.weight)(value) > median).collect();
        self.map.extend(kept);
    }
}

/// The items with the highest scores.
pub struct Top<T> {
    items: Vec<(u64, T)>,
    count: usize,
    floor: u64,
}

impl<T> Top<T> {
    pub fn new(count: usize) -> Self {
        Self { items: Vec::new(), count, floor: 0 }
    }

    #[inline]
    pub fn offer(&mut self, score: u64, item: impl FnOnce() -> T) {
        if score > self.floor {
            self.items.push((score, item()));
            if self.items.len() == 2 * self.count {
                self.trim();
                self.floor = self.items[self.count - 1].0;
            }
        }
    }

    fn trim(&mut self) {
        self.items.sort_by_key(|(score, _)| std::cmp::Reverse(*score));
        self.items.truncate(self.count);
    }

    pub fn into_sorted(mut self) -> Vec<T> {
        self.trim();
        self.items.into_iter().map(|(_, item)| item).collect()
    }
}

/// Exact totals by name, up to a number of names. Later names share one row.
pub struct Ledger {
    /// Up to 15 bytes and their count. Held in the table itself, they spare each key a cache miss.
    short_ids: HashMap<u128, u32>,
    long_ids: HashMap<Box<[u8]>, u32>,
    tallies: Vec<Tally>,
}

impl Ledger {
    pub const MAX_NAMES: usize = 100_000;
    /// The id of the shared row.
    pub const OTHERS: u32 = 0;

    pub fn new() -> Self {
        Self {
            short_ids: HashMap::default(),
            long_ids: HashMap::default(),
            tallies: vec![Tally::default()],
        }
    }

    /// Returns the name's id.
    #[inline]
    pub fn add(&mut self, name: &[u8], tally: &Tally) -> u32 {
        let pack = |packed: u128, byte: &u8| packed << 8 | u128::from(*byte);
        let short = (name.len() < 16).then(|| name.iter().fold(0, pack) << 8 | name.len() as u128);
        let id = match short
            .map_or_else(|| self.long_ids.get(name), |short| self.short_ids.get(&short))
        {
            Some(&id) => id,
            None if self.tallies.len() > Self::MAX_NAMES => Self::OTHERS,
            None => {
                let id = self.tallies.len() as u32;
                self.tallies.push(Tally::default());
                match short {
                    Some(short) => self.short_ids.insert(short, id),
                    None => self.long_ids.insert(name.into(), id),
                };
                id
            }
        };
        self.tallies[id as usize].add(tally);
        id
    }

    pub fn has_overflowed(&self) -> bool {
        self.tallies[Self::OTHERS as usize].keys > 0
    }

    pub fn into_rows(self) -> impl Iterator<Item = (String, Tally)> {
        let unpack =
            |packed: u128| text::name(&packed.to_be_bytes()[15 - (packed & 15) as usize..15]);
        let short = self.short_ids.into_iter().map(move |(packed, id)| (unpack(packed), id));
        let names =
            short.chain(self.long_ids.into_iter().map(|(name, id)| (text::name(&name), id)));
        (names.chain([(OTHERS.into(), Self::OTHERS)]))
            .map(move |(name, id)| (name, self.tallies[id as usize]))
            .filter(|(_, tally)| tally.keys > 0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_frequent_item_outlives_a_flood_of_rare_ones() {
        let mut counts = Heaviest::new(64, |count| *count);
        for item in 0..100_000 {
            // One is frequent from the start, and one only from half way.
            let frequent = item % 10 == 0;
            let entry = counts.entry(if frequent { item / 50_000 * 10 } else { item }, || 0);
            entry.into_iter().for_each(|count| *count += 1);
            assert!(counts.map.len() <= 64);
        }
        assert!(counts.map[&0] == 5000 && (4900..=5000).contains(&counts.map[&10]));
    }

    #[test]
    fn a_ledger_tells_all_names_apart_and_sums_those_past_its_limit() {
        let names = ["", "\0", "\0a", "a", "fifteen-bytes-x", "sixteen-bytes-xy"].map(String::from);
        let (mut ledger, one) = (Ledger::new(), Tally { keys: 1, ..Tally::default() });
        for name in
            names.iter().chain(&names).cloned().chain((0..Ledger::MAX_NAMES).map(|n| n.to_string()))
        {
            ledger.add(name.as_bytes(), &one);
        }
        let rows: HashMap<String, Tally> = ledger.into_rows().collect();
        assert!(names.iter().all(|name| rows[name].keys == 2));
        assert_eq!((rows.len(), rows[OTHERS].keys), (Ledger::MAX_NAMES + 1, 6));
    }

    #[test]
    fn the_top_scores_are_kept_in_any_order() {
        let mut top = Top::new(3);
        (0..1000).map(|i| i * 7 % 1000).for_each(|score| top.offer(score, || score));
        assert_eq!(top.into_sorted(), [999, 998, 997]);
    }
}
