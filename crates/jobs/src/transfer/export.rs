//! Writing a tenant's keys to a file. Each is as it was when it was read.

use std::collections::HashSet;
use std::fs::File;
use std::hash::{BuildHasher, RandomState};
use std::io;

use cotenant_commands::glob::matches_any;
use cotenant_compression::{is_later, unpack};
use cotenant_snapshot::contents::{Contents, Members, Stream, StreamId};
use cotenant_snapshot::payload::Payload;
use cotenant_snapshot::{Kind, Writer};

use super::Totals;
use super::split_keys::is_stub;
use crate::collections::{ListWalk, MemberWalk, StoredKey};
use crate::keyspace::PARTS;
use crate::migration::Side;
use crate::reader::Reader;
use crate::values::{Item, Value, opened};
use crate::{Cursor, Error, Keyspace, Result};

/// The first with expiring fields. The file says so only if it has any.
const RDB_VERSION: u16 = 12;

#[derive(Debug)]
pub struct Exported {
    pub totals: Totals,
    pub rdb_version: u16,
    /// Streams that Redis 7 and later servers pack differently. They are packed as the later do.
    pub streams_for_later_servers: Vec<String>,
}

/// The file must be empty, and open for reading too. Writing it blocks the thread.
pub async fn export(
    source: &mut Keyspace,
    file: File,
    mut progress: impl FnMut(Totals),
) -> Result<Exported> {
    let failed = |error: io::Error| Error::Failed(format!("cannot write the file: {error}"));
    source.learn_versions().await?;
    let before = Side::of_source(source).await?;
    let (mut writer, mut totals) = (Writer::new(file).map_err(failed)?, Totals::default());
    for library in source.libraries().await? {
        writer.library(&library).map_err(failed)?;
        totals.libraries += 1;
    }
    // SCAN may repeat a key, and a server refuses a file that does.
    let (hashers, mut seen) = ([RandomState::new(), RandomState::new()], HashSet::new());
    let (mut reader, mut awkward) = (Reader::new(Cursor::default()), Vec::new());
    while let Some((database, items)) = reader.next(source).await? {
        for item in items {
            if !seen.insert(hashers.each_ref().map(|it| it.hash_one((database, &item.name)))) {
                continue;
            } else if database == PARTS {
                totals.bytes += item.bytes;
                continue;
            }
            let name = [source.namespace.channels().visible(), &item.name].concat();
            let (expires_at_ms, bytes, short_name) =
                (item.expires_at_ms, item.bytes, item.name.clone());
            let (body, rdb_version) = match read(source, database, item).await? {
                Read::Gone => continue,
                Read::Opaque(body, rdb_version) => (body, rdb_version),
                Read::Contents(Contents::String(text))
                    if matches_any(&source.compressed, &name) =>
                {
                    if is_later(&text) {
                        let name = source.show(&short_name);
                        return Err(Error::Failed(format!(
                            "{name} was compressed by a later version of cotenant"
                        )));
                    }
                    (Contents::String(unpack(&text).into()).encode(RDB_VERSION), RDB_VERSION)
                }
                Read::Contents(contents) => {
                    if matches!(contents, Contents::Stream(_)) && contents.packs_differently() {
                        awkward.push(source.show(&short_name));
                    }
                    (contents.encode(RDB_VERSION), RDB_VERSION)
                }
            };
            writer
                .key(database, &name, expires_at_ms, Payload { body: &body, rdb_version })
                .map_err(failed)?;
            totals.keys += 1;
            totals.bytes += bytes;
        }
        progress(totals);
    }
    Side::of_source(source).await?.require_same(&before)?;
    let rdb_version = writer.finish().map_err(failed)?;
    Ok(Exported { totals, rdb_version, streams_for_later_servers: awkward })
}

enum Read {
    Gone,
    Contents(Contents),
    /// A payload's body and version.
    Opaque(Vec<u8>, u16),
}

