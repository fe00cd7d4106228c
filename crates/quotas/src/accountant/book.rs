//! What the accountant knows of one tenant.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use super::round::Rounds;
use super::watch::Watch;
use crate::amount::{Count, Nature};
use crate::drift::Marks;
use crate::servers::{Evictor, Measured, Surplus};
use crate::{Account, Amount};

/// Running totals of an account's charges.
#[derive(Clone, Copy, Default)]
pub(super) struct Charges {
    pub here: Amount,
    pub guesses_here: u64,
    elsewhere: Amount,
    guesses_elsewhere: u64,
}

impl Charges {
    pub fn of(account: &Account) -> Self {
        let mut snapshots = account.snapshots.lock();
        *snapshots += 1;
        Self {
            here: account.spent.get(),
            guesses_here: account.guesses.load(SeqCst),
            elsewhere: account.spent_elsewhere.get(),
            guesses_elsewhere: account.guesses_elsewhere.load(SeqCst),
        }
    }

    pub fn all(self) -> Amount {
        self.here + self.elsewhere
    }

    pub fn marks(self, rounds: &Rounds) -> Marks {
        Marks {
            charged: self.all(),
            guesses: self.guesses_here + self.guesses_elsewhere,
            all_charged: rounds.all_charged,
            risen: rounds.odometer.risen,
            masked: rounds.odometer.masked,
        }
    }
}

pub(super) struct Book {
    pub account: Arc<Account>,
    /// Of commands that have run.
    pub landed: Charges,
    /// The last count, and the totals from just before it began.
    pub count: Option<Count>,
    pub since: Marks,
    /// The same for the sweep that is under way.
    pub sweeping: Option<(Count, Marks)>,
    pub watch: Option<Box<Watch>>,
    pub evictor: Option<Box<Evictor>>,
    pub surplus: Surplus,
    /// By shard: which spell of pressure, and what the tenant held there at its start.
    pub before_pressure: Vec<(u64, u64)>,
    settled_guesses: u64,
    last_growth: Amount,
}

impl Book {
    pub fn new(account: Arc<Account>, rounds: &Rounds) -> Self {
        *account.ledger.lock() = None;
        let mut landed = Charges::of(&account);
        landed.here = account.settled.get();
        Self {
            account,
            landed,
            count: None,
            since: landed.marks(rounds),
            sweeping: None,
            watch: None,
            evictor: None,
            surplus: Surplus::default(),
            before_pressure: Vec::new(),
            settled_guesses: 0,
            last_growth: Amount::NONE,
        }
    }

    /// Prices its scripts by what it has grown since its last settlement, or the one before: a
    /// call's effect can be seen a round before the call itself is.
    pub fn learn(&mut self, charges: Charges, growth: Amount) {
        let recent = growth + std::mem::replace(&mut self.last_growth, growth);
        // A batch that began during the census can end after later charges were settled.
        let calls = charges.guesses_here.saturating_sub(self.settled_guesses);
        self.settled_guesses += calls;
        if calls > 0 {
            let each = recent.map(|all| (all + all / 2) / calls);
            self.account.guess.set(self.account.guess.get().zip(each, |old, new| new.max(old / 2)));
        }
    }

    /// On the shards that the count has `missed`, the tenant keeps what it was last seen to hold.
    pub fn note_count(&mut self, mut count: Count, marks: Marks, missed: &BTreeSet<usize>) {
        match &self.count {
            _ if missed.is_empty() => self.since = marks,
            Some(before) => missed.iter().for_each(|shard| count.carry_over(before, *shard)),
            None => {}
        }
        self.count = Some(count);
    }

    pub fn note_measured(&mut self, key: &[u8], size: Option<&Measured>) {
        let (Some(watch), Some(ledger)) = (&self.watch, &mut *self.account.ledger.lock()) else {
            return;
        };
        match size {
            Some(size) => ledger.set(key, size.bytes, size.ttl.map(|ttl| watch.age() + ttl)),
            None => ledger.remove(key),
        }
    }

    pub fn note_deleted(&mut self, shard: usize, key: &[u8], size: &Measured) {
        self.note_measured(key, None);
        if let Some(count) = &mut self.count {
            count.remove(shard, size.bytes, Nature::of(key, size.ttl.is_some()));
        }
    }
}
