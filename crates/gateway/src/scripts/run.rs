//! EVAL, EVALSHA and FCALL, alone and in transactions.

use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::Ordering::Acquire;
use std::time::Duration;

use cotenant_commands::{Action, Command, ForeignName, Script};
use cotenant_resp::{Encode, Frames, Protocol, Request, parse_int};
use cotenant_scripts::{Called, Context, SLOW_SCRIPT, Sha, restore_reply};
use cotenant_tenancy::{DATABASES, config};

use super::cache::Compiled;
use super::pace::{Trial, note_slow};
use super::user::{Logins, State};
use crate::backend::{Commands, Failure, Handler, LinkId};
use crate::client::{ClientId, Ticket};
use crate::request::{NOT_AN_INTEGER, Scope, Stop, Translation, Watch};
use crate::tenant::LocalTenant;
use crate::worker::Worker;

/// Leave to send scripts now.
pub struct Pass {
    tenant: Rc<LocalTenant>,
    /// `None` for a trusted tenant.
    logins: Option<Rc<Logins>>,
    budget: Duration,
    trial: Option<Trial>,
}

enum Target {
    Script(Arc<Compiled>),
    /// By its stored name.
    Function(Vec<u8>),
}

/// One call in its stored form.
struct Call {
    tenant: Rc<LocalTenant>,
    protocol: Protocol,
    target: Target,
    is_read_only: bool,
    /// What follows the script's name, encoded, and how many arguments that is.
    rest: (Vec<u8>, usize),
}

impl Call {
    fn encode(&self, with_text: bool, out: &mut Vec<u8>) {
        let (names, subject) = match &self.target {
            Target::Script(script) if with_text => (["EVAL", "EVAL_RO"], script.for_eval()),
            Target::Script(script) => (["EVALSHA", "EVALSHA_RO"], script.wrapped_sha.as_bytes()),
            Target::Function(name) => (["FCALL", "FCALL_RO"], &name[..]),
        };
        out.array(2 + self.rest.1);
        out.bulk(names[usize::from(self.is_read_only)]);
        out.bulk(subject);
        out.raw(&self.rest.0);
    }

    fn show(&self, reply: &[u8], out: &mut Vec<u8>) {
        let scripts = &self.tenant.scripts;
        let called = match &self.target {
            Target::Script(script) => {
                if reply.starts_with(b"-ERR Error compiling script") {
                    scripts.cache.remove(script.sha);
                }
                Called::Script(script.sha)
            }
            Target::Function(_) => Called::Function(&scripts.function_names),
        };
        for frame in Frames::new(reply) {
            if let Some(elapsed) = restore_reply(frame, called, self.protocol, out) {
                note_slow(&self.tenant, elapsed);
            }
        }
    }
}

