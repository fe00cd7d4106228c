//! One server as one worker sees it, and the links to it that clients share.

use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use cotenant_commands::Table;
use cotenant_resp::Protocol;
use cotenant_tenancy::config::Endpoint;

use super::{Commands, Facts, Failure, Handler, Link, LinkId, Pool, Role, Server, call};
use crate::worker::Worker;
use crate::worker::task::{sleep, with};

slotmap::new_key_type! { pub struct NodeId; }

/// Requests wait while it is `Connecting`, and fail at once while it is `Down`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NodeState {
    Connecting,
    Up,
    Down,
}

/// It stays when its server leaves the pool, so that ids are always valid.
pub struct Node {
    pub pool: Arc<Pool>,
    pub server: Arc<Server>,
    /// A replica that is promoted gets another node.
    pub is_replica: bool,
    pub state: NodeState,
    pub address: SocketAddr,
    /// From the last time that it was up, or until then from another node of its pool.
    pub facts: Option<Arc<Facts>>,
    pub table: Arc<Table>,
    /// Stands for the run of the server that it last reached.
    pub run: Option<u64>,
    /// Cleared while nothing is routed to it, so that it is not probed either.
    pub(super) is_wanted: bool,
    /// By database and protocol, so that no reply needs translating.
    pub(super) shared: Vec<Option<LinkId>>,
    pub(super) spare: Vec<LinkId>,
    /// Counts probes. One that finds a later number has been replaced.
    pub(super) attempt: u64,
    pub(super) last_error: String,
}

/// Sends commands of the gateway's own from a task. Replies are in RESP2.
pub async fn call_node(node: NodeId, commands: Commands) -> Result<Vec<u8>, Failure> {
    call_database(node, 0, commands).await
}

/// The same in one of the server's databases, which `Tenant::server_database` gives.
pub async fn call_database(
    node: NodeId,
    database: u8,
    commands: Commands,
) -> Result<Vec<u8>, Failure> {
    until_probed(node).await;
    let link = with(move |worker| worker.shared_link_in(node, Protocol::Resp2, database));
    call(link.await?, commands).await
}

#[inline]
fn place(protocol: Protocol, database: u8) -> usize {
    2 * usize::from(database) + protocol as usize
}

pub async fn until_probed(node: NodeId) {
    while with(move |worker| worker.nodes[node].state == NodeState::Connecting).await {
        sleep(Duration::from_millis(1)).await;
    }
}

impl Worker {
    #[inline]
    pub fn shared_link(&mut self, id: NodeId, protocol: Protocol) -> Result<LinkId, Failure> {
        self.shared_link_in(id, protocol, 0)
    }

    #[inline]
    pub fn shared_link_in(
        &mut self,
        id: NodeId,
        protocol: Protocol,
        database: u8,
    ) -> Result<LinkId, Failure> {
        let node = &self.nodes[id];
        match (node.state, node.shared.get(place(protocol, database)).copied().flatten()) {
            (NodeState::Up, Some(link)) => Ok(link),
            (NodeState::Up, None) => {
                self.open_shared_link(id, protocol, database).map_err(|_| Failure::NotSent)
            }
            _ => Err(Failure::NotSent),
        }
    }

    pub(super) fn open_shared_link(
        &mut self,
        id: NodeId,
        protocol: Protocol,
        database: u8,
    ) -> std::io::Result<LinkId> {
        let link = self.open_link(id, protocol, database, Role::Shared)?;
        let (shared, place) = (&mut self.nodes[id].shared, place(protocol, database));
        shared.resize(shared.len().max(place + 1), None);
        shared[place] = Some(link);
        // It carries many tenants, so `maxmemory-clients` must not close it for one of them.
        self.send(link, Commands::one(&["CLIENT", "NO-EVICT", "on"]), Handler::Discard);
        if self.nodes[id].is_replica && self.nodes[id].pool.is_cluster() {
            self.send(link, Commands::one(&["READONLY"]), Handler::Discard);
        }
        Ok(link)
    }

