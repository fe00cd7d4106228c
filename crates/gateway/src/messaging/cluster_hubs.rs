//! A hub's outposts: where they go, and which of the messages that they hear are for clients.

use cotenant_commands::Subscription;
use cotenant_tenancy::slots::slot_of;

use super::hub::{marker_changes, subscription};
use super::outposts::{Outpost, Purpose};
use crate::backend::{Commands, LinkId, NodeId};
use crate::client::Reason;
use crate::tenant::Tenant;
use crate::worker::Worker;

impl Tenant {
    /// An exclusive cluster's shard channels are shared with its direct clients.
    pub(super) fn has_real_shard_channels(&self) -> bool {
        self.is_on_cluster && self.namespace.is_bare()
    }
}

impl Worker {
    pub(super) fn place_hub_outposts(&mut self, base: LinkId) {
        let Some(hub) = self.messaging.hubs.get(&base).filter(|it| it.tenant.is_on_cluster) else {
            return;
        };
        let (tenant, own) = (hub.tenant.clone(), self.links[base].node);
        let counting = self.nodes_of(&tenant).into_iter().filter(|node| *node != own);
        let events = self.primaries(&tenant).into_iter().filter(|_| !hub.events.topics.is_empty());
        let wanted: Vec<_> = (counting.map(|node| (node, Purpose::Counting)))
            .chain(events.map(|node| (node, Purpose::Events)))
            .collect();
        // Subscribers that would miss anything have been closed, and it is tried again.
        _ = self.place_outposts(base, &tenant, &wanted);
    }

    pub(super) fn repeat_subscriptions(&mut self, base: LinkId, outpost: Outpost) {
        let (hub, mut commands) = (&self.messaging.hubs[&base], Commands::default());
        for kind in [Subscription::Channel, Subscription::Pattern, Subscription::Shard] {
            let is_bound = kind == Subscription::Shard && hub.tenant.has_real_shard_channels();
            for (stored, topic) in &hub.topics[kind as usize] {
                if is_bound && hub.shard_nodes.get(stored) != Some(&outpost.node) {
                    continue;
                }
                let unseen = [0, topic.subscribers.len() - 1];
                let markers = marker_changes(&hub.tenant, kind, stored, unseen).map(|it| it.0);
                for name in markers.chain([stored.clone()]) {
                    commands = commands.then(&subscription(&hub.tenant, kind, true, &name));
                }
            }
        }
        self.send_unanswered(outpost.link, commands);
    }

    /// A message reaches every node, and a keyspace event comes from one primary.
    pub(super) fn is_heard_on(&self, base: LinkId, from: LinkId, channel: &[u8]) -> bool {
        let tenant = &self.messaging.hubs[&base].tenant;
        match tenant.is_on_cluster && channel.starts_with(b"__key") {
            true if tenant.namespace.is_bare() => {
                self.routes[tenant.routes].nodes.contains(&self.links[from].node)
            }
            true => true,
            false => from == base,
        }
    }

    /// The node to tell of a real shard channel's first subscriber, or of its last.
    pub(super) fn note_shard_channel(
        &mut self,
        base: LinkId,
        stored: &[u8],
        on: bool,
    ) -> Option<NodeId> {
        let hub = self.messaging.hubs.get_mut(&base)?;
        if !on {
            return hub.shard_nodes.remove(stored);
        }
        let node = self.routes[hub.tenant.routes].node_of(slot_of(stored));
        hub.shard_nodes.insert(stored.to_vec(), node);
        Some(node)
    }

    /// A server ends the subscriptions to real shard channels whose slots have left it.
    pub(super) fn lose_moved_channels(&mut self, base: LinkId) {
        let Some(hub) = self.messaging.hubs.get_mut(&base) else { return };
        let (routes, topics) =
            (&self.routes[hub.tenant.routes], &hub.topics[Subscription::Shard as usize]);
        let moved =
            hub.shard_nodes.extract_if(|stored, node| routes.node_of(slot_of(stored)) != *node);
        let subscribers =
            moved.filter_map(|(stored, _)| topics.get(&stored)).flat_map(|it| &it.subscribers);
        for id in subscribers.copied().collect::<Vec<_>>() {
            self.close(id, Reason::BackendLost);
        }
    }

    /// On an exclusive pool, the outposts that count also bring events and shard channels.
    pub(super) fn lose_local_messages(&mut self, base: LinkId) {
        if self.messaging.hubs.get(&base).is_some_and(|hub| hub.tenant.namespace.is_bare()) {
            self.fail_link(base, "a shard's messages have been missed");
        }
    }
}
