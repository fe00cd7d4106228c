//! Which brokers there are, and which leads each partition.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use kafka_protocol::ResponseError;
use kafka_protocol::messages::MetadataRequest;
use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use parking_lot::Mutex;

use super::{Address, Cluster, Coalescer, topic_name};
use crate::error::check;
use crate::{Error, Result};

const MAX_AGE: Duration = Duration::from_secs(30);

/// By partition; `None` while it has no leader.
pub(super) type Leaders = Arc<[Option<Address>]>;

pub(super) struct Cache {
    known: Mutex<Known>,
    lookups: Coalescer<String, Leaders>,
}

struct Known {
    /// Those that failed last come last.
    addresses: Vec<Address>,
    controller: Option<Address>,
    topics: HashMap<String, (Leaders, Instant)>,
    ids: HashMap<String, u128>,
}

impl Cache {
    pub fn new(bootstrap: &[String]) -> Self {
        let addresses = bootstrap.iter().map(|address| address.as_str().into()).collect();
        let (topics, ids) = Default::default();
        let known = Known { addresses, controller: None, topics, ids };
        Self { known: Mutex::new(known), lookups: Coalescer::default() }
    }

    pub fn addresses(&self) -> Vec<Address> {
        self.known.lock().addresses.clone()
    }

    pub fn controller(&self) -> Address {
        let known = self.known.lock();
        known.controller.as_ref().unwrap_or(&known.addresses[0]).clone()
    }

    pub fn avoid(&self, address: &Address) {
        self.known.lock().addresses.sort_by_key(|other| other == address);
    }
}

pub(super) fn address_of(host: &str, port: i32) -> Address {
    if host.contains(':') { format!("[{host}]:{port}") } else { format!("{host}:{port}") }.into()
}

impl Cluster {
    /// From a cache that is at most 30 seconds old.
    pub async fn partition_count(&self, topic: &str) -> Result<i32> {
        Ok(self.leaders(topic).await?.len() as i32)
    }

    /// As [`Self::partition_count`], but asks a broker, and waits for one.
    pub async fn current_partition_count(&self, topic: &str) -> Result<i32> {
        self.forget(topic);
        self.persist(|| async {
            match self.partition_count(topic).await {
                Err(error) if error.is_missing_topic() => Ok(Err(error)),
                other => other.map(Ok),
            }
        })
        .await?
    }

    /// As last heard. A topic that is made anew under the same name has another.
    pub(crate) fn topic_id(&self, topic: &str) -> Option<u128> {
        self.0.metadata.known.lock().ids.get(topic).copied()
    }

    /// How many copies the topic's first partition has.
    pub async fn replication(&self, topic: &str) -> Result<usize> {
        let topic = MetadataRequestTopic::default().with_name(Some(topic_name(topic)));
        let request = MetadataRequest::default()
            .with_allow_auto_topic_creation(false)
            .with_topics(Some(vec![topic]));
        let topics = self.call_any(&request).await?.topics;
        let first = topics.iter().flat_map(|topic| &topic.partitions).next();
        Ok(first.map_or(0, |partition| partition.replica_nodes.len()))
    }

    /// The partition count of every topic that this client may see.
    pub async fn list_topics(&self) -> Result<HashMap<String, i32>> {
        let topics = self.persist(|| self.look_up(None)).await?;
        let count = |leaders: Result<Leaders>| leaders.map_or(0, |leaders| leaders.len() as i32);
        Ok(topics.into_iter().map(|(name, leaders)| (name, count(leaders))).collect())
    }

    pub(super) async fn leaders(&self, topic: &str) -> Result<Leaders> {
        let cached = self.0.metadata.known.lock().topics.get(topic).cloned();
        if let Some((leaders, _)) = cached.filter(|(_, fetched)| fetched.elapsed() < MAX_AGE) {
            return Ok(leaders);
        }
        Box::pin(self.0.metadata.lookups.get(topic.into(), |names| self.look_up(Some(names)))).await
    }

    pub(super) async fn leader(&self, topic: &str, partition: i32) -> Result<Address> {
        let leaders = self.leaders(topic).await?;
        let code = match leaders.get(partition as usize) {
            Some(Some(leader)) => return Ok(leader.clone()),
            Some(None) => ResponseError::LeaderNotAvailable,
            None => ResponseError::UnknownTopicOrPartition,
        };
        self.forget(topic);
        Err(Error::refused(code, format!("find partition {partition} of {topic}")))
    }

    pub(super) fn forget(&self, topic: &str) {
        self.0.metadata.known.lock().topics.remove(topic);
    }

    /// Asks about these topics, or with `None` about all.
    pub(super) async fn look_up(
        &self,
        names: Option<Vec<String>>,
    ) -> Result<HashMap<String, Result<Leaders>>> {
        let topic =
            |name: &String| MetadataRequestTopic::default().with_name(Some(topic_name(name)));
        let request = MetadataRequest::default()
            .with_allow_auto_topic_creation(false)
            .with_topics(names.as_ref().map(|names| names.iter().map(topic).collect()));
        let response = self.call_any(&request).await?;

        let brokers = response.brokers.iter();
        let brokers: HashMap<_, _> =
            brokers.map(|b| (b.node_id, address_of(&b.host, b.port))).collect();
        let mut known = self.0.metadata.known.lock();
        known.controller = brokers.get(&response.controller_id).cloned();
        for address in brokers.values() {
            if !known.addresses.contains(address) {
                known.addresses.push(address.clone());
            }
        }
        let topics = response.topics.into_iter().filter_map(|mut topic| {
            let name = topic.name?.to_string();
            topic.partitions.sort_by_key(|partition| partition.partition_index);
            let code = match topic.error_code {
                0 if topic.partitions.is_empty() => ResponseError::LeaderNotAvailable.code(),
                code => code,
            };
            let leaders = check(code, None, || format!("find the topic {name}")).map(|()| {
                topic.partitions.iter().map(|p| brokers.get(&p.leader_id).cloned()).collect()
            });
            if let (Ok(leaders), Some(_)) = (&leaders, &names) {
                known.topics.insert(name.clone(), (Leaders::clone(leaders), Instant::now()));
                let id = Some(topic.topic_id.as_u128()).filter(|id| *id != 0);
                known.ids.extend(id.map(|id| (name.clone(), id)));
            }
            Some((name, leaders))
        });
        Ok(topics.collect())
    }
}
