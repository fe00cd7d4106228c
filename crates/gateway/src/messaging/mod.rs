//! What reaches a client without its asking: messages, keyspace events, invalidations, MONITOR.

mod cluster_events;
mod cluster_feeds;
mod cluster_hubs;
mod crossing;
mod event_classes;
mod events;
mod feeds;
mod following;
mod handover;
mod hub;
mod invalidation;
mod monitor;
mod outposts;
mod pubsub;
mod sieve;
mod tracking;

use std::collections::HashMap;

use cotenant_commands::Command;
use cotenant_resp::{Encode, Frame, Request};

use crate::backend::{LinkId, Role};
use crate::client::{ClientId, Reason};
use crate::worker::Worker;
pub use crossing::Interests;
pub use event_classes::EventClasses;
pub use events::{enable_events, quietly};
pub use hub::{ExtraListeners, settle_messages};
pub use pubsub::Subscriptions;
pub use tracking::Tracking;

/// A client is written to at once when this much is waiting, so that a large fan-out is never
/// in memory all at the same time.
const EAGER_BYTES: usize = 16 << 10;

/// One worker's listeners.
#[derive(Default)]
pub struct Messaging {
    hubs: HashMap<LinkId, hub::Hub>,
    feeds: HashMap<LinkId, feeds::Feed>,
    outposts: outposts::Outposts,
    surveys: following::Surveys,
    tracked_bytes: usize,
    monitors: Vec<ClientId>,
    /// By the client's number.
    crossings: HashMap<u64, crossing::Crossing>,
}

impl Worker {
    pub fn receive_push(&mut self, link: LinkId, push: Frame) {
        let base = self.messaging.outposts.base_of(link).unwrap_or(link);
        match self.links.get(link).map(|link| link.role) {
            Some(Role::Subscriber) => self.receive_message(base, link, push),
            Some(Role::Feed) => self.receive_invalidation(base, push),
            Some(Role::CacheFeed) => self.invalidate_cache(push),
            _ => {}
        }
    }

    pub fn lose_listening_link(&mut self, link: LinkId, role: Role) {
        match role {
            _ if let Some(base) = self.messaging.outposts.base_of(link) => {
                self.lose_outpost(base, link)
            }
            Role::Subscriber => self.lose_hub(link),
            _ => self.lose_feed(link),
        }
    }

    /// To be called for each command that has started, other than on the fast path.
    pub fn observe(&mut self, id: ClientId, command: Command, request: Request) {
        self.track_reads(id, command, request);
        self.show_to_monitors(id, command, request);
    }

    pub fn stop_listening(&mut self, id: ClientId) {
        self.unsubscribe_all(id);
        self.stop_tracking(id);
        self.stop_monitoring(id);
    }

    /// Sends a whole frame, after the replies to the requests that the client has in flight.
    fn push_to(&mut self, id: ClientId, frame: &[u8]) {
        let Some(client) = self.clients.get_mut(id).filter(|client| !client.is_closed()) else {
            return;
        };
        let before = client.outbox.ready.len();
        self.spares.lend(&mut client.outbox.ready);
        // A block is the client's only request in flight, and may last for ever.
        match client.blocked {
            Some(_) => client.outbox.ready.bytes.raw(frame),
            None => client.outbox.push(|out| out.raw(frame)),
        }
        if before < EAGER_BYTES && client.outbox.ready.len() >= EAGER_BYTES {
            self.flush_client(id);
        }
        let backlog = self.clients[id].outbox.len();
        if backlog > self.directory.limits.subscriber_buffer.as_usize() {
            return self.close(id, Reason::SubscriberBuffer);
        }
        if backlog > EAGER_BYTES {
            self.charge(id);
        }
        self.flush_later(id);
    }
}
