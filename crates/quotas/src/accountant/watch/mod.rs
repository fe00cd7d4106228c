//! Keeping the ledger of each tenant that is near a limit.
//!
//! The feed is turned on for it, a census walks over its keys once, and from then on each key that
//! the feed names is measured: at once if writes are waiting, and otherwise about every second.

mod census;
mod feeding;
mod settling;

use std::collections::{BTreeSet, HashSet};
use std::time::{Duration, Instant};

use cotenant_tenancy::TenantId;

use super::book::Charges;
use super::{Accountant, Books};
use crate::Amount;
use crate::drift::Marks;
use crate::servers::{Feed, Name, Walk};

pub(super) const ALL_TENANTS: &[u8] = b"tenant:";
const SHORTEST_WATCH: Duration = Duration::from_secs(30);

#[derive(Clone, Copy, PartialEq)]
enum Stage {
    Unfed,
    Fed,
    InCensus,
    Counted,
}

pub(super) struct Watch {
    stage: Stage,
    began_at: Instant,
    dirty: HashSet<Name>,
    dirty_bytes: usize,
    /// Changed keys of silent shards.
    deferred: Vec<Name>,
    /// Silent shards that the census or the feed has left out.
    missed: BTreeSet<usize>,
    /// Once these keys are measured, the ledger is up to date with those charges.
    batch: Option<(Vec<Name>, Charges, Marks)>,
    /// Something has happened since the batch was made.
    has_news: bool,
    is_urgent: bool,
    rests_until: Instant,
    reviewed_at: Instant,
    /// The ledger's, after the last batch.
    total: Option<Amount>,
}

impl Watch {
    fn new() -> Box<Self> {
        let now = Instant::now();
        Box::new(Self {
            stage: Stage::Unfed,
            began_at: now,
            dirty: HashSet::new(),
            dirty_bytes: 0,
            deferred: Vec::new(),
            missed: BTreeSet::new(),
            batch: None,
            has_news: false,
            is_urgent: false,
            rests_until: now,
            reviewed_at: now,
            total: None,
        })
    }

    pub fn age(&self) -> Duration {
        self.began_at.elapsed()
    }
}

#[derive(Default)]
pub(super) struct Watches {
    all: BTreeSet<TenantId>,
    /// Those with something to measure or to settle.
    due: BTreeSet<TenantId>,
    has_changed: bool,
    feed: Option<Feed>,
    refused_at: Option<Instant>,
    census: Option<Walk>,
    is_census_needed: bool,
}

impl Watches {
    pub fn is_any(&self) -> bool {
        !self.all.is_empty()
    }

    /// Whether the servers withhold the feed.
    pub fn is_refused(&self) -> bool {
        self.refused_at.is_some()
    }

    pub fn forget_closed(&mut self, books: &Books) {
        self.all.retain(|id| books.get(id).is_some_and(|book| book.watch.is_some()));
        self.due.retain(|id| self.all.contains(id));
        self.has_changed = true;
    }
}

impl Accountant {
    pub(super) fn set_watched(&mut self, id: &TenantId, is_near: bool) {
        match &self.books[id].watch {
            None if is_near => self.begin_watch(id),
            Some(watch)
                if !is_near && watch.stage == Stage::Counted && watch.age() > SHORTEST_WATCH =>
            {
                let book = self.books.get_mut(id).expect("it was just there");
                (book.watch, *book.account.ledger.lock()) = (None, None);
                self.watches.forget_closed(&self.books);
            }
            _ => {}
        }
    }

    fn begin_watch(&mut self, id: &TenantId) {
        let book = self.books.get_mut(id).expect("watched tenants have books");
        (book.watch, *book.account.ledger.lock()) = (Some(Watch::new()), None);
        self.watches.all.insert(id.clone());
        self.watches.due.remove(id);
        self.watches.has_changed = true;
    }

    /// For when changes may have been missed.
    pub(super) fn restart_watches(&mut self) {
        (self.watches.feed, self.watches.census) = (None, None);
        self.watches.all.clone().iter().for_each(|id| self.begin_watch(id));
        self.must_review = true;
    }

    /// The same on one shard.
    pub(super) fn restart_watches_on(&mut self, shard: usize) {
        for id in self.watches.all.clone() {
            if self.servers.shards_of(&self.books[&id].account).contains(&shard) {
                self.begin_watch(&id);
            }
        }
        self.watches.feed.iter_mut().for_each(|feed| feed.hang_up(shard));
        (self.watches.has_changed, self.must_review) = (true, true);
    }

    /// Makes up for what has been left out on shards that answer again.
    pub(super) fn resume_watches(&mut self) {
        for id in self.watches.all.clone() {
            let book = self.books.get_mut(&id).expect("watched tenants have books");
            let watch = book.watch.as_mut().expect("they are watched");
            watch.dirty.extend(watch.deferred.drain(..));
            if watch.missed.iter().any(|shard| self.servers.outage.of_shard(*shard).is_none()) {
                self.begin_watch(&id);
            }
        }
        self.watches.has_changed = true;
    }

    /// Whether the tenant has a complete ledger, and so will be judged by that.
    pub(super) fn schedule_if_counted(&mut self, id: &TenantId, is_urgent: bool) -> bool {
        let watch = self.books.get_mut(id).and_then(|book| book.watch.as_mut());
        let Some(watch) = watch.filter(|watch| watch.stage == Stage::Counted) else { return false };
        watch.has_news = true;
        watch.is_urgent |= is_urgent;
        self.watches.due.insert(id.clone());
        true
    }
}
