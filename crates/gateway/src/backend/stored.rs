//! What tenants set for themselves, kept beside their data so that it shares its fate.
//!
//! Stored format: the hash `cotenant:tenants` has a field for each tenant that has used SWAPDB or
//! CONFIG SET. Its value is `1 <database map> <event classes>`, where 1 is the format's version.
//! While a flush runs, the field `<tenant> flush` is `1 <database> <run id> <gateway>`: the stored
//! number of the database, or 16, the server that took the note, and the gateway that wrote it.
//! The field `<tenant> unconfirmed` comes with it, and goes once that gateway knows of its arrival.

use std::cell::Cell;
use std::collections::{HashMap, HashSet};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use cotenant_pools::{Client, Error};
use cotenant_resp::{Frame, Protocol};
use cotenant_tenancy::slots::slot_of;

use super::{Commands, NodeState, Pool, call_slot};
use crate::messaging::{EventClasses, enable_events};
use crate::request::{Stop, single};
use crate::shared::Shared;
use crate::state::Gate;
use crate::tenant::{DatabaseMap, LocalTenant, Tenant};
use crate::worker::Worker;
use crate::worker::task::{defer, with};

const KEY: &str = "cotenant:tenants";
const FLUSH: &str = " flush";
const UNCONFIRMED: &str = " unconfirmed";
const KEEPER_PATIENCE: Duration = Duration::from_millis(500);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stored {
    pub databases: DatabaseMap,
    pub events: EventClasses,
}

impl Default for Stored {
    fn default() -> Self {
        Self { databases: DatabaseMap::IDENTITY, events: EventClasses::default() }
    }
}

impl Stored {
    fn encode(self) -> String {
        format!("1 {} {}", self.databases.to_hex(), self.events)
    }

    fn decode(text: &str) -> Option<Self> {
        let (databases, events) = text.strip_prefix("1 ")?.split_once(' ')?;
        Some(Self {
            databases: DatabaseMap::from_hex(databases)?,
            events: EventClasses::parse(events.as_bytes())?,
        })
    }
}

#[derive(Clone)]
pub struct FlushNote {
    pub database: u8,
    pub run_id: String,
    pub gateway: String,
}

impl FlushNote {
    fn encode(&self) -> String {
        format!("1 {} {} {}", self.database, self.run_id, self.gateway)
    }

    fn decode(text: &str) -> Option<Self> {
        let mut words = text.strip_prefix("1 ")?.split(' ').map(String::from);
        let mut word = || words.next().unwrap_or_default();
        Some(Self { database: word().parse().ok()?, run_id: word(), gateway: word() })
    }
}

/// The records of one pool, as last read or written by this gateway.
#[derive(Default)]
pub struct Records {
    pub by_tenant: HashMap<String, Stored>,
    pub flushes: HashMap<String, FlushNote>,
    /// Tenants whose note may have arrived after its gateway gave up and let them go on.
    pub unconfirmed: HashSet<String>,
    /// Counts this gateway's writes, so that a read which they overtook is ignored.
    writes: u64,
    is_loaded: bool,
}

impl Records {
    /// Returns whether the tenant has been waiting for a flush, and need not any more.
    pub fn apply_to(&self, tenant: &Tenant) -> bool {
        tenant.set_stored(self.by_tenant.get(tenant.id.as_str()).copied().unwrap_or_default());
        let is_flushing = self.flushes.contains_key(tenant.id.as_str());
        let has_ended = tenant.gates.set(Gate::Flushing, is_flushing) && !is_flushing;
        if has_ended {
            tenant.gates.set(Gate::Stuck, false);
        }
        has_ended
    }
}

/// Saves a change. The caller holds the tenant, so changes come one at a time.
pub async fn store(tenant: &Rc<LocalTenant>, stored: Stored) -> Result<(), Stop> {
    let record = Commands::one(&["HSET", KEY, tenant.id.as_str(), &stored.encode()]);
    write(tenant, record, move |records, id| _ = records.by_tenant.insert(id, stored)).await
}

