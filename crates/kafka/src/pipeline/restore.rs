//! Where a session starts.

use std::collections::{BTreeMap, HashSet};

use cotenant_tenancy::TenantId;

use super::membership::Generation;
use super::{Core, Replay, Sink};
use crate::checkpoint::{Checkpoint, Cursor, Spilled};
use crate::client::Position;
use crate::engine::Chunk;
use crate::{Error, Result, store};

/// What the user asked for once, and that holds for a partition until it has been committed.
pub(super) struct Beginning {
    replay: BTreeMap<i32, i64>,
    committed: HashSet<i32>,
}

pub(super) struct Restored {
    pub checkpoints: BTreeMap<i32, Checkpoint>,
    /// Partitions that the group has no claim on: what is deleted there now is not lost to it.
    pub fresh: BTreeMap<i32, i64>,
}

impl Beginning {
    pub async fn new<S: Sink>(core: &Core<S>, ends: &BTreeMap<i32, i64>) -> Result<Self> {
        let (topic, all) = (&core.reader.topic, Vec::from_iter(ends.keys().copied()));
        let replay = match &core.reader.replay {
            None => BTreeMap::new(),
            Some(Replay::Since(time)) => {
                core.cluster.offsets(topic, &all, Position::Time(*time)).await?
            }
            Some(Replay::Offset(offset)) => {
                ends.iter().map(|(&p, &end)| (p, end.min(*offset))).collect()
            }
            Some(Replay::Offsets(offsets)) => offsets.clone(),
        };
        for (partition, offset) in &replay {
            match ends.get(partition) {
                Some(end) if (0..=*end).contains(offset) => {}
                Some(end) => {
                    return Err(Error::Settings(format!(
                        "partition {partition} of {topic} ends at {end}, so it has no offset {offset}"
                    )));
                }
                None => {
                    return Err(Error::Settings(format!("{topic} has no partition {partition}")));
                }
            }
        }
        Ok(Self { replay, committed: HashSet::new() })
    }

    pub fn note_committed(&mut self, partition: i32) {
        self.committed.insert(partition);
    }

    pub async fn restore<S: Sink>(
        &self,
        core: &Core<S>,
        generation: &Generation<'_>,
    ) -> Result<Restored> {
        let (cluster, topic, partitions) =
            (&core.cluster, &core.reader.topic, &generation.partitions);
        let commits = generation.member.group.committed(partitions).await?;
        let starts = cluster.offsets(topic, partitions, Position::Start).await?;
        let position =
            if cluster.settings().start_at_end { Position::End } else { Position::Start };
        let defaults = cluster.offsets(topic, partitions, position).await?;

        let (mut checkpoints, mut fresh) = (BTreeMap::new(), BTreeMap::new());
        for &partition in partitions {
            let first_time = !self.committed.contains(&partition);
            let replay = self.replay.get(&partition).filter(|_| first_time);
            let mut checkpoint = match (replay, commits.get(&partition)) {
                (None, Some(commit)) => match store::load(cluster, partition, commit).await? {
                    Some(checkpoint) if fits(core, &checkpoint)? => checkpoint,
                    _ if commit.offset < starts[&partition] && core.sink.only().is_none() => {
                        salvage(core, partition, commit.offset).await?
                    }
                    _ => Checkpoint { head: commit.offset, ..Checkpoint::default() },
                },
                (None, None)
                    if let Some(left) =
                        left_in_spill(core, partition, starts[&partition]).await? =>
                {
                    left
                }
                (_, commit) => {
                    // A replay overwrites the checkpoint. One that is damaged is in nobody's way.
                    if let Some(commit) = commit {
                        match store::load(cluster, partition, commit).await {
                            Ok(Some(checkpoint)) => check_owner(core, &checkpoint)?,
                            Ok(None) | Err(Error::Data(_)) => {}
                            Err(error) => return Err(error),
                        }
                    }
                    let head = replay.copied().unwrap_or(defaults[&partition]);
                    fresh.insert(partition, head);
                    Checkpoint { head, ..Checkpoint::default() }
                }
            };
            for cursor in &mut checkpoint.cursors {
                cursor
                    .lost
                    .take_if(|_| first_time && core.reader.accept_loss.contains(&cursor.tenant));
            }
            checkpoints.insert(partition, checkpoint);
        }
        Ok(Restored { checkpoints, fresh })
    }
}

