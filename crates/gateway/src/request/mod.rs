//! From a client's bytes to the handler of each command.

mod admission;
mod aim;
mod answer;
mod blocking;
mod detour;
mod fan_out;
mod flush;
mod forward;
mod hold;
mod keyspace;
mod put_back;
mod quota;
mod ready_pop;
mod replica_reads;
mod time_left;
mod transaction;
mod translate;
mod wait;
pub mod walk;

use std::mem;
use std::rc::Rc;
use std::sync::Arc;

use cotenant_commands::{Action, Command, Flags, Local, Names, Table, Unresolved};
use cotenant_resp::{Encode, ProtocolError, Request, RequestLimits, RequestParser};

use crate::backend::NodeState;
use crate::client::{ClientId, Reason, Replies, STRANGER_BYTES, Wait};
use crate::tenant::LocalTenant;
use crate::worker::Worker;
pub use admission::{Allowance, Tally};
pub use aim::{Aim, CROSS_SLOT, Reach};
pub use answer::{Answer, NOT_AN_INTEGER, SYNTAX_ERROR, Stop, encoded, refuse, single};
pub use blocking::{Blocked, Redirected, unblock};
pub use detour::{Again, Detour, Detours, Held};
pub use forward::Run;
pub use quota::QuotaWorkers;
pub use replica_reads::OwnWrites;

pub use hold::{drain_links, quiesce};
pub use keyspace::keep_going;
pub use transaction::{Transaction, Watch};
pub use translate::{Scope, Translation, database_number};
pub use walk::Recent;

const MAX_ARGUMENTS: usize = 1 << 20;
/// Requests that one client may have answered without the server, before others get a turn.
const LOCAL_BURST: usize = 1024;

impl Worker {
    /// Starts as many requests as it can, and returns how many bytes they took.
    pub fn run_requests(&mut self, id: ClientId, input: &[u8]) -> usize {
        let mut parser = mem::take(&mut self.clients[id].parser);
        let (mut used, mut burst, ending) = (0, 0, self.clients[id].ending);
        let wait = loop {
            let client = &self.clients[id];
            if used == input.len() || client.is_closed() || client.ending != ending {
                break Wait::Input;
            }
            if let Some(wait) = self.obstacle(id) {
                break wait;
            }
            let forwarded = match self.serve_hot_reads(id, &mut parser, &input[used..]) {
                None => self.forward_run(id, &mut parser, &input[used..]),
                Some(Ok(served)) => served,
                Some(Err(wait)) => break wait,
            };
            used += forwarded;
            if forwarded > 0 {
                continue;
            }
            burst += 1;
            if burst > LOCAL_BURST {
                self.wake(id);
                break Wait::Replies;
            }
            match self.run_one(id, &mut parser, &input[used..]) {
                Ok(length) => used += length,
                Err(wait) => break wait,
            }
        };
        let client = &mut self.clients[id];
        client.wait = wait;
        // After a huge request, a parser that is between requests gives its memory back.
        if parser.allocated_bytes() < 2048 || (wait == Wait::Input && used < input.len()) {
            client.parser = parser;
        }
        if wait == Wait::Parked {
            self.park(id);
        }
        used
    }

    #[inline]
    fn obstacle(&self, id: ClientId) -> Option<Wait> {
        let client = &self.clients[id];
        if client.in_task
            || client.is_queued
            || client.blocked.is_some()
            || client.detours.is_some()
            || client.flight.room() == 0
        {
            return Some(Wait::Replies);
        }
        if self.is_backlogged(id) {
            return Some(Wait::Output);
        }
        let tenant = client.session.tenant.as_ref()?;
        (tenant.is_held() || self.is_connecting(tenant)).then_some(Wait::Parked)
    }

    /// Whether none of the tenant's requests can start until a probe ends.
    #[inline]
    pub fn is_connecting(&self, tenant: &LocalTenant) -> bool {
        let node = &self.nodes[tenant.node()];
        node.state == NodeState::Connecting && !(tenant.is_spread() && node.facts.is_some())
    }

