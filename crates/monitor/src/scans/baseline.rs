//! The sizes that scans found, and what has grown since.

use std::collections::BTreeMap;

use cotenant_tenancy::TenantId;
use serde::{Deserialize, Serialize};

use crate::keys::{BigKey, Key};

/// Of each, in one scan.
pub const LISTED: usize = 100;
/// So many baselines span the time over which growth is measured.
const BASELINES: u64 = 4;
/// Less is no news, whatever share it is.
const LEAST_KEY_GROWTH: u64 = 1 << 20;
const LEAST_TENANT_GROWTH: u64 = 64 << 20;

/// The largest keys and tenants. Whatever is not listed was no larger than its floor.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Sizes {
    pub at_ms: u64,
    pub keys: Vec<BigKey>,
    pub key_floor_bytes: u64,
    pub tenants: BTreeMap<TenantId, u64>,
    pub tenant_floor_bytes: u64,
}

/// Of a key, or of a whole tenant.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Growth {
    pub tenant: TenantId,
    pub key: Option<Key>,
    pub since_ms: u64,
    /// The most that it can have had then.
    pub old_bytes: u64,
    pub new_bytes: u64,
}

impl Growth {
    /// 1 for twice the size. At most 100.
    pub fn ratio(&self) -> f64 {
        (self.new_bytes as f64 / self.old_bytes.max(1) as f64 - 1.0).min(100.0)
    }
}

impl Sizes {
    /// The largest increase first.
    pub fn growth_since(&self, old: &Self) -> Vec<Growth> {
        let growth = |tenant: &TenantId, key: Option<&Key>, old_bytes: u64, new_bytes| {
            let least = if key.is_some() { LEAST_KEY_GROWTH } else { LEAST_TENANT_GROWTH };
            let (tenant, key, since_ms) = (tenant.clone(), key.cloned(), old.at_ms);
            (new_bytes >= old_bytes.saturating_add(least)).then_some(Growth {
                tenant,
                key,
                since_ms,
                old_bytes,
                new_bytes,
            })
        };
        let keys = self.keys.iter().filter_map(|now| {
            let then = old.keys.iter().find(|then| then.name == now.name);
            let old_bytes = then.map_or(old.key_floor_bytes, |then| then.bytes);
            growth(&now.name.tenant, Some(&now.name), old_bytes, now.bytes)
        });
        let tenants = self.tenants.iter().filter_map(|(id, bytes)| {
            growth(id, None, old.tenants.get(id).copied().unwrap_or(old.tenant_floor_bytes), *bytes)
        });
        let mut all = Vec::from_iter(keys.chain(tenants));
        all.sort_by_key(|it| std::cmp::Reverse(it.new_bytes - it.old_bytes));
        all
    }
}

/// Oldest first.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Baselines(Vec<Sizes>);

impl Baselines {
    /// Compares with the newest baseline that is `span_ms` old, or else with the oldest. Only a
    /// scan that saw every key becomes a baseline.
    pub fn advance(&mut self, now: &Sizes, is_whole: bool, span_ms: u64) -> Vec<Growth> {
        let age = |sizes: &Sizes| now.at_ms.saturating_sub(sizes.at_ms);
        self.0.drain(..self.0.iter().rposition(|it| age(it) >= span_ms).unwrap_or(0));
        let growth = self.0.first().map(|old| now.growth_since(old)).unwrap_or_default();
        if is_whole && self.0.last().is_none_or(|last| age(last) >= span_ms / BASELINES) {
            self.0.push(now.clone());
        }
        growth
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sizes(at_ms: u64, name: &str, mib: u64) -> Sizes {
        let name = Key::new(&"acme".parse().unwrap(), 0, name.as_bytes());
        let key = BigKey { name, kind: None, elements: None, bytes: mib << 20, seen_ms: at_ms };
        Sizes { at_ms, keys: vec![key], key_floor_bytes: 2 << 20, ..Sizes::default() }
    }

    #[test]
    fn slow_growth_adds_up_over_the_span_and_then_ages_out() {
        let mut baselines = Baselines::default();
        let mut scan = |hour: u64| {
            let growth = baselines.advance(&sizes(hour, "k", 10 + hour.min(24)), true, 24);
            assert!(baselines.0.len() as u64 <= BASELINES + 1);
            growth.first().map(Growth::ratio)
        };
        let ratios = Vec::from_iter((0..60).map(&mut scan));
        assert_eq!([0, 10, 20, 48].map(|at| ratios[at]), [None, Some(1.0), Some(2.0), None]);
    }

    #[test]
    fn an_unlisted_key_grew_from_the_floor_and_a_partial_scan_is_no_baseline() {
        let mut baselines = Baselines::default();
        baselines.advance(&sizes(0, "a", 5), false, 24);
        assert_eq!(baselines.advance(&sizes(1, "a", 50), true, 24), []);
        assert_eq!(baselines.advance(&sizes(2, "b", 2), true, 24), []);
        assert_eq!(baselines.advance(&sizes(3, "b", 6), false, 24)[0].ratio(), 2.0);
    }
}
