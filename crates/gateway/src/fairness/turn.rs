//! Asking for a tenant's turn: for a run of the fast path, and for any other request.

use cotenant_commands::{Action, Command, CostClass, Flags, Keys, Script};
use cotenant_resp::{Request, RequestBuf};

use super::estimates::{DEAR, Estimates, Work, transfer};
use super::lanes::{LaneId, Waiter};
use super::timing::Mark;
use crate::backend::LinkId;
use crate::client::{ClientId, Wait};
use crate::request::{Aim, Stop};
use crate::tenant::LocalTenant;
use crate::worker::Worker;

/// For a request that the gateway answers itself, so that a flood of those takes turns too.
const LOCAL_COST: u64 = 500;

/// What is left for a run of the fast path.
pub struct Budget {
    time: i64,
    requests: u64,
    bytes: i64,
    /// What each request is expected to add to what the table says, and to its own size.
    usual_time: u64,
    reply_bytes: usize,
    work: Work,
}

impl Budget {
    /// Whether the request can be part of the run. If so, it is counted.
    #[inline(always)]
    pub fn take(&mut self, command: &Command, request: Request, estimates: &Estimates) -> bool {
        let (table_cost, class) = (Work::table_cost(command, request.len()), command.cost.class);
        let learnt = if class == CostClass::STEADY { 0 } else { estimates.of(class) };
        let is_spent =
            u64::from(self.work.requests) == self.requests || self.time.min(self.bytes) <= 0;
        if is_spent || table_cost + learnt >= DEAR {
            return false;
        }
        self.work.add_steady(table_cost);
        if class != CostClass::STEADY {
            self.work.add_learnt(class, learnt);
        }
        self.time -= (table_cost + learnt + self.usual_time) as i64;
        self.bytes -= (request.bytes().len() + self.reply_bytes) as i64;
        true
    }
}

/// What is known of the run or request that is starting. It is empty in between.
#[derive(Default)]
pub struct Starting {
    /// Until it is launched.
    pub(super) work: Option<Work>,
    /// It may wait on the server for any time, without using it.
    pub(super) may_block: bool,
    /// Until it is launched there.
    pub(super) timed_on: Option<LinkId>,
    pub(super) is_launched: bool,
    pub(super) counts_for_rates: bool,
    /// For timing it. A whole read comes with its stored key.
    mark: Option<(Mark, Work, Option<Vec<u8>>)>,
}

impl Worker {
    /// `None` if the client cannot send on this link now.
    #[inline]
    pub fn begin_run(&mut self, id: ClientId, link: LinkId) -> Option<Budget> {
        let client = &self.clients[id];
        let tenant = client.session.tenant.clone().filter(|_| client.verdict.is_none())?;
        let [requests, bytes] = self.rate_allowance(id, &tenant);
        let lane = self.lane(&tenant, self.links[link].node);
        let reply_bytes = tenant.local_fair.reply_bytes.get() as usize;
        (requests > 0 && bytes > 0 && self.has_credit(&tenant, lane, 1)).then(|| Budget {
            time: self.fair.lanes[lane].credit,
            requests,
            bytes: bytes.min(i64::MAX as u64) as i64,
            usual_time: tenant.fair.estimates.of(CostClass::STEADY) + transfer(reply_bytes),
            reply_bytes,
            work: Work::default(),
        })
    }

    /// Launches a run that starts at this place in the link's `out`, and took `bytes` of input.
    #[inline]
    pub fn end_run(
        &mut self,
        id: ClientId,
        budget: Budget,
        (link, start): (LinkId, usize),
        bytes: usize,
        launch: impl FnOnce(&mut Self),
    ) {
        let Some(tenant) = self.clients[id].session.tenant.clone() else { return };
        let (work, mark) = (budget.work, Mark { start, ..self.mark(link) });
        let is_timed = tenant.wants_timing(&work, self.now);
        let starting = &mut self.fair.starting;
        (starting.work, starting.timed_on) = (Some(work), is_timed.then_some(link));
        tenant.fair.take(work.requests, bytes as i64);
        launch(self);
        self.fair.starting.is_launched = false;
        if is_timed {
            self.time_work(tenant, mark, work, None);
        }
    }

