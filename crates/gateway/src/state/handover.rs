//! Handing connected clients over to the `Tenant` that has replaced theirs.

use std::rc::Rc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use cotenant_tenancy::DATABASES;

use crate::client::{ClientId, Reason};
use crate::request::Watch;
use crate::tenant::LocalTenant;
use crate::worker::Worker;

impl Worker {
    /// Those that are still busy with the old place follow when they are done.
    pub fn hand_over_clients(&mut self) {
        let stale = self.clients.iter().filter_map(|(id, client)| {
            let old = client.session.tenant.as_ref().filter(|_| !client.is_closed())?;
            let new = self.directory.tenants.get(&old.id)?;
            (!self.directory.has(&old.id, &old.shared)).then(|| (id, new.clone()))
        });
        let mut is_done = true;
        for (id, tenant) in Vec::from_iter(stale) {
            match self.local_tenant(&tenant) {
                Some(tenant) if self.clients[id].is_idle() && !self.is_connecting(&tenant) => {
                    self.hand_over(id, tenant);
                }
                _ => {
                    self.restart_block(id);
                    is_done = false;
                }
            }
        }
        if !is_done {
            self.after(Duration::from_millis(2), Self::hand_over_clients);
        }
    }

    /// Ends the client's block, if it has one, so that it starts again when the tenant is free.
    pub fn restart_block(&mut self, id: ClientId) {
        let blocked = self.clients[id].blocked.as_mut();
        if blocked.is_some_and(|blocked| !std::mem::replace(&mut blocked.restart, true)) {
            self.interrupt_block(id);
        }
    }

    fn hand_over(&mut self, id: ClientId, tenant: Rc<LocalTenant>) {
        if self.clients[id].session.watch == Watch::Active {
            self.drop_watch(id, Watch::Broken);
        }
        // Only an exclusive pool has so many databases.
        if self.clients[id].session.database >= DATABASES && !tenant.namespace.is_bare() {
            return self.close(id, Reason::BackendLost);
        }
        let listening = self.pause_listening(id);
        self.release_unneeded_link(id);
        self.meter_replies(id, 0);
        self.set_charge(id, 0);

        tenant.clients.fetch_add(1, Relaxed);
        self.clients[id].redirected = None;
        if let Some(old) = self.clients[id].session.tenant.replace(tenant) {
            old.clients.fetch_sub(1, Relaxed);
        }
        self.resume_listening(id, listening);
        self.wake(id);
    }
}
