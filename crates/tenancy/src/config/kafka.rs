//! The Kafka settings of the configuration file.

use serde::Deserialize;

/// The `[kafka]` section.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct KafkaSection {}

/// A `[tenants.NAME.kafka]` or `[tiers.NAME.kafka]` section.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct KafkaTenantSection {}

impl KafkaTenantSection {
    /// These settings, with the tier's wherever one is not set.
    pub fn or(self, _tier: &Self) -> Self {
        self
    }
}
