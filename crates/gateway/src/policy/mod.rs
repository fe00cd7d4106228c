//! Holding a tenant to its policy. `cotenant_commands::policy` has the logic.

mod compressed;
mod if_absent;
mod ttl;
mod values;

use std::cell::RefCell;
use std::collections::HashSet;
use std::rc::Rc;
use std::sync::Arc;

use cotenant_commands::policy::{Breach, Rules};
use cotenant_commands::{Action, Command, Script, Table};
use cotenant_resp::Request;
use cotenant_scripts::ScriptPolicy;
use cotenant_tenancy::TenantId;
use cotenant_tenancy::config::{Policy, Rights};

use crate::client::ClientId;
use crate::request::Stop;
use crate::stats::Limit;
use crate::tenant::LocalTenant;
use crate::worker::Worker;
pub use compressed::Announced;
pub use ttl::WithTtls;

/// Tenants of one tier share a policy, so a few are enough to spare preparing most.
const REMEMBERED: usize = 32;

/// A policy as one worker has prepared it.
pub struct Prepared {
    pub rules: Rules,
    /// With the server's table that it was made for.
    for_scripts: RefCell<Option<(Arc<Table>, Rc<ScriptPolicy>)>>,
    /// Tenants whose scripts are known to run without it.
    unchecked: RefCell<HashSet<TenantId>>,
}

impl Prepared {
    pub fn for_scripts(&self, table: &Arc<Table>) -> Rc<ScriptPolicy> {
        let made = &mut *self.for_scripts.borrow_mut();
        made.take_if(|(its, _)| !Arc::ptr_eq(its, table));
        let make = || (table.clone(), Rc::new(ScriptPolicy::new(&self.rules, table)));
        made.get_or_insert_with(make).1.clone()
    }
}

#[derive(Default)]
pub struct Policies(Vec<Rc<Prepared>>);

impl Policies {
    pub fn prepare(&mut self, policy: &Policy, known: &Table) -> Rc<Prepared> {
        if let Some(prepared) = self.0.iter().find(|prepared| prepared.rules.policy == *policy) {
            return prepared.clone();
        }
        let rules = Rules::new(policy, known);
        self.0.truncate(REMEMBERED - 1);
        self.0.insert(
            0,
            Rc::new(Prepared {
                rules,
                for_scripts: RefCell::default(),
                unchecked: RefCell::default(),
            }),
        );
        self.0[0].clone()
    }
}

impl LocalTenant {
    /// Scripts on an exclusive pool are not wrapped.
    fn warn_of_unchecked_scripts(&self, table: &Arc<Table>) {
        let prepared = self.policy.borrow();
        if self.namespace.is_bare()
            && !prepared.for_scripts(table).is_empty()
            && prepared.unchecked.borrow_mut().insert(self.id.clone())
        {
            let tenant = self.id.as_str();
            tracing::warn!(tenant, "on an exclusive pool, a policy does not hold inside scripts");
        }
    }

    /// Unwrapped, it would take compressed bytes for the value.
    fn refuse_unchecked_script(&self, command: Command, request: Request) -> Result<(), Stop> {
        let mut is_refused = false;
        if self.namespace.is_bare() {
            command
                .keys
                .for_each(request, |at| is_refused |= self.may_be_compressed(request.arg(at)));
        }
        match is_refused {
            true => Err(Stop::error(
                "ERR the value may be stored compressed, so on an exclusive pool no script can use its key",
            )),
            false => Ok(()),
        }
    }

    pub fn note_breach(&self, breach: Breach, command: &str) {
        let limit = match breach {
            Breach::Denied => Limit::Command,
            Breach::Value(_) => Limit::ValueSize,
            Breach::Elements(_) => Limit::Elements,
            Breach::Collection(_) => Limit::Collection,
        };
        self.stats.refused(limit, command);
    }
}

impl Worker {
    pub fn apply_policies(&mut self) {
        for tenant in self.tenants.values() {
            let policy = self.shared.policy_of(tenant);
            if tenant.policy.borrow().rules.policy != policy {
                tenant.policy.replace(self.policies.prepare(&policy, &self.shared.known_commands));
                tenant.hot.keys.forget();
            }
        }
    }

    pub fn check_policy(
        &mut self,
        id: ClientId,
        tenant: &LocalTenant,
        command: Command,
        request: Request,
    ) -> Result<(), Stop> {
        let checked = match self.clients[id].session.rights {
            Rights::ReadOnly if !command.only_reads() => Err(Breach::Denied),
            _ => tenant.policy.borrow().rules.check(&command, request),
        };
        let Err(breach) = checked else {
            if command.action == Action::Script(Script::Run) {
                tenant.warn_of_unchecked_scripts(&self.nodes[tenant.node()].table);
                tenant.refuse_unchecked_script(command, request)?;
            }
            return Ok(());
        };
        tenant.note_breach(breach, command.name);
        let (user, name) = (&tenant.id, command.name);
        let error = match breach {
            Breach::Denied => {
                format!("NOPERM User {user} has no permissions to run the '{name}' command")
            }
            Breach::Value(most) => format!("ERR tenant quota exceeded: max_value is {most} bytes"),
            Breach::Collection(most) => {
                format!("ERR tenant quota exceeded: max_collection is {most}")
            }
            Breach::Elements(most) => format!("ERR tenant quota exceeded: max_elements is {most}"),
        };
        // As on a server, an EXEC that is refused still ends the transaction.
        if command.action == Action::Exec && self.discard(id).is_ok() {
            return Err(Stop::error(format!(
                "EXECABORT Transaction discarded because of: {error}"
            )));
        }
        Err(Stop::error(error))
    }
}
