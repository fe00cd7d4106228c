//! What an operator can ask for, of any gateway. The job finds it in the record.

use super::record::FORMAT;
use super::{Move, Options, Phase, Place, Progress, Record, Registry, Servers};
use crate::{Cursor, Error, Pace, Result, now_ms};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Order {
    /// Lets a move that stops before its cutover go on, perhaps with these options changed.
    CutOver {
        max_pause_ms: Option<u64>,
        ignore_clients: bool,
    },
    Abort,
    Pause,
    /// Perhaps at a new pace.
    Resume(Option<Pace>),
    /// Ends the grace period of every old copy.
    Purge,
}

/// The job's first step is the preflight, so a move that cannot work fails there.
pub async fn start(host: &impl Registry, to: &Place, options: &Options) -> Result<Record> {
    require_sane_pause(options.max_pause_ms)?;
    require_no_move(&host.record())?;
    let from = host.place().await?;
    if from == *to {
        return Err(Error::Failed(format!("the tenant is on pool {} already", to.pool)));
    }
    let change = |record: &mut Record| {
        require_known_format(record)?;
        require_no_move(record)?;
        record.spared.clear();
        record.latest = Some(Move {
            number: record.latest.as_ref().map_or(1, |latest| latest.number + 1),
            from: from.clone(),
            to: to.clone(),
            from_servers: Servers::default(),
            to_servers: Servers::default(),
            options: options.clone(),
            phase: Phase::Checking,
            is_aborting: false,
            is_paused: false,
            obstacle: None,
            objections: Vec::new(),
            progress: Progress::default(),
            cursor: Cursor::default(),
            started_at_ms: now_ms(),
            ended_at_ms: None,
        });
        Ok(())
    };
    host.update(change).await
}

pub async fn order(host: &impl Registry, order: Order) -> Result<Record> {
    let change = |record: &mut Record| {
        require_known_format(record)?;
        let refuse = |why: &str| Err(Error::Failed(why.into()));
        match (order, record.latest.as_mut().filter(|latest| !latest.phase.is_final())) {
            (Order::Purge, Some(_)) => {
                return refuse("a move is under way: finish or abort it first");
            }
            (Order::Purge, None) => {
                for copy in &mut record.old_copies {
                    (copy.purge_at_ms, copy.obstacle) = (copy.left_at_ms, None);
                }
            }
            (_, None) => return refuse("no move is under way"),
            (Order::Abort, Some(job)) => job.is_aborting = true,
            (Order::Pause, Some(job)) => job.is_paused = true,
            (Order::Resume(Some(_)), Some(job)) if !job.is_paused => {
                return refuse("pause a move to change its pace");
            }
            (Order::Resume(pace), Some(job)) => {
                (job.is_paused, job.options.pace) = (false, pace.unwrap_or(job.options.pace))
            }
            (Order::CutOver { max_pause_ms, ignore_clients }, Some(job)) => {
                max_pause_ms.map_or(Ok(()), require_sane_pause)?;
                job.is_paused = false;
                let answered = std::mem::take(&mut job.objections).join("; ");
                job.obstacle.take_if(|shown| *shown == answered);
                let options = &mut job.options;
                options.ignore_clients |= ignore_clients;
                options.stop_before_cutover = false;
                options.max_pause_ms = max_pause_ms.unwrap_or(options.max_pause_ms);
            }
        }
        Ok(())
    };
    host.update(change).await
}

fn require_known_format(record: &Record) -> Result<()> {
    let later = || Error::Failed("a later version of cotenant has moved this tenant".into());
    (record.format == FORMAT).then_some(()).ok_or_else(later)
}

pub(super) fn require_no_move(record: &Record) -> Result<()> {
    let Some(other) = record.under_way() else { return Ok(()) };
    Err(Error::Failed(format!("a move to pool {} is under way", other.to.pool)))
}

fn require_sane_pause(max_pause_ms: u64) -> Result<()> {
    let insane = || Error::Failed("the longest pause must be from 1 ms to 1 minute".into());
    (1..=60_000).contains(&max_pause_ms).then_some(()).ok_or_else(insane)
}
