//! From what a tenant holds, or may hold, to its credit and whether it is full.

use std::sync::atomic::Ordering::SeqCst;

use cotenant_tenancy::TenantId;
use cotenant_tenancy::config::WhenFull;

use super::Accountant;
use super::book::{Book, Charges};
use crate::amount::Count;
use crate::margin::{Margin, Stake};
use crate::servers::Surplus;
use crate::{Amount, Cause, Fullness};

/// On a pool of more keys, a first count takes too long for writes to wait for it.
const QUICKLY_COUNTED_KEYS: u64 = 500_000;

#[derive(Clone, Copy)]
pub(super) enum Basis {
    /// The count is up to date with these charges.
    Exact(Charges),
    /// The count is older. The tenant has written since the last round, or has not.
    Active,
    Idle,
}

impl Accountant {
    pub(super) fn judge(&mut self, id: &TenantId, basis: Basis) {
        if self.servers.outage.cuts_off(&self.books[id].account).is_some() {
            return;
        }
        self.note_pressure(id);
        let book = &self.books[id];
        let (account, limits) = (book.account.clone(), book.account.limits());
        let held = book.count.as_ref().map(|count| self.costs(book, count));
        let (charges, is_exact) = match basis {
            Basis::Exact(charges) => (charges, true),
            // The sweeps are then all that there is to go by.
            _ => (book.landed, self.watches.is_refused()),
        };
        let growth = if is_exact { Amount::NONE } else { self.growth_bound(book) };
        let largest = book.count.as_ref().map_or(0, |count| count.largest) + growth.bytes;
        let counted = held.as_deref().unwrap_or_default();
        let margins = self.margins(book, counted, growth, largest);

        let is_any_near = |held: &[Amount], growth, largest| {
            self.margins(book, held, growth, largest).iter().any(|margin| margin.is_near)
        };
        let is_near = match basis {
            // It takes a good deal less to end a watch, since starting one takes a walk.
            Basis::Exact(_) => is_any_near(
                counted,
                counted.iter().copied().sum::<Amount>().map(|n| n / 3),
                largest,
            ),
            Basis::Idle if !account.is_awaited.load(SeqCst) => {
                held.is_some() && is_any_near(counted, Amount::NONE, largest - growth.bytes)
            }
            _ => {
                margins.iter().any(|margin| margin.is_near || margin.left <= 0)
                    || self.projection(book).is_some_and(|held| is_any_near(&held, growth, 0))
            }
        };

        let only_expiring = limits.when_full == WhenFull::EvictVolatile;
        let has_expiring = |count: &Count| count.shards.iter().any(|shard| shard.expiring > 0);
        let can_evict = limits.when_full != WhenFull::Reject
            && !book.evictor.as_ref().is_some_and(|evictor| evictor.has_nothing())
            && (!only_expiring || book.count.as_ref().is_some_and(has_expiring));
        if let Some(held) = &held {
            *account.used.lock() = Some(held.iter().copied().sum());
        }
        let spare = self.spare(book);
        let Some(held_limits) = account.hold_limits(limits) else {
            self.must_review = true;
            return;
        };
        let mut credit = Amount::UNLIMITED;
        for (of_keys, full) in [(false, &account.bytes_full), (true, &account.keys_full)] {
            let margins = margins.iter().filter(|margin| (margin.cause == Cause::Keys) == of_keys);
            let credit = if of_keys { &mut credit.keys } else { &mut credit.bytes };
            *credit = margins.clone().map(Margin::credit).min().unwrap_or(u64::MAX);
            let reached = margins.filter(|margin| margin.left <= 0).min_by_key(|it| it.left);
            // A bound can lift a verdict, but cannot give one.
            if is_exact || reached.is_none() {
                let verdict =
                    |it: &Margin| Fullness { cause: it.cause, is_overdrawn: it.is_overdrawn() };
                full.set(reached.filter(|_| !can_evict).map(verdict));
            }
        }
        account.largest_key.store(largest, SeqCst);
        account.spare.store(spare, SeqCst);
        account.credit.set(credit);
        drop(held_limits);
        account.settled.set(charges.here);
        if (credit.bytes > 0 && credit.keys > 0) || account.fullness().is_some() {
            self.must_wake |= account.is_awaited.swap(false, SeqCst);
        }

        let book = self.books.get_mut(id).expect("it was there a moment ago");
        book.surplus = Surplus { only_expiring, ..Surplus::default() };
        if is_exact && can_evict {
            margins.iter().for_each(|margin| book.surplus.include(margin));
        }
        if book.surplus.amount != Amount::NONE {
            self.evicting.insert(id.clone());
        } else {
            self.evicting.remove(id);
            book.evictor.take_if(|_| !is_near);
        }
        if !self.servers.is_exclusive() {
            let needs_census = held.is_none() && account.is_count_wanted.load(SeqCst);
            self.set_watched(id, is_near || needs_census);
        }
    }