/// Refuses a group that reads other tenants than this pipeline does.
fn check_owner<S: Sink>(core: &Core<S>, checkpoint: &Checkpoint) -> Result<()> {
    let group = &core.reader.group;
    if checkpoint.only != core.sink.only() {
        let reads =
            checkpoint.only.as_ref().map_or("every tenant".into(), |id| format!("only {id}"));
        return Err(Error::Settings(format!(
            "the group {group:?} reads {reads}, so sharing it would skip records: choose another"
        )));
    }
    Ok(())
}

/// Whether the checkpoint divides records among tenants as this pipeline does.
fn fits<S: Sink>(core: &Core<S>, checkpoint: &Checkpoint) -> Result<bool> {
    check_owner(core, checkpoint)?;
    let group = &core.reader.group;
    let same = checkpoint.by == core.reader.tenant.to_string();
    if !same && checkpoint.cursors.iter().any(|cursor| cursor.spill.is_some()) {
        return Err(Error::Settings(format!(
            "the group {group:?} has spilled records that it found by {:?}: deliver them first",
            checkpoint.by
        )));
    }
    Ok(same)
}

/// A broker forgets the offsets of a group that stays away. That group may have spilled records
/// which the source no longer has.
async fn left_in_spill<S: Sink>(
    core: &Core<S>,
    partition: i32,
    start: i64,
) -> Result<Option<Checkpoint>> {
    if start == 0 || core.sink.only().is_some() {
        return Ok(None);
    }
    let spilled = salvage(core, partition, 0).await?;
    let lowest = spilled.cursors.iter().map(|cursor| cursor.from).min();
    Ok(lowest.filter(|lowest| *lowest < start).map(|head| Checkpoint { head, ..spilled }))
}

/// With the cursors gone and the offset deleted, the spill topic still says whose backlog it has.
async fn salvage<S: Sink>(core: &Core<S>, partition: i32, offset: i64) -> Result<Checkpoint> {
    let spill = &core.reader.side_topics.spill;
    let mut cursors: BTreeMap<Option<TenantId>, Cursor> = BTreeMap::new();
    let has_spill = match core.cluster.current_partition_count(spill).await {
        Err(error) if !error.is_transient() || error.is_missing_topic() => false,
        count => partition < count?,
    };
    if has_spill {
        let mut reader = core.cluster.read_on(spill, partition, 0).await?;
        while let Some(slice) = reader.next().await? {
            for stored in slice.records.iter() {
                let chunk =
                    Chunk::decode(stored).map_err(|e| Error::Data(format!("{spill}: {e}")))?;
                let from = chunk.offsets.start.max(offset);
                let Some(first) = chunk.records.iter().find(|record| record.offset >= from) else {
                    continue;
                };
                let (tenant, oldest_ms) = (chunk.tenant.clone(), first.timestamp_ms);
                let new = Cursor { tenant, from, to: from, oldest_ms, ..Cursor::default() };
                let cursor = cursors.entry(chunk.tenant).or_insert(new);
                if cursor.to < from {
                    // The tenant had caught up in between, so its earlier chunks were delivered.
                    (cursor.from, cursor.to, cursor.count, cursor.spill) = (from, from, 0, None);
                }
                cursor.count +=
                    chunk.records.iter().filter(|r| r.offset >= cursor.to).count() as u64;
                cursor.to = cursor.to.max(chunk.offsets.end);
                let first_at = cursor.spill.as_ref().map_or(stored.offset, |copy| copy.at.start);
                let at = first_at..stored.offset + 1;
                cursor.spill = Some(Spilled { through: cursor.to, resume: cursor.to, at });
            }
        }
    }
    Ok(Checkpoint {
        head: offset,
        cursors: cursors.into_values().collect(),
        ..Checkpoint::default()
    })
}
