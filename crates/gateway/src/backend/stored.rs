//! What tenants set for themselves, kept beside their data so that it shares its fate.
//!
//! Stored format: the hash `cotenant:tenants` has a field for each tenant that has used SWAPDB or
//! CONFIG SET. Its value is `1 <database map> <event classes>`, where 1 is the format's version.

use std::collections::HashMap;
use std::rc::Rc;
use std::sync::Arc;

use cotenant_resp::{Frame, Frames};

use super::{Commands, LinkId, NodeId, NodeState, Pool, call, call_node};
use crate::messaging::{EventClasses, enable_events};
use crate::request::{Stop, single};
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
}

/// Saves a change. The caller holds the tenant, so changes come one at a time.
pub async fn store(tenant: &Rc<LocalTenant>, stored: Stored) -> Result<(), Stop> {
    let record = Commands::one(&["HSET", KEY, tenant.id.as_str(), &stored.encode()]);
    single(&call_node(tenant.node, record).await?)?;
    let tenant = tenant.clone();
    with(move |worker| {
        let mut records = worker.nodes[tenant.node].pool.records.lock();
        records.by_tenant.insert(tenant.id.to_string(), stored);
        records.writes += 1;
        tenant.set_stored(stored);
    })
    .await;
    Ok(())
}

/// Takes up the server's records, and writes back any that it has lost, to eviction or a restart.
/// It also reads the server's clock.
pub(super) async fn synchronize(link: LinkId, pool: &Arc<Pool>) -> Result<(), Stop> {
    let writes = pool.records.lock().writes;
    let asked_at = with(|worker| worker.now).await;
    let reply = call(link, Commands::one(&["HGETALL", KEY]).and(&["TIME"])).await?;
    let time = Frames::new(&reply)
        .skip(1)
        .flat_map(Frame::items)
        .flat_map(|part| part.text()?.parse().ok());
    if let [seconds, micros] = time.collect::<Vec<u64>>()[..] {
        *pool.clock.lock() = Some((asked_at, seconds * 1000 + micros / 1000));
    }
    let decode = |(id, record): (Frame, Frame)| {
        Some((id.text()?.to_owned(), Stored::decode(record.text()?)?))
    };
    let found: HashMap<_, _> = (single(&reply)?.pairs().map(decode).collect::<Option<_>>())
        .ok_or_else(|| Stop::error(format!("{KEY} was written by a later version of cotenant")))?;

    let (directory, mut lost) =
        (with(|worker| worker.shared.directory()).await, Commands::default());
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
    }
    if lost.count > 0 {
        call(link, lost).await?;
    }
    Ok(())
}

impl Worker {
    /// Once a second, on one worker. Reading the records also keeps them from being evicted.
    pub fn keep_records(&mut self) {
        let due =
            self.nodes.iter().filter(|(_, node)| self.index == 0 && node.state == NodeState::Up);
        for (node, pool) in due.map(|(id, node)| (id, node.pool.clone())).collect::<Vec<_>>() {
            // The next round tries again, and a lost link is reported elsewhere.
            self.spawn(async move { _ = keep(node, &pool).await });
        }
    }
}

async fn keep(node: NodeId, pool: &Arc<Pool>) -> Result<(), Stop> {
    let link = with(move |worker| worker.shared_link(node, cotenant_resp::Protocol::Resp2)).await?;
    synchronize(link, pool).await?;
    let wanted = pool
        .records
        .lock()
        .by_tenant
        .values()
        .map(|stored| stored.events.needed_of_server())
        .fold(EventClasses::default(), EventClasses::union);
    enable_events(node, wanted).await
}