impl Target {
    fn name(&self) -> Sha {
        match self {
            Self::Script(script) => script.sha,
            Self::Function(name) => Sha::of(name),
        }
    }
}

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
        let again =
            Pass { tenant: pass.tenant.clone(), logins: pass.logins.clone(), trial: None, ..pass };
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
        call.encode(true, out);
        Ok(Translation::Shaped(Box::new(move |reply, out| call.show(reply, out))))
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

    fn pass(
        &mut self,
        tenant: &Rc<LocalTenant>,
        settings: &config::Scripts,
        script: Sha,
    ) -> Result<Pass, Stop> {
        let logins = self.script_logins(tenant, &settings.user)?;
        let trial = self.pace(&tenant.shared, Some(script))?;
        Ok(Pass { tenant: tenant.clone(), logins, budget: settings.budget, trial })
    }

    /// For a client's transaction, if that runs scripts. They share the tenant's budget.
    pub fn admit_transaction(&mut self, id: ClientId) -> Result<Option<Pass>, Stop> {
        let queued = self.clients[id].session.transaction.iter().flat_map(|its| its.queued());
        let scripts = queued.filter(|(command, _)| command.action == Action::Script(Script::Run));
        let mut scripts = scripts.peekable();
        let Some((command, _)) = scripts.peek().copied() else { return Ok(None) };
        let names: Vec<Sha> = scripts.map(|(_, call)| Sha::of(call.request().arg(1))).collect();
        let name = Sha::of(&names.iter().flat_map(Sha::as_bytes).copied().collect::<Vec<_>>());
        let scope = self.scope(id)?;
        let admitted = super::settings(&scope, *command)
            .and_then(|settings| self.pass(&scope.tenant, &settings.scripts, name));
        let mut pass = match admitted {
            Err(Stop::Error(cause)) => {
                self.clients[id].session.transaction = None;
                self.drop_watch(id, Watch::None);
                let aborted = b"EXECABORT Transaction discarded because of: ";
                return Err(Stop::error([&aborted[..], &cause].concat()));
            }
            admitted => admitted?,
        };
        pass.budget = (pass.budget / names.len() as u32).max(pass.budget.min(SLOW_SCRIPT));
        Ok(Some(pass))
    }

    /// Switches the link to the tenant's user.
    pub fn enter_scripts(&mut self, link: LinkId, pass: Option<&Pass>) {
        if let Some(Pass { tenant, logins: Some(logins), .. }) = pass {
            self.switch_user(link, &logins.enter, tenant.clone());
        }
    }

    /// Switches the link back, and checks that its replies are still in step.
    pub fn leave_scripts(&mut self, link: LinkId, pass: Option<Pass>) {
        let Some(Pass { tenant, logins, trial, .. }) = pass else { return };
        if let Some(logins) = logins {
            self.switch_user(link, &logins.leave, tenant.clone());
        }
        let mut nonce = [0; 16];
        hex::encode_to_slice(rand::random::<[u8; 8]>(), &mut nonce).expect("8 bytes are 16 digits");
        self.send_then(link, Commands::one(&[&b"PING"[..], &nonce]), move |worker, reply| {
            match reply.map(|reply| Frames::new(reply).next()?.string()) {
                Ok(Some(echo)) if echo == nonce => trial.into_iter().for_each(Trial::finish),
                Ok(_) => worker.fail_link(link, "replies after a script are out of step"),
                // A login that failed unheard of shows only as some later reply being wrong.
                Err(_) => forget_user(&tenant),
            }
        });
    }

    fn switch_user(&mut self, link: LinkId, login: &[u8], tenant: Rc<LocalTenant>) {
        self.send_then(link, Commands { bytes: login.to_vec(), count: 1 }, move |worker, reply| {
            if reply.is_ok_and(|reply| reply != b"+OK\r\n") {
                forget_user(&tenant);
                worker.fail_link(link, "a login around a script failed");
            }
        });
    }
}

fn forget_user(tenant: &LocalTenant) {
    let mut state = tenant.local_scripts.user.borrow_mut();
    if matches!(*state, State::Checked(_)) {
        *state = State::Unknown;
    }
}

fn key_count(command: Command, request: Request) -> Result<usize, Stop> {
    match parse_int(request.arg(2)) {
        None if command.name.starts_with("fcall") => Err("ERR Bad number of keys provided"),
        None => Err(NOT_AN_INTEGER),
        Some(..0) => Err("ERR Number of keys can't be negative"),
        Some(keys) if keys as usize > request.len() - 3 => {
            Err("ERR Number of keys can't be greater than number of args")
        }
        Some(keys) => Ok(keys as usize),
    }
    .map_err(Stop::error)
}

fn stored_call(
    scope: &Scope,
    pass: &Pass,
    target: Target,
    command: Command,
    request: Request,
    keys: usize,
) -> Result<Call, Stop> {
    let (tenant, prefix, map) = (&scope.tenant, scope.prefix(), scope.tenant.databases());
    let context = Context {
        namespace: &tenant.namespace,
        prefix,
        databases: &std::array::from_fn::<_, { DATABASES as usize }, _>(|at| {
            map.physical(at as u8)
        }),
        budget: pass.budget,
        confined: pass.logins.is_some(),
        restores: scope.may_restore,
    };
    let context = context.encode();
    let arguments = &request.bytes()[request.range(2 + keys).end + 2..];
    let mut rest = Vec::with_capacity(arguments.len() + context.len() + 64 * (keys + 1));
    rest.bulk(request.arg(2));
    for key in request.args_from(3).take(keys) {
        rest.joined(prefix.stored(), key.strip_prefix(prefix.visible()).ok_or(ForeignName)?);
    }
    rest.raw(arguments);
    rest.bulk(context);
    Ok(Call {
        tenant: tenant.clone(),
        protocol: scope.protocol,
        target,
        is_read_only: command.name.ends_with("_ro"),
        rest: (rest, request.len() - 1),
    })
}
