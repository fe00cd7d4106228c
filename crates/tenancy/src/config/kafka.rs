//! The Kafka settings of the configuration file: see docs/kafka-reference.md.
//!
//! Their secrets are read only by the commands that use them, so a gateway can share the file.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::num::{NonZeroU16, NonZeroU32};
use std::path::PathBuf;
use std::str::FromStr;

use serde::Deserialize;
use serde::de::{self, Deserializer};
use toml::{Spanned, Value};

use super::file::Setting;
use crate::{ByteSize, Secret, TenantId, TimeSpan};

/// The `[kafka]` section.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct KafkaSection {
    #[serde(deserialize_with = "comma_separated")]
    pub brokers: Option<String>,
    pub client_config: Option<PathBuf>,
    pub client: Properties,
    pub sasl_password: Setting<Secret>,
    pub sasl_password_env: Setting<String>,
    pub sasl_password_file: Setting<PathBuf>,
    pub admin: Option<String>,

    pub from: Option<String>,
    pub group: Option<String>,
    pub tenant: Setting<String>,
    pub until_idle: bool,
    pub undeclared: Option<Undeclared>,
    pub buffer: Option<ByteSize>,
    pub metrics: Option<SocketAddr>,
    pub accept_loss: Vec<String>,
    pub quarantine_topic: Option<String>,
    pub dead_letter_topic: Option<String>,
    pub spill_topic: Option<String>,
    pub state_topic: Option<String>,
    pub replication: Option<NonZeroU16>,

    /// What a tenant gets where neither it nor its tier says otherwise.
    pub defaults: KafkaTenantSection,
    pub route: RouteSection,
    pub tail: TailSection,
    pub dispatch: DispatchSection,
    pub batch: BatchSection,
    pub apply: ApplySection,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct RouteSection {
    pub group: Option<String>,
    pub to: Setting<String>,
    pub create_topics: bool,
    pub partitions: Option<NonZeroU16>,
    pub max_topics: Option<usize>,
    pub exactly_once: bool,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct TailSection {
    pub group: Option<String>,
    pub only: Option<TenantId>,
    pub since: Setting<Value>,
    pub offset: Setting<Value>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct DispatchSection {
    pub group: Option<String>,
    pub workers: Option<NonZeroU16>,
    pub redrive: bool,
    pub only: Option<TenantId>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct BatchSection {
    pub group: Option<String>,
    pub to: Option<String>,
    pub create_topics: bool,
    pub partitions: Option<NonZeroU16>,
    pub max_records: Option<NonZeroU32>,
    pub max_bytes: Option<ByteSize>,
    pub max_age: Option<TimeSpan>,
    pub order: Option<BatchOrder>,
    pub exactly_once: bool,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ApplySection {
    pub ledger_topic: Option<String>,
    pub password_dir: Option<PathBuf>,
    pub delete_topics: bool,
    pub adopt: bool,
    pub no_acls: bool,
}

macro_rules! tenant_section {
    ($($field:ident: $type:ty,)*) => {
        /// A `[tenants.NAME.kafka]` or `[tiers.NAME.kafka]` section.
        #[derive(Clone, Debug, Default, Deserialize)]
        #[serde(default, deny_unknown_fields)]
        pub struct KafkaTenantSection {
            pub password: Setting<Secret>,
            pub password_env: Setting<String>,
            pub password_file: Setting<PathBuf>,
            $(pub $field: Option<$type>,)*
        }

        impl KafkaTenantSection {
            /// These settings, with the tier's wherever one is not set. A password is never taken.
            pub fn or(mut self, tier: &Self) -> Self {
                $(self.$field = self.$field.or_else(|| tier.$field.clone());)*
                self
            }
        }
    };
}

tenant_section! {
    paused: bool,
    route_to: Spanned<String>,
    handler: HandlerSection,
    weight: NonZeroU32,
    max_rate: NonZeroU32,
    concurrency: NonZeroU16,
    max_records: NonZeroU32,
    max_bytes: ByteSize,
    timeout: TimeSpan,
    backoff: TimeSpan,
    max_backoff: TimeSpan,
    on_failure: OnFailure,
    max_attempts: NonZeroU32,
    topics: Vec<TopicSection>,
    prefixed_topics: bool,
    quotas: Vec<QuotaSection>,
}

/// Has either `url` or `command`.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct HandlerSection {
    pub url: Option<Secret>,
    pub token: Setting<Secret>,
    pub token_env: Setting<String>,
    pub token_file: Setting<PathBuf>,
    pub command: Option<Vec<String>>,
    pub processes: Option<NonZeroU16>,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct TopicSection {
    pub name: Spanned<String>,
    pub partitions: Option<NonZeroU16>,
    pub replication: Option<NonZeroU16>,
    #[serde(default)]
    pub config: Properties,
    pub access: Option<Access>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct QuotaSection {
    pub by: Option<QuotaBy>,
    pub client_id: Option<String>,
    pub produce: Option<ByteSize>,
    pub consume: Option<ByteSize>,
    pub request_percent: Option<f64>,
}

/// Enums that a file or a flag may spell in any letter case, and with `_` for `-`.
macro_rules! choices {
    ($($name:ident { $($variant:ident = $text:literal),* })*) => {$(
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
        #[serde(try_from = "String")]
        pub enum $name { $($variant),* }

        impl FromStr for $name {
            type Err = String;

            fn from_str(text: &str) -> Result<Self, String> {
                match text.trim().to_ascii_lowercase().replace('_', "-").as_str() {
                    $($text => Ok(Self::$variant),)*
                    _ => Err(format!("the choices are {}", [$($text),*].join(", "))),
                }
            }
        }

        impl TryFrom<String> for $name {
            type Error = String;

            fn try_from(text: String) -> Result<Self, String> {
                text.parse()
            }
        }
    )*};
}

choices! {
    Undeclared { Quarantine = "quarantine", Accept = "accept" }
    BatchOrder { Spread = "spread", Key = "key" }
    OnFailure { Block = "block", DeadLetter = "dead-letter" }
    Access { Read = "read", Write = "write", ReadWrite = "read-write", None = "none" }
    QuotaBy { User = "user", ClientId = "client-id", Both = "both" }
}

/// Kafka's own settings. `a.b = 1` and `"a.b" = "1"` are the same.
#[derive(Clone, Debug, Default)]
pub struct Properties(pub BTreeMap<String, Secret>);

impl Properties {
    fn add(&mut self, name: String, value: Value) -> Result<(), String> {
        if let Value::Table(table) = value {
            return table
                .into_iter()
                .try_for_each(|(last, value)| self.add(format!("{name}.{last}"), value));
        }
        match self.0.insert(name.clone(), Secret::new(plain_text(&value))) {
            Some(_) => Err(format!("`{name}` is given twice")),
            None => Ok(()),
        }
    }
}

impl<'de> Deserialize<'de> for Properties {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let mut properties = Self::default();
        for (name, value) in BTreeMap::<String, Value>::deserialize(deserializer)? {
            properties.add(name, value).map_err(de::Error::custom)?;
        }
        Ok(properties)
    }
}

/// A value as it would be typed on a command line.
pub fn plain_text(value: &Value) -> String {
    match value {
        Value::String(text) => text.clone(),
        Value::Array(items) => items.iter().map(plain_text).collect::<Vec<_>>().join(","),
        Value::Datetime(time) => time.to_string(),
        other => other.to_string(),
    }
}

fn comma_separated<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<String>, D::Error> {
    Value::deserialize(deserializer).map(|value| Some(plain_text(&value)))
}