/// A split key that is merged or given other buckets meanwhile is read again.
async fn read(source: &mut Keyspace, database: u8, mut item: Item) -> Result<Read> {
    let (name, mut was_no_stub) = (item.name.clone(), false);
    loop {
        let found = read_as_stored(source, database, item).await?;
        if !matches!(&found, Read::Contents(Contents::Stream(stream)) if is_stub(stream)) {
            return Ok(found);
        }
        let failed =
            |source: &Keyspace, why| Error::Failed(format!("key {}: {why}", source.show(&name)));
        let contents = match source.find_split(&source.stored(database, &name)).await {
            Ok(Some(split)) => source.read_split(&split).await,
            // A stream of the tenant's own can look like a stub.
            Ok(None) if std::mem::replace(&mut was_no_stub, true) => return Ok(found),
            Ok(None) => Err(Error::KeyChanged),
            Err(error) => Err(error),
        };
        match contents {
            Err(Error::KeyChanged) => {
                item = source.measure(database, vec![name.clone()]).await?.remove(0)
            }
            Err(Error::Failed(why)) => return Err(failed(source, why)),
            contents => return contents.map(Read::Contents),
        }
    }
}

async fn read_as_stored(source: &mut Keyspace, database: u8, item: Item) -> Result<Read> {
    let mut items = [item];
    if items[0].value == Value::Unread {
        match in_parts(source, database, &items[0]).await {
            Ok(Some(contents)) => return Ok(Read::Contents(contents)),
            Ok(None) | Err(Error::KeyChanged) => {
                source.fetch(database, &mut items, u64::MAX).await?
            }
            Err(error) => return Err(error),
        }
    }
    let [item] = items;
    Ok(match item.value {
        Value::Absent | Value::Unread => Read::Gone,
        Value::Text(text) => Read::Contents(Contents::String(text)),
        Value::Dumped(payload) => {
            let payload = opened(&payload)?;
            let unreadable =
                |error| Error::Failed(format!("key {}: {error}", source.show(&item.name)));
            match payload.contents().map_err(unreadable)? {
                Some(contents) => Read::Contents(contents),
                None => Read::Opaque(payload.body.to_vec(), payload.rdb_version),
            }
        }
    })
}

/// `None` if it must be read whole. A string is, since parts of two values would be neither.
async fn in_parts(source: &mut Keyspace, database: u8, item: &Item) -> Result<Option<Contents>> {
    let mut key = source.key(database, &item.name);
    let kind = source.kind(&key).await?.ok_or(Error::KeyChanged)?;
    key.member_bytes = (item.bytes / source.length(&key, &kind).await?.max(1)) as usize;
    Ok(match kind {
        Kind::Hash | Kind::Set | Kind::SortedSet => {
            let (mut walk, mut all) = (MemberWalk::new(), Members::new());
            while let Some(members) = walk.next(source, &key, &kind).await? {
                all.extend(members);
            }
            (!all.is_empty()).then_some(Contents::Members(kind, all))
        }
        Kind::List => {
            let (mut walk, mut all) = (ListWalk::default(), Vec::new());
            while let Some(elements) = walk.next(source, &key).await? {
                all.extend(elements);
            }
            (!walk.is_lost && !walk.is_unsure && !all.is_empty()).then_some(Contents::List(all))
        }
        Kind::Stream => Some(Contents::Stream(stream(source, &key).await?.into())),
        Kind::String | Kind::Array | Kind::Module(_) => None,
    })
}

async fn stream(source: &mut Keyspace, key: &StoredKey) -> Result<Stream> {
    let (mut groups, _) = source.groups(key).await?;
    let (head, mut entries) = (source.stream_head(key).await?, Vec::new());
    for (name, group) in &mut groups {
        group.pending = source.pending(key, name, (StreamId::default(), head.last_id), &[]).await?;
    }
    let mut above = StreamId::default();
    while let part = source.entries(key, above, head.last_id, source.step(key)).await?
        && let Some(last) = part.last()
    {
        above = last.id;
        entries.extend(part);
    }
    let (last_id, max_deleted_id) = (head.last_id, head.max_deleted_id);
    Ok(Stream { entries, last_id, max_deleted_id, entries_added: head.entries_added, groups })
}