    #[inline]
    fn request_limits(&self, tenant: Option<&LocalTenant>) -> RequestLimits {
        let Some(tenant) = tenant else {
            return RequestLimits { bytes: STRANGER_BYTES, arguments: 32 };
        };
        let of_server =
            self.nodes[tenant.node()].facts.as_ref().map_or(usize::MAX, |f| f.max_request);
        // The server sees keys with their prefix, and may have read some of what follows.
        let bytes = self.directory.limits.max_request.as_usize().min(of_server - of_server / 8);
        RequestLimits { bytes, arguments: MAX_ARGUMENTS.min(of_server / 1024) }
    }

    fn run_one(
        &mut self,
        id: ClientId,
        parser: &mut RequestParser,
        input: &[u8],
    ) -> Result<usize, Wait> {
        let limits = self.request_limits(self.clients[id].session.tenant.as_deref());
        let (request, length) = match parser.parse(input, limits) {
            Ok(Some(parsed)) => parsed,
            Ok(None) => return Err(Wait::Input),
            Err(error) => {
                self.reject_protocol(id, error);
                return Err(Wait::Input);
            }
        };
        if request.is_empty() {
            return Ok(length);
        }
        let client = &mut self.clients[id];
        let replies = client.session.replies;
        client.outbox.muted = replies != Replies::On;
        client.session.replies = if replies == Replies::Off { replies } else { Replies::On };
        self.spares.lend(&mut client.outbox.ready);
        let before = self.before_request(id);
        let result = self.dispatch(id, request);
        let client = &mut self.clients[id];
        let result = match result {
            Ok(()) => Ok(length),
            Err(Stop::Error(text)) => {
                client.outbox.reply(|out| out.error(text));
                Ok(length)
            }
            Err(Stop::Wait(wait)) => {
                client.session.replies = replies;
                Err(wait)
            }
        };
        client.outbox.muted = false;
        if result.is_ok() {
            let (suspect, may_write) = (request.bytes(), request.bytes());
            self.account(id, Tally { requests: 1, bytes: length, suspect, may_write });
            self.sample_if_due(id, request, before);
        }
        self.end_request(id, result.ok());
        self.flush_later(id);
        result
    }

    fn reject_protocol(&mut self, id: ClientId, error: ProtocolError) {
        let client = &mut self.clients[id];
        let message = match (error, &client.session.tenant) {
            (ProtocolError::TooLarge(_), None) => "unauthenticated bulk length".into(),
            (ProtocolError::TooManyArguments(_), None) => "unauthenticated multibulk length".into(),
            _ => error.to_string(),
        };
        client.outbox.push(|out| out.error(format!("ERR Protocol error: {message}")));
        self.end_after_replies(id, Reason::ProtocolError);
    }

    fn dispatch(&mut self, id: ClientId, request: Request) -> Result<(), Stop> {
        let command =
            self.admit(id, request).inspect_err(|stop| self.spoil_transaction_on(id, stop))?;
        if let Some(answer) = self.answer_subscriber(id, command, request) {
            self.give(id, answer?);
            return Ok(());
        }
        let session = &mut self.clients[id].session;
        session.last_command = command.name;
        if session.transaction.is_some() && !transaction::runs_at_once(command.action) {
            let queued = self.check_quota(id, command, request);
            return (queued.and_then(|()| self.enqueue(id, command, request)))
                .inspect_err(|stop| self.spoil_transaction_on(id, stop));
        }
        let start = |worker: &mut Self| worker.start(id, command, request);
        let result = self.within_quota(id, command, request, start);
        if !matches!(result, Err(Stop::Wait(_))) && !self.clients[id].is_repeating {
            self.observe(id, command, request);
            self.end_caching(id);
        }
        result
    }

    fn spoil_transaction_on(&mut self, id: ClientId, stop: &Stop) {
        if matches!(stop, Stop::Error(_)) {
            self.spoil_transaction(id);
        }
    }

