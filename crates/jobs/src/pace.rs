//! Keeping a job to a share of a server's time, in steps too short for a neighbour to notice.
//!
//! The time is estimated from the work. A pacer that minds latency also takes what a call has lasted
//! beyond the quickest one, so it slows down when a server is busy, whoever has made it so.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use tokio::time::{Instant, sleep_until};

const COMMAND_NANOS: u64 = 1000;
const BYTE_NANOS: u64 = 6;
const SCANNED_KEY_NANOS: u64 = 400;
/// Timers are no finer than this, so so much lateness may be made up for.
const SLACK: Duration = Duration::from_millis(1);

/// After one slow call.
const LONGEST_REST: Duration = Duration::from_secs(1);

/// The percentage of a server's time that a job may take.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "u64")]
pub struct Pace(u8);

impl Default for Pace {
    fn default() -> Self {
        Self(10)
    }
}

impl TryFrom<u64> for Pace {
    type Error = &'static str;

    fn try_from(percent: u64) -> Result<Self, Self::Error> {
        match percent {
            1..=100 => Ok(Self(percent as u8)),
            _ => Err("the pace is a percentage from 1 to 100"),
        }
    }
}

impl Pace {
    pub const UNPACED: Self = Self(100);

    pub fn percent(self) -> u8 {
        self.0
    }

    pub fn doubled(self) -> Self {
        Self((self.0 * 2).min(100))
    }

    /// How many keys one call handles.
    pub fn keys(self) -> usize {
        if self == Self::UNPACED { 1000 } else { 32.max(3 * usize::from(self.0)) }
    }

    /// How many members of a collection one call handles.
    pub fn members(self) -> usize {
        4 * self.keys()
    }

    /// How many bytes of values one call handles.
    pub fn bytes(self) -> usize {
        2048 * self.keys()
    }

    /// How long some work takes at this pace.
    pub fn stretch(self, commands: u64, bytes: u64, scanned_keys: u64) -> Duration {
        let nanos =
            commands * COMMAND_NANOS + bytes * BYTE_NANOS + scanned_keys * SCANNED_KEY_NANOS;
        Duration::from_nanos(nanos.saturating_mul(100) / u64::from(self.0))
    }
}

pub(crate) struct Pacer {
    pub pace: Pace,
    ready_at: Instant,
    /// If it minds latency.
    quickest_call: Option<Duration>,
}

impl Pacer {
    pub fn new(pace: Pace) -> Self {
        Self { pace, ready_at: Instant::now(), quickest_call: None }
    }

    pub fn mind_latency(&mut self) {
        self.quickest_call = Some(Duration::MAX);
    }

    /// For a call that has just been answered.
    pub fn note_latency(&mut self, sent_at: Instant) {
        let now = Instant::now();
        self.ready_at = self.ready_at.max(now + self.rest_after(now - sent_at) - SLACK);
    }

    fn rest_after(&mut self, latency: Duration) -> Duration {
        let Some(quickest) = &mut self.quickest_call else { return Duration::ZERO };
        *quickest = latency.min(*quickest);
        let percent = u32::from(self.pace.0);
        ((latency - *quickest) * (100 - percent) / percent).min(LONGEST_REST)
    }

    pub fn charge(&mut self, commands: u32, bytes: usize, scanned_keys: usize) {
        if self.pace != Pace::UNPACED {
            let rest = self.pace.stretch(commands.into(), bytes as u64, scanned_keys as u64);
            self.ready_at = self.ready_at.max(Instant::now() - SLACK) + rest;
        }
    }

    pub async fn wait(&self) {
        if self.pace != Pace::UNPACED && self.ready_at > Instant::now() {
            sleep_until(self.ready_at).await;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_slow_server_lengthens_the_rest_and_a_distant_one_does_not() {
        let mut pacer = Pacer::new(Pace::default());
        pacer.mind_latency();
        let rests = [30, 30, 35, 5000].map(|it| pacer.rest_after(Duration::from_millis(it)));
        assert_eq!(rests.map(|rest| rest.as_millis()), [0, 0, 45, 1000]);
    }
}
