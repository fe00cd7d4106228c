//! Creating, describing and trimming topics.

use std::collections::{BTreeMap, HashMap};

use kafka_protocol::ResponseError;
use kafka_protocol::messages::create_partitions_request::CreatePartitionsTopic;
use kafka_protocol::messages::create_topics_request::{CreatableTopic, CreatableTopicConfig};
use kafka_protocol::messages::delete_records_request::{
    DeleteRecordsPartition, DeleteRecordsTopic,
};
use kafka_protocol::messages::describe_configs_request::DescribeConfigsResource;
use kafka_protocol::messages::incremental_alter_configs_request::{
    AlterConfigsResource, AlterableConfig,
};
use kafka_protocol::messages::{
    CreatePartitionsRequest, CreateTopicsRequest, DeleteRecordsRequest, DeleteTopicsRequest,
    DescribeConfigsRequest, IncrementalAlterConfigsRequest,
};

use super::{Cluster, millis, text, topic_name};
use crate::error::check;
use crate::{Error, Result};

const SET_ON_TOPIC: i8 = 1;
const TOPIC_RESOURCE: i8 = 2;
/// A controller refuses a request that makes more than 10,000 metadata records.
const TOPICS_PER_REQUEST: usize = 100;

/// `None` is the broker's default.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct NewTopic {
    pub name: String,
    pub partitions: Option<i32>,
    pub replication: Option<i16>,
    pub config: BTreeMap<String, String>,
}

impl Cluster {
    /// Creates the topics that do not exist. Returns when the brokers know of them.
    pub async fn create_topics(&self, topics: &[NewTopic]) -> Result<HashMap<String, Result<()>>> {
        let mut results = HashMap::new();
        for some in topics.chunks(TOPICS_PER_REQUEST) {
            let request = CreateTopicsRequest::default()
                .with_topics(some.iter().map(creatable).collect())
                .with_timeout_ms(self.admin_timeout_ms());
            for topic in self.call_admin(&request).await?.topics {
                let name = topic.name.to_string();
                let exists = topic.error_code == ResponseError::TopicAlreadyExists.code();
                let code = if exists { 0 } else { topic.error_code };
                let result = check(code, topic.error_message.as_ref(), || format!("create {name}"));
                results.insert(name, result);
            }
        }
        let created = results.iter().filter(|(_, result)| result.is_ok());
        let created: Vec<String> = created.map(|(name, _)| name.clone()).collect();
        self.persist(|| async {
            let found = self.look_up(Some(created.clone())).await?;
            found
                .into_values()
                .filter_map(Result::err)
                .find(Error::is_transient)
                .map_or(Ok(()), Err)
        })
        .await?;
        Ok(results)
    }

    /// Creates the topic or adds partitions to it, as needed. Returns its partition count.
    pub async fn ensure_topic(&self, topic: &NewTopic) -> Result<i32> {
        let count = match self.partition_count(&topic.name).await {
            Err(error) if error.is_missing_topic() => {
                let results = self.create_topics(std::slice::from_ref(topic)).await?;
                results.into_values().collect::<Result<()>>()?;
                self.partition_count(&topic.name).await?
            }
            count => count?,
        };
        let Some(wanted) = topic.partitions.filter(|&wanted| wanted > count) else {
            return Ok(count);
        };
        self.forget(&topic.name);
        let more = CreatePartitionsTopic::default()
            .with_name(topic_name(&topic.name))
            .with_count(wanted)
            .with_assignments(None);
        let request = CreatePartitionsRequest::default()
            .with_topics(vec![more])
            .with_timeout_ms(self.admin_timeout_ms());
        for result in self.call_admin(&request).await?.results {
            let action = || format!("add partitions to {}", topic.name);
            check(result.error_code, result.error_message.as_ref(), action)?;
        }
        Ok(wanted)
    }

    pub async fn delete_topic(&self, name: &str) -> Result<()> {
        let request = DeleteTopicsRequest::default()
            .with_topic_names(vec![topic_name(name)])
            .with_timeout_ms(self.admin_timeout_ms());
        self.forget(name);
        self.call_admin(&request).await?.responses.iter().try_for_each(|result| {
            check(result.error_code, result.error_message.as_ref(), || format!("delete {name}"))
        })
    }

