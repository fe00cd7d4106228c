//! The job that splits a key, merges it, and clears up after it.
//!
//! The key's own manifest says where its members are, and keeps two jobs from harming each other.
//! The record says only what is wanted, and tells the gateways which names to look at.
//!
//! ```text
//! watching ─> routed ─(merged, called off, deleted or expired)─> erasing ─> over
//! ```
//!
//! Stored format 1: `Record`, in JSON.

mod run;
mod start;

use cotenant_split::Split;
pub use cotenant_split::{Goal, Kind, Phase, Progress, Shape};
use cotenant_tenancy::{Namespace, TenantId};
use serde::{Deserialize, Serialize};

use crate::{Error, Pace, Result};
pub use run::{Host, run, tend};
pub use start::{Options, Survey, survey};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Stage {
    /// Gateways note any use of the key that a split key could not serve.
    Watching,
    /// Gateways serve the name by its manifest.
    Routed,
    Erasing,
    /// It is kept for a while, for scans that began on the split key.
    Over,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Record {
    pub tenant: TenantId,
    /// The stored number, which SWAPDB leaves alone.
    pub database: u8,
    /// What follows the prefix in the key's stored name.
    pub name: Vec<u8>,
    pub id: u64,
    pub kind: Kind,
    pub shape: Shape,
    pub stage: Stage,
    pub goal: Goal,
    /// Nothing more will be done towards the goal.
    pub is_settled: bool,
    pub is_paused: bool,
    pub pace: Pace,
    pub watch_ms: u64,
    pub progress: Progress,
    /// What it is waiting for.
    pub obstacle: Option<String>,
    /// Why the goal that was asked for has been given up.
    pub failure: Option<String>,
    /// The gateway that runs the job.
    pub runner: Option<String>,
    /// Rises with each order, which makes the job start from what is stored.
    pub orders: u64,
    pub changed_at_ms: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Order {
    Split,
    Merge,
    /// Calls off a split or a merge that has not switched yet.
    Cancel,
    Pause,
    Resume,
}

impl Record {
    pub fn has_work(&self) -> bool {
        match self.stage {
            Stage::Watching | Stage::Routed => !self.is_settled && !self.is_paused,
            stage => stage == Stage::Erasing,
        }
    }

    pub fn is_live(&self) -> bool {
        matches!(self.stage, Stage::Watching | Stage::Routed)
    }

    pub fn split(&self, namespace: &Namespace) -> Split {
        let prefix = namespace.database(self.database % cotenant_tenancy::DATABASES);
        Split::new(namespace, [prefix.stored(), &self.name].concat(), self.kind, self.id)
    }

    pub fn obey(&mut self, order: Order, pace: Option<Pace>) -> Result<()> {
        let is_under_way = !self.is_settled && self.progress.phase != Phase::Freeing;
        let goal = match (order, self.goal) {
            _ if !self.is_live() => return Err(Error::Failed("the key is not split".into())),
            (Order::Split, _) => Goal::Split,
            (Order::Merge, _) => Goal::Whole,
            _ if !is_under_way => {
                return Err(Error::Failed("no split or merge of this key is under way".into()));
            }
            (Order::Cancel, Goal::Split) => Goal::Whole,
            (Order::Cancel, Goal::Whole) => Goal::Split,
            (_, goal) => goal,
        };
        if goal != self.goal {
            self.turn_to(goal, None);
        }
        self.is_paused = order == Order::Pause;
        self.pace = pace.unwrap_or(self.pace);
        Ok(())
    }

    fn turn_to(&mut self, goal: Goal, failure: Option<String>) {
        (self.goal, self.failure, self.is_settled) = (goal, failure, false);
        (self.progress, self.obstacle) = Default::default();
        self.orders += 1;
    }
}
