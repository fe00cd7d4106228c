//! Requests off the fast path that name a split key: refusing them, or answering them in a task.

use std::borrow::Cow;
use std::sync::Arc;

use cotenant_commands::policy::StringUse;
use cotenant_commands::{Action, Command, ForeignName};
use cotenant_compression::Shown;
use cotenant_resp::{Encode, Frames, Protocol, Request, RequestBuf, parse_int};
use cotenant_split::{Batch, Call};
use cotenant_tenancy::DATABASES;
use cotenant_tenancy::slots::slot_of;

use super::links::Links;
use super::uses::{Setting, Use};
use super::{Key, Keys};
use crate::client::{ClientId, Reason, Session};
use crate::request::{Answer, Stop, encoded, single};
use crate::tenant::LocalTenant;
use crate::worker::Worker;
use crate::worker::task::with;

impl Session {
    fn setting(&self) -> Setting {
        match (&self.transaction, &self.tracking) {
            (Some(_), _) => Setting::Transaction,
            (_, Some(_)) => Setting::Tracking,
            _ => Setting::Plain,
        }
    }
}

/// The database that is selected after a queued request.
fn database_after(database: u8, (command, request): &(Command, RequestBuf)) -> u8 {
    let number = request.request().get(1).filter(|_| command.name == "select").and_then(parse_int);
    number.and_then(|it| u8::try_from(it).ok()).filter(|it| *it < DATABASES).unwrap_or(database)
}

/// A string that replaces the key is stored as any other under its name.
fn packed(tenant: &LocalTenant, command: &Command, request: Request) -> RequestBuf {
    let Some(StringUse::Stores(behind)) = StringUse::of(command) else { return request.to_buf() };
    let mut words = Vec::from_iter(request.args_from(0).map(Cow::from));
    words[1 + behind] = tenant.packed(request.arg(1), request.arg(1 + behind));
    RequestBuf::new(&words)
}

fn refusal(misuse: String) -> Stop {
    Stop::error(cotenant_split::Error::Unsupported(misuse).to_string())
}

impl Key {
    pub(super) async fn answer(&self, links: &mut Links, call: Call) -> Vec<u8> {
        self.split.on(links).execute(&[call]).await.concat()
    }

    /// For a command that takes nothing but the key.
    pub(super) async fn ask(&self, links: &mut Links, name: &'static str) -> Vec<u8> {
        let request = RequestBuf::new(&[name.as_bytes(), self.split.stored_key()]);
        self.answer(links, Call { name, request, protocol: Protocol::Resp2 }).await
    }
}

impl Worker {
    /// Before a request starts or is queued.
    pub fn vet_for_split_keys(
        &mut self,
        id: ClientId,
        tenant: &LocalTenant,
        command: &Command,
        request: Request,
    ) -> Result<(), Stop> {
        let session = &self.clients[id].session;
        let (mut database, setting) = (session.database, session.setting());
        self.recent_uses.note((tenant.prefix(database), setting), command, request, self.now);
        let Some(keys) = tenant.splits.current() else { return Ok(()) };
        // The key may have been split since a transaction's commands were queued.
        let mut is_spoiled = false;
        for queued in session.transaction.iter().flat_map(|it| it.queued()) {
            if command.action == Action::Exec {
                let found = keys.use_by((tenant, database), setting, &queued.0, queued.1.request());
                is_spoiled |= matches!(found, Use::Refused(_));
            }
            database = database_after(database, queued);
        }
        if is_spoiled {
            self.spoil_transaction(id);
        }
        match keys.use_by((tenant, database), setting, command, request) {
            Use::Refused(misuse) => Err(refusal(misuse)),
            _ => Ok(()),
        }
    }

    /// `None` for a request that takes the usual way.
    pub fn start_on_split_key(
        &mut self,
        id: ClientId,
        command: Command,
        request: Request,
    ) -> Option<Result<(), Stop>> {
        let session = &self.clients[id].session;
        let tenant = session.tenant.as_ref()?;
        let keys = tenant.splits.current()?;
        Some(match keys.use_by((tenant, session.database), session.setting(), &command, request) {
            Use::None => return None,
            Use::Served(key) => self.serve_split(id, key.clone(), command, request),
            Use::Deletes => self.delete_each(id, keys.clone(), request),
            Use::Refused(misuse) => Err(refusal(misuse)),
        })
    }

    fn serve_split(
        &mut self,
        id: ClientId,
        key: Arc<Key>,
        command: Command,
        request: Request,
    ) -> Result<(), Stop> {
        self.require_idle(id)?;
        let scope = self.scope(id)?;
        self.keep_leased(&scope.tenant, &key);
        let with_ttls = self.with_ttls(&scope, command, request);
        let is_packed = scope.tenant.may_be_compressed(request.arg(1));
        let request = packed(&scope.tenant, &command, with_ttls.request(request));
        let call = Call { name: command.name, request, protocol: scope.protocol };
        let slots = vec![slot_of(key.split.stored_key()); with_ttls.follow_ups.count as usize];
        let follow_ups = Batch { commands: with_ttls.follow_ups, slots, ..Batch::default() };
        let again = matches!(command.action, Action::Block(_)).then(|| call.request.clone());
        let mut links = Links::new(scope.tenant, Some(id));
        let answer = Answer::later(async move {
            let reply = key.answer(&mut links, call).await;
            if !follow_ups.slots.is_empty() {
                // The write stands whatever becomes of these, and the next one has them again.
                _ = links.scatter(&follow_ups).await;
            }
            if let Some(again) = again.filter(|_| reply.is_empty()) {
                return with(move |worker| worker.block_anew(id, again.request())).await;
            }
            match is_packed && command.name == "set" {
                true => encoded(|out| Shown::Value.write(&reply, out)),
                false => Ok(reply),
            }
        })?;
        self.give(id, answer);
        Ok(())
    }

    /// For a pop that has to wait, for what is an ordinary key now or in another process.
    fn block_anew(&mut self, id: ClientId, request: Request) -> Result<Vec<u8>, Stop> {
        if self.has_hung_up(id) {
            self.close(id, Reason::HungUp);
        } else if self.drain_deadline.is_some() {
            return encoded(|out| out.null_array(self.clients[id].session.protocol));
        } else {
            self.clients[id].rewind(request);
        }
        Ok(Vec::new())
    }

    /// One key after another, so not at one moment.
    fn delete_each(&mut self, id: ClientId, keys: Arc<Keys>, request: Request) -> Result<(), Stop> {
        self.require_idle(id)?;
        let scope = self.scope(id)?;
        let stored = request.args_from(1).map(|name| scope.prefix().store(name));
        let stored = stored.collect::<Option<Vec<_>>>().ok_or(ForeignName)?;
        let mut links = Links::new(scope.tenant, Some(id));
        let answer = Answer::later(async move {
            let (mut others, mut replies) = (Batch::default(), Vec::new());
            for name in &stored {
                if let Some(key) = keys.routed().find(|key| key.split.stored_key() == name) {
                    replies.extend(key.ask(&mut links, "unlink").await);
                } else {
                    others.commands.add(&[b"UNLINK", &name[..]]);
                    others.slots.push(slot_of(name));
                }
            }
            replies.extend(links.scatter(&others).await?);
            let counts = Frames::new(&replies).map(|it| Ok(single(it.raw())?.int().unwrap_or(0)));
            let deleted = counts.sum::<Result<i64, Stop>>()?;
            encoded(|out| out.int(deleted))
        })?;
        self.give(id, answer);
        Ok(())
    }
}