/// Notes that a flush of this stored database begins, or that none runs.
pub async fn note_flush(tenant: &Rc<LocalTenant>, database: Option<u8>) -> Result<(), Stop> {
    let [field, doubt] = [FLUSH, UNCONFIRMED].map(|suffix| format!("{}{suffix}", tenant.id));
    let run_id = keeper_run_id(tenant).await;
    let gateway = with(move |worker| worker.shared.name.clone()).await;
    let note = database.map(|database| FlushNote { database, run_id, gateway });
    let command = match &note {
        Some(note) => Commands::one(&["HSET", KEY, &field, &note.encode(), &doubt, ""]),
        None => Commands::one(&["HDEL", KEY, &field, &doubt]),
    };
    write(tenant, command, move |records, id| {
        records.flushes.remove(&id);
        records.flushes.extend(note.map(|note| (id, note)));
    })
    .await?;
    // The tenant now waits until the note is gone, so it does no harm if this arrives late.
    if database.is_some() {
        write(tenant, Commands::one(&["HDEL", KEY, &doubt]), |_, _| {}).await?;
    }
    Ok(())
}

/// Of the server that has the pool's records.
pub async fn keeper_run_id(tenant: &LocalTenant) -> String {
    let routes = tenant.routes;
    with(move |worker| {
        let node = &worker.nodes[worker.routes[routes].node_of(slot_of(KEY.as_bytes()))];
        node.facts.as_ref().map(|facts| facts.run_id.clone()).unwrap_or_default()
    })
    .await
}

/// Whether that server is a shard which has none of the tenant's keys, and does not answer.
pub async fn is_keeper_away(tenant: &Rc<LocalTenant>) -> bool {
    let tenant = tenant.clone();
    defer(move |worker, resolver| {
        let keeper = worker.routes[tenant.routes].node_of(slot_of(KEY.as_bytes()));
        if worker.nodes_of(&tenant).contains(&keeper) {
            return resolver.resolve(worker, false);
        }
        let Ok(link) = worker.shared_link(keeper, Protocol::Resp2) else {
            return resolver.resolve(worker, true);
        };
        let resolver = Rc::new(Cell::new(Some(resolver)));
        let decide = move |worker: &mut Worker, is_away| {
            resolver.take().into_iter().for_each(|first| first.resolve(worker, is_away));
        };
        let give_up = decide.clone();
        worker.after(KEEPER_PATIENCE, move |worker| give_up(worker, true));
        worker.send_then(link, Commands::one(&["PING"]), move |worker, reply| {
            decide(worker, reply != Ok(b"+PONG\r\n"));
        });
    })
    .await
}

async fn write(
    tenant: &Rc<LocalTenant>,
    command: Commands,
    change: impl FnOnce(&mut Records, String) + 'static,
) -> Result<(), Stop> {
    single(&call_slot(tenant.routes, slot_of(KEY.as_bytes()), command).await?)?;
    let tenant = tenant.clone();
    with(move |worker| {
        let mut records = worker.routes[tenant.routes].pool.records.lock();
        change(&mut records, tenant.id.to_string());
        records.writes += 1;
        records.apply_to(&tenant);
    })
    .await;
    Ok(())
}

/// For a tenant that is about to arrive. Every gateway reads it before it serves the tenant there.
pub async fn write_record(pool: &Pool, tenant: &str, stored: Stored) -> Result<(), Error> {
    let record = Commands::one(&["HSET", KEY, tenant, &stored.encode()]);
    let reply = pool.records_client.lock().await.call(slot_of(KEY.as_bytes()), &record).await?;
    Error::check_all::<1>(&reply).map(drop)
}

/// Returns once this gateway goes by what the pool has now. To be run on the control runtime.
pub async fn read_records(pool: &Pool, shared: &Shared) -> Result<(), Error> {
    let mut client = pool.records_client.lock().await;
    while !pool.settings.exclusive && !synchronize(pool, &mut client, shared).await? {}
    Ok(())
}

