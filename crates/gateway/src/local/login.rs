//! AUTH, HELLO and RESET.

use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use cotenant_resp::{Encode, Protocol, Request, parse_int};
use cotenant_tenancy::PasswordHash;
use cotenant_tenancy::config::{Bar, Rights};

use super::certified::Certified;
use super::clients::check_name;
use crate::backend::Failure;
use crate::client::{ClientId, Reason, Session, Wait};
use crate::request::{Answer, SYNTAX_ERROR, Stop, Watch, encoded};
use crate::tenant::{LocalTenant, Tenant};
use crate::worker::Worker;
use crate::worker::task::{sleep, with};

const WRONG_PASSWORD: &str = "WRONGPASS invalid username-password pair or user is disabled.";

/// The tenant that an attempt named, and whether its password was right.
struct Verdict {
    tenant: Option<Arc<Tenant>>,
    credential: Option<PasswordHash>,
    is_right: bool,
}

impl Worker {
    pub(super) fn auth(&mut self, id: ClientId, request: Request) -> Result<Answer, Stop> {
        let (user, password) = match request.len() {
            2 if self.given_tenant(id).is_some_and(|tenant| !tenant.settings().has_passwords()) => {
                return Err(Stop::error(
                    "ERR AUTH <password> called without any password configured for the default user. \
                     Are you sure your configuration is correct?",
                ));
            }
            2 => (&b"default"[..], request.arg(1)),
            3 => (request.arg(1), request.arg(2)),
            _ => return Err(Stop::error(SYNTAX_ERROR)),
        };
        self.log_in(id, user, password, |_| encoded(Encode::ok))
    }

    pub(super) fn hello(&mut self, id: ClientId, request: Request) -> Result<Answer, Stop> {
        let protocol = match request.get(1).map(parse_int) {
            None => self.clients[id].session.protocol,
            Some(Some(2)) => Protocol::Resp2,
            Some(Some(3)) => Protocol::Resp3,
            Some(Some(_)) => return Err(Stop::error("NOPROTO unsupported protocol version")),
            Some(None) => {
                return Err(Stop::error("ERR Protocol version is not an integer or out of range"));
            }
        };
        let (mut login, mut name, mut at) = (None, None, 2);
        while let Some(option) = request.get(at) {
            match (request.get(at + 1), request.get(at + 2)) {
                (Some(user), Some(password)) if request.is(at, "auth") => {
                    (login, at) = (Some((user, password)), at + 3);
                }
                (Some(given), _) if request.is(at, "setname") => {
                    (name, at) = (Some(check_name(given, "Client names")?), at + 2);
                }
                _ => {
                    return Err(Stop::error(
                        [b"ERR Syntax error in HELLO option '", option, b"'"].concat(),
                    ));
                }
            }
        }
        let greet = move |worker: &mut Worker| worker.greet(id, protocol, name);
        match login {
            Some((user, password)) => self.log_in(id, user, password, greet),
            None if self.clients[id].session.tenant.is_some() => greet(self).map(Answer::Now),
            None => Err(Stop::error(
                "NOAUTH HELLO must be called with the client already authenticated, otherwise the \
                 HELLO <proto> AUTH <user> <pass> option can be used to authenticate the client and \
                 select the RESP protocol version at the same time",
            )),
        }
    }

