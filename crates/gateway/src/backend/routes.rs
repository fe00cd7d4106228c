//! Which of a worker's nodes has each slot of a pool, and following that as it changes.

use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use cotenant_pools::{Chase, Discovered, Layout, Replica};
use cotenant_resp::{Commands, Frames, Protocol};
use cotenant_tenancy::config::Endpoint;

use super::node::until_probed;
use super::{Failure, NodeId, NodeState, Pool, call_node};
use crate::tenant::LocalTenant;
use crate::worker::Worker;
use crate::worker::task::{defer, sleep, with};

slotmap::new_key_type! { pub struct RoutesId; }

/// Enough for the few hops that a command on one key can need.
const LEAST_PATIENCE: Duration = Duration::from_millis(8);

/// Those of a removed pool stay, and lead to a node that is down.
pub struct Routes {
    pub pool: Arc<Pool>,
    pub layout: Option<Arc<Layout>>,
    /// The primary of each shard. Until there is a layout, one node that stands for no server.
    pub nodes: Vec<NodeId>,
    /// `None` until a tenant wants to read from one.
    pub(super) replicas: Option<Vec<(Arc<Replica>, NodeId)>>,
}

impl Routes {
    #[inline]
    pub fn node_of(&self, slot: u16) -> NodeId {
        self.nodes[self.layout.as_ref().map_or(0, |layout| layout.owner(slot))]
    }
}

impl Worker {
    /// Makes the routes match the directory's pools.
    pub fn apply_pools(&mut self) {
        let directory = self.directory.clone();
        for pool in directory.pools.values() {
            let known = self.routes.iter_mut().find(|(_, routes)| routes.pool.name == pool.name);
            let id = match known {
                Some((_, routes)) if Arc::ptr_eq(&routes.pool, pool) => continue,
                Some((id, routes)) => {
                    let before = std::mem::replace(&mut routes.pool, pool.clone());
                    self.set_replicas(id, None);
                    if before.settings.topology != pool.settings.topology {
                        self.set_layout(id, None);
                    }
                    id
                }
                None => {
                    let routes = Routes {
                        pool: pool.clone(),
                        layout: None,
                        nodes: Vec::new(),
                        replicas: None,
                    };
                    self.routes.insert(routes)
                }
            };
            self.follow_layout(id);
        }
        let removed = self.routes.iter().filter(|(_, routes)| {
            routes.layout.is_some() && !directory.pools.contains_key(&routes.pool.name)
        });
        for id in removed.map(|(id, _)| id).collect::<Vec<_>>() {
            self.set_replicas(id, None);
            self.set_layout(id, None);
        }
    }

    /// Takes up the pool's layout, and each later one.
    fn follow_layout(&mut self, id: RoutesId) {
        let pool = Arc::downgrade(&self.routes[id].pool);
        let mut changes = self.routes[id].pool.servers.changes();
        let apply = move |worker: &mut Worker, found: Discovered| {
            let current = worker.directory.pools.get(&worker.routes[id].pool.name);
            let is_current = current.is_some_and(|current| Arc::as_ptr(current) == pool.as_ptr());
            match found {
                _ if !is_current => {}
                Discovered::Layout(layout) => worker.set_layout(id, Some(layout)),
                // After a reload, the last layout is still the best guess.
                _ if worker.routes[id].layout.is_some() => {}
                found => {
                    worker.set_layout(id, None);
                    let node = &mut worker.nodes[worker.routes[id].nodes[0]];
                    if let Discovered::Nothing(problem) = found {
                        node.server.report(&node.pool.name, Some(problem));
                    } else {
                        node.state = NodeState::Connecting;
                    }
                }
            }
            is_current
        };
        apply(self, changes.borrow_and_update().clone());
        self.spawn(async move {
            while changes.changed().await.is_ok() {
                let (apply, found) = (apply.clone(), changes.borrow_and_update().clone());
                if !with(move |worker| apply(worker, found)).await {
                    return;
                }
            }
        });
    }

