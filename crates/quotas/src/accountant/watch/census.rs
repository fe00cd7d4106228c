//! The walk that fills a new ledger.

use std::mem;
use std::sync::atomic::Ordering::SeqCst;

use cotenant_pools::Error;
use cotenant_tenancy::TenantId;

use super::Stage;
use crate::accountant::{Accountant, owner};
use crate::servers::Walk;

impl Accountant {
    /// One walk counts all tenants that were waiting when it began.
    pub async fn take_census(&mut self) -> Result<bool, Error> {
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
        // A copy, since after an error it has passed keys that were not measured.
        let Some(mut walk) = self.watches.census.clone().filter(|_| self.errands.allows()) else {
            return Ok(false);
        };
        let cost = self.servers.cost;
        self.count_some(&mut walk).await?;
        self.errands.spend(self.servers.cost - cost);
        if walk.is_over(&self.servers) {
            self.watches.census = None;
            for id in self.advance_watches(Stage::InCensus, Stage::Counted) {
                let book = self.books.get_mut(&id).expect("watched tenants have books");
                let missed = walk.missed_of(&self.servers.shards_of(&book.account));
                book.watch.as_mut().expect("it was in the census").missed.extend(missed);
                self.schedule_if_counted(&id, true);
            }
        } else {
            self.watches.census = Some(walk);
        }
        Ok(true)
    }

    /// Whether some tenant's writes wait for it.
    pub fn is_census_awaited(&self) -> bool {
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
}
