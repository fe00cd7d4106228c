//! Hands the engine's batches to the sink, each in a task of its own.

use std::convert::Infallible;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use futures_util::FutureExt;
use tokio::sync::OwnedRwLockReadGuard;
use tokio::task::JoinSet;

use super::membership::{Generation, Standing, kills_transaction};
use super::session::{Phase, Session};
use super::{Delivery, Failure, Pace, Sink, label};
use crate::engine::{Batch, Outcome, Ticket};
use crate::record::Record;

const LONGEST_SLEEP: Duration = Duration::from_secs(1);
/// In a backlog, a shared sink is given full loads, or what there is after this long. Brokers
/// work by the batch, and a fetch spread over a thousand topics makes tiny ones.
const GATHER: Duration = Duration::from_millis(100);

pub(super) async fn run<S: Sink>(
    session: &Arc<Session<S>>,
    generation: &Generation<'_>,
    flights: &mut JoinSet<()>,
) -> Infallible {
    let core = &session.core;
    let mut gathering_until = None;
    loop {
        let pass = Arc::new(session.gate.clone().read_owned().await);
        while flights.try_join_next().is_some() {}
        let now = Instant::now();
        // A process that was frozen must not deliver what another member may have taken over.
        let is_ours = matches!(*generation.standing.borrow(), Standing::Good(until) if now < until);
        let may_start = is_ours && *session.phase.borrow() == Phase::Running;
        let wake_at = {
            let mut engine = core.engine.lock();
            engine.advance(now);
            let backlogged = S::PACE == Pace::Briefly && session.backlogged.load(Relaxed);
            gathering_until = Some(gathering_until.unwrap_or(now + GATHER))
                .filter(|&until| backlogged && now < until && !engine.has_full_load());
            while may_start
                && gathering_until.is_none()
                && let Some((ticket, batch)) = engine.next_batch(now)
            {
                flights.spawn(fly(session.clone(), ticket, batch, pass.clone()));
            }
            let timer = engine.advance(now);
            gathering_until.or(timer).unwrap_or(now + LONGEST_SLEEP)
        };
        drop(pass);
        session.room.notify_one();
        session.hunger.notify_one();
        let _ = tokio::time::timeout_at(wake_at.into(), core.work.notified()).await;
    }
}

async fn fly<S: Sink>(
    session: Arc<Session<S>>,
    ticket: Ticket,
    batch: Batch,
    _pass: Arc<OwnedRwLockReadGuard<()>>,
) {
    let core = &session.core;
    let result = AssertUnwindSafe(attempt(&session, &batch)).catch_unwind().await;
    let result = result.unwrap_or_else(|_| Err(Failure::Retry("the handler panicked".into())));
    let outcome = match &result {
        Ok(()) => Outcome::Delivered,
        Err(Failure::Write(write))
            if core.reader.exactly_once
                && (write.maybe_written || kills_transaction(&write.error)) =>
        {
            session.enter(Phase::Spoiled);
            Outcome::Spoiled
        }
        Err(_) => Outcome::Failed,
    };
    let earlier_failures = core.engine.lock().settle(ticket, outcome, Instant::now());
    core.work.notify_one();

    let tenant = label(batch.tenant.as_ref());
    match result {
        Ok(()) if earlier_failures > 0 => tracing::info!("tenant {tenant} flows again"),
        Err(Failure::Fatal(error)) => {
            *session.fatal.lock() = Some(error);
            session.enter(Phase::Draining);
        }
        // The 1st, 10th, 100th and so on, so that a stuck tenant does not fill the log.
        Err(failure)
            if 10u32.pow(earlier_failures.saturating_add(1).ilog10()) - 1 == earlier_failures =>
        {
            let first = batch.records.first().map(|record| (record.partition, record.offset));
            let (partition, offset) = first.unwrap_or_default();
            tracing::warn!(
                "tenant {tenant} is parked at partition {partition}, offset {offset}: {failure}"
            );
        }
        _ => {}
    }
}

async fn attempt<S: Sink>(session: &Session<S>, batch: &Batch) -> Result<(), Failure> {
    let (core, output, records) = (&session.core, &session.output, &batch.records);
    let tenants = core.tenants.read().clone();
    let mut verdict = "unknown-tenant";
    if let Some(tenant) = &batch.tenant
        && let Some(settings) = tenants.get(tenant)
    {
        let (declared, attempt) = (tenants.declared.contains_key(tenant), batch.attempt);
        let delivery = Delivery { tenant, settings, declared, records, attempt, output };
        match core.sink.deliver(delivery).await {
            Err(Failure::Quarantine(reason)) => verdict = reason,
            result => return result,
        }
    }
    let reason = |record: Record<'_>| match core.reader.tenant.tenant_of(record) {
        Ok(_) => verdict.to_owned(),
        Err(reason) => reason.to_string(),
    };
    let topic = &core.reader.side_topics.quarantine;
    Box::pin(output.set_aside(topic, batch.tenant.as_ref(), records, reason)).await?;
    if core.quarantined.fetch_add(records.len() as u64, Relaxed) == 0 {
        let reason = records.first().map(reason).unwrap_or_default();
        tracing::warn!("records are going to {topic}, the first for the reason {reason}");
    }
    Ok(())
}
