//! What tenants set for themselves, kept beside their data so that it shares its fate.
//!
//! Stored format: the hash `cotenant:tenants` has a field for each tenant that has used SWAPDB or
//! CONFIG SET. Its value is `1 <database map> <event classes>`, where 1 is the format's version.

use std::collections::HashMap;
use std::rc::Rc;
use std::sync::Arc;

use cotenant_pools::{Client, Error};
use cotenant_resp::Frame;
use cotenant_tenancy::slots::slot_of;

use super::{Commands, NodeState, Pool, call_slot};
use crate::messaging::{EventClasses, enable_events};
use crate::request::{Stop, single};
use crate::shared::Shared;
use crate::tenant::{DatabaseMap, LocalTenant};
use crate::worker::Worker;
use crate::worker::task::with;

const KEY: &str = "cotenant:tenants";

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

/// The records of one pool, as last read or written by this gateway.
#[derive(Default)]
pub struct Records {
    pub by_tenant: HashMap<String, Stored>,
    /// Counts this gateway's writes, so that a read which they overtook is ignored.
    writes: u64,
    is_loaded: bool,
}

/// Saves a change. The caller holds the tenant, so changes come one at a time.
pub async fn store(tenant: &Rc<LocalTenant>, stored: Stored) -> Result<(), Stop> {
    let record = Commands::one(&["HSET", KEY, tenant.id.as_str(), &stored.encode()]);
    single(&call_slot(tenant.routes, slot_of(KEY.as_bytes()), record).await?)?;
    let tenant = tenant.clone();
    with(move |worker| {
        let mut records = worker.routes[tenant.routes].pool.records.lock();
        records.by_tenant.insert(tenant.id.to_string(), stored);
        records.writes += 1;
        tenant.set_stored(stored);
    })
    .await;
    Ok(())
}

/// Takes up the server's records, and writes back any that it has lost, to eviction or a restart.
async fn synchronize(pool: &Pool, client: &mut Client, shared: &Shared) -> Result<(), Error> {
    let (writes, slot) = (pool.records.lock().writes, slot_of(KEY.as_bytes()));
    let reply = client.call(slot, &Commands::one(&["HGETALL", KEY])).await?;
    let decode = |(id, record): (Frame, Frame)| {
        Some((id.text()?.to_owned(), Stored::decode(record.text()?)?))
    };
    let [all] = Error::check_all(&reply)?;
    let found: HashMap<_, _> =
        (all.pairs().map(decode).collect::<Option<_>>()).ok_or_else(|| {
            Error::Refused(format!("{KEY} was written by a later version of cotenant"))
        })?;

    let (directory, mut lost) = (shared.directory(), Commands::default());
    {
        let mut records = pool.records.lock();
        if records.writes != writes {
            return Ok(());
        }
        for (id, stored) in records.by_tenant.iter().filter(|(id, _)| !found.contains_key(*id)) {
            lost.add(&["HSETNX", KEY, id, &stored.encode()]);
        }
        for (id, stored) in found {
            let tenant =
                directory.tenants.get(id.as_str()).filter(|tenant| tenant.pool == pool.name);
            tenant.inspect(|tenant| tenant.set_stored(stored));
            records.by_tenant.insert(id, stored);
        }
        records.is_loaded = true;
    }
    if lost.count > 0 {
        client.call(slot, &lost).await?;
    }
    Ok(())
}

/// Before a node takes requests. In a cluster, one shard does not wait for another if it need not.
pub(super) async fn load_records(pool: &Arc<Pool>) -> Result<(), String> {
    if pool.settings.exclusive || (pool.is_cluster() && pool.records.lock().is_loaded) {
        return Ok(());
    }
    let (pool, shared) = (pool.clone(), with(|worker| worker.shared.clone()).await);
    let loading = shared.control.clone().spawn(async move {
        synchronize(&pool, &mut *pool.records_client.lock().await, &shared).await
    });
    loading.await.map_err(|error| error.to_string())?.map_err(|error| error.to_string())
}

impl Worker {
    /// Once a second, on one worker. Reading the records also keeps them from being evicted.
    /// The next round tries again, and an unavailable server is reported elsewhere.
    pub fn keep_records(&mut self) {
        let directory = self.directory.clone();
        for pool in
            directory.pools.values().filter(|pool| self.index == 0 && !pool.settings.exclusive)
        {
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
