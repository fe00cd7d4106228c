//! The task that keeps one pool's accounts.
//!
//! It does one small step of each kind of work in turn, so that none holds up the others and
//! measurements of a key are applied in the order in which they were made.

mod book;
mod round;
mod shards;
mod sweep;
mod verdict;
mod watch;

use std::collections::{BTreeSet, HashMap};
use std::mem;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::time::{Duration, Instant};

use cotenant_pools::{Error, Fleet, Pool};
use cotenant_tenancy::TenantId;
use tokio::time::{sleep, timeout};

use crate::desk::Desk;
use crate::pace::Pace;
use crate::servers::Servers;
use crate::{Account, Amount, Workers};
use book::Book;
use round::Rounds;
use sweep::Sweeps;
use watch::Watches;

const TICK: Duration = Duration::from_millis(100);
const RETRY: Duration = Duration::from_millis(250);
const BETWEEN_WARNINGS: Duration = Duration::from_secs(60);
/// The server time for walks that a tenant may be waiting for: a part, and a burst.
const ERRAND_SHARE: f64 = 0.55;
const ERRAND_BURST: Duration = Duration::from_secs(6);

/// By tenant.
type Books = HashMap<TenantId, Book>;

pub(crate) struct Accountant {
    desk: Arc<Desk>,
    fleet: Arc<Fleet>,
    workers: Arc<dyn Workers>,
    servers: Servers,
    books: Books,
    /// The sum of the tenants' weights, and the greatest.
    weights: (u64, u64),
    /// Every account is to be judged in the next round.
    must_review: bool,
    must_wake: bool,
    rounds: Rounds,
    sweeps: Sweeps,
    watches: Watches,
    evicting: BTreeSet<TenantId>,
    errands: Pace,
}

impl Accountant {
    pub async fn run(
        pool: Arc<Pool>,
        desk: Arc<Desk>,
        fleet: Arc<Fleet>,
        workers: Arc<dyn Workers>,
    ) {
        let layout = loop {
            match pool.layout().await {
                Ok(layout) => break layout,
                Err(_) => desk.is_blind.store(true, SeqCst),
            }
            workers.wake();
        };
        let accountant = Self {
            desk,
            fleet,
            workers,
            servers: Servers::new(&pool, layout),
            books: Books::new(),
            weights: (1, 1),
            must_review: true,
            must_wake: false,
            rounds: Rounds::default(),
            sweeps: Sweeps::default(),
            watches: Watches::default(),
            evicting: BTreeSet::new(),
            errands: Pace::new(ERRAND_BURST),
        };
        accountant.work().await;
    }

    async fn work(mut self) {
        let mut warned_at: Option<Instant> = None;
        loop {
            let outcome = self.step().await;
            if outcome.is_err() && self.servers.is_shard_to_blame().await {
                self.must_review = true;
                continue;
            }
            self.desk.is_blind.store(outcome.is_err(), SeqCst);
            if mem::take(&mut self.must_wake) || outcome.is_err() {
                self.workers.wake();
            }
            let pool = &self.servers.pool().name;
            match outcome {
                Err(error) => {
                    if warned_at.is_none_or(|at| at.elapsed() >= BETWEEN_WARNINGS) {
                        warned_at = Some(Instant::now());
                        tracing::warn!(pool, %error, "memory cannot be measured, so writes go unchecked");
                    }
                    self.must_review = true;
                    sleep(RETRY).await;
                }
                Ok(true) => tokio::task::yield_now().await,
                Ok(false) => _ = timeout(TICK, self.desk.bell.notified()).await,
            }
        }
    }

