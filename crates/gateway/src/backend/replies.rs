//! Reading a link, and handing each reply to the entry at the head of its queue.

use std::io::{ErrorKind, Read};
use std::mem;

use cotenant_resp::{Encode, Frames};

use super::{Failure, Handler, LinkId, Pending, Role};
use crate::client::{ClientId, Reason, Ticket, Wait};
use crate::worker::Worker;

impl Worker {
    pub fn read_link(&mut self, id: LinkId) {
        let Some(link) = self.links.get_mut(id) else { return };
        let carried = link.carried.len();
        self.read_buffer[..carried].copy_from_slice(&link.carried);
        let filled = match link.stream.read(&mut self.read_buffer[carried..]) {
            Ok(0) => return self.fail_link(id, "the server closed the connection"),
            Ok(count) => carried + count,
            Err(error) if error.kind() == ErrorKind::WouldBlock => {
                link.is_readable = false;
                return;
            }
            Err(error) => return self.fail_link(id, &error.to_string()),
        };
        link.heard_at = self.now;
        link.is_readable = filled == self.read_buffer.len() || link.hung_up;
        if link.is_readable {
            self.readable_links.push(id);
        }
        let buffer = mem::take(&mut self.read_buffer);
        let result = self.deliver(id, &buffer[..filled]);
        self.read_buffer = buffer;
        match (result, self.links.get(id)) {
            (Err(why), _) => self.fail_link(id, why),
            (_, Some(link)) if link.role == Role::Retired && link.pending.is_empty() => {
                self.links.remove(id);
            }
            _ => {}
        }
    }

    fn deliver(&mut self, id: LinkId, mut input: &[u8]) -> Result<(), &'static str> {
        // A callback can fail the link.
        while let Some(link) = self.links.get_mut(id) {
            link.carried.clear();
            if input.is_empty() {
                break;
            }
            if link.has_pushes && !link.scanner.is_mid_reply() {
                link.is_in_push = input[0] == b'>';
            }
            if link.is_in_push {
                match self.deliver_push(id, input)? {
                    Some(rest) => input = rest,
                    None => break,
                }
                continue;
            }
            let head = link.pending.front_mut().ok_or("the server sent a reply to no request")?;
            // A push can come between any two replies.
            let most = if link.has_pushes { 1 } else { head.replies };
            let scanned = link.scanner.scan(input, most).map_err(|_| "malformed reply")?;
            let bytes;
            (bytes, input) = input.split_at(scanned.bytes);
            head.replies -= scanned.replies;
            if let (Handler::Forward, Some((client, ticket))) = (&head.handler, head.client) {
                let client = &mut self.clients[client];
                client.flight.observe(bytes.len(), scanned.replies);
                self.spares.lend(&mut client.outbox.ready);
                client.outbox.write(ticket, |out| out.raw(bytes));
            }
            let Some(done) = link.pending.pop_front_if(|head| head.replies == 0) else {
                let has_more = link.has_pushes && scanned.replies > 0;
                link.carried.extend(if has_more { &[] } else { input });
                self.hold_partial(id, bytes);
                if has_more { continue } else { break }
            };
            if link.collected.is_empty() {
                self.complete(done, bytes)?;
            } else {
                let mut whole = mem::take(&mut link.collected);
                whole.extend(bytes);
                self.complete(done, &whole)?;
            }
        }
        Ok(())
    }

    /// Returns the input after the push, or `None` if the push goes on beyond it.
    fn deliver_push<'a>(
        &mut self,
        id: LinkId,
        input: &'a [u8],
    ) -> Result<Option<&'a [u8]>, &'static str> {
        let link = &mut self.links[id];
        let scanned = link.scanner.scan(input, 1).map_err(|_| "malformed push")?;
        let (bytes, rest) = input.split_at(scanned.bytes);
        if scanned.replies == 0 {
            link.push.extend(bytes);
            link.carried.extend(rest);
            let is_too_large = link.push.len() > self.directory.limits.client_buffer.as_usize();
            return if is_too_large {
                Err("a push is larger than client_buffer")
            } else {
                Ok(None)
            };
        }
        let mut whole = mem::take(&mut link.push);
        whole.extend(if whole.is_empty() { &[] } else { bytes });
        if let Some(push) = Frames::new(if whole.is_empty() { bytes } else { &whole }).next() {
            self.receive_push(id, push);
        }
        Ok(Some(rest))
    }

    /// Keeps the first part of the head entry's replies, if anyone will want them whole.
    fn hold_partial(&mut self, id: LinkId, bytes: &[u8]) {
        let link = &mut self.links[id];
        let Some(head) = link.pending.front_mut() else { return };
        let owner = head.client.map(|(client, _)| client);
        if !matches!(head.handler, Handler::Forward | Handler::Discard) {
            link.collected.extend(bytes);
            let is_unwanted = matches!(head.handler, Handler::Shape(_))
                && owner.is_some_and(|client| self.clients[client].is_closed());
            if is_unwanted || link.collected.len() > self.directory.limits.client_buffer.as_usize()
            {
                link.collected = Vec::new();
                let dropped = mem::replace(head, Pending::internal(head.replies, Handler::Discard));
                return self.fail_pending(dropped, Failure::TooLarge, false);
            }
        }
        if let Some(client) = owner {
            self.clients[client].held_elsewhere = link.collected.len();
            self.flush_later(client);
        }
    }

    #[inline]
    fn complete(&mut self, pending: Pending, replies: &[u8]) -> Result<(), &'static str> {
        let Pending { client, weight, request_bytes, .. } = pending;
        match (pending.handler, client) {
            (Handler::Shape(shape), Some((client, ticket))) => {
                let client = &mut self.clients[client];
                client.flight.observe(replies.len(), 1);
                self.spares.lend(&mut client.outbox.ready);
                client.outbox.write(ticket, |out| shape(replies, out));
            }
            (Handler::Expect(expected), _) if replies != expected => {
                return Err("a reply was not the one expected in its place");
            }
            (Handler::Then(callback), _) => callback(self, Ok(replies)),
            _ => {}
        }
        if let Some((client, ticket)) = client {
            self.land(client, ticket, weight, request_bytes);
        }
        Ok(())
    }

    /// `is_torn` says that part of the entry's current reply has been consumed.
    pub(super) fn fail_pending(&mut self, pending: Pending, failure: Failure, is_torn: bool) {
        let errors = match (pending.handler, pending.client) {
            (Handler::Then(callback), _) => {
                callback(self, Err(failure));
                0
            }
            // The client has half a reply, and nothing can follow that.
            (Handler::Forward, Some((client, _))) if is_torn => {
                self.close(client, Reason::BackendLost);
                0
            }
            (Handler::Forward, _) => pending.replies,
            _ => 1,
        };
        if let Some((client, ticket)) = pending.client {
            let (outbox, message) = (&mut self.clients[client].outbox, failure.to_string());
            outbox.write(ticket, |out| (0..errors).for_each(|_| out.error(&message)));
            self.land(client, ticket, pending.weight, pending.request_bytes);
        }
    }

    #[inline]
    fn land(&mut self, id: ClientId, ticket: Ticket, weight: usize, request_bytes: usize) {
        let client = &mut self.clients[id];
        client.outbox.finish(ticket);
        client.flight.runs -= 1;
        client.flight.weight -= weight;
        client.flight.request_bytes -= request_bytes;
        client.held_elsewhere = 0;
        if client.wait == Wait::Replies {
            self.wake(id);
        }
        self.flush_later(id);
    }
}
