//! Putting a client's requests on a link.

use cotenant_commands::{Action, Command, Flags, Names, rewrite};
use cotenant_resp::{Encode, Request, RequestParser};

use super::{Stop, Translation};
use crate::backend::{Handler, LinkId, Pending};
use crate::client::{ClientId, Ticket, Wait};
use crate::worker::Worker;

impl Worker {
    /// The fast path: rewrites consecutive plain commands into the link, as one entry in its queue.
    /// Returns the bytes that they took, and leaves anything else, errors too, to `run_one`.
    #[inline]
    pub(super) fn forward_run(
        &mut self,
        id: ClientId,
        parser: &mut RequestParser,
        input: &[u8],
    ) -> usize {
        if !self.clients[id].session.is_plain() {
            return 0;
        }
        let Ok(link) = self.link_for(id) else { return 0 };
        let limits = self.request_limits(self.clients[id].session.tenant.as_deref());
        let client = &mut self.clients[id];
        let Some(tenant) = &client.session.tenant else { return 0 };
        let (table, prefix) =
            (&*self.nodes[tenant.node].table, tenant.prefix(client.session.database));
        let out = &mut self.links[link].out.bytes;

        let (start, room) = (out.len(), client.flight.room());
        let expected = [false, true].map(|is_write| client.flight.expected_reply(is_write));
        let (mut used, mut count, mut reply_weight) = (0, 0, 0);
        while used + reply_weight < room
            && let Ok(Some((request, length))) = parser.parse(&input[used..], limits)
            && !request.is_empty()
            && let Ok(command) = table.resolve(request)
            && matches!(command.action, Action::Forward(Names::Nowhere))
            && rewrite(request, command.keys, prefix, out).is_ok()
        {
            used += length;
            count += 1;
            reply_weight += expected[usize::from(command.flags.has(Flags::WRITE))];
            client.session.last_command = command.name;
        }
        if count > 0 {
            tenant.commands.update(|commands| commands + u64::from(count));
            let request_bytes = out.len() - start;
            self.launch(id, link, count, Handler::Forward, request_bytes, reply_weight);
        }
        used
    }

    /// Sends one request that has a single command as its stored form.
    pub(super) fn forward_one(
        &mut self,
        id: ClientId,
        command: Command,
        request: Request,
    ) -> Result<(), Stop> {
        let (link, scope) = (self.link_for(id)?, self.scope(id)?);
        let out = &mut self.links[link].out.bytes;
        let start = out.len();
        let handler = match scope.translate(command, request, out)? {
            Translation::Plain => Handler::Forward,
            Translation::Shaped(shape) => Handler::Shape(shape),
        };
        let request_bytes = out.len() - start;
        let reply_weight = self.clients[id].flight.expected_reply(command.flags.has(Flags::WRITE));
        self.launch(id, link, 1, handler, request_bytes, reply_weight);
        Ok(())
    }

    /// Sends commands that together make the reply to one request.
    pub fn submit(
        &mut self,
        id: ClientId,
        link: LinkId,
        wire: &[u8],
        replies: u32,
        handler: Handler,
    ) -> Ticket {
        self.links[link].out.bytes.raw(wire);
        let reply_weight = self.clients[id].flight.expected_reply(false);
        self.launch(id, link, replies, handler, wire.len(), reply_weight)
    }

    #[inline]
    fn launch(
        &mut self,
        id: ClientId,
        link: LinkId,
        replies: u32,
        handler: Handler,
        request_bytes: usize,
        reply_weight: usize,
    ) -> Ticket {
        let client = &mut self.clients[id];
        let (ticket, weight) = (client.outbox.reserve(), request_bytes + reply_weight);
        client.flight.link = link;
        client.flight.runs += 1;
        client.flight.weight += weight;
        client.flight.request_bytes += request_bytes;
        self.expect(
            link,
            Pending { replies, handler, client: Some((id, ticket)), weight, request_bytes },
        );
        ticket
    }

    /// The link that the client's next request goes on, if it can go now.
    #[inline]
    pub fn link_for(&mut self, id: ClientId) -> Result<LinkId, Stop> {
        let client = &self.clients[id];
        let link = match (client.own_link, &client.session.tenant) {
            (Some(own), _) => own,
            (None, Some(tenant)) => self.shared_link(tenant.node, client.session.protocol)?,
            (None, None) => return Err(Stop::Wait(Wait::Input)),
        };
        let flight = &self.clients[id].flight;
        if flight.runs > 0 && flight.link != link {
            Err(Stop::Wait(Wait::Replies))
        } else if self.links[link].is_congested() {
            Err(Stop::Wait(Wait::Parked))
        } else {
            Ok(link)
        }
    }
}
