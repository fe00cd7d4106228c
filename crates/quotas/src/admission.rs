//! Whether a write may go now, must wait for a measurement, or is refused.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::time::{Duration, Instant};

use cotenant_commands::{Command, Growth};
use cotenant_resp::Request;

use crate::charge::{FREEING, sized};
use crate::outage::Silence;
use crate::{Account, Amount, Cause, Charge, Fullness};

/// The least that a script is taken to add, and what it is until a call has been measured.
const LEAST_GUESS: Amount = Amount { bytes: 16 << 10, keys: 1 };
const FIRST_GUESS: Amount = Amount { bytes: 2 << 20, keys: 1024 };
/// How many scripts and strings a worker remembers for a tenant, and for how long.
const REMEMBERED: usize = 256;
const MEMORY_SPAN: Duration = Duration::from_secs(2);
/// How long one measurement serves for refusals.
const FRESH: Duration = Duration::from_millis(200);

pub enum Denial {
    /// The workers are woken when there is news.
    Wait,
    Full(Cause),
}

/// What one run of plain commands may add.
pub struct Credit {
    room: Amount,
    taken: Amount,
    is_limited: bool,
}

impl Credit {
    /// Whether the request can be part of the run. If not, `Teller::admit` decides.
    #[inline(always)]
    pub fn take(&mut self, command: &Command, request: Request) -> bool {
        let taken = match command.growth {
            Growth::None => return true,
            Growth::Sized { extra, quarters } => self.taken + sized(request, extra, quarters),
            Growth::Creeps => self.taken + sized(request, 0, 5),
            Growth::Frees => {
                self.taken += FREEING;
                return true;
            }
            _ if self.is_limited => return false,
            _ => self.taken + LEAST_GUESS,
        };
        let fits = taken.fits(self.room);
        if fits {
            self.taken = taken;
        }
        fits
    }
}

/// One worker's dealings with an account.
#[derive(Default)]
pub struct Teller {
    /// For a script, the charges that must be settled for a call to have been measured. For a
    /// string, the length that has been paid for.
    remembered: RefCell<HashMap<u64, u64>>,
    forgets_at: Cell<Option<Instant>>,
    /// The charges that must be settled before a refusal: they may be deletes that made room.
    refuses_after: Cell<Option<u64>>,
    verdict_lasts_until: Cell<Option<Instant>>,
    /// What the last admitted request was charged, and after how many snapshots.
    last: Cell<(Amount, u64)>,
    fullness: Cell<Option<Fullness>>,
}

impl Account {
    /// For one of so many workers, which may all be taking theirs at this moment.
    #[inline]
    pub fn credit_for_run(&self, workers: usize) -> Credit {
        let is_limited = self.is_limited();
        let part = |all: u64| all >> workers.next_power_of_two().trailing_zeros();
        let room = match is_limited {
            false => Amount::UNLIMITED,
            // Only `Teller::admit` looks at which shard a write goes to.
            true if self.has_silent_shard() => Amount::NONE,
            true => self.room().map(part),
        };
        Credit { room, taken: Amount::NONE, is_limited }
    }

    /// To be called in the turn in which the run was put on its link.
    #[inline]
    pub fn charge_run(self: &Arc<Self>, credit: &Credit) {
        if credit.taken.bytes > 0 {
            let spent = self.spent.add(credit.taken) + credit.taken;
            self.note_spent(spent, credit.is_limited);
        }
    }

    /// More credit is asked for when half is gone, so that it comes before anyone has to wait.
    #[inline]
    fn note_spent(self: &Arc<Self>, spent: Amount, is_limited: bool) {
        if is_limited && !self.is_urgent.load(SeqCst) {
            let half = self.credit().map(|all| if all == 0 { u64::MAX } else { all / 2 });
            if !(spent - self.settled.get()).fits(half) {
                return self.urge();
            }
        }
        self.activate();
    }

    /// Credit is renewed before charges are settled, so it is read after them.
    #[inline]
    fn room(&self) -> Amount {
        let settled = self.settled.get();
        self.credit() - (self.spent.get() - settled)
    }

    #[inline]
    fn has_silent_shard(&self) -> bool {
        self.desk.get().and_then(|desk| desk.with_outage(|it| it.concerns(self))) == Some(true)
    }

    /// Why a write of these keys cannot be measured, if it cannot.
    fn silence(&self, keys: impl Fn() -> Vec<Vec<u8>>) -> Option<Silence> {
        match self.desk.get()? {
            desk if desk.is_blind.load(SeqCst) => Some(Silence::Lost),
            _ if !self.has_silent_shard() => None,
            desk => desk.with_outage(|outage| outage.of_write(self, &keys()))?,
        }
    }

    fn wait(self: &Arc<Self>) -> Denial {
        if !self.is_awaited.swap(true, SeqCst) {
            self.is_urgent.store(false, SeqCst);
            self.urge();
        }
        Denial::Wait
    }

    /// The sizes of these keys, of those that are known to exist.
    fn sizes(&self, keys: &[Vec<u8>]) -> Vec<u64> {
        let ledger = self.ledger.lock();
        keys.iter().filter_map(|key| ledger.as_ref()?.size_of(key)).collect()
    }
}

impl Teller {
    /// The limit that the scripts in the last admitted request must respect.
    pub fn fullness(&self) -> Option<Fullness> {
        self.fullness.get()
    }