    fn start(&mut self, id: ClientId, command: Command, request: Request) -> Result<(), Stop> {
        if let Some(started) = self.start_on_split_key(id, command, request) {
            return started;
        }
        if command.name == "ping" {
            self.catch_up_with_feed(id)?;
        }
        if let Some(reply) = self.slice(id, &command, request)? {
            self.give(id, Answer::Now(reply));
            return Ok(());
        }
        self.take_turn(id, &command, request)?;
        let answer = match command.action {
            _ if self.scope(id).is_ok_and(|scope| scope.passes(command)) => {
                return self.forward_one(id, command, request);
            }
            Action::Block(names) if command.keys.may_block(request) => {
                return self.block(id, command, names, request);
            }
            Action::Wait if let Some(answer) = self.wait_on_all_shards(id, request)? => answer,
            Action::Wait => return self.block(id, command, Names::Nowhere, request),
            Action::Multi => self.multi(id)?,
            Action::Exec => return self.exec(id),
            Action::Discard => self.discard(id)?,
            Action::Watch => return self.watch(id, command, request),
            Action::Unwatch => self.unwatch(id)?,
            Action::Scan => {
                let page = self.read_keyspace(id, command, request)?;
                self.with_split_keys_by_type(id, request, page)?
            }
            Action::KeysMatching | Action::RandomKey | Action::DbSize => {
                self.read_keyspace(id, command, request)?
            }
            Action::FlushDb | Action::FlushAll => self.flush_keyspace(id, command, request)?,
            Action::Script(kind) => return self.run_script(id, kind, command, request),
            Action::Local(_) | Action::Subscribe(_) | Action::Unsubscribe(_) => {
                self.require_idle_for(id, command)?;
                if let Action::Subscribe(kind) = command.action {
                    self.await_sources(id, kind, request)?;
                }
                self.answer_locally(id, command, request)?
            }
            _ => return self.forward_one(id, command, request),
        };
        self.give(id, answer);
        Ok(())
    }

    /// Finds the request's command, and checks that this client may use it.
    fn admit(&mut self, id: ClientId, request: Request) -> Result<Command, Stop> {
        let resolved = self.table(id).resolve(request).copied();
        let session = &mut self.clients[id].session;
        let command = match resolved {
            Ok(command) => command,
            // A web page can make a browser send HTTP to a port on its own machine.
            Err(Unresolved::Unknown) if request.is(0, "post") || request.is(0, "host:") => {
                self.close(id, Reason::ProtocolError);
                return Err(Stop::Wait(Wait::Input));
            }
            Err(Unresolved::WrongArity("exec")) if session.transaction.is_some() => {
                self.discard(id)?;
                return Err(Stop::error(
                    "EXECABORT Transaction discarded because of: wrong number of arguments for 'exec' command",
                ));
            }
            Err(unresolved) => {
                return Err(Stop::Error(self.table(id).message(unresolved, request)));
            }
        };
        if session.tenant.is_some() || !command.flags.has(Flags::NO_AUTH) {
            self.vet(id, command, request)?;
        }
        Ok(command)
    }

    fn table(&self, id: ClientId) -> &Arc<Table> {
        let tenant = self.clients[id].session.tenant.as_ref();
        tenant.map_or(&self.shared.known_commands, |tenant| &self.nodes[tenant.node()].table)
    }

    pub fn tenant(&self, id: ClientId) -> Result<Rc<LocalTenant>, Stop> {
        let tenant = self.clients[id].session.tenant.clone();
        tenant.ok_or_else(|| Stop::error("NOAUTH Authentication required."))
    }

    /// For requests that must not overtake the client's earlier ones by taking another path.
    pub fn require_idle(&mut self, id: ClientId) -> Result<(), Stop> {
        if self.clients[id].flight.runs > 0 {
            return Err(Stop::Wait(Wait::Replies));
        }
        self.release_unneeded_link(id);
        Ok(())
    }

    fn require_idle_for(&mut self, id: ClientId, command: Command) -> Result<(), Stop> {
        match command.action {
            Action::Local(Local::Select | Local::OwnClient | Local::Quit) => Ok(()),
            _ => self.require_idle(id),
        }
    }
}
