//! Which shards of a cluster do not answer, and whom that concerns.

use std::sync::Arc;

use cotenant_pools::Layout;
use cotenant_tenancy::KeyLayout;
use cotenant_tenancy::config::Endpoint;
use cotenant_tenancy::slots::slot_of;

use crate::Account;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Silence {
    /// It may only be busy. Writes to it wait, since it would run them all unmeasured.
    Late,
    /// Writes to it are not held back, and so fail as other requests do.
    Lost,
}

#[derive(Clone)]
pub(crate) struct Outage {
    layout: Arc<Layout>,
    /// By shard.
    silences: Vec<Option<Silence>>,
}

impl Outage {
    pub fn new(layout: Arc<Layout>, silence: impl Fn(&Endpoint) -> Option<Silence>) -> Self {
        Self { silences: layout.primaries().map(silence).collect(), layout }
    }

    pub fn is_any(&self) -> bool {
        self.silences.iter().any(Option::is_some)
    }

    pub fn is_any_lost(&self) -> bool {
        self.silences.contains(&Some(Silence::Lost))
    }

    pub fn differs_from(&self, other: &Self) -> bool {
        self.silences != other.silences
    }

    pub fn of_shard(&self, shard: usize) -> Option<Silence> {
        self.silences.get(shard).copied().flatten()
    }

    pub fn of_key(&self, key: &[u8]) -> Option<Silence> {
        self.of_shard(self.layout.owner(slot_of(key)))
    }

    pub fn primaries(&self) -> Vec<Endpoint> {
        let all = self.layout.primaries().zip(&self.silences);
        all.filter(|(_, silence)| silence.is_some()).map(|(at, _)| at.clone()).collect()
    }

    /// Whether a silent shard can hold keys of the tenant.
    pub fn concerns(&self, account: &Account) -> bool {
        match account.layout {
            KeyLayout::Pinned => self.cuts_off(account).is_some(),
            _ => self.is_any(),
        }
    }

    /// If none of the tenant's keys can be measured.
    pub fn cuts_off(&self, account: &Account) -> Option<Silence> {
        match account.layout {
            KeyLayout::Pinned => self.of_shard(self.layout.owner(account.home_slot)),
            _ if self.silences.contains(&None) => None,
            _ => together(self.silences.iter().copied()),
        }
    }

    /// What a write of these stored keys meets.
    pub fn of_write(&self, account: &Account, keys: &[Vec<u8>]) -> Option<Silence> {
        match keys {
            [] => self.cuts_off(account),
            _ => together(keys.iter().map(|key| self.of_key(key))),
        }
    }
}

/// A write that also reaches a shard that answers is held to the quota there.
fn together(mut silences: impl Iterator<Item = Option<Silence>> + Clone) -> Option<Silence> {
    match silences.clone().any(|silence| silence == Some(Silence::Late)) {
        true => Some(Silence::Late),
        false => silences.all(|silence| silence.is_some()).then_some(Silence::Lost),
    }
}
