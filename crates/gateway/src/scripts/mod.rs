//! Scripts and functions. `cotenant_scripts` wraps them; this decides when and as whom they run.

mod as_is;
mod bracket;
mod cache;
mod call;
mod copies;
mod functions;
mod manage;
mod pace;
mod pass;
mod run;
mod user;

use std::cell::RefCell;
use std::collections::HashMap;

use cotenant_commands::{Action, Command, Script};
use cotenant_resp::Request;
use cotenant_scripts::{FunctionNames, Rejected};
use cotenant_tenancy::TenantId;

use crate::backend::NodeId;

use crate::client::ClientId;
use crate::request::{Scope, Stop, Translation};
use crate::worker::Worker;
pub use bracket::Closing;
pub use cache::{PoolScripts, ServerScripts};
pub use copies::stamp_name;
pub use pass::Pass;
pub use user::provisioned_name;

/// What all workers share of one tenant's scripts.
pub struct TenantScripts {
    cache: cache::TenantCache,
    pace: pace::Pace,
    function_names: FunctionNames,
}

impl TenantScripts {
    pub fn new(tenant: &TenantId) -> Self {
        let function_names = FunctionNames::new(tenant);
        Self { cache: Default::default(), pace: Default::default(), function_names }
    }

    /// Each with whether the tenant has loaded it or called it by its SHA.
    pub fn texts(&self) -> Vec<(Vec<u8>, bool)> {
        self.cache.texts()
    }

    pub fn remember(&self, source: &[u8], is_named: bool) {
        self.cache.remember(source, is_named, false);
    }

    /// The tenant has moved, to servers that have been sent none of its scripts.
    pub fn note_new_servers(&self) {
        self.cache.note_unsent();
    }

    pub fn cached_bytes(&self) -> usize {
        self.cache.bytes()
    }

    /// How many scripts have caused a cool-down.
    pub fn slow_count(&self) -> u64 {
        self.pace.slow_count()
    }
}

/// What one worker knows of them.
#[derive(Default)]
pub struct LocalScripts {
    /// Users are not replicated, so each server needs its own.
    users: RefCell<HashMap<NodeId, user::State>>,
    /// On a cluster, nor are libraries.
    copies: RefCell<HashMap<NodeId, copies::Copy>>,
}

impl From<Rejected> for Stop {
    fn from(rejected: Rejected) -> Self {
        Self::Error(rejected.0)
    }
}

fn check_allowed(scope: &Scope, command: Command) -> Result<(), Stop> {
    let (settings, user, name) = (scope.tenant.settings(), &scope.tenant.id, command.name);
    match settings.scripts.enabled {
        true => Ok(()),
        false => Err(Stop::error(format!(
            "NOPERM User {user} has no permissions to run the '{name}' command: scripts are off"
        ))),
    }
}

impl Worker {
    pub fn run_script(
        &mut self,
        id: ClientId,
        kind: Script,
        command: Command,
        request: Request,
    ) -> Result<(), Stop> {
        let scope = self.scope(id)?;
        check_allowed(&scope, command)?;
        match kind {
            _ if scope.tenant.namespace.is_bare() => self.run_as_is(id, scope, command, request),
            Script::Run => self.start_script(id, &scope, command, request, None),
            Script::Manage if command.name.starts_with("script|") => {
                self.manage_scripts(id, &scope, command, request)
            }
            Script::Manage => self.manage_functions(id, scope, command, request),
        }
    }

    /// Inside a transaction, which has passed `admit_transaction`.
    pub fn translate_script(
        &mut self,
        scope: &Scope,
        pass: Option<&Pass>,
        command: Command,
        request: Request,
        out: &mut Vec<u8>,
    ) -> Result<Translation, Stop> {
        check_allowed(scope, command)?;
        match pass.filter(|_| command.action == Action::Script(Script::Run)) {
            Some(pass) => self.queue_script(scope, pass, command, request, out),
            None if scope.tenant.namespace.is_bare() => scope.translate(command, request, out),
            None => self.queue_management(scope, command, request, out),
        }
    }
}
