//! Where a tenant's keys and channels are stored.
//!
//! This is a stored format: key `k` of tenant `acme` is `tenant:acme:k` in database 0 and
//! `tenant:acme@3:k` in database 3. Channels use database 0's prefix.

use crate::TenantId;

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

/// The mapping between the names that a tenant sees and the stored ones, for one database.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Prefix {
    visible: Box<[u8]>,
    stored: Box<[u8]>,
}

impl Prefix {
    /// What the tenant's own names must start with: empty unless its naming is `prefixed`.
    #[inline]
    pub fn visible(&self) -> &[u8] {
        &self.visible
    }

    /// What stored names start with in its place. It has no glob characters.
    #[inline]
    pub fn stored(&self) -> &[u8] {
        &self.stored
    }

    /// The stored form of a name, or `None` if the tenant may not use it.
    pub fn store(&self, name: &[u8]) -> Option<Vec<u8>> {
        Some([&self.stored, name.strip_prefix(&*self.visible)?].concat())
    }

    /// The tenant's form of a stored name, or `None` if the name is not under this prefix.
    pub fn show(&self, stored: &[u8]) -> Option<Vec<u8>> {
        Some([&self.visible, stored.strip_prefix(&*self.stored)?].concat())
    }
}

#[derive(Debug)]
pub struct Namespace {
    databases: Vec<Prefix>,
}

impl Namespace {
    pub fn new(tenant: &TenantId, naming: Naming) -> Self {
        let stored = |database: u8| match database {
            0 => format!("tenant:{tenant}:").into_bytes(),
            _ => format!("tenant:{tenant}@{database}:").into_bytes(),
        };
        let prefix = |database| Prefix {
            visible: if naming == Naming::Prefixed { stored(0).into() } else { Box::default() },
            stored: stored(database).into(),
        };
        Self { databases: (0..DATABASES).map(prefix).collect() }
    }

    #[inline]
    pub fn database(&self, physical: u8) -> &Prefix {
        &self.databases[usize::from(physical)]
    }

    pub fn channels(&self) -> &Prefix {
        self.database(0)
    }

    /// Two prefixes that cover every database and nothing else.
    pub fn roots(&self) -> [Vec<u8>; 2] {
        [[self.stem(), b":"].concat(), [self.stem(), b"@"].concat()]
    }

    /// A glob that matches the keys of every database.
    pub fn all_keys_pattern(&self) -> Vec<u8> {
        [self.stem(), b"[:@]*"].concat()
    }

    /// The physical database of a stored key, and the name that the tenant knows it by.
    pub fn locate(&self, stored: &[u8]) -> Option<(u8, Vec<u8>)> {
        (0..DATABASES).find_map(|database| Some((database, self.database(database).show(stored)?)))
    }

    fn stem(&self) -> &[u8] {
        let prefix = self.database(0).stored();
        &prefix[..prefix.len() - 1]
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn namespace(id: &str, naming: Naming) -> Namespace {
        Namespace::new(&id.parse().unwrap(), naming)
    }

    #[test]
    fn the_stored_layout_is_fixed() {
        let bare = namespace("acme", Naming::Transparent);
        assert_eq!(bare.database(0).store(b"k").unwrap(), b"tenant:acme:k");
        assert_eq!(bare.database(3).store(b"k").unwrap(), b"tenant:acme@3:k");
        let prefixed = namespace("acme", Naming::Prefixed);
        assert_eq!(prefixed.database(3).store(b"tenant:acme:k").unwrap(), b"tenant:acme@3:k");
        assert_eq!(prefixed.database(0).store(b"tenant:acme2:k"), None);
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
