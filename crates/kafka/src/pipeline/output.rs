//! What sinks write to Kafka with.

use std::collections::HashSet;
use std::sync::Arc;

use cotenant_tenancy::TenantId;

use super::Reader;
use crate::client::{Cluster, NewTopic, Producer, WriteError};
use crate::record::{Content, Header, Record, Records};
use crate::{Result, Retention};

/// Added, in this order, after the headers of a record that is set aside.
const ADDED: [&str; 6] = [
    "cotenant-format",
    "cotenant-reason",
    "cotenant-topic",
    "cotenant-partition",
    "cotenant-offset",
    Output::TENANT_HEADER,
];
const FORMAT: &str = "aside/1";
const KEPT_FOR_GOOD: [(&str, &str); 3] =
    [("cleanup.policy", "delete"), ("retention.ms", "-1"), ("retention.bytes", "-1")];

pub struct Output {
    pub cluster: Cluster,
    pub reader: Reader,
    /// Part of the pipeline's transaction, if it has one.
    pub producer: Producer,
    /// The side topics whose retention has been looked at. Held while one is created.
    kept: tokio::sync::Mutex<HashSet<String>>,
}

impl Output {
    /// Names the tenant of a record that was set aside, and of an envelope.
    pub const TENANT_HEADER: &str = "cotenant-tenant";

    pub(super) fn new(cluster: &Cluster, reader: &Reader, producer: Producer) -> Self {
        Self {
            cluster: cluster.clone(),
            reader: reader.clone(),
            producer,
            kept: Default::default(),
        }
    }

    /// Writes each list of records to its partition of `topic`.
    pub async fn write(
        &self,
        topic: &str,
        lists: impl IntoIterator<Item = (i32, impl Into<Arc<Records>>)>,
    ) -> Result<(), WriteError> {
        let write = |(partition, records)| self.producer.write(topic, partition, records);
        let (mut failure, mut maybe_written) = (None, false);
        for write in lists.into_iter().map(write).collect::<Vec<_>>() {
            let result = write.await;
            maybe_written |= result.as_ref().err().is_none_or(|error| error.maybe_written);
            failure = failure.or(result.err());
        }
        failure.map_or(Ok(()), |failure| Err(WriteError { maybe_written, ..failure }))
    }

    /// Copies records to a quarantine or dead-letter topic, with their origin and the reason.
    pub async fn set_aside(
        &self,
        topic: &str,
        tenant: Option<&TenantId>,
        records: &Records,
        reason: impl Fn(Record<'_>) -> String,
    ) -> Result<(), WriteError> {
        self.ensure_kept(topic, 1).await?;
        let mut marked = Records::default();
        for record in records.iter() {
            let (reason, partition, offset) =
                (reason(record), record.partition.to_string(), record.offset.to_string());
            let tenant = tenant.map_or("", TenantId::as_str);
            let values = [FORMAT, &reason, &self.reader.topic, &partition, &offset, tenant];
            let added = ADDED.into_iter().zip(values).map(|(name, value)| Header::new(name, value));
            push_with_headers(
                &mut marked,
                record,
                &record.headers().chain(added).collect::<Vec<_>>(),
            );
        }
        self.write(topic, [(0, marked)]).await
    }

    /// For a new topic. A broker's default is a single copy, so a replicated source has the say.
    pub(crate) async fn replication(&self, chosen: Option<i16>) -> Result<Option<i16>> {
        if chosen.is_some() {
            return Ok(chosen);
        }
        let of_source = self.cluster.replication(&self.reader.topic).await?;
        Ok(i16::try_from(of_source).ok().filter(|copies| *copies > 1))
    }

    /// Makes sure of a topic that keeps its records for good and takes any that the source does.
    pub(super) async fn ensure_kept(&self, name: &str, partitions: i32) -> Result<()> {
        let mut inspected = self.kept.lock().await;
        if self.cluster.partition_count(name).await.is_ok_and(|count| count >= partitions) {
            if inspected.insert(name.into())
                && let Ok(retention) = Retention::of(&self.cluster, name).await
                && (retention.age.is_some() || retention.bytes.is_some())
                && !self.lift_default_retention(name).await.unwrap_or(false)
            {
                tracing::warn!("{name} has a limited retention, so records can be lost from it");
            }
            return Ok(());
        }
        let source = Retention::of(&self.cluster, &self.reader.topic).await.unwrap_or_default();
        let largest =
            (source.max_message_bytes + (1 << 20)).clamp(8 << 20, i32::MAX as u64).to_string();
        let config = KEPT_FOR_GOOD.into_iter().chain([("max.message.bytes", largest.as_str())]);
        let topic = NewTopic {
            name: name.into(),
            partitions: Some(partitions),
            replication: self.replication(self.reader.side_topics.replication).await?,
            config: config.map(|(name, value)| (name.into(), value.into())).collect(),
        };
        self.cluster.ensure_topic(&topic).await.map(drop)
    }

    /// A broker creates a topic that a consumer asks for, with a retention that nobody has chosen.
    /// False if somebody has.
    async fn lift_default_retention(&self, topic: &str) -> Result<bool> {
        if self.cluster.sets_any(topic, &KEPT_FOR_GOOD.map(|(name, _)| name)).await? {
            return Ok(false);
        }
        let changes = KEPT_FOR_GOOD.map(|(name, value)| (name.into(), Some(value.into())));
        self.cluster.alter_topic(topic, &changes.into()).await.map(|()| true)
    }
}

/// Records as they were before they were set aside. Others stay as they are.
pub(crate) fn restore_set_aside(records: &Records) -> Records {
    fn number<T: std::str::FromStr>(header: &Header<'_>) -> Option<T> {
        str::from_utf8(header.value?).ok()?.parse().ok()
    }
    let mut restored = Records::default();
    for mut record in records.iter() {
        let mut headers: Vec<_> = record.headers().collect();
        if let Some([format, _, _, partition, offset, _]) = headers.last_chunk()
            && *format == Header::new(ADDED[0], FORMAT)
            && let Some(origin) = number(partition).zip(number(offset))
        {
            (record.partition, record.offset) = origin;
            headers.truncate(headers.len() - ADDED.len());
        }
        push_with_headers(&mut restored, record, &headers);
    }
    restored
}

fn push_with_headers(out: &mut Records, record: Record<'_>, headers: &[Header<'_>]) {
    out.push_like(record, Content { key: record.key(), value: record.value(), headers });
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_record_that_version_1_set_aside_is_restored() {
        let text = "own=1 cotenant-format=aside/1 cotenant-reason=refused cotenant-topic=in \
                    cotenant-partition=3 cotenant-offset=42 cotenant-tenant=acme";
        let pairs = text.split(' ').filter_map(|pair| pair.split_once('='));
        let headers = Vec::from_iter(pairs.map(|(name, value)| Header::new(name, value)));
        let mut stored = Records::default();
        stored.push_new(7, Content { key: None, value: Some(b"v"), headers: &headers });
        let restored = restore_set_aside(&stored);
        let record = restored.iter().next().unwrap();
        assert_eq!((record.partition, record.offset, record.value()), (3, 42, Some(&b"v"[..])));
        assert!(record.headers().eq([Header::new("own", "1")]));
    }
}
