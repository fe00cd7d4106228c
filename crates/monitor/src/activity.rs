//! What was done in some span of time, and the same as rates.

use cotenant_gateway::{Incidents, LATENCY_BOUNDS, Totals};
use serde::{Deserialize, Serialize};

const BUCKETS: usize = LATENCY_BOUNDS.len() + 1;

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Activity {
    pub requests: u64,
    pub errors: u64,
    pub bytes: u64,
    pub server_us: u64,
    pub throttled_us: u64,
    pub refusals: u64,
    pub latency: [u64; BUCKETS],
    /// At the end of the span, if it changed. Every gateway knows this by itself.
    #[serde(skip)]
    pub memory_bytes: Option<u64>,
}

impl Activity {
    /// Since the gateway started.
    pub fn of(totals: &Totals, incidents: &Incidents) -> Self {
        Self {
            requests: totals.commands,
            errors: totals.errors,
            bytes: totals.in_bytes + totals.out_bytes,
            server_us: totals.server_time_ns / 1000,
            throttled_us: incidents.throttled_us.values().sum(),
            refusals: incidents.refusals.values().sum(),
            latency: totals.latency,
            memory_bytes: None,
        }
    }

    fn combine(&self, other: &Self, by: fn(u64, u64) -> u64) -> Self {
        Self {
            requests: by(self.requests, other.requests),
            errors: by(self.errors, other.errors),
            bytes: by(self.bytes, other.bytes),
            server_us: by(self.server_us, other.server_us),
            throttled_us: by(self.throttled_us, other.throttled_us),
            refusals: by(self.refusals, other.refusals),
            latency: std::array::from_fn(|at| by(self.latency[at], other.latency[at])),
            memory_bytes: other.memory_bytes.or(self.memory_bytes),
        }
    }

    pub fn add(&mut self, later: &Self) {
        *self = self.combine(later, u64::saturating_add);
    }

    pub fn since(&self, earlier: &Self) -> Self {
        self.combine(earlier, u64::saturating_sub)
    }

    /// Its largest share of anything in `whole`.
    pub fn importance(&self, whole: &Self) -> f64 {
        let amounts = |it: &Self| {
            let memory = it.memory_bytes.unwrap_or(0);
            [it.requests, it.errors, it.bytes, it.server_us, it.throttled_us, memory]
        };
        let shares = amounts(self).into_iter().zip(amounts(whole));
        shares.map(|(part, all)| part as f64 / all.max(1) as f64).fold(0.0, f64::max)
    }

    /// Interpolated within its bucket, as by Prometheus. Beyond the last bound it is that bound.
    fn latency_us(&self, quantile: f64) -> Option<f64> {
        let mut rank = self.latency.iter().map(|count| *count as f64).sum::<f64>() * quantile;
        let mut lower = 0.0;
        for (count, upper) in self.latency.iter().zip(LATENCY_BOUNDS) {
            let (count, upper) = (*count as f64, upper as f64);
            if rank <= count {
                return (rank > 0.0).then(|| (lower + (upper - lower) * rank / count).round());
            }
            (rank, lower) = (rank - count, upper);
        }
        Some(lower)
    }

    pub fn rates(&self, seconds: f64) -> Rates {
        let rate = |amount: u64, unit: f64| {
            if seconds > 0.0 { (amount as f64 / unit / seconds * 1e6).round() / 1e6 } else { 0.0 }
        };
        Rates {
            requests_per_second: rate(self.requests, 1.0),
            errors_per_second: rate(self.errors, 1.0),
            bytes_per_second: rate(self.bytes, 1.0),
            refusals_per_second: rate(self.refusals, 1.0),
            server_time: rate(self.server_us, 1e6),
            throttled: rate(self.throttled_us, 1e6),
            p50_us: self.latency_us(0.5),
            p99_us: self.latency_us(0.99),
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Rates {
    pub requests_per_second: f64,
    pub errors_per_second: f64,
    pub bytes_per_second: f64,
    pub refusals_per_second: f64,
    /// Seconds on the servers in each second: 1 keeps one server busy.
    pub server_time: f64,
    /// Seconds of waiting for a limit in each second, summed over connections.
    pub throttled: f64,
    pub p50_us: Option<f64>,
    pub p99_us: Option<f64>,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_quantile_is_interpolated_within_its_bucket() {
        let mut activity = Activity::default();
        assert_eq!(activity.latency_us(0.5), None);
        (activity.latency[1], activity.latency[3], activity.latency[BUCKETS - 1]) = (50, 40, 10);
        let quantiles = [0.25, 0.5, 0.7, 0.99].map(|quantile| activity.latency_us(quantile));
        assert_eq!(quantiles, [175.0, 250.0, 750.0, 1e6].map(Some));
    }
}
