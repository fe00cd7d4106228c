//! Passing an open connection to the process that replaces this one.
//!
//! A connection is passed when all that it has started has been answered. What it has sent since is
//! in its socket or goes with it, so it notices nothing. One that has TLS, or would miss messages
//! on the way, stays until the drain closes it.

use std::net::SocketAddr;
use std::os::fd::{AsFd, OwnedFd};

use cotenant_resp::Protocol;
use cotenant_tenancy::config::Rights;
use cotenant_tenancy::{PasswordHash, TenantId};
use serde::{Deserialize, Serialize};

use super::{Client, ClientId, Reason, Replies, Session, Wait};
use crate::messaging::Interests;
use crate::request::Watch;
use crate::stream::Stream;
use crate::succession::Bequest;
use crate::worker::Worker;

/// All that a client has set up on its connection.
#[derive(Serialize, Deserialize)]
pub struct Passport {
    number: u64,
    peer: SocketAddr,
    tenant: Option<TenantId>,
    port_tenant: Option<TenantId>,
    credential: Option<String>,
    is_read_only: bool,
    is_resp3: bool,
    database: u8,
    was_watching: bool,
    may_have_lost_writes: bool,
    replies: Replies,
    interests: Interests,
    /// Its own, its library's, and that library's version.
    names: [Vec<u8>; 3],
}

impl Client {
    fn passport(&self) -> Passport {
        let session = &self.session;
        Passport {
            number: self.number,
            peer: self.peer,
            tenant: session.tenant.as_ref().map(|tenant| tenant.id.clone()),
            port_tenant: session.port_tenant.clone(),
            credential: session.credential.map(PasswordHash::to_hex),
            is_read_only: session.rights == Rights::ReadOnly,
            is_resp3: session.protocol == Protocol::Resp3,
            database: session.database,
            was_watching: session.watch != Watch::None,
            may_have_lost_writes: self.own_writes.may_be_lost,
            replies: session.replies,
            interests: Interests::of(session),
            names: [&session.name, &session.library_name, &session.library_version]
                .map(Clone::clone),
        }
    }
}

impl Worker {
    /// If so, nothing more of its input is read or run here.
    #[inline]
    pub fn is_to_be_passed(&self, client: &Client) -> bool {
        self.is_draining()
            && client.stream.as_ref().is_some_and(|stream| !stream.is_tls())
            && client.ending.is_none()
            && !client.is_lingering
            && client.session.transaction.is_none()
            && self.can_keep_listening(client)
            && self.shared.heir.lock().is_some()
    }

    /// A block starts again in the new process. WAIT ends by itself, and an XREAD from `$` times
    /// out, since it would skip what is added in between.
    pub(super) fn end_block_to_pass_on(&mut self, id: ClientId) {
        let client = &self.clients[id];
        let Some(blocked) = client.blocked.as_ref().filter(|_| self.is_to_be_passed(client)) else {
            return;
        };
        let is_from_now = || blocked.request.request().args_from(1).any(|arg| arg == b"$");
        match blocked.command.name {
            "wait" | "waitaof" => {}
            "xread" if is_from_now() => self.interrupt_block(id),
            _ => self.restart_block(id),
        }
    }

    /// For an idle client that is to be passed.
    pub(super) fn pass_on(&mut self, id: ClientId) {
        let (client, heir) = (&self.clients[id], self.shared.heir.lock().clone());
        let socket = client.stream.as_ref().map(|it| it.socket.as_fd().try_clone_to_owned());
        let (Some(heir), Some(Ok(socket))) = (heir, socket) else {
            return self.close(id, Reason::Drained);
        };
        let (passport, unread) = (Box::new(client.passport()), client.input.unread().to_vec());
        let offer = move || heir.send(Bequest::Client { socket, passport, unread }).is_ok();
        match client.session.subscriptions {
            Some(_) => self.send_subscriber_across(id, offer),
            None => self.close(id, if offer() { Reason::PassedOn } else { Reason::Drained }),
        }
    }

    /// For a client that is being closed, and whose socket another process may hold too.
    pub(super) fn let_go(&mut self, id: ClientId, stream: &mut Stream, reason: Reason) {
        let was_crossing = self.end_crossing(id);
        if reason == Reason::PassedOn {
            let _ = self.poll.registry().deregister(&mut stream.socket);
        } else if was_crossing {
            stream.shut_down_writes();
        }
        if was_crossing && let Some(heir) = &*self.shared.heir.lock() {
            let _ = heir.send(Bequest::Release { client: self.clients[id].number });
        }
    }

    /// `unread` is what it has sent and has not been run.
    pub fn take_over(&mut self, socket: OwnedFd, passport: Passport, unread: &[u8]) {
        self.catch_up_with_directory();
        let stream = Stream::new(mio::net::TcpStream::from_std(socket.into()), None);
        let Some(id) = self.enlist(stream, passport.peer, None, None) else { return };
        let [name, library_name, library_version] = passport.names;
        let client = &mut self.clients[id];
        client.number = passport.number;
        client.own_writes.may_be_lost = passport.may_have_lost_writes;
        client.input.bytes.extend_from_slice(unread);
        client.wait = Wait::Replies;
        client.session = Session {
            port_tenant: passport.port_tenant,
            credential: passport.credential.and_then(|hash| hash.try_into().ok()),
            rights: if passport.is_read_only { Rights::ReadOnly } else { Rights::Full },
            protocol: if passport.is_resp3 { Protocol::Resp3 } else { Protocol::Resp2 },
            database: passport.database,
            replies: passport.replies,
            name,
            library_name,
            library_version,
            ..Session::default()
        };
        self.wake(id);
        let Some(tenant) = passport.tenant else { return };
        let tenant = self.directory.tenants.get(&tenant).cloned();
        let tenant = tenant.filter(|tenant| self.directory.admits(&self.clients[id], tenant));
        let Some(tenant) = tenant.and_then(|tenant| self.local_tenant(&tenant)) else {
            return self.close(id, Reason::Revoked);
        };
        self.set_tenant(id, Some(tenant));
        if passport.was_watching {
            self.clients[id].session.watch = Watch::Broken;
        }
        self.take_up_interests(id, passport.interests);
    }
}
