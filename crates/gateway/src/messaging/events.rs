//! Keyspace notifications, with each tenant's own settings, names and database numbers.
//!
//! The server is asked for the classes that any tenant wants. While a tenant has a subscriber
//! that could care, the hub listens to the events under its prefix and publishes them afresh.

use std::collections::{BTreeSet, HashMap};
use std::time::Instant;

use cotenant_commands::{Subscription, glob};
use cotenant_resp::Frame;

use super::EventClasses;
use super::hub::Hub;
use super::pubsub::stored_channel;
use super::sieve::{Event, Sieve};
use crate::backend::{Commands, LinkId, Node, NodeId, call_node};
use crate::client::Reason;
use crate::request::{Stop, single};
use crate::tenant::Tenant;
use crate::worker::Worker;

const SERVER_CHANNEL: &[u8] = b"__keyspace@0__:";
const SETTING: &str = "notify-keyspace-events";
/// Sent as if they were events, around the deletions of a flush. A cluster passes them to every
/// node, so the server's run id follows.
const MUTE: &[u8] = b"cotenant:mute ";
const UNMUTE: &[u8] = b"cotenant:unmute ";

#[derive(Default)]
pub(super) struct Events {
    /// The tenant's topics that could match an event.
    pub topics: BTreeSet<(Subscription, Vec<u8>)>,
    pub sieve: Sieve<LinkId>,
    sources: HashMap<LinkId, Source>,
}

/// The state of one server's events.
#[derive(Default)]
struct Source {
    /// MOVE runs as a rename, which shows only when the second of its two events arrives.
    renamed_from: Option<(u8, Vec<u8>)>,
    /// It lapses, since a gateway can die between the two markers.
    muted_until: Option<Instant>,
}

pub(super) fn event_pattern(tenant: &Tenant) -> Vec<u8> {
    [SERVER_CHANNEL, &tenant.namespace.all_keys_pattern()].concat()
}

fn run_id(node: &Node) -> &[u8] {
    node.facts.as_ref().map_or(b"", |facts| facts.run_id.as_bytes())
}

/// Adds to the server's classes, and takes none away: they may be another tenant's.
pub async fn enable_events(node: NodeId, wanted: EventClasses) -> Result<(), Stop> {
    let needed = wanted.needed_of_server();
    if needed == EventClasses::default() {
        return Ok(());
    }
    let refused = |_| {
        Stop::error(format!(
            "ERR the pool's server does not let the gateway set {SETTING} to {needed}"
        ))
    };
    let reply = call_node(node, Commands::one(&["CONFIG", "GET", SETTING])).await?;
    let current =
        single(&reply).map_err(refused)?.item(1).and_then(Frame::text).unwrap_or_default();
    let known = current.bytes().filter_map(|letter| EventClasses::parse(&[letter]));
    let known = known.fold(EventClasses::default(), EventClasses::union);
    if known.union(needed) != known {
        let set = Commands::one(&["CONFIG", "SET", SETTING, &format!("{current}{needed}")]);
        single(&call_node(node, set).await?).map_err(refused)?;
    }
    Ok(())
}

/// The commands to go around deletions that the tenant's subscribers are to get no events for.
pub fn quietly(tenant: &Tenant, node: &Node) -> Option<[Commands; 2]> {
    let channel = [SERVER_CHANNEL, tenant.namespace.channels().stored()].concat();
    let publish =
        |marker| Commands::one(&[b"PUBLISH", &channel[..], &[marker, run_id(node)].concat()]);
    (tenant.stored().events != EventClasses::default()).then(|| [MUTE, UNMUTE].map(publish))
}

impl Worker {
    /// To be called when a topic gains its first subscriber or loses its last.
    pub(super) fn follow_events(
        &mut self,
        link: LinkId,
        kind: Subscription,
        name: &[u8],
        on: bool,
    ) {
        let literal = match kind {
            Subscription::Shard => return,
            Subscription::Channel => None,
            Subscription::Pattern => name.iter().position(|byte| b"*?[\\".contains(byte)),
        };
        let could_match = name.starts_with(b"__key")
            || literal.is_some_and(|end| b"__key".starts_with(&name[..end]));
        let Some(Hub { tenant, events, .. }) = self
            .messaging
            .hubs
            .get_mut(&link)
            .filter(|hub| could_match && !hub.tenant.namespace.is_bare())
        else {
            return;
        };
        let (was_empty, topic) = (events.topics.is_empty(), (kind, name.to_vec()));
        _ = if on { events.topics.insert(topic) } else { events.topics.remove(&topic) };
        if events.topics.is_empty() == was_empty {
            return;
        }
        if tenant.is_on_cluster {
            self.messaging.outposts.is_unsettled = true;
        } else {
            let pattern = event_pattern(tenant);
            self.change_subscription(link, Subscription::Pattern, on, &pattern);
        }
    }