    /// The settings in force, defaults included: those named, or with `None` all.
    pub async fn topic_configs(
        &self,
        topics: &[&str],
        names: Option<&[&str]>,
    ) -> Result<HashMap<String, BTreeMap<String, String>>> {
        self.configs_from(topics, names, |_| true).await
    }

    /// Whether any of these is set on the topic, and not left to the broker.
    pub(crate) async fn sets_any(&self, topic: &str, names: &[&str]) -> Result<bool> {
        let own = self.configs_from(&[topic], Some(names), |source| source == SET_ON_TOPIC).await?;
        Ok(own.values().any(|settings| !settings.is_empty()))
    }

    async fn configs_from(
        &self,
        topics: &[&str],
        names: Option<&[&str]>,
        is_wanted: fn(i8) -> bool,
    ) -> Result<HashMap<String, BTreeMap<String, String>>> {
        let mut configs = HashMap::new();
        for some in topics.chunks(TOPICS_PER_REQUEST) {
            let resources = some.iter().map(|topic| {
                DescribeConfigsResource::default()
                    .with_resource_type(TOPIC_RESOURCE)
                    .with_resource_name(text(topic))
                    .with_configuration_keys(
                        names.map(|names| names.iter().map(|n| text(n)).collect()),
                    )
            });
            let request = DescribeConfigsRequest::default().with_resources(resources.collect());
            for topic in self.call_admin(&request).await?.results {
                let name = topic.resource_name.to_string();
                check(topic.error_code, None, || format!("read the settings of {name}"))?;
                let values = topic.configs.into_iter().filter(|c| is_wanted(c.config_source));
                let values =
                    values.filter_map(|c| Some((c.name.to_string(), c.value?.to_string())));
                configs.insert(name, values.collect());
            }
        }
        Ok(configs)
    }

    /// Sets each setting, or with `None` returns it to the default.
    pub async fn alter_topic(
        &self,
        name: &str,
        changes: &BTreeMap<String, Option<String>>,
    ) -> Result<()> {
        let configs = changes.iter().map(|(name, value)| {
            AlterableConfig::default()
                .with_name(text(name))
                .with_config_operation(value.is_none().into())
                .with_value(value.as_deref().map(text))
        });
        let topic = AlterConfigsResource::default()
            .with_resource_type(TOPIC_RESOURCE)
            .with_resource_name(text(name))
            .with_configs(configs.collect());
        let request = IncrementalAlterConfigsRequest::default().with_resources(vec![topic]);
        self.call_admin(&request).await?.responses.iter().try_for_each(|result| {
            check(result.error_code, result.error_message.as_ref(), || format!("change {name}"))
        })
    }

    /// Deletes a partition's records below `offset`.
    pub async fn delete_records(&self, topic: &str, partition: i32, offset: i64) -> Result<()> {
        let below =
            DeleteRecordsPartition::default().with_partition_index(partition).with_offset(offset);
        let only =
            DeleteRecordsTopic::default().with_name(topic_name(topic)).with_partitions(vec![below]);
        let request = DeleteRecordsRequest::default()
            .with_topics(vec![only])
            .with_timeout_ms(self.admin_timeout_ms());
        let response = self.call(&self.leader(topic, partition).await?, &request).await?;
        let mut results = response.topics.iter().flat_map(|topic| &topic.partitions);
        results.try_for_each(|result| check(result.error_code, None, || format!("trim {topic}")))
    }

    fn admin_timeout_ms(&self) -> i32 {
        millis(self.settings().request_timeout)
    }
}

fn creatable(topic: &NewTopic) -> CreatableTopic {
    let configs = topic.config.iter().map(|(name, value)| {
        CreatableTopicConfig::default().with_name(text(name)).with_value(Some(text(value)))
    });
    CreatableTopic::default()
        .with_name(topic_name(&topic.name))
        .with_num_partitions(topic.partitions.unwrap_or(-1))
        .with_replication_factor(topic.replication.unwrap_or(-1))
        .with_configs(configs.collect())
}
