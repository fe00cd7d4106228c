//! Where a tenant's keys and channels are stored.
//!
//! This is a stored format. Key `k` of tenant `acme` is stored as:
//!
//! | Layout | Database 0 | Database 3 |
//! |---|---|---|
//! | Plain | `tenant:acme:k` | `tenant:acme@3:k` |
//! | Pinned | `tenant:{acme}:k` | `tenant:{acme}@3:k` |
//! | Spread | `tenant:acme:d0tw:k` | `tenant:acme@3:aps1:k` |
//! | Bare | `k` | `k`, in the server's database 3 |
//!
//! Channels use database 0's prefix. Shard channel `c` of a pinned or spread tenant is the plain
//! channel `tenant:{acme}@shard:c` or `tenant:acme@shard:c`, so that no move of a slot ends it.

use crate::TenantId;
use crate::config::{Placement, Pool, Topology};
use crate::slots::{made_neutral, slot_of, tag_for};

/// Databases per tenant.
pub const DATABASES: u8 = 16;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Naming {
    /// The application uses bare names.
    #[default]
    Transparent,
    /// The application writes `tenant:<id>:` itself, and any other name is refused.
    Prefixed,
}

/// How a tenant's keys are arranged on its pool.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum KeyLayout {
    /// On one primary that it shares.
    Plain,
    /// In one slot of a cluster.
    Pinned,
    /// Over a cluster, each key in the slot that it has without its prefix.
    Spread,
    /// On an exclusive pool, as the tenant names them.
    Bare,
}

impl KeyLayout {
    pub fn on(pool: &Pool, placement: Placement) -> Self {
        match (&pool.topology, placement) {
            _ if pool.exclusive => Self::Bare,
            (Topology::Cluster(_), Placement::Pinned) => Self::Pinned,
            (Topology::Cluster(_), Placement::Spread) => Self::Spread,
            _ => Self::Plain,
        }
    }
}

/// The mapping between the names that a tenant sees and the stored ones, for one database.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Prefix {
    /// The visible prefix, the stored one, and a spare byte. So an empty prefix points at real
    /// memory: glibc's AVX-512 `memcmp` takes over 100 ns on the dangling pointer of an empty box.
    bytes: Box<[u8]>,
    visible_length: usize,
}

impl Prefix {
    fn new(visible: &[u8], stored: &[u8]) -> Self {
        Self { bytes: [visible, stored, &[0]].concat().into(), visible_length: visible.len() }
    }

    /// What the tenant's own names must start with: empty unless its naming is `prefixed`.
    #[inline]
    pub fn visible(&self) -> &[u8] {
        &self.bytes[..self.visible_length]
    }

    /// What stored names start with in its place. It has no glob characters.
    #[inline]
    pub fn stored(&self) -> &[u8] {
        &self.bytes[self.visible_length..self.bytes.len() - 1]
    }

    /// The stored form of a name, or `None` if the tenant may not use it.
    pub fn store(&self, name: &[u8]) -> Option<Vec<u8>> {
        Some([self.stored(), name.strip_prefix(self.visible())?].concat())
    }

    /// The tenant's form of a stored name, or `None` if the name is not under this prefix.
    pub fn show(&self, stored: &[u8]) -> Option<Vec<u8>> {
        Some([self.visible(), stored.strip_prefix(self.stored())?].concat())
    }
}

#[derive(Debug)]
pub struct Namespace {
    pub layout: KeyLayout,
    /// What all stored names start with.
    stem: Vec<u8>,
    databases: Vec<Prefix>,
    shard_channels: Option<Prefix>,
}

impl Namespace {
    pub fn new(tenant: &TenantId, naming: Naming, layout: KeyLayout) -> Self {
        let stem = match layout {
            KeyLayout::Pinned => format!("tenant:{{{tenant}}}"),
            _ => format!("tenant:{tenant}"),
        };
        let visible = match naming {
            Naming::Prefixed => format!("tenant:{tenant}:").into_bytes(),
            Naming::Transparent => Vec::new(),
        };
        let prefix = |database| {
            let number = if database == 0 { String::new() } else { format!("@{database}") };
            let plain = format!("{stem}{number}:").into_bytes();
            let stored = match layout {
                KeyLayout::Plain | KeyLayout::Pinned => plain,
                KeyLayout::Spread => made_neutral(&plain),
                KeyLayout::Bare => visible.clone(),
            };
            Prefix::new(&visible, &stored)
        };
        let last = if layout == KeyLayout::Bare { u8::MAX } else { DATABASES - 1 };
        let shard_channels = matches!(layout, KeyLayout::Pinned | KeyLayout::Spread)
            .then(|| Prefix::new(&visible, format!("{stem}@shard:").as_bytes()));
        let databases = (0..=last).map(prefix).collect();
        Self { layout, databases, shard_channels, stem: stem.into() }
    }

