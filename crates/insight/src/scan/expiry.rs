//! When keys expire: a timeline, and the seconds in which too many do.

use foldhash::HashMap;

use super::bounded::Heaviest;
use super::families::{Family, FamilyId};
use crate::report::{ExpiryBin, Storm};

/// Bins are a second wide at first, and then this many share each doubling of the time to live.
const BINS_PER_DOUBLING: u64 = 128;
const MAX_TTL_SECS: u64 = (1 << 32) - 1;
const TIMELINE_ROWS: usize = 48;
const STORM_KEYS_PER_SECOND: u64 = 100;
const STORM_TIMES_USUAL: f64 = 10.0;
const MAX_STORMS: usize = 20;

fn bin_of(ttl_secs: u64) -> usize {
    let shift = (ttl_secs | BINS_PER_DOUBLING).ilog2() - BINS_PER_DOUBLING.ilog2();
    (u64::from(shift) * BINS_PER_DOUBLING + (ttl_secs >> shift)) as usize
}

fn start_of(bin: usize) -> u64 {
    let shift = (bin as u64 / BINS_PER_DOUBLING).saturating_sub(1);
    (bin as u64 - shift * BINS_PER_DOUBLING) << shift
}

/// Finds the majority of a sequence, if it has one (Boyer and Moore).
#[derive(Clone, Copy, Default)]
struct Vote<T> {
    leader: T,
    /// The leader was seen at least this often.
    lead: u32,
}

impl<T: PartialEq> Vote<T> {
    #[inline]
    fn cast(&mut self, choice: T) {
        if self.lead == 0 {
            self.leader = choice;
            self.lead = 1;
        } else {
            self.lead = self.lead.saturating_add_signed(if self.leader == choice { 1 } else { -1 });
        }
    }
}

#[derive(Clone, Copy, Default)]
struct Second {
    keys: u64,
    bytes: u64,
    family: Vote<FamilyId>,
    pattern: Vote<u64>,
}

pub struct Expiries {
    now_secs: i64,
    /// Keys and bytes.
    bins: Vec<(u64, u64)>,
    seconds: Heaviest<u32, Second>,
}

impl Expiries {
    pub fn new(now_ms: i64) -> Self {
        Self {
            now_secs: now_ms / 1000,
            bins: vec![(0, 0); bin_of(MAX_TTL_SECS) + 1],
            seconds: Heaviest::new(7000, |second| second.keys),
        }
    }

    #[inline]
    pub fn add(&mut self, at_ms: i64, bytes: u64, family: FamilyId) {
        let ttl = (at_ms / 1000 - self.now_secs).clamp(0, MAX_TTL_SECS as i64) as u64;
        let bin = &mut self.bins[bin_of(ttl)];
        *bin = (bin.0 + 1, bin.1 + bytes);
        // The two ends hold all that is overdue or absurdly far off, not single seconds.
        if (1..MAX_TTL_SECS).contains(&ttl)
            && let Some(second) = self.seconds.entry(ttl as u32, Second::default)
        {
            second.keys += 1;
            second.bytes += bytes;
            second.family.cast(family);
            second.pattern.cast(family.0);
        }
    }

    fn unix_ms(&self, ttl_secs: u64) -> i64 {
        (self.now_secs + ttl_secs as i64) * 1000
    }

    pub fn timeline(&self) -> Vec<ExpiryBin> {
        let used = |bin: &(u64, u64)| bin.0 > 0;
        let (Some(first), Some(last)) =
            (self.bins.iter().position(used), self.bins.iter().rposition(used))
        else {
            return Vec::new();
        };
        let width = (last + 1 - first).div_ceil(TIMELINE_ROWS);
        let row = |(index, bins): (usize, &[(u64, u64)])| ExpiryBin {
            from_ms: self.unix_ms(start_of(first + index * width)),
            to_ms: self.unix_ms(start_of(first + index * width + bins.len())),
            keys: bins.iter().map(|bin| bin.0).sum(),
            bytes: bins.iter().map(|bin| bin.1).sum(),
        };
        self.bins[first..=last].chunks(width).enumerate().map(row).collect()
    }

