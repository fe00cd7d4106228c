//! Measuring the keys that have changed, and judging their tenant by its ledger.

use std::mem;
use std::time::{Duration, Instant};

use cotenant_pools::Error;
use cotenant_tenancy::TenantId;

use super::{SHORTEST_WATCH, Stage};
use crate::accountant::Accountant;
use crate::accountant::verdict::Basis;
use crate::ledger::LIFETIME;

const KEYS_PER_STEP: usize = 512;
const LONGEST_REST: Duration = Duration::from_secs(1);

impl Accountant {
    /// A step for each tenant that has changed keys or unsettled charges.
    pub async fn settle_watched(&mut self) -> Result<bool, Error> {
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
            let outage = &self.servers.outage;
            if outage.concerns(&book.account) {
                watch.deferred.extend(keys.extract_if(.., |key| outage.of_key(key).is_some()));
            }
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
        if watch.stage != Stage::Counted || self.servers.outage.cuts_off(&book.account).is_some() {
            return;
        }
        let account = book.account.clone();
        let mut ledger = account.ledger.lock();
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
        let is_outdated = watch.age() > SHORTEST_WATCH && !entries.adopt(&self.servers.layout)
            || watch.age() > LIFETIME;
        let total = entries.count().total();
        let growth = total - watch.total.replace(total).unwrap_or(total);
        let missed = watch.missed.clone();
        book.note_count(entries.count().clone(), marks, &missed);
        drop(ledger);

        book.learn(charges, growth);
        self.judge(id, Basis::Exact(charges));
        if is_outdated && self.watches.all.contains(id) {
            self.begin_watch(id);
            self.must_review = true;
        }
    }
}
