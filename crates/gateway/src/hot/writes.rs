//! Reading one's own writes from the near cache, on any connection to this gateway.
//!
//! The server's notice of a change can come after the reply to the write. So before such a reply
//! leaves, its worker raises the versions of the keys that the write named, for all workers to see.
//! A key is listed here before it is read for the cache. So a write that finds it unlisted has
//! already run, and the cache gets its result.

use std::collections::{HashMap, VecDeque};
use std::hash::{BuildHasher, RandomState};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Weak};

use cotenant_commands::{Action, Command, Flags, Local, Script, glob};
use cotenant_resp::{RequestLimits, RequestParser};
use parking_lot::RwLock;

use crate::client::{ClientId, Ticket};
use crate::worker::Worker;

/// Past so many, a client's unanswered writes count as one write to every key.
const MOST_UNSETTLED: usize = 1024;

/// Of one tenant's keys that any worker may cache, by the hashes of their names.
#[derive(Default)]
pub(super) struct Versions {
    hasher: RandomState,
    of_key: RwLock<HashMap<u64, Weak<AtomicU64>>>,
    of_all: AtomicU64,
}

pub(super) struct Version {
    hash: u64,
    own: Arc<AtomicU64>,
    all: Arc<Versions>,
}

impl Versions {
    pub fn of(self: &Arc<Self>, key: &[u8]) -> Version {
        let (hash, mut listed) = (self.hasher.hash_one(key), self.of_key.write());
        let own = listed.get(&hash).and_then(Weak::upgrade).unwrap_or_default();
        listed.insert(hash, Arc::downgrade(&own));
        Version { hash, own, all: self.clone() }
    }

    pub fn tidy(&self) {
        self.of_key.write().retain(|_, version| version.strong_count() > 0);
    }
}

impl Version {
    pub fn get(&self) -> u64 {
        self.own.load(SeqCst) + self.all.of_all.load(SeqCst)
    }
}

/// A client's writes whose replies have not all left.
pub struct Unsettled {
    versions: Arc<Versions>,
    writes: VecDeque<Write>,
}

struct Write {
    /// `None` for a write that may reach any key.
    hash: Option<u64>,
    /// Stands behind its reply. `None` while it is queued in a transaction.
    mark: Option<Ticket>,
}

impl Unsettled {
    pub(super) fn may_change(&self, version: &Version) -> bool {
        self.writes.iter().any(|write| write.hash.is_none_or(|hash| hash == version.hash))
    }
}

fn writes_unnamed_keys(command: &Command) -> bool {
    match command.action {
        Action::Script(Script::Run) => !command.flags.has(Flags::READONLY),
        action => {
            matches!(action, Action::FlushDb | Action::FlushAll | Action::Local(Local::SwapDb))
        }
    }
}

impl Worker {
    /// For requests that have just started, of a tenant with a near cache.
    #[inline(never)]
    pub fn note_writes(&mut self, id: ClientId, mut requests: &[u8]) {
        let client = &mut self.clients[id];
        let Some(tenant) = &client.session.tenant else { return };
        let (versions, prepared) = (&tenant.heat.versions, tenant.policy.borrow());
        let (mut parser, mut hashes) = (RequestParser::default(), Vec::new());
        let limits = RequestLimits { bytes: requests.len(), arguments: requests.len() };
        while let Ok(Some((request, length))) = parser.parse(requests, limits) {
            match self.nodes[tenant.node()].table.resolve(request) {
                Ok(command) if writes_unnamed_keys(command) => hashes.push(None),
                Ok(command) if command.flags.has(Flags::WRITE) => {
                    command.keys.for_each(request, |at| {
                        let key = request.arg(at);
                        if glob::matches_any(&prepared.rules.policy.near_cache.patterns, key) {
                            hashes.push(Some(versions.hasher.hash_one(key)));
                        }
                    });
                }
                _ => {}
            }
            requests = &requests[length..];
        }
        if hashes.is_empty() && client.unsettled.is_none() {
            return;
        }
        let new = || Box::new(Unsettled { versions: versions.clone(), writes: VecDeque::new() });
        let unsettled = client.unsettled.get_or_insert_with(new);
        // The tenant may have moved since a transaction began, and then hashes mean nothing.
        let has_moved = !Arc::ptr_eq(&unsettled.versions, versions);
        if has_moved || unsettled.writes.len() + hashes.len() > MOST_UNSETTLED {
            (*unsettled, hashes) = (new(), vec![None]);
            // For the writes before an open transaction, whose replies do not wait for its end.
            unsettled.writes.push_back(Write { hash: None, mark: Some(client.outbox.mark()) });
        }
        unsettled.writes.extend(hashes.into_iter().map(|hash| Write { hash, mark: None }));
        if client.session.transaction.is_none() {
            let unmarked = unsettled.writes.iter_mut().rev().take_while(|it| it.mark.is_none());
            unmarked.for_each(|write| write.mark = Some(client.outbox.mark()));
        }
    }

    /// To be called before anything is written to a client that has such writes.
    #[inline(never)]
    pub fn settle_writes(&mut self, id: ClientId) {
        let client = &mut self.clients[id];
        let Some(Unsettled { versions, writes }) = client.unsettled.as_deref_mut() else { return };
        let listed = versions.of_key.read();
        // Part of a run's replies may be leaving, so the unanswered ones count too.
        for write in writes.iter().filter(|write| write.mark.is_some()) {
            match write.hash.map(|hash| listed.get(&hash).and_then(Weak::upgrade)) {
                None => _ = versions.of_all.fetch_add(1, SeqCst),
                Some(version) => _ = version.map(|version| version.fetch_add(1, SeqCst)),
            }
        }
        drop(listed);
        writes.retain(|write| !write.mark.is_some_and(|mark| client.outbox.has_passed(mark)));
        client.unsettled.take_if(|unsettled| unsettled.writes.is_empty());
    }
}
