//! Building a stream, and bringing one up to date, by commands.
//!
//! An entry can be pending after it has been deleted, but only one that exists can be made
//! pending. So a stand-in is added for it, claimed, and deleted.

use std::collections::BTreeSet;

use cotenant_snapshot::contents::{Entry, Group, Pending, Stream, StreamId};

use super::{Groups, StoredKey, StreamHead};
use crate::keyspace::{Batch, digits};
use crate::{Error, Keyspace, Result, now_ms};

/// A server ignores an idle time that reaches back before 1970.
const LONGEST_IDLE_MS: i64 = 1 << 40;
/// Delivery times are worked out from idle times, so they are never quite equal.
const TOLERANCE_MS: i64 = 1000;

/// What a stream is to become. The entries are added as they come, and then it is finished.
pub(crate) struct Rebuild<'a> {
    head: StreamHead,
    groups: &'a Groups,
    /// The pending ids above the last entry added.
    awaited: BTreeSet<StreamId>,
    pub deleted: Vec<StreamId>,
}

impl<'a> Rebuild<'a> {
    /// `last_id` is that of the stream as it is.
    pub fn new(head: StreamHead, groups: &'a Groups, last_id: StreamId) -> Self {
        let pending = groups.values().flat_map(|group| group.pending.keys().copied());
        Self {
            head,
            groups,
            awaited: pending.filter(|id| *id > last_id).collect(),
            deleted: vec![],
        }
    }

    pub async fn add(&mut self, to: &mut Keyspace, key: &StoredKey, new: &[Entry]) -> Result<()> {
        let mut batch = Batch::default();
        for Entry { id, fields } in new {
            self.add_stand_ins(key, Some(*id), &mut batch);
            let id = digits(id);
            batch.add("XADD", &key.name, &[&id].into_iter().chain(fields).collect::<Vec<_>>());
        }
        to.call(key.database, &batch).await.map(drop)
    }

    fn add_stand_ins(&mut self, key: &StoredKey, next: Option<StreamId>, batch: &mut Batch) {
        while self.awaited.first().is_some_and(|first| next.is_none_or(|next| *first <= next)) {
            if let Some(id) = self.awaited.pop_first().filter(|id| Some(*id) != next) {
                batch.add("XADD", &key.name, &[&digits(id)[..], b"", b""]);
                self.deleted.push(id);
            }
        }
    }

    /// `present` is the stream's groups as they are, with the pending entries of the same ids as
    /// in the wanted ones. It fails with `KeyChanged` if only building it afresh will do.
    pub async fn finish(
        mut self,
        to: &mut Keyspace,
        key: &StoredKey,
        present: &Groups,
    ) -> Result<()> {
        let (name, mut batch) = (&key.name, Batch::default());
        self.add_stand_ins(key, None, &mut batch);
        for group in present.keys().filter(|group| !self.groups.contains_key(*group)) {
            batch.add("XGROUP DESTROY", name, &[group]);
        }
        for group in self.groups.keys().filter(|group| !present.contains_key(*group)) {
            batch.add("XGROUP CREATE", name, &[group, &b"0"[..]]);
        }
        to.call(key.database, &batch).await?;
        let none = Group::default();
        for (group, wanted) in self.groups {
            to.set_pending(key, group, wanted, present.get(group).unwrap_or(&none)).await?;
        }

        match self.head.first_id {
            Some(first) => to.on(key, "XTRIM", &[b"MINID", &digits(first)]).await?,
            None => to.on(key, "XTRIM", &[b"MAXLEN", b"0"]).await?,
        };
        to.delete_entries(key, &self.deleted).await?;
        let StreamHead { last_id, max_deleted_id, entries_added, .. } = self.head;
        let (added, mut batch) =
            (entries_added.filter(|_| to.version().is_from(7, 0)), Batch::default());
        let counters = added.map(|added| {
            ["ENTRIESADDED".into(), digits(added), "MAXDELETEDID".into(), digits(max_deleted_id)]
        });
        let words: Vec<_> =
            [digits(last_id)].into_iter().chain(counters.into_iter().flatten()).collect();
        batch.add("XSETID", name, &words);
        for (group, Group { last_id, entries_read, .. }) in self.groups {
            let mut words = vec![group.clone(), digits(last_id)];
            if let Some((read, added)) = entries_read.zip(added) {
                words.extend(["ENTRIESREAD".into(), digits(read.min(added))]);
            }
            batch.add("XGROUP SETID", name, &words);
        }
        to.call(key.database, &batch).await.map(drop)
    }
}

