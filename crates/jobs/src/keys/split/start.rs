//! Whether a key can be split, and into what.

use cotenant_split::{Goal, Kind, Progress, Shape};
use cotenant_tenancy::{ByteSize, KeyLayout};
use serde::{Deserialize, Serialize};

use super::{Record, Stage};
use crate::collections::StoredKey;
use crate::info::Info;
use crate::keys::wire::Wire;
use crate::{Error, Keyspace, Pace, Result, now_ms};

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Options {
    pub pace: Pace,
    /// How long traffic is watched for uses that would stop working.
    pub watch_ms: u64,
}

impl Default for Options {
    fn default() -> Self {
        Self { pace: Pace::default(), watch_ms: 10_000 }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Survey {
    pub kind: Kind,
    pub members: u64,
    pub bytes: u64,
    pub shape: Shape,
    pub notice: Option<String>,
    #[serde(skip)]
    key: (u8, Vec<u8>),
}

/// `name` is as the tenant writes it, and `room` is what its quota has left.
pub async fn survey(
    keyspace: &mut Keyspace,
    (database, name): (u8, &[u8]),
    room: Option<u64>,
) -> Result<Survey> {
    let refuse = |why: String| Err(Error::Failed(why));
    if keyspace.is_exclusive() {
        return refuse("nothing of cotenant's is stored on an exclusive pool: move the tenant to a shared one first".into());
    }
    let key = StoredKey { database, name: keyspace.stored_name(database, name)?, member_bytes: 1 };
    let Some(found) = keyspace.kind(&key).await? else {
        return refuse("there is no such key".into());
    };
    let Some(kind) = Kind::from_name(found.name()) else {
        return refuse(format!(
            "the key is a {}: only a hash, set, sorted set or list can be split",
            found.name()
        ));
    };
    let members = keyspace.length(&key, &found).await?;
    let usage = keyspace.on(&key, "MEMORY USAGE", &[b"SAMPLES", b"100"]).await?;
    let bytes = usage.first()?.int().unwrap_or(0) as u64;

    // A list is moved, not copied.
    let extra = if kind == Kind::List { 0 } else { bytes };
    let copy = format!("until the switch, the copy takes another {}", ByteSize(extra));
    if room.is_some_and(|room| room < extra) {
        return refuse(format!("{copy}, which the tenant's max_memory does not leave"));
    }
    let servers = Info::read_all(keyspace, &["memory"]).await?;
    let share = extra / servers.len() as u64;
    if servers
        .iter()
        .any(|it| (1..it.number("used_memory") + share).contains(&it.number("maxmemory")))
    {
        return refuse(format!("{copy}, for which a server's maxmemory leaves no room"));
    }
    let notice = (keyspace.namespace.layout == KeyLayout::Pinned).then(|| {
        "the tenant is pinned, so the buckets stay on its one shard: curing skew needs \
         placement = \"spread\""
            .into()
    });
    let name = name[keyspace.namespace.channels().visible().len()..].to_vec();
    let key = (keyspace.databases[usize::from(database)], name);
    Ok(Survey { kind, members, bytes, shape: Shape::for_key(kind, members, bytes), notice, key })
}

impl Survey {
    /// Writes the manifest, and returns the record that starts the job. `id` is random.
    pub async fn begin(&self, keyspace: &Keyspace, id: u64, options: Options) -> Result<Record> {
        let record = Record {
            tenant: keyspace.tenant.clone(),
            database: self.key.0,
            name: self.key.1.clone(),
            id,
            kind: self.kind,
            shape: self.shape,
            stage: Stage::Watching,
            goal: Goal::Split,
            is_settled: false,
            is_paused: false,
            pace: options.pace,
            watch_ms: options.watch_ms,
            progress: Progress::default(),
            obstacle: None,
            failure: None,
            runner: None,
            orders: 0,
            changed_at_ms: now_ms() as u64,
        };
        let mut wire = Wire::new(keyspace, options.pace);
        record.split(&keyspace.namespace).on(&mut wire).prepare(self.shape).await?;
        Ok(record)
    }
}

impl Record {
    /// For one that has been begun, and certainly not stored.
    pub async fn discard(&self, keyspace: &Keyspace) -> Result<()> {
        let mut wire = Wire::new(keyspace, self.pace);
        Ok(self.split(&keyspace.namespace).on(&mut wire).erase().await?)
    }
}
