//! The stored form of a request as one command, which is also the form it has in a transaction.

use std::rc::Rc;

use cotenant_commands::{
    Action, Command, Flags, ForeignName, Keys, Names, rewrite_command, strip_names,
};
use cotenant_resp::{Encode, Frame, Frames, Protocol, Request, parse_int};
use cotenant_scripts::Guard;
use cotenant_tenancy::{DATABASES, KeyLayout, Prefix};

use super::{NOT_AN_INTEGER, SYNTAX_ERROR, Stop};
use crate::backend::Shaper;
use crate::client::ClientId;
use crate::tenant::LocalTenant;
use crate::worker::Worker;

const SAME_OBJECT: &str = "ERR source and destination objects are the same";

/// Everything about a client that decides what its request means.
#[derive(Clone)]
pub struct Scope {
    pub tenant: Rc<LocalTenant>,
    pub protocol: Protocol,
    pub database: u8,
    /// How many there are.
    pub databases: u16,
    pub may_restore: bool,
    /// Its servers have those that `Flags::FLAWED` is about.
    has_flaws: bool,
    /// Changes when the request's server restarts or is replaced.
    pub run: u64,
}

/// What becomes of the reply to a translated request.
pub enum Translation {
    Plain,
    Shaped(Shaper),
}

impl Translation {
    /// Errors pass unchanged; `shape` gets any other reply.
    pub fn shaped(shape: impl FnOnce(Frame, &mut Vec<u8>) + 'static) -> Self {
        Self::Shaped(Box::new(|reply, out| match Frames::new(reply).next() {
            Some(frame) if frame.error().is_none() => shape(frame, out),
            _ => out.raw(reply),
        }))
    }
}

impl From<ForeignName> for Stop {
    fn from(_: ForeignName) -> Self {
        Self::error(
            "NOPERM No permissions to access a key: names must start with tenant:<your id>:",
        )
    }
}

/// Of a tenant on a shared pool.
pub fn database_number(text: &[u8]) -> Result<u8, Stop> {
    number_below(DATABASES.into(), text)
}

fn number_below(count: u16, text: &[u8]) -> Result<u8, Stop> {
    let number = parse_int(text).ok_or_else(|| Stop::error(NOT_AN_INTEGER))?;
    let database = u8::try_from(number).ok().filter(|database| u16::from(*database) < count);
    database.ok_or_else(|| Stop::error("ERR DB index is out of range"))
}

impl Worker {
    pub fn scope(&self, id: ClientId) -> Result<Scope, Stop> {
        let (tenant, session) = (self.tenant(id)?, &self.clients[id].session);
        let facts = self.nodes[tenant.node()].facts.as_ref();
        let may_restore = facts.is_some_and(|facts| facts.checks_payloads);
        let databases = facts.map_or(DATABASES.into(), |facts| facts.databases);
        Ok(Scope {
            run: self.nodes[tenant.node()].run.unwrap_or(0),
            tenant,
            protocol: session.protocol,
            database: session.database,
            databases,
            may_restore,
            has_flaws: facts.is_some_and(|facts| facts.has_flaws),
        })
    }
}

impl Scope {
    pub fn prefix(&self) -> &Prefix {
        self.tenant.prefix(self.database)
    }

    pub fn database_number(&self, text: &[u8]) -> Result<u8, Stop> {
        number_below(self.databases, text)
    }

    /// Whether this is a SORT with options that a cluster's node cannot be given.
    pub fn sorts_in_script(&self, command: Command, request: Request) -> bool {
        let layout = self.tenant.namespace.layout;
        command.keys == Keys::Sort
            && matches!(layout, KeyLayout::Pinned | KeyLayout::Spread)
            && (2..request.len()).any(|at| request.is(at, "by") || request.is(at, "get"))
    }

    /// Appends exactly one command, or nothing if it fails.
    pub fn translate(
        &self,
        command: Command,
        request: Request,
        out: &mut Vec<u8>,
    ) -> Result<Translation, Stop> {
        if command.flags.has(Flags::CURSOR) {
            let translate = |request: Request| self.translate_as_given(command, request, out);
            return self.translate_scan(command, request, translate);
        }
        if self.meets_flaw(command, request) {
            return self.guard(Guard::Flaws, command, request, out);
        }
        if let Some(translation) = self.translate_if_absent(command, request, out)? {
            return Ok(translation);
        }
        self.translate_as_given(command, request, out)
    }