    /// Whether it is on an exclusive pool.
    #[inline]
    pub fn is_bare(&self) -> bool {
        self.layout == KeyLayout::Bare
    }

    /// On a cluster: the slot of all of a pinned tenant's keys, and of any tenant's keyless commands.
    pub fn home_slot(&self) -> u16 {
        slot_of(&self.stem)
    }

    /// A key in this slot that the tenant cannot name, so that it never exists. A node refuses a
    /// command that has it for as long as the slot is moving away.
    pub fn ghost(&self, slot: u16) -> Vec<u8> {
        [&self.stem[..], b"@ghost{", tag_for(slot), b"}"].concat()
    }

    #[inline]
    pub fn database(&self, physical: u8) -> &Prefix {
        &self.databases[usize::from(physical)]
    }

    pub fn channels(&self) -> &Prefix {
        self.database(0)
    }

    /// Where plain channels stand in for shard channels.
    pub fn shard_channels(&self) -> Option<&Prefix> {
        self.shard_channels.as_ref()
    }

    /// What the prefixes of all databases start with. So may those of other tenants.
    pub fn stem(&self) -> &[u8] {
        &self.stem
    }

    /// Two prefixes that cover every database and nothing else.
    pub fn roots(&self) -> [Vec<u8>; 2] {
        [b":", b"@"].map(|next| [&self.stem[..], next].concat())
    }

    /// A glob that matches the keys of every database.
    pub fn all_keys_pattern(&self) -> Vec<u8> {
        match self.layout {
            KeyLayout::Bare => b"*".into(),
            _ => [&self.stem[..], b"[:@]*"].concat(),
        }
    }

    /// The physical database of a stored key, and the name that the tenant knows it by.
    pub fn locate(&self, stored: &[u8]) -> Option<(u8, Vec<u8>)> {
        (0..DATABASES).find_map(|database| Some((database, self.database(database).show(stored)?)))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn namespace(id: &str, naming: Naming) -> Namespace {
        Namespace::new(&id.parse().unwrap(), naming, KeyLayout::Plain)
    }

    #[test]
    fn an_empty_prefix_does_not_dangle() {
        let bare = Namespace::new(&"acme".parse().unwrap(), Naming::Transparent, KeyLayout::Bare);
        for empty in [bare.channels().visible(), bare.channels().stored()] {
            assert!(empty.is_empty() && empty.as_ptr() != std::ptr::dangling());
        }
    }

    #[test]
    fn the_stored_layout_is_fixed() {
        let bare = namespace("acme", Naming::Transparent);
        assert_eq!(bare.database(0).store(b"k").unwrap(), b"tenant:acme:k");
        assert_eq!(bare.database(3).store(b"k").unwrap(), b"tenant:acme@3:k");
        let prefixed = namespace("acme", Naming::Prefixed);
        assert_eq!(prefixed.database(3).store(b"tenant:acme:k").unwrap(), b"tenant:acme@3:k");
        assert_eq!(prefixed.database(0).store(b"tenant:acme2:k"), None);

        let stored = |layout, database| {
            let namespace = Namespace::new(&"acme".parse().unwrap(), Naming::Transparent, layout);
            assert_eq!(slot_of(&namespace.ghost(namespace.home_slot())), namespace.home_slot());
            String::from_utf8(namespace.database(database).store(b"k").unwrap()).unwrap()
        };
        assert_eq!(stored(KeyLayout::Pinned, 0), "tenant:{acme}:k");
        assert_eq!(stored(KeyLayout::Pinned, 3), "tenant:{acme}@3:k");
        assert_eq!(stored(KeyLayout::Spread, 0), "tenant:acme:d0tw:k");
        assert_eq!(stored(KeyLayout::Spread, 3), "tenant:acme@3:aps1:k");
        assert_eq!(stored(KeyLayout::Bare, 3), "k");
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: proptest::test_runner::RngSeed::Fixed(1),
            ..ProptestConfig::default()
        })]

        #[test]
        fn a_stored_key_belongs_to_one_tenant_and_database(
            owner in "[a1]{1,3}", other in "[a1]{1,3}", database in 0..DATABASES, key in "[a1:@]{0,6}"
        ) {
            let stored = namespace(&owner, Naming::Transparent).database(database).store(key.as_bytes());
            let found = namespace(&other, Naming::Transparent).locate(&stored.unwrap());
            prop_assert_eq!(found, (owner == other).then(|| (database, key.into_bytes())));
        }
    }
}
