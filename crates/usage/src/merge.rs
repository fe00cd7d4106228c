//! One hour's usage, from the sheets of all gateways.
//!
//! Each request passes one gateway, so traffic is summed. Every gateway sees the same memory, so
//! each second of the hour is taken from one sheet only: the one that watched longest.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::ops::Range;

use crate::sheet::Row;
use crate::{Payer, Sheet, Traffic};

#[derive(Debug, Default, PartialEq)]
pub(crate) struct Used {
    pub tier: Option<String>,
    pub traffic: Traffic,
    pub byte_seconds: u64,
}

/// `sheets` may hold several copies of a sheet.
pub(crate) fn merge(mut sheets: Vec<Sheet>) -> BTreeMap<Payer, Used> {
    sheets.sort_by(|a, b| (&a.id, b.revision).cmp(&(&b.id, a.revision)));
    sheets.dedup_by(|older, newer| older.id == newer.id);
    let mut rows: BTreeMap<Payer, Vec<Row>> = BTreeMap::new();
    for (tenant, row) in sheets.into_iter().flat_map(|sheet| sheet.rows) {
        rows.entry(tenant).or_default().push(row);
    }
    rows.into_iter().map(|(tenant, rows)| (tenant, merge_rows(rows))).collect()
}

fn merge_rows(mut rows: Vec<Row>) -> Used {
    let latest = rows.iter().max_by_key(|row| row.watched.end);
    let mut used = Used { tier: latest.and_then(|row| row.tier.clone()), ..Used::default() };
    rows.sort_by_key(|row| Reverse(row.watched.len()));
    let mut covered: Vec<Range<u16>> = Vec::new();
    for Row { traffic, byte_seconds, watched, .. } in rows {
        used.traffic += traffic;
        // No earlier span is shorter, so none lies inside this one: what is left is in one piece.
        let mut left = watched.clone();
        for taken in &covered {
            if taken.contains(&left.start) {
                left.start = taken.end;
            } else if left.contains(&taken.start) {
                left.end = taken.start;
            }
        }
        if !left.is_empty() {
            let share = u128::from(byte_seconds) * left.len() as u128 / watched.len() as u128;
            used.byte_seconds = used.byte_seconds.saturating_add(share as u64);
            covered.push(watched);
            covered.sort_by_key(|span| span.start);
        }
    }
    used
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use rand::prelude::*;

    use super::*;
    use crate::{Hour, Reading, Recorder};

    const MEMORY: u64 = 1000;

    fn reading(requests: u64) -> [Reading; 1] {
        let traffic = Traffic { requests, ..Traffic::default() };
        [Reading { tenant: "a".parse().unwrap(), tier: None, traffic, memory_bytes: MEMORY }]
    }

    /// Requests and byte-seconds.
    fn totals(sheets: Vec<Sheet>) -> (u64, u64) {
        let mut hours: BTreeMap<Hour, Vec<Sheet>> = BTreeMap::new();
        sheets.into_iter().for_each(|sheet| hours.entry(sheet.id.hour).or_default().push(sheet));
        let used = hours.into_values().flat_map(|sheets| merge(sheets).into_values());
        used.fold((0, 0), |sum, used| (sum.0 + used.traffic.requests, sum.1 + used.byte_seconds))
    }

    #[test]
    fn however_gateways_overlap_each_request_and_each_second_counts_once() {
        for seed in 0..200 {
            let rng = &mut StdRng::seed_from_u64(seed);
            let (mut sheets, mut requests, mut seconds) = (Vec::new(), 0, BTreeSet::new());
            for _ in 0..rng.random_range(1..8) {
                let mut now = rng.random_range(0..5000);
                let mut recorder = Recorder::new(now);
                for _ in 0..rng.random_range(1..100) {
                    let (step, count) = (rng.random_range(0..=60), rng.random_range(0..9));
                    seconds.extend(now..now + step);
                    (now, requests) = (now + step, requests + count);
                    // Every revision is kept, as if stale copies turned up everywhere.
                    sheets.extend(recorder.record(now, &reading(count)));
                }
            }
            sheets.shuffle(rng);
            assert_eq!(totals(sheets), (requests, seconds.len() as u64 * MEMORY), "seed {seed}");
        }
    }

    #[test]
    fn a_clock_that_jumps_loses_no_request_and_invents_no_memory() {
        let mut recorder = Recorder::new(7200);
        let times = [7205, 100, 105, 7203, 7208, 999_999];
        let sheets = times.into_iter().flat_map(|now| recorder.record(now, &reading(1))).collect();
        assert_eq!(totals(sheets), (6, (8 + 5) * MEMORY));
    }
}
