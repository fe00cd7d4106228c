//! Reading committed records, and finding offsets.

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;
use std::time::Duration;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::fetch_request::{FetchPartition, FetchTopic};
use kafka_protocol::messages::list_offsets_request::{ListOffsetsPartition, ListOffsetsTopic};
use kafka_protocol::messages::{FetchRequest, ListOffsetsRequest};

use super::{Address, Cluster, millis, topic_name};
use crate::error::check;
use crate::record::wire::{Slice, Slices};
use crate::{Error, Result};

const READ_COMMITTED: i8 = 1;
const PARTITION_FETCH_BYTES: i32 = 1 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Position {
    Start,
    /// After the last record that is not part of an open transaction.
    End,
    /// After the last record of all.
    UncommittedEnd,
    /// The first record with this timestamp or a later one, or else the end.
    Time(i64),
}

/// What one fetch found in one partition.
#[derive(Debug)]
pub struct Fetched {
    topic: String,
    slices: Slices,
    pub log_start: i64,
    /// Where the committed records ended at the time.
    pub end: i64,
}

impl Fetched {
    pub(crate) fn wire_bytes(&self) -> usize {
        self.slices.wire_bytes()
    }
}

impl Iterator for Fetched {
    type Item = Result<Slice>;

    fn next(&mut self) -> Option<Self::Item> {
        Some(self.slices.next()?.map_err(|error| {
            let (partition, offset) = self.slices.position();
            let topic = &self.topic;
            Error::Data(format!("cannot read {topic}, partition {partition}, at {offset}: {error}"))
        }))
    }
}

impl Cluster {
    /// One attempt to read a partition, which does not wait for new records.
    pub async fn fetch(&self, topic: &str, partition: i32, from: i64) -> Result<Fetched> {
        let (leader, wanted) = (self.leader(topic, partition).await?, [(partition, from)]);
        let mut fetched = self.fetch_from(&leader, topic, &wanted, 1, Duration::ZERO).await?;
        fetched.remove(&partition).unwrap_or_else(|| Err(Error::unanswered("read a partition")))
    }

    /// Groups partitions by their leader. Those without one are left out.
    pub(crate) async fn by_leader(
        &self,
        topic: &str,
        partitions: &[i32],
    ) -> Result<HashMap<Address, Vec<i32>>> {
        let leaders = self.leaders(topic).await?;
        let mut groups: HashMap<_, Vec<_>> = HashMap::new();
        for &partition in partitions {
            match leaders.get(partition as usize) {
                Some(Some(leader)) => groups.entry(leader.clone()).or_default().push(partition),
                _ => self.forget(topic),
            }
        }
        Ok(groups)
    }

    /// Reads about `mebibytes` from these partitions and offsets, the first ones first.
    pub(crate) async fn fetch_from(
        &self,
        leader: &Address,
        topic: &str,
        wanted: &[(i32, i64)],
        mebibytes: i32,
        wait: Duration,
    ) -> Result<BTreeMap<i32, Result<Fetched>>> {
        let partitions = wanted.iter().map(|&(partition, offset)| {
            FetchPartition::default()
                .with_partition(partition)
                .with_fetch_offset(offset)
                .with_partition_max_bytes(PARTITION_FETCH_BYTES)
        });
        let only = FetchTopic::default().with_topic(topic_name(topic));
        let request = FetchRequest::default()
            .with_max_wait_ms(millis(wait))
            .with_min_bytes(1)
            .with_max_bytes(mebibytes << 20)
            .with_isolation_level(READ_COMMITTED)
            .with_session_epoch(-1)
            .with_topics(vec![only.with_partitions(partitions.collect())]);
        let response = self.call(leader, &request).await.inspect_err(|_| self.forget(topic))?;
        check(response.error_code, None, || format!("read {topic}"))?;
        if response.responses.is_empty() {
            // A broker that throttles a fetch sends nothing.
            tokio::time::sleep(Duration::from_millis(
                response.throttle_time_ms.clamp(0, 1000) as u64
            ))
            .await;
        }

        let answers = response.responses.into_iter().flat_map(|topic| topic.partitions);
        let mut answers: HashMap<_, _> = answers.map(|data| (data.partition_index, data)).collect();
        let fetched = wanted.iter().map(|&(partition, from)| {
            let data = answers.remove(&partition).unwrap_or_default();
            let action = || format!("read {topic}, partition {partition}, at {from}");
            let fetched = check(data.error_code, None, action).map(|()| {
                let aborted = data.aborted_transactions.iter().flatten();
                let aborted = aborted.map(|txn| (txn.first_offset, txn.producer_id.0)).collect();
                let slices =
                    Slices::new(partition, from, data.records.unwrap_or_default(), aborted);
                let (log_start, end) = (data.log_start_offset, data.last_stable_offset);
                Fetched { topic: topic.into(), slices, log_start, end }
            });
            (partition, fetched.inspect_err(|_| self.forget(topic)))
        });
        Ok(fetched.collect())
    }

