//! A worker's part in a reload and in a drain.

use std::rc::Rc;
use std::sync::Arc;
use std::time::Instant;

use super::Worker;
use crate::client::{ClientId, Reason};
use crate::tenant::{LocalTenant, Tenant};

impl Worker {
    /// Takes up the latest configuration.
    pub fn apply_directory(&mut self) {
        let directory = self.shared.directory();
        self.directory = directory.clone();
        self.tenants.retain(|id, tenant| directory.has(id, &tenant.shared));
        let revoked = self.clients.iter().filter(|(_, client)| {
            let now = client.session.tenant.as_ref().map(|it| directory.tenants.get(&it.id));
            now.is_some_and(|now| !now.is_some_and(|now| directory.admits(client, now)))
        });
        for id in revoked.map(|(id, _)| id).collect::<Vec<_>>() {
            self.close(id, Reason::Revoked);
        }
        self.apply_pools();
        self.apply_policies();
        self.hand_over_clients();
    }

    /// Costs nothing for each client if tenants have only been added.
    pub fn catch_up_with_directory(&mut self) {
        let latest = self.shared.directory();
        match latest.edition == self.directory.edition {
            true => self.directory = latest,
            false => self.apply_directory(),
        }
    }

    /// `None` if a reload has just taken the tenant's pool away.
    pub fn local_tenant(&mut self, tenant: &Arc<Tenant>) -> Option<Rc<LocalTenant>> {
        if let Some(local) = self.tenants.get(&tenant.id) {
            return Some(local.clone());
        }
        let (id, routes) =
            self.routes.iter().find(|(_, routes)| routes.pool.name == tenant.pool)?;
        let policy =
            self.policies.prepare(&self.shared.policy_of(tenant), &self.shared.known_commands);
        let local = Rc::new(LocalTenant::new(tenant.clone(), id, routes, policy));
        self.tenants.insert(tenant.id.clone(), local.clone());
        Some(local)
    }

    /// Whether the tenant is still served, and from the same place.
    pub fn is_current(&self, tenant: &Rc<LocalTenant>) -> bool {
        self.tenants.get(&tenant.id).is_some_and(|current| Rc::ptr_eq(current, tenant))
    }

    /// The tenant's open connections on this worker.
    pub fn clients_of(&self, tenant: &Tenant) -> Vec<ClientId> {
        let own = self.clients.iter().filter(|(_, client)| {
            let logged_in = client.session.tenant.as_ref();
            !client.is_closed() && logged_in.is_some_and(|its| std::ptr::eq(&*its.shared, tenant))
        });
        own.map(|(id, _)| id).collect()
    }

    /// The end of a drain: each client is closed as soon as it is between requests.
    pub fn make_last_call(&mut self, deadline: Instant) {
        let clients: Vec<_> = self.clients.keys().collect();
        // What has already reached a socket is still served.
        for id in &clients {
            self.clients[*id].readable = true;
            self.advance(*id);
        }
        self.drain_deadline = Some(deadline);
        for id in clients {
            self.wake(id);
            self.interrupt_block(id);
        }
    }

    pub(super) fn has_drained(&self) -> bool {
        // Other workers' tasks may still have questions for this one.
        self.drain_deadline
            .is_some_and(|deadline| self.shared.is_deserted() || self.now >= deadline)
    }
}
