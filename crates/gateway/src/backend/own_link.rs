//! Links that are not shared: those of a client that blocks or watches, of a tenant, or of a task.

use cotenant_resp::Protocol;

use super::{Commands, Failure, Handler, LinkId, NodeId, NodeState, Role};
use crate::client::{ClientId, Wait};
use crate::request::{Stop, Watch};
use crate::tenant::LocalTenant;
use crate::worker::Worker;
use crate::worker::task::with;

/// Spare links that a worker keeps per server.
const MAX_SPARE: usize = 256;

/// Runs `work` on a new link that nothing else uses, and closes that.
pub async fn on_errand<T>(
    node: NodeId,
    protocol: Protocol,
    work: impl AsyncFnOnce(LinkId) -> Result<T, Stop>,
) -> Result<T, Stop> {
    on_errand_in(node, protocol, 0, work).await
}

/// The same in one of the server's databases, which `Tenant::server_database` gives.
pub async fn on_errand_in<T>(
    node: NodeId,
    protocol: Protocol,
    database: u8,
    work: impl AsyncFnOnce(LinkId) -> Result<T, Stop>,
) -> Result<T, Stop> {
    super::node::until_probed(node).await;
    let opened = with(move |worker| match worker.nodes[node].state {
        NodeState::Down => None,
        _ => worker.open_link(node, protocol, database, Role::Errand).ok(),
    });
    let link = opened.await.ok_or(Failure::NotSent)?;
    let result = work(link).await;
    with(move |worker| worker.retire_link(link)).await;
    result
}

impl Worker {
    /// The client's own link to this node, which it gets if it has none. From then on it sends
    /// to that node on no other.
    pub fn own_link(&mut self, id: ClientId, node: NodeId) -> Result<LinkId, Stop> {
        let held = self.clients[id].own_link;
        if let Some(own) = held.filter(|own| self.links[*own].node == node) {
            return Ok(own);
        }
        self.require_idle(id)?;
        if let Some(elsewhere) = self.clients[id].own_link {
            self.fail_link(elsewhere, "its client needs another server");
        }
        let (tenant, protocol) = (self.tenant(id)?, self.clients[id].session.protocol);
        let link = self.tenant_link(&tenant, node, protocol, Role::Own(id))?;
        self.clients[id].own_link = Some(link);
        Ok(link)
    }

    /// A link that serves this tenant alone, and counts against it until its role changes.
    pub fn tenant_link(
        &mut self,
        tenant: &LocalTenant,
        node_id: NodeId,
        protocol: Protocol,
        role: Role,
    ) -> Result<LinkId, Stop> {
        let node = &mut self.nodes[node_id];
        match node.state {
            NodeState::Up => {}
            NodeState::Connecting => return Err(Stop::Wait(Wait::Parked)),
            NodeState::Down => return Err(Failure::NotSent.into()),
        }
        // No tenant takes more than it leaves for the others.
        let room = node.server.room_for_links() + node.spare.len();
        let (held, limit) = (tenant.own_links(), self.directory.limits.tenant_links);
        if held >= limit.min(room) {
            let cause = if held >= limit { "tenant_links" } else { "the server's maxclients" };
            return Err(Stop::error(format!(
                "ERR tenant quota exceeded: blocking, watching and listening already take {held} backend connections ({cause})"
            )));
        }
        let database = match role {
            Role::Own(client) => tenant.server_database(self.clients[client].session.database),
            _ => 0,
        };
        let spare = node.spare.iter().rposition(|spare| {
            (self.links[*spare].protocol, self.links[*spare].database) == (protocol, database)
        });
        let id = match spare.map(|index| node.spare.remove(index)) {
            Some(link) => link,
            None => self.open_link(node_id, protocol, database, role).map_err(|error| {
                tracing::warn!(pool = tenant.pool, %error, "cannot open a link");
                Failure::NotSent
            })?,
        };
        let link = &mut self.links[id];
        (link.role, link.charged_to) = (role, Some(tenant.links.clone()));
        Ok(id)
    }

    /// The link follows its client, so that its watch and its tracking carry on.
    pub fn switch_protocol(&mut self, own: LinkId, protocol: Protocol) {
        self.links[own].protocol = protocol;
        let hello = Commands::one(&["HELLO", &protocol.version().to_string()]);
        self.send_then(own, hello, move |worker, reply| {
            if reply.is_ok_and(|reply| reply.starts_with(b"-")) {
                worker.fail_link(own, "the server refused to change protocol");
            }
        });
    }

    /// For a client with nothing in flight.
    pub fn release_unneeded_link(&mut self, id: ClientId) {
        let session = &self.clients[id].session;
        if session.watch != Watch::Active
            && !session.tracking.as_ref().is_some_and(|tracking| tracking.holds_link)
            && let Some(released) = self.clients[id].own_link.take()
        {
            self.spare_link(released);
        }
    }

    /// Keeps a link that has nothing in flight for whoever needs one next.
    pub fn spare_link(&mut self, id: LinkId) {
        let Some(link) = self.links.get_mut(id) else { return };
        let node = &mut self.nodes[link.node];
        if !link.is_reusable || node.state != NodeState::Up || node.spare.len() >= MAX_SPARE {
            return self.retire_link(id);
        }
        (link.role, link.heard_at, link.charged_to) = (Role::Spare, self.now, None);
        node.spare.push(id);
    }

    pub(super) fn lose_own_link(&mut self, id: ClientId) {
        self.clients[id].own_link = None;
        let watch = &mut self.clients[id].session.watch;
        if *watch == Watch::Active {
            *watch = Watch::Broken;
        }
        self.lose_tracking_link(id);
        self.flush_later(id);
    }

    /// Ends a watch other than by EXEC or UNWATCH, leaving the link clean for its next holder.
    pub fn drop_watch(&mut self, id: ClientId, then: Watch) {
        let client = &mut self.clients[id];
        let was_active = std::mem::replace(&mut client.session.watch, then) == Watch::Active;
        if let Some(link) = client.own_link.filter(|_| was_active) {
            self.send(link, Commands::one(&["UNWATCH"]), Handler::Expect(b"+OK\r\n".into()));
        }
    }
}
