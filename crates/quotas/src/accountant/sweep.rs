//! The paced walk over a whole pool that counts every tenant, whatever wrote its keys.

use std::time::{Duration, Instant};

use cotenant_pools::Error;

use super::round::Rounds;
use super::watch::ALL_TENANTS;
use super::{Accountant, owner};
use crate::Amount;
use crate::amount::{Count, Nature};
use crate::large::LargeKeys;
use crate::pace::{Budget, Load};
use crate::servers::{Servers, Walk};

/// From one start to the next, if anything has been seen to change and if not.
const SHORTEST_PERIOD: Duration = Duration::from_secs(1);
const QUIET_PERIOD: Duration = Duration::from_secs(30);

pub(super) struct Sweeps {
    walk: Option<Walk>,
    budget: Budget,
    /// Some tenant has no count.
    pub is_needed: bool,
    /// When the last one began, what the pool held, and what had been charged.
    last: Option<(Instant, Amount, Amount)>,
    is_correcting: bool,
}

impl Default for Sweeps {
    fn default() -> Self {
        let budget = Budget::default();
        Self { walk: None, budget, is_needed: true, last: None, is_correcting: false }
    }
}

impl Sweeps {
    pub fn is_under_way(&self) -> bool {
        self.walk.is_some()
    }

    pub fn visited(&self) -> u64 {
        self.walk.as_ref().map_or(0, |walk| walk.visited)
    }

    pub fn abandon(&mut self) {
        (self.walk, self.is_needed) = (None, true);
        self.budget.forget_load();
    }

    pub fn earn(&mut self, servers: &Servers, rounds: &Rounds, time: Duration) {
        let cpu: Duration = servers.readings.iter().map(|reading| reading.cpu).sum();
        let commands: u64 = servers.readings.iter().map(|reading| reading.commands).sum();
        let load = Load {
            seconds: cpu.as_secs_f64() - servers.cost.as_secs_f64(),
            commands: commands as f64 - servers.commands as f64,
        };
        let is_wrong = self.is_correcting || self.has_drifted(rounds);
        self.budget.earn(time, load, is_wrong, rounds.gateways);
    }

    /// Whether the pool holds noticeably more or less than when the last one began.
    fn has_drifted(&self, rounds: &Rounds) -> bool {
        self.is_needed
            || self.last.is_none_or(|(_, level, _)| {
                !level.zip(rounds.level, u64::abs_diff).fits(level.map(|all| all / 32))
            })
    }

    fn is_due(&self, rounds: &Rounds) -> bool {
        self.last.is_none_or(|(at, level, charged)| {
            let has_changed = level.keys != rounds.level.keys || charged != rounds.all_charged;
            let is_wanted = has_changed || self.has_drifted(rounds);
            at.elapsed() >= if is_wanted { SHORTEST_PERIOD } else { QUIET_PERIOD }
        })
    }
}

impl Accountant {
    pub(super) fn walk_over_all(&self) -> Walk {
        Walk::new(&[ALL_TENANTS, b"*"].concat(), (0..self.servers.layout.shards.len()).collect())
    }

    pub(super) async fn sweep(&mut self) -> Result<bool, Error> {
        if self.servers.is_exclusive() || !self.sweeps.budget.pace.allows() {
            return Ok(false);
        }
        let mut walk = match self.sweeps.walk.take() {
            Some(walk) => walk,
            None if self.sweeps.is_due(&self.rounds) => self.begin_sweep(),
            None => return Ok(false),
        };
        let (cost, place) = (self.servers.cost, walk.clone());
        let stepped = self.sweep_some(&mut walk).await;
        self.sweeps.budget.pace.spend(self.servers.cost - cost);
        if stepped.is_err() || !walk.is_over(&self.servers) {
            self.sweeps.walk = Some(if stepped.is_ok() { walk } else { place });
            return stepped.map(|()| true);
        }
        for book in self.books.values_mut() {
            let Some((count, marks)) = book.sweeping.take() else { continue };
            let shards = self.servers.shards_of(&book.account);
            let missed = walk.missed_of(&shards);
            if missed.len() < shards.len() {
                book.note_count(count, marks, &missed);
            }
        }
        self.sweeps.is_correcting = false;
        self.review(Amount::NONE);
        Ok(true)
    }

    fn begin_sweep(&mut self) -> Walk {
        for book in self.books.values_mut() {
            book.sweeping = Some((Count::default(), book.landed.marks(&self.rounds)));
        }
        self.sweeps.is_correcting = self.sweeps.has_drifted(&self.rounds);
        self.sweeps.is_needed = false;
        self.sweeps.last = Some((Instant::now(), self.rounds.level, self.rounds.all_charged));
        self.walk_over_all()
    }

    async fn sweep_some(&mut self, walk: &mut Walk) -> Result<(), Error> {
        let mut keys = walk.step(&mut self.servers).await?;
        keys.retain(|key| owner(&mut self.books, key).is_some());
        let has_ttls = self.servers.readings.iter().any(|reading| reading.expiring > 0);
        let sizes = self.servers.measure(&keys, has_ttls || self.watches.is_any()).await?;
        for (key, size) in keys.iter().zip(sizes) {
            let book = owner(&mut self.books, key).expect("the others were left out");
            // The feed does not tell of consumer groups.
            book.note_measured(key, size.as_ref());
            if let Some(size) = size.as_ref().filter(|size| LargeKeys::is_large(size.bytes)) {
                self.desk.large_keys.lock().note(&book.account.id, key, size.bytes);
            }
            if let (Some(size), Some((count, _))) = (size, &mut book.sweeping) {
                count.add(
                    self.servers.shard_of(key),
                    size.bytes,
                    Nature::of(key, size.ttl.is_some()),
                );
            }
        }
        Ok(())
    }
}
