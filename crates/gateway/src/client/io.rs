//! Moving bytes between a client's socket and its buffers.

use std::io::ErrorKind;
use std::mem;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use cotenant_tenancy::TenantId;
use cotenant_tls::Peer;
use mio::Interest;
use mio::event::Event;
use socket2::{SockRef, TcpKeepalive};

use super::{Client, ClientId, Reason, Wait};
use crate::stream::{Received, Stream};
use crate::worker::{Worker, client_token};

/// One client's share of a turn.
const READ_BYTES: usize = 64 << 10;
/// Connections per worker that have not logged in. A flood of them pushes out the oldest.
const MAX_STRANGERS: usize = 8192;

impl Worker {
    pub fn adopt(
        &mut self,
        stream: Stream,
        peer: SocketAddr,
        port_tenant: Option<TenantId>,
        certificate: Option<Arc<Peer>>,
    ) {
        if let Some(id) = self.enlist(stream, peer, port_tenant, certificate) {
            self.log_in_on_arrival(id);
            self.read_ahead_of_events(id);
        }
    }

    /// As one that has not logged in.
    pub(super) fn enlist(
        &mut self,
        stream: Stream,
        peer: SocketAddr,
        port_tenant: Option<TenantId>,
        certificate: Option<Arc<Peer>>,
    ) -> Option<ClientId> {
        // These fail only on a connection that is already dead, which its first read will find.
        let _ = stream.socket.set_nodelay(true);
        let keepalive = TcpKeepalive::new().with_time(Duration::from_secs(120));
        let _ = SockRef::from(&stream.socket)
            .set_tcp_keepalive(&keepalive.with_interval(Duration::from_secs(20)));

        let number = self.shared.next_client_id.fetch_add(1, Relaxed);
        let id = self.clients.insert(Client::new(stream, number, peer, self.now));
        let client = &mut self.clients[id];
        (client.session.port_tenant, client.certificate) = (port_tenant, certificate);
        let interest = Interest::READABLE | Interest::WRITABLE;
        let registered = (client.stream.as_mut()).map(|stream| {
            self.poll.registry().register(&mut stream.socket, client_token(id), interest)
        });
        if let Some(Err(error)) = registered {
            tracing::warn!(%error, "cannot watch a new connection");
            self.close(id, Reason::TooManyClients);
            return None;
        }
        self.strangers.push_back(id);
        if self.strangers.len() > MAX_STRANGERS
            && let Some(oldest) = self.strangers.pop_front()
        {
            self.close_stranger(oldest);
        }
        Some(id)
    }

    pub fn note_client(&mut self, id: ClientId, event: &Event) {
        let Some(client) = self.clients.get_mut(id) else { return };
        client.hung_up |= event.is_read_closed() || event.is_error();
        if event.is_writable() && !client.outbox.ready.is_empty() {
            self.flush_later(id);
        }
        let client = &mut self.clients[id];
        if event.is_readable() || client.hung_up {
            client.readable = true;
            self.wake(id);
        }
    }

    #[inline]
    pub fn wake(&mut self, id: ClientId) {
        if !mem::replace(&mut self.clients[id].is_runnable, true) {
            self.runnable.push(id);
        }
    }

    pub fn park(&mut self, id: ClientId) {
        if !mem::replace(&mut self.clients[id].is_parked, true) {
            self.parked.push(id);
        }
    }

    /// Lets every parked client try again.
    pub fn unpark(&mut self) {
        for id in mem::take(&mut self.parked) {
            if let Some(client) = self.clients.get_mut(id) {
                client.is_parked = false;
                self.wake(id);
            }
        }
    }

    /// To be called after anything is added to the client's outbox, or its requests end.
    #[inline]
    pub fn flush_later(&mut self, id: ClientId) {
        if !mem::replace(&mut self.clients[id].is_unflushed, true) {
            self.unflushed_clients.push(id);
        }
    }

