//! How far a tenant is from each limit, and what follows from that.

use cotenant_pools::PRESSURE;

/// The limit that a tenant has reached.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cause {
    Memory,
    Keys,
    /// A server that it shares nears its `maxmemory`.
    Pool,
}

/// From this part of a limit on, a tenant is measured key by key.
const NEAR: f64 = 0.7;
/// The rest of `maxmemory` is left for buffers and for writes in flight.
const CEILING: f64 = 0.95;
/// Under pressure, a tenant may hold this many times what is still free. So the largest stop
/// first, and each leaves room for smaller ones: the dynamic thresholds of network switches.
const TIMES_FREE: f64 = 8.0;
/// The part of `maxmemory` by which a tenant within its share may grow, whatever is free.
const QUIET: f64 = 0.001;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Margin {
    pub cause: Cause,
    /// In bytes, or keys.
    pub left: i64,
    /// What steps are fractions of.
    scale: u64,
    pub is_near: bool,
    /// How much a tenant that evicts should free now.
    pub surplus: u64,
    /// The one that is short of memory.
    pub shard: Option<usize>,
}

impl Margin {
    pub fn of_quota(cause: Cause, limit: u64, held: u64) -> Self {
        let left = (i128::from(limit) - i128::from(held)).clamp(i64::MIN.into(), i64::MAX.into());
        // Evicting starts a little early, so that writes seldom wait for it.
        let is_tight = held >= limit - limit / 32;
        let surplus = if is_tight { (held - (limit - limit / 16)).max(1) } else { 0 };
        let is_near = held as f64 >= limit as f64 * NEAR;
        Self { cause, left: left as i64, scale: limit, is_near, surplus, shard: None }
    }

    /// What may be charged before the next measurement. Other gateways give as much, and one
    /// may have given it a while ago.
    pub fn credit(&self) -> u64 {
        let left = self.left.max(0) as u64;
        // A run is charged at its end, so two workers can each take a whole credit.
        let most = if self.cause == Cause::Keys { left.div_ceil(2) } else { left };
        (left / 4).clamp(self.scale / 256, self.scale / 16).max(1).min(most)
    }

    pub fn is_overdrawn(&self) -> bool {
        self.left < -((self.scale / 32) as i64)
    }
}

/// A shared server that has a `maxmemory`.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Capacity {
    pub maxmemory: u64,
    pub used: u64,
}

/// One tenant on such a server.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Stake {
    pub held: u64,
    /// Since the server came under pressure.
    pub grown: u64,
    pub largest_key: u64,
    /// Its weight, as a part of all tenants' and of the greatest.
    pub share: f64,
    pub relative_weight: f64,
}

impl Capacity {
    pub fn is_under_pressure(self) -> bool {
        self.below(PRESSURE) <= 0.0
    }

    /// What one command can add without reaching `maxmemory`.
    pub fn spare(self) -> u64 {
        self.below(CEILING).max(self.maxmemory as f64 * 0.01) as u64
    }

    pub fn margin(self, shard: usize, stake: Stake) -> Margin {
        let left = self.room(stake).max(self.below(PRESSURE)) as i64;
        let more = |bytes: u64| (bytes as f64 / NEAR) as u64;
        let larger = Stake { held: more(stake.held), grown: more(stake.grown), ..stake };
        let is_near = (self.below(NEAR) <= 0.0 && self.room(larger) <= 0.0)
            || stake.largest_key > self.spare();
        let scale = self.maxmemory / 4;
        let surplus = if left <= 0 { left.unsigned_abs() + scale.min(stake.held) / 16 } else { 0 };
        Margin { cause: Cause::Pool, left, scale, is_near, surplus, shard: Some(shard) }
    }

    /// How much the tenant can add until it meets its threshold, which falls as it does so.
    fn room(self, stake: Stake) -> f64 {
        let (maxmemory, free) = (self.maxmemory as f64, self.below(CEILING));
        let until = |bytes: u64, times: f64| (times * free - bytes as f64) / (1.0 + times);
        // Within its share, only what it has added under pressure counts against it.
        let by_growth = until(stake.grown, TIMES_FREE).max(maxmemory * QUIET - stake.grown as f64);
        let within_share = maxmemory * CEILING * stake.share - stake.held as f64;
        until(stake.held, TIMES_FREE * stake.relative_weight).max(by_growth.min(within_share))
    }

    fn below(self, part: f64) -> f64 {
        self.maxmemory as f64 * part - self.used as f64
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const MAXMEMORY: u64 = 1_000_000;

    /// What each tenant may add, given what they hold and held when the pressure began.
    fn margins(weights: &[u64], held: &[u64], before: &[u64]) -> Vec<Margin> {
        let capacity = Capacity { maxmemory: MAXMEMORY, used: held.iter().sum() };
        let (all, most) = (weights.iter().sum::<u64>(), *weights.iter().max().unwrap());
        let stake = |at: usize| Stake {
            held: held[at],
            grown: held[at] - before[at],
            largest_key: 0,
            share: weights[at] as f64 / all as f64,
            relative_weight: weights[at] as f64 / most as f64,
        };
        (0..held.len()).map(|at| capacity.margin(0, stake(at))).collect()
    }

    #[test]
    fn tenants_count_as_full_largest_first_by_weight() {
        let full = |weights: &[u64], held: &[u64]| {
            margins(weights, held, held).iter().map(|margin| margin.left <= 0).collect::<Vec<_>>()
        };
        assert_eq!(full(&[1; 4], &[790_000, 0, 0, 0]), [false; 4]);
        assert_eq!(full(&[1; 4], &[550_000, 300_000, 40_000, 0]), [true, false, false, false]);
        assert_eq!(full(&[1; 4], &[550_000, 300_000, 80_000, 0]), [true, true, false, false]);
        assert_eq!(full(&[9, 1, 1, 1], &[550_000, 300_000, 0, 0]), [false, true, false, false]);
    }

    #[test]
    fn credit_shrinks_with_the_margin_and_never_exceeds_it() {
        let credit = |held| Margin::of_quota(Cause::Keys, 16_000, held).credit();
        assert_eq!([0, 14_000, 15_900, 15_999, 16_000].map(credit), [1000, 500, 50, 1, 0]);
        assert_eq!(Margin::of_quota(Cause::Keys, 3, 0).credit(), 1);
        assert_eq!(Margin::of_quota(Cause::Memory, 0, 0).credit(), 0);
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: proptest::test_runner::RngSeed::Fixed(1),
            ..ProptestConfig::default()
        })]

        #[test]
        fn floods_never_fill_a_server_or_stop_a_quiet_tenant_within_its_share(
            weights in prop::collection::vec(1..10_u64, 6),
            quiet in 0..100_u64,
            floods in prop::collection::vec(1..6_usize, 1..12),
        ) {
            let share = 950_000 * weights[0] / weights.iter().sum::<u64>();
            let mut held = vec![share * quiet / 100, 0, 0, 0, 0, 0];
            let mut before = held.clone();
            for flooder in floods {
                while let margin = margins(&weights, &held, &before)[flooder] && margin.left > 0 {
                    held[flooder] += margin.credit();
                    if held.iter().sum::<u64>() < 800_000 {
                        before = held.clone();
                    }
                }
                let margins = margins(&weights, &held, &before);
                prop_assert!(margins[0].left > 0);
                prop_assert!(margins[flooder].is_near || held[flooder] < 2000);
                prop_assert!(held.iter().sum::<u64>() < 960_000);
            }
        }
    }
}
