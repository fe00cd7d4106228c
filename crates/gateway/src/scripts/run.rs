//! EVAL, EVALSHA and FCALL, alone and in transactions.

use std::rc::Rc;

use cotenant_commands::Command;
use cotenant_resp::{Encode, Request, RequestBuf};
use cotenant_scripts::Sha;

use super::Pass;
use super::call::{Call, Target, key_count, stored_call};
use super::copies::doubt_copy;
use crate::backend::{Commands, Failure, Handler, LinkId};
use crate::client::{ClientId, Ticket};
use crate::request::{Again, Aim, Detour, Scope, Stop, Translation};
use crate::worker::Worker;

const NO_FUNCTION: &[u8] = b"-ERR Function not found\r\n";

/// A call on its way.
struct Sent {
    ticket: Ticket,
    link: LinkId,
    aim: Aim,
    call: Call,
    /// On a cluster.
    again: Option<Again>,
    is_repeat: bool,
}

impl Worker {
    /// A call that is repeated has its ticket already.
    pub(super) fn start_script(
        &mut self,
        id: ClientId,
        scope: &Scope,
        command: Command,
        request: Request,
        ticket: Option<Ticket>,
    ) -> Result<(), Stop> {
        let keys = key_count(command, request)?;
        let aim = scope.tenant.aim(&command, request)?;
        let aim = if scope.tenant.is_on_cluster { aim.guarded() } else { aim };
        let link = self.link_for(id, aim)?;
        let (node, target) = (self.links[link].node, self.target(scope, command, request)?);
        if matches!(target, Target::Function(_)) {
            self.require_libraries(&scope.tenant, node)?;
        }
        let pass = self.pass(&scope.tenant, node, target.name())?;
        let call = stored_call(scope, &pass, target, command, request, keys, aim.slot)?;
        // A text that is sent only once is not worth the server's keeping.
        let with_text = matches!(&call.target, Target::Script(script)
            if !command.name.starts_with("evalsha")
                && !pass.server.has(script)
                && pass.server.note_eval(script));
        let again = scope.tenant.is_on_cluster.then(|| {
            let (scope, request) = (scope.clone(), request.to_buf());
            Rc::new(move |worker: &mut Worker, ticket| {
                worker.start_script(id, &scope, command, request.request(), Some(ticket))
            }) as Again
        });
        let is_repeat = ticket.is_some();
        let ticket = ticket.unwrap_or_else(|| self.clients[id].outbox.reserve());
        self.send_call(id, Sent { ticket, link, aim, call, again, is_repeat }, pass, with_text);
        Ok(())
    }

    fn send_call(&mut self, id: ClientId, sent: Sent, pass: Pass, with_text: bool) {
        let (link, aim, node) = (sent.link, sent.aim, self.links[sent.link].node);
        if let Target::Script(script) = &sent.call.target {
            self.bound_server_cache(link);
            if !with_text && !pass.server.has(script) {
                let (load, loaded) =
                    (&[b"SCRIPT", &b"LOAD"[..], script.for_load()], pass.server.loading(script));
                self.send_then(link, Commands::one(load), |_, reply| {
                    reply.is_ok_and(|reply| reply.starts_with(b"$")).then(loaded);
                });
            }
        }
        let mut wire = Vec::with_capacity(sent.call.rest.0.len() + 80);
        sent.call.encode(with_text, &mut wire);
        let retry = pass.for_retry();
        let finish = move |worker: &mut Worker, reply: Result<&[u8], Failure>| {
            // The wrapper marks a script's own errors, so after these it has not run.
            if let (Target::Script(_), Ok([b'-', error @ ..])) = (&sent.call.target, reply)
                && error.starts_with(b"NOSCRIPT")
                && !with_text
            {
                retry.server.note_flushed();
                // It can go again unless something later has overtaken it.
                if worker.clients[id].flight.runs == 1 && !sent.call.tenant.is_held() {
                    return worker.send_call(id, sent, retry, true);
                }
            }
            let Sent { ticket, call, again, is_repeat, .. } = sent;
            // The node may have missed a library.
            if let Some(again) = again.clone().filter(|_| reply == Ok(NO_FUNCTION) && !is_repeat) {
                doubt_copy(&call.tenant, node);
                if worker.clients[id].flight.runs == 1 {
                    return worker.detour(id, Detour::Refused { slot: aim.slot, ticket, again });
                }
            }
            if !worker.repeat_if_refused(id, (aim.slot, ticket), reply.unwrap_or_default(), again) {
                worker.finish_reply(id, ticket, reply.map_or(0, <[u8]>::len), |out| match reply {
                    Ok(reply) => call.show(reply, out),
                    Err(failure) => out.error(failure.to_string()),
                });
            }
        };
        self.enter_scripts(link, Some(&pass));
        self.submit(id, (link, aim), &wire, 1, Handler::Then(Box::new(finish)));
        self.leave_scripts(link, Some(pass));
    }

