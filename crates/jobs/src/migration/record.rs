//! All that is kept of a tenant's moves: the checkpoint of the latest, and the copies left behind.
//!
//! This is a stored format: JSON, with the version in `format`, which is 1.

use std::time::Duration;

use cotenant_tenancy::KeyLayout;
use serde::{Deserialize, Serialize};

use super::{Place, Servers};
use crate::{Cursor, Pace, now_ms};

pub(super) const FORMAT: u32 = 1;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Record {
    pub format: u32,
    pub latest: Option<Move>,
    pub old_copies: Vec<OldCopy>,
    /// Those that will not be erased, for the reason in their `obstacle`. A new move forgets them.
    #[serde(default)]
    pub spared: Vec<OldCopy>,
}

impl Default for Record {
    fn default() -> Self {
        Self { format: FORMAT, latest: None, old_copies: Vec::new(), spared: Vec::new() }
    }
}

impl Record {
    pub fn under_way(&self) -> Option<&Move> {
        self.latest.as_ref().filter(|latest| !latest.phase.is_final())
    }

    /// The exclusive pools where it has an old copy, or that it is moving between.
    pub fn reserved_pools(&self) -> impl Iterator<Item = &str> {
        let places = self.old_copies.iter().map(|copy| &copy.place);
        // From the switch until the job's end is saved, nothing else keeps others off the source.
        let places =
            places.chain(self.under_way().into_iter().flat_map(|job| [&job.from, &job.to]));
        places.filter(|place| place.layout == KeyLayout::Bare).map(|place| place.pool.as_str())
    }

    /// Whether some gateway should `run` the tenant's job now.
    pub fn has_work(&self) -> bool {
        match self.under_way() {
            // A gateway may have died in it, and have left the tenant held or switched.
            Some(job) => !job.is_paused || job.is_aborting || job.phase == Phase::CuttingOver,
            None => self.old_copies.iter().any(OldCopy::is_due),
        }
    }
}

/// What a move has left on its source, or one that did not finish on its target.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct OldCopy {
    pub place: Place,
    #[serde(flatten)]
    pub servers: Servers,
    /// As the move did.
    #[serde(default)]
    pub ignores_clients: bool,
    pub left_at_ms: i64,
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
    /// As the job has last reached them. Each gateway must have the same.
    #[serde(default)]
    pub from_servers: Servers,
    #[serde(default)]
    pub to_servers: Servers,
    pub options: Options,
    pub phase: Phase,
    /// The operator has asked for that.
    pub is_aborting: bool,
    /// Nothing runs and nothing is journalled. It goes on as after a crash.
    #[serde(default)]
    pub is_paused: bool,
    /// Why it is not getting on, or has failed.
    pub obstacle: Option<String>,
    /// Why it will not cut over by itself. Only the operator's word clears them.
    #[serde(default)]
    pub objections: Vec<String>,
    pub progress: Progress,
    pub cursor: Cursor,
    pub started_at_ms: i64,
    pub ended_at_ms: Option<i64>,
}

impl Move {
    /// They are its obstacle, unless something else is in the way just now.
    pub(super) fn show_objections(&mut self) {
        if self.obstacle.is_none() && !self.objections.is_empty() && !self.phase.is_final() {
            self.obstacle = Some(self.objections.join("; "));
        }
    }

    /// Whether nothing more will happen without the operator.
    pub fn is_at_rest(&self) -> bool {
        let waits = self.phase == Phase::Waiting && self.options.stop_before_cutover;
        self.phase.is_final() || waits && !self.is_aborting
    }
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
    /// Keep the target up to date, but cut over only on the operator's word, which clears this.
    /// The job sets it when it finds a reason not to cut over.
    pub stop_before_cutover: bool,
    /// Erase what the target already holds in the tenant's place.
    pub replace: bool,
    /// Other clients of an exclusive source do not stop the cutover, unless they write its keys.
    pub ignore_clients: bool,
    /// How long the target's replicas may take to get the copy.
    pub replica_wait_ms: u64,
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
            ignore_clients: false,
            replica_wait_ms: 60_000,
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
    #[rustfmt::skip]
    pub const ALL: [Self; 10] = [
        Self::Checking, Self::Clearing, Self::Copying, Self::Verifying, Self::Mirroring,
        Self::Waiting, Self::CuttingOver, Self::Done, Self::Aborted, Self::Failed,
    ];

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
    /// Since when the source has been watched, without a gap, for clients that bypass the gateways.
    pub watched_since_ms: Option<i64>,
    pub has_mirrored: bool,
    pub mirrored_reads: u64,
    /// Keys for which the target's answer differed although they had not just changed.
    pub mirror_differences: u64,
    /// The first few of them.
    pub differing_keys: Vec<String>,
    pub cutover_attempts: u32,
    /// The longest that requests have waited.
    pub pause_ms: f64,
}
