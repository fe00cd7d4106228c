//! The near cache: replies to hot reads, kept by each worker until the key changes.
//!
//! A worker has one feed to each node, a link with CLIENT TRACKING on. Asking there for a key's TTL
//! also makes the server report its next change. Only then is the reply fetched, and it is kept if
//! nothing has been reported meanwhile.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::rc::{Rc, Weak};
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use cotenant_commands::Keys;
use cotenant_resp::{Commands, Frame, Frames, Protocol};

use super::keys::Key;
use super::serving::{Asked, Reply};
use super::sharing::Sent;
use super::writes::{Version, Versions};
use crate::backend::{Handler, LinkId, NodeId, Role, call};
use crate::fairness::call_in_turn;
use crate::worker::Worker;
use crate::worker::task::with;

/// Whatever becomes of the feed.
const LONGEST_LIFE: Duration = Duration::from_secs(5);
const LARGEST_REPLY: usize = 1 << 20;
/// For all tenants of a gateway.
const MOST_BYTES: usize = 256 << 20;
const ENTRY_BYTES: usize = 256;
/// A whole hash is cached only if the TTLs of its fields are this few to ask for.
const MOST_FIELDS: i64 = 1024;
/// A reply that served fewer reads was not worth fetching, and the next one is fetched later.
const WORTHWHILE_READS: u32 = 4;
const LONGEST_PAUSE: Duration = Duration::from_secs(1);
const FETCH_COST_NS: u64 = 2000;

#[derive(Default)]
pub(super) struct Feeds {
    links: HashMap<NodeId, LinkId>,
    /// By their stored names, the keys whose next change will be reported.
    watched: HashMap<Vec<u8>, Vec<Weak<Watched>>>,
    last_used: Option<Instant>,
}

/// Tells whether a key has changed.
pub(super) struct Watched {
    written: Version,
    reported: Cell<u64>,
}

impl Watched {
    pub fn new(versions: &Arc<Versions>, key: &[u8]) -> Rc<Self> {
        Rc::new(Self { written: versions.of(key), reported: 0.into() })
    }

    fn version(&self) -> u64 {
        self.written.get() + self.reported.get()
    }
}

/// The place of one read's reply.
#[derive(Default)]
pub(super) struct Shelf {
    entry: RefCell<Option<Entry>>,
    reads: Cell<u32>,
    is_fetching: Cell<bool>,
    pause: Cell<Duration>,
    fetched_at: Cell<Option<Instant>>,
}

struct Entry {
    reply: Rc<Reply>,
    terms: Terms,
    _room: [Room; 2],
}

/// A reply is good while these hold.
#[derive(Clone, Copy)]
struct Terms {
    version: u64,
    feed: LinkId,
    routing_changes: u32,
    until: Instant,
}

/// Bytes that count against a limit for as long as this lives.
struct Room(Arc<AtomicUsize>, usize);

impl Room {
    fn take(used: &Arc<AtomicUsize>, bytes: usize, limit: usize) -> Option<Self> {
        let (room, before) = (Self(used.clone(), bytes), used.fetch_add(bytes, Relaxed));
        (before + bytes <= limit).then_some(room)
    }
}

impl Drop for Room {
    fn drop(&mut self) {
        self.0.fetch_sub(self.1, Relaxed);
    }
}

impl Shelf {
    /// Frees a reply that is out of date, and returns whether there still is one.
    pub fn keeps(&self, key: &Key, now: Instant) -> bool {
        let (entry, version) = (&mut *self.entry.borrow_mut(), key.watched.as_ref());
        let version = version.map(|watched| watched.version());
        entry.take_if(|it| now >= it.terms.until || Some(it.terms.version) != version);
        entry.is_some()
    }
}