    pub async fn offset(&self, topic: &str, partition: i32, position: Position) -> Result<i64> {
        Ok(self.offsets(topic, &[partition], position).await?[&partition])
    }

    /// The offset of `position` in each of these partitions.
    pub async fn offsets(
        &self,
        topic: &str,
        partitions: &[i32],
        position: Position,
    ) -> Result<BTreeMap<i32, i64>> {
        let attempt = || async {
            let mut found = BTreeMap::new();
            if let Position::Time(_) = position {
                // Asked first, so that a record that comes meanwhile is not passed over.
                found = self.list_offsets(topic, partitions, Position::End).await?;
            }
            found.extend(self.list_offsets(topic, partitions, position).await?);
            if partitions.iter().any(|partition| !found.contains_key(partition)) {
                let action = format!("list the offsets of {topic}");
                return Err(Error::refused(ResponseError::LeaderNotAvailable, action));
            }
            Ok(found)
        };
        self.persist(|| async { attempt().await.inspect_err(|_| self.forget(topic)) }).await
    }

    async fn list_offsets(
        &self,
        topic: &str,
        partitions: &[i32],
        position: Position,
    ) -> Result<BTreeMap<i32, i64>> {
        let (timestamp, isolation) = match position {
            Position::Start => (-2, READ_COMMITTED),
            Position::End => (-1, READ_COMMITTED),
            Position::UncommittedEnd => (-1, 0),
            Position::Time(time) => (time.max(0), READ_COMMITTED),
        };
        let mut found = BTreeMap::new();
        for (leader, partitions) in self.by_leader(topic, partitions).await? {
            let partitions = partitions.into_iter().map(|partition| {
                ListOffsetsPartition::default()
                    .with_partition_index(partition)
                    .with_timestamp(timestamp)
            });
            let only = ListOffsetsTopic::default().with_name(topic_name(topic));
            let request = ListOffsetsRequest::default()
                .with_replica_id((-1).into())
                .with_isolation_level(isolation)
                .with_topics(vec![only.with_partitions(partitions.collect())]);
            let response = self.call(&leader, &request).await?;
            for answer in response.topics.iter().flat_map(|topic| &topic.partitions) {
                check(answer.error_code, None, || format!("list the offsets of {topic}"))?;
                found.extend(
                    (answer.offset >= 0).then_some((answer.partition_index, answer.offset)),
                );
            }
        }
        Ok(found)
    }

    /// Reads what is left of `offsets` in a partition. The last slice may go past them.
    pub fn read<'a>(
        &'a self,
        topic: &'a str,
        partition: i32,
        offsets: Range<i64>,
    ) -> TopicReader<'a> {
        TopicReader { cluster: self, topic, partition, offsets, fetched: None }
    }

    /// Reads a partition from `from` to its present end, waiting for open transactions.
    pub async fn read_on<'a>(
        &'a self,
        topic: &'a str,
        partition: i32,
        from: i64,
    ) -> Result<TopicReader<'a>> {
        let end = self.offset(topic, partition, Position::UncommittedEnd).await?;
        Ok(self.read(topic, partition, from..end))
    }
}

pub struct TopicReader<'a> {
    cluster: &'a Cluster,
    topic: &'a str,
    partition: i32,
    offsets: Range<i64>,
    fetched: Option<Fetched>,
}

impl TopicReader<'_> {
    pub async fn next(&mut self) -> Result<Option<Slice>> {
        let Self { cluster, topic, partition, .. } = *self;
        let mut attempts = 0;
        while !self.offsets.is_empty() {
            if let Some(slice) = self.fetched.as_mut().and_then(Iterator::next).transpose()? {
                self.offsets.start = slice.offsets.end;
                return Ok(Some(slice));
            }
            self.fetched = None;
            if attempts > 0 {
                tokio::time::sleep(Duration::from_millis(20)).await;
            }
            attempts += 1;
            let from = self.offsets.start;
            match cluster.persist(|| cluster.fetch(topic, partition, from)).await {
                Err(error) if error.code() == Some(ResponseError::OffsetOutOfRange) => {
                    self.offsets.start = cluster.offset(topic, partition, Position::Start).await?;
                    if self.offsets.start <= from {
                        return Err(error);
                    }
                }
                fetched => self.fetched = Some(fetched?),
            }
        }
        Ok(None)
    }
}
