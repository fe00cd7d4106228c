//! All that is kept of a tenant's moves: the checkpoint of the latest, and the copies left behind.
//!
//! This is a stored format: JSON, with the version in `format`, which is 1.

use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};

use super::Place;
use crate::{Cursor, Pace};

pub(super) const FORMAT: u32 = 1;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Record {
    pub format: u32,
    pub latest: Option<Move>,
    pub old_copies: Vec<OldCopy>,
}

impl Default for Record {
    fn default() -> Self {
        Self { format: FORMAT, latest: None, old_copies: Vec::new() }
    }
}

impl Record {
    pub fn under_way(&self) -> Option<&Move> {
        self.latest.as_ref().filter(|latest| !latest.phase.is_final())
    }

    /// Whether some gateway should `run` the tenant's job now.
    pub fn has_work(&self) -> bool {
        self.under_way().is_some() || self.old_copies.iter().any(OldCopy::is_due)
    }
}

/// What a move has left on its source, or one that did not finish on its target.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct OldCopy {
    pub place: Place,
    pub purge_at_ms: i64,
    /// Why the last attempt to purge it failed.
    pub obstacle: Option<String>,
}

impl OldCopy {
    pub fn is_due(&self) -> bool {
        self.purge_at_ms <= now_ms()
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Move {
    /// Counts the tenant's moves.
    pub number: u64,
    pub from: Place,
    pub to: Place,
    pub options: Options,
    pub phase: Phase,
    /// The operator's word, until the job has acted on it.
    pub order: Option<Order>,
    /// Why it is not getting on, or has failed.
    pub obstacle: Option<String>,
    pub progress: Progress,
    pub cursor: Cursor,
    pub started_at_ms: i64,
    pub ended_at_ms: Option<i64>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Options {
    pub pace: Pace,
    /// The longest that requests may wait at the cutover.
    pub max_pause_ms: u64,
    /// How long the old copy is kept.
    pub grace_ms: u64,
    /// How long reads are mirrored before the cutover.
    pub mirror_ms: u64,
    /// Keep the target up to date, but cut over only on the operator's word.
    pub stop_before_cutover: bool,
    /// Erase what the target already holds in the tenant's place.
    pub replace: bool,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            pace: Pace::default(),
            max_pause_ms: 500,
            grace_ms: 24 * 3600 * 1000,
            mirror_ms: 0,
            stop_before_cutover: false,
            replace: false,
        }
    }
}

impl Options {
    pub fn max_pause(&self) -> Duration {
        Duration::from_millis(self.max_pause_ms)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Phase {
    Checking,
    Clearing,
    Copying,
    Verifying,
    Mirroring,
    /// For the operator's word. The target is kept up to date.
    Waiting,
    CuttingOver,
    Done,
    Aborted,
    Failed,
}

impl Phase {
    pub fn is_final(self) -> bool {
        self >= Self::Done
    }

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Checking => "checking",
            Self::Clearing => "clearing",
            Self::Copying => "copying",
            Self::Verifying => "verifying",
            Self::Mirroring => "mirroring",
            Self::Waiting => "waiting",
            Self::CuttingOver => "cutting over",
            Self::Done => "done",
            Self::Aborted => "aborted",
            Self::Failed => "failed",
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Order {
    CutOver,
    Abort,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Progress {
    /// The preflight's estimate.
    pub keys: u64,
    pub copied_keys: u64,
    pub copied_bytes: u64,
    /// In the latest pass.
    pub verified_keys: u64,
    /// Keys that differed although no write to them was known.
    pub repaired_keys: u64,
    /// How often a changed key has been brought up to date.
    pub caught_up_keys: u64,
    /// Changed keys that are waiting for that.
    pub backlog_keys: u64,
    pub mirrored_reads: u64,
    /// Keys for which the target's answer differed although they had not just changed.
    pub mirror_differences: u64,
    /// The first few of them.
    pub differing_keys: Vec<String>,
    pub cutover_attempts: u32,
    /// The longest that requests have waited.
    pub pause_ms: f64,
}

pub(crate) fn now_ms() -> i64 {
    SystemTime::UNIX_EPOCH.elapsed().map_or(0, |since| since.as_millis() as i64)
}