impl Keyspace {
    /// Replaces the key with a stream that has nothing in it.
    pub(crate) async fn empty_stream(&mut self, key: &StoredKey) -> Result<()> {
        let batch = Batch::one("UNLINK", &key.name, &[])
            .and("XGROUP CREATE", &key.name, &[b"new", b"0", b"MKSTREAM"])
            .and("XGROUP DESTROY", &key.name, &[b"new"]);
        self.call(key.database, &batch).await.map(drop)
    }

    pub(crate) async fn put_stream(&mut self, key: &StoredKey, stream: &Stream) -> Result<()> {
        let head = StreamHead {
            first_id: stream.entries.first().map(|entry| entry.id),
            last_id: stream.last_id,
            max_deleted_id: stream.max_deleted_id,
            entries_added: stream.entries_added,
        };
        self.empty_stream(key).await?;
        let mut rebuild = Rebuild::new(head, &stream.groups, StreamId::default());
        for entries in stream.entries.chunks(self.step(key)) {
            rebuild.add(self, key, entries).await?;
        }
        rebuild.finish(self, key, &Groups::new()).await
    }

    pub(crate) async fn delete_entries(&mut self, key: &StoredKey, ids: &[StreamId]) -> Result<()> {
        self.with_ids(key, "XDEL", None, ids).await
    }

    async fn with_ids(
        &mut self,
        key: &StoredKey,
        command: &str,
        group: Option<&[u8]>,
        ids: &[StreamId],
    ) -> Result<()> {
        for ids in ids.chunks(self.pace().members()) {
            let ids: Vec<_> = ids.iter().map(digits).collect();
            let words: Vec<_> = group.into_iter().chain(ids.iter().map(Vec::as_slice)).collect();
            self.on(key, command, &words).await?;
        }
        Ok(())
    }

    async fn set_pending(
        &mut self,
        key: &StoredKey,
        group: &[u8],
        wanted: &Group,
        present: &Group,
    ) -> Result<()> {
        let is_stale = |(id, new): &(&StreamId, &Pending)| {
            let old = present.pending.get(id);
            old.is_none_or(|old| {
                old != *new || old.delivered_at_ms + TOLERANCE_MS < new.delivered_at_ms
            })
        };
        let claims: Vec<_> = wanted.pending.iter().filter(is_stale).collect();
        for claims in claims.chunks(self.pace().keys()) {
            let mut batch = Batch::default();
            for (id, Pending { consumer, delivered_at_ms, deliveries }) in claims {
                let idle =
                    digits(now_ms().saturating_sub(*delivered_at_ms).clamp(0, LONGEST_IDLE_MS));
                let (id, count) = (digits(id), digits(deliveries));
                let options = [b"IDLE", &idle[..], b"RETRYCOUNT", &count, b"FORCE", b"JUSTID"];
                batch.add(
                    "XCLAIM",
                    &key.name,
                    &[&[group, consumer, b"0", &id], &options[..]].concat(),
                );
            }
            if self.call(key.database, &batch).await?.iter().any(|it| it.item(0).is_none()) {
                return Err(Error::KeyChanged);
            }
        }
        let settled = present.pending.keys().filter(|id| !wanted.pending.contains_key(id));
        let settled: Vec<_> = settled.copied().collect();
        self.with_ids(key, "XACK", Some(group), &settled).await?;

        let mut batch = Batch::default();
        for (command, has, lacks) in
            [("XGROUP CREATECONSUMER", wanted, present), ("XGROUP DELCONSUMER", present, wanted)]
        {
            // The consumer without a name holds what XNACK has released.
            let differs =
                |name: &&Vec<u8>| !name.is_empty() && !lacks.consumers.contains_key(*name);
            for consumer in has.consumers.keys().filter(differs) {
                batch.add(command, &key.name, &[group, consumer]);
            }
        }
        self.call(key.database, &batch).await.map(drop)
    }
}
