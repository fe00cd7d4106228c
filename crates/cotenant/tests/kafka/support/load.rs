//! Numbered records, and a check that they all arrive in key order.

use std::collections::{BTreeMap, HashMap};

use cotenant_kafka::client::partition_of;
use cotenant_kafka::record::{Content, Header, Record, Records, now_ms};

use super::Kafka;

const KEYS_PER_TENANT: u64 = 7;
const RECORDS_PER_WRITE: usize = 20_000;

/// Writes records with the header `tenant`, the key `TENANT/N` and a value that starts with the
/// number of the key's earlier records.
pub struct Load {
    pub topic: String,
    partitions: i32,
    pub value_bytes: usize,
    pub sent: BTreeMap<String, u64>,
}

impl Load {
    /// Creates the topic.
    pub fn new(kafka: &Kafka, topic: &str, partitions: i32, config: &str) -> Self {
        kafka.create(topic, partitions, config);
        Self { topic: topic.into(), partitions, value_bytes: 40, sent: BTreeMap::new() }
    }

    /// How many records its tenant had sent before this one.
    #[allow(dead_code, reason = "for the benchmark")]
    pub fn position(key: &str, value: &str) -> u64 {
        let number = |text: Option<&str>| text.unwrap().parse::<u64>().unwrap();
        number(value.split(' ').next()) * KEYS_PER_TENANT + number(key.split('/').nth(1))
    }

    /// Sends `count` records, from each of `tenants` in turn.
    pub fn send(&mut self, kafka: &Kafka, tenants: &[impl AsRef<str>], count: usize) {
        let mut turns = tenants.iter().cycle().take(count).peekable();
        while turns.peek().is_some() {
            let (mut lists, now) = (HashMap::<i32, Records>::new(), now_ms());
            for tenant in turns.by_ref().take(RECORDS_PER_WRITE).map(AsRef::as_ref) {
                let sent = self.sent.entry(tenant.into()).or_default();
                let key = format!("{tenant}/{}", *sent % KEYS_PER_TENANT);
                let value = padded(*sent / KEYS_PER_TENANT, self.value_bytes);
                *sent += 1;
                let headers = &[Header::new("tenant", tenant)];
                let content = Content { key: Some(key.as_bytes()), value: Some(&value), headers };
                lists
                    .entry(partition_of(key.as_bytes(), self.partitions))
                    .or_default()
                    .push_new(now, content);
            }
            kafka.write(&self.topic, lists).unwrap();
        }
    }
}

/// A number, a space, and dots up to `length`.
fn padded(number: u64, length: usize) -> Vec<u8> {
    let mut value = format!("{number} ").into_bytes();
    value.resize(length.max(value.len()), b'.');
    value
}

pub fn tenant_of(record: Record<'_>) -> &str {
    let header = record.headers().find(|header| header.name == b"tenant");
    str::from_utf8(header.unwrap().value.unwrap()).unwrap()
}

#[derive(Default)]
pub struct Received {
    next_by_key: HashMap<String, u64>,
    by_tenant: HashMap<String, u64>,
    pub repeats: u64,
    /// Records that came for the wrong tenant, or before an earlier one of their key.
    faults: Vec<String>,
}

impl Received {
    pub fn add(&mut self, tenant: &str, key: &str, value: &str) {
        let number: u64 = value.split(' ').next().unwrap().parse().unwrap();
        let next = self.next_by_key.entry(key.into()).or_default();
        if key.split('/').next() != Some(tenant) || number > *next {
            self.faults.push(format!("tenant {tenant} got {number} of {key} while {next} was due"));
        } else if number < *next {
            self.repeats += 1;
        } else {
            *next += 1;
            *self.by_tenant.entry(tenant.into()).or_default() += 1;
        }
    }

    pub fn add_all(&mut self, tenant: &str, records: &Records) {
        let text = |field| str::from_utf8(Option::unwrap(field)).unwrap();
        records
            .iter()
            .for_each(|record| self.add(tenant, text(record.key()), text(record.value())));
    }

    /// What is in the topics `PREFIX.TENANT`.
    pub fn routed(kafka: &Kafka, prefix: &str, load: &Load) -> Self {
        let mut received = Self::default();
        for tenant in load.sent.keys() {
            received.add_all(tenant, &kafka.read(&format!("{prefix}.{tenant}")));
        }
        received
    }

    #[track_caller]
    pub fn count(&self, tenant: &str) -> u64 {
        assert!(self.faults.is_empty(), "{} faults, first: {}", self.faults.len(), self.faults[0]);
        self.by_tenant.get(tenant).copied().unwrap_or(0)
    }

    /// Whether all has come from the tenants whose names start with `prefix`.
    #[track_caller]
    pub fn has_all(&self, load: &Load, prefix: &str) -> bool {
        let mut chosen =
            load.sent.iter().filter(|(tenant, _)| tenant.starts_with(prefix)).peekable();
        assert!(chosen.peek().is_some(), "no tenant starts with {prefix:?}");
        chosen.all(|(tenant, &sent)| self.count(tenant) == sent)
    }
}
