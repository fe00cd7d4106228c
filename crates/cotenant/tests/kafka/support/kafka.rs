//! A blocking client.

use std::collections::BTreeMap;

use cotenant_kafka::client::{
    Cluster, Commit, Group, NewTopic, Position, Producer, Properties, WriteError,
};
use cotenant_kafka::record::{Content, Records, now_ms};
use cotenant_kafka::{Lag, Result};
use cotenant_testkit::Broker;
use tokio::runtime::{Builder, Runtime};

use super::{Cotenant, until};

pub struct Kafka {
    pub address: String,
    pub cluster: Cluster,
    producer: Producer,
    runtime: Runtime,
}

impl Kafka {
    /// On the broker that the tests share. Each test names its topics and groups after itself.
    pub fn shared() -> Self {
        Self::new(Broker::shared())
    }

    pub fn new(broker: &Broker) -> Self {
        Self::connect(&broker.address(), "default.api.timeout.ms=200000").unwrap()
    }

    pub fn connect(address: &str, lines: &str) -> Result<Self> {
        let mut properties = Properties::default();
        properties.set("bootstrap.servers", address).read(lines)?;
        let runtime = Builder::new_current_thread().enable_all().build().unwrap();
        let cluster = runtime.block_on(Cluster::connect(properties))?;
        Ok(Self { address: address.into(), producer: Producer::new(&cluster), cluster, runtime })
    }

    pub fn wait<T>(&self, future: impl Future<Output = T>) -> T {
        self.runtime.block_on(future)
    }

    /// `cotenant kafka COMMAND` on this broker.
    pub fn cotenant(&self, command: &str) -> Cotenant {
        Cotenant::new(command).args(&format!("--brokers {}", self.address))
    }

    /// A command that reads `topic` in the group of the same name.
    pub fn reader(&self, command: &str, topic: &str) -> Cotenant {
        self.cotenant(command)
            .args(&format!("--from {topic} --group {topic} --tenant header:tenant"))
    }

    /// `config` is `NAME=VALUE NAME=VALUE`.
    pub fn create(&self, name: &str, partitions: i32, config: &str) {
        let config = settings(config).collect();
        let topic =
            NewTopic { name: name.into(), partitions: Some(partitions), replication: None, config };
        self.wait(self.cluster.ensure_topic(&topic)).unwrap();
        until("the topic has its partitions", || {
            self.partitions(name).len() == partitions as usize
        });
        self.offsets(name, Position::End);
    }

    pub fn alter(&self, name: &str, config: &str) {
        let changes = settings(config).map(|(name, value)| (name, Some(value))).collect();
        self.wait(self.cluster.alter_topic(name, &changes)).unwrap();
    }

    pub fn has(&self, topic: &str) -> bool {
        !self.partitions(topic).is_empty()
    }

    pub fn partitions(&self, topic: &str) -> Vec<i32> {
        match self.wait(self.cluster.current_partition_count(topic)) {
            Err(error) if error.is_missing_topic() => Vec::new(),
            count => (0..count.unwrap()).collect(),
        }
    }

    pub fn offsets(&self, topic: &str, position: Position) -> Vec<i64> {
        let partitions = self.partitions(topic);
        self.wait(self.cluster.offsets(topic, &partitions, position))
            .unwrap()
            .into_values()
            .collect()
    }

    pub fn write(
        &self,
        topic: &str,
        lists: impl IntoIterator<Item = (i32, Records)>,
    ) -> Result<(), WriteError> {
        self.wait(async {
            let writes = lists
                .into_iter()
                .map(|(partition, list)| self.producer.write(topic, partition, list));
            for write in writes.collect::<Vec<_>>() {
                write.await?;
            }
            Ok(())
        })
    }

    pub fn write_one(&self, topic: &str, content: Content<'_>) -> Result<(), WriteError> {
        let mut records = Records::default();
        records.push_new(now_ms(), content);
        self.write(topic, [(0, records)])
    }

    /// What is committed in the topic now, partition by partition. Empty if there is no topic.
    pub fn read(&self, topic: &str) -> Records {
        let mut all = Records::default();
        let ends = if self.has(topic) { self.offsets(topic, Position::End) } else { Vec::new() };
        for (end, partition) in ends.into_iter().zip(0..) {
            let mut reader = self.cluster.read(topic, partition, 0..end);
            while let Some(slice) = self.wait(reader.next()).unwrap() {
                slice.records.iter().for_each(|record| all.push(record));
            }
        }
        all
    }

    /// Waits until no transaction is open in the topics whose names start with `prefix`. A broker
    /// answers a commit first, and shows its records afterwards.
    pub fn settle(&self, prefix: &str) {
        let topics = self.wait(self.cluster.list_topics()).unwrap();
        for topic in topics.keys().filter(|topic| topic.starts_with(prefix)) {
            until("the last transaction has ended", || {
                self.offsets(topic, Position::UncommittedEnd) == self.offsets(topic, Position::End)
            });
        }
    }

    pub fn committed(&self, group: &str, topic: &str) -> BTreeMap<i32, Commit> {
        let partitions = self.partitions(topic);
        self.wait(Group::new(&self.cluster, group, topic).committed(&partitions)).unwrap()
    }

    /// Of the group that has the topic's name, by tenant.
    pub fn lag(&self, topic: &str) -> BTreeMap<String, Lag> {
        let lags =
            cotenant_kafka::lag::measure(&self.cluster, topic, topic, "header:tenant".parse().ok());
        let name = |lag: &Lag| lag.tenant.as_ref().map(ToString::to_string).unwrap_or_default();
        self.wait(lags).unwrap().into_iter().map(|lag| (name(&lag), lag)).collect()
    }
}

fn settings(text: &str) -> impl Iterator<Item = (String, String)> {
    let pairs = text.split_whitespace().map(|pair| pair.split_once('=').unwrap());
    pairs.map(|(name, value)| (name.into(), value.into()))
}
