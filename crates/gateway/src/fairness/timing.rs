//! Measuring server time by sending TIME before and after a piece of work.
//!
//! The gateway's own clock would also count the network, and the neighbours' turns.

use std::cell::Cell;
use std::rc::Rc;
use std::time::Instant;

use cotenant_resp::{Commands, Frames, Protocol, parse_int};

use super::estimates::{DEAR, Work, transfer};
use super::lanes::Waiter;
use crate::backend::{Failure, Handler, LinkId, NodeId, Pending, call, until_probed};
use crate::tenant::LocalTenant;
use crate::worker::Worker;
use crate::worker::task::{defer, with};

/// Of estimated server time. Two more commands in this long cost the server next to nothing.
pub const SAMPLE_EVERY: i64 = 2_000_000;
/// An estimate that depends on the data may be far too low, so it is checked this often at least.
const MOST_VARIED_RUNS: i64 = 32;
/// A whole read that takes this long is worth asking the length of its key next time.
const SLOW_READ: u64 = 500_000;
const PINGS: usize = 4;
const TIME: &[u8] = b"*1\r\n$4\r\nTIME\r\n";

/// A place in a link's output and in its queue, good until the end of the turn.
#[derive(Clone, Copy)]
pub struct Mark {
    pub link: LinkId,
    pub start: usize,
    pub entry: usize,
}

impl LocalTenant {
    #[inline]
    pub(super) fn wants_timing(&self, work: &Work, now: Instant) -> bool {
        let (local, cost) = (&self.local_fair, self.fair.estimates.total(work));
        let least = if work.is_steady() { 0 } else { SAMPLE_EVERY / MOST_VARIED_RUNS };
        let left = local.until_sample.get() - (cost as i64).max(least);
        local.until_sample.set(if left > 0 { left } else { SAMPLE_EVERY });
        let is_doubted = || local.doubted_until.get().is_some_and(|until| now < until);
        left <= 0 || (!work.is_steady() && (cost >= DEAR || is_doubted()))
    }
}

impl Worker {
    #[inline]
    pub(super) fn mark(&self, id: LinkId) -> Mark {
        let link = &self.links[id];
        Mark { link: id, start: link.out.bytes.len(), entry: link.pending.len() }
    }

    /// Times all that the link has been given since the mark. `then` gets `None` if that fails.
    fn time_since(&mut self, mark: Mark, then: impl FnOnce(&mut Self, Option<u64>) + 'static) {
        let Some(link) = self.links.get_mut(mark.link) else { return then(self, None) };
        let started = Rc::new(Cell::new(None));
        let start = started.clone();
        let first = Handler::Then(Box::new(move |_, reply| start.set(nanoseconds(reply))));
        link.out.bytes.splice(mark.start..mark.start, TIME.iter().copied());
        link.pending.insert(mark.entry, Pending::internal(1, first));
        self.send_then(
            mark.link,
            Commands { bytes: TIME.into(), count: 1 },
            move |worker, reply| {
                let span = nanoseconds(reply).zip(started.get());
                // A server's clock can be set while it runs.
                let longest = worker.directory.limits.backend_timeout.as_nanos() as u64;
                let taken = span.and_then(|(end, start)| end.checked_sub(start));
                then(worker, taken.filter(|taken| *taken <= longest));
            },
        );
    }

    /// Times work that has been charged by its estimate, learns from it, and corrects the charge.
    pub(super) fn time_work(
        &mut self,
        tenant: Rc<LocalTenant>,
        mark: Mark,
        work: Work,
        key: Option<Vec<u8>>,
    ) {
        let Some(node) = self.links.get(mark.link).map(|link| link.node) else { return };
        let (lane, estimate) = (self.lane(&tenant, node), tenant.fair.estimates.total(&work));
        let sent_at = self.now;
        self.time_since(mark, move |worker, taken| {
            // Where TIME is withheld, the time beyond the round trip is the next best figure.
            let round_trip = worker.fair.lanes[lane].shortest_round_trip;
            let waited = ((worker.now - sent_at).as_nanos() as u64).saturating_sub(round_trip);
            let cost = match taken.or((work.requests == 1 && !work.is_steady()).then_some(waited)) {
                Some(taken) => tenant.fair.estimates.learn(&work, taken),
                None => estimate,
            };
            worker.fair.release(lane, 0, cost as i64 - estimate as i64);
            tenant.counts.server_time_ns.add(cost);
            let big_keys = &tenant.fair.big_keys;
            if let Some(key) = key.filter(|_| cost >= SLOW_READ && big_keys.is_alert()) {
                big_keys.set(&key, true);
            }
        });
    }
}

fn nanoseconds(reply: Result<&[u8], Failure>) -> Option<u64> {
    let mut parts = Frames::new(reply.ok()?).next()?.items();
    let mut next = || u64::try_from(parse_int(parts.next()?.string()?)?).ok();
    next()?.checked_mul(1_000_000)?.checked_add(next()?)?.checked_mul(1000)
}

/// For a node that carries no requests yet. Later round trips may all include a queue.
pub async fn measure_round_trip(node: NodeId, link: LinkId) {
    let mut shortest = u64::MAX;
    for _ in 0..PINGS {
        let start = with(|worker| worker.now).await;
        if call(link, Commands::one(&["PING"])).await.is_err() {
            return;
        }
        shortest = shortest.min((with(|worker| worker.now).await - start).as_nanos() as u64);
    }
    with(move |worker| worker.fair.set_round_trip(node, shortest)).await;
}

/// Sends a slice of a task's work when it is the tenant's turn, and charges the tenant for it.
/// Without a link of the task's own, it takes the node's shared one, and replies are in RESP2.
pub async fn call_in_turn(
    tenant: &Rc<LocalTenant>,
    node: NodeId,
    link: Option<LinkId>,
    commands: Commands,
    estimate: u64,
) -> Result<Vec<u8>, Failure> {
    until_probed(node).await;
    let tenant = tenant.clone();
    defer(move |worker, resolver| {
        let lane = worker.lane(&tenant, node);
        let has_credit = worker.has_credit(&tenant, lane, estimate);
        let send = move |worker: &mut Worker| {
            let link = match link.map_or_else(|| worker.shared_link(node, Protocol::Resp2), Ok) {
                Ok(link) if worker.links.contains_key(link) => link,
                _ => return resolver.resolve(worker, Err(Failure::NotSent)),
            };
            let (reserved, mark) = (worker.fair.spend(lane, estimate), worker.mark(link));
            let (sent, reply_bytes) = (commands.bytes.len(), Rc::new(Cell::new(0)));
            let received = reply_bytes.clone();
            worker.send_then(link, commands, move |worker, replies| {
                reply_bytes.set(replies.map_or(0, <[u8]>::len));
                resolver.resolve(worker, replies.map(<[u8]>::to_vec));
            });
            worker.time_since(mark, move |worker, taken| {
                let cost = taken.unwrap_or(estimate) + transfer(sent + received.get());
                worker.fair.release(lane, reserved, cost as i64 - estimate as i64);
                tenant.counts.server_time_ns.add(cost);
            });
        };
        match has_credit {
            true => send(worker),
            false => worker.queue(lane, Waiter::Task(Box::new(send)), estimate),
        }
    })
    .await
}