    /// A node that is not connected to.
    pub(super) fn add_node(&mut self, pool: &Arc<Pool>, endpoint: &Endpoint) -> NodeId {
        let facts = pool.facts();
        self.nodes.insert(Node {
            pool: pool.clone(),
            server: pool.server(endpoint),
            state: NodeState::Down,
            address: (Ipv4Addr::LOCALHOST, 0).into(),
            table: facts.as_ref().map_or(&self.shared.known_commands, |facts| &facts.table).clone(),
            facts,
            run: None,
            is_replica: false,
            is_wanted: false,
            shared: Vec::new(),
            spare: Vec::new(),
            attempt: 0,
            last_error: String::new(),
        })
    }

    /// The pool's node at this address, which is connected to from now on.
    pub fn node_at(&mut self, pool: &Arc<Pool>, endpoint: &Endpoint) -> NodeId {
        self.node_as(pool, endpoint, false)
    }

    pub(super) fn node_as(
        &mut self,
        pool: &Arc<Pool>,
        endpoint: &Endpoint,
        is_replica: bool,
    ) -> NodeId {
        let is_it = |node: &Node| {
            node.pool.name == pool.name
                && node.server.endpoint == *endpoint
                && node.is_replica == is_replica
        };
        let known = self.nodes.iter().find(|(_, node)| is_it(node)).map(|(id, _)| id);
        let id = known.unwrap_or_else(|| self.add_node(pool, endpoint));
        let node = &mut self.nodes[id];
        node.is_replica = is_replica;
        if !node.is_wanted || !Arc::ptr_eq(&node.pool, pool) {
            (node.is_wanted, node.pool, node.server) = (true, pool.clone(), pool.server(endpoint));
            self.retire_shared_links(id);
            self.reconnect(id, NodeState::Connecting);
        }
        id
    }

    /// Its links finish what they carry, unless the server has been replaced and is slow about it.
    pub(super) fn leave_node(&mut self, id: NodeId, grace: Option<Duration>) {
        let node = &mut self.nodes[id];
        (node.is_wanted, node.state, node.attempt) = (false, NodeState::Down, node.attempt + 1);
        self.retire_shared_links(id);
        let (Some(grace), links) = (grace, self.links_to(id)) else { return };
        self.after(grace, |worker| {
            links
                .into_iter()
                .for_each(|link| worker.fail_link(link, "its server has been replaced"));
        });
    }

    fn retire_shared_links(&mut self, node: NodeId) {
        for id in self.links_to(node) {
            if matches!(self.links[id].role, Role::Shared | Role::Spare | Role::CacheFeed) {
                self.retire_link(id);
            }
        }
    }

    pub fn retire_link(&mut self, id: LinkId) {
        let Some(link) = self.links.get_mut(id) else { return };
        self.routing_changes += u32::from(link.role == Role::Shared);
        link.role = Role::Retired;
        self.nodes[link.node].forget(id);
        if link.pending.is_empty() {
            self.links.remove(id);
        }
    }

    pub fn links_to(&self, node: NodeId) -> Vec<LinkId> {
        self.links.iter().filter(|(_, link)| link.node == node).map(|(id, _)| id).collect()
    }

    /// Updates whatever pointed to a link that has failed.
    pub(super) fn forget_link(&mut self, id: LinkId, link: &Link, why: &str) {
        let node = &mut self.nodes[link.node];
        node.forget(id);
        node.last_error = why.into();
        match link.role {
            Role::Shared if node.state == NodeState::Up => {
                let (pool, server) = (&node.pool.name, &node.server.endpoint);
                tracing::warn!(pool, %server, reason = why, "lost a shared link");
                node.pool.servers.doubt_layout();
                self.reconnect(link.node, NodeState::Connecting);
            }
            Role::Own(client) => self.lose_own_link(client),
            Role::Subscriber | Role::Feed => self.lose_listening_link(id, link.role),
            _ => {}
        }
    }
}

impl Node {
    fn forget(&mut self, link: LinkId) {
        self.shared.iter_mut().for_each(|shared| _ = shared.take_if(|shared| *shared == link));
        self.spare.retain(|spare| *spare != link);
    }
}
