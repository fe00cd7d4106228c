//! A worker's end of the schedulers: a lane for each tenant and server.
//!
//! A lane takes a grant from the server's scheduler, and spends it without a lock. At the end of
//! the worker's turn it gives back what is left, and what has been answered.

use std::collections::VecDeque;
use std::mem;

use std::rc::{Rc, Weak};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use slotmap::{SecondaryMap, SlotMap};

use super::scheduler::{AccountId, QUANTUM, Scheduler, Settlement, room_for};
use super::turn::Starting;
use crate::backend::NodeId;
use crate::client::ClientId;
use crate::stats::Limit;
use crate::tenant::LocalTenant;
use crate::worker::Worker;

slotmap::new_key_type! { pub struct LaneId; }

/// Grants go to a worker, by its index, and a lane of it.
pub type SharedScheduler = Arc<Mutex<Scheduler<(usize, LaneId)>>>;

const LEAST_GRANT: u64 = 8000;
/// Grants that a worker uses up before it looks at its sockets again.
const GRANTS_PER_TURN: usize = 8;

#[derive(Default)]
pub struct Lanes {
    pub(super) lanes: SlotMap<LaneId, Lane>,
    unsettled: Vec<LaneId>,
    /// As measured when each node was last connected to.
    round_trips: SecondaryMap<NodeId, u64>,
    /// The client whose wait has just ended. It goes before those that still wait.
    pub(super) served: Option<ClientId>,
    pub(super) starting: Starting,
}

pub struct Lane {
    tenant: Weak<LocalTenant>,
    scheduler: SharedScheduler,
    account: AccountId,
    node: NodeId,
    /// Granted and not spent. A run's last request can take it below zero.
    pub credit: i64,
    /// What it has spent in this turn, and in its last one: a guess at what to ask for.
    spent: [u64; 2],
    pub in_flight: u64,
    pub shortest_round_trip: u64,
    owed: Settlement,
    /// Work that the gateway did itself. It fills the window until the end of the turn.
    done_locally: u64,
    waiting: VecDeque<Waiting>,
    is_queued: bool,
    is_unsettled: bool,
}

struct Waiting {
    waiter: Waiter,
    need: u64,
    since: Instant,
}

pub enum Waiter {
    Client(ClientId),
    Task(Box<dyn FnOnce(&mut Worker)>),
}

impl Lanes {
    #[inline]
    pub fn is_settled(&self) -> bool {
        self.unsettled.is_empty()
    }

    #[inline]
    fn touch(&mut self, id: LaneId) -> &mut Lane {
        let lane = &mut self.lanes[id];
        if !mem::replace(&mut lane.is_unsettled, true) {
            self.unsettled.push(id);
        }
        lane
    }

    /// Charges for work that is being sent. Returns what to release once it is answered.
    #[inline]
    pub fn spend(&mut self, id: LaneId, cost: u64) -> u64 {
        let (lane, reserved) = (self.touch(id), room_for(cost));
        lane.credit -= reserved as i64;
        lane.spent[0] += reserved;
        lane.in_flight += reserved;
        lane.owed.surcharge += (cost - reserved) as i64;
        reserved
    }

    /// Earlier round trips no longer count: the server's name may lead somewhere else now.
    pub(super) fn set_round_trip(&mut self, node: NodeId, time: u64) {
        self.round_trips.insert(node, time);
        for lane in self.lanes.values_mut().filter(|lane| lane.node == node) {
            lane.shortest_round_trip = u64::MAX;
            lane.scheduler.lock().forget_round_trip();
            lane.note_round_trip(time);
        }
    }

    pub fn spend_locally(&mut self, id: LaneId, cost: u64) {
        let reserved = self.spend(id, cost);
        self.lanes[id].in_flight -= reserved;
        self.lanes[id].done_locally += reserved;
    }

    #[inline]
    pub fn release(&mut self, id: LaneId, reserved: u64, surcharge: i64) {
        let lane = self.touch(id);
        lane.in_flight -= reserved;
        lane.owed.released += reserved as i64;
        lane.owed.surcharge += surcharge;
    }
}

impl Lane {
    #[inline]
    fn settle(&mut self, scheduler: &mut Scheduler<(usize, LaneId)>, address: (usize, LaneId)) {
        let (unused, owed) = (mem::take(&mut self.credit), mem::take(&mut self.owed));
        let (released, surcharge) = (owed.released + unused, owed.surcharge - unused);
        scheduler.settle(self.account, Settlement { released, surcharge });
        let need = self.waiting.front().map(|first| first.need);
        if mem::replace(&mut self.is_queued, need.is_some()) || need.is_some() {
            scheduler.set_waiting(self.account, address, need);
        }
    }

    #[inline]
    pub fn note_round_trip(&mut self, time: u64) {
        if time < self.shortest_round_trip {
            self.shortest_round_trip = time;
            self.scheduler.lock().note_round_trip(time);
        }
    }

    /// Also counts as a use of the server by this lane's tenant.
    pub fn has_neighbours(&self, within: Duration, now: Instant) -> bool {
        let mut scheduler = self.scheduler.lock();
        scheduler.note_tenant(self.account, now);
        scheduler.is_shared(within, now)
    }
}

