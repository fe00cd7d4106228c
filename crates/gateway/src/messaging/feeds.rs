//! Feeds: links on which the server reports every changed key of one tenant.
//!
//! A worker's tracking clients of a tenant share one, and the gateway remembers who read what.
//! Only the server knows who made a change, so a NOLOOP client gets a feed of its own, filled by
//! the link that it writes on.

use std::collections::{BTreeSet, HashMap};
use std::rc::Rc;
use std::time::Duration;

use cotenant_resp::{Encode, Frame, Protocol};

use super::outposts::catch_up;
use crate::backend::{Commands, Failure, LinkId, Role, call};
use crate::client::ClientId;
use crate::request::{Aim, Stop, single};
use crate::tenant::{LocalTenant, Tenant};
use crate::worker::Worker;
use crate::worker::task::{sleep, with};

/// Per worker. Past it, the clients of the largest feed are told to flush.
const MAX_TRACKED_BYTES: usize = 32 << 20;
const BYTES_PER_READ: usize = 96;

pub(super) struct Feed {
    pub tenant: Rc<LocalTenant>,
    pub is_shared: bool,
    /// Set once its first outposts have been placed.
    pub has_begun: bool,
    pub clients: BTreeSet<ClientId>,
    /// By the tenant's name of the key. As in Redis, the database plays no part.
    readers: HashMap<Vec<u8>, Vec<ClientId>>,
    bytes: usize,
}

pub(super) fn broadcast(tenant: &Tenant, options: &[&[u8]]) -> Commands {
    let [plain, numbered] = tenant.namespace.roots();
    let start: [&[u8]; 8] =
        [b"CLIENT", b"TRACKING", b"on", b"BCAST", b"PREFIX", &plain, b"PREFIX", &numbered];
    let start = if tenant.namespace.is_bare() { &start[..4] } else { &start };
    Commands::one(&[start, options].concat())
}

fn starting_with(sorted: &[Vec<u8>], prefix: &[u8]) -> std::ops::Range<usize> {
    let start = sorted.partition_point(|key| &key[..] < prefix);
    start..start + sorted[start..].partition_point(|key| key.starts_with(prefix))
}

/// Gives a tracking client a feed, and returns once that is in force.
pub(super) async fn attach(id: ClientId, noloop: bool) -> Result<(), Stop> {
    let (feed, tenant) = with(move |worker| worker.join_feed(id, !noloop)).await?;
    // The server takes the same prefixes only once, so later clients just wait for the first.
    let reply = call(feed, Commands::one(&["CLIENT", "ID"])).await?;
    let feed_number = single(&reply)?.int().unwrap_or_default().to_string();
    if tenant.is_on_cluster {
        catch_up(feed).await;
    }
    if noloop && !tenant.is_spread() {
        let own = with(move |worker| {
            let node = worker.links.get(feed).ok_or(Failure::NotSent)?.node;
            let own = worker.own_link(id, node)?;
            (worker.links[own].is_reusable, worker.links[own].has_pushes) = (false, true);
            worker.clients[id]
                .session
                .tracking
                .iter_mut()
                .for_each(|tracking| tracking.holds_link = true);
            Ok::<_, Stop>(own)
        });
        let (own, options) = (own.await?, [b"NOLOOP", &b"REDIRECT"[..], feed_number.as_bytes()]);
        single(&call(own, broadcast(&tenant, &options)).await?)?;
    }
    Ok(())
}

impl Worker {
    fn join_feed(
        &mut self,
        id: ClientId,
        is_shared: bool,
    ) -> Result<(LinkId, Rc<LocalTenant>), Stop> {
        let tenant = self.tenant(id)?;
        if self.clients[id].is_closed() {
            return Err(Failure::NotSent.into());
        }
        let link = match tenant.feed.get().filter(|_| is_shared) {
            Some(link) => link,
            None => self.open_feed(&tenant, is_shared)?,
        };
        self.messaging.feeds.entry(link).and_modify(|feed| _ = feed.clients.insert(id));
        self.clients[id]
            .session
            .tracking
            .iter_mut()
            .for_each(|tracking| tracking.feed = Some(link));
        let placed = self.place_feed_outposts(link);
        self.messaging.feeds.entry(link).and_modify(|feed| feed.has_begun = true);
        placed.map(|()| (link, tenant))
    }

    fn open_feed(&mut self, tenant: &Rc<LocalTenant>, is_shared: bool) -> Result<LinkId, Stop> {
        let node = self.node_for(tenant, Aim::default())?;
        let link = self.tenant_link(tenant, node, Protocol::Resp3, Role::Feed)?;
        self.links[link].has_pushes = true;
        let feed = Feed {
            tenant: tenant.clone(),
            is_shared,
            has_begun: false,
            clients: BTreeSet::new(),
            readers: HashMap::new(),
            bytes: 0,
        };
        self.messaging.feeds.insert(link, feed);
        if is_shared {
            tenant.feed.set(Some(link));
            self.send(
                link,
                broadcast(tenant, &[]),
                crate::backend::Handler::Expect(b"+OK\r\n".into()),
            );
        }
        Ok(link)
    }

    fn remove_feed(&mut self, link: LinkId) -> Option<Feed> {
        let feed = self.messaging.feeds.remove(&link)?;
        self.messaging.tracked_bytes -= feed.bytes;
        self.close_outposts(link);
        if feed.is_shared {
            feed.tenant.feed.set(None);
        }
        Some(feed)
    }

