//! Taking a key towards a goal, from wherever it has got to.

use std::time::Duration;

use cotenant_split::{Goal, Kind, LEASE, Phase, Split, Standing, Transfer};
use tokio::time::{Instant, sleep};

use super::{Record, Stage};
use crate::info::Info;
use crate::job::{FREEING, Progress, Turn};
use crate::keys::Wire;
use crate::{Error, Keyspace, Pace, Result};

/// A job that has been catching up for so many steps is outrun by the writes at its pace.
const PACED_ROUNDS: u32 = 20;
/// A server may be freeing others' keys as well.
const LONGEST_FREEING: Duration = Duration::from_secs(120);

/// The gateway that runs a split or a merge.
pub trait Host: Turn {
    /// Stores the key's next stage.
    fn advance(&self, stage: Stage) -> impl Future<Output = Result<()>> + Send;

    /// Returns once all gateways follow the key's record, and have ended the requests that they
    /// began before. It gives any use of the key that they have seen and a split key cannot serve.
    fn confirm(&self) -> impl Future<Output = Result<Option<String>>> + Send;
}

/// Returns whether the key is split now, or `None` if the turn has ended first.
pub async fn run(
    host: &impl Host,
    keyspace: &mut Keyspace,
    record: &Record,
    (goal, watch): (Goal, Duration),
) -> Result<Option<bool>> {
    let split = record.split(&keyspace.namespace);
    if record.stage == Stage::Watching && goal == Goal::Split {
        host.report(Progress::at("watching")).await;
        let began = Instant::now();
        require_no_misuse(host).await?;
        while let Some(left) = watch.checked_sub(began.elapsed()) {
            sleep(left.min(LEASE)).await;
            if host.pace().is_none() {
                return Ok(None);
            }
            require_no_misuse(host).await?;
        }
        host.advance(Stage::Routed).await?;
    }
    let standing = split.on(&mut Wire(keyspace)).tend().await;
    if goal == Goal::Split && standing == Ok(Standing::Waiting) {
        require_no_misuse(host).await?;
    }
    let Some(total) = transfer(host, keyspace, &split, Transfer::new(goal, record.shape)).await?
    else {
        return Ok(None);
    };
    host.report(Progress { done: total, total: Some(total), ..Progress::at(FREEING) }).await;
    let is_over = has_ended(&split, keyspace).await?;
    if is_over {
        clear_up(&split, keyspace).await?;
        host.advance(Stage::Over).await?;
        // So that what a split key refuses works again everywhere.
        _ = host.confirm().await;
    } else if split.kind == Kind::List && standing == Ok(Standing::Split) {
        let listed = split.on(&mut Wire(keyspace)).listed_chunks().await?;
        keyspace.sweep((0, &split.pattern()), 1000, |part| listed.is_stray(part)).await?;
    }
    until_freed(keyspace).await;
    Ok(Some(!is_over))
}

async fn require_no_misuse(host: &impl Host) -> Result<()> {
    match host.confirm().await? {
        Some(misuse) => Err(Error::Failed(format!(
            "the application uses the key in a way that a split key cannot serve: {misuse}"
        ))),
        None => Ok(()),
    }
}

/// Doubles the pace of a list's job for as long as pushes outrun it.
#[derive(Default)]
struct Chase {
    least_left: Option<u64>,
    steps_without_gain: u32,
    least_pace: Option<Pace>,
}

impl Chase {
    fn note(&mut self, left: u64, pace: Pace) {
        self.steps_without_gain += 1;
        if self.steps_without_gain >= PACED_ROUNDS && Some(left) >= self.least_left {
            self.least_pace = Some(pace.doubled());
        } else if self.least_left.is_some_and(|least| left >= least) {
            return;
        }
        (self.least_left, self.steps_without_gain) = (Some(left), 0);
    }
}

/// Returns the number of members that it has last seen.
async fn transfer(
    host: &impl Host,
    keyspace: &mut Keyspace,
    split: &Split,
    mut transfer: Transfer,
) -> Result<Option<u64>> {
    let (mut rounds, mut members, mut chase) = (0, 0, Chase::default());
    while let Some(pace) = host.pace() {
        let pace = pace.max(chase.least_pace.unwrap_or(pace));
        keyspace.pacer.pace = pace;
        let progress = split.on(&mut Wire(keyspace)).step(&mut transfer).await?;
        members = if progress.total > 0 { progress.total } else { members };
        let phase = match progress.phase {
            Phase::Starting => "starting",
            Phase::Copying => "copying",
            Phase::Verifying => "verifying",
            Phase::CatchingUp => "switching",
            Phase::Freeing => FREEING,
            Phase::Done => return Ok(Some(members)),
        };
        let total = Some(progress.total).filter(|total| *total > 0);
        host.report(Progress { done: progress.done, total, ..Progress::at(phase) }).await;
        if split.kind == Kind::List && progress.phase == Phase::Copying {
            chase.note(progress.total - progress.done, pace);
        }
        rounds += u32::from(progress.phase == Phase::CatchingUp);
        if rounds < PACED_ROUNDS {
            keyspace.pacer.wait().await;
        }
    }
    Ok(None)
}

/// To be asked now and then. It also deletes a key whose last member has expired.
pub async fn has_ended(split: &Split, keyspace: &mut Keyspace) -> Result<bool> {
    Ok(split.on(&mut Wire(keyspace)).tend().await? == Standing::Over)
}

/// Erases the parts of a key that has ended, also those that a crash has left unlisted.
pub async fn clear_up(split: &Split, keyspace: &mut Keyspace) -> Result<()> {
    split.on(&mut Wire(keyspace)).erase().await?;
    keyspace.sweep((0, &split.pattern()), 1000, |_| true).await
}

/// A server frees what is unlinked on another thread.
async fn until_freed(keyspace: &mut Keyspace) {
    let began = Instant::now();
    while began.elapsed() < LONGEST_FREEING
        && let Ok(servers) = Info::read_all(keyspace, &["memory"]).await
        && servers.iter().any(|info| info.number("lazyfree_pending_objects") > 0)
    {
        sleep(LEASE / 5).await;
    }
}