    /// Lets a request off the fast path start, or makes it wait for its tenant's turn.
    pub fn take_turn(
        &mut self,
        id: ClientId,
        command: &Command,
        request: Request,
    ) -> Result<(), Stop> {
        let may_block = match command.action {
            Action::Block(_) => command.keys.may_block(request),
            Action::Wait => true,
            Action::Forward(_) | Action::Restore | Action::Move | Action::Copy => false,
            Action::Publish | Action::Exec | Action::Watch | Action::Script(Script::Run) => false,
            _ => return Ok(()),
        };
        let (tenant, session) = (self.tenant(id)?, &self.clients[id].session);
        let transaction = session.transaction.as_ref().filter(|_| command.action == Action::Exec);
        let queued = transaction.map_or(&[][..], |transaction| transaction.queued());
        let (mut work, estimates) = (Work::default(), &tenant.fair.estimates);
        match may_block {
            true => work.add_steady(Work::table_cost(command, request.len())),
            false => estimates.add(&mut work, command, request),
        }
        queued.iter().for_each(|(command, its)| estimates.add(&mut work, command, its.request()));

        let aim = tenant.first_aim(command, request, queued);
        let lane = self.lane(&tenant, self.node_for(&tenant, aim)?);
        let cost = estimates.total(&work) + transfer(request.bytes().len());
        if !self.has_credit(&tenant, lane, cost) {
            self.queue_client(id, lane, cost);
            return Err(Stop::Wait(Wait::Replies));
        }
        let is_whole_read = command.flags.has(Flags::WHOLE_READ);
        let is_timed = (is_whole_read && tenant.fair.big_keys.is_alert())
            || (!may_block && tenant.wants_timing(&work, self.now));
        let link = if is_timed { self.link_for(id, aim).ok() } else { None };
        let prefix = tenant.prefix(self.clients[id].session.database);
        let key = || is_whole_read.then(|| prefix.store(request.arg(1))).flatten();
        let mark = link.map(|link| (self.mark(link), work, key()));
        let starting = &mut self.fair.starting;
        (starting.work, starting.may_block) = (Some(work), may_block);
        (starting.timed_on, starting.mark) = (link, mark);
        Ok(())
    }

    pub fn is_starting_timed_work(&self) -> bool {
        self.fair.starting.mark.is_some()
    }

    pub fn is_starting_a_block(&self) -> bool {
        self.fair.starting.may_block
    }

    /// After every try at a request off the fast path. `taken` is its size, unless it has to wait.
    pub fn end_request(&mut self, id: ClientId, taken: Option<usize>) {
        let starting = std::mem::take(&mut self.fair.starting);
        let client = &mut self.clients[id];
        let Some((bytes, tenant)) = taken.zip(client.session.tenant.clone()) else { return };
        client.verdict = None;
        if starting.counts_for_rates {
            tenant.fair.take(1, bytes as i64);
        }
        if let (Some((mark, work, key)), None) = (starting.mark, starting.timed_on) {
            self.time_work(tenant, mark, work, key);
        } else if !starting.is_launched {
            let lane = self.lane(&tenant, tenant.node());
            let has_credit = self.has_credit(&tenant, lane, LOCAL_COST);
            self.fair.spend_locally(lane, LOCAL_COST);
            if !has_credit {
                self.queue_client(id, lane, LOCAL_COST);
            }
        }
    }

    fn queue_client(&mut self, id: ClientId, lane: LaneId, cost: u64) {
        self.clients[id].is_queued = true;
        self.queue(lane, Waiter::Client(id), cost);
    }
}

impl LocalTenant {
    /// Where the first key of a request, or of its transaction, is.
    fn first_aim(
        &self,
        command: &Command,
        request: Request,
        queued: &[(Command, RequestBuf)],
    ) -> Aim {
        let first_slot = |keys: Keys, request: Request| {
            let mut slot = None;
            keys.for_each(request, |at| {
                _ = slot.get_or_insert_with(|| self.slot_of(request.arg(at)))
            });
            slot
        };
        let of_queued =
            || queued.iter().find_map(|(command, its)| first_slot(command.keys, its.request()));
        let slot = self.is_spread().then(|| first_slot(command.keys, request).or_else(of_queued));
        // Guarded, since that may follow any request in flight.
        Aim { slot: slot.flatten().or(self.aim_anywhere().slot), ..Aim::default() }.guarded()
    }
}
