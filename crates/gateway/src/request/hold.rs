//! Holding a tenant, so that a command that takes many steps still looks like one.

use std::sync::Arc;
use std::sync::atomic::Ordering::{AcqRel, Release};

use super::Stop;
use crate::backend::{Commands, LinkId, Role, call};
use crate::client::Wait;
use crate::messaging::settle_messages;
use crate::shared::Shared;
use crate::tenant::Tenant;
use crate::worker::Worker;
use crate::worker::task::{everywhere, with};

/// While it lives, no worker starts a request of the tenant.
pub struct Hold {
    tenant: Arc<Tenant>,
    shared: Arc<Shared>,
}

impl Worker {
    pub fn hold(&self, tenant: &Arc<Tenant>) -> Result<Hold, Stop> {
        if tenant.held.swap(true, AcqRel) {
            return Err(Stop::Wait(Wait::Parked));
        }
        Ok(Hold { tenant: tenant.clone(), shared: self.shared.clone() })
    }

    /// The links on which requests of the tenant may still be on their way to the server.
    fn busy_links(&self, tenant: &Tenant) -> Vec<LinkId> {
        let Some(local) = self.tenants.get(&tenant.id) else { return Vec::new() };
        let pool = &self.routes[local.routes].pool.name;
        let of_pool =
            self.links.iter().filter(|(_, link)| self.nodes[link.node].pool.name == *pool);
        let mut links: Vec<_> = of_pool.map(|(id, _)| id).collect();
        links.retain(|id| {
            let link = &self.links[*id];
            let is_relevant = match link.role {
                Role::Own(client) => {
                    let client = &self.clients[client];
                    let is_ours =
                        client.session.tenant.as_ref().is_some_and(|its| its.id == tenant.id);
                    is_ours && client.blocked.is_none()
                }
                role => matches!(role, Role::Shared | Role::Retired | Role::Feed),
            };
            is_relevant && !link.pending.is_empty()
        });
        links
    }
}

impl Hold {
    /// Waits until the requests that started before the hold have run, and their events are out.
    pub async fn quiesce(&self) {
        quiesce(self.tenant.clone()).await;
        let tenant = self.tenant.clone();
        everywhere(move || settle_messages(tenant)).await;
    }
}

/// Waits until the tenant's requests that have started by now have run.
pub async fn quiesce(tenant: Arc<Tenant>) {
    everywhere(|| async move {
        for link in with(move |worker| worker.busy_links(&tenant)).await {
            // A link that fails has nothing in flight either.
            let _ = call(link, Commands::one(&["PING"])).await;
        }
    })
    .await;
}

impl Drop for Hold {
    fn drop(&mut self) {
        self.tenant.held.store(false, Release);
        self.shared.tell_workers(Worker::unpark);
    }
}
