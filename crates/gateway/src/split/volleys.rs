//! A split key's fast path, for a client's consecutive requests on that one key.
//!
//! Commands on one member go straight onto the links, as a volley. Others, and all while the key is
//! being copied, share one task. Either way the client starts nothing else until they are answered.

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use cotenant_commands::{Action, Command, Keys as KeySpec, Names, Table};
use cotenant_jobs::keys::split::Stage;
use cotenant_quotas::Credit;
use cotenant_resp::{Encode, Frames, Protocol, Request, RequestLimits, RequestParser};
use cotenant_split::{Call, LEASE, Outcome, Volley};

use super::Key;
use super::links::Links;
use crate::backend::{Failure, Handler, LinkId, NodeId};
use crate::client::{ClientId, Ticket};
use crate::fairness::Budget;
use crate::request::{Aim, Allowance, Reach, Run, Tally};
use crate::tenant::LocalTenant;
use crate::worker::Worker;
use crate::worker::task::{sleep, with};

/// After a request, a key's lease is renewed so many times: for about ten seconds.
const RENEWALS: u32 = 120;

/// Which of a client's next requests may start, by the rules of `Worker::forward_run`.
struct Gate {
    tenant: Rc<LocalTenant>,
    key: Arc<Key>,
    table: Arc<Table>,
    protocol: Protocol,
    allowance: Allowance,
    credit: Credit,
    /// Where the first request has the key's name.
    name: std::ops::Range<usize>,
    requests: u32,
    used: usize,
    /// What is left of the client's flight, and what each request takes of it.
    room: usize,
    reply_weight: usize,
}

impl Gate {
    #[inline]
    fn next<'a>(
        &self,
        parser: &'a mut RequestParser,
        input: &'a [u8],
    ) -> Option<(Command, Request<'a>, usize)> {
        let has_room = self.used + self.requests as usize * self.reply_weight < self.room;
        if !has_room || self.requests >= self.allowance.requests {
            return None;
        }
        let (request, length) = parser.parse(&input[self.used..], self.allowance.limits).ok()??;
        request.get(1).filter(|name| **name == input[self.name.clone()])?;
        let command = self.table.resolve(request).ok()?;
        let is_let_through = is_plain(command)
            && !command.flags.has(self.allowance.diverted)
            && self.tenant.policy.borrow().rules.waves_through(command, request);
        is_let_through.then_some((*command, request, length))
    }

    fn call(&self, command: &Command, request: Request) -> Call {
        Call { name: command.name, request: request.to_buf(), protocol: self.protocol }
    }
}

fn is_plain(command: &Command) -> bool {
    command.keys == KeySpec::FIRST && matches!(command.action, Action::Forward(Names::Nowhere))
}

/// A volley's commands for one node.
struct Lane {
    node: NodeId,
    run: Run,
    budget: Budget,
    input_bytes: usize,
    needs_probes: bool,
}

pub(super) struct Flight {
    gate: Gate,
    pub volley: Volley,
    ticket: Ticket,
    /// As the client sent them, in case some must be made again.
    requests: Vec<u8>,
    /// By lane.
    replies: Vec<Vec<u8>>,
    /// Lanes, and the probes that follow them.
    missing: usize,
}

impl Worker {
    /// Returns the bytes of input that it has taken, or `None` if the next request is not for it.
    #[inline(never)]
    pub fn forward_on_split_key(
        &mut self,
        id: ClientId,
        parser: &mut RequestParser,
        input: &[u8],
    ) -> Option<usize> {
        let client = &self.clients[id];
        let tenant = client.session.tenant.as_ref()?;
        let (keys, mut allowance) = (tenant.splits.current()?, self.allowance(tenant));
        // All are for one key, so the first can stand for whichever is due to be sampled.
        allowance.requests = if tenant.gates.are_open() { Volley::MOST_SHOTS as u32 } else { 0 };
        let (first, _) = parser.parse(input, allowance.limits).ok()??;
        let (record, key) = keys.named(tenant.prefix(client.session.database), first.get(1)?)?;
        let table = &self.nodes[tenant.node()].table;
        let command = *table.resolve(first).ok().filter(|command| is_plain(command))?;
        // An inline request is not a part of the input as it is parsed.
        if record.stage != Stage::Routed || client.flight.runs > 0 || input[0] != b'*' {
            return None;
        }
        let volley = key.split.volley(Instant::now());
        let volley = volley.filter(|volley| volley.aim(&key.split, command.name, first).is_some());
        let gate = Gate {
            tenant: tenant.clone(),
            key: key.clone(),
            table: table.clone(),
            protocol: client.session.protocol,
            allowance,
            credit: tenant.memory.credit_for_run(self.shared.workers.len()),
            name: first.range(1),
            requests: 0,
            used: 0,
            room: client.flight.room(),
            reply_weight: client.flight.expected_reply(true),
        };
        self.keep_leased(&gate.tenant, &gate.key);
        self.clients[id].session.last_command = command.name;
        let (tenant, limits) = (gate.tenant.clone(), gate.allowance.limits);
        let used = match volley {
            Some(volley) => self.fire(id, gate, volley, parser, input),
            None => self.share_task(id, gate, parser, input),
        }?;
        if tenant.hot.countdown.left() == 0
            && let Ok(Some((first, _))) = RequestParser::default().parse(input, limits)
        {
            self.sample_if_due(id, first, self.before_request(id));
        }
        Some(used)
    }

