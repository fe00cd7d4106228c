//! Reading a link, and handing each reply to the entry at the head of its queue.

use std::io::ErrorKind;
use std::mem;

use cotenant_pools::Redirect;
use cotenant_resp::{Encode, Frames};

use super::{Failure, Handler, LinkId, Pending, Role};
use crate::client::{ClientId, Reason, Ticket, Wait};
use crate::request::{Detour, Held};
use crate::worker::Worker;

impl Worker {
    pub fn read_link(&mut self, id: LinkId) {
        let Some(link) = self.links.get_mut(id) else { return };
        let carried = link.carried.len();
        self.read_buffer[..carried].copy_from_slice(&link.carried);
        let (filled, has_more) = match link.stream.read(&mut self.read_buffer[carried..]) {
            Ok(received) => (carried + received.bytes, received.has_more),
            Err(error) if error.kind() == ErrorKind::WouldBlock => {
                link.is_readable = false;
                return;
            }
            Err(error) => return self.break_link(id, &error),
        };
        link.heard_at = self.now;
        link.is_readable = has_more || link.hung_up;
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
            let is_watched = head.retained_bytes > 0 && matches!(head.handler, Handler::Forward);
            if is_watched
                && !link.scanner.is_mid_reply()
                && let Some((client, _)) = head.client
                && (input[0] == b'-' || self.clients[client].detours.is_some())
            {
                head.handler = Handler::Hold(head.replies);
            }
            // A push can come between any two replies, and any reply can be a redirect.
            let one_by_one = link.has_pushes || is_watched;
            let most = if one_by_one { 1 } else { head.replies };
            let scanned = link
                .scanner
                .scan_lookups(input, most, head.lookups)
                .map_err(|_| "malformed reply")?;
            let bytes;
            (bytes, input) = input.split_at(scanned.bytes);
            head.replies -= scanned.replies;
            head.has_errors |= scanned.errors > 0;
            head.charge.iter_mut().for_each(|charge| charge.reply_bytes += bytes.len());
            head.lookups = head.lookups.after(scanned.replies);
            if scanned.hits + scanned.misses > 0
                && let Some(tenant) =
                    head.client.and_then(|(id, _)| self.clients[id].session.tenant.as_ref())
            {
                tenant.counts.hits.add(scanned.hits.into());
                tenant.counts.misses.add(scanned.misses.into());
            }
            if let (Handler::Forward, Some((client, ticket))) = (&head.handler, head.client) {
                let client = &mut self.clients[client];
                client.flight.observe(bytes.len(), scanned.replies);
                self.spares.lend(&mut client.outbox.ready);
                client.outbox.relay(ticket, bytes, scanned.errors);
                if is_watched && scanned.replies > 0 && head.replies > 0 && !input.is_empty() {
                    continue;
                }
            }
            let Some(done) = link.pending.pop_front_if(|head| head.replies == 0) else {
                let has_more = one_by_one && scanned.replies > 0;
                link.carried.extend(if has_more { &[] } else { input });
                self.hold_partial(id, bytes);
                if has_more { continue } else { break }
            };
            let mut whole = mem::take(&mut link.collected);
            whole.extend(if whole.is_empty() { &[] } else { bytes });
            let replies = if whole.is_empty() { bytes } else { &whole };
            self.settle_charge(&done);
            if done.retained_bytes == 0 {
                self.complete(done, replies)?;
            } else {
                self.complete_or_detour(id, done, replies)?;
            }
        }
        Ok(())
    }

    /// For requests that a cluster may have redirected.
    #[inline]
    fn complete_or_detour(
        &mut self,
        id: LinkId,
        done: Pending,
        replies: &[u8],
    ) -> Result<(), &'static str> {
        let link = &mut self.links[id];
        let is_redirected =
            || done.has_errors && Frames::new(replies).any(|reply| Redirect::starts(reply.raw()));
        let owner = done.client.map(|(client, _)| client).filter(|client| {
            !matches!(done.handler, Handler::Forward)
                && (self.clients[*client].detours.is_some() || is_redirected())
        });
        let Some(client) = owner else {
            link.retained.consume(done.retained_bytes);
            return self.complete(done, replies);
        };
        let requests = link.retained.unread()[..done.retained_bytes].to_vec();
        link.retained.consume(done.retained_bytes);
        let (node, protocol) = (link.node, link.protocol);
        self.clients[client].flight.remove(done.weight, done.request_bytes);
        self.detour(
            client,
            Detour::Plain(Held {
                pending: done,
                node,
                protocol,
                requests,
                replies: replies.to_vec(),
            }),
        );
        Ok(())
    }

    /// Hands over the final replies of an entry that has left its client's flight.
    pub fn complete_held(&mut self, pending: Pending, replies: &[u8]) {
        let Some((client, _)) = pending.client else { return };
        self.clients[client].flight.runs += 1;
        // Only `Expect` can fail, and it is never held.
        let _ = self.complete(Pending { weight: 0, request_bytes: 0, ..pending }, replies);
    }

    /// Writes a whole reply that has a ticket of its own. `bytes` is about its size.
    pub fn finish_reply(
        &mut self,
        id: ClientId,
        ticket: Ticket,
        bytes: usize,
        write: impl FnOnce(&mut Vec<u8>),
    ) {
        let client = &mut self.clients[id];
        self.spares.lend(&mut client.outbox.ready);
        client.write_reply(ticket, bytes, write);
        client.outbox.finish(ticket);
        self.flush_later(id);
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
                let rest = Pending::internal(head.replies, Handler::Discard);
                let dropped =
                    mem::replace(head, Pending { retained_bytes: head.retained_bytes, ..rest });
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
                self.spares.lend(&mut client.outbox.ready);
                client.write_reply(ticket, replies.len(), |out| shape(replies, out));
            }
            (Handler::Hold(count), Some((client, ticket))) => {
                let client = &mut self.clients[client];
                client.flight.observe(replies.len(), count);
                let errors = Frames::new(replies).filter(|reply| reply.error().is_some());
                client.outbox.relay(ticket, replies, errors.count() as u32);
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
        self.settle_charge(&pending);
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
            (Handler::Hold(count), _) => count,
            _ => 1,
        };
        if let Some((client, ticket)) = pending.client {
            let (outbox, message) = (&mut self.clients[client].outbox, failure.to_string());
            (0..errors).for_each(|_| outbox.write(ticket, |out| out.error(&message)));
            self.land(client, ticket, pending.weight, pending.request_bytes);
        }
    }

    #[inline]
    pub fn land(&mut self, id: ClientId, ticket: Ticket, weight: usize, request_bytes: usize) {
        let client = &mut self.clients[id];
        client.outbox.finish(ticket);
        client.flight.remove(weight, request_bytes);
        client.held_elsewhere = 0;
        if client.wait == Wait::Replies {
            self.wake(id);
        }
        self.flush_later(id);
    }
}
