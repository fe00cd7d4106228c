//! Where memory is heading: a straight line through earlier reports.

pub const DAY_MS: i64 = 86_400_000;
const SIX_MONTHS_DAYS: f64 = 182.5;
/// Over less time, the daily cycle passes for a trend.
const LEAST_SPAN_MS: i64 = DAY_MS;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Forecast {
    pub bytes_per_day: f64,
    /// From the last point. None if it never fills, or has no limit.
    pub days_until_full: Option<f64>,
    pub bytes_in_six_months: f64,
}

impl Forecast {
    /// Fits times in Unix milliseconds and sizes by least squares, and continues from the latest.
    /// None if they span less than a day.
    pub fn fit(points: &[(i64, u64)], capacity: Option<u64>) -> Option<Self> {
        let (&(first, _), &(last, latest)) = (points.iter().min()?, points.iter().max()?);
        if last.saturating_sub(first) < LEAST_SPAN_MS {
            return None;
        }
        let days = |at_ms: i64| at_ms.saturating_sub(first) as f64 / DAY_MS as f64;
        let mean_day = points.iter().map(|point| days(point.0)).sum::<f64>() / points.len() as f64;
        let (covariance, variance) = points.iter().fold((0.0, 0.0), |sums, &(at_ms, bytes)| {
            let offset = days(at_ms) - mean_day;
            (sums.0 + offset * (bytes as f64 - latest as f64), sums.1 + offset * offset)
        });
        let bytes_per_day = covariance / variance;
        let room = capacity.filter(|_| bytes_per_day > 0.0).map(|most| most.saturating_sub(latest));
        Some(Self {
            bytes_per_day,
            days_until_full: room.map(|room| room as f64 / bytes_per_day),
            bytes_in_six_months: (latest as f64 + SIX_MONTHS_DAYS * bytes_per_day).max(0.0),
        })
    }

    pub fn fills_within_six_months(&self) -> bool {
        self.days_until_full.is_some_and(|days| days <= SIX_MONTHS_DAYS)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_line_continues_from_the_latest_point() {
        let points = [(20 * DAY_MS, 3000), (0, 1000), (10 * DAY_MS, 2000)];
        let expected = Forecast {
            bytes_per_day: 100.0,
            days_until_full: Some(70.0),
            bytes_in_six_months: 21_250.0,
        };
        assert_eq!(Forecast::fit(&points, Some(10_000)), Some(expected));
        assert_eq!(Forecast::fit(&[(0, 9), (DAY_MS, 5)], Some(10)).unwrap().days_until_full, None);
        assert_eq!(Forecast::fit(&[(0, 1), (3_600_000, 5)], None), None);
    }
}
