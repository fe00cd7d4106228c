//! What a turn does, for each kind of job.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use cotenant_jobs::job::{Ending, Progress, State, Turn as _, Work};
use cotenant_jobs::keys::split::{self, Goal, KeyName, Record, Stage};
use cotenant_jobs::keys::{Purge, Scope};
use cotenant_jobs::{Error, Keyspace, Pace, Result};
use parking_lot::Mutex;
use tokio::time::{sleep, timeout};

use super::runner::Turn;
use super::unavailable;
use crate::split::{SPLIT, record_name};
use crate::tenant::Tenant;

const LOOK_EVERY: Duration = Duration::from_millis(50);
const ERASING: &str = "erasing";

impl Turn {
    /// With its last progress, if that has not been reported.
    pub async fn work(&self) -> (Result<Ending>, Option<Progress>) {
        let (is_undoing, latest) = (self.job.state == State::Cancelling, Mutex::new(None));
        let outcome = match &self.job.work {
            Work::Split { was_split: true, .. } if is_undoing => Ok(Ending::Undone),
            Work::Split { key, watch_ms, .. } => {
                self.on_split_key(key, Goal::Split, *watch_ms).await
            }
            Work::Merge { key, .. } => self.on_split_key(key, Goal::Whole, 0).await,
            _ if is_undoing => Ok(Ending::Undone),
            Work::Purge(purge) => self.in_steps(self.purge(purge, &latest), &latest).await,
        };
        (outcome, latest.into_inner())
    }

    async fn reach(&self) -> Result<(Arc<Tenant>, Keyspace)> {
        self.shared.jobs().refresh().await?;
        let is_for_move = matches!(self.job.work, Work::Merge { is_for_move: true, .. });
        if !is_for_move && self.shared.is_moving(&self.job.tenant) {
            return Err(unavailable("the tenant is being moved"));
        }
        let tenant = self.shared.directory().tenants.get(&self.job.tenant).cloned();
        let tenant =
            tenant.ok_or_else(|| unavailable("the tenant is not in this gateway's file"))?;
        let keyspace = self.shared.keyspace_of(&tenant)?.at_pace(self.job.pace);
        Ok((tenant, keyspace))
    }

    async fn on_split_key(&self, key: &KeyName, asked: Goal, watch_ms: u64) -> Result<Ending> {
        let (tenant, mut keyspace) = self.reach().await?;
        let is_undoing = self.job.state == State::Cancelling;
        let goal = if (asked == Goal::Split) == is_undoing { Goal::Whole } else { Goal::Split };
        let stored = self.shared.store.get::<Record>(SPLIT, &record_name(&tenant.id, key));
        let is_split = match stored.map(|it| it.value).filter(|it| it.stage != Stage::Over) {
            None => Some(false),
            Some(record) => {
                let (host, watch) =
                    (Splitting(self, &tenant, &record), Duration::from_millis(watch_ms));
                split::run(&host, &mut keyspace, &record, (goal, watch)).await?
            }
        };
        match is_split {
            None => Ok(Ending::Interrupted),
            Some(is_split) if is_split == (asked == Goal::Split) => Ok(Ending::Done),
            Some(_) if is_undoing => Ok(Ending::Undone),
            Some(true) => Err(unavailable("the key is still split")),
            Some(false) => Err(Error::Failed("the key was deleted, emptied or replaced".into())),
        }
    }

    /// For work that can be dropped at any point, and begun again: at another pace, for one.
    async fn in_steps(
        &self,
        work: impl Future<Output = Result<()>>,
        latest: &Mutex<Option<Progress>>,
    ) -> Result<Ending> {
        let reporting = async {
            while self.pace() == Some(self.job.pace) {
                let progress = latest.lock().clone();
                if let Some(progress) = progress {
                    self.report(progress).await;
                }
                sleep(LOOK_EVERY).await;
            }
        };
        let mut reporting = pin!(reporting);
        let outcome = tokio::select! {
            done = work => done.map(|()| Ending::Done),
            () = &mut reporting => return Ok(Ending::Interrupted),
        };
        // A report that is on its way lands first.
        _ = timeout(LOOK_EVERY, reporting).await;
        outcome
    }

    async fn purge(&self, purge: &Purge, latest: &Mutex<Option<Progress>>) -> Result<()> {
        let before = if purge.is_dry_run { 0 } else { self.job.progress.done };
        let tell = |now: &Progress| {
            *latest.lock() = Some(Progress { done: before + now.done, ..now.clone() })
        };
        let mut keyspace = self.reach().await?.1;
        if purge.scope == Scope::Key && !purge.is_dry_run {
            self.begin_once().await?;
        }
        let last = purge.run(&mut keyspace, tell).await?;
        tell(&last);
        Ok(())
    }

    /// A second UNLINK would take what has been written since the first.
    async fn begin_once(&self) -> Result<()> {
        if self.job.progress.phase == ERASING {
            let why = "it was interrupted, and is not repeated: the key may have been written anew";
            return Err(Error::Failed(why.into()));
        }
        self.change(|job| job.progress = Progress::at(ERASING)).await
    }
}

struct Splitting<'a>(&'a Turn, &'a Tenant, &'a Record);

impl cotenant_jobs::job::Turn for Splitting<'_> {
    fn pace(&self) -> Option<Pace> {
        self.0.pace()
    }

    async fn report(&self, progress: Progress) {
        self.0.report(progress).await;
    }
}

impl split::Host for Splitting<'_> {
    async fn advance(&self, stage: Stage) -> Result<()> {
        self.0.shared.advance_split(self.1, self.2, stage).await
    }

    async fn confirm(&self) -> Result<Option<String>> {
        self.0.shared.confirm_split(self.2).await
    }
}
