//! Erasing all that a removed tenant has left. Every step can be repeated, so after a crash the
//! next gateway starts again.
//!
//! Stored format: the state's record `erasure/<id>` has the progress, in JSON.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use cotenant_jobs::migration::{self, Order, Registry};
use cotenant_jobs::{Error, Keyspace, now_ms};
use cotenant_pools::state::{Change, PLACEMENT, Place, Store, Versioned};
use cotenant_resp::Commands;
use cotenant_tenancy::{KeyLayout, TenantId};
use parking_lot::Mutex;
use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};
use tokio::task::JoinHandle;
use tokio::time::sleep;

use super::ownership::{SERVERS, other_places};
use super::record::TENANT;
use super::{Result, Tenants, put};
use crate::backend::{Pool, Stored, read_records, write_record};
use crate::jobs::JOB;
use crate::moving::{MOVE, Migration, Runner, Turn};
use crate::scripts::{provisioned_name, stamp_name};
use crate::shared::Shared;
use crate::split::SPLIT;

pub(super) const ERASURE: &str = "erasure";
const TICK: Duration = Duration::from_millis(250);
/// By each gateway. Each takes its share of a server's time.
const AT_ONCE: usize = 2;
const RETRY_AFTER: Duration = Duration::from_secs(2);

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Progress {
    pub erased_keys: u64,
    /// Why it is not getting on.
    pub obstacle: Option<String>,
}

struct Watched {
    turn: Turn,
    /// By then every gateway that runs has closed the tenant's connections.
    not_before: Instant,
    running: Option<JoinHandle<()>>,
}

pub(super) async fn watch(shared: Arc<Shared>) {
    let (tenants, mut generation) = (shared.tenants(), 0);
    let is_removing = |id: &TenantId| tenants.record(id).is_ok_and(|it| it.value.is_removing);
    let mut watched = HashMap::<TenantId, Watched>::new();
    loop {
        let since = std::mem::replace(&mut generation, shared.store.generation());
        for id in shared.store.changed_since(TENANT, since).into_iter().flat_map(|id| id.parse()) {
            if is_removing(&id) {
                let not_before = Instant::now() + Store::FRESHNESS;
                let new = Watched { turn: Turn::default(), not_before, running: None };
                watched.entry(id).or_insert(new).not_before = not_before;
            }
        }
        watched.retain(|id, it| {
            it.running.take_if(|job| job.is_finished());
            it.running.is_some() || is_removing(id)
        });
        let mut running = watched.values().filter(|it| it.running.is_some()).count();
        for (id, it) in watched.iter_mut().filter(|(_, it)| it.running.is_none()) {
            if running < AT_ONCE
                && Instant::now() >= it.not_before
                && let Some(version) = it.turn.is_free(&shared, id.as_str())
            {
                it.running = Some(tokio::spawn(attempt(shared.tenants(), id.clone(), version)));
                (running, it.not_before) = (running + 1, Instant::now() + RETRY_AFTER);
            }
        }
        sleep(TICK).await;
    }
}

async fn attempt(tenants: Tenants, id: TenantId, version: u64) {
    let (shared, store) = (&tenants.shared, &tenants.shared.store);
    let moves = Migration::new(shared.clone(), id.clone());
    let earlier = store
        .get::<Progress>(ERASURE, id.as_str())
        .unwrap_or_else(|| Versioned { version: 0, value: Progress::default() });
    // The job that moved it knows what may be erased of its old copies, and needs the turn itself.
    if let Some(obstacle) = hasten_old_copies(&moves).await {
        let progress = Progress { obstacle, ..earlier.value.clone() };
        if progress != earlier.value {
            let _ = store.put(ERASURE, id.as_str(), earlier.version, &progress).await;
        }
        return;
    }
    let Some(runner) = Runner::take_turn(shared, &id, version).await else { return };
    let progress = Mutex::new(Progress { obstacle: None, ..earlier.value });
    let report = async || {
        let version = store.get::<IgnoredAny>(ERASURE, id.as_str()).map_or(0, |it| it.version);
        let change = Change::put(ERASURE, id.as_str(), version, &*progress.lock());
        runner.write(shared, vec![change]).await
    };
    let reporting = async {
        loop {
            sleep(TICK * 2).await;
            let _ = report().await;
        }
    };
    let work = async {
        // Taking the turn has read the state.
        let Some(record) = tenants.record(&id).ok().filter(|it| it.value.is_removing) else {
            return;
        };
        let erased = match record.value.is_abandoning {
            true => Ok(None),
            false => tokio::select! {
                erased = erase(&tenants, &moves, &runner, &progress) => erased.map(Some),
                never = reporting => never,
            },
        };
        if let Err(error) = &erased {
            tracing::warn!(tenant = %id, %error, "a removed tenant could not be erased yet");
            progress.lock().obstacle = Some(error.to_string());
            let _ = report().await;
        } else if store.refresh().await.is_ok()
            && let Ok(erased) = erased
            && let Ok(changes) = tenants.plan_end(&id, erased)
            && runner.write(shared, changes).await.is_ok()
        {
            let erased_keys = progress.lock().erased_keys;
            tracing::info!(tenant = %id, erased_keys, "a removed tenant has been erased");
            tenants.spread().await;
            // A marker that stays is older than the record's removal, and so means nothing.
            let _ = shared.state.placer.unmark(&id).await;
        }
    };
    runner.keep_turn(shared, work).await;
}

