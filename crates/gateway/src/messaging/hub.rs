//! On each worker, one link carries the subscriptions of all of a tenant's clients. Tenants do not
//! share it, because a server closes a subscriber that is sent too much at once.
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
use super::outposts::{Purpose, catch_up};
use crate::backend::{Commands, LinkId, NodeId, Role};
use crate::client::{ClientId, Reason};
use crate::request::{Aim, Stop};
use crate::tenant::{LocalTenant, Tenant};
use crate::worker::Worker;
use crate::worker::task::with;
use std::sync::Arc;

pub(super) const LISTENER_BITS: usize = 16;

pub(super) fn marker(bit: usize, channel: &[u8]) -> Vec<u8> {
    [format!("cotenant:listeners:{bit}:").as_bytes(), channel].concat()
}

pub(super) struct Hub {
    pub tenant: Rc<LocalTenant>,
    /// By kind, then by stored name.
    pub topics: [HashMap<Vec<u8>, Topic>; 3],
    pub events: Events,
    /// On an exclusive cluster, the node that has each shard channel.
    pub shard_nodes: HashMap<Vec<u8>, NodeId>,
}

pub(super) struct Topic {
    /// As its subscribers wrote it.
    pub name: Vec<u8>,
    pub subscribers: BTreeSet<ClientId>,
}

/// The markers that change when the number of a topic's unseen listeners does, and their new state.
pub(super) fn marker_changes(
    tenant: &Tenant,
    kind: Subscription,
    stored: &[u8],
    [was, is]: [usize; 2],
) -> impl Iterator<Item = (Vec<u8>, bool)> {
    let has_markers = kind != Subscription::Pattern && !tenant.namespace.is_bare();
    let changed = (0..LISTENER_BITS).filter(move |bit| has_markers && (was ^ is) >> bit & 1 == 1);
    changed.map(move |bit| (marker(bit, stored), is >> bit & 1 == 1))
}

