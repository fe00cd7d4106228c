//! How and why connections end.

use std::io::Write;
use std::sync::atomic::Ordering::Relaxed;

use cotenant_resp::{Encode, RequestParser};

use super::{ClientId, Wait};
use crate::buffer::Buffer;
use crate::worker::Worker;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Reason {
    HungUp,
    Quit,
    Killed,
    PassedOn,
    Drained,
    Revoked,
    ProtocolError,
    TlsHandshake,
    LoginTimeout,
    TooManyClients,
    Stalled,
    ClientBuffer,
    SubscriberBuffer,
    TenantBuffer,
    TotalBuffer,
    BackendLost,
}

impl Reason {
    /// As in logs and metrics. A limit goes by the name of its setting.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::HungUp => "hung_up",
            Self::Quit => "quit",
            Self::Killed => "killed",
            Self::PassedOn => "passed_on",
            Self::Drained => "drained",
            Self::Revoked => "revoked",
            Self::ProtocolError => "protocol_error",
            Self::TlsHandshake => "tls_handshake",
            Self::LoginTimeout => "login_timeout",
            Self::TooManyClients => "max_clients",
            Self::Stalled => "stall_timeout",
            Self::ClientBuffer => "client_buffer",
            Self::SubscriberBuffer => "subscriber_buffer",
            Self::TenantBuffer => "tenant_buffer",
            Self::TotalBuffer => "total_buffer",
            Self::BackendLost => "backend_lost",
        }
    }

    fn is_routine(self) -> bool {
        self <= Self::Drained
    }
}

impl Worker {
    /// Does what follows from any change to a client: accounts for it, takes back a link that it
    /// no longer needs, and closes it if it has come to its end.
    #[inline]
    pub fn settle(&mut self, id: ClientId) {
        self.charge(id);
        let client = &self.clients[id];
        let has_loose_ends = client.own_link.is_some()
            || client.ending.is_some()
            || client.is_closed()
            || self.is_draining();
        if has_loose_ends && client.is_idle() {
            self.settle_idle(id);
        }
    }

    fn settle_idle(&mut self, id: ClientId) {
        self.release_unneeded_link(id);
        let client = &self.clients[id];
        if client.is_closed() {
            return self.finished_clients.push(id);
        }
        if !client.outbox.ready.is_empty() {
            return;
        }
        match client.ending {
            Some(reason) if client.wait == Wait::Input => self.close(id, reason),
            None if self.is_draining() => self.part_if_due(id),
            _ => {}
        }
    }

    /// Closes the connection once the replies so far have been sent.
    pub fn end_after_replies(&mut self, id: ClientId, reason: Reason) {
        let client = &mut self.clients[id];
        (client.ending, client.input) = (Some(reason), Buffer::default());
        self.flush_later(id);
    }

    /// Closes the connection now. Requests already sent on still run.
    pub fn close(&mut self, id: ClientId, reason: Reason) {
        let client = &mut self.clients[id];
        let Some(mut stream) = client.stream.take() else { return };
        self.shared.count_disconnect(reason);
        if !reason.is_routine() {
            let tenant = client.session.tenant.as_ref().map(|tenant| tenant.id.as_str());
            let (peer, why) = (client.peer, reason.as_str());
            match tenant {
                Some(tenant) => tracing::warn!(tenant, %peer, reason = why, "closed a connection"),
                // Anyone who can reach the port could flood the log with these.
                None => tracing::debug!(%peer, reason = why, "closed a connection"),
            }
            if client.outbox.len() == 0 && client.ending.is_none() && reason != Reason::BackendLost
            {
                let mut notice = Vec::new();
                notice.error(format!("ERR the gateway closed this connection: {why}"));
                let _ = stream.write(&notice);
            }
        }
        self.let_go(id, &mut stream, reason);
        drop(stream);
        let client = &mut self.clients[id];
        client.outbox.abandon();
        (client.input, client.parser) = (Buffer::default(), RequestParser::default());

        self.forget_session(id);
        self.interrupt_block(id);
        self.settle(id);
    }

    pub(super) fn close_stranger(&mut self, id: ClientId) {
        if self.clients.get(id).is_some_and(|client| client.session.tenant.is_none()) {
            self.close(id, Reason::LoginTimeout);
        }
    }

    pub fn remove_client(&mut self, id: ClientId) {
        if self.clients.get(id).is_some_and(super::Client::is_idle) {
            self.set_tenant(id, None);
            self.clients.remove(id);
            self.shared.workers[self.index].clients.fetch_sub(1, Relaxed);
        }
    }

    /// Enforces the timeouts, and lets clients that were paused for lack of memory try again.
    pub fn sweep_clients(&mut self) {
        let (now, timeout) = (self.now, self.directory.limits.login_timeout);
        let is_late = |client: &super::Client| {
            client.session.tenant.is_none() && now - client.stranger_since > timeout
        };
        let is_revoked = |client: &super::Client| {
            client.certificate.as_ref().is_some_and(|certificate| certificate.is_revoked())
        };
        self.strangers.retain(|id| {
            self.clients.get(*id).is_some_and(|client| client.session.tenant.is_none())
        });
        let suspects = self.clients.iter().filter(|(_, client)| {
            is_late(client)
                || is_revoked(client)
                || client.wait == Wait::Output
                || client.ending.is_some()
                || client.charged_bytes > 0
        });
        for id in suspects.map(|(id, _)| id).collect::<Vec<_>>() {
            match self.is_stalled(&self.clients[id]) {
                _ if is_late(&self.clients[id]) => self.close(id, Reason::LoginTimeout),
                _ if is_revoked(&self.clients[id]) => self.close(id, Reason::Revoked),
                true => self.close(id, Reason::Stalled),
                false => self.wake(id),
            }
        }
    }
}
