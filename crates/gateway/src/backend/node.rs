//! One server as one worker sees it: whether it is up, and the links that clients share.
//!
//! ```text
//! Connecting ──probe works──> Up ──a shared link fails──> Connecting
//!     └──probe fails──> Down ──a later probe works──> Up
//! ```
//! Requests wait while it is `Connecting`, and fail at once while it is `Down`.

use std::net::{Ipv4Addr, SocketAddr, ToSocketAddrs};

use std::sync::Arc;
use std::time::Duration;

use cotenant_commands::Table;
use cotenant_resp::Protocol;
use cotenant_tenancy::config::Topology;

use super::{Commands, Facts, Failure, Handler, Link, LinkId, Pool, Role, call};

use crate::worker::Worker;
use crate::worker::task::{off_thread, sleep, with};

slotmap::new_key_type! { pub struct NodeId; }

const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);
/// Often enough to beat a server's idle `timeout`, and to notice one that has frozen.
const PING_AFTER: Duration = Duration::from_secs(1);
const SPARE_LIFETIME: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NodeState {
    Connecting,
    Up,
    Down,
}

pub struct Node {
    pub pool: Arc<Pool>,
    pub state: NodeState,
    pub address: SocketAddr,
    /// From the last time that it was up.
    pub facts: Option<Arc<Facts>>,
    pub table: Arc<Table>,
    /// By protocol, so that no reply needs translating.
    shared: [Option<LinkId>; 2],
    pub(super) spare: Vec<LinkId>,

    /// Counts probes. One that finds a later number has been replaced.
    attempt: u64,
    last_error: String,
}

/// Sends commands of the gateway's own from a task. Replies are in RESP2.
pub async fn call_node(node: NodeId, commands: Commands) -> Result<Vec<u8>, Failure> {
    call(with(move |worker| worker.shared_link(node, Protocol::Resp2)).await?, commands).await
}

impl Worker {
    #[inline]
    pub fn shared_link(&mut self, id: NodeId, protocol: Protocol) -> Result<LinkId, Failure> {
        let node = &self.nodes[id];
        match (node.state, node.shared[protocol as usize]) {
            (NodeState::Up, Some(link)) => Ok(link),
            (NodeState::Up, None) => {
                self.open_shared_link(id, protocol).map_err(|_| Failure::NotSent)
            }
            _ => Err(Failure::NotSent),
        }
    }

    fn open_shared_link(&mut self, id: NodeId, protocol: Protocol) -> std::io::Result<LinkId> {
        let link = self.open_link(id, protocol, Role::Shared)?;
        self.nodes[id].shared[protocol as usize] = Some(link);
        // It carries many tenants, so `maxmemory-clients` must not close it for one of them.
        self.send(link, Commands::one(&["CLIENT", "NO-EVICT", "on"]), Handler::Discard);
        Ok(link)
    }

    /// Makes the nodes match the directory's pools. The node of a removed pool stays, unused.
    pub fn apply_pools(&mut self) {
        let directory = self.directory.clone();
        for pool in directory.pools.values() {
            let known = self.nodes.iter().find(|(_, node)| node.pool.name == pool.name);
            let id = match known {
                Some((_, node)) if Arc::ptr_eq(&node.pool, pool) => continue,
                Some((id, _)) => id,
                None => self.nodes.insert(Node {
                    pool: pool.clone(),
                    state: NodeState::Down,
                    address: (Ipv4Addr::LOCALHOST, 0).into(),
                    facts: None,
                    table: self.shared.known_commands.clone(),
                    shared: [None; 2],
                    spare: Vec::new(),

                    attempt: 0,
                    last_error: String::new(),
                }),
            };
            let previous = std::mem::replace(&mut self.nodes[id].pool, pool.clone());
            self.retire_links(id, previous.settings.topology != pool.settings.topology);
            self.reconnect(id, NodeState::Connecting);
        }
        let removed =
            self.nodes.iter().filter(|(_, n)| !directory.pools.contains_key(&n.pool.name));
        for id in removed.map(|(id, _)| id).collect::<Vec<_>>() {
            self.retire_links(id, true);
            self.nodes[id].state = NodeState::Down;
            self.nodes[id].attempt += 1;
        }
    }

    /// Shared links finish what they carry. If the server is another, those of clients must go too.
    fn retire_links(&mut self, node: NodeId, is_another_server: bool) {
        for id in self.links_to(node) {
            match self.links.get(id).map(|link| link.role) {
                Some(Role::Shared | Role::Spare) => self.retire_link(id),
                Some(Role::Retired) | None => {}
                Some(_) if is_another_server => self.fail_link(id, "the pool has changed"),
                Some(_) => {}
            }
        }
    }

