//! Reading and writing whole values, many to a call.
//!
//! Keys are measured first, so that no reply is large and no big key is read in one piece.

use cotenant_snapshot::ServerVersion;
use cotenant_snapshot::payload::Payload;

use crate::collections::expire_fields;
use crate::keyspace::{Batch, PARTS, digits, int_of};
use crate::versions::{Conversion, convert};
use crate::{Error, Keyspace, Result};

/// A key that takes more memory than this is read in parts.
pub(crate) const BIG_BYTES: u64 = 128 << 10;

#[derive(Debug)]
pub(crate) struct Item {
    pub name: Vec<u8>,
    /// In the server's memory.
    pub bytes: u64,
    pub expires_at_ms: Option<i64>,
    pub value: Value,
}

#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Value {
    Absent,
    Unread,
    Text(Vec<u8>),
    Dumped(Vec<u8>),
}

impl Item {
    pub fn is_stream(&self) -> bool {
        matches!(&self.value, Value::Dumped(it) if matches!(it[..], [15 | 19 | 21 | 26 | 27, ..]))
    }
}

/// Items of one database, from the front of `items`, that fit one call.
pub(crate) fn take_step(items: &mut Vec<Item>, step_bytes: usize) -> Vec<Item> {
    let mut total = 0;
    let count = items.iter().position(|item| {
        let is_full = total >= step_bytes as u64;
        total += item.bytes;
        is_full
    });
    let rest = items.split_off(count.unwrap_or(items.len()));
    std::mem::replace(items, rest)
}

impl Keyspace {
    /// Gives items that are `Absent` or `Unread`.
    pub(crate) async fn measure(&mut self, database: u8, names: Vec<Vec<u8>>) -> Result<Vec<Item>> {
        let (mut batch, is_exact) = (Batch::default(), self.has_exact_expiry());
        for key in names.iter().map(|name| self.stored(database, name)) {
            batch.add_bare("MEMORY USAGE", &key);
            batch.add_bare(if is_exact { "PEXPIRETIME" } else { "PTTL" }, &key);
            if !is_exact {
                batch.add_keyless("TIME");
            }
        }
        let replies = self.call(database, &batch).await?;
        let mut replies = replies.iter();
        let mut next = || replies.next().ok_or_else(Error::malformed);
        let read = |name| {
            let (bytes, expiry) = (next()?.int(), int_of(next()?)?);
            let from = if is_exact { 0 } else { crate::info::time_ms(next()?)? };
            let value = if bytes.is_none() || expiry == -2 { Value::Absent } else { Value::Unread };
            let expires_at_ms = (expiry >= 0).then_some(from.saturating_add(expiry));
            Ok(Item { name, bytes: bytes.unwrap_or(0) as u64, expires_at_ms, value })
        };
        names.into_iter().map(read).collect()
    }

    /// Redis 6.2 tells only how long a key has left.
    pub(crate) fn has_exact_expiry(&self) -> bool {
        self.version().is_from(7, 0)
    }

    /// Reads the values of the unread items that take at most `most_bytes`.
    pub(crate) async fn fetch(
        &mut self,
        database: u8,
        items: &mut [Item],
        most_bytes: u64,
    ) -> Result<()> {
        let is_wanted = |item: &&mut Item| item.value == Value::Unread && item.bytes <= most_bytes;
        // Most keys are strings, which this reads several times faster than DUMP.
        if self.is_in_one_slot() {
            let (wanted, mut batch) = (items.iter_mut().filter(is_wanted), Batch::default());
            let wanted: Vec<_> = wanted.collect();
            let keys: Vec<_> = wanted.iter().map(|it| self.stored(database, &it.name)).collect();
            batch.add_all("MGET", &keys);
            let replies = self.call(database, &batch).await?;
            for (item, reply) in wanted.into_iter().zip(replies.iter().flat_map(|it| it.items())) {
                if let Some(text) = reply.string().filter(|_| !reply.is_null()) {
                    item.value = Value::Text(text.to_vec());
                }
            }
        }
        let (wanted, mut batch) = (items.iter_mut().filter(is_wanted), Batch::default());
        let wanted: Vec<_> = wanted.collect();
        wanted.iter().for_each(|item| batch.add_bare("DUMP", &self.stored(database, &item.name)));
        let replies = self.call(database, &batch).await?;
        for (item, reply) in wanted.into_iter().zip(replies.iter()) {
            let payload = reply.string().filter(|_| !reply.is_null());
            item.value = payload.map_or(Value::Absent, |payload| Value::Dumped(payload.to_vec()));
        }
        Ok(())
    }

    /// Makes keys like these items, which servers of these versions gave. It leaves unread ones.
    pub(crate) async fn write(
        &mut self,
        database: u8,
        items: &[Item],
        from: &[ServerVersion],
    ) -> Result<()> {
        let is_alike = from.len() == 1 && from == self.versions;
        let (mut batch, mut strings, mut streams) = (Batch::default(), Vec::new(), Vec::new());
        for item in items {
            let (key, expiry) = (self.stored(database, &item.name), item.expires_at_ms.map(digits));
            let mut restore = |payload: &[u8]| {
                let expiry = expiry.as_deref().unwrap_or(b"0");
                batch.add("RESTORE", &key, &[expiry, payload, b"REPLACE", b"ABSTTL"]);
            };
            match (&item.value, &expiry) {
                (Value::Unread, _) => {}
                // Of a key that has been merged for this move.
                (Value::Absent, _) if database == PARTS && self.is_exclusive() => {}
                (Value::Absent, _) => batch.add_bare("UNLINK", &key),
                (Value::Text(text), Some(at)) => batch.add("SET", &key, &[&text[..], b"PXAT", at]),
                (Value::Text(text), _) if self.is_in_one_slot() => strings.push((key, text)),
                (Value::Text(text), _) => batch.add("SET", &key, &[text]),
                (Value::Dumped(payload), _) if is_alike => restore(payload),
                (Value::Dumped(payload), _) => match convert(opened(payload)?, self.version()) {
                    Conversion::None => restore(payload),
                    Conversion::Payload(payload, expiring) => {
                        restore(&payload);
                        if !expiring.is_empty() {
                            self.require_field_expiry()?;
                            expire_fields(&mut batch, &key, &expiring);
                        }
                    }
                    Conversion::ByCommands(stream) => streams.push((item, stream)),
                },
            }
        }
        let pairs: Vec<_> = strings.iter().flat_map(|(key, text)| [key, *text]).collect();
        batch.add_all("MSET", &pairs);
        self.call(database, &batch).await?;
        for (item, stream) in streams {
            let key = self.key(database, &item.name);
            self.put_stream(&key, &stream).await?;
            self.expire(&key, item.expires_at_ms).await?;
        }
        Ok(())
    }
}

pub(crate) fn opened(payload: &[u8]) -> Result<Payload<'_>> {
    Payload::open(payload)
        .map_err(|error| Error::Failed(format!("a server's DUMP is bad: {error}")))
}
