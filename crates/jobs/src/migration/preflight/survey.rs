//! Looking through a tenant's keys: how many, how large, and whether the target can hold them.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use cotenant_snapshot::Kind;
use tokio::time::Instant;

use super::facts::Facts;
use crate::collections::MemberWalk;
use crate::keyspace::{Batch, PARTS};
use crate::values::{Item, Value};
use crate::versions::has_field_expiry;
use crate::{Cursor, Error, Keyspace, Result};

/// What the source may hold and the target cannot.
#[derive(Clone, Copy)]
pub(super) struct Sought {
    expiring_fields: bool,
    arrays: bool,
    module_values: bool,
}

impl Sought {
    pub fn between(source: &Facts, target: &Facts) -> Self {
        let expiring = source.total("subexpiry") + source.total("keys_with_volatile_items");
        let has_arrays = |facts: &Facts| facts.table.get("arset").is_some();
        Self {
            expiring_fields: expiring > 0 && !has_field_expiry(target.version),
            arrays: has_arrays(source) && !has_arrays(target),
            module_values: !source.modules.is_subset(&target.modules),
        }
    }

    pub fn is_any(self) -> bool {
        self.expiring_fields || self.arrays || self.module_values
    }
}

#[derive(Default)]
pub(super) struct Survey {
    pub keys: u64,
    pub bytes: u64,
    pub is_estimate: bool,
    pub databases: BTreeSet<u8>,
    /// Each thing that the target cannot hold, and a key that has it.
    pub unfit: BTreeMap<String, String>,
}

/// After `limit`, the rest is taken to be like what has been seen.
pub(super) async fn survey(
    source: &mut Keyspace,
    facts: &Facts,
    sought: Sought,
    limit: Option<Duration>,
) -> Result<Survey> {
    let (mut survey, mut cursor, started) = (Survey::default(), Cursor::default(), Instant::now());
    while let Some(keys) = source.scan(&mut cursor).await? {
        for (database, names) in keys {
            let mut items = source.measure(database, names).await?;
            items.retain(|item| item.value != Value::Absent);
            survey.databases.extend((database != PARTS).then_some(database));
            survey.keys += items.len() as u64;
            survey.bytes += items.iter().map(|item| item.bytes).sum::<u64>();
            if sought.is_any() {
                survey.inspect(source, database, &items, sought).await?;
            }
        }
        if limit.is_some_and(|limit| started.elapsed() > limit) {
            let seen = if source.is_exclusive() { survey.keys } else { cursor.visited };
            let scale = (facts.total("keys") as f64 / seen.max(1) as f64).max(1.0);
            [survey.keys, survey.bytes] =
                [survey.keys, survey.bytes].map(|it| (it as f64 * scale) as u64);
            survey.is_estimate = true;
            break;
        }
    }
    Ok(survey)
}

impl Survey {
    async fn inspect(
        &mut self,
        source: &mut Keyspace,
        database: u8,
        items: &[Item],
        sought: Sought,
    ) -> Result<()> {
        const EXPIRING: &str = "hashes whose fields expire";
        let mut batch = Batch::default();
        items.iter().for_each(|item| batch.add_bare("TYPE", &source.stored(database, &item.name)));
        let replies = source.call(database, &batch).await?;
        for (item, name) in items.iter().zip(replies.iter().map(|it| it.text().unwrap_or("none"))) {
            let unfit = match Kind::from_name(name) {
                Kind::Array if sought.arrays => "arrays".into(),
                Kind::Module(_) if sought.module_values && name != "none" => {
                    format!("keys of type {name}")
                }
                Kind::Hash if sought.expiring_fields && !self.unfit.contains_key(EXPIRING) => {
                    match has_expiring_field(source, database, item).await {
                        Ok(true) => EXPIRING.into(),
                        Ok(false) | Err(Error::KeyChanged) => continue,
                        Err(error) => return Err(error),
                    }
                }
                _ => continue,
            };
            self.unfit.entry(unfit).or_insert_with(|| source.show(&item.name));
        }
        Ok(())
    }
}

async fn has_expiring_field(source: &mut Keyspace, database: u8, item: &Item) -> Result<bool> {
    let (mut key, mut walk) = (source.key(database, &item.name), MemberWalk::new());
    key.member_bytes = (item.bytes / source.length(&key, &Kind::Hash).await?.max(1)) as usize;
    while let Some(fields) = walk.next(source, &key, &Kind::Hash).await? {
        if fields.values().any(|field| field.expires_at_ms.is_some()) {
            return Ok(true);
        }
    }
    Ok(false)
}