    fn greet(
        &mut self,
        id: ClientId,
        protocol: Protocol,
        name: Option<Vec<u8>>,
    ) -> Result<Vec<u8>, Stop> {
        let facts = self.nodes[self.tenant(id)?.node()].facts.clone().ok_or(Failure::NotSent)?;
        let session = &mut self.clients[id].session;
        session.name = name.unwrap_or(std::mem::take(&mut session.name));
        if std::mem::replace(&mut session.protocol, protocol) != protocol
            && let Some(own) = self.clients[id].own_link
        {
            self.switch_protocol(own, protocol);
        }
        encoded(|out| {
            out.map(protocol, 7);
            ["server", &facts.server, "version", &facts.version, "proto"]
                .iter()
                .for_each(|s| out.bulk(s));
            out.int(protocol.version());
            out.bulk("id");
            out.int(self.clients[id].number as i64);
            ["mode", "standalone", "role", "master", "modules"].iter().for_each(|s| out.bulk(s));
            out.array(facts.modules.len());
            for (name, version) in &facts.modules {
                out.map(protocol, 2);
                ["name", name, "ver"].iter().for_each(|s| out.bulk(s));
                out.int(*version);
            }
        })
    }

    pub(super) fn reset(&mut self, id: ClientId) -> Result<Answer, Stop> {
        self.set_tenant(id, None);
        let client = &mut self.clients[id];
        client.session =
            Session { port_tenant: client.session.port_tenant.take(), ..Session::default() };
        client.outbox.muted = false;
        self.log_in_unasked(id)?;
        Answer::now(|out| out.line(b'+', b"RESET"))
    }

    pub fn log_in_on_arrival(&mut self, id: ClientId) {
        if let Err(refusal) = self.log_in_unasked(id) {
            self.clients[id].outbox.push(|out| out.extend(refusal.into_reply()));
            self.end_after_replies(id, Reason::TooManyClients);
        } else if let Ok(late @ Answer::Later(_)) = self.pace_login(id, Vec::new()) {
            self.give(id, late);
        }
    }

    /// For a client that is a tenant by its certificate or by its port.
    fn log_in_unasked(&mut self, id: ClientId) -> Result<(), Stop> {
        self.catch_up_with_directory();
        let local = self.given_tenant(id).and_then(|tenant| self.local_tenant(&tenant));
        local.map_or(Ok(()), |local| self.enter(id, local))
    }

    /// For a client that has shown who it is.
    fn enter(&mut self, id: ClientId, tenant: Rc<LocalTenant>) -> Result<(), Stop> {
        match tenant.settings().access.bar {
            None => self.join_tenant(id, tenant),
            Some(Bar::Suspended) => Err(Stop::error("NOPERM this tenant is suspended")),
            Some(Bar::Removing) => Err(Stop::error(WRONG_PASSWORD)),
            Some(Bar::Invalid(_)) => {
                Err(Stop::error("ERR backend unavailable: the gateway's log says why"))
            }
        }
    }

    fn log_in(
        &mut self,
        id: ClientId,
        user: &[u8],
        password: &[u8],
        then: impl FnOnce(&mut Worker) -> Result<Vec<u8>, Stop> + 'static,
    ) -> Result<Answer, Stop> {
        self.catch_up_with_directory();
        let Verdict { tenant, credential, is_right } = self.judge(id, user, password);
        let local = tenant.as_ref().and_then(|tenant| self.local_tenant(tenant));
        if local.as_ref().is_some_and(|local| self.is_connecting(local)) {
            return Err(Stop::Wait(Wait::Parked));
        }
        let peer = self.clients[id].peer;
        let throttle =
            tenant.as_ref().map_or(&self.shared.unknown_logins, |tenant| &*tenant.logins);
        let delay = throttle.delay(peer.ip(), is_right, self.now);
        match &tenant {
            _ if is_right => {}
            Some(tenant) => tenant.stats.refused(crate::stats::Limit::Login, &peer.to_string()),
            // The name is left out: it may be a password.
            None if throttle.failures().is_power_of_two() => {
                tracing::warn!(%peer, failures = throttle.failures(), "failed login");
            }
            None => {}
        }
        let finish = move |worker: &mut Worker| {
            // It may have been moved, or its password changed, while the login was delayed.
            let now = tenant.and_then(|it| worker.directory.tenants.get(&it.id).cloned());
            let rights = |now: &Tenant| match credential {
                Some(given) => now.settings().rights_of(given),
                None => now.settings().password.is_none().then_some(Rights::Full),
            };
            let granted = now
                .filter(|_| is_right)
                .and_then(|now| Some((rights(&now)?, worker.local_tenant(&now)?)));
            let (rights, local) = granted.ok_or_else(|| Stop::error(WRONG_PASSWORD))?;
            worker.enter(id, local)?;
            let session = &mut worker.clients[id].session;
            (session.credential, session.rights) = (credential, rights);
            then(worker)
        };
        if delay.is_zero() {
            return finish(self).and_then(|reply| self.pace_login(id, reply));
        }
        let is_uncounted = self.clients[id].session.tenant.is_none();
        Answer::later(async move {
            sleep(delay).await;
            with(move |worker| {
                let reply = finish(worker)?;
                worker.tenant(id)?.counts.commands.add(is_uncounted.into());
                Ok(reply)
            })
            .await
        })
    }