/// Takes up the server's records, and writes back any that it has lost, to eviction or a restart.
/// False if a write has overtaken it.
async fn synchronize(pool: &Pool, client: &mut Client, shared: &Shared) -> Result<bool, Error> {
    let (writes, slot) = (pool.records.lock().writes, slot_of(KEY.as_bytes()));
    let reply = client.call(slot, &Commands::one(&["HGETALL", KEY])).await?;
    let [all] = Error::check_all(&reply)?;
    let (mut found, mut flushes, mut unconfirmed) =
        (HashMap::new(), HashMap::new(), HashSet::new());
    let decoded = all.pairs().try_for_each(|(field, value): (Frame, Frame)| {
        let (field, value) = (field.text()?, value.text()?);
        match field.strip_suffix(FLUSH) {
            Some(id) => _ = flushes.insert(id.to_owned(), FlushNote::decode(value)?),
            None if let Some(id) = field.strip_suffix(UNCONFIRMED) => {
                _ = unconfirmed.insert(id.into())
            }
            None => _ = found.insert(field.to_owned(), Stored::decode(value)?),
        }
        Some(())
    });
    decoded.ok_or_else(|| {
        Error::Refused(format!("{KEY} was written by a later version of cotenant"))
    })?;

    let (directory, mut lost) = (shared.directory(), Commands::default());
    {
        let mut records = pool.records.lock();
        if records.writes != writes {
            return Ok(false);
        }
        for (id, stored) in records.by_tenant.iter().filter(|(id, _)| !found.contains_key(*id)) {
            lost.add(&["HSETNX", KEY, id, &stored.encode()]);
        }
        records.by_tenant.extend(found);
        records.unconfirmed = unconfirmed;
        let before = std::mem::replace(&mut records.flushes, flushes);
        for id in records.by_tenant.keys().chain(records.flushes.keys()).chain(before.keys()) {
            let tenant = directory.tenants.get(id.as_str()).filter(|it| it.pool == pool.name);
            if tenant.is_some_and(|tenant| records.apply_to(tenant)) {
                shared.tell_workers(Worker::unpark);
            }
        }
        records.is_loaded = true;
    }
    if lost.count > 0 {
        client.call(slot, &lost).await?;
    }
    Ok(true)
}

/// Before a node takes requests. In a cluster, one shard does not wait for another if it need not.
pub(super) async fn load_records(pool: &Arc<Pool>) -> Result<(), String> {
    if pool.settings.exclusive || (pool.is_cluster() && pool.records.lock().is_loaded) {
        return Ok(());
    }
    let (pool, shared) = (pool.clone(), with(|worker| worker.shared.clone()).await);
    let loading = shared.control.clone().spawn(async move { read_records(&pool, &shared).await });
    loading.await.map_err(|error| error.to_string())?.map_err(|error| error.to_string())
}

impl Worker {
    /// Once a second, on one worker. Reading the records also keeps them from being evicted.
    /// The next round tries again, and an unavailable server is reported elsewhere.
    pub fn keep_records(&mut self) {
        let directory = self.directory.clone();
        let is_first = self.index == 0;
        for pool in directory.pools.values().filter(|pool| is_first && !pool.settings.exclusive) {
            let flushing = Vec::from_iter(pool.records.lock().flushes.keys().cloned());
            flushing.iter().for_each(|id| _ = self.resume_flush(id, pool));
            let (kept, shared) = (pool.clone(), self.shared.clone());
            self.shared.control.spawn(async move {
                if let Ok(mut client) = kept.records_client.try_lock() {
                    _ = synchronize(&kept, &mut client, &shared).await;
                }
            });
        }
        let due =
            self.nodes.iter().filter(|(_, node)| self.index == 0 && node.state == NodeState::Up);
        for (node, pool) in due.map(|(id, node)| (id, node.pool.clone())).collect::<Vec<_>>() {
            let records = pool.records.lock();
            let wanted = records.by_tenant.values().map(|stored| stored.events.needed_of_server());
            let wanted = wanted.fold(EventClasses::default(), EventClasses::union);
            self.spawn(async move { _ = enable_events(node, wanted).await });
        }
    }
}
