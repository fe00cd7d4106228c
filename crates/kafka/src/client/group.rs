//! A consumer group's offsets, and membership by the classic protocol with the `range` assignor.
//! Ordinary consumers and tools see an ordinary group.

use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::{Buf, Bytes};
use kafka_protocol::ResponseError;
use kafka_protocol::messages::consumer_protocol_assignment::TopicPartition;
use kafka_protocol::messages::join_group_request::JoinGroupRequestProtocol;
use kafka_protocol::messages::join_group_response::JoinGroupResponseMember;
use kafka_protocol::messages::leave_group_request::MemberIdentity;
use kafka_protocol::messages::offset_commit_request::{
    OffsetCommitRequestPartition, OffsetCommitRequestTopic,
};
use kafka_protocol::messages::offset_fetch_request::OffsetFetchRequestTopic;
use kafka_protocol::messages::sync_group_request::SyncGroupRequestAssignment;
use kafka_protocol::messages::{
    ConsumerProtocolAssignment, ConsumerProtocolSubscription, GroupId, HeartbeatRequest,
    JoinGroupRequest, LeaveGroupRequest, OffsetCommitRequest, OffsetFetchRequest, SyncGroupRequest,
};
use kafka_protocol::protocol::{Decodable, Encodable, StrBytes};

use super::coordinator::{Coordinator, Role, first_error};
use super::{Cluster, millis, text, topic_name};
use crate::{Error, Result};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Commit {
    pub offset: i64,
    pub metadata: String,
}

/// A group that reads one topic.
#[derive(Clone)]
pub struct Group {
    pub(super) coordinator: Arc<Coordinator>,
    pub(super) topic: String,
}

pub(crate) struct Member {
    pub group: Group,
    pub(super) id: StrBytes,
    pub(super) generation: i32,
}

impl Group {
    pub fn new(cluster: &Cluster, name: &str, topic: &str) -> Self {
        Self {
            coordinator: Coordinator::new(cluster, Role::Group, name).into(),
            topic: topic.into(),
        }
    }

    /// Waits for commits that are part of an open transaction.
    pub async fn committed(&self, partitions: &[i32]) -> Result<BTreeMap<i32, Commit>> {
        let topic = OffsetFetchRequestTopic::default()
            .with_name(topic_name(&self.topic))
            .with_partition_indexes(partitions.to_vec());
        let request = OffsetFetchRequest::default()
            .with_group_id(self.id())
            .with_topics(Some(vec![topic]))
            .with_require_stable(true);
        let response =
            self.coordinator.call("read the offsets of the group", &request, |response| {
                let partitions = response.topics.iter().flat_map(|topic| &topic.partitions);
                first_error(partitions.map(|p| p.error_code).chain([response.error_code]))
            });
        let partitions = response.await?.topics.into_iter().flat_map(|topic| topic.partitions);
        let commits = partitions.filter(|p| p.committed_offset >= 0).map(|p| {
            let metadata = p.metadata.unwrap_or_default().to_string();
            (p.partition_index, Commit { offset: p.committed_offset, metadata })
        });
        Ok(commits.collect())
    }

    /// Sets the offsets of a group that has no members.
    pub async fn reset(&self, commits: &BTreeMap<i32, Commit>) -> Result<()> {
        Member::new(self.clone()).commit(commits).await
    }

    pub(super) fn id(&self) -> GroupId {
        GroupId(self.coordinator.key.clone())
    }
}

impl Member {
    pub fn new(group: Group) -> Self {
        Self { group, id: StrBytes::new(), generation: -1 }
    }

    /// Joins, or joins again, and returns this member's partitions.
    pub async fn join(&mut self) -> Result<Vec<i32>> {
        use ResponseError::{IllegalGeneration, RebalanceInProgress, UnknownMemberId};
        loop {
            match self.join_once().await.map_err(|error| (error.code(), error)) {
                Ok(Some(partitions)) => return Ok(partitions),
                Ok(None) | Err((Some(RebalanceInProgress | IllegalGeneration), _)) => {}
                Err((Some(UnknownMemberId), _)) => self.id = StrBytes::new(),
                Err((_, error)) => return Err(error),
            }
        }
    }

