//! Whether a key can be split, and into what, and whether it can be merged.

use cotenant_pools::PRESSURE;
use cotenant_split::{Kind, Shape, Split};
use cotenant_tenancy::slots::slot_of;
use cotenant_tenancy::{ByteSize, KeyLayout};
use serde::{Deserialize, Serialize};

use super::{KeyName, Record, Stage};
use crate::collections::StoredKey;
use crate::info::Info;
use crate::keys::Wire;
use crate::{Error, Keyspace, Result, now_ms};

/// A server packs a bucket of up to so many members, by default.
const PACKED_MEMBERS: u64 = 512;
/// What a member takes on top of that in a key that is not packed.
const UNPACKED_BYTES: u64 = 64;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Survey {
    pub kind: Kind,
    /// 0 for a key that is split already.
    pub members: u64,
    pub bytes: u64,
    pub shape: Shape,
    pub notice: Option<String>,
    /// Of a key that is split. It has no record if its pool has been restored from a backup.
    #[serde(skip)]
    found_id: Option<u64>,
}

/// `room` is what the tenant's quota has left. The keyspace's databases are the stored ones.
pub async fn survey(keyspace: &mut Keyspace, key: &KeyName, room: Option<u64>) -> Result<Survey> {
    let refuse = |why: &str| Err(Error::Failed(why.into()));
    if keyspace.is_exclusive() {
        return refuse(
            "nothing of cotenant's is stored on an exclusive pool: move the tenant to a shared one first",
        );
    }
    let key = keyspace.key(key.database, &key.name);
    let Some(found) = keyspace.kind(&key).await? else { return refuse("there is no such key") };
    if let Some(split) = keyspace.find_split(&key.name).await? {
        let (kind, found_id) = (split.kind, Some(split.id()));
        let (shape, notice) = (Shape::for_key(kind, 0, 0), Some("the key is split already".into()));
        return Ok(Survey { kind, members: 0, bytes: 0, shape, notice, found_id });
    }
    let Some(kind) = Kind::from_name(found.name()) else {
        let name = found.name();
        return refuse(&format!(
            "the key is a {name}: only a hash, set, sorted set or list can be split"
        ));
    };
    let (members, bytes) = (keyspace.length(&key, &found).await?, size_of(keyspace, &key).await?);

    let extra = copy_of(kind, bytes);
    require_room(extra, room)?;
    let servers = Info::read_all(keyspace, &["memory"]).await?;
    let share = extra / servers.len() as u64;
    let is_short =
        |it: &Info| (1..it.number("used_memory") + share).contains(&it.number("maxmemory"));
    if servers.iter().any(is_short) {
        return Err(no_room(extra, "for which a server's maxmemory leaves no room"));
    }
    let evicts_any = |it: &Info| {
        it.number("maxmemory") > 0 && it.text("maxmemory_policy").starts_with("allkeys")
    };
    let mut survey = Survey {
        kind,
        members,
        bytes,
        shape: Shape::for_key(kind, members, bytes),
        notice: None,
        found_id: None,
    };
    if keyspace.namespace.layout == KeyLayout::Pinned {
        survey.note(
            "the tenant is pinned, so the buckets stay on its one shard: curing skew needs \
             placement = \"spread\"",
        );
    }
    if servers.iter().any(evicts_any) {
        survey.note("a full server may evict one bucket, and the key then fails with SPLITLOST");
    }
    Ok(survey)
}

/// Returns the size of the copy that a merge makes, if there is room for it.
pub async fn survey_merge(
    keyspace: &mut Keyspace,
    record: &Record,
    room: Option<u64>,
) -> Result<u64> {
    let split = record.split(&keyspace.namespace);
    let (members, mut bytes) = split.on(&mut Wire(keyspace)).size().await?;
    if record.kind != Kind::List && members <= PACKED_MEMBERS * record.shape.buckets {
        bytes += members * UNPACKED_BYTES;
    }
    let extra = copy_of(record.kind, bytes);
    require_room(extra, room)?;

    let shards = keyspace.primaries().await?.len() as u64;
    let arriving = if record.kind == Kind::List { bytes - bytes / shards } else { bytes };
    let home = keyspace.pool.layout().await?.primary(slot_of(split.stored_key())).clone();
    let home = Info::read(keyspace, &home, &["memory"]).await?;
    // From there on, the shard's tenants are evicted from or refused.
    let limit = (home.number("maxmemory") as f64 * PRESSURE) as u64;
    if arriving > 0 && (1..home.number("used_memory") + arriving).contains(&limit) {
        return Err(Error::Failed(format!(
            "the whole key puts another {} on one shard, whose maxmemory leaves no room for that",
            ByteSize(arriving)
        )));
    }
    Ok(extra)
}

/// A list is moved, not copied.
fn copy_of(kind: Kind, bytes: u64) -> u64 {
    if kind == Kind::List { 0 } else { bytes }
}

fn require_room(extra: u64, room: Option<u64>) -> Result<()> {
    match room.is_some_and(|room| room < extra) {
        true => Err(no_room(extra, "which the tenant's max_memory does not leave")),
        false => Ok(()),
    }
}

fn no_room(extra: u64, why: &str) -> Error {
    Error::Failed(format!("until the switch, the copy takes another {}, {why}", ByteSize(extra)))
}

async fn size_of(keyspace: &mut Keyspace, key: &StoredKey) -> Result<u64> {
    let usage = keyspace.on(key, "MEMORY USAGE", &[b"SAMPLES", b"100"]).await?;
    Ok(usage.first()?.int().unwrap_or(0) as u64)
}

impl Survey {
    pub fn copy_bytes(&self) -> u64 {
        copy_of(self.kind, self.bytes)
    }
    pub fn note(&mut self, text: &str) {
        self.notice = Some(self.notice.take().map_or(text.into(), |it| format!("{it}; {text}")));
    }

    /// Writes the manifest, and returns the key's record. `id` is random.
    pub async fn begin(&self, keyspace: &mut Keyspace, key: KeyName, id: u64) -> Result<Record> {
        let record = Record {
            tenant: keyspace.tenant.clone(),
            key,
            id: self.found_id.unwrap_or(id),
            kind: self.kind,
            shape: self.shape,
            stage: if self.found_id.is_some() { Stage::Routed } else { Stage::Watching },
            changed_at_ms: now_ms(),
        };
        if self.found_id.is_none() {
            record.split(&keyspace.namespace).on(&mut Wire(keyspace)).prepare(self.shape).await?;
        }
        Ok(record)
    }
}

impl Record {
    /// For one that has been begun, and certainly not stored.
    pub async fn discard(&self, keyspace: &mut Keyspace) -> Result<()> {
        if self.stage == Stage::Watching {
            self.split(&keyspace.namespace).on(&mut Wire(keyspace)).erase().await?;
        }
        Ok(())
    }
}

impl Keyspace {
    /// The split key whose stub has this stored name, if that is one.
    pub(crate) async fn find_split(&mut self, stored: &[u8]) -> Result<Option<Split>> {
        if self.is_exclusive() {
            return Ok(None);
        }
        let found = Split::find(&self.namespace.clone(), stored, &mut Wire(self)).await;
        Ok(found?)
    }
}