    pub fn retire_link(&mut self, id: LinkId) {
        let Some(link) = self.links.get_mut(id) else { return };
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
                tracing::warn!(pool = node.pool.name, reason = why, "lost a shared link");
                self.reconnect(link.node, NodeState::Connecting);
            }
            Role::Own(client) => self.lose_own_link(client),
            Role::Subscriber | Role::Feed => self.lose_listening_link(id, link.role),
            _ => {}
        }
    }

    fn reconnect(&mut self, id: NodeId, state: NodeState) {
        let node = &mut self.nodes[id];
        (node.state, node.attempt) = (state, node.attempt + 1);
        let (attempt, pool) = (node.attempt, node.pool.clone());
        self.spawn(async move {
            let mut pause = Duration::from_millis(20);
            loop {
                let result = probe(id, &pool).await;
                if with(move |worker| worker.finish_probe(id, attempt, result)).await {
                    return;
                }
                sleep(pause).await;
                pause = (pause * 2).min(Duration::from_millis(500));
            }
        });
    }

    /// Whether probing can stop.
    fn finish_probe(
        &mut self,
        id: NodeId,
        attempt: u64,
        result: Result<Arc<Facts>, String>,
    ) -> bool {
        let node = &mut self.nodes[id];
        if node.attempt != attempt {
            return true;
        }
        node.pool.report(result.as_ref().err().cloned());
        node.state = NodeState::Down;
        if let Ok(facts) = result {
            *node.pool.facts.lock() = Some(facts.clone());
            (node.state, node.table) = (NodeState::Up, facts.table.clone());
            node.facts = Some(facts);
        }
        let is_final = node.state == NodeState::Up || node.pool.settings.unsupported().is_some();
        self.unpark();
        is_final
    }

    /// Times out silent links, keeps idle ones alive and closes unneeded ones.
    pub fn watch_backends(&mut self) {
        let timeout = self.directory.limits.backend_timeout;
        let quiet = self
            .links
            .iter()
            .filter(|(_, link)| self.now - link.heard_at >= PING_AFTER.min(timeout));
        for id in quiet.map(|(id, _)| id).collect::<Vec<_>>() {
            let Some(link) = self.links.get(id) else { continue };
            let (silence, node) = (self.now - link.heard_at, link.node);
            let may_block = link.server_id.is_some()
                && matches!(link.role, Role::Own(client) if self.clients[client].blocked.is_some());
            match link.role {
                _ if !link.is_connected && silence >= CONNECT_TIMEOUT => {
                    self.fail_link(id, "connecting timed out");
                }
                Role::Spare if silence >= SPARE_LIFETIME => self.retire_link(id),
                _ if link.pending.is_empty()
                    && link.role != Role::Spare
                    && link.role != Role::Errand =>
                {
                    self.send(id, Commands::one(&["PING"]), Handler::Discard);
                }
                _ if link.pending.is_empty() || may_block || silence < timeout => {}
                Role::Shared => self.give_up_on(node),
                _ => self.fail_link(id, "no reply within backend_timeout"),
            }
        }
        self.unpark();
    }

    /// A frozen server still accepts connections, so requests must not wait for the next probe.
    fn give_up_on(&mut self, id: NodeId) {
        const WHY: &str = "no reply within backend_timeout";
        if self.nodes[id].state == NodeState::Up {
            self.nodes[id].pool.report(Some(WHY.into()));
            self.reconnect(id, NodeState::Down);
        }
        self.links_to(id).into_iter().for_each(|link| self.fail_link(link, WHY));
    }
}

impl Node {
    fn forget(&mut self, link: LinkId) {
        self.shared.iter_mut().for_each(|shared| _ = shared.take_if(|shared| *shared == link));
        self.spare.retain(|spare| *spare != link);
    }
}

async fn probe(node: NodeId, pool: &Arc<Pool>) -> Result<Arc<Facts>, String> {
    let (Topology::Standalone(endpoint), None) =
        (&pool.settings.topology, pool.settings.unsupported())
    else {
        return Err(pool.settings.unsupported().unwrap_or_default().into());
    };
    let target = (endpoint.host.clone(), endpoint.port);
    let addresses =
        off_thread(move || target.to_socket_addrs()).await.ok_or("no thread for DNS")?;
    let mut result = Err("it has no address".into());
    for address in addresses.map_err(|error| format!("{endpoint}: {error}"))? {
        result = probe_address(node, pool, address).await;
        if result.is_ok() {
            break;
        }
    }
    result.map_err(|problem| format!("{endpoint}: {problem}"))
}

async fn probe_address(
    node: NodeId,
    pool: &Arc<Pool>,
    address: SocketAddr,
) -> Result<Arc<Facts>, String> {
    let probed = pool.clone();
    let link = with(move |worker| {
        if !Arc::ptr_eq(&worker.nodes[node].pool, &probed) {
            return Err("the pool has changed".into());
        }
        if let Some(previous) = worker.nodes[node].shared[0] {
            worker.retire_link(previous);
        }
        worker.nodes[node].address = address;
        worker.open_shared_link(node, Protocol::Resp2).map_err(|error| error.to_string())
    })
    .await?;
    match Facts::learn(link, pool).await {
        Ok(facts) => facts,
        Err(_) => Err(with(move |worker| worker.nodes[node].last_error.clone()).await),
    }
}