    /// `None` if the coordinator has only handed out an id.
    async fn join_once(&mut self) -> Result<Option<Vec<i32>>> {
        let Group { coordinator, topic } = &self.group;
        let settings = coordinator.cluster.settings();
        let subscription = ConsumerProtocolSubscription::default().with_topics(vec![text(topic)]);
        let range = JoinGroupRequestProtocol::default().with_name(text("range"));
        let request = JoinGroupRequest::default()
            .with_group_id(self.group.id())
            .with_member_id(self.id.clone())
            .with_session_timeout_ms(millis(settings.session_timeout))
            .with_rebalance_timeout_ms(millis(settings.rebalance_timeout))
            .with_protocol_type(text("consumer"))
            .with_protocols(vec![range.with_metadata(pack(&subscription))]);
        let needs_id = ResponseError::MemberIdRequired.code();
        let joined = coordinator
            .call("join the group", &request, |r| {
                if r.error_code == needs_id { 0 } else { r.error_code }
            })
            .await?;
        (self.id, self.generation) = (joined.member_id, joined.generation_id);
        if joined.error_code == needs_id {
            return Ok(None);
        }

        // Only the leader is told of the members.
        let request = SyncGroupRequest::default()
            .with_group_id(self.group.id())
            .with_member_id(self.id.clone())
            .with_generation_id(self.generation)
            .with_assignments(assign_ranges(&coordinator.cluster, joined.members).await?);
        let synced = coordinator.call("join the group", &request, |r| r.error_code).await?;
        let assigned = unpack::<ConsumerProtocolAssignment>(synced.assignment)?.assigned_partitions;
        let ours = assigned.into_iter().filter(|assigned| assigned.topic.as_str() == topic);
        Ok(Some(ours.flat_map(|assigned| assigned.partitions).collect()))
    }

    pub async fn heartbeat(&self) -> Result<()> {
        let request = HeartbeatRequest::default()
            .with_group_id(self.group.id())
            .with_member_id(self.id.clone())
            .with_generation_id(self.generation);
        self.group.coordinator.call("stay in the group", &request, |r| r.error_code).await.map(drop)
    }

    pub async fn commit(&self, commits: &BTreeMap<i32, Commit>) -> Result<()> {
        let partitions = commits.iter().map(|(&partition, commit)| {
            OffsetCommitRequestPartition::default()
                .with_partition_index(partition)
                .with_committed_offset(commit.offset)
                .with_committed_metadata(Some(text(&commit.metadata)))
        });
        let topic = OffsetCommitRequestTopic::default().with_name(topic_name(&self.group.topic));
        let request = OffsetCommitRequest::default()
            .with_group_id(self.group.id())
            .with_member_id(self.id.clone())
            .with_generation_id_or_member_epoch(self.generation)
            .with_topics(vec![topic.with_partitions(partitions.collect())]);
        let response = self.group.coordinator.call("commit for the group", &request, |response| {
            first_error(response.topics.iter().flat_map(|t| &t.partitions).map(|p| p.error_code))
        });
        response.await.map(drop)
    }

    pub async fn leave(&self) -> Result<()> {
        let request = LeaveGroupRequest::default()
            .with_group_id(self.group.id())
            .with_members(vec![MemberIdentity::default().with_member_id(self.id.clone())]);
        self.group.coordinator.call("leave the group", &request, |r| r.error_code).await.map(drop)
    }
}

async fn assign_ranges(
    cluster: &Cluster,
    mut members: Vec<JoinGroupResponseMember>,
) -> Result<Vec<SyncGroupRequestAssignment>> {
    members.sort_by(|a, b| a.member_id.cmp(&b.member_id));
    let mut readers: BTreeMap<StrBytes, Vec<usize>> = BTreeMap::new();
    for (index, member) in members.iter().enumerate() {
        for topic in unpack::<ConsumerProtocolSubscription>(member.metadata.clone())?.topics {
            readers.entry(topic).or_default().push(index);
        }
    }
    let mut shares = vec![ConsumerProtocolAssignment::default(); members.len()];
    for (topic, readers) in readers {
        let count = match cluster.current_partition_count(&topic).await {
            Err(error) if error.is_missing_topic() => continue,
            count => count? as usize,
        };
        let bound = |rank: usize| (rank * count).div_ceil(readers.len()) as i32;
        for (rank, &index) in readers.iter().enumerate() {
            let share = TopicPartition::default()
                .with_topic(topic.clone().into())
                .with_partitions((bound(rank)..bound(rank + 1)).collect());
            shares[index].assigned_partitions.push(share);
        }
    }
    let assignments = members.into_iter().zip(shares).map(|(member, share)| {
        SyncGroupRequestAssignment::default()
            .with_member_id(member.member_id)
            .with_assignment(pack(&share))
    });
    Ok(assignments.collect())
}

/// Version 0 of a subscription or an assignment. Later versions only add fields at the end.
fn pack(message: &impl Encodable) -> Bytes {
    let mut bytes = vec![0, 0];
    message.encode(&mut bytes, 0).expect("topic names are short");
    bytes.into()
}

fn unpack<T: Decodable + Default>(mut bytes: Bytes) -> Result<T> {
    if bytes.try_get_i16().is_err() {
        return Ok(T::default());
    }
    T::decode(&mut bytes, 0)
        .map_err(|error| Error::Data(format!("a member of the group is not a consumer: {error}")))
}
