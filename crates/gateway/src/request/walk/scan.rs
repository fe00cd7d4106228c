//! A client's SCAN: a walk whose whole state is in its cursor, so that any gateway can go on with it.
//!
//! From Redis 7.4 and Valkey 8 on, a cluster's node goes through its slots in order, and has the
//! slot in its cursor's low bits. A scan then goes by slot, and only a slot that moves while the
//! scan is in it starts again. Otherwise it goes by shard, and all starts again when any slot moves.

use std::rc::Rc;

use cotenant_pools::SlotSet;
use cotenant_tenancy::slots::SLOTS;
use sha2::{Digest, Sha256};

use super::Recent;
use super::cursor::Cursor;
use super::look::{Filter, Patience, Seen, look, slot_of, slots_of};
use crate::backend::{Facts, NodeId};
use crate::request::Stop;
use crate::tenant::LocalTenant;
use crate::worker::Worker;
use crate::worker::task::with;

pub struct Scan {
    tenant: Rc<LocalTenant>,
    filter: Filter,
    /// As the client knows it. `None` at the end.
    pub cursor: Option<u64>,
    recent: Recent,
}

/// Where a cursor leads now.
struct Place {
    node: NodeId,
    position: u64,
    tag: u64,
    order: Order,
}

enum Order {
    BySlot,
    ByShard { slots: SlotSet, is_last: bool },
}

impl Scan {
    pub fn new(tenant: &Rc<LocalTenant>, filter: Filter, cursor: u64) -> Self {
        Self { tenant: tenant.clone(), filter, cursor: Some(cursor), recent: Recent::default() }
    }

    /// The stored keys of the next slice; `None` at the end.
    pub async fn step(&mut self, count: u64) -> Result<Option<Vec<Vec<u8>>>, Stop> {
        let Some(cursor) = self.cursor else { return Ok(None) };
        let mut patience = Patience::default();
        loop {
            let tenant = self.tenant.clone();
            let place = with(move |worker| worker.place_of(&tenant, cursor)).await;
            let mut seen =
                look(&self.tenant, place.node, place.position, count, &self.filter).await?;
            if let Some(next) = place.advance(&self.tenant, &mut seen) {
                self.cursor = next;
                seen.keys.retain(|key| self.recent.is_new(key));
                return Ok(Some(seen.keys));
            }
            patience.wait(&self.tenant).await?;
        }
    }
}

fn slot_in(position: u64) -> u16 {
    (position % SLOTS as u64) as u16
}

impl Place {
    /// The next cursor, unless the node lacks keys that it should have had. Keys that belong to
    /// another part of the scan are taken out.
    fn advance(&self, tenant: &LocalTenant, seen: &mut Seen) -> Option<Option<u64>> {
        let Order::ByShard { slots, is_last } = &self.order else {
            let (first, end) = (slot_in(self.position), slots_of(tenant).end);
            let edge = (first..end).find(|slot| !seen.settled.contains(*slot)).unwrap_or(end);
            seen.keys.retain(|key| (first..edge).contains(&slot_of(tenant, key)));
            let within = seen.cursor.filter(|position| slot_in(*position) < edge);
            let next = within.or((edge < end).then_some(edge.into()));
            return (edge > first).then(|| next.map(|at| Cursor::encode(at, true, self.tag)));
        };
        seen.keys.retain(|key| slots.contains(slot_of(tenant, key)));
        slots.without(&seen.settled).is_empty().then(|| match seen.cursor {
            Some(position) => Some(Cursor::encode(position, false, self.tag)),
            None => (!is_last).then(|| Cursor::encode(0, false, self.tag.wrapping_add(1))),
        })
    }
}

impl Worker {
    fn place_of(&self, tenant: &LocalTenant, cursor: u64) -> Place {
        let (routes, nodes) = (&self.routes[tenant.routes], self.nodes_of(tenant));
        let goes_by_slot = tenant.is_spread()
            && nodes
                .iter()
                .all(|node| self.nodes[*node].facts.as_deref().is_some_and(scans_by_slot));
        let given = Cursor::decode(cursor).filter(|given| given.is_by_slot == goes_by_slot);
        if goes_by_slot {
            let slot = given.map_or(0, |given| slot_in(given.position));
            let node = routes.node_of(slot);
            let tag = self.fingerprint(&[node], &[]);
            let same = given.filter(|given| given.tag_above(tag) == 0);
            let position = same.map_or(slot.into(), |given| given.position);
            return Place { node, position, tag, order: Order::BySlot };
        }

        let layout = routes.layout.as_ref().filter(|_| tenant.is_spread());
        let shard_of = |slot| layout.map_or(0, |layout| layout.owner(slot));
        let owners: Vec<_> =
            slots_of(tenant).flat_map(|it| (shard_of(it) as u16).to_be_bytes()).collect();
        let base = self.fingerprint(&nodes, &owners);
        let (shard, position) = match given {
            Some(given) if given.tag_above(base) < nodes.len() as u64 => {
                (given.tag_above(base) as usize, given.position)
            }
            _ if tenant.is_spread() => (0, 0),
            _ => (0, tenant.scan_position(cursor)),
        };
        let slots = slots_of(tenant).filter(|slot| shard_of(*slot) == shard).collect();
        let order = Order::ByShard { slots, is_last: shard + 1 == nodes.len() };
        Place { node: nodes[shard], position, tag: base.wrapping_add(shard as u64), order }
    }

    /// Each run of a server orders its keys in its own way.
    fn fingerprint(&self, nodes: &[NodeId], owners: &[u8]) -> u64 {
        let mut digest = Sha256::new_with_prefix(owners);
        for server in nodes.iter().map(|node| &self.nodes[*node].server) {
            match server.facts().filter(|facts| !facts.run_id.is_empty()) {
                Some(facts) => digest.update(&facts.run_id),
                None => digest.update(server.endpoint.to_string()),
            }
        }
        digest.finalize().iter().take(8).fold(0, |value, byte| value << 8 | u64::from(*byte))
    }
}

fn scans_by_slot(facts: &Facts) -> bool {
    let version: Vec<u32> = facts.version.split('.').map_while(|part| part.parse().ok()).collect();
    version[..] >= [7, 4][..]
}
