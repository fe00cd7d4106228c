//! One call of a script or function: its stored form, and the client's form of its reply.

use std::rc::Rc;
use std::sync::Arc;

use cotenant_commands::{Command, ForeignName};
use cotenant_resp::{Encode, Frames, Protocol, Request, parse_int};
use cotenant_scripts::{Called, Context, ScriptPolicy, Sha, restore_reply};
use cotenant_tenancy::DATABASES;

use super::Pass;
use super::cache::Compiled;
use super::pace::note_slow;
use crate::request::{NOT_AN_INTEGER, Scope, Stop};
use crate::tenant::LocalTenant;

pub enum Target {
    Script(Arc<Compiled>),
    /// By its stored name.
    Function(Vec<u8>),
}

/// One call in its stored form.
pub struct Call {
    pub tenant: Rc<LocalTenant>,
    protocol: Protocol,
    pub target: Target,
    is_read_only: bool,
    policy: Rc<ScriptPolicy>,
    /// What follows the script's name, encoded, and how many arguments that is.
    pub rest: (Vec<u8>, usize),
}

impl Call {
    pub fn encode(&self, with_text: bool, out: &mut Vec<u8>) {
        let (names, subject) = match &self.target {
            Target::Script(script) if with_text => (["EVAL", "EVAL_RO"], script.for_eval()),
            Target::Script(script) => (["EVALSHA", "EVALSHA_RO"], script.wrapped_sha.as_bytes()),
            Target::Function(name) => (["FCALL", "FCALL_RO"], &name[..]),
        };
        self.encode_as(names, subject, out);
    }

    /// `names` are those of the command and of its read-only form.
    pub fn encode_as(&self, names: [&str; 2], subject: &[u8], out: &mut Vec<u8>) {
        out.array(2 + self.rest.1);
        out.bulk(names[usize::from(self.is_read_only)]);
        out.bulk(subject);
        out.raw(&self.rest.0);
    }

    pub fn show(&self, reply: &[u8], out: &mut Vec<u8>) {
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
            let start = out.len();
            if let Some(elapsed) = restore_reply(frame, called, self.protocol, out) {
                note_slow(&self.tenant, elapsed);
            }
            if let Some(breach) = self.policy.breach_in(&out[start..]) {
                self.tenant.note_breach(breach, "a script");
            }
        }
    }
}

impl Target {
    pub fn name(&self) -> Sha {
        match self {
            Self::Script(script) => script.sha,
            Self::Function(name) => Sha::of(name),
        }
    }
}

pub fn key_count(command: Command, request: Request) -> Result<usize, Stop> {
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

pub fn stored_call(
    scope: &Scope,
    pass: &Pass,
    target: Target,
    command: Command,
    request: Request,
    keys: usize,
    guarded_slot: Option<u16>,
) -> Result<Call, Stop> {
    let (tenant, prefix, map) = (&scope.tenant, scope.prefix(), scope.tenant.databases());
    let context = Context {
        room: tenant.room(),
        epoch: tenant.moving.epoch(),
        namespace: &tenant.namespace,
        prefix,
        databases: &std::array::from_fn::<_, { DATABASES as usize }, _>(|at| {
            map.physical(at as u8)
        }),
        budget: pass.budget,
        latest_start: pass.latest_start,
        confined: pass.logins.is_some(),
        restores: scope.may_restore,
        policy: &pass.policy.word(rand::random),
    };
    let mut context = context.encode();
    tenant.splits.tell_script(&mut context);
    let arguments = &request.bytes()[request.range(2 + keys).end + 2..];
    let mut rest = Vec::with_capacity(arguments.len() + context.len() + 64 * (keys + 1));
    let ghost = guarded_slot.map(|slot| tenant.namespace.ghost(slot));
    rest.bulk((keys + usize::from(ghost.is_some())).to_string());
    for key in request.args_from(3).take(keys) {
        rest.joined(prefix.stored(), key.strip_prefix(prefix.visible()).ok_or(ForeignName)?);
    }
    ghost.iter().for_each(|ghost| rest.bulk(ghost));
    rest.raw(arguments);
    rest.bulk(context);
    Ok(Call {
        tenant: tenant.clone(),
        protocol: scope.protocol,
        policy: pass.policy.clone(),
        target,
        is_read_only: command.name.ends_with("_ro"),
        rest: (rest, request.len() - 1 + usize::from(ghost.is_some())),
    })
}
