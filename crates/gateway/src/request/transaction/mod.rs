//! MULTI, EXEC and WATCH.
//!
//! Commands are queued here, not on the server, and EXEC sends the whole transaction at once. So
//! it can use a shared link; only a watch needs a link of the client's own.

mod steps;

use std::rc::Rc;

use cotenant_commands::{Action, Command, Flags, Local, rewrite};
use cotenant_pools::Redirect;
use cotenant_resp::{Encode, Request, RequestBuf};

use super::{Again, Aim, Answer, CROSS_SLOT, Reach, Scope, Stop};
use crate::backend::{Commands, Failure, Handler, LinkId};
use crate::client::{ClientId, Ticket, Wait};
use crate::worker::Worker;
use steps::{assemble, committed, run_local_steps};

#[derive(Default)]
pub struct Transaction {
    queued: Vec<(Command, RequestBuf)>,
    pub bytes: usize,
    /// A command was refused, so EXEC will be.
    is_spoiled: bool,
}

impl Transaction {
    pub fn queued(&self) -> &[(Command, RequestBuf)] {
        &self.queued
    }
    pub fn len(&self) -> usize {
        self.queued.len()
    }
}

/// A transaction, and all that decides its meaning, as they were at EXEC.
struct Commit {
    transaction: Box<Transaction>,
    scope: Scope,
    watch: Watch,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Watch {
    #[default]
    None,
    /// The client's own link is watching keys.
    Active,
    /// A change could have been missed, so EXEC will fail as if there was one.
    Broken,
}

pub(super) fn runs_at_once(action: Action) -> bool {
    use Action::{Discard, Exec, Multi, Watch};
    matches!(action, Multi | Exec | Discard | Watch | Action::Local(Local::Quit | Local::Reset))
}

fn covers_keyspace(action: Action) -> bool {
    use Action::{DbSize, FlushAll, FlushDb, KeysMatching, RandomKey, Scan};
    matches!(action, Scan | KeysMatching | RandomKey | DbSize | FlushDb | FlushAll)
}

fn is_local(action: Action) -> bool {
    matches!(action, Action::Local(_) | Action::Subscribe(_) | Action::Unsubscribe(_))
}

impl Worker {
    pub(super) fn multi(&mut self, id: ClientId) -> Result<Answer, Stop> {
        self.refuse_in_transaction(id, "multi", "ERR MULTI calls can not be nested")?;
        self.clients[id].session.transaction = Some(Box::default());
        Answer::ok()
    }

    pub fn discard(&mut self, id: ClientId) -> Result<Answer, Stop> {
        let transaction = self.clients[id].session.transaction.take();
        transaction.ok_or_else(|| Stop::error("ERR DISCARD without MULTI"))?;
        self.unwatch(id)
    }

    pub(super) fn watch(
        &mut self,
        id: ClientId,
        command: Command,
        request: Request,
    ) -> Result<(), Stop> {
        self.refuse_in_transaction(id, "watch", "ERR WATCH inside MULTI is not allowed")?;
        let (scope, session) = (self.scope(id)?, &self.clients[id].session);
        let watched = session.watched_slot.filter(|_| session.watch != Watch::None);
        let aim =
            Aim { slot: watched, reach: Reach::Read }.and(scope.tenant.aim(&command, request)?)?;
        let mut wire = Vec::new();
        rewrite(request, command.keys, scope.prefix(), &mut wire)?;
        if session.watch != Watch::Broken {
            self.own_link(id, self.node_for(&scope.tenant, aim)?)?;
        }
        // Getting a link to another node breaks it too.
        if self.clients[id].session.watch == Watch::Broken {
            self.give(id, Answer::ok()?);
            return Ok(());
        }
        let link = self.link_for(id, aim)?;
        let client = &mut self.clients[id];
        (client.session.watch, client.session.watched_slot) = (Watch::Active, aim.slot);
        let ticket = client.outbox.reserve();
        let finish = move |worker: &mut Worker, reply: Result<&[u8], Failure>| {
            let is_moving = reply.is_ok_and(Redirect::starts);
            if is_moving && worker.clients[id].session.watch == Watch::Active {
                worker.drop_watch(id, Watch::Broken);
            }
            worker.finish_reply(id, ticket, 0, |out| match reply {
                Ok(_) if is_moving => out.ok(),
                Ok(reply) => out.raw(reply),
                Err(failure) => out.error(failure.to_string()),
            });
        };
        self.submit(id, (link, aim), &wire, 1, Handler::Then(Box::new(finish)));
        Ok(())
    }

