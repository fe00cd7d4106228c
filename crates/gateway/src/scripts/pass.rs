//! Admitting scripts to a link, and the commands that go around them there.

use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use super::ServerScripts;
use cotenant_commands::{Action, Command, Script};
use cotenant_resp::{Frames, RequestBuf};
use cotenant_scripts::{SLOW_SCRIPT, Sha};

use super::pace::Trial;
use super::user::{Logins, State};
use crate::backend::{Commands, LinkId, NodeId};
use crate::request::{Scope, Stop};
use crate::tenant::LocalTenant;
use crate::worker::Worker;

/// Leave to send scripts now.
pub struct Pass {
    tenant: Rc<LocalTenant>,
    node: NodeId,
    pub(super) server: Arc<ServerScripts>,
    /// `None` for a trusted tenant.
    pub(super) logins: Option<Rc<Logins>>,
    pub(super) policy: Rc<cotenant_scripts::ScriptPolicy>,
    pub(super) budget: Duration,
    pub(super) latest_start: Option<u64>,
    /// Within a transaction: the server's SHA for each script whose text it has just been given.
    pub(super) texts_sent: RefCell<HashMap<Sha, Sha>>,
    trial: Option<Trial>,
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
            node,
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

    /// Switches the link to the tenant's user.
    pub fn enter_scripts(&mut self, link: LinkId, pass: Option<&Pass>) {
        if let Some(Pass { tenant, logins: Some(logins), .. }) = pass {
            self.switch_user(link, &logins.enter, tenant.clone());
        }
    }

    /// Switches the link back, and checks that its replies are still in step.
    pub fn leave_scripts(&mut self, link: LinkId, pass: Option<Pass>) {
        let Some(Pass { tenant, node, logins, trial, .. }) = pass else { return };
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
                Err(_) => forget_user(&tenant, node),
            }
        });
    }

    fn switch_user(&mut self, link: LinkId, login: &[u8], tenant: Rc<LocalTenant>) {
        let node = self.links[link].node;
        self.send_then(link, Commands { bytes: login.to_vec(), count: 1 }, move |worker, reply| {
            if reply.is_ok_and(|reply| reply != b"+OK\r\n") {
                forget_user(&tenant, node);
                worker.fail_link(link, "a login around a script failed");
            }
        });
    }
}

fn forget_user(tenant: &LocalTenant, node: NodeId) {
    let mut users = tenant.local_scripts.users.borrow_mut();
    if matches!(users.get(&node), Some(State::Checked(_))) {
        users.remove(&node);
    }
}