    /// What a count adds to `used_memory`, by shard.
    fn costs(&self, book: &Book, count: &Count) -> Vec<Amount> {
        let readings = self.servers.readings.iter().cycle();
        let costs = count.shards.iter().zip(readings);
        costs.map(|(holding, reading)| reading.cost_of(*holding, book.account.layout)).collect()
    }

    fn growth_bound(&self, book: &Book) -> Amount {
        let level = self.rounds.level;
        if book.count.is_none() && level.keys <= QUICKLY_COUNTED_KEYS {
            return level;
        }
        book.landed.marks(&self.rounds).growth_since(book.since).zip(level, u64::min)
    }

    /// What a tenant that has never been counted holds, by the part of the pool swept so far.
    fn projection(&self, book: &Book) -> Option<Vec<Amount>> {
        let (so_far, _) = book.sweeping.as_ref().filter(|_| book.count.is_none())?;
        let times = self.rounds.level.keys / self.sweeps.visited().max(1);
        let scaled = |held: Amount| held.map(|part| part.saturating_mul(times));
        Some(self.costs(book, so_far).into_iter().map(scaled).collect())
    }

    /// To each of its limits, if it has grown by so much on top of what it `held` on each shard.
    fn margins(
        &self,
        book: &Book,
        held: &[Amount],
        growth: Amount,
        largest_key: u64,
    ) -> Vec<Margin> {
        let (limits, all) = (book.account.limits(), held.iter().copied().sum::<Amount>() + growth);
        let mut margins = Vec::new();
        let bytes = limits.bytes.map(|it| it.saturating_add(book.account.leeway.load(SeqCst)));
        margins.extend(bytes.map(|limit| Margin::of_quota(Cause::Memory, limit, all.bytes)));
        margins.extend(limits.keys.map(|limit| Margin::of_quota(Cause::Keys, limit, all.keys)));
        for (shard, capacity) in self.servers.capacities_for(&book.account) {
            let held = held.get(shard).map_or(0, |held| held.bytes) + growth.bytes;
            let before = book.before_pressure.get(shard).filter(|_| capacity.is_under_pressure());
            let stake = Stake {
                held,
                grown: before.map_or(0, |(_, before)| held.saturating_sub(*before)),
                largest_key,
                share: f64::from(limits.weight) / self.weights.0 as f64,
                relative_weight: f64::from(limits.weight) / self.weights.1 as f64,
            };
            margins.push(capacity.margin(shard, stake));
        }
        margins
    }

    fn spare(&self, book: &Book) -> u64 {
        let capacities = self.servers.capacities_for(&book.account);
        capacities.map(|(_, capacity)| capacity.spare()).min().unwrap_or(u64::MAX)
    }

    /// Notes what it holds on each shard whose pressure has come or gone.
    fn note_pressure(&mut self, id: &TenantId) {
        let (book, spells) = (&self.books[id], &self.rounds.spells);
        let Some(count) = book.count.as_ref().filter(|_| spells.iter().any(|it| it % 2 == 1))
        else {
            return;
        };
        let held = self.costs(book, count);
        let before = &mut self.books.get_mut(id).expect("it was just there").before_pressure;
        before.resize(spells.len(), (0, 0));
        for (shard, (before, spell)) in before.iter_mut().zip(spells).enumerate() {
            if before.0 != *spell {
                *before = (*spell, held.get(shard).map_or(0, |held| held.bytes));
            }
        }
    }
}
