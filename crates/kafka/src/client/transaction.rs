//! Transactions. There is no abort: starting a producer with the same id aborts what is open.

use std::collections::{BTreeMap, HashMap};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use kafka_protocol::ResponseError;
use kafka_protocol::messages::add_partitions_to_txn_request::AddPartitionsToTxnTopic;
use kafka_protocol::messages::txn_offset_commit_request::{
    TxnOffsetCommitRequestPartition, TxnOffsetCommitRequestTopic,
};
use kafka_protocol::messages::{
    AddOffsetsToTxnRequest, AddPartitionsToTxnRequest, EndTxnRequest, InitProducerIdRequest,
    TopicName, TransactionalId, TxnOffsetCommitRequest,
};

use super::coordinator::{Coordinator, Role, first_error};
use super::{Cluster, Coalescer, Commit, Member, Producer, millis, text, topic_name};
use crate::error::check;
use crate::record::wire::Stamp;
use crate::{Error, Result};

type Partition = (TopicName, i32);

pub(super) struct Transaction {
    coordinator: Coordinator,
    pub stamp: Stamp,
    number: AtomicU64,
    open: AtomicBool,
    additions: Coalescer<Partition, ()>,
}

impl Producer {
    /// Fences every earlier producer with this id, and aborts its open transaction.
    pub async fn transactional(cluster: &Cluster, id: &str) -> Result<Self> {
        let coordinator = Coordinator::new(cluster, Role::Transaction, id);
        let request = InitProducerIdRequest::default()
            .with_transactional_id(Some(text(id).into()))
            .with_transaction_timeout_ms(millis(cluster.settings().transaction_timeout));
        let given =
            coordinator.call("use the transactional id", &request, |r| r.error_code).await?;
        let (producer_id, epoch) = (given.producer_id.0, given.producer_epoch);
        let stamp = Stamp { producer_id, epoch, sequence: 0, transactional: true };
        let (number, open, additions) = Default::default();
        Ok(Self::with(cluster, Some(Transaction { coordinator, stamp, number, open, additions })))
    }

    pub(crate) fn has_open_transaction(&self) -> bool {
        self.shared.transaction.as_ref().is_some_and(|transaction| transaction.open.load(Relaxed))
    }

    /// Commits what has been written, with the member's offsets. No write may be under way, and
    /// after an error the producer is of no further use.
    pub(crate) async fn commit(
        &self,
        member: &Member,
        commits: &BTreeMap<i32, Commit>,
    ) -> Result<()> {
        let Some(transaction) = &self.shared.transaction else {
            return member.commit(commits).await;
        };
        if !commits.is_empty() {
            transaction.add_offsets(member, commits).await?;
        }
        let request = EndTxnRequest::default()
            .with_transactional_id(transaction.id())
            .with_producer_id(transaction.stamp.producer_id.into())
            .with_producer_epoch(transaction.stamp.epoch)
            .with_committed(true);
        transaction.coordinator.call("commit the transaction", &request, |r| r.error_code).await?;
        transaction.number.fetch_add(1, Relaxed);
        transaction.open.store(false, Relaxed);
        Ok(())
    }
}

impl Transaction {
    pub fn id(&self) -> TransactionalId {
        self.coordinator.key.clone().into()
    }

    /// Counts the transactions.
    pub fn number(&self) -> u64 {
        self.number.load(Relaxed)
    }

    pub async fn add(&self, topic: &TopicName, partition: i32) -> Result<()> {
        self.additions.get((topic.clone(), partition), |all| self.add_all(all)).await?;
        self.open.store(true, Relaxed);
        Ok(())
    }

    /// If one partition is refused, the others get the transient `OperationNotAttempted`.
    async fn add_all(&self, all: Vec<Partition>) -> Result<HashMap<Partition, Result<()>>> {
        let mut by_topic: HashMap<TopicName, Vec<i32>> = HashMap::new();
        for (topic, partition) in all {
            by_topic.entry(topic).or_default().push(partition);
        }
        let topics = by_topic.into_iter().map(|(name, partitions)| {
            AddPartitionsToTxnTopic::default().with_name(name).with_partitions(partitions)
        });
        let request = AddPartitionsToTxnRequest::default()
            .with_v3_and_below_transactional_id(self.id())
            .with_v3_and_below_producer_id(self.stamp.producer_id.into())
            .with_v3_and_below_producer_epoch(self.stamp.epoch)
            .with_v3_and_below_topics(topics.collect());
        let of_one_partition = [
            ResponseError::UnknownTopicOrPartition,
            ResponseError::TopicAuthorizationFailed,
            ResponseError::OperationNotAttempted,
        ]
        .map(|error| error.code());
        let response = self.coordinator.call("write in the transaction", &request, |response| {
            let topics = response.results_by_topic_v3_and_below.iter();
            let codes =
                topics.flat_map(|t| &t.results_by_partition).map(|p| p.partition_error_code);
            first_error(codes.filter(|code| !of_one_partition.contains(code)))
        });
        let mut results = HashMap::new();
        for topic in response.await?.results_by_topic_v3_and_below {
            for partition in topic.results_by_partition {
                let action = || format!("write to {}", topic.name.as_str());
                let result = check(partition.partition_error_code, None, action);
                results.insert((topic.name.clone(), partition.partition_index), result);
            }
        }
        Ok(results)
    }

    async fn add_offsets(
        &self,
        member: &Member,
        commits: &BTreeMap<i32, Commit>,
    ) -> Result<(), Error> {
        let request = AddOffsetsToTxnRequest::default()
            .with_transactional_id(self.id())
            .with_producer_id(self.stamp.producer_id.into())
            .with_producer_epoch(self.stamp.epoch)
            .with_group_id(member.group.id());
        self.coordinator.call("commit the transaction", &request, |r| r.error_code).await?;

        let partitions = commits.iter().map(|(&partition, commit)| {
            TxnOffsetCommitRequestPartition::default()
                .with_partition_index(partition)
                .with_committed_offset(commit.offset)
                .with_committed_metadata(Some(text(&commit.metadata)))
        });
        let topic =
            TxnOffsetCommitRequestTopic::default().with_name(topic_name(&member.group.topic));
        let request = TxnOffsetCommitRequest::default()
            .with_transactional_id(self.id())
            .with_producer_id(self.stamp.producer_id.into())
            .with_producer_epoch(self.stamp.epoch)
            .with_group_id(member.group.id())
            .with_member_id(member.id.clone())
            .with_generation_id_or_member_epoch(member.generation)
            .with_topics(vec![topic.with_partitions(partitions.collect())]);
        let response =
            member.group.coordinator.call("commit for the group", &request, |response| {
                first_error(
                    response.topics.iter().flat_map(|t| &t.partitions).map(|p| p.error_code),
                )
            });
        response.await.map(drop)
    }
}
