//! Putting a client's requests on a link.

use cotenant_commands::{Action, Command, CostClass, Flags, Names, rewrite_command};
use cotenant_resp::{Encode, Lookups, Request, RequestParser};

use super::{Aim, Reach, Stop, Tally, Translation};
use crate::backend::{Handler, LinkId, NodeId, NodeState, Pending};
use crate::client::{ClientId, Ticket, Wait};
use crate::tenant::LocalTenant;
use crate::worker::Worker;

/// Requests that have just been appended to a link's `out`.
pub struct Run {
    pub link: LinkId,
    pub aim: Aim,
    /// Where in `out` they start.
    pub start: usize,
    pub replies: u32,
    pub reply_weight: usize,
}

impl Worker {
    /// The fast path: rewrites consecutive plain commands into a link, as one entry in its queue.
    /// Returns the bytes that they took, and leaves anything else, errors too, to `run_one`.
    #[inline]
    pub(super) fn forward_run(
        &mut self,
        id: ClientId,
        parser: &mut RequestParser,
        input: &[u8],
    ) -> usize {
        let session = &self.clients[id].session;
        let Some(tenant) = session.tenant.as_ref().filter(|_| session.is_plain()) else { return 0 };
        let (is_on_cluster, has_split_keys) = (tenant.is_on_cluster, tenant.splits.any());
        if has_split_keys && let Some(used) = self.forward_on_split_key(id, parser, input) {
            return used;
        }
        match is_on_cluster {
            true => self.forward_as::<true>(id, parser, input),
            false => self.forward_as::<false>(id, parser, input),
        }
        .unwrap_or(0)
    }

    /// On a cluster, a run has one key at most in each command, and all are on one node.
    #[inline]
    fn forward_as<const ON_CLUSTER: bool>(
        &mut self,
        id: ClientId,
        parser: &mut RequestParser,
        input: &[u8],
    ) -> Option<usize> {
        let tenant = self.clients[id].session.tenant.as_ref()?;
        let allowance = Some(self.allowance(tenant)).filter(|allowance| allowance.requests > 0)?;
        let (limits, has_hot_keys) = (allowance.limits, tenant.hot.keys.any_breaks_runs());
        let mut aim = Aim::default();
        if ON_CLUSTER {
            let (first, _) = parser.parse(input, limits).ok()?.filter(|(r, _)| !r.is_empty())?;
            let command = self.nodes[tenant.node()].table.resolve(first).ok()?;
            aim.slot = tenant.aim(command, first).ok()?.slot;
        }
        let link = self.link_for(id, aim).ok()?;
        let mut budget = self.begin_run(id, link)?;

        let client = &mut self.clients[id];
        let tenant = client.session.tenant.as_ref()?;
        let (table, prefix) =
            (&*self.nodes[tenant.node()].table, tenant.prefix(client.session.database));
        let (node, routes) = (self.links[link].node, &self.routes[tenant.routes]);
        let is_in_run = |own: Aim| {
            own.reach <= Reach::Write
                && own.slot.map(|slot| routes.node_of(slot)) == aim.slot.map(|_| node)
        };
        let out = &mut self.links[link].out.bytes;

        let (policy, splits) = (tenant.policy.borrow(), tenant.splits.current());
        let mut credit = tenant.memory.credit_for_run(self.shared.workers.len());
        let (start, room) = (out.len(), client.flight.room());
        let expected = [false, true].map(|is_write| client.flight.expected_reply(is_write));
        let (mut used, mut tally, mut reply_weight) = (0, Tally::default(), 0);
        let (mut lookups, mut suspect_at) = (Lookups::default(), 0);
        while used + reply_weight < room
            && tally.requests < allowance.requests
            && let Ok(Some((request, length))) = parser.parse(&input[used..], limits)
            && !request.is_empty()
            && let Ok(command) = table.resolve(request)
            && matches!(command.action, Action::Forward(Names::Nowhere))
            && !command.flags.has(allowance.diverted)
            && policy.rules.waves_through(command, request)
            && !(has_hot_keys && used > 0 && tenant.hot.keys.breaks_run(command, request))
            && !splits.as_ref().is_some_and(|keys| keys.concern(command, request, prefix))
            && (!ON_CLUSTER
                || is_simple(command) && tenant.aim(command, request).is_ok_and(is_in_run))
            && credit.take(command, request)
            && budget.take(command, request, &tenant.fair.estimates)
            && rewrite_command(request, command, prefix, out).is_ok()
        {
            lookups.mark(tally.requests, command.flags.has(Flags::LOOKUP));
            suspect_at = if command.cost.class == CostClass::STEADY { suspect_at } else { used };
            used += length;
            tally.requests += 1;
            reply_weight += expected[usize::from(command.flags.has(Flags::WRITE))];
            client.session.last_command = command.name;
        }
        drop(policy);
        if tally.requests > 0 {
            tenant.memory.charge_run(&credit);
            let run = Run { link, aim, start, replies: tally.requests, reply_weight };
            self.end_run(id, budget, (link, start), used, |worker| {
                worker.launch(id, run, Handler::Forward, ON_CLUSTER);
                worker.expect_lookups(link, lookups);
            });
            let (suspect, may_write) = (&input[suspect_at..used], &input[..used]);
            self.account(id, Tally { bytes: used, suspect, may_write, ..tally });
        }
        Some(used)
    }

