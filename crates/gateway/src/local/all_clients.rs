//! CLIENT LIST, KILL and UNBLOCK, on every worker of every gateway.

use std::sync::Arc;
use std::time::Duration;

use cotenant_pools::Fleet;
use cotenant_tenancy::TenantId;
use serde::{Deserialize, Serialize};

use super::clients::Filter;
use crate::client::Reason;
use crate::request::unblock;
use crate::shared::Shared;
use crate::state::serve_peers;
use crate::worker::Worker;
use crate::worker::task::with;

const TOPIC: &str = "clients";
/// The clients of a gateway that takes longer are left out.
const PATIENCE: Duration = Duration::from_secs(2);

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Order {
    pub tenant: TenantId,
    pub caller: u64,
    pub filter: Filter,
    pub verb: Verb,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Verb {
    List,
    Kill,
    Unblock { with_error: bool },
}

/// The id of each client that an order has applied to, and for `List` its line.
type Found = Vec<(u64, String)>;

pub fn serve_client_orders(shared: &Arc<Shared>) {
    serve_peers(shared, TOPIC, |shared, order: Order| async move {
        let (mut found, mut bytes) = (order.on_gateway(&shared).await, 0);
        found.retain(|(_, line)| {
            // In JSON, a name can take twice its length.
            bytes += 2 * line.len() + 32;
            bytes < Fleet::MAX_BODY
        });
        serde_json::to_vec(&found).unwrap_or_default()
    });
}

impl Order {
    /// In the order of the ids.
    pub async fn carry_out(self) -> Found {
        let shared = with(|worker| worker.shared.clone()).await;
        let mut found = self.on_gateway(&shared).await;
        let has_all = self.filter.numbers.as_ref().is_some_and(|ids| ids.len() == found.len());
        if !has_all && !shared.fleet.peers().is_empty() {
            let (fleet, body) =
                (shared.fleet.clone(), serde_json::to_vec(&self).unwrap_or_default());
            let asking =
                shared.control.spawn(async move { fleet.ask(TOPIC, &body, PATIENCE).await });
            for answer in asking.await.unwrap_or_default().bodies.values() {
                found.extend(serde_json::from_slice::<Found>(answer).unwrap_or_default());
            }
        }
        found.sort();
        found
    }

    async fn on_gateway(&self, shared: &Shared) -> Found {
        let order = self.clone();
        shared.on_workers(move || order.on_worker()).await.concat()
    }

    async fn on_worker(self) -> Found {
        let verb = self.verb;
        let (ids, mut found) = with(move |worker| self.apply(worker)).await;
        if let (Verb::Unblock { with_error }, Some(id)) = (verb, ids.first())
            && !unblock(*id, if with_error { "ERROR" } else { "TIMEOUT" }).await
        {
            found.clear();
        }
        found
    }

    fn apply(&self, worker: &mut Worker) -> (Vec<crate::client::ClientId>, Found) {
        let tenant = worker.directory.tenants.get(&self.tenant);
        let mut ids = tenant.map(|tenant| worker.clients_of(tenant)).unwrap_or_default();
        ids.retain(|id| self.filter.admits(&worker.clients[*id], worker.now));
        let found = ids.iter().map(|&id| {
            let number = worker.clients[id].number;
            match self.verb {
                Verb::List => return (number, worker.describe(id)),
                Verb::Kill if number == self.caller => worker.end_after_replies(id, Reason::Killed),
                Verb::Kill => worker.close(id, Reason::Killed),
                Verb::Unblock { .. } => {}
            }
            (number, String::new())
        });
        let found = found.collect();
        (ids, found)
    }
}
