//! Counters that one worker writes and any thread reads.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use serde::Serialize;

/// The upper bounds of the latency buckets, in microseconds. A last bucket takes the rest.
pub const LATENCY_BOUNDS: [u64; 12] =
    [100, 250, 500, 1000, 2500, 5000, 10_000, 25_000, 50_000, 100_000, 250_000, 1_000_000];
const BUCKETS: usize = LATENCY_BOUNDS.len() + 1;

/// With one writer it needs no locked instruction, and costs what a `Cell` does.
#[derive(Default)]
pub struct Count(AtomicU64);

impl Count {
    #[inline(always)]
    pub fn add(&self, more: u64) {
        self.0.store(self.get().wrapping_add(more), Relaxed);
    }

    #[inline(always)]
    fn get(&self) -> u64 {
        self.0.load(Relaxed)
    }
}

macro_rules! counters {
    ($($(#[$comment:meta])* $name:ident),+ $(,)?) => {
        /// On cache lines of its own, since other workers write theirs.
        #[derive(Default)]
        #[repr(align(64))]
        pub struct Counts {
            $(pub $name: Count,)+
            latency: [Count; BUCKETS],
        }

        #[derive(Clone, Copy, Debug, Default, Serialize)]
        pub struct Totals {
            $($(#[$comment])* pub $name: u64,)+
            /// How many requests fell in each bucket.
            #[serde(skip)]
            pub latency: [u64; BUCKETS],
        }

        impl Counts {
            pub(super) fn add_to(&self, totals: Totals) -> Totals {
                Totals {
                    $($name: totals.$name.wrapping_add(self.$name.get()),)+
                    latency: std::array::from_fn(|at| totals.latency[at] + self.latency[at].get()),
                }
            }
        }

        impl std::ops::Add for Totals {
            type Output = Self;

            fn add(self, other: Self) -> Self {
                Self {
                    $($name: self.$name.wrapping_add(other.$name),)+
                    latency: std::array::from_fn(|at| self.latency[at] + other.latency[at]),
                }
            }
        }
    };
}

counters! {
    /// Logins.
    connections,
    commands,
    /// Error replies.
    errors,
    in_bytes,
    out_bytes,
    hits,
    misses,
    /// Reads that shared another's request to the server, and those that the near cache answered.
    coalesced_reads,
    cached_reads,
    /// By how much the values that were written had shrunk.
    compression_saved_bytes,
    /// An estimate.
    server_time_ns,
    /// The sum over all requests in the histogram.
    latency_us,
}

impl Counts {
    #[inline]
    pub(super) fn observe_latency(&self, micros: u64, requests: u64) {
        let bucket = LATENCY_BOUNDS.iter().take_while(|bound| micros > **bound).count();
        self.latency[bucket].add(requests);
        self.latency_us.add(micros * requests);
    }
}

impl Totals {
    /// The bound, in microseconds, of the bucket that holds this quantile. `None` without
    /// requests, and beyond the last bound.
    pub fn latency_within(&self, quantile: f64) -> Option<u64> {
        let rank = (self.latency.iter().sum::<u64>() as f64 * quantile).ceil().max(1.0) as u64;
        let mut so_far = 0;
        let bucket = self.latency.iter().position(|count| {
            so_far += count;
            so_far >= rank
        });
        LATENCY_BOUNDS.get(bucket?).copied()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bucket_includes_its_bound() {
        let counts = Counts::default();
        let within = |quantile| counts.add_to(Totals::default()).latency_within(quantile);
        assert_eq!(within(0.5), None);
        counts.observe_latency(100, 98);
        counts.observe_latency(101, 1);
        counts.observe_latency(1_000_001, 1);
        assert_eq!([0.98, 0.99, 1.0].map(within), [Some(100), Some(250), None]);
    }
}
