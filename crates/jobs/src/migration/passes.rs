//! The passes over all keys: copying them, and verifying the copy.
//!
//! Verification repairs what it finds. That is also how a move recovers, from a crash, a restart
//! of a server or a lost journal: whatever the target holds, one pass makes it right.

use super::Gateways;
use super::mover::{Mover, Stop};
use crate::compare::{Verdict, compare};
use crate::keyspace::Batch;
use crate::reader::Reader;
use crate::values::{BIG_BYTES, Item, Value};
use crate::{Cursor, Result, now_ms};

/// Differing keys that are checked again after their repair.
const MOST_SUSPECTS: usize = 10_000;

impl<H: Gateways> Mover<'_, H> {
    /// The source is read while the target is written.
    pub(super) async fn copy(&mut self) -> Result<(), Stop> {
        let (mut reader, versions) =
            (Reader::new(self.job.cursor.clone()), self.source.versions.clone());
        let mut step = reader.next(&mut self.source).await?;
        while let Some((database, items)) = step.take() {
            let has_big = items.iter().any(|item| item.value == Value::Unread);
            // What has been read must be written before a round can write anything newer.
            let pauses = has_big || self.is_round_due() && reader.is_between_steps();
            let write = self.target.write(database, &items, &versions);
            if pauses {
                write.await?;
            } else {
                (step, ()) = tokio::try_join!(reader.next(&mut self.source), write)?;
            }
            for item in items {
                self.job.progress.copied_keys += 1;
                self.job.progress.copied_bytes += item.bytes;
                if item.value == Value::Unread {
                    self.reconcile(database, item).await?;
                }
            }
            self.job.cursor = reader.cursor.clone();
            self.tend().await?;
            if pauses {
                self.round_if(reader.is_between_steps()).await?;
                step = reader.next(&mut self.source).await?;
            }
        }
        Ok(())
    }

    pub(super) async fn verify(&mut self) -> Result<(), Stop> {
        let mut reader = Reader::new(Cursor::default());
        self.job.progress.verified_keys = 0;
        while let Some((database, items)) = reader.next(&mut self.source).await? {
            self.job.progress.verified_keys += items.len() as u64;
            self.verify_items(database, items).await?;
            self.tend().await?;
            self.round_if(reader.is_between_steps()).await?;
        }
        let mut cursor = Cursor::default();
        while let Some(keys) = self.target.scan(&mut cursor).await? {
            for (database, names) in keys {
                self.remove_extra(database, names).await?;
            }
            self.tend().await?;
            self.round_if(true).await?;
        }
        self.watch.backlog.has_changed_libraries = true;
        self.round().await?;
        while !self.suspects.is_empty() {
            self.round().await?;
        }
        Ok(())
    }

    async fn round_if(&mut self, is_between_steps: bool) -> Result<(), Stop> {
        if is_between_steps && self.is_round_due() {
            self.round().await?;
        }
        Ok(())
    }

    /// For items whose small values have been read. It repairs any that differ.
    pub(super) async fn verify_items(
        &mut self,
        database: u8,
        items: Vec<Item>,
    ) -> Result<(), Stop> {
        let (big, small): (Vec<_>, Vec<_>) =
            items.into_iter().partition(|it| it.value == Value::Unread);
        let names = small.iter().map(|item| item.name.clone()).collect();
        let mut copies = self.target.measure(database, names).await?;
        // The same value can take much more memory in another version.
        self.target.fetch(database, &mut copies, 16 * BIG_BYTES).await?;
        let (now_ms, tolerance_ms, mut stale) = (now_ms(), self.expiry_tolerance_ms(), Vec::new());
        for (item, copy) in small.into_iter().zip(&copies) {
            if item.is_stream() {
                self.watch.note_stream((database, item.name.clone()));
            }
            let verdict = compare(&item, copy, now_ms, tolerance_ms);
            self.judge(database, &item.name, verdict);
            stale.extend((verdict != Verdict::Same).then_some(item));
        }
        self.target.write(database, &stale, &self.source.versions).await?;
        for item in big {
            let name = item.name.clone();
            let verdict = self.reconcile(database, item).await?;
            self.judge(database, &name, verdict);
        }
        Ok(())
    }

    fn judge(&mut self, database: u8, name: &[u8], verdict: Verdict) {
        match verdict {
            Verdict::Differs if self.suspects.len() < MOST_SUSPECTS => {
                self.suspects.insert((database, name.to_vec()), 1);
            }
            Verdict::Differs => self.job.progress.repaired_keys += 1,
            _ => {}
        }
    }

    async fn remove_extra(&mut self, database: u8, names: Vec<Vec<u8>>) -> Result<()> {
        let mut batch = Batch::default();
        names.iter().for_each(|name| batch.add_bare("EXISTS", &self.source.stored(database, name)));
        let (replies, mut extra) = (self.source.call(database, &batch).await?, Vec::new());
        for (name, _) in names.iter().zip(replies.iter()).filter(|(_, it)| it.int() == Some(0)) {
            self.judge(database, name, Verdict::Differs);
            extra.push(self.target.stored(database, name));
        }
        self.target.unlink(database, &extra).await.map(drop)
    }
}