    /// Keys per second on the busier side of `bin`. A steady rate is no storm, however high.
    fn usual_rate(&self, bin: usize) -> f64 {
        const SIDE: usize = 8;
        let median = |bins: std::ops::Range<usize>| {
            let rate =
                |bin: usize| self.bins[bin].0 as f64 / (start_of(bin + 1) - start_of(bin)) as f64;
            let mut rates: Vec<f64> = bins.map(rate).collect();
            rates.sort_by(f64::total_cmp);
            rates.get(rates.len() / 2).copied().unwrap_or(0.0)
        };
        let after = bin + 1..self.bins.len().min(bin + 1 + SIDE);
        median(bin.saturating_sub(SIDE)..bin).max(median(after))
    }

    /// The largest first.
    pub fn storms(&self, families: &HashMap<FamilyId, Family>) -> Vec<Storm> {
        let is_storm = |(ttl, second): &(u64, &Second)| {
            second.keys >= STORM_KEYS_PER_SECOND
                && second.keys as f64 >= STORM_TIMES_USUAL * self.usual_rate(bin_of(*ttl))
        };
        let seconds = self.seconds.map.iter().map(|(&ttl, second)| (u64::from(ttl), second));
        let mut seconds: Vec<_> = seconds.filter(is_storm).collect();
        seconds.sort_by_key(|(ttl, _)| *ttl);
        let keys = |run: &[(u64, &Second)]| run.iter().map(|(_, second)| second.keys).sum::<u64>();
        let mut runs: Vec<_> = seconds.chunk_by(|a, b| b.0 - a.0 <= 2).collect();
        runs.sort_by_key(|run| std::cmp::Reverse(keys(run)));
        let storm = |run: &[(u64, &Second)]| {
            let peak = run.iter().map(|(_, second)| second).max_by_key(|second| second.keys);
            let peak = peak.expect("a run has a second");
            let leads = |lead: u32| u64::from(lead) * 2 > peak.keys;
            let family = families.get(&peak.family.leader).filter(|_| leads(peak.family.lead));
            let any_tenant = (families.iter())
                .find(|(id, _)| id.0 == peak.pattern.leader && leads(peak.pattern.lead))
                .map(|(_, family)| &family.pattern);
            Storm {
                at_ms: self.unix_ms(run[0].0),
                seconds: run[run.len() - 1].0 + 1 - run[0].0,
                keys: keys(run),
                bytes: run.iter().map(|(_, second)| second.bytes).sum(),
                tenant: family.and_then(|family| family.tenant.clone()),
                pattern: family.map(|family| &family.name).or(any_tenant).cloned(),
            }
        };
        runs.into_iter().take(MAX_STORMS).map(storm).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_time_lies_in_its_bin() {
        for ttl in (0..2000).chain([86_400, 2_592_001, MAX_TTL_SECS]) {
            assert!((start_of(bin_of(ttl))..start_of(bin_of(ttl) + 1)).contains(&ttl), "{ttl}");
        }
    }

    #[test]
    fn a_steady_rate_is_no_storm_but_a_spike_on_it_is() {
        for (start, span) in [(0, 5), (0, 600), (86_400, 9000)] {
            let mut expiries = Expiries::new(0);
            (0..span * 150).for_each(|i| expiries.add((start + i % span) * 1000, 1, (1, 1)));
            assert!(expiries.storms(&HashMap::default()).is_empty(), "{span}");
            (0..20_000).for_each(|_| expiries.add((start + 3) * 1000, 1, (1, 1)));
            let storms = expiries.storms(&HashMap::default());
            assert_eq!((storms.len(), storms[0].at_ms), (1, (start + 3) * 1000));
        }
    }
}
