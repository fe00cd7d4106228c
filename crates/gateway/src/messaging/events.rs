//! Keyspace notifications, with each tenant's own settings, names and database numbers.
//!
//! The server is asked for the classes that any tenant wants. While a tenant has a subscriber
//! that could care, the hub listens to the events under its prefix and publishes them afresh.

use std::collections::BTreeSet;

use cotenant_commands::{Subscription, glob};
use cotenant_resp::Frame;

use super::EventClasses;
use super::hub::Hub;
use super::pubsub::stored_channel;
use crate::backend::{Commands, LinkId, NodeId, call_node};
use crate::request::{Stop, single};
use crate::tenant::Tenant;
use crate::worker::Worker;

const SERVER_CHANNEL: &[u8] = b"__keyspace@0__:";
const SETTING: &str = "notify-keyspace-events";
/// Sent as if they were events, around commands whose real events a tenant must not get.
const MUTE: &[u8] = b"cotenant:mute";
const UNMUTE: &[u8] = b"cotenant:unmute";

#[derive(Default)]
pub(super) struct Events {
    /// The tenant's topics that could match an event.
    topics: BTreeSet<(Subscription, Vec<u8>)>,
    /// MOVE runs as a rename, which shows only when the second of its two events arrives.
    renamed_from: Option<(u8, Vec<u8>)>,
    is_muted: bool,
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

/// A command that the tenant's subscribers get no events for, as for the keys of a flush.
pub fn quietly(tenant: &Tenant, command: &[Vec<u8>]) -> Commands {
    if tenant.stored().events == EventClasses::default() {
        return Commands::one(command);
    }
    let channel = [SERVER_CHANNEL, tenant.namespace.channels().stored()].concat();
    let muted = Commands::one(&["MULTI"]).and(&[b"PUBLISH", &channel[..], MUTE]).and(command);
    muted.and(&[b"PUBLISH", &channel[..], UNMUTE]).and(&["EXEC"])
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
        if events.topics.is_empty() != was_empty {
            let pattern = [SERVER_CHANNEL, &tenant.namespace.all_keys_pattern()].concat();
            self.change_subscription(link, Subscription::Pattern, on, &pattern);
        }
    }

    pub(super) fn receive_event(&mut self, link: LinkId, channel: &[u8], event: &[u8]) {
        let Some(Hub { tenant, events, .. }) = self.messaging.hubs.get_mut(&link) else { return };
        if event == MUTE || event == UNMUTE || events.is_muted {
            events.is_muted = event != UNMUTE;
            return;
        }
        let located =
            channel.strip_prefix(SERVER_CHANNEL).and_then(|key| tenant.namespace.locate(key));
        let Some((physical, key)) = located else { return };
        let Some(database) = tenant.databases().logical(physical) else { return };
        match (event, events.renamed_from.take()) {
            (b"rename_from", _) => events.renamed_from = Some((database, key)),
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
                .filter_map(|(kind, name)| Some((*kind, stored_channel(tenant, name)?)));
            for (kind, stored) in stored.collect::<Vec<_>>() {
                self.fan_out(link, kind, &stored, &channel, payload);
            }
        }
    }
}
