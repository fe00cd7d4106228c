//! MULTI, EXEC and WATCH.
//!
//! Commands are queued here, not on the server, and EXEC sends the whole transaction at once. So
//! it can use a shared link; only a watch needs a link of the client's own.

use std::time::Duration;

use cotenant_commands::{Action, Command, Flags, Keys, Local, rewrite};
use cotenant_resp::{Encode, Frame, Frames, Request, RequestBuf};

use super::{Answer, Stop, Translation, database_number, keep_going};
use crate::backend::{Commands, Failure, Handler, LinkId, Shaper};
use crate::client::{ClientId, Wait};
use crate::scripts::Pass;
use crate::worker::Worker;
use crate::worker::task::{sleep, with};

const SERVER_BYTES_PER_COMMAND: usize = 64;

#[derive(Default)]
pub struct Transaction {
    queued: Vec<(Command, RequestBuf)>,
    pub bytes: usize,
    /// A command was refused, so EXEC will be.
    is_spoiled: bool,
}

impl Transaction {
    pub fn len(&self) -> usize {
        self.queued.len()
    }

    pub fn queued(&self) -> &[(Command, RequestBuf)] {
        &self.queued
    }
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

/// Where one element of EXEC's reply comes from.
enum Step {
    Server(Option<Shaper>),
    Ready(Vec<u8>),
    /// Runs in the gateway, in its turn, once the server has committed.
    Local(Command, RequestBuf),
}

pub(super) fn runs_at_once(action: Action) -> bool {
    use Action::{Discard, Exec, Multi, Watch};
    matches!(action, Multi | Exec | Discard | Watch | Action::Local(Local::Quit | Local::Reset))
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

    pub(super) fn discard(&mut self, id: ClientId) -> Result<Answer, Stop> {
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
        if self.clients[id].session.watch == Watch::Broken {
            self.give(id, Answer::ok()?);
            return Ok(());
        }
        self.own_link(id)?;
        self.forward_one(id, command, request)?;
        self.clients[id].session.watch = Watch::Active;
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

    pub(super) fn spoil_transaction(&mut self, id: ClientId) {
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
        if changes_scope
            || is_function
            || command.action == Action::Local(Local::Monitor)
            || command.flags.has(Flags::NO_MULTI)
        {
            return Err(Stop::error("ERR Command not allowed inside a transaction"));
        }
        let tenant = self.tenant(id)?;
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
        let link = match self.link_for(id) {
            Err(Stop::Wait(wait)) => return Err(Stop::Wait(wait)),
            link => link,
        };
        let client = &mut self.clients[id];
        let session = &mut client.session;
        let queued = session.transaction.as_ref().map_or(&[][..], |t| &t.queued);
        let has_local_steps = queued.iter().any(|(command, _)| is_local(command.action));
        if has_local_steps && client.flight.runs > 0 {
            return Err(Stop::Wait(Wait::Replies));
        }
        let pass = self.admit_transaction(id)?;
        let client = &mut self.clients[id];
        let session = &mut client.session;
        let transaction =
            session.transaction.take().ok_or_else(|| Stop::error("ERR EXEC without MULTI"))?;
        if transaction.is_spoiled {
            self.drop_watch(id, Watch::None);
            return Err(Stop::error("EXECABORT Transaction discarded because of previous errors."));
        }
        if session.watch == Watch::Broken {
            session.watch = Watch::None;
            client.outbox.reply(|out| out.null_array(session.protocol));
            return Ok(());
        }
        let link = link?;
        let (wire, steps) = (self.plan(id, transaction.queued, pass.as_ref()))
            .inspect_err(|_| self.drop_watch(id, Watch::None))?;
        self.clients[id].session.watch = Watch::None;
        self.enter_scripts(link, pass.as_ref());

        if !has_local_steps {
            self.send_multi(link);
            let shape = Box::new(|replies: &[u8], out: &mut Vec<u8>| assemble(replies, steps, out));
            self.submit(id, link, &wire.bytes, wire.count, Handler::Shape(shape));
            self.leave_scripts(link, pass);
            return Ok(());
        }
        let replies = self.send_transaction(link, wire);
        self.leave_scripts(link, pass);
        let answer = Answer::later(async move {
            let replies = replies.await?;
            let steps = if committed(&replies).is_some() {
                run_local_steps(id, steps).await
            } else {
                steps
            };
            super::encoded(|out| assemble(&replies, steps, out))
        })?;
        self.give(id, answer);
        Ok(())
    }

    /// Had MULTI failed, the commands would run one by one and their replies be misread.
    fn send_multi(&mut self, link: LinkId) {
        self.send(link, Commands::one(&["MULTI"]), Handler::Expect(b"+OK\r\n".into()));
    }

    /// Sends MULTI and then the rest, now. A task can await the replies to the rest.
    pub(super) fn send_transaction(
        &mut self,
        link: LinkId,
        rest: Commands,
    ) -> impl Future<Output = Result<Vec<u8>, Failure>> + use<> {
        let (sender, replies) = futures_channel::oneshot::channel();
        self.send_multi(link);
        self.send_then(link, rest, |_, replies| drop(sender.send(replies.map(<[u8]>::to_vec))));
        async { replies.await.unwrap_or(Err(Failure::MayHaveRun)) }
    }

    /// The commands to send after MULTI, EXEC included, and a step for each queued request.
    fn plan(
        &mut self,
        id: ClientId,
        queued: Vec<(Command, RequestBuf)>,
        pass: Option<&Pass>,
    ) -> Result<(Commands, Vec<Step>), Stop> {
        let (mut scope, mut wire) = (self.scope(id)?, Commands::default());
        let mut steps = Vec::with_capacity(queued.len());
        let limit = self.request_limits(Some(&scope.tenant)).bytes;
        for (command, buffer) in queued {
            let request = buffer.request();
            self.observe(id, command, request);
            if command.action == Action::Local(Local::Select) {
                scope.database = database_number(request.arg(1)).unwrap_or(scope.database);
            }
            if matches!(command.action, Action::FlushDb | Action::FlushAll) {
                let tenant = scope.tenant.shared.clone();
                self.shared.tell_workers(move |worker| worker.flush_trackers(&tenant));
            }
            let translation = match command.action {
                action if is_local(action) => {
                    steps.push(Step::Local(command, buffer));
                    continue;
                }
                Action::Script(_) => {
                    self.translate_script(&scope, pass, command, request, &mut wire.bytes)
                }
                _ if let (Keys::Sort, Some(pass)) = (command.keys, pass) => {
                    self.queue_sort(&scope, pass, request, &mut wire.bytes)
                }
                _ => scope.translate(command, request, &mut wire.bytes),
            };
            wire.count += u32::from(translation.is_ok());
            // The server holds it all, and would close the shared link at its own limit.
            if wire.bytes.len() + wire.count as usize * SERVER_BYTES_PER_COMMAND > limit {
                return Err(Stop::error(format!(
                    "EXECABORT Transaction discarded because of: it is larger than {limit} bytes (max_request)"
                )));
            }
            steps.push(match translation {
                Ok(Translation::Plain) => Step::Server(None),
                Ok(Translation::Shaped(shape)) => Step::Server(Some(shape)),
                Err(stop) => Step::Ready(stop.into_reply()),
            });
        }
        Ok((wire.and(&["EXEC"]), steps))
    }
}

async fn run_local_steps(id: ClientId, steps: Vec<Step>) -> Vec<Step> {
    let (mut done, mut bytes) = (Vec::with_capacity(steps.len()), 0);
    for step in steps {
        if let Some(Step::Ready(reply)) = done.last() {
            bytes += reply.len();
            // The sleep gives other clients a turn, since local steps need not wait for anything.
            if done.len() % 1024 == 0 {
                sleep(Duration::ZERO).await;
            }
            if keep_going(id, 2 * bytes).await.is_err() {
                break;
            }
        }
        done.push(match step {
            Step::Local(command, buffer) => {
                let answer =
                    with(move |worker| worker.answer_locally(id, command, buffer.request())).await;
                Step::Ready(match answer {
                    Ok(answer) => answer.reply().await,
                    Err(stop) => stop.into_reply(),
                })
            }
            other => other,
        });
    }
    done
}

/// EXEC's array, if the transaction ran.
fn committed(replies: &[u8]) -> Option<Frame<'_>> {
    Frames::new(replies).last().filter(|exec| exec.kind() == b'*' && !exec.is_null())
}

/// The client's reply to EXEC, from the server's replies to the queued commands and to EXEC.
fn assemble(replies: &[u8], steps: Vec<Step>, out: &mut Vec<u8>) {
    let Some(results) = committed(replies) else {
        // The client was told QUEUED, so this is its only chance to learn of an OOM or the like.
        return match Frames::new(replies).find_map(Frame::error) {
            Some(cause) if !cause.starts_with(b"EXECABORT") => {
                out.error([b"EXECABORT Transaction discarded because of: ", cause].concat());
            }
            _ => out.raw(Frames::new(replies).last().map_or(b"", Frame::raw)),
        };
    };
    if steps.iter().all(|step| matches!(step, Step::Server(None))) {
        return out.raw(results.raw());
    }
    out.array(steps.len());
    let mut results = results.items();
    let mut next =
        || results.next().map_or(&b"-ERR the server left out a reply\r\n"[..], Frame::raw);
    for step in steps {
        match step {
            Step::Server(None) => out.raw(next()),
            Step::Server(Some(shape)) => shape(next(), out),
            Step::Ready(reply) => out.raw(&reply),
            Step::Local(..) => out.error("ERR the command did not run"),
        }
    }
}
