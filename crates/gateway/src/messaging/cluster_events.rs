//! Gathering a tenant's keyspace events from every primary of a cluster.

use cotenant_commands::Subscription;
use cotenant_pools::Holdings;
use cotenant_resp::Frames;

use super::enable_events;
use super::events::event_pattern;
use super::hub::verb;
use super::outposts::{Outpost, Purpose};
use super::sieve::Event;
use crate::backend::{Commands, LinkId};
use crate::worker::Worker;

impl Worker {
    pub(super) fn listen_for_events(&mut self, base: LinkId, outpost: Outpost) {
        let tenant = self.messaging.hubs[&base].tenant.clone();
        let words = [verb(Subscription::Pattern, true).as_bytes(), &event_pattern(&tenant)];
        self.send_unanswered(outpost.link, Commands::one(&words));
        self.ask_for_holdings(base, outpost.link);
        // A refusal has reached whoever set the classes.
        self.spawn(async move { _ = enable_events(outpost.node, tenant.stored().events).await });
    }

    pub(super) fn doubt_event_slots(&mut self, base: LinkId) {
        for link in self.messaging.outposts.links(base, Purpose::Events) {
            self.ask_for_holdings(base, link);
        }
    }

    fn ask_for_holdings(&mut self, base: LinkId, link: LinkId) {
        self.send_then(link, Commands::one(&["CLUSTER", "NODES"]), move |worker, reply| {
            let nodes = reply.ok().and_then(|reply| Frames::new(reply).next()?.text());
            if let (Some(hub), Some(nodes)) = (worker.messaging.hubs.get_mut(&base), nodes) {
                hub.events.sieve.learn(link, &Holdings::read(nodes));
            }
        });
    }

    pub(super) fn sift_event(&mut self, base: LinkId, event: Event<LinkId>) {
        let Some(hub) = self.messaging.hubs.get_mut(&base) else { return };
        let sieve = &mut hub.events.sieve;
        match sieve.add(event) {
            Some(event) => self.show_event(base, event.link, &event.key, &event.name),
            None if sieve.bytes > self.directory.limits.subscriber_buffer.as_usize() => {
                sieve.clear();
                self.close_event_subscribers(base, crate::client::Reason::SubscriberBuffer);
            }
            None => self.begin_round(base),
        }
    }

    fn begin_round(&mut self, base: LinkId) {
        let hub = self.messaging.hubs.get_mut(&base);
        let Some(doubted) = hub.and_then(|hub| hub.events.sieve.begin_round()) else { return };
        doubted.into_iter().for_each(|link| self.ask_for_holdings(base, link));
        self.ping_all(self.messaging.outposts.links(base, Purpose::Events), move |worker| {
            let Some(hub) = worker.messaging.hubs.get_mut(&base) else { return };
            for event in hub.events.sieve.end_round() {
                worker.show_event(base, event.link, &event.key, &event.name);
            }
            worker.begin_round(base);
        });
    }
}
