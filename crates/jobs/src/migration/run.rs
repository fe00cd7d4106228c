//! A tenant's job, from wherever its record says that it has got to.

use std::time::Duration;

use cotenant_tenancy::KeyLayout;
use tokio::time::sleep;

use super::mover::{Mover, Stop, save};
use super::old_copies::{leave_copy, purge_due_copies};
use super::place::{Servers, holds_same_keys, reach_for_job, require_still_free};
use super::preflight::{Depth, check};
use super::record::FORMAT;
use super::{Gateways, Move, Phase};
use crate::{Error, Keyspace, Result};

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
        _ if job.is_paused => Err(Stop::Paused),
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
    // The answer to the write that ended the preflight may have been lost.
    job.phase = job.phase.max(host.record().under_way().map_or(job.phase, |it| it.phase));
    let has_written = job.phase > Phase::Checking;
    (job.phase, job.obstacle) = match outcome {
        _ if has_switched => (Phase::Done, None),
        Err(Stop::Aborted) => (Phase::Aborted, None),
        Err(Stop::Error(Error::Failed(why))) => (Phase::Failed, Some(why)),
        Err(Stop::Paused) => {
            (job.phase, job.obstacle) = (job.phase.min(Phase::Verifying), None);
            return save(host, &job, |_| ()).await;
        }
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
    let leaves_a_copy = (has_switched || has_written) && !holds_same_keys(&job.from, &job.to);
    save(host, &job, |record| {
        if leaves_a_copy {
            leave_copy(record, &job, has_switched);
        }
    })
    .await
}

async fn attempt(host: &impl Gateways, job: &mut Move) -> Result<(), Stop> {
    let mut source = reach_for_job(host, &job.from, job.options.pace).await?;
    let mut target = reach_for_job(host, &job.to, job.options.pace).await?;
    keep_to_same_servers(job, &mut source, &mut target).await?;
    if job.phase == Phase::Checking {
        pass_preflight(host, job).await?;
    }
    if holds_same_keys(&job.from, &job.to) {
        return rename(host, job).await;
    }
    let pool = target.pool.clone();
    let still_free = || require_still_free(host, &job.to, &pool.settings);
    still_free()?;
    if job.phase == Phase::Clearing {
        unless_aborted(host, target.purge_while(still_free, drop)).await?;
    }
    job.obstacle = None;
    let mut mover = Mover::start(host, job, source, target).await?;
    // Gateways compare their servers with these. Only from here on does a failover end the attempt.
    keep_to_same_servers(mover.job, &mut mover.source, &mut mover.target).await?;
    if mover.job.phase <= Phase::Copying {
        mover.enter(Phase::Copying).await?;
        mover.copy().await?;
    }
    loop {
        match verify_and_cut_over(&mut mover).await {
            Err(Stop::VerifyAgain(why)) => mover.start_over(why).await?,
            done => return done,
        }
    }
}

/// The preflight has looked at the servers that the names led to then, and the copy is on them.
async fn keep_to_same_servers(
    job: &mut Move,
    source: &mut Keyspace,
    target: &mut Keyspace,
) -> Result<()> {
    for (keyspace, known) in [(source, &mut job.from_servers), (target, &mut job.to_servers)] {
        let now = Servers::of(keyspace).await?;
        if job.phase > Phase::Checking && *known != Servers::default() && !now.are_like(known) {
            let (pool, before, now) = (&keyspace.pool.name, &known.address, now.address);
            let why = format!("pool {pool} was at {before}, and has other servers at {now}");
            return Err(Error::Failed(why));
        }
        *known = now;
    }
    Ok(())
}

/// From then on the target's place is this move's to fill, and to clean up.
async fn pass_preflight(host: &impl Gateways, job: &mut Move) -> Result<(), Stop> {
    let found = unless_aborted(host, check(host, &job.to, &job.options, Depth::Whole)).await?;
    if let Some(refusal) = found.refusal() {
        return Err(Error::Failed(refusal).into());
    }
    if job.to.layout == KeyLayout::Bare {
        unless_aborted(host, host.merge_split_keys(job.options.pace)).await?;
    }
    (job.progress.keys, job.obstacle) = (found.keys, None);
    save(host, job, |record| {
        if let Some(stored) = record.latest.as_mut().filter(|it| !it.is_aborting) {
            stored.phase = Phase::Clearing;
            record.forget_copy(&job.to);
        }
    })
    .await?;
    job.phase = host.record().latest.map_or(job.phase, |stored| stored.phase);
    if job.phase == Phase::Checking { Err(Stop::Aborted) } else { Ok(()) }
}

async fn unless_aborted<T>(
    host: &impl Gateways,
    work: impl Future<Output = Result<T>>,
) -> Result<T, Stop> {
    let is_aborting = || host.record().under_way().is_none_or(|it| it.is_aborting);
    let is_paused = || host.record().under_way().is_some_and(|it| it.is_paused);
    tokio::select! {
            biased;
        () = until(is_aborting) => Err(Stop::Aborted),
        () = until(is_paused) => Err(Stop::Paused),
        done = work => Ok(done?),
    }
}

async fn verify_and_cut_over(mover: &mut Mover<'_, impl Gateways>) -> Result<(), Stop> {
    mover.watch.backlog.is_incomplete = false;
    mover.learn_databases().await?;
    mover.enter(Phase::Verifying).await?;
    mover.verify().await?;
    mover.cut_over().await
}

/// Only the naming changes, so no data moves.
async fn rename(host: &impl Gateways, job: &mut Move) -> Result<(), Stop> {
    job.phase = Phase::Waiting;
    save(host, job, |_| ()).await?;
    let stored = || host.record().under_way().cloned().filter(|it| !it.is_aborting);
    until(|| stored().is_none_or(|it| !it.options.stop_before_cutover)).await;
    host.hold(stored().ok_or(Stop::Aborted)?.options.max_pause()).await?;
    host.pledge(&job.to).await?;
    Ok(host.switch(&job.to).await?)
}

pub(super) async fn until(condition: impl Fn() -> bool) {
    while !condition() {
        sleep(Duration::from_millis(100)).await;
    }
}
