//! What every job has, whatever its work: a state, a pace, progress, and a history.
//!
//! ```text
//! running <─> paused
//!    ├───────────┴─> cancelling ─> cancelled, or failed if an error began it
//!    └─> done, failed
//! ```
//!
//! Each kind of work keeps its place in the data itself, so any gateway can carry a job on from its
//! record. Stored format 1: `Job`, in JSON.

mod request;
mod status;

use cotenant_tenancy::TenantId;
use serde::{Deserialize, Serialize};

use crate::keys::Purge;
use crate::keys::split::KeyName;
use crate::{Error, Pace, Result, now_ms};
pub use request::{Kind, Request};
pub use status::Status;

const FORMAT: u32 = 1;
/// Beyond these, a history loses its middle.
const MOST_EVENTS: usize = 50;
/// The phase after a switch, which cannot be called off.
pub(crate) const FREEING: &str = "freeing";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Job {
    format: u32,
    pub id: String,
    pub tenant: TenantId,
    pub work: Work,
    /// About how much the tenant holds twice while the job runs.
    #[serde(default)]
    pub copy_bytes: u64,
    pub state: State,
    pub pace: Pace,
    pub progress: Progress,
    /// Why it has been given up.
    pub failure: Option<String>,
    /// What it is waiting for.
    pub obstacle: Option<String>,
    /// The gateway that runs it, or last did.
    pub runner: Option<String>,
    /// The first is its start.
    pub history: Vec<Event>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Work {
    Split {
        key: KeyName,
        /// How long traffic is watched for uses that would stop working.
        watch_ms: u64,
        /// Before the job began, so calling it off leaves the key split.
        #[serde(default)]
        was_split: bool,
    },
    Merge {
        key: KeyName,
        /// A move waits for it. Other jobs wait for the move.
        is_for_move: bool,
    },
    /// Its database is the stored one.
    Purge(Purge),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum State {
    Running,
    Paused,
    /// Only a move waits, for the operator's word.
    Waiting,
    /// What has been begun is being undone.
    Cancelling,
    Done,
    Cancelled,
    Failed,
}

impl State {
    pub fn is_final(self) -> bool {
        matches!(self, Self::Done | Self::Cancelled | Self::Failed)
    }

    pub fn has_work(self) -> bool {
        matches!(self, Self::Running | Self::Cancelling)
    }

    pub fn name(self) -> &'static str {
        ["running", "paused", "waiting", "cancelling", "done", "cancelled", "failed"][self as usize]
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Progress {
    pub phase: String,
    pub done: u64,
    pub total: Option<u64>,
    /// The first names that a dry run has found.
    pub examples: Vec<String>,
}

impl Progress {
    pub fn at(phase: &str) -> Self {
        Self { phase: phase.into(), ..Self::default() }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Event {
    pub at_ms: i64,
    pub event: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Order {
    Pause,
    Resume,
    Cancel,
}

/// How a turn at a job's work has ended.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Ending {
    /// An order has come in, or another gateway has taken over.
    Interrupted,
    /// What was first asked for has been done, even if it has been called off since.
    Done,
    /// Nothing is left of it.
    Undone,
}

/// One gateway's turn at a job.
pub trait Turn: Send + Sync {
    /// `None` once the work must stop.
    fn pace(&self) -> Option<Pace>;

    /// A new phase is stored before this returns, and other progress now and then.
    fn report(&self, progress: Progress) -> impl Future<Output = ()> + Send;
}

impl Job {
    /// `id` is random.
    pub fn new(id: u64, tenant: TenantId, work: Work, pace: Pace) -> Self {
        let mut job = Self {
            format: FORMAT,
            id: format!("{id:016x}"),
            tenant,
            work,
            copy_bytes: 0,
            state: State::Running,
            pace,
            progress: Progress::at("queued"),
            failure: None,
            obstacle: None,
            runner: None,
            history: Vec::new(),
        };
        job.note("started");
        job
    }

    /// A later version's job is left to gateways of that version.
    pub fn is_understood(&self) -> bool {
        self.format == FORMAT
    }

    pub fn split_key(&self) -> Option<&KeyName> {
        match &self.work {
            Work::Split { key, .. } | Work::Merge { key, .. } => Some(key),
            Work::Purge(_) => None,
        }
    }

    pub fn changed_at_ms(&self) -> i64 {
        self.history.last().map_or(0, |event| event.at_ms)
    }

    pub fn note(&mut self, event: impl Into<String>) {
        if self.history.len() >= MOST_EVENTS {
            self.history.remove(MOST_EVENTS / 2);
        }
        self.history.push(Event { at_ms: now_ms(), event: event.into() });
    }

    /// Those that it takes now.
    pub fn orders(&self) -> Vec<Order> {
        let first = match self.state {
            State::Running => Order::Pause,
            State::Paused => Order::Resume,
            _ => return Vec::new(),
        };
        let is_past_undoing = self.progress.phase == FREEING;
        [first].into_iter().chain((!is_past_undoing).then_some(Order::Cancel)).collect()
    }

    /// An order that has been followed already changes only the pace.
    pub fn obey(&mut self, order: Order, pace: Option<Pace>) -> Result<()> {
        let (state, event) = match order {
            Order::Pause => (State::Paused, "paused"),
            Order::Resume => (State::Running, "resumed"),
            Order::Cancel => (State::Cancelling, "asked to cancel"),
        };
        if state != self.state {
            if !self.orders().contains(&order) {
                return Err(Error::Failed(match self.state {
                    State::Running | State::Paused => {
                        "the key has been switched already, so this cannot be cancelled".into()
                    }
                    state => format!("the job is {}", state.name()),
                }));
            }
            (self.state, self.obstacle) = (state, None);
            self.note(event);
        }
        if let Some(pace) = pace.filter(|pace| *pace != self.pace) {
            self.pace = pace;
            self.note(format!("pace set to {}%", pace.percent()));
        }
        Ok(())
    }

    /// After a turn that began in state `was`. A split or merge that fails is undone, if it can be.
    pub fn conclude(&mut self, was: State, outcome: &Result<Ending>) {
        self.obstacle = None;
        self.state = match outcome {
            _ if self.state.is_final() => return,
            Ok(Ending::Interrupted) => return,
            // A split that has been called off meanwhile is still undone.
            Ok(Ending::Done) if self.state == State::Cancelling && was != self.state => return,
            Ok(Ending::Done) => State::Done,
            Ok(Ending::Undone) if self.failure.is_some() => State::Failed,
            Ok(Ending::Undone) => State::Cancelled,
            Err(Error::Failed(why)) => {
                self.failure.get_or_insert_with(|| why.clone());
                let can_undo = self.split_key().is_some() && was != State::Cancelling;
                if can_undo { State::Cancelling } else { State::Failed }
            }
            Err(error) => return self.obstacle = Some(error.to_string()),
        };
        if self.state.is_final() {
            self.progress.phase = self.state.name().into();
        }
        self.note(if self.state.is_final() { self.state.name() } else { "given up" });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn split() -> Job {
        let key = KeyName { database: 0, name: b"k".into() };
        let work = Work::Split { key, watch_ms: 0, was_split: false };
        Job::new(1, "acme".parse().unwrap(), work, Pace::default())
    }

    #[test]
    fn a_split_that_fails_is_undone_and_keeps_its_first_reason() {
        let mut job = split();
        job.conclude(State::Running, &Err(Error::Unavailable("down".into())));
        assert_eq!((job.state, job.obstacle.as_deref()), (State::Running, Some("down")));
        job.conclude(State::Running, &Err(Error::Failed("full".into())));
        assert_eq!((job.state, job.orders()), (State::Cancelling, vec![]));
        job.conclude(State::Cancelling, &Err(Error::Failed("lost".into())));
        assert_eq!((job.state, job.failure.as_deref()), (State::Failed, Some("full")));
    }

    #[test]
    fn a_cancel_is_refused_after_the_switch_and_honoured_if_it_came_first() {
        let (mut early, mut late) = (split(), split());
        late.progress.phase = FREEING.into();
        assert!(late.obey(Order::Cancel, None).is_err() && late.obey(Order::Pause, None).is_ok());
        early.obey(Order::Cancel, None).unwrap();
        early.conclude(State::Running, &Ok(Ending::Done));
        early.conclude(State::Cancelling, &Ok(Ending::Undone));
        let events = Vec::from_iter(early.history.iter().map(|it| &it.event[..]));
        assert_eq!(events, ["started", "asked to cancel", "cancelled"]);
        assert!(early.obey(Order::Resume, None).is_err());
    }
}
