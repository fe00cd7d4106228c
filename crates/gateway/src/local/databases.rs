//! SWAPDB. No key moves: the tenant's map from database numbers to prefixes changes.

use cotenant_resp::{Encode, Request, parse_int};

use crate::backend::{Stored, store};

use crate::client::ClientId;
use crate::request::{Answer, Stop, Watch, database_number, encoded, unblock};
use crate::shared::Shared;
use crate::tenant::{DatabaseMap, Tenant};
use crate::worker::Worker;
use crate::worker::task::with;
use std::sync::Arc;

/// No write may reach a client that is still blocked under the old prefix.
pub async fn follow_swap(shared: &Shared, tenant: &Arc<Tenant>, before: DatabaseMap) {
    let tenant = tenant.clone();
    let restart = move || async move {
        for id in with(move |worker| worker.follow_swap(&tenant, before)).await {
            unblock(id, "TIMEOUT").await;
        }
    };
    shared.on_workers(restart).await;
}

impl Worker {
    pub(super) fn swap_databases(
        &mut self,
        id: ClientId,
        request: Request,
    ) -> Result<Answer, Stop> {
        for (index, which) in [(1, "first"), (2, "second")] {
            let number =
                parse_int(request.arg(index)).and_then(|number| i32::try_from(number).ok());
            number.ok_or_else(|| Stop::error(format!("ERR invalid {which} DB index")))?;
        }
        let swapped = [database_number(request.arg(1))?, database_number(request.arg(2))?];
        if swapped[0] == swapped[1] {
            return Answer::ok();
        }
        let tenant = self.tenant(id)?;
        let hold = self.hold(&tenant.shared)?;
        Answer::later(async move {
            hold.quiesce().await;

            let before = tenant.databases();
            let databases = before.swapped(swapped[0], swapped[1]);
            store(&tenant, Stored { databases, ..tenant.stored() }).await?;
            let shared = with(|worker| worker.shared.clone()).await;
            follow_swap(&shared, &tenant.shared, before).await;
            hold.spread().await;
            encoded(Encode::ok)
        })
    }

    /// Breaks the tenant's watches, and returns the clients that must block anew.
    fn follow_swap(&mut self, tenant: &Tenant, before: DatabaseMap) -> Vec<ClientId> {
        self.flush_trackers(tenant);
        let mut restarting = Vec::new();
        for id in self.clients_of(tenant) {
            let client = &mut self.clients[id];
            let [was, is] =
                [before, tenant.databases()].map(|map| map.physical(client.session.database));
            if let Some(blocked) = client.blocked.as_mut().filter(|_| was != is) {
                blocked.restart = true;
                restarting.push(id);
            }
            if self.clients[id].session.watch == Watch::Active {
                self.drop_watch(id, Watch::Broken);
            }
        }
        restarting
    }
}
