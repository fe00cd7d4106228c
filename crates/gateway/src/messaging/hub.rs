//! One link per worker and server carries the subscriptions of all its clients.
//!
//! The server then counts one listener where there are many. So that NUMSUB is exact across
//! workers and gateways, the link also subscribes to `cotenant:listeners:<b>:<channel>` for each
//! set bit `b` of the number that the server cannot see. These go away with the link.

use std::collections::{BTreeSet, HashMap};
use std::rc::Rc;

use cotenant_commands::{Subscription, glob};
use cotenant_resp::{Encode, Frame, Protocol};
use parking_lot::Mutex;

use super::events::Events;
use crate::backend::{Commands, Failure, LinkId, NodeId, NodeState, Role, call};
use crate::client::{ClientId, Reason};
use crate::tenant::{LocalTenant, Tenant};
use crate::worker::Worker;
use crate::worker::task::with;
use std::sync::Arc;

pub(super) const LISTENER_BITS: usize = 16;

pub(super) fn marker(bit: usize, channel: &[u8]) -> Vec<u8> {
    [format!("cotenant:listeners:{bit}:").as_bytes(), channel].concat()
}

#[derive(Default)]
pub struct Hub {
    pub(super) link: Option<LinkId>,
    /// By kind, then by stored name.
    pub(super) topics: [HashMap<Vec<u8>, Topic>; 3],
    /// By the pattern of a tenant's keyspace events.
    pub(super) events: HashMap<Vec<u8>, Events>,
}

pub(super) struct Topic {
    pub tenant: Rc<LocalTenant>,
    /// As its subscribers wrote it.
    pub name: Vec<u8>,
    pub subscribers: BTreeSet<ClientId>,
}

/// A tenant's subscribers on this gateway that the server does not count, for PUBLISH to add.
#[derive(Default)]
pub struct ExtraListeners(Mutex<[HashMap<Vec<u8>, i64>; 3]>);

impl ExtraListeners {
    fn change(&self, kind: Subscription, stored: &[u8], by: i64) {
        let counts = &mut self.0.lock()[kind as usize];
        let count = counts.entry(stored.to_vec()).or_default();
        *count += by;
        if *count == 0 {
            counts.remove(stored);
        }
    }

    pub fn of_channel(&self, stored: &[u8], is_sharded: bool) -> i64 {
        let counts = self.0.lock();
        let kind = if is_sharded { Subscription::Shard } else { Subscription::Channel };
        let patterns = counts[Subscription::Pattern as usize].iter().filter(|_| !is_sharded);
        let matching = patterns.filter(|(pattern, _)| glob::matches(pattern, stored));
        matching.map(|(_, count)| count).chain(counts[kind as usize].get(stored)).sum()
    }
}

/// Waits until this worker has delivered the tenant's messages that the server has already sent.
pub async fn settle_messages(tenant: Arc<Tenant>) {
    let link = with(move |worker| worker.nodes[worker.tenants.get(&tenant.id)?.node].hub.link);
    if let Some(link) = link.await {
        let _ = call(link, Commands::one(&["PING"])).await;
    }
}

impl Worker {
    pub(super) fn hub_link(&mut self, node: NodeId) -> Result<LinkId, Failure> {
        if let Some(link) = self.nodes[node].hub.link {
            return Ok(link);
        }
        if self.nodes[node].state != NodeState::Up {
            return Err(Failure::NotSent);
        }
        let link = self
            .open_link(node, Protocol::Resp3, Role::Subscriber)
            .map_err(|_| Failure::NotSent)?;
        self.links[link].has_pushes = true;
        self.nodes[node].hub.link = Some(link);
        Ok(link)
    }

    /// The server confirms with a push, so no reply is expected.
    pub(super) fn change_subscription(
        &mut self,
        node: NodeId,
        kind: Subscription,
        on: bool,
        stored: &[u8],
    ) {
        if let Some(link) = self.nodes[node].hub.link {
            self.send_unanswered(link, Commands::one(&[verb(kind, on).as_bytes(), stored]));
        }
    }

