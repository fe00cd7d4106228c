//! Following shards that are replaced, fall silent, or answer again.

use super::Accountant;
use crate::outage::Silence;
use crate::servers::Reading;

impl Accountant {
    pub(super) fn follow_shards(&mut self) {
        let (before, outage) = (self.servers.layout.clone(), self.servers.outage.clone());
        self.servers.refresh();
        let now = self.servers.layout.clone();
        let has_same_primaries = now.primaries().eq(before.primaries());
        if now.shards.len() != before.shards.len() {
            self.servers.readings.clear();
            self.books.values_mut().for_each(|book| book.evictor = None);
            self.restart_watches();
        } else {
            let pairs = now.primaries().zip(before.primaries()).enumerate();
            for (shard, _) in pairs.filter(|(_, (now, before))| now != before) {
                self.servers.readings.get_mut(shard).into_iter().for_each(Reading::doubt);
                self.restart_watches_on(shard);
            }
        }
        if !has_same_primaries {
            self.sweeps.abandon();
        }
        self.desk.set_outage(&self.servers.outage);
        if has_same_primaries && !self.servers.outage.differs_from(&outage) {
            return;
        }
        let (pool, lost) = (&self.servers.pool().name, Some(Silence::Lost));
        for (shard, node) in now.primaries().enumerate() {
            if self.servers.outage.of_shard(shard) == lost && outage.of_shard(shard) != lost {
                tracing::warn!(pool, %node, "a shard cannot be measured, so writes to it go unchecked");
            }
        }
        self.resume_watches();
        (self.must_review, self.rounds.must_drain, self.sweeps.is_needed) = (true, true, true);
        self.workers.wake();
    }
}
