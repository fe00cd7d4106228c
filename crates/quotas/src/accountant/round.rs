//! A round: wait until the charged writes have run, read the servers, and renew credit.

use std::mem;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

use cotenant_pools::Error;
use cotenant_tenancy::TenantId;
use tokio::time::timeout;

use super::book::Charges;
use super::verdict::Basis;
use super::{Accountant, ERRAND_SHARE, TICK};
use crate::Amount;
use crate::amount::{Count, Holding};
use crate::drift::Odometer;
use crate::servers::Reading;
use crate::service::Report;

/// Between rounds, while no tenant writes.
const IDLE_PERIOD: Duration = Duration::from_secs(1);
const LEAST_SHARE: u64 = 16 << 10;
/// One link that is stuck must not keep the whole pool from getting credit.
const LONGEST_DRAIN: Duration = Duration::from_secs(2);

#[derive(Default)]
pub(super) struct Rounds {
    pub odometer: Odometer,
    pub all_charged: Amount,
    /// What all servers held at the last round.
    pub level: Amount,
    /// By shard: counts its spells of pressure, and is odd during one.
    pub spells: Vec<u64>,
    pub gateways: u64,
    /// Charges have been noted whose commands may not have run.
    pub must_drain: bool,
    last_at: Option<Instant>,
    last_in_full_at: Option<Instant>,
}

impl Accountant {
    pub(super) async fn hold_round_if_due(&mut self) -> Result<bool, Error> {
        let is_lively = !self.desk.active.lock().is_empty()
            || !self.evicting.is_empty()
            || self.watches.is_any()
            || self.sweeps.is_under_way();
        let period = if is_lively { TICK } else { IDLE_PERIOD };
        let is_due = self.desk.is_urged.swap(false, SeqCst)
            || self.must_review
            || self.rounds.last_at.is_none_or(|at| at.elapsed() >= period);
        if is_due {
            self.hold_round().await?;
        }
        Ok(is_due)
    }

    async fn hold_round(&mut self) -> Result<(), Error> {
        let now = Instant::now();
        let since_last = self.rounds.last_at.replace(now).map(|at| now - at);
        self.errands.earn(since_last.unwrap_or_default(), ERRAND_SHARE);
        let active = self.land_charges().await?;
        let since_full = self.rounds.last_in_full_at.map(|at| now - at);
        let in_full = since_full.is_none_or(|time| time >= TICK);
        self.servers.read(in_full).await?;
        if in_full {
            self.rounds.last_in_full_at = Some(now);
            self.rounds.gateways = self.fleet.peers().len() as u64 + 1;
            self.sweeps.earn(&self.servers, &self.rounds, since_full.unwrap_or_default());
        }
        let level = self.servers.readings.iter().map(Reading::level).sum();
        let growth = level - mem::replace(&mut self.rounds.level, level);
        self.rounds.odometer.observe(level, self.rounds.all_charged);
        self.share_out_pool(active.len() as u64);
        self.catch_up_with_feed().await?;

        if mem::take(&mut self.must_review) || self.servers.is_exclusive() {
            self.review(growth);
        }
        for (id, is_urgent) in active {
            if !self.servers.is_exclusive() && !self.schedule_if_counted(&id, is_urgent) {
                let book = self.books.get_mut(&id).expect("active tenants have books");
                book.learn(book.landed, growth);
                self.judge(&id, Basis::Active);
            }
        }
        Ok(())
    }

    /// Notes what has been charged, waits until all of that has run, and tells other gateways.
    /// Returns the tenants concerned, and whether each is urgent.
    async fn land_charges(&mut self) -> Result<Vec<(TenantId, bool)>, Error> {
        let accounts = mem::take(&mut *self.desk.active.lock());
        let (mut active, mut report) = (Vec::new(), Report::new(&self.servers.pool().name));
        for account in accounts {
            account.is_active.store(false, SeqCst);
            let is_urgent = account.is_urgent.swap(false, SeqCst);
            let Some(book) = self.books.get_mut(&account.id) else { continue };
            let charges = Charges::of(&book.account);
            let before = mem::replace(&mut book.landed, charges);
            self.rounds.all_charged += charges.all() - before.all();
            if charges.here != before.here {
                self.rounds.must_drain |= account.is_limited();
                let guesses = charges.guesses_here - before.guesses_here;
                report.add(&account.id, charges.here - before.here, guesses);
            }
            active.push((account.id.clone(), is_urgent));
        }
        let drained = self.drain().await;
        report.send(&self.fleet);
        drained.map(|()| active)
    }

    async fn drain(&mut self) -> Result<(), Error> {
        if self.rounds.must_drain {
            let (pool, silent) = (&self.servers.pool().name, self.servers.outage.primaries());
            let draining = timeout(LONGEST_DRAIN, self.workers.drain(pool, silent));
            _ = self.servers.heeding_silence(draining).await?;
            self.rounds.must_drain = false;
        }
        Ok(())
    }

    /// Divides what is spare on the fullest server, so that all who write at once stay within it.
    fn share_out_pool(&mut self, writers: u64) {
        let (readings, is_shared) = (&self.servers.readings, !self.servers.is_exclusive());
        let capacities = readings.iter().map(|reading| reading.capacity().filter(|_| is_shared));
        self.rounds.spells.resize(readings.len(), 0);
        for (spell, capacity) in self.rounds.spells.iter_mut().zip(capacities.clone()) {
            let is_pressed = capacity.is_some_and(|capacity| capacity.is_under_pressure());
            if is_pressed != (*spell % 2 == 1) {
                *spell += 1;
                self.must_review = true;
            }
        }
        let spares = capacities.map(|capacity| capacity.map_or(u64::MAX, |it| it.spare()));
        let share = match spares.clone().min() {
            None | Some(u64::MAX) => u64::MAX,
            Some(spare) => (spare / (4 * writers.max(2) * self.rounds.gateways)).max(LEAST_SHARE),
        };
        self.desk.share.store(share, SeqCst);
    }

    /// Judges every tenant.
    pub(super) fn review(&mut self, growth: Amount) {
        for id in Vec::from_iter(self.books.keys().cloned()) {
            if self.servers.is_exclusive() {
                let holding =
                    |it: &Reading| Holding { amount: it.data(), expiring: it.expiring, parts: 0 };
                let shards: Vec<_> = self.servers.readings.iter().map(holding).collect();
                let largest = shards.iter().map(|shard| shard.amount.bytes).max().unwrap_or(0);
                let book = self.books.get_mut(&id).expect("it is one of the books");
                let landed = book.landed;
                book.count = Some(Count { shards, largest });
                book.learn(landed, growth);
                self.judge(&id, Basis::Exact(landed));
                continue;
            }
            let is_awaited = self.books[&id].account.is_awaited.load(SeqCst);
            if !self.schedule_if_counted(&id, is_awaited) {
                self.judge(&id, Basis::Idle);
            }
        }
    }
}
