//! The keys of one tenant that one worker reads often, and the distinct reads of each.

use std::cell::{Cell, RefCell};
use std::collections::HashSet;
use std::rc::Rc;
use std::time::Instant;

use cotenant_commands::{Command, CostClass, Flags, glob};
use cotenant_resp::{Protocol, Request};
use foldhash::HashMap;

use super::cache::{Shelf, Watched};
use super::sharing::Sharing;
use super::window::{Load, Window};
use crate::client::Session;
use crate::tenant::LocalTenant;

const MOST_KEYS: usize = 1024;
const MOST_READS: usize = 4096;
const LONGEST_REQUEST: usize = 2048;
/// After so many reads that nobody joined, a key is left on the fast path for some ticks.
const MOST_LONELY: u32 = 64;
const RESTING_TICKS: u8 = 3;
/// A key that may be cached stays for so many ticks without a read.
const PATIENCE_TICKS: u8 = 10;

type ByBytes<T> = RefCell<HashMap<Box<[u8]>, T>>;

#[derive(Default)]
pub struct HotKeys {
    /// By the tenant's name, in whatever database.
    keys: ByBytes<Rc<Key>>,
    reads: Cell<usize>,
    is_any: Cell<bool>,
    any_breaks_runs: Cell<bool>,
}

#[derive(Default)]
pub(super) struct Key {
    /// Set if its reads may be cached.
    pub watched: Option<Rc<Watched>>,
    /// Whether serving it apart is worth cutting a run of the fast path in two.
    breaks_runs: Cell<bool>,
    lonely: Cell<u32>,
    resting_ticks: Cell<u8>,
    unread_ticks: Cell<u8>,
    /// By the request's bytes.
    reads: ByBytes<Vec<Rc<Read>>>,
}

/// Requests that get the same reply if they run at the same moment.
pub(super) struct Read {
    /// The stored number of the database.
    pub audience: (u8, Protocol),
    is_used: Cell<bool>,
    /// Of its latest reply. 0 before the first.
    pub reply_bytes: Cell<usize>,
    pub sharing: Sharing,
    pub shelf: Shelf,
}

impl HotKeys {
    #[inline]
    pub fn is_any(&self) -> bool {
        self.is_any.get()
    }

    #[inline]
    pub fn any_breaks_runs(&self) -> bool {
        self.any_breaks_runs.get()
    }

    #[inline(never)]
    pub fn breaks_run(&self, command: &Command, request: Request) -> bool {
        self.key(command, request).is_some_and(|key| key.breaks_runs.get())
    }

    pub fn has(&self, key: &[u8]) -> bool {
        self.keys.borrow().contains_key(key)
    }

    pub fn forget(&self) {
        self.keys.take();
        self.any_breaks_runs.set(false);
    }

    #[inline]
    fn key(&self, command: &Command, request: Request) -> Option<Rc<Key>> {
        let name = request.get(1).filter(|_| command.flags.has(Flags::REPEATABLE))?;
        let is_served = |key: &&Rc<Key>| key.resting_ticks.get() == 0;
        self.keys.borrow().get(name).filter(is_served).cloned()
    }
}

impl Key {
    /// For a read that has been answered, with how many requests shared it.
    pub fn note_readers(&self, readers: u32) {
        let lonely = (self.lonely.get() + 1).saturating_sub(4 * (readers - 1));
        let is_no_use = lonely >= MOST_LONELY;
        self.lonely.set(if is_no_use { 0 } else { lonely });
        if is_no_use && self.watched.is_none() {
            self.resting_ticks.set(RESTING_TICKS);
        }
    }
}