    /// Sends one request that has a single command as its stored form.
    pub fn forward_one(
        &mut self,
        id: ClientId,
        command: Command,
        request: Request,
    ) -> Result<(), Stop> {
        let mut scope = self.scope(id)?;
        let aim = match scope.tenant.aim(&command, request) {
            Ok(aim) => aim,
            Err(cross_slot) => return self.fan_out_keys(id, command, request).ok_or(cross_slot)?,
        };
        if let Some(slot) = aim.slot {
            scope.run = self.nodes[self.routes[scope.tenant.routes].node_of(slot)].run.unwrap_or(0);
        }
        if self.read_from_replica(id, (&scope, aim), command, request) {
            return Ok(());
        }
        if let Some(sent) = self.lead_read(id, (&scope, aim), command, request) {
            return sent;
        }
        if scope.sorts_in_script(command, request) {
            return self.sort_in_script(id, &scope, request);
        }
        let with_ttls = self.with_ttls(&scope, command, request);
        if with_ttls.follow_ups.count > 0 {
            return self.write_with_follow_ups(id, (scope, aim), command, request, with_ttls);
        }
        let request = with_ttls.request(request);
        let link = self.link_for(id, aim)?;
        let out = &mut self.links[link].out.bytes;
        let start = out.len();
        let handler = match scope.translate(command, request, out)? {
            Translation::Plain => Handler::Forward,
            Translation::Shaped(shape) => Handler::Shape(shape),
        };
        let reply_weight = self.clients[id].flight.expected_reply(command.flags.has(Flags::WRITE));
        let run = Run { link, aim, start, replies: 1, reply_weight };
        self.launch(id, run, handler, scope.tenant.is_on_cluster);
        if command.flags.has(Flags::LOOKUP) {
            self.expect_lookups(link, Lookups::ALL);
        }
        Ok(())
    }

    /// For the run that has just been launched.
    #[inline(always)]
    pub fn expect_lookups(&mut self, link: LinkId, lookups: Lookups) {
        if let Some(run) = self.links[link].pending.back_mut() {
            run.lookups = lookups;
        }
    }

    /// Sends commands that together make the reply to one request. Redirects go to the handler.
    pub fn submit(
        &mut self,
        id: ClientId,
        (link, aim): (LinkId, Aim),
        wire: &[u8],
        replies: u32,
        handler: Handler,
    ) -> Ticket {
        let out = &mut self.links[link].out.bytes;
        let (start, reply_weight) = (out.len(), self.clients[id].flight.expected_reply(false));
        out.raw(wire);
        self.launch(id, Run { link, aim, start, replies, reply_weight }, handler, false)
    }

    /// With `follows_redirects`, the handler gets each request's final reply.
    #[inline]
    pub fn launch(
        &mut self,
        id: ClientId,
        run: Run,
        handler: Handler,
        follows_redirects: bool,
    ) -> Ticket {
        let (client, link) = (&mut self.clients[id], &mut self.links[run.link]);
        let request_bytes = link.out.bytes.len() - run.start;
        let (ticket, weight) = (client.outbox.reserve(), request_bytes + run.reply_weight);
        client.flight.add(run.link, run.aim.reach, self.routing_changes);
        (self.hot.launches, self.hot.last_link) = (self.hot.launches + 1, run.link);
        client.flight.last_launch = self.hot.launches;
        client.flight.weight += weight;
        client.flight.request_bytes += request_bytes;
        let mut pending = Pending::internal(run.replies, handler);
        (pending.client, pending.weight) = (Some((id, ticket)), weight);
        pending.request_bytes = request_bytes;
        if follows_redirects {
            link.retained.bytes.raw(&link.out.bytes[run.start..]);
            pending.retained_bytes = request_bytes;
        }
        pending.charge = self.charge_launch(id, run.link, run.replies, request_bytes);
        self.expect(run.link, pending);
        ticket
    }

    /// The node that such a request goes to, unless that has to be waited for.
    #[inline]
    pub fn node_for(&self, tenant: &LocalTenant, aim: Aim) -> Result<NodeId, Stop> {
        let is_up = |node: &NodeId| self.nodes[*node].state == NodeState::Up;
        let node = match aim.slot {
            Some(slot) => self.routes[tenant.routes].node_of(slot),
            None if is_up(&tenant.node()) => return Ok(tenant.node()),
            None => self.nodes_of(tenant).into_iter().find(is_up).unwrap_or(tenant.node()),
        };
        match self.nodes[node].state {
            NodeState::Connecting => Err(Stop::Wait(Wait::Parked)),
            _ => Ok(node),
        }
    }

    /// The link that the client's next request goes on, if it can go now.
    #[inline]
    pub fn link_for(&mut self, id: ClientId, aim: Aim) -> Result<LinkId, Stop> {
        let client = &self.clients[id];
        let tenant = client.session.tenant.as_ref().ok_or(Stop::Wait(Wait::Input))?;
        let (node, may_scatter) = (self.node_for(tenant, aim)?, aim.slot.is_some());
        let link = match client.own_link.filter(|own| self.links[*own].node == node) {
            Some(own) => own,
            None if let Some(quiet) = self.quiet_link(id, node) => quiet,
            None => {
                let database = tenant.server_database(client.session.database);
                self.shared_link_in(node, client.session.protocol, database)?
            }
        };
        let flight = &self.clients[id].flight;
        // While the routes stand, all of a slot's requests take one link.
        let is_in_order =
            flight.link == link || (may_scatter && flight.routing_changes == self.routing_changes);
        if flight.runs > 0 && !(is_in_order && aim.reach.may_follow(flight.reach)) {
            Err(Stop::Wait(Wait::Replies))
        } else if self.links[link].is_congested() {
            Err(Stop::Wait(Wait::Parked))
        } else {
            Ok(link)
        }
    }
}

#[inline(always)]
fn is_simple(command: &Command) -> bool {
    command.keys != cotenant_commands::Keys::Sort
}