impl Worker {
    pub(super) fn cached_reply(&self, asked: Asked) -> Option<Rc<Reply>> {
        let (watched, shelf) = (asked.key.watched.as_ref()?, &asked.read.shelf);
        let unsettled = self.clients[asked.client].unsettled.as_ref();
        if unsettled.is_some_and(|own| own.may_change(&watched.written))
            || !shelf.keeps(asked.key, Instant::now())
        {
            return None;
        }
        let entry = &mut *shelf.entry.borrow_mut();
        entry.take_if(|Entry { terms, .. }| {
            terms.routing_changes != self.routing_changes || !self.is_feed(terms.feed)
        });
        let reply = entry.as_ref()?.reply.clone();
        shelf.reads.update(|reads| reads.saturating_add(asked.count));
        Some(reply)
    }

    fn is_feed(&self, link: LinkId) -> bool {
        self.links.get(link).is_some_and(|link| link.role == Role::CacheFeed)
    }

    /// For a read that the server has just had to answer.
    pub(super) fn fill_cache(&mut self, sent: Sent) -> Option<()> {
        let (watched, shelf) = (sent.key.watched.clone()?, &sent.read.shelf);
        let is_early = shelf.fetched_at.get().is_some_and(|at| self.now < at + shelf.pause.get());
        if sent.command.keys != Keys::FIRST
            || sent.read.reply_bytes.get() > LARGEST_REPLY
            || shelf.is_fetching.get()
            || is_early
            || shelf.keeps(&sent.key, self.now)
        {
            return None;
        }
        shelf.fetched_at.set(Some(self.now));
        shelf.pause.update(|pause| match shelf.reads.take() < WORTHWHILE_READS {
            true => (pause * 2).clamp(Duration::from_millis(1), LONGEST_PAUSE),
            false => Duration::ZERO,
        });
        let stored = sent.scope.prefix().store(sent.request.request().arg(1))?;
        let feed = self.cache_feed(sent.node)?;
        let watchers = self.hot.feeds.watched.entry(stored.clone()).or_default();
        if !watchers.iter().any(|known| known.as_ptr() == Rc::as_ptr(&watched)) {
            watchers.push(Rc::downgrade(&watched));
        }
        let (version, routing_changes) = (watched.version(), self.routing_changes);
        let terms = Terms { version, feed, routing_changes, until: self.now };
        let has_field_ttls = self.nodes[sent.node].table.get("hpttl").is_some();
        shelf.is_fetching.set(true);
        self.spawn(async move {
            let life = lifetime(&sent, feed, &stored, has_field_ttls).await;
            if let Some(until) = life.map(|life| terms.until + life) {
                fetch(&sent, Terms { until, ..terms }).await;
            }
            sent.read.shelf.is_fetching.set(false);
        });
        Some(())
    }

    fn cache_feed(&mut self, node: NodeId) -> Option<LinkId> {
        self.hot.feeds.last_used = Some(self.now);
        if let Some(feed) = self.hot.feeds.links.get(&node).filter(|it| self.is_feed(**it)) {
            return Some(*feed);
        }
        let feed = self.open_link(node, Protocol::Resp3, 0, Role::CacheFeed).ok()?;
        self.links[feed].has_pushes = true;
        let tracking = Commands::one(&["CLIENT", "TRACKING", "on"]);
        self.send(feed, tracking, Handler::Expect(b"+OK\r\n".into()));
        self.hot.feeds.links.insert(node, feed);
        Some(feed)
    }

    pub fn invalidate_cache(&mut self, push: Frame) {
        let (watched, Some(keys)) = (&mut self.hot.feeds.watched, push.item(1)) else { return };
        let changed: Vec<_> = match keys.is_null() {
            true => watched.drain().map(|(_, watchers)| watchers).collect(),
            false => keys.items().filter_map(|key| watched.remove(key.string()?)).collect(),
        };
        for key in changed.iter().flatten().filter_map(Weak::upgrade) {
            key.reported.update(|changes| changes + 1);
        }
    }

