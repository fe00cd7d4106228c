//! How far apart the lengths of two equal hashes can be.
//!
//! A hash's length includes a field that has expired until the server gets round to removing it.

use std::collections::BTreeMap;
use std::time::SystemTime;

use crate::generic::CLOCK_SKEW;

/// Later times are not kept, which bounds the memory.
const HORIZON_S: i64 = 24 * 3600;

/// The number of fields that have been seen to expire in each second.
#[derive(Default)]
pub(super) struct Expiring(BTreeMap<i64, usize>);

impl Expiring {
    pub fn note(&mut self, times_ms: impl Iterator<Item = i64>) {
        let horizon = now_s() + HORIZON_S;
        for second in times_ms.map(|time| time / 1000).filter(|second| *second < horizon) {
            *self.0.entry(second).or_default() += 1;
        }
    }

    /// No fewer than those that one side may still count and the other not.
    pub fn about_now(&self) -> usize {
        let (now, skew) = (now_s(), CLOCK_SKEW.as_secs() as i64);
        self.0.range(now - skew..=now + skew).map(|(_, fields)| fields).sum()
    }
}

fn now_s() -> i64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs() as i64
}