    pub(super) fn unwatch(&mut self, id: ClientId) -> Result<Answer, Stop> {
        self.drop_watch(id, Watch::None);
        Answer::ok()
    }

    /// Redis lets the transaction go on after these mistakes; Valkey 9 does not.
    fn refuse_in_transaction(
        &mut self,
        id: ClientId,
        name: &str,
        message: &str,
    ) -> Result<(), Stop> {
        if self.clients[id].session.transaction.is_none() {
            return Ok(());
        }
        if !self.table(id).get(name).is_some_and(|command| command.flags.has(Flags::NO_MULTI)) {
            return Err(Stop::error(message));
        }
        self.spoil_transaction(id);
        Err(Stop::error(format!("ERR Command '{name}' not allowed inside a transaction")))
    }

    pub fn spoil_transaction(&mut self, id: ClientId) {
        if let Some(transaction) = &mut self.clients[id].session.transaction {
            **transaction = Transaction { is_spoiled: true, ..Transaction::default() };
        }
    }

    pub(super) fn enqueue(
        &mut self,
        id: ClientId,
        command: Command,
        request: Request,
    ) -> Result<(), Stop> {
        // These would change the meaning of commands that the server has already run.
        let changes_scope =
            matches!(command.action, Action::Local(Local::Auth | Local::Hello | Local::SwapDb));
        let is_function = command.name.starts_with("function|") && command.name != "function|help";
        if (changes_scope && !self.scope(id)?.passes(command))
            || is_function
            || command.action == Action::Local(Local::Monitor)
            || command.flags.has(Flags::NO_MULTI)
        {
            return Err(Stop::error("ERR Command not allowed inside a transaction"));
        }
        let tenant = self.tenant(id)?;
        tenant.aim(&command, request)?;
        if tenant.is_spread() && covers_keyspace(command.action) {
            return Err(Stop::error(format!("{CROSS_SLOT}: '{}' covers every slot", command.name)));
        }
        if !tenant.prefix(0).visible().is_empty() {
            rewrite(request, command.keys, tenant.prefix(0), &mut Vec::new())?;
        }
        let client = &mut self.clients[id];
        if let Some(transaction) = client.session.transaction.as_mut().filter(|t| !t.is_spoiled) {
            let request = request.to_buf();
            transaction.bytes += request.allocated_bytes() + size_of::<(Command, RequestBuf)>();
            transaction.queued.push((command, request));
        }
        client.outbox.reply(|out| out.raw(b"+QUEUED\r\n"));
        Ok(())
    }

    pub(super) fn exec(&mut self, id: ClientId) -> Result<(), Stop> {
        let (scope, client) = (self.scope(id)?, &mut self.clients[id]);
        let session = &mut client.session;
        let transaction =
            session.transaction.take().ok_or_else(|| Stop::error("ERR EXEC without MULTI"))?;
        if transaction.is_spoiled {
            self.drop_watch(id, Watch::None);
            return Err(Stop::error("EXECABORT Transaction discarded because of previous errors."));
        }
        let commit = Rc::new(Commit { scope, watch: session.watch, transaction });
        let started = self.commit(id, &commit, None);
        match (&started, Rc::into_inner(commit)) {
            (Err(Stop::Wait(_)), Some(commit)) => {
                self.clients[id].session.transaction = Some(commit.transaction)
            }
            (Err(_), _) => self.drop_watch(id, Watch::None),
            (Ok(()), _) => {}
        }
        started
    }

