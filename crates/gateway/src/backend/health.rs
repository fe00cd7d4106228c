//! Whether a node can be used.
//!
//! ```text
//! Connecting ──probe works──> Up ──a shared link fails──> Connecting
//!     └──probe fails──> Down ──a later probe works──> Up
//!                        └──another worker's works──> Connecting
//! ```

use std::net::{IpAddr, SocketAddr, ToSocketAddrs};
use std::sync::Arc;
use std::time::Duration;

use cotenant_resp::Protocol;

use super::alias::{alias_problem, refuse_alias};
use super::facts::check_up;
use super::stored::load_records;
use super::{Commands, Facts, Handler, NodeId, NodeState, Pool, Role, Server};
use crate::worker::Worker;
use crate::worker::task::{off_thread, sleep, with};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);
/// Often enough to beat a server's idle `timeout`, and to notice one that has frozen.
const PING_AFTER: Duration = Duration::from_secs(1);
/// The primary can answer in its place.
const REPLICA_TIMEOUT: Duration = Duration::from_secs(2);
const SPARE_LIFETIME: Duration = Duration::from_secs(10);

type Probed = Result<Arc<Facts>, String>;

impl Worker {
    pub(super) fn reconnect(&mut self, id: NodeId, state: NodeState) {
        let node = &mut self.nodes[id];
        (node.state, node.attempt) = (state, node.attempt + 1);
        let (attempt, pool, server) = (node.attempt, node.pool.clone(), node.server.clone());
        self.spawn(async move {
            let mut pause = Duration::from_millis(20);
            loop {
                let result = probe(id, attempt, &pool, &server).await;
                if with(move |worker| worker.finish_probe(id, attempt, result)).await {
                    return;
                }
                sleep(pause).await;
                pause = (pause * 2).min(Duration::from_millis(500));
            }
        });
    }

    fn probe_at_once(&mut self, server: &Arc<Server>) {
        let down = self.nodes.iter().filter(|(_, node)| {
            node.is_wanted && node.state == NodeState::Down && Arc::ptr_eq(&node.server, server)
        });
        for id in down.map(|(id, _)| id).collect::<Vec<_>>() {
            self.reconnect(id, NodeState::Connecting);
        }
    }

    /// Whether probing can stop.
    fn finish_probe(&mut self, id: NodeId, attempt: u64, result: Probed) -> bool {
        let node = &mut self.nodes[id];
        if node.attempt != attempt {
            return true;
        }
        if result.is_ok() && node.server.problem().is_some() {
            // Before the gateway says that it is ready: the others may be in a long pause.
            let server = node.server.clone();
            self.shared.tell_workers(move |worker| worker.probe_at_once(&server));
        }
        node.server.report(&node.pool.name, result.as_ref().err().cloned());
        node.state = if result.is_ok() { NodeState::Up } else { NodeState::Down };
        if let Ok(facts) = &result {
            let (pool, server) = (node.pool.clone(), node.server.clone());
            *pool.facts.lock() = Some(facts.clone());
            let before = server.facts.lock().replace(facts.clone());
            if before.is_some_and(|before| before.run_id != facts.run_id) {
                server.scripts.note_flushed();
            }
            if node.run.replace(facts.run()).is_some_and(|before| before != facts.run()) {
                self.doubt_writes_on(id);
            }
            for (other, node) in &mut self.nodes {
                if other == id || (node.facts.is_none() && Arc::ptr_eq(&node.pool, &pool)) {
                    (node.facts, node.table) = (Some(facts.clone()), facts.table.clone());
                }
            }
        }
        self.unpark();
        result.is_ok()
    }

    /// Once a second. A name that now leads to another server is looked up again.
    pub fn check_nodes(&mut self) {
        let up = self.nodes.iter().filter(|(_, node)| node.state == NodeState::Up);
        for (id, attempt) in up.map(|(id, node)| (id, node.attempt)).collect::<Vec<_>>() {
            let node = &self.nodes[id];
            let facts = node.facts.as_ref();
            if let Some(problem) =
                facts.and_then(|it| alias_problem(&self.directory, &node.pool, it))
            {
                self.give_up_on(id, &problem);
            }
            let Ok(link) = self.shared_link(id, Protocol::Resp2) else { continue };
            let (pool, server) = (self.nodes[id].pool.clone(), self.nodes[id].server.clone());
            self.spawn(async move {
                // A lost link is reported elsewhere.
                let Ok(Err(problem)) = check_up(link, &pool, &server).await else { return };
                pool.servers.doubt_layout();
                with(move |worker| {
                    if worker.nodes[id].attempt == attempt {
                        worker.give_up_on(id, &problem);
                    }
                })
                .await;
            });
        }
    }

