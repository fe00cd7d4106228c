//! A listening client's way from a process to the one that replaces it.
//!
//! ```text
//! old: subscribes to a marker ─ passes the socket ─ delivers up to the marker ─ lets go
//! new:              subscribes, and publishes the marker ─ keeps what follows it ─ delivers
//! ```
//!
//! A server sends both the same messages in the same order, so none is lost or repeated. Whichever
//! of them gives up shuts the socket down, so that the client knows.

use std::time::Duration;

use cotenant_commands::Subscription;
use cotenant_resp::{Commands, parse_int};
use serde::{Deserialize, Serialize};

use super::handover::Listening;
use super::outposts::catch_up;
use super::tracking::{Tracking, start_tracking};
use crate::backend::{LinkId, call_node};
use crate::client::{Client, ClientId, Reason, Session, Wait};
use crate::worker::Worker;
use crate::worker::task::{gather, sleep, with};

const MARKER: &str = "cotenant:passing:";
/// For a step that takes the other process a few round trips.
const PATIENCE: Duration = Duration::from_secs(5);
const POLL: Duration = Duration::from_millis(10);

/// What a client listens to.
#[derive(Serialize, Deserialize)]
pub struct Interests {
    listening: Listening,
    tracking: Option<Tracking>,
    redirect: Option<u64>,
}

/// A subscriber whose socket both processes hold.
pub(super) struct Crossing {
    client: ClientId,
    hub: LinkId,
    is_arriving: bool,
    is_past_marker: bool,
    is_released: bool,
}

impl Interests {
    pub fn of(session: &Session) -> Self {
        let tracking = session.tracking.as_deref().cloned();
        let redirect = tracking.as_ref().and_then(|it| Some(it.redirect?.number));
        Self { listening: Listening::of(session), tracking, redirect }
    }
}

impl Worker {
    /// Keyspace events are in no order with the marker, and an exclusive pool must not get one.
    pub fn can_keep_listening(&self, client: &Client) -> bool {
        let session = &client.session;
        let Some(tenant) = &session.tenant else { return true };
        let redirect = session.tracking.as_ref().and_then(|tracking| tracking.redirect);
        if redirect.is_some_and(|to| to.is_broken || tenant.namespace.is_bare()) {
            return false;
        }
        let Some(own) = &session.subscriptions else { return true };
        let Some(hub) = tenant.hub.get().and_then(|link| self.messaging.hubs.get(&link)) else {
            return false;
        };
        let is_own =
            |(kind, name): &(Subscription, Vec<u8>)| own.names[*kind as usize].contains(name);
        let hears_events =
            tenant.stored().events != Default::default() && hub.events.topics.iter().any(is_own);
        !tenant.namespace.is_bare() && !hears_events
    }

    /// `offer` passes the socket. Nothing more is read from it here.
    pub fn send_subscriber_across(&mut self, id: ClientId, offer: impl FnOnce() -> bool + 'static) {
        let Some((number, hub)) = self.begin_crossing(id, false) else {
            return self.close(id, Reason::Drained);
        };
        self.clients[id].wait = Wait::Input;
        self.end_after_replies(id, Reason::PassedOn);
        self.work_or_close(id, async move {
            catch_up(hub).await;
            offer() && wait_for(number, PATIENCE, |crossing| crossing.is_past_marker).await
        });
    }

    /// The client's requests, and the messages for it, wait until this is done.
    pub fn take_up_interests(&mut self, id: ClientId, interests: Interests) {
        let Interests { listening, tracking, redirect } = interests;
        if listening.is_empty() && tracking.is_none() {
            return;
        }
        self.work_or_close(id, async move {
            let is_connecting = move |worker: &mut Worker| {
                worker.tenant(id).is_ok_and(|tenant| worker.is_connecting(&tenant))
            };
            while with(is_connecting).await {
                sleep(POLL).await;
            }
            listen_from_marker(id, listening).await
                && match tracking {
                    Some(tracking) => track_anew(id, tracking, redirect).await,
                    None => true,
                }
        });
    }

    /// The old process has written all that it had for the subscriber.
    pub fn release_subscriber(&mut self, number: u64) {
        self.messaging.crossings.entry(number).and_modify(|crossing| crossing.is_released = true);
    }

    /// For a client that is being closed. Whether the other process holds its socket too.
    pub fn end_crossing(&mut self, id: ClientId) -> bool {
        let number = self.clients[id].number;
        let Some(crossing) = self.messaging.crossings.remove(&number) else { return false };
        self.send_unanswered(crossing.hub, Commands::one(&["UNSUBSCRIBE", &marker(number)]));
        true
    }

