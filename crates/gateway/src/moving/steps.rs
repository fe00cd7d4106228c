//! What the job asks of each gateway, its own among them. Any step can be repeated.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use cotenant_jobs::migration::{Move, Place, Record, Servers};
use cotenant_resp::{Encode, Frames};
use cotenant_tenancy::{KeyLayout, TenantId};
use serde::{Deserialize, Serialize};

use super::blocks::restart_blocks;
use super::registry::MOVE;
use crate::backend::Server;
use crate::messaging::{enable_events, settle_messages};
use crate::shared::Shared;
use crate::state::{Gate, serve_peers};
use crate::tenant::Tenant;
use crate::worker::Worker;
use crate::worker::task::{sleep, with};

pub(super) const TOPIC: &str = "move";
const POLL: Duration = Duration::from_micros(200);
/// Of the texts that one gateway passes on. In JSON they take up to four times as much.
const SCRIPT_BYTES: usize = 900 << 10;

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
    /// Confirm that a cutover can be made, and give the texts of the tenant's scripts.
    Prepare,
    /// Keep these texts, which another gateway has given.
    Learn { scripts: Vec<u8> },
    /// Let the requests in flight end.
    Quiet,
    /// Nobody writes any more: end the blocks, and deliver the last messages.
    Still,
    /// Keep the hold until the state tells whether the switch was made.
    Pledge,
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
        Step::Journal | Step::Prepare | Step::Quiet if !reaches_target(shared, &tenant) => {
            Err("its file lacks the target pool, or it cannot reach that")
        }
        Step::Prepare | Step::Quiet if !has_the_jobs_servers(shared, &tenant) => {
            Err("its file has other servers or settings for the source or the target")
        }
        Step::Prepare => Ok(script_texts(&tenant)),
        Step::Learn { scripts } => {
            let texts = Frames::new(scripts).filter_map(|text| text.string());
            texts.for_each(|text| tenant.scripts.remember(text, true));
            Ok(Vec::new())
        }
        Step::Journal => in_time(ledger?.start(shared, &tenant, patience).await),
        Step::Page { offsets, drains } => {
            let (ledger, offset) = (ledger?, offsets.get(&shared.name).copied().unwrap_or(0));
            ledger.page(shared, &tenant, offset, *drains).await.ok_or("its journal is out of step")
        }
        Step::Quiet | Step::Still if !tenant.gates.has(Gate::Moving) => Err("its hold has ended"),
        Step::Quiet => {
            tenant.moving.pledge.lock().expect(question.version);
            all(shared.on_workers(move || until_idle(tenant, false, deadline)).await)
        }
        Step::Pledge => {
            let is_given = tenant.moving.pledge.lock().give(question.version);
            is_given.then(Vec::new).ok_or("its hold has ended")
        }
        Step::Still => {
            let still = shared.on_workers(move || async move {
                let is_still = restart_blocks(&tenant).await
                    && until_idle(tenant.clone(), true, deadline).await;
                settle_messages(tenant).await;
                is_still
            });
            all(still.await)
        }
        Step::Arrive => {
            tenant.scripts.note_new_servers();
            all(shared.on_workers(move || arrive(tenant, deadline)).await)
        }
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
    let primaries = latest_move(shared, tenant).and_then(|job| primaries(shared, &job.to));
    primaries.is_some_and(|primaries| primaries.iter().all(|server| server.problem().is_none()))
}

/// Its file may give a pool other servers than the job's does, or than that did before a reload.
fn has_the_jobs_servers(shared: &Shared, tenant: &Tenant) -> bool {
    let has = |place: &Place, servers: &Servers| {
        let facts =
            Vec::from_iter(primaries(shared, place).iter().flatten().flat_map(|it| it.facts()));
        let is_known = |id: &String| facts.iter().any(|facts| facts.run_id == *id);
        let is_exclusive =
            shared.directory().pools.get(&place.pool).map(|it| it.settings.exclusive);
        servers.run_ids.iter().all(is_known)
            && is_exclusive == Some(place.layout == KeyLayout::Bare)
    };
    latest_move(shared, tenant)
        .is_some_and(|job| has(&job.from, &job.from_servers) && has(&job.to, &job.to_servers))
}

fn latest_move(shared: &Shared, tenant: &Tenant) -> Option<Move> {
    shared.store.get::<Record>(MOVE, tenant.id.as_str())?.value.latest
}

fn primaries(shared: &Shared, place: &Place) -> Option<Vec<Arc<Server>>> {
    shared.directory().pools.get(&place.pool)?.primaries().ok()
}

/// On an exclusive pool a script is the server's, so any gateway may be asked for it by its SHA.
fn script_texts(tenant: &Tenant) -> Vec<u8> {
    let mut texts = Vec::new();
    if tenant.namespace.is_bare() {
        let mut known = tenant.scripts.texts();
        known.sort_by_key(|(_, is_named)| !is_named);
        for (text, _) in known {
            if texts.len() + text.len() < SCRIPT_BYTES {
                texts.bulk(text);
            }
        }
    }
    texts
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
