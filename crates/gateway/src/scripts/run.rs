//! EVAL, EVALSHA and FCALL, alone and in transactions.

use std::sync::atomic::Ordering::Acquire;

use cotenant_commands::Command;
use cotenant_resp::{Encode, Request, RequestBuf};
use cotenant_scripts::Sha;
use cotenant_tenancy::config;

use super::Pass;
use super::call::{Call, Target, key_count, stored_call};
use crate::backend::{Commands, Failure, Handler, LinkId};
use crate::client::{ClientId, Ticket};
use crate::request::{Scope, Stop, Translation};
use crate::worker::Worker;

impl Worker {
    pub(super) fn start_script(
        &mut self,
        id: ClientId,
        scope: &Scope,
        settings: &config::Scripts,
        command: Command,
        request: Request,
    ) -> Result<(), Stop> {
        let link = self.link_for(id)?;
        let keys = key_count(command, request)?;
        let target = self.target(scope, command, request)?;
        let pass = self.pass(&scope.tenant, settings, target.name())?;
        let call = stored_call(scope, &pass, target, command, request, keys)?;
        // A text that is sent only once is not worth the server's keeping.
        let with_text = matches!(&call.target, Target::Script(script)
            if !command.name.starts_with("evalsha") && !script.is_loaded() && script.note_eval());
        let ticket = self.clients[id].outbox.reserve();
        self.send_call(id, ticket, link, call, pass, with_text);
        Ok(())
    }

    fn send_call(
        &mut self,
        id: ClientId,
        ticket: Ticket,
        link: LinkId,
        call: Call,
        pass: Pass,
        with_text: bool,
    ) {
        if let Target::Script(script) = &call.target {
            self.bound_server_cache(link, &script.server);
            if !with_text && !script.is_loaded() {
                let (load, loaded) =
                    (&[b"SCRIPT", &b"LOAD"[..], script.for_load()], script.loading());
                self.send_then(link, Commands::one(load), |_, reply| {
                    reply.is_ok_and(|reply| reply.starts_with(b"$")).then(loaded);
                });
            }
        }
        let mut wire = Vec::with_capacity(call.rest.0.len() + 80);
        call.encode(with_text, &mut wire);
        let again = pass.for_retry();
        let finish = move |worker: &mut Worker, reply: Result<&[u8], Failure>| {
            if let (Target::Script(script), Ok([b'-', error @ ..])) = (&call.target, reply)
                && error.starts_with(b"NOSCRIPT")
                && !with_text
            {
                // The wrapper marks a script's own errors, so this one has not run.
                script.server.note_flushed();
                // It can go again unless something later has overtaken it.
                if worker.clients[id].flight.runs == 1 && !call.tenant.held.load(Acquire) {
                    return worker.send_call(id, ticket, link, call, again, true);
                }
            }
            let client = &mut worker.clients[id];
            client.flight.observe(reply.map_or(0, <[u8]>::len), 1);
            worker.spares.lend(&mut client.outbox.ready);
            client.outbox.write(ticket, |out| match reply {
                Ok(reply) => call.show(reply, out),
                Err(failure) => out.error(failure.to_string()),
            });
            client.outbox.finish(ticket);
        };
        self.enter_scripts(link, Some(&pass));
        self.submit(id, link, &wire, 1, Handler::Then(Box::new(finish)));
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
            script.note_eval();
        }
        let call = stored_call(scope, pass, target, command, request, keys)?;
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

    /// A confined user may not give SORT patterns, which the wrapper can follow for it.
    pub fn queue_sort(
        &mut self,
        scope: &Scope,
        pass: &Pass,
        sort: Request,
        out: &mut Vec<u8>,
    ) -> Result<Translation, Stop> {
        let eval = *self.shared.known_commands.get("eval").expect("EVAL is in the table");
        let start = [&b"EVAL"[..], b"return redis.pcall(unpack(ARGV))", b"0"];
        let script = RequestBuf::new(&Vec::from_iter(start.into_iter().chain(sort.args_from(0))));
        self.queue_script(scope, pass, eval, script.request(), out)
    }

    fn target(&self, scope: &Scope, command: Command, request: Request) -> Result<Target, Stop> {
        let (scripts, subject) = (&scope.tenant.scripts, request.arg(1));
        if command.name.starts_with("fcall") {
            return Ok(Target::Function(scripts.function_names.store(subject)));
        }
        let server = self.server_scripts(scope.tenant.node)?;
        let script = match command.name.starts_with("evalsha") {
            true => {
                Sha::parse(subject).map_or(Ok(None), |sha| scripts.cache.by_sha(sha, &server))?
            }
            false => Some(scripts.cache.by_text(subject, false, &server)?),
        };
        script.map(Target::Script).ok_or_else(|| self.no_script(scope))
    }

    pub(super) fn no_script(&self, scope: &Scope) -> Stop {
        let facts = self.nodes[scope.tenant.node].facts.as_ref();
        Stop::error(match facts.is_some_and(|facts| facts.server == "valkey") {
            true => "NOSCRIPT No matching script.",
            false => "NOSCRIPT No matching script. Please use EVAL.",
        })
    }
}