    pub fn set_layout(&mut self, id: RoutesId, layout: Option<Arc<Layout>>) {
        let routes = &mut self.routes[id];
        let (pool, old_nodes) = (routes.pool.clone(), routes.nodes.clone());
        let before = std::mem::replace(&mut routes.layout, layout.clone());
        let nodes = match (&layout, &before, &old_nodes[..]) {
            (Some(layout), ..) => layout.primaries().map(|at| self.node_at(&pool, at)).collect(),
            (None, None, [none]) => vec![*none],
            _ => vec![self.add_node(&pool, &Endpoint { host: "unknown".into(), port: 0 })],
        };
        if let (None, [none]) = (&before, &old_nodes[..]) {
            self.nodes[*none].state = NodeState::Down;
        }
        let left = self.nodes.iter().filter(|(id, node)| {
            node.is_wanted && !node.is_replica && node.pool.name == pool.name && !nodes.contains(id)
        });
        for node in left.map(|(id, _)| id).collect::<Vec<_>>() {
            let is_deposed = (layout.as_ref().zip(before.as_ref())).is_none_or(|(now, before)| {
                now.has_deposed(before, &self.nodes[node].server.endpoint)
            });
            if is_deposed {
                self.doubt_writes_on(node);
            }
            self.leave_node(node, is_deposed.then_some(Layout::GRACE));
        }
        self.routes[id].nodes = nodes;
        self.routing_changes += 1;
        for tenant in self.tenants.values().filter(|tenant| tenant.routes == id) {
            tenant.follow(&self.routes[id]);
        }
        self.follow_with_listeners();
        self.unpark();
    }

    /// For questions that any of the pool's servers can answer. It is up, if any is.
    pub fn any_node(&self, tenant: &LocalTenant) -> NodeId {
        let mut nodes = [tenant.node()].into_iter().chain(self.routes[tenant.routes].nodes.clone());
        nodes.find(|node| self.nodes[*node].state == NodeState::Up).unwrap_or(tenant.node())
    }

    /// The primaries that hold the tenant's keys.
    pub fn nodes_of(&self, tenant: &LocalTenant) -> Vec<NodeId> {
        match tenant.is_spread() {
            true => self.routes[tenant.routes].nodes.clone(),
            false => vec![tenant.node()],
        }
    }
}

/// Sends one command of the gateway's own to wherever its slot is. The reply is in RESP2.
pub async fn call_slot(routes: RoutesId, slot: u16, command: Commands) -> Result<Vec<u8>, Failure> {
    let node = with(move |worker| worker.routes[routes].node_of(slot)).await;
    let reply = call_node(node, command.clone()).await?;
    chase(None, node, Protocol::Resp2, &command.bytes, reply).await
}

/// Follows the redirect in `reply`, if it has one, and returns the command's final reply.
/// A tenant's command waits while the tenant is held, and for a slot until the deadline.
pub async fn chase(
    sender: Option<(&Rc<LocalTenant>, Instant)>,
    mut node: NodeId,
    protocol: Protocol,
    command: &[u8],
    mut reply: Vec<u8>,
) -> Result<Vec<u8>, Failure> {
    let (tenant, deadline) = sender.unzip();
    let (pool, mut from, patience) = with(move |worker| {
        let (node, limits) = (&worker.nodes[node], &worker.directory.limits);
        let patience = deadline.map_or(limits.backend_timeout, |end| end - worker.now);
        (node.pool.clone(), node.server.endpoint.clone(), patience.max(LEAST_PATIENCE))
    })
    .await;
    let mut chase = Chase::of_command(command, from.clone(), patience);
    while let Some(hop) = chase.next(&pool.servers, &mut reply, &from) {
        sleep(hop.pause).await;
        let (pool, commands) = (pool.clone(), hop.commands(command));
        from = hop.at.clone();
        node = with(move |worker| worker.node_at(&pool, &hop.at)).await;
        let replies = loop {
            until_probed(node).await;
            let (tenant, commands) = (tenant.cloned(), commands.clone());
            let sent = defer(move |worker, resolver| {
                let link = match tenant {
                    Some(tenant) if !worker.is_current(&tenant) => Err(Failure::NotSent),
                    Some(tenant) if tenant.is_held() => return resolver.resolve(worker, None),
                    _ => worker.shared_link(node, protocol),
                };
                // No link has the default id, so that counts as not sent.
                worker.send_then(link.unwrap_or_default(), commands, |worker, replies| {
                    resolver.resolve(worker, Some(replies.map(<[u8]>::to_vec)));
                });
            });
            match sent.await {
                Some(replies) => break replies?,
                None => sleep(Chase::LONGEST_PAUSE).await,
            }
        };
        reply = Frames::new(&replies).last().map_or(Vec::new(), |last| last.raw().to_vec());
    }
    Ok(reply)
}