    fn fire(
        &mut self,
        id: ClientId,
        mut gate: Gate,
        mut volley: Volley,
        parser: &mut RequestParser,
        input: &[u8],
    ) -> Option<usize> {
        let (tenant, mut lanes) = (gate.tenant.clone(), Vec::<Lane>::new());
        while let Some((command, request, length)) = gate.next(parser, input)
            && input[gate.used] == b'*'
            && let Some(mut shot) = volley.aim(&gate.key.split, command.name, request)
        {
            let node = self.routes[tenant.routes].node_of(shot.slot);
            let at = lanes.iter().position(|lane| lane.node == node).unwrap_or(lanes.len());
            if at == lanes.len() {
                let aim =
                    Aim { slot: tenant.is_on_cluster.then_some(shot.slot), reach: Reach::Write };
                let Some((link, budget)) = self.budget_for(id, aim) else { break };
                let start = self.links[link].out.bytes.len();
                let run = Run { link, aim, start, replies: 0, reply_weight: 0 };
                lanes.push(Lane { node, run, budget, input_bytes: 0, needs_probes: false });
            }
            let lane = &mut lanes[at];
            if !(gate.credit.take(&command, request)
                && lane.budget.take(&command, request, &tenant.fair.estimates))
            {
                break;
            }
            shot.lane = at as u8;
            let out = &mut self.links[lane.run.link].out.bytes;
            volley.fire(shot, request, out);
            lane.run.replies += 1;
            lane.needs_probes |= shot.needs_probes();
            lane.run.reply_weight += gate.reply_weight;
            lane.input_bytes += length;
            (gate.requests, gate.used) = (gate.requests + 1, gate.used + length);
        }
        lanes.pop_if(|lane| lane.run.replies == 0);
        let (requests, used) = (gate.requests, Some(gate.used).filter(|used| *used > 0)?);
        tenant.memory.charge_run(&gate.credit);
        let (client, kind) = (&mut self.clients[id], gate.key.split.kind);
        client.in_task = true;
        self.volleys.fired += 1;
        let flight = Rc::new(RefCell::new(Flight {
            gate,
            volley,
            ticket: client.outbox.reserve(),
            requests: input[..used].to_vec(),
            replies: vec![Vec::new(); lanes.len()],
            missing: lanes.iter().map(|lane| 1 + usize::from(lane.needs_probes)).sum(),
        }));
        for (at, Lane { run, budget, input_bytes, needs_probes, .. }) in
            lanes.into_iter().enumerate()
        {
            if needs_probes {
                self.volleys.ask(run.link, kind, (id, flight.clone(), at as u8));
            }
            let (flight, count) = (flight.clone(), run.replies);
            let arrive = move |worker: &mut Worker, replies: Result<&[u8], Failure>| {
                let errors = replies.err().map(|failure| errors(failure, count));
                let replies = errors.as_deref().or(replies.ok()).unwrap_or_default();
                worker.arrive(id, flight, Some((at, replies)));
            };
            self.end_run(id, budget, (run.link, run.start), input_bytes, |worker| {
                worker.launch(id, run, Handler::Then(Box::new(arrive)), false);
                worker.volleys.launches += 1;
            });
        }
        self.account(id, Tally { requests, bytes: used, suspect: &input[..used], may_write: &[] });
        Some(used)
    }

    fn budget_for(&mut self, id: ClientId, aim: Aim) -> Option<(LinkId, Budget)> {
        let link = self.link_for(id, aim).ok()?;
        Some((link, self.begin_run(id, link)?))
    }