/// `None` once there is no move and no old copy. Otherwise it has what holds them up, if anything.
async fn hasten_old_copies(moves: &Migration) -> Option<Option<String>> {
    let record = moves.record();
    let order = match record.under_way() {
        Some(under_way) => (!under_way.is_aborting).then_some(Order::Abort),
        None if record.old_copies.is_empty() => return None,
        None => record
            .old_copies
            .iter()
            .any(|it| !it.is_due() && it.obstacle.is_none())
            .then_some(Order::Purge),
    };
    let refusal = match order {
        Some(order) => migration::order(moves, order).await.err().map(|error| error.to_string()),
        None => None,
    };
    Some(refusal.or_else(|| record.old_copies.into_iter().find_map(|copy| copy.obstacle)))
}

/// Returns the place that it has erased.
async fn erase(
    tenants: &Tenants,
    moves: &Migration,
    runner: &Runner,
    progress: &Mutex<Progress>,
) -> Result<Place, Error> {
    let shared = &*tenants.shared;
    let (id, place, directory) = (moves.tenant(), moves.place().await?, shared.directory());
    if let Some(why) = tenants.doubt_about(id, &place) {
        return Err(Error::Failed(why));
    }
    let gone = || Error::Failed(format!("there is no pool {}", place.pool));
    let pool = directory.pools.get(&place.pool).ok_or_else(gone)?;
    let mut keyspace = Keyspace::new(pool.servers.clone(), id, place.layout, place.naming)
        .minding_latency()
        .under(runner.lease());
    let before = progress.lock().erased_keys;
    keyspace.purge(|erased| progress.lock().erased_keys = before + erased).await?;
    keyspace.purge_libraries().await?;
    // It may have been on any pool. One that it is not on now must not hold up its removal.
    for other in directory.pools.values().filter(|it| !it.settings.exclusive) {
        if other.name == pool.name {
            erase_traces(shared, other, id).await?;
        } else if shared.state.placer.has_read(&other.name) {
            let _ = erase_traces(shared, other, id).await;
        }
    }
    Ok(place)
}

/// What the gateway keeps for a tenant on a shared pool's servers.
async fn erase_traces(shared: &Shared, pool: &Pool, id: &TenantId) -> Result<(), Error> {
    let user = provisioned_name(pool, id);
    let commands =
        Commands::one(&["ACL", "DELUSER", &user]).and(&["FUNCTION", "DELETE", &stamp_name(id)]);
    let (layout, mut client) = (pool.servers.layout().await?, pool.servers.client());
    for shard in &layout.shards {
        // A server that refuses these has never let them be created, or has none.
        client.call_on(&shard.primary, &commands).await?;
        for replica in &shard.replicas {
            let _ = client.call_on(replica, &Commands::one(&["ACL", "DELUSER", &user])).await;
        }
    }
    // Gateways would write a deleted field back.
    read_records(pool, shared).await?;
    if pool.records.lock().by_tenant.get(id.as_str()).is_some_and(|it| *it != Stored::default()) {
        write_record(pool, id.as_str(), Stored::default()).await?;
        sleep(Store::FRESHNESS).await;
    }
    Ok(())
}

impl Tenants {
    /// The changes that end its tokens and its jobs.
    pub(super) fn plan_end_of_grants(&self, id: &TenantId) -> Vec<Change> {
        [self.plan_end_of_tokens(id), self.plan_end_of(JOB, id)].concat()
    }

    fn plan_end_of(&self, kind: &str, id: &TenantId) -> Vec<Change> {
        #[derive(Deserialize)]
        struct Owned {
            tenant: TenantId,
        }
        let own = self
            .shared
            .store
            .list::<Owned>(kind)
            .into_iter()
            .filter(|(_, it)| it.value.tenant == *id);
        own.map(|(name, it)| Change::remove(kind, &name, it.version)).collect()
    }

    /// The changes that free an id. Unless its place has been `erased`, its data is abandoned.
    pub(super) fn plan_end(&self, id: &TenantId, erased: Option<Place>) -> Result<Vec<Change>> {
        let (store, mut record) = (&self.shared.store, self.record(id)?);
        record.value = record.value.ended(now_ms());
        let abandoned = &mut record.value.abandoned;
        if let Some(erased) = erased {
            abandoned.retain(|it| (&it.pool, it.layout) != (&erased.pool, erased.layout));
        } else {
            let moves = store.get(MOVE, id.as_str()).map(|it| other_places(it.value));
            for place in moves.into_iter().flatten().chain(self.shared.state.placer.trace_of(id)) {
                if place.layout != KeyLayout::Bare && !abandoned.contains(&place) {
                    abandoned.push(place);
                }
            }
        }
        let remove = |kind| {
            Some(Change::remove(
                kind,
                id.as_str(),
                store.get::<IgnoredAny>(kind, id.as_str())?.version,
            ))
        };
        let mut changes = self.plan_end_of_grants(id);
        changes.extend(self.plan_end_of(SPLIT, id));
        changes.extend([MOVE, ERASURE, SERVERS].into_iter().filter_map(remove));
        let epoch = self.shared.state.placer.newest_epoch(id);
        let placement =
            remove(PLACEMENT).unwrap_or_else(|| Change::remove(PLACEMENT, id.as_str(), 0));
        changes.extend([placement.at_least(epoch + 1), put(id, &record)]);
        Ok(changes)
    }
}
