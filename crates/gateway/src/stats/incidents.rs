//! The times that a tenant has met a limit, and when that is worth a line in the log.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use serde::Serialize;

/// Between two lines about one tenant and limit. Each line counts what the one before left out.
const QUIET: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Limit {
    Memory,
    PoolMemory,
    Keys,
    Ops,
    Bytes,
    Connections,
    /// Its share of a busy server.
    Share,
    Command,
    ValueSize,
    Elements,
    Collection,
    Login,
}

impl Limit {
    /// The setting's name, where there is one.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Memory => "max_memory",
            Self::PoolMemory => "pool_memory",
            Self::Keys => "max_keys",
            Self::Ops => "max_ops",
            Self::Bytes => "max_bandwidth",
            Self::Connections => "max_clients",
            Self::Share => "weight",
            Self::Command => "command",
            Self::ValueSize => "max_value",
            Self::Elements => "max_elements",
            Self::Collection => "max_collection",
            Self::Login => "login",
        }
    }
}

/// By the name of the limit.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Incidents {
    pub refusals: BTreeMap<&'static str, u64>,
    pub throttles: BTreeMap<&'static str, u64>,
    pub throttled_us: BTreeMap<&'static str, u64>,
}

impl std::ops::AddAssign for Incidents {
    fn add_assign(&mut self, more: Self) {
        for (ours, theirs) in [
            (&mut self.refusals, more.refusals),
            (&mut self.throttles, more.throttles),
            (&mut self.throttled_us, more.throttled_us),
        ] {
            theirs.into_iter().for_each(|(limit, count)| *ours.entry(limit).or_default() += count);
        }
    }
}

#[derive(Default)]
struct Tally {
    count: u64,
    logged: u64,
    logged_at: Option<Instant>,
}

impl Tally {
    /// Returns the count to log, if it is time to.
    fn add(&mut self, now: Instant) -> Option<u64> {
        self.count += 1;
        if self.logged_at.is_some_and(|at| now < at + QUIET) {
            return None;
        }
        self.logged_at = Some(now);
        Some(self.count - std::mem::replace(&mut self.logged, self.count))
    }
}

#[derive(Default)]
pub(super) struct Log {
    refusals: BTreeMap<Limit, Tally>,
    throttles: BTreeMap<Limit, (Tally, Duration)>,
}

impl Log {
    pub fn refuse(&mut self, limit: Limit) -> Option<u64> {
        self.refusals.entry(limit).or_default().add(Instant::now())
    }

    pub fn throttle(&mut self, limit: Limit, waited: Duration) -> Option<u64> {
        let (tally, total) = self.throttles.entry(limit).or_default();
        *total += waited;
        tally.add(Instant::now())
    }

    pub fn totals(&self) -> Incidents {
        let throttles = || self.throttles.iter().map(|(limit, waits)| (limit.as_str(), waits));
        Incidents {
            refusals: self.refusals.iter().map(|(limit, t)| (limit.as_str(), t.count)).collect(),
            throttles: throttles().map(|(limit, (tally, _))| (limit, tally.count)).collect(),
            throttled_us: throttles()
                .map(|(limit, (_, t))| (limit, t.as_micros() as u64))
                .collect(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flood_gets_one_line_at_once_and_then_one_for_each_quiet_period() {
        let (mut tally, start) = (Tally::default(), Instant::now());
        let lines = (0..=2000).filter_map(|n| tally.add(start + QUIET * n / 1000));
        assert_eq!(Vec::from_iter(lines), [1, 1000, 1000]);
    }
}