    /// Whether the message was a marker. It names the node that the new process listens to: a
    /// cluster's nodes may each hear messages in another order.
    pub(super) fn hear_marker(&mut self, link: LinkId, channel: &[u8], node: &[u8]) -> bool {
        let number = channel.strip_prefix(MARKER.as_bytes()).and_then(parse_int);
        let crossing = number.and_then(|number| self.messaging.crossings.get_mut(&(number as u64)));
        let Some(crossing) = crossing.filter(|crossing| crossing.hub == link) else { return false };
        crossing.is_past_marker = true;
        let id = crossing.client;
        if crossing.is_arriving {
            self.clients[id].session.subscriptions.iter_mut().for_each(|own| own.is_early = false);
        } else if self.cluster_node_of(link).as_bytes() == node {
            self.unsubscribe_all(id);
        } else {
            self.close(id, Reason::Drained);
        }
        true
    }

    fn cluster_node_of(&self, link: LinkId) -> String {
        let node = self.links.get(link).map(|link| &self.nodes[link.node]);
        let node = node.filter(|node| node.pool.is_cluster());
        node.map(|node| node.server.endpoint.to_string()).unwrap_or_default()
    }

    fn begin_crossing(&mut self, client: ClientId, is_arriving: bool) -> Option<(u64, LinkId)> {
        let (number, hub) = (self.clients[client].number, self.tenant(client).ok()?.hub.get()?);
        let crossing =
            Crossing { client, hub, is_arriving, is_past_marker: false, is_released: false };
        self.messaging.crossings.insert(number, crossing);
        self.clients[client].session.subscriptions.as_mut()?.is_early = is_arriving;
        self.send_unanswered(hub, Commands::one(&["SUBSCRIBE", &marker(number)]));
        Some((number, hub))
    }
}

fn marker(number: u64) -> String {
    format!("{MARKER}{number}")
}

/// False if the client is closed first, or if it takes too long.
async fn wait_for(number: u64, patience: Duration, is_done: fn(&Crossing) -> bool) -> bool {
    let deadline = with(|worker| worker.now).await + patience;
    loop {
        let look = move |worker: &mut Worker| {
            (worker.messaging.crossings.get(&number).map(is_done), worker.now)
        };
        match with(look).await {
            (Some(false), now) if now < deadline => sleep(POLL).await,
            (outcome, _) => return outcome == Some(true),
        }
    }
}

async fn listen_from_marker(id: ClientId, listening: Listening) -> bool {
    let is_subscriber = listening.is_subscriber();
    let begun = with(move |worker| {
        let subscribing =
            (!worker.clients[id].is_closed()).then(|| worker.listen_again(id, listening))?;
        Some((subscribing, is_subscriber.then(|| worker.begin_crossing(id, true)).flatten()))
    });
    let Some((subscribing, crossing)) = begun.await else { return false };
    let is_in_force = subscribing.await;
    let Some((number, hub)) = crossing.filter(|_| is_in_force) else { return !is_subscriber };
    catch_up(hub).await;
    let found = with(move |worker| {
        let patience = worker.directory.limits.drain_timeout + PATIENCE;
        Some((worker.links.get(hub)?.node, worker.cluster_node_of(hub), patience))
    });
    let Some((node, name, patience)) = found.await else { return false };
    _ = call_node(node, Commands::one(&["PUBLISH", &marker(number), &name])).await;
    wait_for(number, PATIENCE, |crossing| crossing.is_past_marker).await
        && wait_for(number, patience, |crossing| crossing.is_released).await
        && with(move |worker| worker.end_crossing(id)).await
}

/// What the client has read is not known here, so it is told to drop all of it.
async fn track_anew(id: ClientId, tracking: Tracking, redirect: Option<u64>) -> bool {
    let found = with(move |worker| {
        Some((worker.tenant(id).ok()?.shared.clone(), worker.clients[id].number, worker.now))
    });
    let Some((tenant, own, began)) = found.await else { return false };
    while let Some(number) = redirect.filter(|number| *number != own) {
        let has_arrived = move |worker: &mut Worker| {
            let target = worker.clients.values().find(|client| client.number == number);
            target.is_some_and(|it| it.session.subscriptions.is_some() || !it.in_task)
        };
        if gather(has_arrived).await.contains(&true) || began.elapsed() > PATIENCE {
            break;
        }
        sleep(POLL).await;
    }
    let redirect = redirect.map(|number| number as i64);
    let is_tracking = start_tracking(id, tenant, tracking, redirect).await.is_ok();
    with(move |worker| worker.invalidate(id, None)).await;
    is_tracking
}
