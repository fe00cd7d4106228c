//! One rate, held by any number of gateways together. It has no clock and no sockets.
//!
//! Each gateway has a token bucket that fills smoothly, so there is no window and no edge. Now and
//! then gateways tell each other what they have used and what they want. Each then fills its
//! bucket at its fair share of the limit, and slower for a while if together they went over.

use std::time::{Duration, Instant};

/// Seconds in which the gateways make up for having gone over.
const REPAYMENT: f64 = 0.4;
/// Seconds' worth by which a report may be late without that looking like unused allowance.
const LATE_REPORTS: f64 = 0.5;

pub struct Rate {
    /// Per second, for all gateways, and for this one.
    limit: f64,
    pace: f64,
    burst_seconds: f64,
    /// Negative after more was taken than was there.
    level: f64,
    filled_at: Instant,
    /// Since the last report.
    used: f64,
    fell_short: bool,
    /// What all gateways have used beyond the limit.
    excess: f64,
}

/// What one gateway tells the others.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Report {
    /// Since its last report.
    pub used: f64,
    /// Per second; infinite if it had to hold requests back.
    pub wanted: f64,
}

impl Rate {
    pub fn new(limit: f64, burst: Duration, now: Instant) -> Self {
        let burst_seconds = burst.as_secs_f64();
        let level = limit * burst_seconds;
        let (used, fell_short, excess) = (0.0, false, -level);
        Self { limit, pace: limit, burst_seconds, level, filled_at: now, used, fell_short, excess }
    }

    /// Keeps what is owed, so that a reload gives nothing away.
    pub fn change(&mut self, limit: f64, burst: Duration, now: Instant) {
        self.available(now);
        self.pace *= limit / self.limit;
        (self.limit, self.burst_seconds) = (limit, burst.as_secs_f64());
    }

    /// While this is above zero a request may go, whatever its size.
    #[inline]
    pub fn available(&mut self, now: Instant) -> f64 {
        // Workers' clocks are a turn apart.
        let now = now.max(self.filled_at);
        let elapsed = now - std::mem::replace(&mut self.filled_at, now);
        self.level =
            (self.level + self.pace * elapsed.as_secs_f64()).min(self.pace * self.burst_seconds);
        self.fell_short |= self.level <= 0.0;
        self.level
    }

    /// A negative amount gives back.
    #[inline]
    pub fn take(&mut self, amount: f64) {
        self.level -= amount;
        self.used += amount;
    }

    /// Until something is available, from when that was last asked.
    pub fn wait(&self) -> Duration {
        Duration::from_secs_f64((-self.level / self.pace).clamp(0.0, 3600.0))
    }

    /// Ends a period of this length, and takes its share beside what the others last wanted.
    pub fn report(&mut self, period: Duration, others: &mut [f64], now: Instant) -> Report {
        self.available(now);
        let (seconds, used) = (period.as_secs_f64(), std::mem::take(&mut self.used));
        let fell_short = std::mem::take(&mut self.fell_short);
        let is_strained = fell_short || others.contains(&f64::INFINITY);
        let credit = self.burst_seconds + if is_strained { LATE_REPORTS } else { 0.0 };
        let most = if others.is_empty() { 0.0 } else { self.limit };
        self.excess = (self.excess + used - self.limit * seconds).clamp(-self.limit * credit, most);
        let brake = (1.0 - self.excess / (self.limit * REPAYMENT)).clamp(0.25, 1.0);
        self.pace = fair_share(self.limit, others) * brake;
        Report { used, wanted: if fell_short { f64::INFINITY } else { (used / seconds).max(0.0) } }
    }

    pub fn hear(&mut self, report: Report) {
        self.excess += report.used;
    }

    /// Forgets a time in which nobody reported, as nobody else was there to hear.
    pub fn start_afresh(&mut self) {
        (self.pace, self.used, self.excess) = (self.limit, 0.0, -self.limit * self.burst_seconds);
    }
}

/// What is left for a gateway that wants all it can get, when no other gets more than it does.
fn fair_share(limit: f64, others: &mut [f64]) -> f64 {
    others.sort_by(f64::total_cmp);
    let (mut left, mut sharers) = (limit, others.len() as f64 + 1.0);
    for wanted in others {
        if *wanted >= left / sharers {
            break;
        }
        (left, sharers) = (left - *wanted, sharers - 1.0);
    }
    left / sharers
}