    pub(super) fn tidy_cache_feeds(&mut self) {
        let feeds = &mut self.hot.feeds;
        feeds.watched.retain(|_, watchers| {
            watchers.retain(|watcher| watcher.strong_count() > 0);
            !watchers.is_empty()
        });
        if feeds.last_used.take_if(|at| self.now > *at + 6 * LONGEST_LIFE).is_some() {
            let links = std::mem::take(feeds).links;
            links.into_values().for_each(|feed| self.retire_link(feed));
        }
    }
}

/// Has the key watched, and returns for how long nothing that the read shows will expire.
async fn lifetime(sent: &Sent, feed: LinkId, key: &[u8], has_field_ttls: bool) -> Option<Duration> {
    let database = sent.scope.tenant.server_database(sent.scope.database).to_string();
    let ask = async |question: &[&[u8]]| {
        let mut commands = Commands::default();
        if sent.scope.tenant.namespace.is_bare() && !sent.scope.tenant.is_on_cluster {
            commands.add(&["SELECT", &database]);
        }
        let replies = call(feed, commands.and(question)).await.ok()?;
        let last = Frames::new(&replies).last()?.raw().to_vec();
        Frames::new(&replies).all(|reply| reply.error().is_none()).then_some(last)
    };
    let mut ttls = vec![Frames::new(&ask(&[b"PTTL", key]).await?).next()?.int()?];
    if has_field_ttls && sent.command.name.starts_with('h') {
        let listed;
        let fields: Vec<_> = match sent.command.name {
            "hget" | "hmget" | "hexists" | "hstrlen" => {
                sent.request.request().args_from(2).collect()
            }
            _ => {
                let length = Frames::new(&ask(&[b"HLEN", key]).await?).next()?.int()?;
                listed = (length <= MOST_FIELDS).then_some(ask(&[b"HKEYS", key]))?.await?;
                Frames::new(&listed).next()?.items().filter_map(Frame::string).collect()
            }
        };
        if !fields.is_empty() {
            let count = fields.len().to_string();
            let start = [b"HPTTL", key, b"FIELDS", count.as_bytes()];
            let reply = ask(&[&start[..], &fields].concat()).await?;
            ttls.extend(Frames::new(&reply).next()?.items().filter_map(Frame::int));
        }
    }
    // The server rounds to milliseconds.
    let lives = ttls.into_iter().filter_map(|ms| u64::try_from(ms).ok());
    Some(lives.map(|ms| Duration::from_millis(ms.saturating_sub(1))).fold(LONGEST_LIFE, Ord::min))
}

async fn fetch(sent: &Sent, terms: Terms) -> Option<()> {
    let (Sent { scope, node, .. }, (bytes, shape)) = (sent, sent.translate().ok()?);
    let (node, protocol) = (*node, scope.protocol);
    let (tenant, database) = (&scope.tenant, scope.tenant.server_database(scope.database));
    let (link, of_gateway) = with(move |worker| {
        let link = worker.shared_link_in(node, protocol, database).ok()?;
        Some((link, worker.shared.findings.cached_bytes.clone()))
    })
    .await?;
    let request = Commands { bytes, count: 1 };
    let stored = call_in_turn(tenant, node, Some(link), request, FETCH_COST_NS).await.ok()?;
    let mut reply = Vec::new();
    shape(&stored, &mut reply);
    let is_swapped = tenant.databases().physical(scope.database) != sent.read.audience.0;
    if is_swapped || reply.starts_with(b"-") || reply.len() > LARGEST_REPLY {
        return None;
    }
    let limit = tenant.policy.borrow().rules.policy.near_cache.bytes;
    let bytes = reply.len() + ENTRY_BYTES;
    let _room = [
        Room::take(&tenant.heat.cached_bytes, bytes, limit)?,
        Room::take(&of_gateway, bytes, MOST_BYTES)?,
    ];
    let reply = Rc::new(Reply::new(&sent.command, reply));
    sent.read.shelf.entry.replace(Some(Entry { reply, terms, _room }));
    Some(())
}