/// The server confirms with a push, so no reply is expected.
pub(super) fn subscription(
    tenant: &Tenant,
    kind: Subscription,
    on: bool,
    stored: &[u8],
) -> Commands {
    let stands_in = kind == Subscription::Shard && tenant.namespace.shard_channels().is_some();
    let kind = if stands_in { Subscription::Channel } else { kind };
    Commands::one(&[verb(kind, on).as_bytes(), stored])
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

    pub(super) fn of_topic(&self, kind: Subscription, stored: &[u8]) -> i64 {
        self.0.lock()[kind as usize].get(stored).copied().unwrap_or(0)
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
    let Some(link) = with(move |worker| worker.tenants.get(&tenant.id)?.hub.get()).await else {
        return;
    };
    // An event can wait for the round that is under way, and then for its own.
    for _ in 0..3 {
        catch_up(link).await;
        let is_sifting = move |worker: &mut Worker| {
            worker.messaging.hubs.get(&link).is_some_and(|hub| !hub.events.sieve.is_empty())
        };
        if !with(is_sifting).await {
            break;
        }
    }
}

impl Worker {
    pub(super) fn hub_link(&mut self, tenant: &Rc<LocalTenant>) -> Result<LinkId, Stop> {
        if let Some(link) = tenant.hub.get() {
            return Ok(link);
        }
        let node = self.node_for(tenant, Aim::default())?;
        let link = self.tenant_link(tenant, node, Protocol::Resp3, Role::Subscriber)?;
        self.links[link].has_pushes = true;
        let (topics, events, shard_nodes) = Default::default();
        let hub = Hub { tenant: tenant.clone(), topics, events, shard_nodes };
        self.messaging.hubs.insert(link, hub);
        tenant.hub.set(Some(link));
        Ok(link)
    }

    /// Not done at once, since many clients subscribe for a moment at a time.
    pub fn close_empty_hubs(&mut self) {
        let empty =
            self.messaging.hubs.extract_if(|_, hub| hub.topics.iter().all(HashMap::is_empty));
        for (link, hub) in empty.collect::<Vec<_>>() {
            hub.tenant.hub.set(None);
            self.close_outposts(link);
            self.retire_link(link);
        }
    }

    pub(super) fn change_subscription(
        &mut self,
        hub: LinkId,
        kind: Subscription,
        on: bool,
        stored: &[u8],
    ) {
        let Some(tenant) = self.messaging.hubs.get(&hub).map(|hub| hub.tenant.clone()) else {
            return;
        };
        let mut links = self.messaging.outposts.links(hub, Purpose::Counting);
        links.push(hub);
        if kind == Subscription::Shard && tenant.has_real_shard_channels() {
            let node = self.note_shard_channel(hub, stored, on);
            links.retain(|link| self.links.get(*link).is_some_and(|link| Some(link.node) == node));
        }
        for link in links {
            self.send_unanswered(link, subscription(&tenant, kind, on, stored));
        }
    }

    /// Adds a client to a topic that it is not in, or removes it from one that it is in.
    pub(super) fn set_member(
        &mut self,
        id: ClientId,
        tenant: &LocalTenant,
        kind: Subscription,
        name: &[u8],
        on: bool,
    ) {
        let (Some(link), Some(stored)) =
            (tenant.hub.get(), super::pubsub::stored_channel(tenant, kind, name))
        else {
            return;
        };
        let Some(hub) = self.messaging.hubs.get_mut(&link) else { return };
        let topics = &mut hub.topics[kind as usize];
        let new_topic = || Topic { name: name.to_vec(), subscribers: BTreeSet::new() };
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
            self.change_subscription(link, kind, on, &stored);
            return self.follow_events(link, kind, &name, on);
        }
        tenant.extra_listeners.change(kind, &stored, if on { 1 } else { -1 });
        for (marker, on) in marker_changes(tenant, kind, &stored, [before - 1, after - 1]) {
            self.change_subscription(link, kind, on, &marker);
        }
    }

    /// `from` is the hub's link, or an outpost's.
    pub(super) fn receive_message(&mut self, link: LinkId, from: LinkId, push: Frame) {
        let mut parts = push.items().filter_map(Frame::string);
        let (Some(label), Some(stored), Some(third)) = (parts.next(), parts.next(), parts.next())
        else {
            return;
        };
        if self.hear_marker(from, stored, third) {
            return;
        }
        let Some(hub) = self.messaging.hubs.get(&link) else { return };
        let (namespace, channel) =
            (&hub.tenant.namespace, if label == b"pmessage" { third } else { stored });
        if label != b"smessage" && !self.is_heard_on(link, from, channel) {
            return;
        }
        let stands_in =
            || namespace.shard_channels().is_some_and(|it| stored.starts_with(it.stored()));
        match (label, parts.next()) {
            (b"message", _) if stands_in() => {
                self.fan_out(link, Subscription::Shard, stored, b"", third)
            }
            (b"message", _) => self.fan_out(link, Subscription::Channel, stored, b"", third),
            (b"smessage", _) => self.fan_out(link, Subscription::Shard, stored, b"", third),
            (b"pmessage", Some(payload)) if hub.tenant.namespace.is_bare() => {
                self.fan_out(link, Subscription::Pattern, stored, third, payload)
            }
            (b"pmessage", Some(payload)) => match hub.tenant.namespace.channels().show(third) {
                Some(channel) => {
                    self.fan_out(link, Subscription::Pattern, stored, &channel, payload)
                }
                None => self.receive_event(link, from, third, payload),
            },
            _ => {}
        }
    }

    /// `matched` is the channel, if the topic is a pattern.
    pub(super) fn fan_out(
        &mut self,
        link: LinkId,
        kind: Subscription,
        stored: &[u8],
        matched: &[u8],
        payload: &[u8],
    ) {
        let hub = self.messaging.hubs.get(&link);
        let Some(topic) = hub.and_then(|hub| hub.topics[kind as usize].get(stored)) else { return };
        let (mut frame, name) = (Vec::with_capacity(payload.len() + 128), &topic.name[..]);
        match kind {
            Subscription::Channel => frame.bulks(&[b"message", name, payload]),
            Subscription::Shard => frame.bulks(&[b"smessage", name, payload]),
            Subscription::Pattern => frame.bulks(&[b"pmessage", name, matched, payload]),
        }
        for id in topic.subscribers.iter().copied().collect::<Vec<_>>() {
            let session = &self.clients[id].session;
            frame[0] = if session.protocol == Protocol::Resp3 { b'>' } else { b'*' };
            if !session.subscriptions.as_ref().is_some_and(|own| own.is_early) {
                self.push_to(id, &frame);
            }
        }
    }

    /// Messages have been missed. Closing is how a server says so, and clients know what to do.
    pub(super) fn lose_hub(&mut self, link: LinkId) {
        let topics = self.messaging.hubs.get(&link).into_iter().flat_map(|hub| &hub.topics);
        let subscribers = topics.flat_map(HashMap::values).flat_map(|topic| &topic.subscribers);
        for id in subscribers.copied().collect::<Vec<_>>() {
            self.close(id, Reason::BackendLost);
        }
        self.messaging.hubs.remove(&link).inspect(|hub| hub.tenant.hub.set(None));
        self.close_outposts(link);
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
