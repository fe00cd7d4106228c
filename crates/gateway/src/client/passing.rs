//! Passing an open connection to the process that replaces this one.
//!
//! A connection is passed when all that it has started has been answered. What it has sent since is
//! in its socket or goes with it, so it notices nothing. One that has TLS, or would miss messages
//! on the way, is closed as in any drain.

use std::net::SocketAddr;
use std::os::fd::{AsFd, OwnedFd};

use cotenant_resp::Protocol;
use cotenant_tenancy::config::Rights;
use cotenant_tenancy::{PasswordHash, TenantId};
use serde::{Deserialize, Serialize};

use super::{Client, ClientId, Reason, Replies, Session};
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
    /// Its own, its library's, and that library's version.
    names: [Vec<u8>; 3],
}

impl Client {
    fn can_be_passed(&self) -> bool {
        let session = &self.session;
        self.stream.as_ref().is_some_and(|stream| !stream.is_tls())
            && self.ending.is_none()
            && session.transaction.is_none()
            && session.subscriptions.is_none()
            && session.tracking.is_none()
            && session.replies == Replies::On
            && !session.is_monitor
    }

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
            names: [&session.name, &session.library_name, &session.library_version]
                .map(Clone::clone),
        }
    }
}

impl Worker {
    /// Whether a drain has no more to read from the client.
    #[inline]
    pub(super) fn is_drained(&self, client: &Client) -> bool {
        self.drain_deadline.is_some()
            && (client.is_at_rest()
                || (client.can_be_passed() && self.shared.heir.lock().is_some()))
    }

    /// For an idle client in a drain.
    pub(super) fn pass_on_or_close(&mut self, id: ClientId) {
        let (client, heir) = (&mut self.clients[id], self.shared.heir.lock().clone());
        let heir = heir.filter(|_| client.can_be_passed());
        let passport = client.passport();
        let passed = heir.zip(client.stream.as_mut()).and_then(|(heir, stream)| {
            let socket = stream.socket.as_fd().try_clone_to_owned().ok()?;
            self.poll.registry().deregister(&mut stream.socket).ok()?;
            heir.send(Bequest::Client { socket, passport, unread: client.input.unread().to_vec() })
                .ok()
        });
        self.close(id, if passed.is_some() { Reason::PassedOn } else { Reason::Drained });
    }

    /// `unread` is the start of its next request.
    pub fn take_over(&mut self, socket: OwnedFd, passport: Passport, unread: &[u8]) {
        self.catch_up_with_directory();
        let stream = Stream::new(mio::net::TcpStream::from_std(socket.into()), None);
        let Some(id) = self.enlist(stream, passport.peer, None, None) else { return };
        let [name, library_name, library_version] = passport.names;
        let client = &mut self.clients[id];
        client.number = passport.number;
        client.input.bytes.extend_from_slice(unread);
        client.session = Session {
            port_tenant: passport.port_tenant,
            credential: passport.credential.and_then(|hash| hash.try_into().ok()),
            rights: if passport.is_read_only { Rights::ReadOnly } else { Rights::Full },
            protocol: if passport.is_resp3 { Protocol::Resp3 } else { Protocol::Resp2 },
            database: passport.database,
            name,
            library_name,
            library_version,
            ..Session::default()
        };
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
    }
}