    /// A tenant that hangs its own server is no worse off than without the gateway.
    pub(super) fn meets_flaw(&self, command: Command, request: Request) -> bool {
        let may_hang = || request.get(2).and_then(parse_int) > Some(1);
        self.has_flaws
            && command.flags.has(Flags::FLAWED)
            && (!command.flags.has(Flags::DRAWS) || may_hang() && !self.tenant.namespace.is_bare())
    }

    fn translate_as_given(
        &self,
        command: Command,
        request: Request,
        out: &mut Vec<u8>,
    ) -> Result<Translation, Stop> {
        match self.translate_values(command, request, out)? {
            Some(translation) => Ok(translation),
            None => self.translate_names(command, request, out),
        }
    }

    /// The same, with values as they are.
    pub fn translate_names(
        &self,
        command: Command,
        request: Request,
        out: &mut Vec<u8>,
    ) -> Result<Translation, Stop> {
        let names = match command.action {
            Action::Forward(names) | Action::Block(names) => names,
            _ if self.passes(command) => {
                self.check_reachable(command, request)?;
                Names::Nowhere
            }
            Action::Script(_) if self.tenant.namespace.is_bare() => {
                return self.script_as_is(command, request, out);
            }
            Action::Container => {
                return Err(Stop::Error(cotenant_commands::unknown_subcommand(request, true)));
            }
            Action::Restore if !self.may_restore => {
                return Err(Stop::error(
                    "NOPERM RESTORE is off: the pool's server needs `sanitize-dump-payload clients`, and its user no `skip-sanitize-payload`",
                ));
            }
            Action::Restore | Action::Watch | Action::Unwatch | Action::Wait => Names::Nowhere,
            Action::Move => return self.move_key(request, out),
            Action::Copy => return self.copy_key(request, out),
            Action::Publish => return self.publish(command, request, out),
            _ => return self.whole_keyspace(command, request, out),
        };
        rewrite_command(request, &command, self.prefix(), out)?;
        Ok(if names == Names::Nowhere {
            Translation::Plain
        } else {
            Translation::Shaped(self.stripper(names))
        })
    }

    pub fn stripper(&self, names: Names) -> Shaper {
        // SWAPDB may change the database's prefix before the reply comes.
        let (tenant, physical) =
            (self.tenant.clone(), self.tenant.databases().physical(self.database));
        Box::new(move |reply, out| {
            for frame in Frames::new(reply) {
                strip_names(names, frame, tenant.namespace.database(physical), out);
            }
        })
    }

    fn stored(&self, database: u8, key: &[u8]) -> Result<Vec<u8>, ForeignName> {
        self.tenant.prefix(database).store(key).ok_or(ForeignName)
    }

    fn move_key(&self, request: Request, out: &mut Vec<u8>) -> Result<Translation, Stop> {
        let (key, target) = (request.arg(1), database_number(request.arg(2))?);
        if request.len() > 3 {
            return Err(Stop::error(SYNTAX_ERROR));
        }
        if target == self.database {
            return Err(Stop::error(SAME_OBJECT));
        }
        out.bulks(&[
            b"RENAMENX",
            &self.stored(self.database, key)?[..],
            &self.stored(target, key)?[..],
        ]);
        Ok(Translation::Shaped(Box::new(|reply, out| {
            out.raw(if reply == b"-ERR no such key\r\n" { b":0\r\n" } else { reply });
        })))
    }

    fn copy_key(&self, request: Request, out: &mut Vec<u8>) -> Result<Translation, Stop> {
        let (mut target, mut replace, mut at) = (self.database, false, 3);
        while at < request.len() {
            match request.get(at + 1) {
                _ if request.is(at, "replace") => replace = true,
                Some(number) if request.is(at, "db") => {
                    (target, at) = (database_number(number)?, at + 1)
                }
                _ => return Err(Stop::error(SYNTAX_ERROR)),
            }
            at += 1;
        }
        let (from, to) =
            (self.stored(self.database, request.arg(1))?, self.stored(target, request.arg(2))?);
        out.bulks(&[b"COPY", &from[..], &to, b"REPLACE"][..3 + usize::from(replace)]);
        Ok(Translation::Plain)
    }
}
