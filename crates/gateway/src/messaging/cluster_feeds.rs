//! A feed's outposts, which report the changes on a cluster's other primaries.
//!
//! Clients are told to flush when one is lost, and again when one comes into force.

use cotenant_resp::{Frames, Protocol};

use super::feeds::broadcast;
use super::outposts::{Outpost, Purpose};
use crate::backend::{Commands, Failure, LinkId, NodeId};
use crate::client::ClientId;
use crate::request::Stop;
use crate::worker::Worker;

impl Worker {
    pub(super) fn place_feed_outposts(&mut self, base: LinkId) -> Result<(), Stop> {
        let Some(feed) = self.messaging.feeds.get(&base).filter(|it| it.tenant.is_on_cluster)
        else {
            return Ok(());
        };
        let (tenant, with_keys) = (feed.tenant.clone(), self.nodes_of(&feed.tenant));
        // A client has one link of its own, so a spread tenant's fills no feed.
        let covered = (feed.is_shared || !tenant.is_spread()).then(|| self.links[base].node);
        let purpose = |node| match !feed.is_shared && with_keys.contains(&node) {
            true => (node, Purpose::OthersChanges),
            false => (node, Purpose::Changes),
        };
        let others = self.primaries(&tenant).into_iter().filter(|node| Some(*node) != covered);
        self.place_outposts(base, &tenant, &others.map(purpose).collect::<Vec<_>>())
    }

    /// That of a NOLOOP feed's one client.
    pub(super) fn writer_protocol(&self, base: LinkId) -> Option<Protocol> {
        let client = self.messaging.feeds.get(&base)?.clients.first()?;
        Some(self.clients[*client].session.protocol)
    }

    /// The link on which a NOLOOP client's writes to this node stay out of its feed.
    #[inline]
    pub fn quiet_link(&self, id: ClientId, node: NodeId) -> Option<LinkId> {
        let session = &self.clients[id].session;
        let outposts = self.messaging.outposts.of(session.tracking.as_ref()?.feed?);
        let writer = outposts.iter().find(|it| it.node == node && it.is_in_force)?.writer?;
        (self.links.get(writer)?.protocol == session.protocol).then_some(writer)
    }

    pub(super) fn listen_for_changes(&mut self, base: LinkId, outpost: Outpost) {
        let (feed, link) = (&self.messaging.feeds[&base], outpost.link);
        // Its first clients wait for the outposts that it starts with.
        let (tenant, is_late) = (feed.tenant.clone(), feed.has_begun);
        let confirm = move |worker: &mut Worker, reply: Result<&[u8], Failure>| {
            if reply != Ok(b"+OK\r\n") {
                return worker.fail_link(link, "the server refused CLIENT TRACKING");
            }
            let Some(outpost) = worker.messaging.outposts.get_mut(base, link) else { return };
            outpost.is_in_force = true;
            worker.routing_changes += u32::from(outpost.writer.is_some());
            if is_late {
                worker.flush_feed(base);
            }
        };
        let Some(writer) = outpost.writer else {
            return self.send_then(link, broadcast(&tenant, &[]), confirm);
        };
        self.send_then(link, Commands::one(&["CLIENT", "ID"]), move |worker, reply| {
            let number = reply.ok().and_then(|reply| Frames::new(reply).next()?.int());
            let number = number.unwrap_or_default().to_string();
            let options = [b"NOLOOP", &b"REDIRECT"[..], number.as_bytes()];
            worker.send_then(writer, broadcast(&tenant, &options), confirm);
        });
    }
}
