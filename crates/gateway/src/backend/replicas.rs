//! The replicas that a worker may read from.

use std::sync::Arc;
use std::time::Instant;

use cotenant_pools::Replica;

use super::{NodeId, NodeState, RoutesId};
use crate::worker::Worker;
use crate::worker::task::with;

impl Worker {
    /// A replica of `primary` that has every write from before `since`. `choice` picks among them.
    pub fn replica_of(
        &mut self,
        routes: RoutesId,
        primary: NodeId,
        since: Instant,
        choice: u64,
    ) -> Option<NodeId> {
        if self.routes[routes].replicas.is_none() {
            self.follow_replicas(routes);
        }
        let primary = &self.nodes[primary].server.endpoint;
        let fit = self.routes[routes].replicas.iter().flatten().filter(|(replica, node)| {
            replica.current_as_of() >= Some(since)
                && replica.primary == *primary
                && self.nodes[*node].state == NodeState::Up
        });
        let index = choice.checked_rem(fit.clone().count() as u64)?;
        fit.map(|(_, node)| *node).nth(index as usize)
    }

    /// Until the pool is replaced.
    fn follow_replicas(&mut self, id: RoutesId) {
        self.routes[id].replicas = Some(Vec::new());
        let (pool, mut changes) =
            (Arc::downgrade(&self.routes[id].pool), self.routes[id].pool.servers.replicas());
        changes.mark_changed();
        self.spawn(async move {
            while changes.changed().await.is_ok() {
                let (pool, replicas) = (pool.clone(), changes.borrow_and_update().clone());
                with(move |worker| {
                    if Arc::as_ptr(&worker.routes[id].pool) == pool.as_ptr() {
                        worker.set_replicas(id, Some(replicas));
                    }
                })
                .await;
            }
        });
    }

    pub(super) fn set_replicas(&mut self, id: RoutesId, replicas: Option<Vec<Arc<Replica>>>) {
        let pool = self.routes[id].pool.clone();
        let with_node =
            |replica: Arc<Replica>| (replica.clone(), self.node_as(&pool, &replica.endpoint, true));
        let now: Option<Vec<_>> =
            replicas.map(|replicas| replicas.into_iter().map(with_node).collect());
        for (_, node) in self.routes[id].replicas.take().into_iter().flatten() {
            if now.iter().flatten().all(|(_, kept)| *kept != node) {
                self.leave_node(node, None);
            }
        }
        self.routes[id].replicas = now;
    }
}
