//! The samples that one worker has taken of one tenant since the last tick.

use std::collections::HashMap;

use super::Name;

/// The mean number of requests from one sample to the next lies between these.
pub const LEAST_GAP: u32 = 8;
const LONGEST_GAP: u32 = 4096;
/// The samples that a worker wants in a tick.
const WANTED: u32 = 1250;

/// The same for all tenants: one whose runs were cut shorter would seem to cost the server more.
pub fn gap_for(requests_of_worker: u64) -> u32 {
    (requests_of_worker / u64::from(WANTED)).clamp(LEAST_GAP.into(), LONGEST_GAP.into()) as u32
}

/// Estimates, apart from the counts of samples.
#[derive(Clone, Copy, Debug, Default)]
pub struct Load {
    pub samples: u32,
    pub requests: u64,
    pub writes: u64,
    /// Of requests and replies.
    pub bytes: u64,
    /// Of reads that can share a reply.
    pub read_samples: u32,
    pub reads: u64,
}

#[derive(Default)]
pub struct Window {
    pub samples: u32,
    pub requests: u64,
    pub keys: HashMap<Name, Load>,
    /// Whether the tenant is among its worker's active ones.
    pub is_listed: bool,
}

impl Window {
    /// The gap to go on with after a sample. It widens without waiting for the tick if traffic has
    /// jumped, which is what bounds the window's size.
    pub fn gap_after_sample(&self, gap: u32, samples_of_worker: u32) -> u32 {
        let has_too_many = self.samples > 3 * WANTED / 2 && self.samples.is_multiple_of(128);
        match has_too_many || samples_of_worker > 4 * WANTED {
            true => (gap * 2).min(LONGEST_GAP),
            false => gap,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_sudden_flood_leaves_few_samples() {
        let (mut window, mut gap) = (Window::default(), LEAST_GAP);
        while window.requests < 2_000_000 {
            (window.samples, window.requests) =
                (window.samples + 1, window.requests + u64::from(gap));
            gap = window.gap_after_sample(gap, window.samples);
        }
        assert!(window.samples < 3 * WANTED, "{}", window.samples);
        assert_eq!([gap_for(2_000_000), gap_for(0)], [1600, LEAST_GAP]);
    }
}