    pub(super) fn receive_event(
        &mut self,
        link: LinkId,
        from: LinkId,
        channel: &[u8],
        event: &[u8],
    ) {
        let Some(Hub { tenant, events, .. }) = self.messaging.hubs.get_mut(&link) else { return };
        let Some(key) = channel.strip_prefix(SERVER_CHANNEL) else { return };
        let muted_until = &mut events.sources.entry(from).or_default().muted_until;
        if let Some(server) = event.strip_prefix(MUTE).or(event.strip_prefix(UNMUTE)) {
            if server == run_id(&self.nodes[self.links[from].node]) {
                let end = self.now + self.directory.limits.backend_timeout;
                *muted_until = event.starts_with(MUTE).then_some(end);
            }
            return;
        }
        match () {
            () if event == b"del" && muted_until.is_some_and(|end| self.now < end) => {}
            () if tenant.is_on_cluster => {
                self.sift_event(link, Event { link: from, key: key.into(), name: event.into() });
            }
            () => self.show_event(link, from, key, event),
        }
    }

    pub(super) fn forget_event_link(&mut self, link: LinkId, from: LinkId) {
        if let Some(Hub { events, .. }) = self.messaging.hubs.get_mut(&link) {
            events.sources.remove(&from);
            events.sieve.forget(from);
        }
    }

    pub(super) fn close_event_subscribers(&mut self, link: LinkId, reason: Reason) {
        let Some(Hub { tenant, events, topics, .. }) = self.messaging.hubs.get(&link) else {
            return;
        };
        let topic = |(kind, name): &(Subscription, Vec<u8>)| {
            topics[*kind as usize].get(&stored_channel(tenant, *kind, name)?)
        };
        let subscribers = events.topics.iter().filter_map(topic).flat_map(|it| &it.subscribers);
        subscribers.copied().collect::<Vec<_>>().into_iter().for_each(|id| self.close(id, reason));
    }

    pub(super) fn show_event(&mut self, link: LinkId, from: LinkId, stored: &[u8], event: &[u8]) {
        let Some(Hub { tenant, events, .. }) = self.messaging.hubs.get_mut(&link) else { return };
        let Some((physical, key)) = tenant.namespace.locate(stored) else { return };
        let Some(database) = tenant.databases().logical(physical) else { return };
        let renamed_from = &mut events.sources.entry(from).or_default().renamed_from;
        match (event, renamed_from.take()) {
            (b"rename_from", _) => *renamed_from = Some((database, key)),
            (b"rename_to", Some((from_database, from_key))) => {
                let [from, to] = if from_database == database {
                    ["rename_from", "rename_to"]
                } else {
                    ["move_from", "move_to"]
                };
                self.announce(link, from_database, &from_key, from.as_bytes());
                self.announce(link, database, &key, to.as_bytes());
            }
            _ => self.announce(link, database, &key, event),
        }
    }

    fn announce(&mut self, link: LinkId, database: u8, key: &[u8], event: &[u8]) {
        for (letter, kind, subject, payload) in
            [(b'K', "keyspace", key, event), (b'E', "keyevent", event, key)]
        {
            let Some(Hub { tenant, events, .. }) = self.messaging.hubs.get(&link) else { return };
            let classes = tenant.stored().events;
            if !classes.has(letter) || !classes.includes(event) {
                continue;
            }
            let channel = [format!("__{kind}@{database}__:").as_bytes(), subject].concat();
            let patterns = events.topics.range((Subscription::Pattern, Vec::new())..);
            let matching = patterns.filter(|(_, pattern)| glob::matches(pattern, &channel));
            let exact = (Subscription::Channel, channel.clone());
            let stored = std::iter::once(&exact)
                .chain(matching)
                .filter_map(|(kind, name)| Some((*kind, stored_channel(tenant, *kind, name)?)));
            for (kind, stored) in stored.collect::<Vec<_>>() {
                self.fan_out(link, kind, &stored, &channel, payload);
            }
        }
    }
}
