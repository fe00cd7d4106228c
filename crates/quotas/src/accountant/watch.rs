//! Keeping the ledger of each tenant that is near a limit.
//!
//! The feed is turned on for it, a census walks over its keys once, and from then on each key that
//! the feed names is measured: at once if writes are waiting, and otherwise about every second.

use std::collections::{BTreeSet, HashSet};
use std::mem;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

use cotenant_pools::Error;
use cotenant_tenancy::TenantId;

use super::book::Charges;
use super::verdict::Basis;
use super::{Accountant, Books, owner};
use crate::Amount;
use crate::drift::Marks;
use crate::ledger::Ledger;
use crate::servers::{Change, Feed, Name, Walk};

pub(super) const ALL_TENANTS: &[u8] = b"tenant:";
/// A server compares every key that is written with every prefix. Past so many tenants, it is
/// cheaper to be told of all keys.
const MOST_FED_SINGLY: usize = 16;
const KEYS_PER_STEP: usize = 512;
/// Of the names that wait to be measured. Past it, the ledger is made anew.
const MOST_DIRTY_BYTES: usize = 64 << 20;
const BYTES_PER_NAME: usize = 48;
const SHORTEST_WATCH: Duration = Duration::from_secs(30);
const LONGEST_REST: Duration = Duration::from_secs(1);
const RETRY_FEED: Duration = Duration::from_secs(30);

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

    /// Whether the tenant has a complete ledger, and so will be judged by that.
    pub(super) fn schedule_if_counted(&mut self, id: &TenantId, is_urgent: bool) -> bool {
        let watch = self.books.get_mut(id).and_then(|book| book.watch.as_mut());
        let Some(watch) = watch.filter(|watch| watch.stage == Stage::Counted) else { return false };
        watch.has_news = true;
        watch.is_urgent |= is_urgent;
        self.watches.due.insert(id.clone());
        true
    }

    pub(super) async fn catch_up_with_feed(&mut self) {
        let Some(feed) = &mut self.watches.feed else { return };
        let (mut is_flushed, mut swamped) = (false, BTreeSet::new());
        let caught_up = feed.catch_up(|change| match change {
            Change::Everything => is_flushed = true,
            Change::Key(key) => {
                let Some(book) = owner(&mut self.books, key) else { return };
                let watch = book.watch.as_mut().filter(|watch| watch.stage != Stage::Unfed);
                let Some(watch) = watch.filter(|watch| !watch.dirty.contains(key)) else { return };
                if watch.dirty_bytes > MOST_DIRTY_BYTES {
                    swamped.insert(book.account.id.clone());
                    return;
                }
                if !mem::replace(&mut watch.has_news, true) {
                    self.watches.due.insert(book.account.id.clone());
                }
                watch.dirty.insert(key.into());
                watch.dirty_bytes += key.len() + BYTES_PER_NAME;
            }
        });
        if caught_up.await.is_err() || is_flushed {
            self.restart_watches();
        }
        for id in swamped {
            self.begin_watch(&id);
            self.must_review = true;
        }
    }

    /// Has the feed cover the tenants that are watched now.
    pub(super) async fn maintain_feed(&mut self) -> Result<(), Error> {
        let is_resting = self.watches.refused_at.is_some_and(|at| at.elapsed() < RETRY_FEED);
        if !self.watches.has_changed || is_resting {
            return Ok(());
        }
        let roots = self.watches.all.iter().flat_map(|id| self.books[id].account.roots.clone());
        let is_few = self.watches.all.len() <= MOST_FED_SINGLY;
        let prefixes = if is_few { roots.collect() } else { vec![ALL_TENANTS.to_vec()] };
        if prefixes.is_empty() {
            (self.watches.feed, self.watches.census) = (None, None);
        } else if self.watches.feed.as_ref().is_none_or(|feed| feed.prefixes != prefixes) {
            let pool = self.servers.pool();
            let feed = match Feed::open(pool, &self.servers.layout, prefixes).await {
                Err(Error::Refused(error)) => {
                    tracing::warn!(
                        pool = pool.name,
                        error,
                        "CLIENT TRACKING is refused, so quotas go by sweeps alone and can be passed"
                    );
                    self.watches.refused_at = Some(Instant::now());
                    self.restart_watches();
                    return Ok(());
                }
                feed => feed?,
            };
            // The old one has been listening until the new one was.
            self.catch_up_with_feed().await;
            (self.watches.feed, self.watches.refused_at) = (Some(feed), None);
        }
        for id in &self.watches.all {
            let book = self.books.get_mut(id).expect("watched tenants have books");
            if let Some(watch) = book.watch.as_mut().filter(|watch| watch.stage == Stage::Unfed) {
                watch.stage = Stage::Fed;
                *book.account.ledger.lock() = Some(Ledger::new(Some(self.servers.layout.clone())));
                self.watches.is_census_needed = true;
            }
        }
        self.watches.has_changed = false;
        Ok(())
    }

    /// One walk counts all tenants that were waiting when it began.
    pub(super) async fn take_census(&mut self) -> Result<bool, Error> {
        if self.watches.census.is_none() && mem::take(&mut self.watches.is_census_needed) {
            self.watches.census = match &self.advance_watches(Stage::Fed, Stage::InCensus)[..] {
                [] => None,
                [only] => {
                    let account = &self.books[only].account;
                    Some(Walk::new(&account.pattern, self.servers.shards_of(account)))
                }
                _ => Some(self.walk_over_all()),
            };
        }
        // After an error the walk has passed keys that were not measured.
        let Some(mut walk) = self.watches.census.take_if(|_| self.errands.allows()) else {
            return Ok(false);
        };
        let cost = self.servers.cost;
        self.count_some(&mut walk).await.inspect_err(|_| self.restart_watches())?;
        self.errands.spend(self.servers.cost - cost);
        if walk.is_over() {
            for id in self.advance_watches(Stage::InCensus, Stage::Counted) {
                self.schedule_if_counted(&id, true);
            }
        } else {
            self.watches.census = Some(walk);
        }
        Ok(true)
    }

    /// Whether some tenant's writes wait for it.
    pub(super) fn is_census_awaited(&self) -> bool {
        self.watches.all.iter().map(|id| &self.books[id]).any(|book| {
            book.watch.as_ref().is_some_and(|watch| watch.stage == Stage::InCensus)
                && book.account.is_awaited.load(SeqCst)
        })
    }

    async fn count_some(&mut self, walk: &mut Walk) -> Result<(), Error> {
        if self.is_census_awaited() {
            walk.hurry();
        }
        let mut keys = walk.step(&mut self.servers).await?;
        keys.retain(|key| {
            let watch = owner(&mut self.books, key).and_then(|book| book.watch.as_ref());
            watch.is_some_and(|watch| watch.stage == Stage::InCensus)
        });
        for (key, size) in keys.iter().zip(self.servers.measure(&keys, true).await?) {
            owner(&mut self.books, key)
                .into_iter()
                .for_each(|it| it.note_measured(key, size.as_ref()));
        }
        Ok(())
    }

    fn advance_watches(&mut self, from: Stage, to: Stage) -> Vec<TenantId> {
        let advance = |id: &&TenantId| {
            let watch = self.books.get_mut(*id).and_then(|book| book.watch.as_mut());
            watch.filter(|watch| watch.stage == from).map(|watch| watch.stage = to).is_some()
        };
        self.watches.all.iter().filter(advance).cloned().collect()
    }

    /// A step for each tenant that has changed keys or unsettled charges.
    pub(super) async fn settle_watched(&mut self) -> Result<bool, Error> {
        let (now, mut has_worked) = (Instant::now(), false);
        for id in Vec::from_iter(self.watches.due.iter().cloned()) {
            let book = self.books.get_mut(&id).expect("watched tenants have books");
            let watch = book.watch.as_mut().expect("due tenants are watched");
            if watch.batch.is_none() && !watch.is_urgent && now < watch.rests_until {
                continue;
            }
            let (keys, ..) = watch.batch.get_or_insert_with(|| {
                (watch.has_news, watch.is_urgent, watch.dirty_bytes) = (false, false, 0);
                watch.rests_until = now;
                let keys = mem::take(&mut watch.dirty).into_iter().collect();
                (keys, book.landed, book.landed.marks(&self.rounds))
            });
            let (cost, rest) = (self.servers.cost, keys.len().saturating_sub(KEYS_PER_STEP));
            let sizes = self.servers.measure(&keys[rest..], true).await?;
            let keys = keys.split_off(rest);
            // The rest lets more writes to the same keys share one measurement.
            watch.rests_until += 30 * (self.servers.cost - cost);
            watch.rests_until = watch.rests_until.min(now + LONGEST_REST);
            keys.iter().zip(&sizes).for_each(|(key, size)| book.note_measured(key, size.as_ref()));
            if rest == 0 {
                self.finish_batch(&id);
            }
            has_worked = true;
        }
        Ok(has_worked)
    }

    fn finish_batch(&mut self, id: &TenantId) {
        let book = self.books.get_mut(id).expect("watched tenants have books");
        let watch = book.watch.as_mut().expect("due tenants are watched");
        let (_, charges, marks) = watch.batch.take().expect("the batch was just measured");
        if !watch.has_news {
            self.watches.due.remove(id);
        }
        if watch.stage != Stage::Counted {
            return;
        }
        let mut ledger = book.account.ledger.lock();
        let Some(entries) = ledger.as_mut() else { return };
        let keys = entries.count().total().keys;
        // A review takes a few nanoseconds a key.
        let pause = match entries.may_have_expired(watch.age()) {
            true => Duration::from_nanos(100 * keys).min(LONGEST_REST),
            false => LONGEST_REST + Duration::from_micros(10 * keys),
        };
        if watch.reviewed_at.elapsed() >= pause {
            entries.review(watch.age());
            watch.reviewed_at = Instant::now();
        }
        // The ledger counts keys under the shards that had them when it began.
        let is_outdated = watch.age() > SHORTEST_WATCH
            && entries.layout.as_ref().is_some_and(|it| *it != self.servers.layout);
        let total = entries.count().total();
        let growth = total - watch.total.replace(total).unwrap_or(total);
        (book.count, book.since) = (Some(entries.count().clone()), marks);
        drop(ledger);

        book.learn(charges, growth);
        self.judge(id, Basis::Exact(charges));
        if is_outdated && self.watches.all.contains(id) {
            self.begin_watch(id);
            self.must_review = true;
        }
    }
}
