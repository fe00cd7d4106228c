//! A mixed topic to a topic per tenant.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use cotenant_tenancy::TenantId;
use parking_lot::Mutex;

use super::{by_key, large_batches};
use crate::client::{Coalescer, NewTopic};
use crate::engine::Policy;
use crate::names::{OWN_PREFIX, collision_key};
use crate::pipeline::Output;
use crate::retention::settings_for_copies;
use crate::{Delivery, Error, Failure, Pace, Reader, Result, Sink, Template, Tenants};

/// Once the limit is reached, topics are not counted again for this long.
const RECOUNT: Duration = Duration::from_secs(10);

pub struct Route {
    to: Template,
    create: Option<CreateTopics>,
    /// By name and whether its tenant is declared. The answer is whether the limit allowed it.
    creations: Coalescer<(String, bool), bool>,
    full_since: Mutex<Option<Instant>>,
}

#[derive(Clone, Debug)]
pub struct CreateTopics {
    /// No topic is created for an undeclared tenant once this many match the template.
    pub max: usize,
    /// `None` is the broker's default.
    pub partitions: Option<i32>,
    /// `None` is the source's.
    pub replication: Option<i16>,
}

impl Default for CreateTopics {
    fn default() -> Self {
        Self { max: 1000, partitions: None, replication: None }
    }
}

#[derive(Clone, Debug, Default)]
pub struct Destination {
    /// Instead of the route's template. Tenants can share a topic this way.
    pub topic: Option<Template>,
    pub paused: bool,
}

impl Route {
    /// Without `create`, a tenant waits until its topic exists.
    pub fn new(to: Template, create: Option<CreateTopics>) -> Self {
        Self { to, create, creations: Coalescer::default(), full_since: Mutex::default() }
    }

    fn topic_of(&self, tenant: &TenantId, destination: &Destination) -> String {
        destination.topic.as_ref().unwrap_or(&self.to).fill(tenant)
    }

    async fn create_all(
        &self,
        output: &Output,
        create: &CreateTopics,
        wanted: Vec<(String, bool)>,
    ) -> Result<HashMap<(String, bool), Result<bool>>> {
        let cluster = &output.cluster;
        let replication = output.replication(create.replication).await?;
        let config = settings_for_copies(cluster, &output.reader.topic).await?;
        let (mut room, mut existing) = (0, HashMap::new());
        let known_full = self.full_since.lock().is_some_and(|since| since.elapsed() < RECOUNT);
        if !known_full && wanted.iter().any(|(_, declared)| !declared) {
            existing = cluster.list_topics().await?;
            let matching = existing.keys().filter(|name| self.to.tenant_in(name).is_some());
            room = create.max.saturating_sub(matching.count());
            *self.full_since.lock() = (room == 0).then(Instant::now);
        }
        let mut has_room = || room.checked_sub(1).map(|left| room = left).is_some();
        let allowed = wanted
            .iter()
            .filter(|(name, declared)| *declared || existing.contains_key(name) || has_room());
        let topics = allowed.map(|(name, _)| NewTopic {
            name: name.clone(),
            partitions: create.partitions,
            replication,
            config: config.clone(),
        });
        let topics: Vec<NewTopic> = topics.collect();
        let created = cluster.create_topics(&topics).await?;
        let answer = |key: (String, bool)| {
            let result =
                created.get(&key.0).map_or(Ok(false), |result| result.clone().map(|()| true));
            (key, result)
        };
        Ok(wanted.into_iter().map(answer).collect())
    }
}

/// Whether writing there would feed the source, or reach a topic of Kafka's or ours.
fn is_reserved(topic: &str, reader: &Reader) -> bool {
    let alike = |a: u8, b: u8| a == b || (b"._".contains(&a) && b"._".contains(&b));
    let collides = |own: &str| {
        own.len() == topic.len() && own.bytes().zip(topic.bytes()).all(|(a, b)| alike(a, b))
    };
    topic.starts_with("__") || topic.starts_with(OWN_PREFIX) || reader.own_topics().any(collides)
}

impl Sink for Route {
    type Settings = Destination;
    const PACE: Pace = Pace::Briefly;

    fn check(&self, reader: &Reader, tenants: &Tenants<Destination>) -> Result<()> {
        let (to, refuse) = (&self.to, |reason: String| Err(Error::Settings(reason)));
        if to.fixed().is_some() {
            return refuse(format!("--to needs {{tenant}} in it, as in '{to}.{{tenant}}'"));
        }
        if to.is_bare() && tenants.others.is_some() {
            return refuse("with --to '{tenant}' a record could name any topic: add a prefix, or declare the tenants".into());
        }
        // The checks here and the limit on topics go by `to`.
        let own = tenants.others.as_ref().and_then(|others| others.topic.as_ref());
        if let Some(own) = own.filter(|own| own.fixed().is_none() && *own != to) {
            return refuse(format!(
                "undeclared tenants can share a topic or go by --to, but not by {own}: give that \
                 as --to, or declare the tenants"
            ));
        }
        if to.to_string().starts_with(OWN_PREFIX) {
            return refuse(format!(
                "topics that start with {OWN_PREFIX:?} are kept for cotenant's own use"
            ));
        }
        if let Some(name) =
            reader.side_topics.names().into_iter().find(|name| to.tenant_in(name).is_some())
        {
            return refuse(format!(
                "{name} matches {to}, so a tenant could be given it: choose another name"
            ));
        }
        let mut owners: HashMap<String, String> = HashMap::new();
        for (id, destination) in &tenants.declared {
            let topic = self.topic_of(id, destination);
            if is_reserved(&topic, reader) {
                return refuse(format!(
                    "tenant {id} cannot be routed to {topic}, which has another job"
                ));
            }
            let rival = to.tenant_in(&topic).filter(|rival| rival != id);
            if let Some(rival) =
                rival.filter(|rival| tenants.get(rival).is_some_and(|d| d.topic.is_none()))
            {
                return refuse(format!(
                    "tenant {id} is routed to {topic}, which {to} gives to tenant {rival}"
                ));
            }
            if let Some(other) =
                owners.insert(collision_key(&topic), topic.clone()).filter(|other| *other != topic)
            {
                return refuse(format!("Kafka cannot have both {topic} and {other}"));
            }
        }
        Ok(())
    }

    fn policy(&self, destination: &Destination) -> Policy {
        large_batches(destination.paused)
    }

    async fn deliver(&self, delivery: Delivery<'_, Destination>) -> Result<(), Failure> {
        let (output, cluster) = (delivery.output, &delivery.output.cluster);
        let topic = self.topic_of(delivery.tenant, delivery.settings);
        if is_reserved(&topic, &output.reader) {
            return Err(Failure::Quarantine("reserved-topic"));
        }
        let partitions = match (cluster.partition_count(&topic).await, &self.create) {
            (Err(error), Some(create)) if error.is_missing_topic() => {
                let key = (topic.clone(), delivery.declared);
                if !Box::pin(self.creations.get(key, |all| self.create_all(output, create, all)))
                    .await?
                {
                    return Err(Failure::Quarantine("topic-limit"));
                }
                cluster.partition_count(&topic).await?
            }
            (Err(error), None) if error.is_missing_topic() => {
                return Err(Failure::Retry(format!(
                    "{topic} does not exist: create it, or use --create-topics"
                )));
            }
            (count, _) => count?,
        };
        Ok(output.write(&topic, by_key(delivery.records, partitions)).await?)
    }
}
