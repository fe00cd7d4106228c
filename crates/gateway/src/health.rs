//! Whether the gateway is alive, and whether it should be sent clients.

use std::time::Duration;

use tokio::sync::mpsc;
use tokio::time::timeout;

use crate::Gateway;

impl Gateway {
    /// Whether each worker and the control thread take a turn in so long. No server is asked, since
    /// a restart would not help one that is down.
    pub async fn is_alive(&self, patience: Duration) -> bool {
        let (token, mut all_dropped) = mpsc::channel::<()>(1);
        let of_workers = token.clone();
        self.shared.tell_workers(move |_| drop(of_workers));
        self.shared.control.spawn(async move { drop(token) });
        timeout(patience, all_dropped.recv()).await.is_ok()
    }

    /// Why it should be sent no new clients.
    pub fn why_unready(&self) -> Option<&'static str> {
        let directory = self.shared.directory();
        let has_state = directory.pools.values().any(|pool| !pool.settings.exclusive);
        if self.is_draining() {
            Some("draining")
        } else if self.pools_up().is_empty() {
            Some("no pool is up")
        } else if has_state && !self.shared.store.has_history() {
            // It would not know the tenants that were added, nor what has been revoked.
            Some("the shared state has not been read")
        } else {
            None
        }
    }

    /// Those of which a primary can be used.
    pub fn pools_up(&self) -> Vec<String> {
        let directory = self.shared.directory();
        let up = directory.pools.values().filter(|pool| {
            pool.primaries().iter().flatten().any(|server| server.problem().is_none())
        });
        up.map(|pool| pool.name.clone()).collect()
    }
}