#[cfg(test)]
mod tests {
    use rand::prelude::*;

    use super::*;

    const BURST: Duration = Duration::from_millis(100);

    /// What each gateway lets through in each millisecond, given what its clients offer then.
    fn simulate(
        seed: u64,
        limit: f64,
        gateways: usize,
        offered: impl Fn(usize, usize) -> u32,
    ) -> Vec<Vec<u32>> {
        let (rng, start) = (&mut StdRng::seed_from_u64(seed), Instant::now());
        let mut rates: Vec<_> = (0..gateways).map(|_| Rate::new(limit, BURST, start)).collect();
        let mut wanted = vec![0.0; gateways];
        let mut reports: Vec<_> = (0..gateways).map(|_| (0, rng.random_range(1..50))).collect();
        let mut passed = vec![vec![0; 10_000]; gateways];
        for (ms, at) in (0..10_000).flat_map(|ms| (0..gateways).map(move |at| (ms, at))) {
            let now = start + Duration::from_millis(ms as u64);
            while passed[at][ms] < offered(at, ms) && rates[at].available(now) > 0.0 {
                rates[at].take(1.0);
                passed[at][ms] += 1;
            }
            let (last, next) = reports[at];
            if ms == next {
                let mut others = wanted.clone();
                others.remove(at);
                let period = Duration::from_millis((ms - last) as u64);
                let report = rates[at].report(period, &mut others, now);
                (0..gateways).filter(|other| *other != at).for_each(|to| rates[to].hear(report));
                let lateness = if rng.random_bool(0.05) { rng.random_range(0..200) } else { 0 };
                (wanted[at], reports[at]) = (report.wanted, (ms, ms + 50 + lateness));
            }
        }
        passed
    }

    fn per_second(passed: &[Vec<u32>], during: std::ops::Range<usize>) -> f64 {
        let total: u32 = passed.iter().flat_map(|gateway| &gateway[during.clone()]).sum();
        f64::from(total) * 1000.0 / during.len() as f64
    }

    #[test]
    fn no_second_lets_much_more_than_the_rate_through() {
        for seed in 0..10 {
            let pause = 100 + 190 * seed as usize;
            let passed = simulate(seed, 1000.0, 1, |_, ms| (ms / pause % 2 * 5000) as u32);
            let busiest = (0..9000).step_by(10).map(|ms| per_second(&passed, ms..ms + 1000));
            assert!(busiest.fold(0.0, f64::max) <= 1101.0, "seed {seed}");
        }
    }

    #[test]
    fn busy_gateways_hold_the_rate_together_and_share_it() {
        for seed in 0..24 {
            let (limit, gateways) = ([50.0, 1000.0, 20_000.0][seed % 3], 2 + seed % 4);
            let passed =
                simulate(seed as u64, limit, gateways, |_, ms| 100 * u32::from(ms >= 2000));
            let total = per_second(&passed, 2000..7000);
            assert!((total / limit - 1.0).abs() < 0.05, "seed {seed}: {total}");
            let first = per_second(&passed[..1], 3000..10_000) * gateways as f64;
            assert!((first / limit - 1.0).abs() < 0.1, "seed {seed}: {first}");
        }
    }

    #[test]
    fn a_light_gateway_is_not_held_back_and_a_busy_one_gets_the_rest() {
        for seed in 0..10 {
            let passed = simulate(seed, 1000.0, 2, |at, ms| [100, u32::from(ms % 10 == 0)][at]);
            assert_eq!(per_second(&passed[1..], 1000..10_000), 100.0, "seed {seed}");
            assert!((per_second(&passed, 1000..10_000) - 1000.0).abs() < 20.0, "seed {seed}");
        }
    }

    #[test]
    fn hopping_between_gateways_gains_nothing() {
        for (seed, stay) in [20, 50, 100, 300, 1000].into_iter().enumerate() {
            let offered = |at, ms| 100 * u32::from(ms / stay % 3 == at);
            let total = per_second(&simulate(seed as u64, 1000.0, 3, offered), 0..10_000);
            assert!(total < 1050.0, "{total} when staying for {stay} ms");
        }
    }
}
