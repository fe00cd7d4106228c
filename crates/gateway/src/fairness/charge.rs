//! Charging a tenant for requests when they are sent, and putting that right when they are answered.

use std::rc::Rc;
use std::time::{Duration, Instant};

use super::estimates::{Classes, Work, transfer};
use super::lanes::LaneId;
use super::scheduler::NEIGHBOURS_STAY;
use crate::backend::{LinkId, NodeId, Pending};
use crate::client::ClientId;
use crate::tenant::LocalTenant;
use crate::worker::Worker;

/// For a command that comes with no estimate, such as one part of an MGET.
const PLAIN_COST: u64 = 200;
/// A reply that is this much later than expected may be that of a slow command.
const LATE: u64 = 5_000_000;
/// Doubt lasts this many times as long as the reply took, up to the longest.
const DOUBT_FACTOR: u32 = 200;
const LONGEST_DOUBT: Duration = Duration::from_secs(60);
/// Smaller replies than this do not come from a big collection.
const LARGE_REPLY: usize = 32 << 10;

/// What one entry of a link's queue was charged.
pub struct Charge {
    lane: LaneId,
    reserved: u32,
    requests: u32,
    expected_bytes: usize,
    pub reply_bytes: usize,
    classes: Classes,
    is_timed: bool,
    may_block: bool,
    sent_at: Instant,
}

impl Worker {
    /// For requests that have just been put on a link.
    #[inline]
    pub fn charge_launch(
        &mut self,
        id: ClientId,
        link: LinkId,
        replies: u32,
        request_bytes: usize,
    ) -> Option<Charge> {
        let tenant = self.clients[id].session.tenant.clone()?;
        let lane = self.lane(&tenant, self.links[link].node);
        let starting = &mut self.fair.starting;
        let work = starting.work.take().unwrap_or_else(|| Work::plain(replies, PLAIN_COST));

        let is_timed = starting.timed_on.take_if(|timed| *timed == link).is_some();
        let may_block = starting.may_block;
        starting.is_launched = true;

        let expected_bytes = tenant.local_fair.reply_bytes.get() as usize * work.requests as usize;
        let cost = tenant.fair.estimates.total(&work) + transfer(request_bytes + expected_bytes);
        // Work that is timed is counted once its true time is known.
        let counted =
            if is_timed { transfer(request_bytes) } else { cost - transfer(expected_bytes) };
        tenant.counts.server_time_ns.add(counted);
        let (reserved, expected_bytes) = if may_block {
            self.fair.spend_locally(lane, counted);
            (0, 0)
        } else {
            (self.fair.spend(lane, cost) as u32, expected_bytes)
        };
        tenant.fair.take(0, expected_bytes as i64);
        let (requests, classes) = (work.requests, work.classes());
        Some(Charge {
            lane,
            reserved,
            requests,
            expected_bytes,
            reply_bytes: 0,
            classes,
            is_timed,
            may_block,
            sent_at: self.now,
        })
    }

    /// For an entry that has left its link's queue, answered or not.
    #[inline]
    pub fn settle_charge(&mut self, pending: &Pending) {
        let (Some(charge), Some((id, _))) = (&pending.charge, pending.client) else { return };
        let Charge { lane, reply_bytes, expected_bytes, .. } = *charge;
        pending.sample.iter().for_each(|sample| sample.add_bytes(reply_bytes));
        let surcharge = transfer(reply_bytes) as i64 - transfer(expected_bytes) as i64;
        let in_flight = self.fair.lanes[lane].in_flight;
        self.fair.release(lane, charge.reserved.into(), surcharge);
        let Some(tenant) = &self.clients[id].session.tenant else { return };
        tenant.fair.take(0, reply_bytes as i64 - expected_bytes as i64);
        tenant.counts.server_time_ns.add(transfer(reply_bytes));
        if reply_bytes == 0 || charge.may_block {
            return;
        }
        let each = (reply_bytes / charge.requests.max(1) as usize).min(1 << 30) as u32;
        tenant.local_fair.reply_bytes.update(|usual| usual - usual / 4 + each / 4);

        let (lane, taken) = (&mut self.fair.lanes[lane], self.now - charge.sent_at);
        lane.note_round_trip(taken.as_nanos() as u64);
        if charge.classes.is_empty() {
            return;
        }
        let expected = LATE + 2 * (in_flight + lane.shortest_round_trip);
        if !charge.is_timed && taken.as_nanos() as u64 > expected {
            let until = self.now + (taken * DOUBT_FACTOR).min(LONGEST_DOUBT);
            tenant.local_fair.doubted_until.update(|before| before.max(Some(until)));
        }
        let is_large = each as usize >= LARGE_REPLY || reply_bytes >= 32 * LARGE_REPLY;
        if is_large && charge.classes.has_whole_read() {
            let is_shared = lane.has_neighbours(NEIGHBOURS_STAY, self.now);
            tenant.fair.big_keys.note_large_reply(charge.classes, is_shared, self.now);
        }
    }

    pub fn shortest_round_trip(&mut self, tenant: &Rc<LocalTenant>, node: NodeId) -> Duration {
        let lane = self.lane(tenant, node);
        Duration::from_nanos(self.fair.lanes[lane].shortest_round_trip)
    }

    /// Whether another tenant has used the server lately.
    pub fn has_neighbours(&mut self, tenant: &Rc<LocalTenant>, node: NodeId) -> bool {
        let lane = self.lane(tenant, node);
        self.fair.lanes[lane].has_neighbours(NEIGHBOURS_STAY, self.now)
    }
}
