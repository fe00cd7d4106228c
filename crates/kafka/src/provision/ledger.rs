//! The record of what is ours, in a compacted topic: see docs/kafka-formats.md.

use std::collections::BTreeMap;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use cotenant_tenancy::{Secret, TenantId};
use serde::{Deserialize, Serialize};

use super::resource::Resource;
use crate::client::sasl::{MIN_ITERATIONS, Mechanism};
use crate::client::{Cluster, NewTopic, Producer};
use crate::record::{Content, Records, now_ms};
use crate::{Error, Result};

pub(super) const VERSION: u32 = 1;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Entry {
    pub version: u32,
    pub tenant: TenantId,
    pub from_api: bool,
    /// It is a topic that has outlived its tenant.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub orphaned: bool,
    /// The names of the topic settings or quota limits that we set.
    pub settings: Vec<String>,
    /// Kafka does not give credentials back, so this is how a changed password is noticed.
    pub password: Option<Fingerprint>,
}

/// As slow to guess from as the broker's own copy, and of no use for logging in.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Fingerprint {
    pub salt: String,
    hash: String,
}

impl Fingerprint {
    pub fn new(password: &Secret, salt: String) -> Self {
        let hash = Mechanism::ScramSha256.salted_password(
            password.expose(),
            salt.as_bytes(),
            MIN_ITERATIONS,
        );
        Self { salt, hash: BASE64_STANDARD.encode(hash) }
    }
}

pub(super) async fn read(cluster: &Cluster, topic: &str) -> Result<BTreeMap<Resource, Entry>> {
    let mut entries = BTreeMap::new();
    match cluster.current_partition_count(topic).await {
        Err(error) if error.is_missing_topic() => return Ok(entries),
        count => count?,
    };
    let mut reader = cluster.read_on(topic, 0, 0).await?;
    while let Some(slice) = reader.next().await? {
        for record in slice.records.iter() {
            let unreadable = || {
                let offset = record.offset;
                Error::Data(format!(
                    "{topic} is no ledger, or of a newer cotenant: see offset {offset}"
                ))
            };
            let key = record.key().unwrap_or_default();
            let resource = serde_json::from_slice(key).map_err(|_| unreadable())?;
            match record.value().map(serde_json::from_slice::<Entry>) {
                None => entries.remove(&resource),
                Some(Ok(entry)) if entry.version == VERSION => entries.insert(resource, entry),
                Some(_) => return Err(unreadable()),
            };
        }
    }
    Ok(entries)
}

/// `None` removes an entry.
pub(super) async fn write(
    cluster: &Cluster,
    name: &str,
    entries: &[(&Resource, Option<Entry>)],
) -> Result<()> {
    if entries.is_empty() {
        return Ok(());
    }
    let config = [("cleanup.policy".into(), "compact".into())].into();
    cluster
        .ensure_topic(&NewTopic {
            name: name.into(),
            partitions: Some(1),
            replication: None,
            config,
        })
        .await?;
    let mut records = Records::default();
    for (resource, entry) in entries {
        let key = serde_json::to_vec(resource).expect("plain fields");
        let value = entry.as_ref().map(|entry| serde_json::to_vec(entry).expect("plain fields"));
        records
            .push_new(now_ms(), Content { key: Some(&key), value: value.as_deref(), headers: &[] });
    }
    let producer = Producer::new(cluster);
    producer.write(name, 0, records).await.map(drop).map_err(|failure| failure.error)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_entry_of_version_1_is_read() {
        let key: Resource = serde_json::from_str(r#"{"user":"acme"}"#).unwrap();
        let value = r#"{"version":1,"tenant":"acme","from_api":true,"settings":["retention.ms"],
            "password":{"salt":"c2FsdA","hash":"aGFzaA=="}}"#;
        let entry: Entry = serde_json::from_str(value).unwrap();
        assert_eq!((key, entry.version), (Resource::User("acme".into()), VERSION));
        assert!(entry.from_api && !entry.orphaned && entry.settings == ["retention.ms"]);
        assert_eq!(entry.password.unwrap().salt, "c2FsdA");
    }
}