    /// Refuses what `admit` would, and charges nothing. `keys` gives the request's stored keys.
    pub fn check(
        &self,
        account: &Arc<Account>,
        charge: &Charge,
        keys: impl Fn() -> Vec<Vec<u8>>,
        now: Instant,
    ) -> Result<Option<Fullness>, Denial> {
        if charge.only_frees() {
            return Ok(None);
        }
        // One command may pass the tenant's own limit, but not a shared server's.
        let (spare, largest) = (account.spare.load(Relaxed), account.largest_key.load(Relaxed));
        if charge.least_bytes.saturating_sub(largest) > spare
            || (charge.copies > 0 && largest > spare)
                && account.sizes(&keys()).iter().any(|size| *size > spare)
        {
            return Err(Denial::Full(Cause::Pool));
        }
        // Before the verdict, which is then at least as new.
        let settled = account.settled.get().bytes;
        let keys_full = account.keys_full.get().filter(|full| {
            (full.is_overdrawn && !charge.unknowns.is_empty()) || may_add_a_key(account, &keys())
        });
        let Some(full) = account.bytes_full.get().or(keys_full) else {
            self.refuses_after.set(None);
            return Ok(None);
        };
        // Keys expire, and other gateways delete, without a charge here.
        let is_stale = self.refuses_after.get().is_none()
            && self.verdict_lasts_until.get().is_none_or(|until| until <= now);
        if account.has_flushed.swap(false, SeqCst) || is_stale {
            account.spent.add(FREEING);
            self.refuses_after.set(None);
        }
        let spent = account.spent.get().bytes;
        let due = self.refuses_after.take().map_or(spent, |due| due.min(spent));
        // Without a new measurement the last one stands: this tenant is known to be pushing.
        if settled < due && account.silence(&keys) != Some(Silence::Lost) {
            self.refuses_after.set(Some(due));
            self.verdict_lasts_until.set(None);
            return Err(account.wait());
        }
        self.verdict_lasts_until.update(|until| until.or(Some(now + FRESH)));
        if charge.grows || charge.creeps && account.is_swamped() {
            return Err(Denial::Full(full.cause));
        }
        match keys_full.filter(|_| charge.moves_member) {
            Some(full) => Err(Denial::Full(full.cause)),
            None => Ok(Some(full)),
        }
    }

    /// Charges the request, which `conclude` must follow. With any credit left, one of any size goes.
    pub fn admit(
        &self,
        account: &Arc<Account>,
        charge: &Charge,
        keys: impl Fn() -> Vec<Vec<u8>>,
        now: Instant,
    ) -> Result<(), Denial> {
        let fullness = self.check(account, charge, &keys, now)?;
        let is_limited = account.is_limited();
        let is_checked = match is_limited.then(|| account.silence(&keys)) {
            Some(Some(Silence::Late)) if !charge.only_frees() => return Err(Denial::Wait),
            silence => silence == Some(None),
        };
        if self.forgets_at.get().is_none_or(|at| at <= now) {
            self.remembered.take();
            self.forgets_at.set(Some(now + MEMORY_SPAN));
        }
        let snapshots = account.snapshots.lock();
        let mut amount = self.price(account, charge, is_checked);
        if is_checked && fullness.is_none() && !charge.only_frees() {
            let room = account.room();
            if room.bytes == 0 || (room.keys == 0 && may_add_a_key(account, &keys())) {
                return Err(account.wait());
            }
            amount.keys = if room.keys == 0 { 0 } else { amount.keys };
        }
        let spent = account.spent.add(amount) + amount;
        account.guesses.fetch_add(charge.unknowns.len() as u64, SeqCst);
        self.last.set((amount, *snapshots));
        drop(snapshots);
        if charge.flushes {
            account.has_flushed.store(true, SeqCst);
        }
        self.fullness.set(fullness);
        account.note_spent(spent, is_limited);
        Ok(())
    }

    /// A request that did not start gets its charge back, unless that is being settled.
    pub fn conclude(&self, account: &Account, charge: &Charge, has_started: bool) {
        if !has_started {
            let ((amount, then), snapshots) = (self.last.take(), account.snapshots.lock());
            if *snapshots == then {
                account.spent.take_back(amount);
                account.guesses.fetch_sub(charge.unknowns.len() as u64, SeqCst);
            }
            return;
        }
        let mut remembered = self.remembered.borrow_mut();
        if remembered.len() > REMEMBERED {
            remembered.clear();
        }
        for script in &charge.unknowns {
            remembered.entry(*script).or_insert_with(|| account.spent.get().bytes);
        }
        for (key, extent) in charge.extents.iter().take(REMEMBERED) {
            let paid = remembered.entry(!key).or_default();
            *paid = (*paid).max(*extent);
        }
    }

    fn price(&self, account: &Account, charge: &Charge, is_checked: bool) -> Amount {
        let (remembered, settled) = (self.remembered.borrow(), account.settled.get().bytes);
        let guess = |script: &u64| match remembered.get(script) {
            _ if !account.is_limited() => LEAST_GUESS,
            Some(due) if *due <= settled => account.guess.get().zip(LEAST_GUESS, u64::max),
            _ => account.guess.get().zip(FIRST_GUESS, u64::max),
        };
        // A string that grows takes up to twice what it needs.
        let stretch = |(key, extent): &(u64, u64)| match remembered.get(&!key) {
            Some(paid) if paid >= extent => 0,
            _ => 2 * extent,
        };
        // What is not measured yet may all be in one key.
        let unsettled = account.spent.get().bytes.saturating_sub(settled);
        let largest = account.largest_key.load(Relaxed).saturating_add(unsettled);
        let copied = match is_checked {
            true => charge.copies.saturating_mul(largest).min(1 << 36),
            false => charge.copies * LEAST_GUESS.bytes,
        };
        let bytes = copied + charge.extents.iter().map(stretch).sum::<u64>();
        charge.amount + Amount { bytes, keys: 0 } + charge.unknowns.iter().map(guess).sum()
    }
}

fn may_add_a_key(account: &Account, keys: &[Vec<u8>]) -> bool {
    keys.is_empty() || account.sizes(keys).len() < keys.len()
}
