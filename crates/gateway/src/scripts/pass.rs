//! Admitting scripts to a server.

use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use cotenant_commands::{Action, Command, Script};
use cotenant_resp::RequestBuf;
use cotenant_scripts::{SLOW_SCRIPT, Sha};

use super::ServerScripts;
use super::pace::Trial;
use super::user::Logins;
use crate::backend::NodeId;
use crate::request::{Scope, Stop};
use crate::tenant::LocalTenant;
use crate::worker::Worker;

/// Leave to send scripts now.
pub struct Pass {
    pub(super) tenant: Rc<LocalTenant>,
    pub(super) server: Arc<ServerScripts>,
    /// `None` for a trusted tenant.
    pub(super) logins: Option<Rc<Logins>>,
    pub(super) policy: Rc<cotenant_scripts::ScriptPolicy>,
    pub(super) budget: Duration,
    pub(super) latest_start: Option<u64>,
    /// Within a transaction: the server's SHA for each script whose text it has just been given.
    pub(super) texts_sent: RefCell<HashMap<Sha, Sha>>,
    pub(super) trial: Option<Trial>,
}

impl Pass {
    pub(super) fn for_retry(&self) -> Self {
        Self {
            tenant: self.tenant.clone(),
            server: self.server.clone(),
            logins: self.logins.clone(),
            policy: self.policy.clone(),
            texts_sent: RefCell::default(),
            trial: None,
            ..*self
        }
    }
}

impl Worker {
    pub(super) fn pass(
        &mut self,
        tenant: &Rc<LocalTenant>,
        node: NodeId,
        script: Sha,
    ) -> Result<Pass, Stop> {
        let settings = &tenant.settings().scripts;
        let logins = self.script_logins(tenant, node, &settings.user)?;
        let trial = self.pace(&tenant.shared, Some(script))?;
        // Soon enough that the link hears from the server again before it times out.
        let latest = self.now + self.directory.limits.backend_timeout / 2;
        let server = &self.nodes[node].server;
        Ok(Pass {
            tenant: tenant.clone(),
            server: server.scripts.clone(),
            logins,
            policy: tenant.policy.borrow().for_scripts(&self.nodes[node].table),
            budget: settings.budget,
            latest_start: server.time_ms(latest),
            texts_sent: RefCell::default(),
            trial,
        })
    }

    /// For a transaction, if that runs scripts. They share the tenant's budget.
    pub fn admit_transaction(
        &mut self,
        scope: &Scope,
        node: NodeId,
        queued: &[(Command, RequestBuf)],
    ) -> Result<Option<Pass>, Stop> {
        let is_script = |command: &Command| command.action == Action::Script(Script::Run);
        let scripts = queued.iter().filter(|(command, request)| {
            is_script(command) || scope.sorts_in_script(*command, request.request())
        });
        let names: Vec<Sha> = scripts.map(|(_, call)| Sha::of(call.request().arg(1))).collect();
        if names.is_empty() || scope.tenant.namespace.is_bare() {
            return Ok(None);
        }
        let name = Sha::of(&names.iter().flat_map(Sha::as_bytes).copied().collect::<Vec<_>>());
        if queued.iter().any(|(command, _)| command.name.starts_with("fcall")) {
            self.require_libraries(&scope.tenant, node)?;
        }
        let first = queued.iter().map(|(command, _)| *command).find(is_script);
        let allowed = first.map_or(Ok(()), |command| super::check_allowed(scope, command));
        let mut pass = match allowed.and_then(|()| self.pass(&scope.tenant, node, name)) {
            Err(Stop::Error(cause)) => {
                let aborted = b"EXECABORT Transaction discarded because of: ";
                return Err(Stop::error([&aborted[..], &cause].concat()));
            }
            admitted => admitted?,
        };
        pass.budget = (pass.budget / names.len() as u32).max(pass.budget.min(SLOW_SCRIPT));
        // The rest of the transaction would run without them.
        pass.latest_start = None;
        Ok(Some(pass))
    }
}
