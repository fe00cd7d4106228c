//! Holding a tenant, so that a command that takes many steps still looks like one.

use std::cell::OnceCell;
use std::sync::Arc;
use std::time::Duration;

use super::Stop;
use crate::backend::{Commands, LinkId, Role, call};
use crate::client::Wait;
use crate::messaging::settle_messages;
use crate::shared::Shared;
use crate::state::{Gate, SharedHold};
use crate::tenant::Tenant;
use crate::worker::Worker;
use crate::worker::task::{everywhere, sleep, with};

/// While it lives, no worker of any gateway starts a request of the tenant.
pub struct Hold {
    tenant: Arc<Tenant>,
    shared: Arc<Shared>,
    others: OnceCell<SharedHold>,
}

impl Worker {
    pub fn hold(&self, tenant: &Arc<Tenant>) -> Result<Hold, Stop> {
        if !tenant.gates.set(Gate::Command, true) {
            return Err(Stop::Wait(Wait::Parked));
        }
        Ok(Hold { tenant: tenant.clone(), shared: self.shared.clone(), others: OnceCell::new() })
    }

    /// The links on which requests of these tenants may still be on their way to the pool.
    pub(super) fn busy_links(&self, pool: &str, is_meant: impl Fn(&Tenant) -> bool) -> Vec<LinkId> {
        let of_pool =
            self.links.iter().filter(|(_, link)| self.nodes[link.node].pool.name == *pool);
        let mut links: Vec<_> = of_pool.map(|(id, _)| id).collect();
        links.retain(|id| {
            let link = &self.links[*id];
            let is_relevant = match link.role {
                Role::Own(client) => {
                    let client = &self.clients[client];
                    let is_ours = client.session.tenant.as_ref().is_some_and(|its| is_meant(its));
                    is_ours && client.blocked.is_none()
                }
                role => matches!(role, Role::Shared | Role::Retired | Role::Feed),
            };
            is_relevant && !link.pending.is_empty()
        });
        links
    }

    /// Without those to other tenants' nodes, which may be frozen.
    fn links_in_use(&self, tenant: &Tenant) -> Vec<LinkId> {
        let Some(local) = self.tenants.get(&tenant.id) else { return Vec::new() };
        let nodes = self.nodes_of(local);
        let is_own = |link| self.links.get(link).is_some_and(|link| nodes.contains(&link.node));
        // A redirect, or a change of layout, can leave a request on any node.
        let has_strays = self.clients.values().any(|client| {
            client.session.tenant.as_ref().is_some_and(|its| its.id == tenant.id)
                && (client.detours.is_some()
                    || (client.flight.runs > 0 && !is_own(client.flight.link)))
        });
        let mut links = self.busy_links(&tenant.pool, |its| its.id == tenant.id);
        links.retain(|link| has_strays || is_own(*link));
        links
    }
}

impl Hold {
    /// Waits until the requests that started before the hold have run, and their events are out.
    pub async fn quiesce(&self) {
        while !self.shared.fleet.peers().is_empty() {
            let taking = SharedHold::take(self.shared.clone(), self.tenant.id.clone());
            if let Ok(Some(others)) = self.shared.control.spawn(taking).await {
                self.others.get_or_init(|| others);
                break;
            }
            // Another gateway wants the tenant too, and may be waiting for this one.
            self.let_go();
            sleep(Duration::from_millis(rand::random_range(1..20))).await;
            while !self.tenant.gates.set(Gate::Command, true) {
                sleep(Duration::from_millis(1)).await;
            }
        }
        drain_links(&self.shared, &self.tenant).await;
    }

    /// Returns once the other gateways go by what the command has stored.
    pub async fn spread(&self) {
        if let Some(others) = self.others.get() {
            let _ = self.shared.control.spawn(others.spread()).await;
        }
    }

    /// Promises the other gateways that the command stores nothing for them to read.
    pub async fn change_no_record(&self) {
        if let Some(others) = self.others.get() {
            let _ = self.shared.control.spawn(others.excuse()).await;
        }
    }

    pub fn is_valid(&self) -> bool {
        self.others.get().is_none_or(SharedHold::is_valid)
    }

    fn let_go(&self) {
        self.tenant.gates.set(Gate::Command, false);
        self.shared.tell_workers(Worker::unpark);
    }
}

/// This gateway's part of `Hold::quiesce`.
pub async fn drain_links(shared: &Shared, tenant: &Arc<Tenant>) {
    let (flying, listening) = (tenant.clone(), tenant.clone());
    shared.on_workers(move || land(flying)).await;
    shared.on_workers(move || settle_messages(listening)).await;
}

/// Waits until the tenant's requests that have started by now have run.
pub async fn quiesce(tenant: Arc<Tenant>) {
    everywhere(move || land(tenant)).await;
}

async fn land(tenant: Arc<Tenant>) {
    for link in with(move |worker| worker.links_in_use(&tenant)).await {
        // A link that fails has nothing in flight either.
        let _ = call(link, Commands::one(&["PING"])).await;
    }
}

impl Drop for Hold {
    fn drop(&mut self) {
        self.let_go();
    }
}
