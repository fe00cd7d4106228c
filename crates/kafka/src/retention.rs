//! How long a topic keeps a record.

use std::collections::BTreeMap;
use std::time::Duration;

use kafka_protocol::ResponseError::TopicAuthorizationFailed;

use crate::Result;
use crate::client::Cluster;

/// The default is a topic of which nothing is known, so that any record may go at any time.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Retention {
    /// The age from which a record may be deleted or compacted away.
    pub age: Option<Duration>,
    /// The size of a partition from which its oldest records are deleted.
    pub bytes: Option<u64>,
    pub max_message_bytes: u64,
}

impl Default for Retention {
    fn default() -> Self {
        Self { age: Some(Duration::ZERO), bytes: None, max_message_bytes: 0 }
    }
}

async fn settings(cluster: &Cluster, topic: &str) -> Result<BTreeMap<String, String>> {
    let names = [
        "cleanup.policy",
        "retention.ms",
        "retention.bytes",
        "min.compaction.lag.ms",
        "max.message.bytes",
    ];
    Ok(cluster.topic_configs(&[topic], Some(&names)).await?.remove(topic).unwrap_or_default())
}

/// Those of the source's settings by which it keeps or takes more than Kafka's defaults do.
/// Copies keep their timestamps, so a shorter retention would delete a backlog as it arrives.
pub(crate) async fn settings_for_copies(
    cluster: &Cluster,
    source: &str,
) -> Result<BTreeMap<String, String>> {
    let mut settings = match settings(cluster, source).await {
        Err(error) if error.code() == Some(TopicAuthorizationFailed) => BTreeMap::new(),
        settings => settings?,
    };
    // -1, for no limit, is not a u64.
    let exceeds = |value: &str, default| !value.parse::<u64>().is_ok_and(|it| it <= default);
    settings.retain(|name, value| match name.as_str() {
        "cleanup.policy" => value == "compact",
        "retention.ms" => exceeds(value, 7 * 24 * 3_600_000),
        "max.message.bytes" => exceeds(value, 1_048_588),
        _ => false,
    });
    Ok(settings)
}

impl Retention {
    pub async fn of(cluster: &Cluster, topic: &str) -> Result<Self> {
        Ok(Self::from_config(&settings(cluster, topic).await?))
    }

    fn from_config(config: &BTreeMap<String, String>) -> Self {
        // -1, for no limit, is not a u64.
        let number = |name: &str| config.get(name).and_then(|value| value.parse::<u64>().ok());
        let policy = config.get("cleanup.policy").map_or("delete", String::as_str);
        let (deletes, compacts) = (policy.contains("delete"), policy.contains("compact"));
        let deleted_at = number("retention.ms").filter(|_| deletes);
        let compacted_at = compacts.then(|| number("min.compaction.lag.ms").unwrap_or(0));
        Self {
            age: deleted_at.into_iter().chain(compacted_at).min().map(Duration::from_millis),
            bytes: number("retention.bytes").filter(|_| deletes),
            max_message_bytes: number("max.message.bytes").unwrap_or(0),
        }
    }
}