    /// Clients that have only a password send it under the name `default`, or under none.
    fn judge(&self, id: ClientId, user: &[u8], password: &[u8]) -> Verdict {
        let named = |name: &[u8]| self.directory.tenants.get(str::from_utf8(name).ok()?).cloned();
        let (client, given_tenant) = (&self.clients[id], self.given_tenant(id));
        let own_port = &client.session.port_tenant;
        let is_unnamed = matches!(self.directory.certified(client), Certified::Unknown);
        let is_given =
            |tenant: &Tenant| given_tenant.as_ref().is_some_and(|its| its.id == tenant.id);
        let mut readings = vec![(named(user), password)];
        if user == b"default" {
            let joined = password.iter().position(|byte| *byte == b':');
            readings
                .extend(joined.map(|colon| (named(&password[..colon]), &password[colon + 1..])));
            let of_port = || named(own_port.as_ref()?.as_str().as_bytes());
            readings.push((given_tenant.clone().or_else(of_port), password));
        }
        let verdicts = readings.into_iter().map(|(tenant, password)| {
            let tenant = tenant.filter(|tenant| {
                own_port.as_ref().is_none_or(|own| *own == tenant.id)
                    && (is_unnamed || is_given(tenant))
            });
            let (given, settings) =
                (PasswordHash::of(password), tenant.as_ref().map(|it| it.settings()));
            let credential = settings.as_ref().and_then(|it| it.rights_of(given)).map(|_| given);
            let needs_none = settings.is_some_and(|it| it.password.is_none())
                && tenant.as_deref().is_some_and(is_given);
            let is_right = credential.is_some() || needs_none;
            Verdict { tenant, credential, is_right }
        });
        let best = verdicts.max_by_key(|verdict| (verdict.is_right, verdict.tenant.is_some()));
        best.unwrap_or(Verdict { tenant: None, credential: None, is_right: false })
    }

    /// For a client with nothing in flight. Nothing of one tenant carries over to the next.
    pub fn set_tenant(&mut self, id: ClientId, tenant: Option<Rc<LocalTenant>>) {
        let current = &self.clients[id].session.tenant;
        if current.as_ref().map(Rc::as_ptr) == tenant.as_ref().map(Rc::as_ptr) {
            return;
        }
        self.meter_replies(id, 0);
        self.forget_session(id);
        self.release_unneeded_link(id);
        self.set_charge(id, 0);
        if let Some(tenant) = &tenant {
            tenant.clients.fetch_add(1, Relaxed);
            tenant.counts.connections.add(1);
        }
        if let Some(previous) = std::mem::replace(&mut self.clients[id].session.tenant, tenant) {
            previous.clients.fetch_sub(1, Relaxed);
            self.clients[id].stranger_since = self.now;
        }
    }

    /// Ends whatever the client has going on within its tenant.
    pub fn forget_session(&mut self, id: ClientId) {
        self.clients[id].session.transaction = None;
        self.drop_watch(id, Watch::None);
        self.stop_listening(id);
    }
}