    pub(super) fn queue_script(
        &mut self,
        scope: &Scope,
        pass: &Pass,
        command: Command,
        request: Request,
        out: &mut Vec<u8>,
    ) -> Result<Translation, Stop> {
        let keys = key_count(command, request)?;
        let target = self.target(scope, command, request)?;
        if let Target::Script(script) = &target {
            pass.server.note_eval(script);
        }
        let call = stored_call(scope, pass, target, command, request, keys, None)?;
        // With its text: if the server had lost it, the rest of the transaction would still run.
        // Once is enough, as a server keeps the last 500 texts.
        let mut sent = pass.texts_sent.borrow_mut();
        match &call.target {
            Target::Script(script) if let Some(sha) = sent.get(&script.sha) => {
                call.encode_as(["EVALSHA", "EVALSHA_RO"], sha.as_bytes(), out);
            }
            Target::Script(script) if sent.len() < 256 => {
                sent.insert(script.sha, Sha::of(script.for_eval()));
                call.encode(true, out);
            }
            _ => {
                sent.clear();
                call.encode(true, out);
            }
        }
        Ok(Translation::Shaped(Box::new(move |reply, out| call.show(reply, out))))
    }

    pub fn queue_sort(
        &mut self,
        scope: &Scope,
        pass: &Pass,
        sort: Request,
        out: &mut Vec<u8>,
    ) -> Result<Translation, Stop> {
        let (eval, script) = self.sort_as_script(sort);
        self.queue_script(scope, pass, eval, script.request(), out)
    }

    pub fn sort_in_script(
        &mut self,
        id: ClientId,
        scope: &Scope,
        sort: Request,
    ) -> Result<(), Stop> {
        let (eval, script) = self.sort_as_script(sort);
        self.start_script(id, scope, eval, script.request(), None)
    }

    /// The wrapper follows SORT's patterns itself. A server does not for a confined user, and in a
    /// cluster it refuses them, or reads nothing from keys that are moving.
    fn sort_as_script(&self, sort: Request) -> (Command, RequestBuf) {
        let eval = *self.shared.known_commands.get("eval").expect("EVAL is in the table");
        let start = [&b"EVAL"[..], b"return redis.pcall(unpack(ARGV))", b"1", sort.arg(1)];
        (eval, RequestBuf::new(&Vec::from_iter(start.into_iter().chain(sort.args_from(0)))))
    }

    fn target(&self, scope: &Scope, command: Command, request: Request) -> Result<Target, Stop> {
        let (scripts, subject) = (&scope.tenant.scripts, request.arg(1));
        if command.name.starts_with("fcall") {
            return Ok(Target::Function(scripts.function_names.store(subject)));
        }
        let compiler = self.compiler(&scope.tenant)?;
        let script = match command.name.starts_with("evalsha") {
            true => {
                Sha::parse(subject).map_or(Ok(None), |sha| scripts.cache.by_sha(sha, &compiler))?
            }
            false => Some(scripts.cache.by_text(subject, false, &compiler)?),
        };
        script.map(Target::Script).ok_or_else(|| self.no_script(scope))
    }

    pub(super) fn no_script(&self, scope: &Scope) -> Stop {
        let facts = self.nodes[scope.tenant.node()].facts.as_ref();
        Stop::error(match facts.is_some_and(|facts| facts.server == "valkey") {
            true => "NOSCRIPT No matching script.",
            false => "NOSCRIPT No matching script. Please use EVAL.",
        })
    }
}