    /// Whether there may be more to do at once.
    async fn step(&mut self) -> Result<bool, Error> {
        // Under one lock, so that no newcomer is taken up ahead of an earlier roster.
        let (roster, newcomers) = {
            let mut roster = self.desk.roster.lock();
            (roster.take(), mem::take(&mut *self.desk.newcomers.lock()))
        };
        if let Some(accounts) = roster {
            self.open_books(accounts);
        }
        newcomers.into_iter().for_each(|account| self.open_book(account));
        self.follow_shards();
        let mut has_worked = self.hold_round_if_due().await?;
        has_worked |= self.settle_watched().await?;
        self.maintain_feed().await?;
        has_worked |= self.take_census().await?;
        has_worked |= self.evict().await?;
        if mem::take(&mut self.must_wake) {
            self.workers.wake();
        }
        if has_worked && self.is_census_awaited() {
            return Ok(true);
        }
        Ok(self.sweep().await? || has_worked)
    }

    fn open_books(&mut self, accounts: Vec<Arc<Account>>) {
        let mut before = mem::take(&mut self.books);
        for account in accounts {
            let kept = before.remove(&account.id).filter(|it| Arc::ptr_eq(&it.account, &account));
            let book = kept.unwrap_or_else(|| Book::new(account, &self.rounds));
            self.books.insert(book.account.id.clone(), book);
        }
        let weights = || self.books.values().map(|book| u64::from(book.account.limits().weight));
        self.weights = (weights().sum(), weights().max().unwrap_or(1));
        self.evicting.retain(|id| self.books.contains_key(id));
        self.watches.forget_closed(&self.books);
        self.sweeps.is_needed = true;
        self.must_review = true;
    }

    fn open_book(&mut self, account: Arc<Account>) {
        let weight = |account: &Account| u64::from(account.limits().weight);
        let book = Book::new(account.clone(), &self.rounds);
        self.weights = (self.weights.0 + weight(&account), self.weights.1.max(weight(&account)));
        if let Some(old) = self.books.insert(account.id.clone(), book) {
            self.weights.0 = self.weights.0.saturating_sub(weight(&old.account)).max(1);
            self.watches.forget_closed(&self.books);
        }
        self.sweeps.is_needed = true;
        account.is_urgent.store(false, SeqCst);
        account.urge();
    }

    /// A step for each tenant that has something to free.
    async fn evict(&mut self) -> Result<bool, Error> {
        // Until a server has freed what was deleted, it looks as full as before.
        let is_freeing = self.servers.readings.iter().any(|reading| reading.is_freeing);
        let mut has_worked = false;
        for id in Vec::from_iter(self.evicting.iter().cloned()) {
            let book = self.books.get_mut(&id).expect("evicting tenants have books");
            let goes_by_info = book.surplus.shard.is_some() || self.servers.is_exclusive();
            let is_cut_off = self.servers.outage.cuts_off(&book.account).is_some();
            if !self.errands.allows() || (goes_by_info && is_freeing) || is_cut_off {
                continue;
            }
            let evictor = book.evictor.get_or_insert_default();
            if evictor.waits_for_parts(&mut self.servers, &book.account, &mut book.surplus).await? {
                continue;
            }
            if book.surplus.amount != Amount::NONE {
                let (cost, account) = (self.servers.cost, &book.account);
                let victims = evictor.step(&mut self.servers, account, &mut book.surplus).await?;
                account.evicted_keys.fetch_add(victims.len() as u64, Relaxed);
                if victims.is_empty() {
                    self.errands.spend(self.servers.cost - cost);
                }
                let is_stuck = evictor.has_nothing();
                for (key, size) in &victims {
                    book.note_deleted(self.servers.shard_of(key), key, size);
                }
                has_worked = true;
                if victims.is_empty() && !is_stuck {
                    continue;
                }
            }
            // The next verdict says whether to go on.
            self.evicting.remove(&id);
            book.account.is_urgent.store(false, SeqCst);
            book.account.urge();
        }
        Ok(has_worked)
    }
}

/// The book of the tenant that a stored key belongs to.
fn owner<'a>(books: &'a mut Books, key: &[u8]) -> Option<&'a mut Book> {
    let rest = key.strip_prefix(b"tenant:")?;
    let rest = rest.strip_prefix(b"{").unwrap_or(rest);
    let id = rest.split(|byte| matches!(byte, b':' | b'@' | b'}')).next()?;
    books.get_mut(str::from_utf8(id).ok()?).filter(|book| book.account.owns(key))
}