    /// For a lane with its replies, or for the probes that follow one.
    pub(super) fn arrive(
        &mut self,
        id: ClientId,
        shared: Rc<RefCell<Flight>>,
        lane: Option<(usize, &[u8])>,
    ) {
        let mut flight = shared.borrow_mut();
        flight.missing -= 1;
        if flight.missing > 0 {
            if let Some((at, replies)) = lane {
                flight.replies[at] = replies.to_vec();
            }
            return;
        }
        drop(flight);
        let Some(flight) = Rc::into_inner(shared).map(RefCell::into_inner) else {
            unreachable!("every lane has arrived")
        };
        let mut lanes = Vec::from_iter(flight.replies.iter().map(|it| Frames::new(it)));
        if let Some((at, replies)) = lane {
            lanes[at] = Frames::new(replies);
        }
        let landing = flight.volley.land(&flight.gate.key.split, &mut lanes, Instant::now());
        if landing.is_clean() {
            let replies = landing.outcomes.iter().filter_map(|outcome| match outcome {
                Outcome::Done(reply) => Some(*reply),
                _ => None,
            });
            return self.deliver_all(id, flight.ticket, replies);
        }
        let (landing, Flight { gate, volley, ticket, requests, .. }) = (landing.to_owned(), flight);
        let (mut calls, mut parser) = (Vec::new(), RequestParser::default());
        for frame in Frames::new(&requests) {
            let limits = RequestLimits { bytes: requests.len(), arguments: requests.len() };
            if let Ok(Some((request, _))) = parser.parse(frame.raw(), limits)
                && let Ok(command) = gate.table.resolve(request)
            {
                calls.push(gate.call(command, request));
            }
        }
        self.spawn(async move {
            let mut links = Links::new(gate.tenant, Some(id));
            let replies = gate.key.split.on(&mut links).repair(&volley, &calls, landing).await;
            with(move |worker| worker.deliver_all(id, ticket, replies.iter().map(|it| &it[..])))
                .await;
        });
    }

    fn deliver_all<'a>(
        &mut self,
        id: ClientId,
        ticket: Ticket,
        all: impl Iterator<Item = &'a [u8]>,
    ) {
        self.deliver_some(id, ticket, all);
        let client = &mut self.clients[id];
        client.outbox.finish(ticket);
        (client.in_task, client.held_elsewhere) = (false, 0);
        if client.wait == crate::client::Wait::Replies {
            self.wake(id);
        }
    }

    fn deliver_some<'a>(
        &mut self,
        id: ClientId,
        ticket: Ticket,
        some: impl Iterator<Item = &'a [u8]>,
    ) {
        let (client, mut bytes, mut count) = (&mut self.clients[id], 0, 0);
        self.spares.lend(&mut client.outbox.ready);
        for reply in some {
            client.outbox.relay(ticket, reply, reply.starts_with(b"-").into());
            (bytes, count) = (bytes + reply.len(), count + 1);
        }
        client.flight.observe(bytes, count);
        self.flush_later(id);
    }

    /// The requests share round trips. What they cost the server is charged as they are sent.
    fn share_task(
        &mut self,
        id: ClientId,
        mut gate: Gate,
        parser: &mut RequestParser,
        input: &[u8],
    ) -> Option<usize> {
        let (tenant, mut calls) = (gate.tenant.clone(), Vec::new());
        let (_, mut budget) = self.budget_for(id, tenant.aim_anywhere())?;
        while let Some((command, request, length)) = gate.next(parser, input)
            && gate.key.split.kind.has(command.name)
            && !gate.key.split.is_over()
            && gate.credit.take(&command, request)
            && budget.take(&command, request, &tenant.fair.estimates)
        {
            calls.push(gate.call(&command, request));
            (gate.requests, gate.used) = (gate.requests + 1, gate.used + length);
        }
        let (requests, used) = (gate.requests, Some(gate.used).filter(|used| *used > 0)?);
        tenant.memory.charge_run(&gate.credit);
        tenant.fair.take(requests, used as i64);
        self.clients[id].in_task = true;
        let ticket = self.clients[id].outbox.reserve();
        self.spawn(async move {
            let (mut links, mut done) = (Links::new(gate.tenant.clone(), Some(id)), 0);
            while done < calls.len() {
                let replies = gate.key.split.on(&mut links).execute(&calls[done..]).await;
                done += replies.len();
                gate.tenant.fair.take(0, replies.iter().map(Vec::len).sum::<usize>() as i64);
                let is_closed = with(move |worker| {
                    worker.deliver_some(id, ticket, replies.iter().map(|it| &it[..]));
                    worker.clients[id].is_closed()
                });
                done = if is_closed.await { calls.len() } else { done };
            }
            with(move |worker| worker.deliver_all(id, ticket, [].into_iter())).await;
        });
        self.account(id, Tally { requests, bytes: used, suspect: &input[..used], may_write: &[] });
        Some(used)
    }

    /// Renews the lease of a key that is in use, so that its requests need not.
    pub(super) fn keep_leased(&mut self, tenant: &Rc<LocalTenant>, key: &Arc<Key>) {
        if key.is_kept_leased.load(Relaxed) || key.is_kept_leased.swap(true, Relaxed) {
            return;
        }
        let (key, mut links) = (key.clone(), Links::new(tenant.clone(), None));
        self.spawn(async move {
            for _ in 0..RENEWALS {
                sleep(LEASE / 3).await;
                if key.split.is_over() || key.split.on(&mut links).renew().await.is_err() {
                    break;
                }
            }
            key.is_kept_leased.store(false, Relaxed);
        });
    }
}

fn errors(failure: Failure, count: u32) -> Vec<u8> {
    let mut error = Vec::new();
    error.error(failure.to_string());
    error.repeat(count as usize)
}
