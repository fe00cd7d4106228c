//! Where the parts of a split key are stored, and which of them has a member.
//!
//! This is a stored format, whose version is in the manifest. A part is named
//! `tenant:acme@split{tag}<id>:<part>`. That is under the tenant's roots, so it counts as the
//! tenant's, but in none of its databases. The tag chooses the slot, unless the tenant is pinned.
//!
//! | Part | Holds |
//! |---|---|
//! | `manifest` | See `manifest` |
//! | `<generation>:<n>` | Bucket n, or its door while it is shelved |
//! | `<generation>:<n>:shelf`, `...:journal` | The shelved bucket, and its members that were written |
//! | `front`, `back`, `chunk:<n>` | A list's ends, and what lies between them |

use cotenant_tenancy::Namespace;
use cotenant_tenancy::slots::{SLOTS, slot_of, tag_for};

use crate::Bytes;

pub(crate) const SHELF: &str = ":shelf";

/// What the names of a tenant's parts start with. The rest is the same in every placement.
pub fn parts_prefix(namespace: &Namespace) -> Bytes {
    [&namespace.roots()[1][..], b"split"].concat()
}

/// One set of buckets. A key that is about to be split, or nearly merged, has a single one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Layout {
    pub generation: u64,
    pub buckets: usize,
}

impl Layout {
    pub const MOST_BUCKETS: usize = 4096;
    /// Stands for the key itself, when it is an ordinary one.
    pub const PLAIN: Self = Self { generation: 0, buckets: 1 };

    pub fn encode(self) -> Bytes {
        format!("{}:{}", self.generation, self.buckets).into()
    }

    pub fn decode(text: &str) -> Option<Self> {
        let (generation, buckets) = text.split_once(':')?;
        let buckets = buckets.parse().ok().filter(|n| (1..=Self::MOST_BUCKETS).contains(n))?;
        Some(Self { generation: generation.parse().ok()?, buckets })
    }
}

pub(crate) struct Names {
    /// The stored name of the key.
    pub key: Bytes,
    pub id: String,
    /// No tenant can guess it, and none is shown it.
    pub sentinel: Bytes,
    root: Bytes,
    pub seed: u64,
    /// The slot that the key has in a spread tenant.
    home: u16,
}

impl Names {
    pub fn new(namespace: &Namespace, key: Bytes, seed: u64) -> Self {
        let (root, id) = (parts_prefix(namespace), format!("{seed:016x}"));
        let name = namespace.locate(&key).map(|(_, name)| name).unwrap_or_default();
        let home = slot_of(name.strip_prefix(namespace.channels().visible()).unwrap_or_default());
        let sentinel = format!("cotenant:{id}").into();
        Self { home, key, id, sentinel, root, seed }
    }

    fn part(&self, slot: u16, part: &str) -> Bytes {
        let (id, part) = (self.id.as_bytes(), part.as_bytes());
        [&self.root[..], b"{", tag_for(slot), b"}", id, b":", part].concat()
    }

    /// In the slot of the key itself.
    pub fn beside(&self, part: &str) -> Bytes {
        self.part(self.home, part)
    }

    pub fn pattern(&self) -> Bytes {
        [&self.root[..], b"{*}", self.id.as_bytes(), b":*"].concat()
    }

    /// Slots at equal distances give each shard buckets in proportion to its range.
    fn slot(&self, layout: Layout, bucket: usize) -> u16 {
        ((usize::from(self.home) + bucket * SLOTS / layout.buckets) % SLOTS) as u16
    }

    pub fn bucket(&self, layout: Layout, bucket: usize) -> Bytes {
        match layout {
            Layout::PLAIN => self.key.clone(),
            _ => self.part(self.slot(layout, bucket), &format!("{}:{bucket}", layout.generation)),
        }
    }

    pub fn shelf(&self, layout: Layout, bucket: usize) -> Bytes {
        [&self.bucket(layout, bucket), SHELF.as_bytes()].concat()
    }

    /// The bucket, its shelf and its journal.
    pub fn bucket_keys(&self, layout: Layout, bucket: usize) -> [Bytes; 3] {
        let name = self.bucket(layout, bucket);
        ["", SHELF, ":journal"].map(|suffix| [&name, suffix.as_bytes()].concat())
    }

    /// Steps of the golden ratio cover the slots evenly, however many are taken.
    pub fn chunk(&self, number: u64, turn: u64) -> Bytes {
        let slot = (u64::from(self.home) + turn % SLOTS as u64 * 10_125) % SLOTS as u64;
        self.part(slot as u16, &format!("chunk:{number}:{turn}"))
    }

    /// The first turn from this one on whose chunk is in the slot of the key itself.
    pub fn turn_at_home(turn: u64) -> u64 {
        turn.next_multiple_of(SLOTS as u64)
    }

    /// FNV-1a from the key's own seed, finished as in SplitMix64.
    pub fn bucket_of(&self, layout: Layout, member: &[u8]) -> usize {
        let step = |hash: u64, byte: &u8| (hash ^ u64::from(*byte)).wrapping_mul(0x100_0000_01b3);
        let mut hash = member.iter().fold(self.seed, step);
        hash = (hash ^ hash >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        hash = (hash ^ hash >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
        ((hash ^ hash >> 31) % layout.buckets as u64) as usize
    }
}

#[cfg(test)]
mod tests {
    use cotenant_tenancy::{KeyLayout, Naming};

    use super::*;

    const LAYOUT: Layout = Layout { generation: 2, buckets: 64 };

    fn names(layout: KeyLayout) -> (Namespace, Names) {
        let namespace = Namespace::new(&"acme".parse().unwrap(), Naming::Transparent, layout);
        let names = Names::new(&namespace, namespace.database(3).store(b"cart").unwrap(), 7);
        (namespace, names)
    }

    #[test]
    fn parts_are_the_tenants_but_in_none_of_its_databases() {
        for layout in [KeyLayout::Plain, KeyLayout::Pinned, KeyLayout::Spread] {
            let (namespace, names) = names(layout);
            for part in [names.beside("manifest"), names.bucket(LAYOUT, 9), names.chunk(4, 1)] {
                assert!(part.starts_with(&namespace.roots()[1]));
                assert_eq!(namespace.locate(&part), None);
                assert!(layout != KeyLayout::Pinned || slot_of(&part) == namespace.home_slot());
            }
            let is_beside = slot_of(&names.beside("manifest")) == slot_of(&names.key);
            assert!(is_beside || layout == KeyLayout::Plain);
        }
    }

    #[test]
    fn a_part_keeps_the_end_of_its_name_in_every_placement() {
        let [plain, pinned, spread] =
            [KeyLayout::Plain, KeyLayout::Pinned, KeyLayout::Spread].map(|layout| {
                let (namespace, names) = names(layout);
                names.bucket(LAYOUT, 9).split_off(parts_prefix(&namespace).len())
            });
        assert!(plain == pinned && pinned == spread);
    }

    #[test]
    fn members_fall_evenly_on_the_shards() {
        let (_, names) = names(KeyLayout::Spread);
        let mut shards = [0; 3];
        for member in 0..60_000 {
            let bucket = names.bucket_of(LAYOUT, format!("user:{member}").as_bytes());
            shards[usize::from(slot_of(&names.bucket(LAYOUT, bucket))) * 3 / SLOTS] += 1;
        }
        assert!(shards.iter().all(|count| (19_200..21_000).contains(count)), "{shards:?}");
    }
}
