//! A tenant's job, from wherever its record says that it has got to.

use std::time::Duration;

use tokio::time::sleep;

use super::continuity::Continuity;
use super::mover::{Mover, Stop, save};
use super::old_copies::{leave_copy, purge_due_copies};
use super::place::{holds_same_keys, reach_for_job};
use super::preflight::{Depth, check};
use super::record::FORMAT;
use super::{Gateways, Move, Phase};
use crate::{Error, Result};

const RETRY_AFTER: Duration = Duration::from_millis(500);

/// Returns when the tenant has no move under way and no old copy due, or the lease has ended.
pub async fn run(host: &impl Gateways) {
    let (lease, tenant) = (host.lease(), host.tenant().as_str());
    while lease() && host.record().has_work() && host.record().format == FORMAT {
        let done = match host.record().under_way() {
            Some(job) => carry_out(host, job.clone()).await,
            None => purge_due_copies(host).await,
        };
        if let Err(error) = done {
            tracing::warn!(tenant, %error, "a migration will try again");
            sleep(RETRY_AFTER).await;
        }
    }
}

async fn carry_out(host: &impl Gateways, mut job: Move) -> Result<()> {
    // An earlier run may have switched and not lived to say so.
    let outcome = match host.place().await? {
        place if place == job.to => Ok(()),
        _ if job.is_aborting => Err(Stop::Aborted),
        place if place != job.from => {
            Err(Error::Failed("the tenant has been placed elsewhere".into()).into())
        }
        _ => attempt(host, &mut job).await,
    };
    if !host.lease()() {
        return Ok(());
    }
    host.release().await;
    host.stop_journals().await;
    let has_switched = host.place().await? == job.to;
    let has_written = job.phase > Phase::Checking;
    (job.phase, job.obstacle) = match outcome {
        _ if has_switched => (Phase::Done, None),
        Err(Stop::Aborted) => (Phase::Aborted, None),
        Err(Stop::Error(Error::Failed(why))) => (Phase::Failed, Some(why)),
        interrupted => {
            let error = match interrupted {
                Err(Stop::Error(error)) => error,
                _ => Error::Unavailable("the switch has not taken effect".into()),
            };
            (job.phase, job.obstacle) = (job.phase.min(Phase::Verifying), Some(error.to_string()));
            return save(host, &job, |_| ()).await.and(Err(error));
        }
    };
    let (tenant, phase, why) =
        (host.tenant().as_str(), job.phase.as_str(), job.obstacle.as_deref());
    tracing::info!(tenant, pool = job.to.pool, phase, why, "a migration has ended");
    job.ended_at_ms = Some(crate::now_ms());
    job.progress.backlog_keys = 0;
    save(host, &job, |record| match has_switched {
        _ if holds_same_keys(&job.from, &job.to) => {}
        true => leave_copy(host, record, &job.from, job.options.grace_ms),
        false if has_written => leave_copy(host, record, &job.to, 0),
        false => {}
    })
    .await
}

async fn attempt(host: &impl Gateways, job: &mut Move) -> Result<(), Stop> {
    if job.phase == Phase::Checking {
        let found = check(host, &job.to, &job.options, Depth::Whole).await?;
        if let Some(refusal) = found.refusal() {
            return Err(Error::Failed(refusal).into());
        }
        (job.phase, job.progress.keys, job.obstacle) = (Phase::Clearing, found.keys, None);
        // From here on the target's place is this move's to fill, and to clean up.
        save(host, job, |record| {
            record.old_copies.retain(|it| !holds_same_keys(&it.place, &job.to))
        })
        .await?;
    }
    if holds_same_keys(&job.from, &job.to) {
        return rename(host, job).await;
    }
    let source = reach_for_job(host, &job.from, job.options.pace).await?;
    let mut target = reach_for_job(host, &job.to, job.options.pace).await?;
    if job.phase == Phase::Clearing {
        tokio::select! {
            purged = target.purge(drop) => purged?,
            () = until(|| host.record().under_way().is_none_or(|it| it.is_aborting)) => return Err(Stop::Aborted),
        };
    }
    let mut mover = Mover::start(host, job, source, target).await?;
    // The reason for waiting outlives a crash.
    if mover.job.phase != Phase::Waiting {
        mover.job.obstacle = None;
    }
    let verified = Continuity::read(&mut mover.source, &mut mover.target).await?;
    if mover.job.phase <= Phase::Copying {
        mover.enter(Phase::Copying).await?;
        mover.copy().await?;
    }
    loop {
        match verify_and_cut_over(&mut mover, &verified).await {
            Err(Stop::VerifyAgain(why)) => {
                tracing::info!(
                    tenant = host.tenant().as_str(),
                    why,
                    "a migration verifies its copy again"
                );
                host.mirror_reads(None).await?;
                sleep(RETRY_AFTER / 10).await;
            }
            done => return done,
        }
    }
}

async fn verify_and_cut_over(
    mover: &mut Mover<'_, impl Gateways>,
    verified: &Continuity,
) -> Result<(), Stop> {
    mover.watch.backlog.is_incomplete = false;
    mover.learn_databases().await?;
    mover.enter(Phase::Verifying).await?;
    mover.verify().await?;
    mover.cut_over(verified).await
}

/// Only the naming changes, so no data moves.
async fn rename(host: &impl Gateways, job: &mut Move) -> Result<(), Stop> {
    job.phase = Phase::Waiting;
    save(host, job, |_| ()).await?;
    let stored = || host.record().under_way().cloned().filter(|it| !it.is_aborting);
    until(|| stored().is_none_or(|it| !it.options.stop_before_cutover)).await;
    host.hold(stored().ok_or(Stop::Aborted)?.options.max_pause()).await?;
    Ok(host.switch(&job.to).await?)
}

pub(super) async fn until(condition: impl Fn() -> bool) {
    while !condition() {
        sleep(Duration::from_millis(100)).await;
    }
}