    pub(super) fn stop_tracking(&mut self, id: ClientId) {
        let Some(tracking) = self.clients[id].session.tracking.take() else { return };
        if let Some(own) = self.clients[id].own_link.filter(|_| tracking.holds_link) {
            self.send(
                own,
                Commands::one(&["CLIENT", "TRACKING", "off"]),
                crate::backend::Handler::Discard,
            );
        }
        let Some(link) = tracking.feed else { return };
        let Some(feed) = self.messaging.feeds.get_mut(&link) else { return };
        feed.clients.remove(&id);
        if feed.clients.is_empty() {
            self.remove_feed(link);
            self.retire_link(link);
        }
    }

    pub(super) fn remember_read(&mut self, link: LinkId, id: ClientId, key: &[u8]) {
        let Some(feed) = self.messaging.feeds.get_mut(&link) else { return };
        let readers = feed.readers.entry(key.to_vec()).or_default();
        let Err(place) = readers.binary_search(&id) else { return };
        readers.insert(place, id);
        feed.bytes += BYTES_PER_READ + key.len();
        self.messaging.tracked_bytes += BYTES_PER_READ + key.len();
        if self.messaging.tracked_bytes > MAX_TRACKED_BYTES
            && let Some((largest, _)) =
                self.messaging.feeds.iter().max_by_key(|(_, feed)| feed.bytes)
        {
            self.flush_feed(*largest);
        }
    }

    pub(super) fn receive_invalidation(&mut self, link: LinkId, push: Frame) {
        let (Some(feed), Some(stored)) = (self.messaging.feeds.get_mut(&link), push.item(1)) else {
            return;
        };
        if stored.is_null() {
            return self.flush_feed(link);
        }
        let located = stored.items().filter_map(|key| feed.tenant.namespace.locate(key.string()?));
        let mut keys: Vec<Vec<u8>> = located.map(|(_, key)| key).collect();
        keys.sort_unstable();
        let mut notices = Vec::new();
        for (index, key) in keys.iter().enumerate() {
            for reader in feed.readers.remove(key).unwrap_or_default() {
                feed.bytes -= BYTES_PER_READ + key.len();
                self.messaging.tracked_bytes -= BYTES_PER_READ + key.len();
                // It may since have stopped tracking, or changed to BCAST.
                let tracking =
                    self.clients.get(reader).and_then(|client| client.session.tracking.as_ref());
                let still_reads = tracking.is_some_and(|its| its.feed == Some(link) && !its.bcast);
                notices.extend(still_reads.then_some((reader, index..index + 1)));
            }
        }
        for id in &feed.clients {
            let prefixes =
                self.clients[*id].session.tracking.iter().flat_map(|tracking| &tracking.prefixes);
            for matching in prefixes
                .map(|prefix| starting_with(&keys, prefix))
                .filter(|range| !range.is_empty())
            {
                notices.push((*id, matching));
            }
        }
        for (id, matching) in notices {
            let mut array = Vec::new();
            array.bulks(&keys[matching]);
            self.invalidate(id, Some(&array));
        }
    }

    pub(super) fn flush_feed(&mut self, link: LinkId) {
        let Some(feed) = self.messaging.feeds.get_mut(&link) else { return };
        feed.readers = HashMap::new();
        self.messaging.tracked_bytes -= std::mem::take(&mut feed.bytes);
        feed.clients.clone().into_iter().for_each(|id| self.invalidate(id, None));
    }

    /// Tells the tenant's tracking clients that any key may have changed.
    pub fn flush_trackers(&mut self, tenant: &Tenant) {
        let own = self.messaging.feeds.iter().filter(|(_, feed)| feed.tenant.id == tenant.id);
        own.map(|(link, _)| *link)
            .collect::<Vec<_>>()
            .into_iter()
            .for_each(|link| self.flush_feed(link));
    }

    pub(super) fn invalidate_if_reading(&mut self, id: ClientId) {
        let link = self.clients[id].session.tracking.as_ref().and_then(|tracking| tracking.feed);
        let feed = link.and_then(|link| self.messaging.feeds.get(&link));
        if feed.is_some_and(|feed| feed.readers.values().any(|readers| readers.contains(&id))) {
            self.invalidate(id, None);
        }
    }

    /// A NOLOOP client's feed is silent without the link that filled it.
    pub fn lose_tracking_link(&mut self, id: ClientId) {
        let tracking = self.clients[id].session.tracking.as_ref();
        if let Some(feed) =
            tracking.filter(|tracking| tracking.holds_link).and_then(|tracking| tracking.feed)
        {
            self.fail_link(feed, "the link that filled this feed has failed");
        }
    }

    /// Clients flush now, and again once there is a new feed, for what they read in between.
    /// The new feed is the shared one: hearing of its own writes does a client no harm.
    pub(super) fn lose_feed(&mut self, link: LinkId) {
        for id in self.remove_feed(link).into_iter().flat_map(|feed| feed.clients) {
            self.invalidate(id, None);
            for tracking in self.clients[id].session.tracking.iter_mut() {
                (tracking.feed, tracking.holds_link) = (None, false);
            }
            let is_detached = move |worker: &mut Worker| {
                let tracking =
                    worker.clients.get(id).and_then(|client| client.session.tracking.as_ref());
                tracking.is_some_and(|tracking| tracking.feed.is_none())
            };
            self.spawn(async move {
                loop {
                    sleep(Duration::from_millis(50)).await;
                    let joined =
                        with(move |worker| is_detached(worker).then(|| worker.join_feed(id, true)));
                    let Some(joined) = joined.await else { return };
                    // If this feed fails too, that starts another of these tasks.
                    if let Ok((feed, _)) = joined {
                        catch_up(feed).await;
                        return with(move |worker| worker.invalidate(id, None)).await;
                    }
                }
            });
        }
    }
}