impl Worker {
    #[inline]
    pub(super) fn lane(&mut self, tenant: &Rc<LocalTenant>, node: NodeId) -> LaneId {
        let known = tenant.local_fair.lanes.borrow().iter().find(|(to, _)| *to == node).copied();
        known.map_or_else(|| self.open_lane(tenant, node), |(_, lane)| lane)
    }

    #[cold]
    fn open_lane(&mut self, tenant: &Rc<LocalTenant>, node: NodeId) -> LaneId {
        let scheduler = self.shared.schedulers.of(self.nodes[node].server.endpoint.to_string());
        let account = scheduler.lock().open(&tenant.id);
        let lane = self.fair.lanes.insert(Lane {
            tenant: Rc::downgrade(tenant),
            scheduler,
            account,
            node,
            credit: 0,
            spent: [0; 2],
            in_flight: 0,
            shortest_round_trip: u64::MAX,
            owed: Settlement::default(),
            done_locally: 0,
            waiting: VecDeque::new(),
            is_queued: false,
            is_unsettled: false,
        });
        if let Some(time) = self.fair.round_trips.get(node) {
            self.fair.lanes[lane].note_round_trip(*time);
        }
        tenant.local_fair.lanes.borrow_mut().push((node, lane));
        lane
    }

    /// Whether the lane has credit for this much, or can get it at once.
    #[inline]
    pub(super) fn has_credit(&mut self, tenant: &LocalTenant, id: LaneId, cost: u64) -> bool {
        let (need, lane) = (room_for(cost), &self.fair.lanes[id]);
        lane.credit >= need as i64 || (lane.waiting.is_empty() && self.ask(tenant, id, need))
    }

    fn ask(&mut self, tenant: &LocalTenant, id: LaneId, need: u64) -> bool {
        let lane = self.fair.touch(id);
        let appetite = lane.spent[0].max(lane.spent[1]).saturating_mul(2);
        let wanted = appetite.clamp(LEAST_GRANT, QUANTUM).max(need);
        let shared = lane.scheduler.clone();
        let mut scheduler = shared.lock();
        lane.settle(&mut scheduler, (self.index, id));
        let weight = tenant.fair.weight.load(Relaxed);
        let is_granted = scheduler.ask(lane.account, weight, wanted, self.now);
        lane.credit = if is_granted { wanted as i64 } else { 0 };
        is_granted
    }

    /// For a waiter that `has_credit` has just turned down.
    pub(super) fn queue(&mut self, id: LaneId, waiter: Waiter, cost: u64) {
        let (lane, need) = (self.fair.touch(id), room_for(cost));
        lane.waiting.push_back(Waiting { waiter, need, since: self.now });
        if !lane.is_queued {
            let shared = lane.scheduler.clone();
            lane.settle(&mut shared.lock(), (self.index, id));
        }
    }

    /// Once a turn, before the links are written: settles, and hands out the room that there is.
    #[inline]
    pub fn settle_lanes(&mut self) {
        let mut grants = 0;
        while grants < GRANTS_PER_TURN
            && let Some(id) = self.fair.unsettled.pop()
        {
            let lane = &mut self.fair.lanes[id];
            lane.is_unsettled = false;
            lane.owed.released += mem::take(&mut lane.done_locally) as i64;
            if lane.spent[0] > 0 {
                lane.spent = [0, lane.spent[0]];
            }
            let shared = lane.scheduler.clone();
            let mut scheduler = shared.lock();
            lane.settle(&mut scheduler, (self.index, id));
            let mut next = scheduler.next(self.now);
            drop(scheduler);
            while let Some(((worker, lane), time)) = next {
                // Its own lane is then unsettled, so this loop comes back to the scheduler.
                if worker == self.index {
                    self.serve(lane, time);
                    grants += 1;
                    break;
                }
                self.shared.workers[worker].post(move |worker| worker.serve(lane, time));
                next = shared.lock().next(self.now);
            }
        }
    }

    fn serve(&mut self, id: LaneId, granted: u64) {
        if !self.fair.lanes.contains_key(id) {
            return;
        }
        self.fair.touch(id).credit += granted as i64;
        for _ in 0..self.fair.lanes[id].waiting.len() {
            let lane = &mut self.fair.lanes[id];
            let Some(first) = lane.waiting.pop_front_if(|first| first.need as i64 <= lane.credit)
            else {
                break;
            };
            if let Some(tenant) = lane.tenant.upgrade().filter(|_| first.since < self.now) {
                tenant.stats.throttled(Limit::Share, self.now - first.since);
            }
            match first.waiter {
                Waiter::Client(client) => self.end_wait(client),
                Waiter::Task(send) => send(self),
            }
        }
    }

    pub(super) fn end_wait(&mut self, id: ClientId) {
        let Some(client) = self.clients.get_mut(id) else { return };
        client.is_queued = false;
        self.fair.served = Some(id);
        self.advance(id);
        self.fair.served = None;
    }

    /// Drops the lanes of tenants that are gone.
    pub fn sweep_lanes(&mut self) {
        self.fair.lanes.retain(|_, lane| {
            let is_needed = lane.tenant.strong_count() > 0
                || lane.in_flight > 0
                || lane.is_queued
                || lane.is_unsettled;
            if !is_needed {
                lane.scheduler.lock().close(lane.account);
            }
            is_needed
        });
    }
}