impl LocalTenant {
    /// `None` unless this is a read of a hot key.
    pub(super) fn hot_read(
        &self,
        session: &Session,
        command: &Command,
        request: Request,
    ) -> Option<(Rc<Key>, Rc<Read>)> {
        let hot = &self.hot.keys;
        let key = hot.key(command, request).filter(|_| request.bytes().len() <= LONGEST_REQUEST)?;
        let (splits, prefix) = (self.splits.current(), self.prefix(session.database));
        if splits.is_some_and(|keys| keys.concern(command, request, prefix)) {
            return None;
        }
        key.unread_ticks.set(0);
        let audience = (self.databases().physical(session.database), session.protocol);
        let mut reads = key.reads.borrow_mut();
        let alike = reads.get(request.bytes());
        let read = match alike.and_then(|all| all.iter().find(|read| read.audience == audience)) {
            Some(read) => read.clone(),
            None if hot.reads.get() >= MOST_READS => return None,
            None => {
                let (is_used, reply_bytes, sharing, shelf) = Default::default();
                let read = Rc::new(Read { audience, is_used, reply_bytes, sharing, shelf });
                reads.entry(request.bytes().into()).or_default().push(read.clone());
                hot.reads.update(|count| count + 1);
                read
            }
        };
        drop(reads);
        read.is_used.set(true);
        Some((key, read))
    }

    /// Whether this is a read that the near cache wants the primary's reply to.
    pub fn is_for_cache(&self, session: &Session, command: &Command, request: Request) -> bool {
        self.hot_read(session, command, request).is_some_and(|(key, _)| key.watched.is_some())
    }

    /// For a sampled read, with the key's load and the tenant's samples and requests so far.
    pub(super) fn consider_hot(
        &self,
        name: &[u8],
        command: &Command,
        load: Load,
        (samples, requests): (u32, u64),
    ) {
        let (hot, prepared) = (&self.hot.keys, self.policy.borrow());
        let (policy, keys) = (&prepared.rules.policy, &mut *hot.keys.borrow_mut());
        let percent = load.reads * 100 / requests;
        if load.read_samples >= 2 && keys.len() < MOST_KEYS && !keys.contains_key(name) {
            let is_cached = glob::matches_any(&policy.near_cache.patterns, name);
            let has_use = !policy.never_coalesces || policy.replica_reads.is_some();
            if is_cached || (has_use && load.read_samples >= 4 && percent >= 1) {
                let watched = is_cached.then(|| Watched::new(&self.heat.versions, name));
                keys.insert(name.into(), Rc::new(Key { watched, ..Key::default() }));
                hot.is_any.set(true);
            }
        }
        if let Some(key) = keys.get(name).filter(|key| samples >= 8 || key.watched.is_some()) {
            let is_dear =
                command.cost.class != CostClass::STEADY || load.bytes > load.requests << 10;
            let breaks_runs = key.watched.is_some() || percent >= if is_dear { 2 } else { 20 };
            key.breaks_runs.set(breaks_runs);
            hot.any_breaks_runs.update(|any| any || breaks_runs);
        }
    }

    pub(super) fn review_hot_keys(&self, window: &Window, now: Instant) {
        let (hot, mut count) = (&self.hot.keys, 0);
        if !hot.is_any() {
            return;
        }
        let sampled = window.keys.iter().filter(|(_, load)| load.read_samples >= 2);
        let sampled: HashSet<_> = sampled.map(|(name, _)| &name.key).collect();
        let keys = &mut *hot.keys.borrow_mut();
        keys.retain(|name, key| {
            key.resting_ticks.update(|ticks| ticks.saturating_sub(1));
            key.unread_ticks.update(|ticks| ticks.saturating_add(1));
            key.reads.borrow_mut().retain(|_, alike| {
                alike.retain(|read| read.shelf.keeps(key, now) | read.is_used.take());
                count += alike.len();
                !alike.is_empty()
            });
            let is_awaited = key.watched.is_some() && key.unread_ticks.get() < PATIENCE_TICKS;
            is_awaited || sampled.contains(name)
        });
        let is_served = |key: &&Rc<Key>| key.resting_ticks.get() == 0;
        hot.any_breaks_runs.set(keys.values().filter(is_served).any(|key| key.breaks_runs.get()));
        hot.is_any.set(!keys.is_empty());
        hot.reads.set(count);
        self.heat.versions.tidy();
    }
}
