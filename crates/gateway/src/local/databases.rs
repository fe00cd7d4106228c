//! SWAPDB. No key moves: the tenant's map from database numbers to prefixes changes.

use cotenant_resp::{Encode, Request, parse_int};

use crate::backend::{Stored, store};

use crate::client::ClientId;
use crate::request::{Answer, Stop, Watch, database_number, encoded, unblock};
use crate::tenant::Tenant;
use crate::worker::Worker;
use crate::worker::task::{everywhere, with};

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

            let databases = tenant.databases().swapped(swapped[0], swapped[1]);
            store(&tenant, Stored { databases, ..tenant.stored() }).await?;
            let tenant = tenant.shared.clone();
            everywhere(move || async move {
                // No write may reach a client that is still blocked under the old prefix.
                for id in with(move |worker| worker.follow_swap(&tenant, swapped)).await {
                    unblock(id, "TIMEOUT").await;
                }
            })
            .await;
            encoded(Encode::ok)
        })
    }

    /// Breaks the tenant's watches, and returns the clients that must block anew.
    fn follow_swap(&mut self, tenant: &Tenant, swapped: [u8; 2]) -> Vec<ClientId> {
        self.flush_trackers(tenant);
        let mut restarting = Vec::new();
        for id in self.clients_of(tenant) {
            let client = &mut self.clients[id];
            if let Some(blocked) =
                client.blocked.as_mut().filter(|_| swapped.contains(&client.session.database))
            {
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
