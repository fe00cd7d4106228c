//! How much to ask of a server at once, and how long to leave it alone afterwards.
//!
//! A server runs a pipeline without a break, so other clients wait for as long as a batch takes.
//! What a batch takes beyond the quickest round trip is our own work, or a queue of others'.
//! Either way the batches shrink and the rests grow.

use std::time::Duration;

const BATCH_TIME: Duration = Duration::from_millis(2);
const BATCH_KEYS: std::ops::RangeInclusive<usize> = 8..=500;
const LONGEST_REST: Duration = Duration::from_secs(2);

pub struct Pacer {
    /// The share of the server's time that the scan may take.
    duty: f64,
    quickest: Duration,
    keys: usize,
    owed: Duration,
}

impl Pacer {
    pub fn new(duty: f64, round_trip: Duration) -> Self {
        Self { duty, quickest: round_trip, keys: 2 * BATCH_KEYS.start(), owed: Duration::ZERO }
    }

    pub fn batch_keys(&self) -> usize {
        self.keys
    }

    /// Takes in the time of a round trip, and returns how long to rest now.
    pub fn rest_after(&mut self, elapsed: Duration) -> Duration {
        self.quickest = self.quickest.min(elapsed);
        let busy = elapsed - self.quickest;
        self.owed += busy.mul_f64(1.0 / self.duty - 1.0);
        // A sleep much shorter than a millisecond would overshoot.
        if self.owed < Duration::from_millis(1) {
            return Duration::ZERO;
        }
        std::mem::take(&mut self.owed).min(LONGEST_REST)
    }

    /// Takes in the time of a batch of keys, to size the next.
    pub fn resize_after(&mut self, elapsed: Duration) {
        let is_slow = elapsed.saturating_sub(self.quickest) > BATCH_TIME;
        let keys = if is_slow { self.keys / 2 } else { self.keys + 8 };
        self.keys = keys.clamp(*BATCH_KEYS.start(), *BATCH_KEYS.end());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The busy share and the last batch of a server that takes `per_key`, at some distance.
    fn simulate(distance: Duration, per_key: Duration) -> (f64, Duration) {
        let mut pacer = Pacer::new(0.25, distance);
        let [mut busy, mut total, mut work] = [Duration::ZERO; 3];
        for _ in 0..2000 {
            work = per_key * pacer.batch_keys() as u32;
            pacer.resize_after(distance + work);
            busy += work;
            total += work + pacer.rest_after(distance + work);
        }
        (busy.as_secs_f64() / total.as_secs_f64(), work)
    }

    #[test]
    fn the_scan_keeps_to_its_share_near_and_far_on_fast_and_slow_servers() {
        for distance in [50, 40_000].map(Duration::from_micros) {
            for per_key in [2, 10, 100].map(Duration::from_micros) {
                let (share, batch) = simulate(distance, per_key);
                assert!((share - 0.25).abs() < 0.01, "{share}");
                assert!((BATCH_TIME / 3..BATCH_TIME * 3 / 2).contains(&batch), "{batch:?}");
            }
        }
    }
}