    /// Times out silent links, keeps idle ones alive and closes unneeded ones.
    pub fn watch_backends(&mut self) {
        let timeout = self.directory.limits.backend_timeout;
        let quiet = self
            .links
            .iter()
            .filter(|(_, link)| self.now - link.heard_at >= PING_AFTER.min(timeout));
        for id in quiet.map(|(id, _)| id).collect::<Vec<_>>() {
            const WHY: &str = "no reply within backend_timeout";
            let Some(link) = self.links.get(id) else { continue };
            let (silence, node) = (self.now - link.heard_at, link.node);
            let timeout =
                if self.nodes[node].is_replica { timeout.min(REPLICA_TIMEOUT) } else { timeout };
            let may_block = link.server_id.is_some()
                && matches!(link.role, Role::Own(client) if self.clients[client].blocked.is_some());
            match link.role {
                _ if !link.is_connected && silence >= CONNECT_TIMEOUT => {
                    self.fail_link(id, "connecting timed out");
                }
                _ if link.stream.is_handshaking() && silence >= CONNECT_TIMEOUT => {
                    self.fail_link(id, cotenant_tls::SILENT_SERVER);
                }
                Role::Spare if silence >= SPARE_LIFETIME => self.retire_link(id),
                _ if link.pending.is_empty()
                    && link.role != Role::Spare
                    && link.role != Role::Errand =>
                {
                    self.send(id, Commands::one(&["PING"]), Handler::Discard);
                }
                _ if link.pending.is_empty() || may_block || silence < timeout => {}
                Role::Shared => self.give_up_on(node, WHY),
                _ => self.fail_link(id, WHY),
            }
        }
        self.unpark();
    }

    /// A frozen server still accepts connections, so requests must not wait for the next probe.
    fn give_up_on(&mut self, id: NodeId, why: &str) {
        let node = &self.nodes[id];
        if node.state == NodeState::Up {
            node.server.report(&node.pool.name, Some(why.into()));
            self.reconnect(id, NodeState::Down);
        }
        self.links_to(id).into_iter().for_each(|link| self.fail_link(link, why));
    }
}

async fn probe(node: NodeId, attempt: u64, pool: &Arc<Pool>, server: &Server) -> Probed {
    let endpoint = &server.endpoint;
    let target = (endpoint.host.clone(), endpoint.port);
    let addresses = match endpoint.host.parse::<IpAddr>() {
        Ok(_) => target.to_socket_addrs(),
        Err(_) => off_thread(move || target.to_socket_addrs()).await.ok_or("no thread for DNS")?,
    };
    let mut result = Err("it has no address".into());
    for address in addresses.map_err(|error| format!("{endpoint}: {error}"))? {
        result = probe_address(node, attempt, address, pool, server).await;
        if result.is_ok() {
            break;
        }
    }
    let facts = result.map_err(|problem| format!("{endpoint}: {problem}"))?;
    refuse_alias(pool, &facts).await?;
    load_records(pool).await.map(|()| facts)
}

async fn probe_address(
    node: NodeId,
    attempt: u64,
    address: SocketAddr,
    pool: &Pool,
    server: &Server,
) -> Probed {
    let link = with(move |worker| {
        if worker.nodes[node].attempt != attempt {
            return Err("the pool has changed".into());
        }
        // The name may lead elsewhere now, and two links to two servers would split the data.
        worker.nodes[node]
            .shared
            .clone()
            .into_iter()
            .flatten()
            .for_each(|old| worker.retire_link(old));
        worker.nodes[node].address = address;
        worker.open_shared_link(node, Protocol::Resp2, 0).map_err(|error| error.to_string())
    })
    .await?;
    match Facts::learn(link, pool, server).await {
        Ok(facts) => {
            crate::fairness::measure_round_trip(node, link).await;
            facts
        }
        Err(_) => Err(with(move |worker| worker.nodes[node].last_error.clone()).await),
    }
}