    /// One that is repeated has its ticket already, and has lost its watch.
    fn commit(
        &mut self,
        id: ClientId,
        commit: &Rc<Commit>,
        ticket: Option<Ticket>,
    ) -> Result<(), Stop> {
        let Commit { scope, watch, transaction } = &**commit;
        let (tenant, client) = (&scope.tenant, &self.clients[id]);
        let has_local_steps =
            transaction.queued.iter().any(|(command, _)| is_local(command.action));
        // On a cluster, the reply to WATCH says whether it took.
        if client.flight.runs > 0
            && (has_local_steps || (tenant.is_on_cluster && *watch != Watch::None))
        {
            return Err(Stop::Wait(Wait::Replies));
        }
        let mut aim = tenant.aim_anywhere();
        if tenant.is_on_cluster {
            aim.slot = aim.slot.or(client.session.watched_slot.filter(|_| *watch != Watch::None));
            for (command, request) in &transaction.queued {
                aim = aim.and(tenant.aim(command, request.request())?)?.guarded();
            }
        }
        let link = self.link_for(id, aim)?;
        let is_watching = ticket.is_none() && self.clients[id].own_link == Some(link);
        let is_doomed = *watch == Watch::Broken || (*watch == Watch::Active && !is_watching);
        // A doomed one still goes, empty: while its slot moves, trying again at once is no use.
        let queued = if is_doomed { &[] } else { &transaction.queued[..] };
        let pass = self.admit_transaction(scope, self.links[link].node, queued)?;
        let (wire, steps) = self.plan(id, scope.clone(), queued, pass.as_ref(), aim.slot)?;
        if is_watching {
            self.clients[id].session.watch = Watch::None;
        } else if ticket.is_none() {
            self.drop_watch(id, Watch::None);
        }

        let client = &mut self.clients[id];
        let ticket = ticket.unwrap_or_else(|| client.outbox.reserve());
        client.in_task |= has_local_steps;
        let again = tenant.is_on_cluster.then(|| {
            let commit = commit.clone();
            Rc::new(move |worker: &mut Worker, ticket| worker.commit(id, &commit, Some(ticket)))
                as Again
        });
        let protocol = scope.protocol;
        let finish = move |worker: &mut Worker, replies: Result<&[u8], Failure>| {
            worker.clients[id].in_task &= !has_local_steps;
            if worker.repeat_if_refused(id, (aim.slot, ticket), replies.unwrap_or_default(), again)
            {
                return;
            }
            match replies {
                Ok(replies) if has_local_steps && !is_doomed && committed(replies).is_some() => {
                    let replies = replies.to_vec();
                    worker.answer_in_task(id, ticket, async move {
                        let (mut reply, steps) = (Vec::new(), run_local_steps(id, steps).await);
                        assemble(&replies, steps, &mut reply);
                        reply
                    });
                }
                _ => worker.finish_reply(id, ticket, replies.map_or(0, <[u8]>::len), |out| {
                    match replies {
                        _ if is_doomed => out.null_array(protocol),
                        Ok(replies) => assemble(replies, steps, out),
                        Err(failure) => out.error(failure.to_string()),
                    }
                }),
            }
        };
        self.enter_scripts(link, pass.as_ref());
        self.send_multi(link);
        self.submit(id, (link, aim), &wire.bytes, wire.count, Handler::Then(Box::new(finish)));
        self.leave_scripts(link, pass);
        Ok(())
    }

    /// Had MULTI failed, the commands would run one by one and their replies be misread.
    pub fn send_multi(&mut self, link: LinkId) {
        self.send(link, Commands::one(&["MULTI"]), Handler::Expect(b"+OK\r\n".into()));
    }
}
