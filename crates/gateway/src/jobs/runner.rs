//! Which gateway runs a job: the one that its record names. Another takes over once that one has
//! left the fleet. A gateway sends nothing for a job unless its copy of the state is recent.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use cotenant_jobs::job::{self, Ending, Job, Progress, State};
use cotenant_jobs::{Pace, Result, now_ms};
use parking_lot::Mutex;
use tokio::task::JoinHandle;
use tokio::time::{sleep, timeout};

use super::leeway::Leeways;
use super::{JOB, unavailable};
use crate::shared::Shared;

const LOOK_EVERY: Duration = Duration::from_millis(250);
const REPORT_EVERY: Duration = Duration::from_millis(500);
const RETRY_AFTER: Duration = Duration::from_millis(500);
/// A gateway that has just started has not met the others yet.
const TAKEOVER: Duration = Duration::from_secs(2);
/// On one gateway. They share its control thread.
const MOST_RUNNING: usize = 8;
/// Of the jobs that have ended.
const MOST_KEPT: usize = 500;
const KEPT_FOR_MS: i64 = 90 * 24 * 3600 * 1000;

/// A job that has not ended.
struct Watched {
    job: Job,
    version: u64,
    /// When its gateway was last in the fleet.
    runner_seen_at: Instant,
    turn: Option<JoinHandle<()>>,
}

impl Shared {
    pub fn run_jobs(self: &Arc<Self>) {
        self.confirm_splits_for_peers();
        self.control.spawn(self.clone().watch_jobs());
    }

    async fn watch_jobs(self: Arc<Self>) {
        let (mut changes, mut generation) = (self.store.changes(), 0);
        let (mut watched, mut leeways) = (HashMap::<String, Watched>::new(), Leeways::default());
        loop {
            let since = std::mem::replace(&mut generation, *changes.borrow_and_update());
            for id in self.store.changed_since(JOB, since) {
                let stored = self.store.get::<Job>(JOB, &id);
                let known = watched.remove(&id);
                let stored =
                    stored.filter(|it| it.value.is_understood() && !it.value.state.is_final());
                if let Some(stored) = stored {
                    let (runner_seen_at, turn) = (Instant::now(), known.and_then(|it| it.turn));
                    let (job, version) = (stored.value, stored.version);
                    watched.insert(id, Watched { job, version, runner_seen_at, turn });
                }
            }
            watched.values_mut().for_each(|it| drop(it.turn.take_if(|turn| turn.is_finished())));
            leeways.follow(&self, watched.values().map(|it| &it.job));
            let mut running = watched.values().filter(|it| it.turn.is_some()).count();
            for it in watched.values_mut().filter(|it| it.turn.is_none() && it.job.state.has_work())
            {
                let runner = it.job.runner.as_ref().filter(|name| **name != self.name);
                if runner.is_some_and(|name| self.fleet.peers().contains(name)) {
                    it.runner_seen_at = Instant::now();
                }
                let is_free = runner.is_none() || it.runner_seen_at.elapsed() > TAKEOVER;
                let is_known = self.directory().tenants.contains_key(&it.job.tenant);
                if is_free && is_known && running < MOST_RUNNING {
                    it.turn =
                        Some(tokio::spawn(self.clone().take_turn(it.job.clone(), it.version)));
                    running += 1;
                }
            }
            match watched.is_empty() && leeways.is_empty() {
                true => drop(changes.changed().await),
                false => drop(timeout(LOOK_EVERY, changes.changed()).await),
            }
        }
    }

    async fn take_turn(self: Arc<Self>, mut job: Job, version: u64) {
        let before = job.runner.replace(self.name.clone());
        if before != job.runner {
            if before.is_some() {
                job.note(format!("taken over by gateway {}", self.name));
            }
            if self.store.put(JOB, &job.id, version, &job).await.is_err() {
                return sleep(LOOK_EVERY).await;
            }
        }
        let reported = Mutex::new((job.progress.phase.clone(), Instant::now()));
        let turn = Turn { shared: self.clone(), job, reported };
        let (outcome, progress) = turn.work().await;
        let Job { id, tenant, state, .. } = &turn.job;
        let conclude = |job: &mut Job| {
            job.progress = progress.clone().unwrap_or(job.progress.clone());
            job.conclude(*state, &outcome);
        };
        let is_stored = turn.change(conclude).await.is_ok();
        match outcome {
            Ok(Ending::Interrupted) => {}
            Ok(ending) if is_stored => {
                tracing::info!(job = id, %tenant, ?ending, "a job's work has ended");
                self.forget_old_jobs().await;
            }
            Ok(_) => sleep(RETRY_AFTER).await,
            Err(error) => {
                tracing::warn!(job = id, %tenant, %error, "a job is held up, or given up");
                sleep(RETRY_AFTER).await;
            }
        }
    }

    async fn forget_old_jobs(&self) {
        let mut ended = self.store.list::<Job>(JOB);
        ended.retain(|(_, it)| it.value.state.is_final());
        ended.sort_by_key(|(_, it)| -it.value.changed_at_ms());
        for (age, (id, it)) in ended.iter().enumerate() {
            if age >= MOST_KEPT || now_ms() > it.value.changed_at_ms() + KEPT_FOR_MS {
                _ = self.store.remove(JOB, id, it.version).await;
            }
        }
    }
}

/// This gateway's turn at a job, until an order changes the job's state.
pub(super) struct Turn {
    pub shared: Arc<Shared>,
    /// As it was at the start.
    pub job: Job,
    /// The phase that is stored, and when progress last was.
    reported: Mutex<(String, Instant)>,
}

impl Turn {
    fn is_runner_of(&self, job: &Job) -> bool {
        job.runner.as_ref() == Some(&self.shared.name)
    }

    /// As it is now, unless another gateway has taken it over.
    pub fn stored(&self) -> Option<Job> {
        Some(self.shared.store.get(JOB, &self.job.id)?.value).filter(|job| self.is_runner_of(job))
    }

    pub async fn change(&self, change: impl Fn(&mut Job)) -> Result<()> {
        let change = |job: &mut Job| match self.is_runner_of(job) {
            true => {
                change(job);
                Ok(())
            }
            false => Err(unavailable("another gateway has taken over")),
        };
        self.shared.change_job(&self.job.id, change).await
    }
}

impl job::Turn for Turn {
    fn pace(&self) -> Option<Pace> {
        self.stored().filter(|job| job.state == self.job.state).map(|job| job.pace)
    }

    async fn report(&self, progress: Progress) {
        {
            let (phase, at) = &mut *self.reported.lock();
            if *phase == progress.phase && at.elapsed() < REPORT_EVERY {
                return;
            }
            (*phase, *at) = (progress.phase.clone(), Instant::now());
        }
        let is_undoing = self.job.state == State::Cancelling;
        let change = |job: &mut Job| {
            // A step that was in flight when the job was paused must not seem to follow that.
            if job.progress.phase != progress.phase && !is_undoing && job.state == self.job.state {
                job.note(&progress.phase);
            }
            (job.progress, job.obstacle) = (progress.clone(), None);
        };
        // The work need not wait for the state.
        _ = self.change(change).await;
    }
}
