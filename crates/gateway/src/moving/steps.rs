//! What the job asks of each gateway, its own among them. Any step can be repeated.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use cotenant_jobs::migration::Record;
use cotenant_tenancy::TenantId;
use serde::{Deserialize, Serialize};

use super::blocks::restart_blocks;
use super::registry::MOVE;
use crate::messaging::{enable_events, settle_messages};
use crate::shared::Shared;
use crate::state::{Gate, serve_peers};
use crate::tenant::Tenant;
use crate::worker::Worker;
use crate::worker::task::{sleep, with};

pub(super) const TOPIC: &str = "move";
const POLL: Duration = Duration::from_micros(200);

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Question {
    pub tenant: TenantId,
    /// Of the `cutover` record.
    pub version: u64,
    pub patience_ms: u64,
    pub step: Step,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Step {
    /// Note every write from now on.
    Journal,
    /// Give the journal's bytes from each gateway's offset on, emptying the workers' or not.
    Page { offsets: BTreeMap<String, usize>, drains: bool },
    /// Let the requests in flight end.
    Quiet,
    /// Nobody writes any more: end the blocks, and deliver the last messages.
    Still,
    /// Hand the clients over, and subscribe at the new place.
    Arrive,
}

/// An answer starts with one of these. A refusal goes on with its reason.
pub(super) const DONE: u8 = b'+';
pub(super) const REFUSED: u8 = b'-';

pub(super) fn serve(shared: &Arc<Shared>) {
    serve_peers(shared, TOPIC, |shared, question| async move { answer(&shared, &question).await });
}

pub(super) async fn answer(shared: &Arc<Shared>, question: &Question) -> Vec<u8> {
    match take_step(shared, question).await {
        Ok(body) => [&[DONE], &body[..]].concat(),
        Err(why) => [&[REFUSED], why.as_bytes()].concat(),
    }
}

async fn take_step(shared: &Arc<Shared>, question: &Question) -> Result<Vec<u8>, &'static str> {
    let patience = Duration::from_millis(question.patience_ms);
    let deadline = Instant::now() + patience;
    let Some(tenant) = catch_up(shared, question).await? else { return Ok(Vec::new()) };
    let ledger = tenant.moving.ledger.lock().clone().ok_or("it keeps no journal");
    let in_time = |is_done: bool| {
        if is_done { Ok(Vec::new()) } else { Err("requests of the tenant are still running") }
    };
    let all = |results: Vec<bool>| in_time(results.into_iter().all(|is_done| is_done));
    match &question.step {
        Step::Journal | Step::Quiet if !reaches_target(shared, &tenant) => {
            Err("its file lacks the target pool, or it cannot reach that")
        }
        Step::Journal => in_time(ledger?.start(shared, &tenant, patience).await),
        Step::Page { offsets, drains } => {
            let (ledger, offset) = (ledger?, offsets.get(&shared.name).copied().unwrap_or(0));
            ledger.page(shared, &tenant, offset, *drains).await.ok_or("its journal is out of step")
        }
        Step::Quiet | Step::Still if !tenant.gates.has(Gate::Moving) => Err("its hold has ended"),
        Step::Quiet => all(shared.on_workers(move || until_idle(tenant, false, deadline)).await),
        Step::Still => {
            let still = shared.on_workers(move || async move {
                let is_still = restart_blocks(&tenant).await
                    && until_idle(tenant.clone(), true, deadline).await;
                settle_messages(tenant).await;
                is_still
            });
            all(still.await)
        }
        Step::Arrive => all(shared.on_workers(move || arrive(tenant, deadline)).await),
    }
}

/// `None` if this gateway's file does not have the tenant.
async fn catch_up(
    shared: &Arc<Shared>,
    question: &Question,
) -> Result<Option<Arc<Tenant>>, &'static str> {
    for may_refresh in [true, false] {
        shared.apply_state();
        let Some(tenant) = shared.directory().tenants.get(&question.tenant).cloned() else {
            return Ok(None);
        };
        if *tenant.moving.version.lock() >= question.version {
            return Ok(Some(tenant));
        }
        if may_refresh {
            let _ = shared.store.refresh().await;
        }
    }
    Err("it cannot read the state")
}

fn reaches_target(shared: &Shared, tenant: &Tenant) -> bool {
    let (record, directory) =
        (shared.store.get::<Record>(MOVE, tenant.id.as_str()), shared.directory());
    let target = record.and_then(|record| directory.pools.get(&record.value.latest?.to.pool));
    let primaries = target.and_then(|pool| pool.primaries().ok());
    primaries.is_some_and(|primaries| primaries.iter().all(|server| server.problem().is_none()))
}

async fn until_idle(tenant: Arc<Tenant>, counts_blocks: bool, deadline: Instant) -> bool {
    loop {
        let tenant = tenant.clone();
        if with(move |worker| worker.is_idle(&tenant, counts_blocks)).await {
            return true;
        }
        if Instant::now() >= deadline {
            return false;
        }
        sleep(POLL).await;
    }
}

async fn arrive(tenant: Arc<Tenant>, deadline: Instant) -> bool {
    let has_arrived = until_idle(tenant.clone(), true, deadline).await;
    let events = tenant.stored().events;
    let nodes = with(move |worker| {
        let local = worker.local_tenant(&tenant).filter(|_| !tenant.namespace.is_bare());
        local.map(|local| worker.nodes_of(&local)).unwrap_or_default()
    });
    for node in nodes.await {
        let _ = enable_events(node, events).await;
    }
    has_arrived
}

impl Worker {
    /// Clients that have hung up count, and so do those that have yet to be handed over.
    fn is_idle(&self, tenant: &Tenant, counts_blocks: bool) -> bool {
        let is_busy =
            [Gate::Command, Gate::Flushing, Gate::Arriving].map(|gate| tenant.gates.has(gate));
        !is_busy.contains(&true)
            && self.clients.values().all(|client| match &client.session.tenant {
                Some(its) if its.id == tenant.id => {
                    (client.is_idle() || (client.blocked.is_some() && !counts_blocks))
                        && (client.is_closed() || std::ptr::eq(&*its.shared, tenant))
                }
                _ => true,
            })
    }
}
