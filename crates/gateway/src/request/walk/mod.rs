//! Walking a tenant's keys in slices, so that no one command takes a server long.
//!
//! A slot counts as walked once one node has had all its keys from the first slice of that node's
//! walk to the last. What was found in any other slot is retracted, and the slot is walked again.
//! A tenant that is not spread counts as being in its home slot, on a cluster or not.

mod cursor;
mod look;
mod scan;

use std::collections::HashSet;
use std::hash::{BuildHasher, RandomState};
use std::rc::Rc;

use cotenant_pools::SlotSet;
use cotenant_resp::Commands;
use rand::seq::IteratorRandom;

use crate::backend::NodeId;
use crate::request::Stop;
use crate::tenant::LocalTenant;
use crate::worker::task::with;
pub use cursor::Cursor;
pub use look::{Filter, SLICE};
use look::{Patience, ask_each, look};
pub use scan::Scan;

pub enum Step {
    /// Stored keys, none twice. There may be none.
    Found(Vec<Vec<u8>>),
    /// What has been found in these slots will be found again.
    Retracted(SlotSet),
}

pub struct Walk {
    tenant: Rc<LocalTenant>,
    filter: Filter,
    left: SlotSet,
    leg: Option<Leg>,
    /// Of the latest slice.
    node: NodeId,
    /// The nodes that have had nothing settled since the walk last waited.
    tried: Vec<NodeId>,
    patience: Patience,
    is_random: bool,
}

/// The part of a walk that is on one node.
struct Leg {
    slots: SlotSet,
    /// `None` at its end.
    cursor: Option<u64>,
    /// Unless it began part of the way through.
    is_whole: bool,
    recent: Recent,
}

impl Walk {
    pub fn new(tenant: &Rc<LocalTenant>, pattern: Vec<u8>) -> Self {
        Self {
            tenant: tenant.clone(),
            filter: Filter { pattern, key_type: None },
            left: look::slots_of(tenant).collect(),
            leg: None,
            node: tenant.node(),
            tried: Vec::new(),
            patience: Patience::default(),
            is_random: false,
        }
    }

    /// Takes the nodes in any order, and each from any place, and then from its start.
    pub fn at_random(self) -> Self {
        Self { is_random: true, ..self }
    }

    /// `None` at the end.
    pub async fn next(&mut self) -> Result<Option<Step>, Stop> {
        let mut leg = match self.leg.take() {
            Some(leg) => leg,
            None if self.left.is_empty() => return Ok(None),
            None => self.begin_leg().await?,
        };
        let Some(cursor) = leg.cursor else {
            match leg.is_whole {
                true => self.left = self.left.without(&leg.slots),
                false => self.leg = Some(Leg::new(leg.slots, 0)),
            }
            return Ok(Some(Step::Found(Vec::new())));
        };
        let mut seen = look(&self.tenant, self.node, cursor, SLICE, &self.filter).await?;
        let lost = leg.slots.without(&seen.settled);
        if !lost.is_empty() {
            // The slice is asked for again.
            leg.slots = leg.slots.without(&lost);
            match leg.slots.is_empty() {
                true => self.tried.push(self.node),
                false => self.leg = Some(leg),
            }
            return Ok(Some(Step::Retracted(lost)));
        }
        seen.keys.retain(|key| leg.slots.contains(self.slot_of(key)) && leg.recent.is_new(key));
        self.patience = Patience::default();
        self.leg = Some(Leg { cursor: seen.cursor, ..leg });
        Ok(Some(Step::Found(seen.keys)))
    }

    async fn begin_leg(&mut self) -> Result<Leg, Stop> {
        loop {
            let (routes, left, tried) = (self.tenant.routes, self.left.clone(), self.tried.clone());
            let is_random = self.is_random;
            let chosen = with(move |worker| {
                let routes = &worker.routes[routes];
                let mut open = left.iter().filter(|slot| !tried.contains(&routes.node_of(*slot)));
                let slot = if is_random { open.choose(&mut rand::rng()) } else { open.next() };
                let node = routes.node_of(slot?);
                Some((node, left.iter().filter(|slot| routes.node_of(*slot) == node).collect()))
            });
            if let Some((node, slots)) = chosen.await {
                self.node = node;
                return Ok(Leg::new(slots, if is_random { look::random_cursor() } else { 0 }));
            }
            self.patience.wait(&self.tenant).await?;
            self.tried.clear();
        }
    }

    /// The slot that a stored key counts as being in.
    pub fn slot_of(&self, stored: &[u8]) -> u16 {
        look::slot_of(&self.tenant, stored)
    }

    /// Runs commands on keys of the latest slice, wherever these are now, between two others.
    /// Returns the replies to the commands on keys.
    pub async fn ask(
        &self,
        commands: &Commands,
        keys: usize,
        around: Option<[Commands; 2]>,
    ) -> Result<Vec<u8>, Stop> {
        ask_each(&self.tenant, self.node, commands, keys, around).await
    }

    /// The node of the latest slice.
    pub fn node(&self) -> NodeId {
        self.node
    }
}

impl Leg {
    fn new(slots: SlotSet, cursor: u64) -> Self {
        Self { slots, cursor: Some(cursor), is_whole: cursor == 0, recent: Recent::default() }
    }
}

/// SCAN repeats keys only when the table has shrunk, and then only those of the buckets just
/// passed. So remembering the latest few thousand is enough, whatever the size of the keyspace.
#[derive(Default)]
pub struct Recent {
    hasher: RandomState,
    generations: [HashSet<u64>; 2],
}

impl Recent {
    pub fn is_new(&mut self, key: &[u8]) -> bool {
        let [newer, older] = &mut self.generations;
        if newer.len() >= 4096 {
            *older = std::mem::take(newer);
        }
        let hash = self.hasher.hash_one(key);
        !older.contains(&hash) && newer.insert(hash)
    }
}
