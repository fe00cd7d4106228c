//! Reading a stream's entries, groups and pending entries.

use std::collections::BTreeMap;

use cotenant_resp::Frame;
use cotenant_snapshot::contents::{Entry, Group, Pending, StreamId};

use super::StoredKey;
use crate::keyspace::{Batch, bytes_of, digits, int_of};
use crate::{Error, Keyspace, Result, now_ms};

pub(crate) type Groups = BTreeMap<Vec<u8>, Group>;

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct StreamHead {
    pub first_id: Option<StreamId>,
    pub last_id: StreamId,
    pub max_deleted_id: StreamId,
    pub entries_added: Option<u64>,
}

/// The start of a range that leaves this id out.
fn after(id: StreamId) -> Vec<u8> {
    format!("({id}").into_bytes()
}

impl Keyspace {
    pub(crate) async fn stream_head(&mut self, key: &StoredKey) -> Result<StreamHead> {
        let replies = self.on(key, "XINFO STREAM", &[]).await?;
        let info = replies.first()?;
        Ok(StreamHead {
            first_id: info.field("first-entry").and_then(|entry| id_of(entry.item(0)).ok()),
            last_id: id_of(info.field("last-generated-id"))?,
            max_deleted_id: id_of(info.field("max-deleted-entry-id")).unwrap_or_default(),
            entries_added: count_of(info.field("entries-added")),
        })
    }

    /// The first `count` of those above `above`, up to `last`.
    pub(crate) async fn entries(
        &mut self,
        key: &StoredKey,
        above: StreamId,
        last: StreamId,
        count: usize,
    ) -> Result<Vec<Entry>> {
        if above >= last {
            return Ok(Vec::new());
        }
        let range = [&after(above)[..], &digits(last), b"COUNT", &digits(count)];
        let replies = self.on(key, "XRANGE", &range).await?;
        let read = |entry: Frame| {
            let fields = entry.item(1).ok_or_else(Error::malformed)?.items().map(bytes_of);
            Ok(Entry { id: id_of(entry.item(0))?, fields: fields.collect::<Result<_>>()? })
        };
        replies.first()?.items().map(read).collect()
    }

    /// Those of these ids that have no entry.
    pub(crate) async fn missing_entries(
        &mut self,
        key: &StoredKey,
        ids: &[StreamId],
    ) -> Result<Vec<StreamId>> {
        let mut missing = Vec::new();
        for ids in ids.chunks(self.step(key)) {
            let mut batch = Batch::default();
            ids.iter().for_each(|id| batch.add("XRANGE", &key.name, &[digits(id), digits(id)]));
            let replies = self.call(key.database, &batch).await?;
            let found = ids.iter().zip(replies.iter());
            missing.extend(found.filter(|(_, reply)| reply.item(0).is_none()).map(|(id, _)| id));
        }
        Ok(missing)
    }

    /// With their consumers but not their pending entries, and how many of those there are in all.
    pub(crate) async fn groups(&mut self, key: &StoredKey) -> Result<(Groups, u64)> {
        let (replies, mut groups) = (self.on(key, "XINFO GROUPS", &[]).await?, Groups::new());
        let mut pending = 0;
        for info in replies.first()?.items() {
            let last_id = id_of(info.field("last-delivered-id"))?;
            let entries_read = count_of(info.field("entries-read"));
            pending += count_of(info.field("pending")).unwrap_or(0);
            groups.insert(name_of(info)?, Group { last_id, entries_read, ..Group::default() });
        }
        let mut batch = Batch::default();
        groups.keys().for_each(|name| batch.add("XINFO CONSUMERS", &key.name, &[name]));
        let replies = self.call(key.database, &batch).await?;
        for (group, consumers) in groups.values_mut().zip(replies.iter()) {
            for info in consumers.items() {
                let idle = count_of(info.field("idle")).unwrap_or(0) as i64;
                group.consumers.insert(name_of(info)?, now_ms() - idle);
            }
        }
        Ok((groups, pending))
    }

    /// A group's pending entries above `above` and up to `last`, and any of `also`.
    pub(crate) async fn pending(
        &mut self,
        key: &StoredKey,
        group: &[u8],
        (mut above, last): (StreamId, StreamId),
        also: &[StreamId],
    ) -> Result<BTreeMap<StreamId, Pending>> {
        let (mut all, step) = (BTreeMap::new(), self.pace().members());
        while above < last {
            let range = [group, &after(above), &digits(last), &digits(step)];
            let replies = self.on(key, "XPENDING", &range).await?;
            let found = replies.first()?.items().map(pending_of).collect::<Result<Vec<_>>>()?;
            above = found.get(step - 1).map_or(last, |(id, _)| *id);
            all.extend(found);
        }
        for ids in also.chunks(self.pace().keys()) {
            let mut batch = Batch::default();
            for id in ids.iter().map(digits) {
                batch.add("XPENDING", &key.name, &[group, &id, &id, b"1"]);
            }
            let replies = self.call(key.database, &batch).await?;
            let found = replies.iter().flat_map(Frame::items).map(pending_of);
            all.extend(found.collect::<Result<Vec<_>>>()?);
        }
        Ok(all)
    }
}

fn pending_of(row: Frame) -> Result<(StreamId, Pending)> {
    let [id, consumer, idle, deliveries] = row.items().collect::<Vec<_>>()[..] else {
        return Err(Error::malformed());
    };
    // An entry that XNACK has released is idle for -1, and anybody may claim it.
    let delivered_at_ms = if let idle @ 0.. = int_of(idle)? { now_ms() - idle } else { 0 };
    let (consumer, deliveries) = (bytes_of(consumer)?, int_of(deliveries)? as u64);
    Ok((id_of(Some(id))?, Pending { consumer, delivered_at_ms, deliveries }))
}

fn id_of(frame: Option<Frame>) -> Result<StreamId> {
    frame.and_then(Frame::string).and_then(StreamId::parse).ok_or_else(Error::malformed)
}

fn count_of(frame: Option<Frame>) -> Option<u64> {
    frame?.int()?.try_into().ok()
}

fn name_of(info: Frame) -> Result<Vec<u8>> {
    bytes_of(info.field("name").ok_or_else(Error::malformed)?)
}
