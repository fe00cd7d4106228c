//! Keeping a job to a share of a server's time, in steps too short for a neighbour to notice.
//!
//! The time is estimated from the work. Measured, it would include the network's.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use tokio::time::{Instant, sleep_until};

const COMMAND_NANOS: u64 = 1000;
const BYTE_NANOS: u64 = 6;
const SCANNED_KEY_NANOS: u64 = 400;
/// Timers are no finer than this, so so much lateness may be made up for.
const SLACK: Duration = Duration::from_millis(1);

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
}

impl Pacer {
    pub fn new(pace: Pace) -> Self {
        Self { pace, ready_at: Instant::now() }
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