    /// Adds a client to a topic that it is not in, or removes it from one that it is in.
    pub(super) fn set_member(
        &mut self,
        id: ClientId,
        tenant: &Rc<LocalTenant>,
        kind: Subscription,
        name: &[u8],
        on: bool,
    ) {
        let Some(stored) = super::pubsub::stored_channel(tenant, name) else { return };
        let topics = &mut self.nodes[tenant.node].hub.topics[kind as usize];
        let new_topic =
            || Topic { tenant: tenant.clone(), name: name.to_vec(), subscribers: BTreeSet::new() };
        let topic = topics.entry(stored.clone()).or_insert_with(new_topic);
        let before = topic.subscribers.len();
        _ = if on { topic.subscribers.insert(id) } else { topic.subscribers.remove(&id) };
        let (after, name) = (topic.subscribers.len(), topic.name.clone());
        if after == 0 {
            topics.remove(&stored);
        }
        if before == after {
            return;
        }
        if before == 0 || after == 0 {
            self.change_subscription(tenant.node, kind, on, &stored);
            if kind == Subscription::Pattern {
                tenant.patterns.update(|count| count + after - before);
            }
            return self.follow_events(tenant, kind, &name, on);
        }
        tenant.extra_listeners.change(kind, &stored, if on { 1 } else { -1 });
        let (was, is) = (before - 1, after - 1);
        for bit in (0..LISTENER_BITS)
            .filter(|bit| kind != Subscription::Pattern && (was ^ is) >> bit & 1 == 1)
        {
            self.change_subscription(tenant.node, kind, is >> bit & 1 == 1, &marker(bit, &stored));
        }
    }

    pub(super) fn receive_message(&mut self, node: NodeId, push: Frame) {
        let mut parts = push.items().filter_map(Frame::string);
        let (Some(label), Some(stored), Some(third)) = (parts.next(), parts.next(), parts.next())
        else {
            return;
        };
        match (label, parts.next()) {
            (b"message", _) => self.fan_out(node, Subscription::Channel, stored, None, third),
            (b"smessage", _) => self.fan_out(node, Subscription::Shard, stored, None, third),
            (b"pmessage", Some(payload)) => match self.nodes[node].hub.topics
                [Subscription::Pattern as usize]
                .get(stored)
            {
                Some(topic) => {
                    let channel = topic.tenant.namespace.channels().show(third);
                    self.fan_out(node, Subscription::Pattern, stored, channel.as_deref(), payload);
                }
                None => self.receive_event(node, stored, third, payload),
            },
            _ => {}
        }
    }

    /// `channel` is the one that a pattern matched.
    pub(super) fn fan_out(
        &mut self,
        node: NodeId,
        kind: Subscription,
        stored: &[u8],
        channel: Option<&[u8]>,
        payload: &[u8],
    ) {
        let Some(topic) = self.nodes[node].hub.topics[kind as usize].get(stored) else { return };
        let mut frame = Vec::with_capacity(payload.len() + 128);
        match (kind, channel) {
            (Subscription::Channel, _) => frame.bulks(&[b"message", &topic.name[..], payload]),
            (Subscription::Shard, _) => frame.bulks(&[b"smessage", &topic.name[..], payload]),
            (Subscription::Pattern, Some(channel)) => {
                frame.bulks(&[b"pmessage", &topic.name[..], channel, payload])
            }
            (Subscription::Pattern, None) => return,
        }
        for id in topic.subscribers.iter().copied().collect::<Vec<_>>() {
            frame[0] =
                if self.clients[id].session.protocol == Protocol::Resp3 { b'>' } else { b'*' };
            self.push_to(id, &frame);
        }
    }

    /// Messages have been missed. Closing is how a server says so, and clients know what to do.
    pub(super) fn lose_hub(&mut self, node: NodeId) {
        let hub = &mut self.nodes[node].hub;
        hub.link = None;
        let topics = hub.topics.iter().flat_map(HashMap::values);
        for id in topics.flat_map(|topic| &topic.subscribers).copied().collect::<Vec<_>>() {
            self.close(id, Reason::BackendLost);
        }
    }
}

pub(super) fn verb(kind: Subscription, on: bool) -> &'static str {
    let [subscribe, unsubscribe] = match kind {
        Subscription::Channel => ["subscribe", "unsubscribe"],
        Subscription::Pattern => ["psubscribe", "punsubscribe"],
        Subscription::Shard => ["ssubscribe", "sunsubscribe"],
    };
    if on { subscribe } else { unsubscribe }
}
