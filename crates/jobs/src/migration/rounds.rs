//! Catching up: each round copies what has changed since the one before.

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use tokio::time::Instant;

use super::mover::{Mover, Stop};
use super::{Gateways, Phase};
use crate::journal::Key;
use crate::values::{BIG_BYTES, Item, take_step};
use crate::{Change, Error, Pace};

/// A larger key is patched if only a part of it has changed. That takes several calls.
const PATCH_BYTES: u64 = 32 << 10;
pub(super) const VERY_BIG_BYTES: u64 = 1 << 20;
const ROUND_EVERY: Duration = Duration::from_millis(250);
/// A longer round is falling behind the writes.
const LONG_ROUND: Duration = Duration::from_secs(1);
/// How often a key may differ right after its repair.
const MOST_STRIKES: u8 = 4;

impl<H: Gateways> Mover<'_, H> {
    pub(super) fn is_round_due(&self) -> bool {
        Instant::now() >= self.next_round_at
    }

    /// Returns how long it took.
    pub(super) async fn round(&mut self) -> Result<Duration, Stop> {
        let started = Instant::now();
        self.set_pace(if self.is_holding { Pace::UNPACED } else { self.round_pace });
        let done = self.catch_up().await;
        self.set_pace(self.job.options.pace);
        let took = started.elapsed();
        if took > LONG_ROUND {
            self.round_pace = self.round_pace.doubled();
        } else if took < LONG_ROUND / 8 && self.job.phase != Phase::CuttingOver {
            self.round_pace = self.job.options.pace;
        }
        // A pass gets at least half of the time.
        self.next_round_at = Instant::now() + took.max(ROUND_EVERY);
        done.map(|()| took)
    }

    /// Whether the last round has left anything that it knew of for the next.
    pub(super) fn has_loose_ends(&self) -> bool {
        !(self.watch.backlog.keys.is_empty()
            && self.unsettled.is_empty()
            && self.suspects.is_empty())
    }

    async fn catch_up(&mut self) -> Result<(), Stop> {
        let (started, mut slowest) = (Instant::now(), None);
        self.collect().await?;
        if self.job.phase == Phase::CuttingOver {
            self.watch.doubt_streams()?;
        }
        let mut changes = self.watch.backlog.take_keys();
        for key in self.unsure.drain() {
            changes.entry(key).and_modify(|change| *change = Change::Whole);
        }
        for key in self.unsettled.drain() {
            changes.entry(key).or_insert(Change::Whole);
        }
        let mut suspects = std::mem::take(&mut self.suspects);
        suspects.retain(|key, _| !changes.contains_key(key));

        self.rewritten_bytes = 0;
        self.job.progress.caught_up_keys += changes.len() as u64;
        for (database, names) in self.steps(changes.keys()) {
            let mut items = self.source.measure(database, names).await?;
            let is_apart = |item: &mut Item| {
                let is_part = || changes[&(database, item.name.clone())] != Change::Whole;
                item.bytes > BIG_BYTES || item.bytes > PATCH_BYTES && is_part()
            };
            let apart: Vec<_> = items.extract_if(.., is_apart).collect();
            self.copy_small(database, items).await?;
            for item in apart {
                let (key, began) = ((database, item.name.clone()), Instant::now());
                match &changes[&key] {
                    Change::Part(part) => self.patch(database, item, part).await?,
                    Change::Whole => self.rewrite(&key, item).await?,
                }
                slowest = slowest.max(Some((began.elapsed(), key)));
            }
            self.tend().await?;
        }
        let slowest = slowest.filter(|(took, _)| *took > started.elapsed() / 2);
        self.slowest_key = slowest.map(|(took, key)| (key, took));
        if std::mem::take(&mut self.watch.backlog.has_changed_libraries) {
            let libraries = self.source.libraries().await?;
            self.target.set_libraries(&libraries).await?;
        }
        self.recheck(suspects).await
    }

    /// A very big key is left until the cutover, or it might be read again in every round.
    async fn rewrite(&mut self, key: &Key, item: Item) -> Result<(), Stop> {
        self.rewritten_bytes += item.bytes;
        if item.bytes > VERY_BIG_BYTES && self.job.phase != Phase::CuttingOver {
            self.watch.backlog.add(key.clone(), Change::Whole);
            return Ok(());
        }
        self.reconcile(key.0, item).await.map(drop)
    }

    fn steps<'k>(&self, keys: impl Iterator<Item = &'k Key>) -> Vec<(u8, Vec<Vec<u8>>)> {
        let mut by_database = BTreeMap::<u8, Vec<_>>::new();
        keys.for_each(|(database, name)| by_database.entry(*database).or_default().push(name));
        let step = self.source.pace().keys();
        let steps = by_database.iter().flat_map(|(database, names)| {
            names
                .chunks(step)
                .map(|names| (*database, names.iter().map(|it| it.to_vec()).collect()))
        });
        steps.collect()
    }

    async fn copy_small(&mut self, database: u8, mut rest: Vec<Item>) -> Result<(), Error> {
        while !rest.is_empty() {
            let mut items = take_step(&mut rest, self.source.pace().bytes());
            self.source.fetch(database, &mut items, BIG_BYTES).await?;
            self.target.write(database, &items, &self.source.versions).await?;
            for stream in items.into_iter().filter(Item::is_stream) {
                self.watch.note_stream((database, stream.name));
            }
        }
        Ok(())
    }

    /// For keys that differed although no write explains it. They have been repaired, and the
    /// move must not go on if that has not helped.
    async fn recheck(&mut self, suspects: HashMap<Key, u8>) -> Result<(), Stop> {
        self.job.progress.repaired_keys += suspects.values().filter(|it| **it == 1).count() as u64;
        if let Some(((_, name), _)) = suspects.iter().find(|(_, strikes)| **strikes >= MOST_STRIKES)
        {
            self.require_same_source().await?;
            let name = self.source.show(name);
            return Err(Error::Failed(format!(
                "the target does not keep the key {name} as it is written"
            ))
            .into());
        }
        for (database, names) in self.steps(suspects.keys()) {
            let mut rest = self.source.measure(database, names).await?;
            while !rest.is_empty() {
                let mut items = take_step(&mut rest, self.source.pace().bytes());
                self.source.fetch(database, &mut items, BIG_BYTES).await?;
                self.verify_items(database, items).await?;
            }
        }
        for (key, strikes) in &mut self.suspects {
            *strikes += suspects.get(key).unwrap_or(&0);
        }
        Ok(())
    }
}