    /// Runs what the client has sent, as far as it can go, and reads once.
    pub fn advance(&mut self, id: ClientId) {
        let Some(client) = self.clients.get_mut(id) else { return };
        client.is_runnable = false;
        if client.hung_up && client.blocked.is_some() {
            return self.abandon_block(id);
        }
        let client = &self.clients[id];
        if client.wait != Wait::Input && !self.is_to_be_passed(client) {
            self.run_buffered(id);
        }
        let client = &self.clients[id];
        let is_done =
            client.ending.is_some() || self.is_drained(client) || self.is_to_be_passed(client);
        if client.readable && !is_done && self.may_read(id) {
            self.read_client(id);
        }
        self.settle(id);
    }

    fn read_client(&mut self, id: ClientId) {
        let client = &mut self.clients[id];
        let Some(stream) = &mut client.stream else { return };
        let most = match client.session.tenant {
            Some(_) => READ_BYTES,
            None => super::memory::STRANGER_BYTES + 1 - client.input.len(),
        };
        let Received { bytes: count, has_more } = match stream.read(&mut self.read_buffer[..most]) {
            Ok(received) => received,
            Err(error) if error.kind() == ErrorKind::WouldBlock => {
                client.readable = false;
                return;
            }
            _ => {
                (client.hung_up, client.ending) = (true, Some(Reason::HungUp));
                // TLS can end while the socket stays open, and then no event follows.
                if client.blocked.is_some() {
                    self.wake(id);
                }
                return;
            }
        };
        // A short read has emptied the socket, but an end of file takes one more read to see.
        client.readable = has_more || client.hung_up;
        client.active_at = self.now;
        self.batching.note_read(mem::replace(&mut client.read_at, self.now));

        let buffer = mem::take(&mut self.read_buffer);
        let mut fresh = &buffer[..count];
        let must_join = !client.input.is_empty();
        if !must_join {
            fresh = &fresh[self.run_requests(id, fresh)..];
        }
        let client = &mut self.clients[id];
        if !fresh.is_empty() && !client.is_closed() && client.ending.is_none() {
            self.spares.lend(&mut client.input);
            client.input.bytes.extend_from_slice(fresh);
        }
        self.read_buffer = buffer;
        if must_join && client.wait == Wait::Input {
            self.run_buffered(id);
        }
        if self.clients[id].readable {
            self.wake(id);
        }
    }

    fn run_buffered(&mut self, id: ClientId) {
        let client = &mut self.clients[id];
        let (mut input, was_ending) = (mem::take(&mut client.input), client.ending);
        let used = self.run_requests(id, input.unread());
        let client = &mut self.clients[id];
        // QUIT and protocol errors end the input where they stand.
        if !client.is_closed() && client.ending == was_ending {
            input.consume(used);
            self.spares.reclaim_if_empty(&mut input);
            client.input = input;
        }
    }

    pub fn flush_client(&mut self, id: ClientId) {
        let Some(mut client) = self.clients.get_mut(id) else { return };
        if client.unsettled.is_some() {
            self.settle_writes(id);
            client = &mut self.clients[id];
        }
        client.is_unflushed = false;
        let (ready, mut sent) = (&mut client.outbox.ready, 0);
        if let Some(stream) = client.stream.as_mut().filter(|_| !ready.is_empty()) {
            match ready.write_to(stream, usize::MAX) {
                Ok(0) => {}
                Ok(count) => (client.active_at, sent) = (self.now, count),
                // Requests that were sent and forgotten still run, as they would on a server.
                Err(_) => {
                    client.outbox.abandon();
                    client.hung_up = true;
                }
            }
        }
        self.spares.reclaim_if_empty(&mut client.outbox.ready);
        if client.wait == Wait::Output && !self.is_backlogged(id) {
            self.wake(id);
        }
        self.meter_replies(id, sent);
        self.settle(id);
    }

    /// Whether the peer has gone, as far as the kernel knows at this moment.
    pub fn has_hung_up(&mut self, id: ClientId) -> bool {
        self.read_ahead_of_events(id);
        let client = &mut self.clients[id];
        client.hung_up || client.stream.as_mut().is_none_or(Stream::has_ended)
    }

    /// For when TLS may hold input that it has taken off the socket.
    fn read_ahead_of_events(&mut self, id: ClientId) {
        let client = &mut self.clients[id];
        if client.stream.as_ref().is_some_and(Stream::is_tls) {
            client.readable = true;
            self.wake(id);
        }
    }
}
