//! Each tenant's backlog on a shared topic.

use std::collections::{BTreeMap, HashMap};

use cotenant_tenancy::TenantId;
use serde::Serialize;

use crate::checkpoint::{Checkpoint, Cursor, Hold};
use crate::client::{Cluster, Group, Position};
use crate::record::now_ms;
use crate::{Error, Result, Retention, TenantSource, store};

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Lag {
    /// `None` for the records that have no valid tenant id.
    pub tenant: Option<TenantId>,
    /// Records not yet delivered.
    pub backlog: u64,
    /// `flowing`, or the name of a [`Hold`].
    pub state: &'static str,
    /// Whether it is behind the shared reader, on a cursor of its own.
    pub parked: bool,
    /// The age of the oldest of those records.
    pub age_seconds: Option<f64>,
    /// The time until the topic may drop that record. `None` if it never does.
    pub retention_left_seconds: Option<f64>,
    /// Whether the oldest records have a copy in the spill topic.
    pub spilled: bool,
    /// Offsets that were deleted before the tenant could read them.
    pub lost_offsets: u64,
}

impl Lag {
    pub(crate) fn of(
        tenant: Option<TenantId>,
        cursors: &[Cursor],
        retention: Option<Retention>,
    ) -> Self {
        let waiting = cursors.iter().filter(|cursor| cursor.count > 0 && cursor.oldest_ms >= 0);
        let age = waiting.map(|cursor| cursor.oldest_ms).min();
        let age = age.map(|oldest| now_ms().saturating_sub(oldest).max(0) as f64 / 1000.0);
        let kept_for = retention.and_then(|retention| retention.age);
        let hold = cursors.iter().filter_map(|cursor| cursor.hold).max();
        let lost = cursors.iter().filter_map(|cursor| cursor.lost.as_ref());
        Self {
            tenant,
            backlog: cursors.iter().fold(0, |sum, cursor| cursor.count.saturating_add(sum)),
            state: hold.map_or("flowing", Hold::name),
            parked: hold.is_some(),
            age_seconds: age,
            retention_left_seconds: kept_for
                .zip(age)
                .map(|(kept, age)| (kept.as_secs_f64() - age).max(0.0)),
            spilled: cursors.iter().any(|cursor| cursor.spill.is_some()),
            lost_offsets: lost
                .fold(0, |sum, lost| lost.end.abs_diff(lost.start).saturating_add(sum)),
        }
    }
}

/// The tenants for which `group` has a backlog in `topic`, the largest first.
///
/// Works for any consumer group, and reads only what lies past its checkpoints. `source` may be
/// left out for a group of cotenant's.
pub async fn measure(
    cluster: &Cluster,
    topic: &str,
    group: &str,
    source: Option<TenantSource>,
) -> Result<Vec<Lag>> {
    let partitions: Vec<i32> = (0..cluster.current_partition_count(topic).await?).collect();
    let commits = Group::new(cluster, group, topic).committed(&partitions).await?;
    if commits.is_empty() {
        tracing::warn!("the group {group:?} has no offsets in {topic}, so all of it counts");
    }
    let ends = cluster.offsets(topic, &partitions, Position::End).await?;
    let retention =
        Retention::of(cluster, topic).await.inspect_err(|error| tracing::warn!("{error}"));

    let mut checkpoints = BTreeMap::new();
    for (&partition, commit) in &commits {
        let plain = Checkpoint { head: commit.offset, ..Checkpoint::default() };
        checkpoints
            .insert(partition, store::load(cluster, partition, commit).await?.unwrap_or(plain));
    }
    let recorded = checkpoints.values().find_map(|checkpoint| checkpoint.by.parse().ok());
    let source = source.or(recorded).ok_or_else(|| {
        Error::Settings("the group does not record where tenants are named: give --tenant".into())
    })?;

    let mut by_tenant: BTreeMap<Option<TenantId>, Vec<Cursor>> = BTreeMap::new();
    for (partition, end) in ends {
        let Checkpoint { only, head, cursors, .. } =
            checkpoints.remove(&partition).unwrap_or_default();
        let name_of = |tenant: &Option<TenantId>| {
            tenant.as_ref().map_or("", TenantId::as_str).as_bytes().to_vec()
        };
        let mut cursors: HashMap<_, _> =
            cursors.into_iter().map(|c| (name_of(&c.tenant), c)).collect();
        let mut reader = cluster.read(topic, partition, head..end);
        while let Some(slice) = reader.next().await? {
            for record in slice.records.iter().take_while(|record| record.offset < end) {
                let name = source.tenant_of(record).unwrap_or_default();
                let cursor = match cursors.get_mut(&*name) {
                    Some(cursor) => cursor,
                    None => {
                        let tenant = TenantId::from_bytes(&name).ok();
                        cursors.entry(name.into()).or_insert(Cursor { tenant, ..Cursor::default() })
                    }
                };
                if record.offset >= cursor.to {
                    if cursor.count == 0 {
                        cursor.oldest_ms = record.timestamp_ms;
                    }
                    cursor.count = cursor.count.saturating_add(1);
                }
            }
        }
        for cursor in cursors.into_values().filter(|cursor| only.is_none() || cursor.tenant == only)
        {
            by_tenant.entry(cursor.tenant.clone()).or_default().push(cursor);
        }
    }
    let retention = retention.ok();
    let lags = by_tenant.into_iter().map(|(tenant, cursors)| Lag::of(tenant, &cursors, retention));
    let mut lags: Vec<Lag> = lags.filter(|lag| lag.backlog > 0 || lag.parked).collect();
    lags.sort_by_key(|lag| std::cmp::Reverse(lag.backlog));
    Ok(lags)
}
