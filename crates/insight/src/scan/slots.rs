//! How keys fall into cluster slots and hash tags.

use std::hash::BuildHasher;

use cotenant_snapshot::{Cost, Key, Kind};
use crc::{CRC_16_XMODEM, Crc, Table};

use super::bounded::Heaviest;
use crate::report::{HashTag, Slot};
use crate::text;

pub const SLOTS: usize = 16_384;

/// What is between the first `{` and the next `}`, unless that is empty.
#[inline]
fn hash_tag(key: &[u8]) -> Option<&[u8]> {
    let rest = &key[memchr::memchr(b'{', key)? + 1..];
    Some(&rest[..memchr::memchr(b'}', rest)?]).filter(|tag| !tag.is_empty())
}

#[inline]
fn slot_of_hashed(bytes: &[u8]) -> u16 {
    static CRC16: Crc<u16, Table<16>> = Crc::<u16, Table<16>>::new(&CRC_16_XMODEM);
    CRC16.checksum(bytes) % SLOTS as u16
}

pub fn slot_of(key: &[u8]) -> u16 {
    slot_of_hashed(hash_tag(key).unwrap_or(key))
}

pub struct Slots {
    all: Vec<Slot>,
    /// `all` does not fit in the cache. Updated in batches, its misses overlap.
    pending: Vec<(u16, Cost, u64)>,
    /// By a hash of the tag, which may be long.
    tags: Heaviest<u64, HashTag>,
    hasher: foldhash::quality::RandomState,
}

impl Slots {
    pub fn new() -> Self {
        Self {
            all: (0..SLOTS as u16).map(|slot| Slot { slot, ..Slot::default() }).collect(),
            pending: Vec::new(),
            tags: Heaviest::new(7000, |tag| tag.bytes),
            hasher: Default::default(),
        }
    }

    #[inline]
    pub fn add(&mut self, key: &Key, tenant: Option<&[u8]>) -> u16 {
        let tag = hash_tag(&key.name);
        let number = slot_of_hashed(tag.unwrap_or(&key.name));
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
            let tag = self.tags.entry(self.hasher.hash_one(tag), new);
            tag.keys += 1;
            tag.bytes += key.cost.allocated;
        }
        number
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
