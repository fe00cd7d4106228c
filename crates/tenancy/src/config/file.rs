//! The configuration file as it is written, with the position of each setting.

use std::collections::BTreeMap;
use std::num::{NonZeroU32, NonZeroU64};
use std::path::PathBuf;

use serde::Deserialize;
use toml::Spanned;

use super::billing::{Prices, UsageSection};
use super::kafka::{KafkaSection, KafkaTenantSection};
use super::policy::{Percent, Ttl, TtlRuleSection};
use super::values::{Endpoint, Listen, Placement, WhenFull};
use crate::{ByteSize, Naming, PasswordHash, Secret, TenantId, TimeSpan};

pub(super) type Setting<T> = Option<Spanned<T>>;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct File {
    pub listen: Setting<Listen>,
    pub workers: Setting<NonZeroU32>,
    pub state_pool: Setting<String>,
    pub state_dir: Setting<PathBuf>,
    pub admin: Setting<AdminSection>,
    pub tls: Option<super::tls::TlsSection>,
    #[serde(default)]
    pub limits: LimitsSection,
    #[serde(default)]
    pub metrics: MetricsSection,
    #[serde(default)]
    pub alerts: super::alerts::AlertsSection,
    #[serde(default)]
    pub scans: super::alerts::ScansSection,
    #[serde(default)]
    pub usage: UsageSection,
    #[serde(default)]
    pub prices: Prices,
    #[serde(default)]
    pub pools: BTreeMap<Spanned<String>, PoolSection>,
    #[serde(default)]
    pub tiers: BTreeMap<String, TierSection>,
    #[serde(default)]
    pub tenants: BTreeMap<Spanned<TenantId>, TenantSection>,
    pub kafka: Option<KafkaSection>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct AdminSection {
    pub listen: Setting<Listen>,
    pub token: Setting<Secret>,
    pub token_env: Setting<String>,
    pub token_file: Setting<PathBuf>,
    pub tls: Option<super::tls::AdminTlsSection>,
    #[serde(default)]
    pub tokens: super::tokens::TokenSections,
    pub tenant_url: Setting<String>,
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct MetricsSection {
    pub max_tenants: Option<usize>,
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct LimitsSection {
    pub max_clients: Option<NonZeroU32>,
    pub max_request: Setting<ByteSize>,
    pub client_buffer: Setting<ByteSize>,
    pub subscriber_buffer: Setting<ByteSize>,
    pub tenant_buffer: Setting<ByteSize>,
    pub total_buffer: Setting<ByteSize>,
    pub tenant_links: Option<NonZeroU32>,
    pub login_timeout: Setting<TimeSpan>,
    pub stall_timeout: Setting<TimeSpan>,
    pub backend_timeout: Setting<TimeSpan>,
    pub drain_timeout: Setting<TimeSpan>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct PoolSection {
    pub url: Setting<Secret>,
    pub url_env: Setting<String>,
    pub url_file: Setting<PathBuf>,
    pub sentinels: Setting<Vec<Endpoint>>,
    pub master: Setting<String>,
    pub sentinel_username: Option<String>,
    pub sentinel_password: Setting<Secret>,
    pub sentinel_password_env: Setting<String>,
    pub sentinel_password_file: Setting<PathBuf>,
    pub cluster: Setting<Vec<Endpoint>>,
    pub exclusive: Setting<bool>,
    pub tls: Setting<bool>,
    pub sentinel_tls: Option<bool>,
    pub tls_ca_file: Setting<PathBuf>,
    pub tls_cert_file: Setting<PathBuf>,
    pub tls_key_file: Setting<PathBuf>,
    pub tls_server_name: Setting<String>,
    pub tls_verify: Setting<super::Verify>,
    pub username: Option<String>,
    pub password: Setting<Secret>,
    pub password_env: Setting<String>,
    pub password_file: Setting<PathBuf>,
}

/// Declares a section that has the settings which a tenant can take from its tier.
/// Serde's `flatten` would lose both the positions and the check for unknown settings.
macro_rules! with_tier_settings {
    ($name:ident { $($own:tt)* }) => {
        #[derive(Default, Deserialize)]
        #[serde(deny_unknown_fields)]
        pub(super) struct $name {
            $($own)*
            pub max_memory: Setting<ByteSize>,
            pub max_keys: Setting<NonZeroU64>,
            pub max_ops: Setting<NonZeroU64>,
            pub max_bandwidth: Setting<ByteSize>,
            pub when_over_rate: Setting<super::WhenOverRate>,
            pub rate_burst: Setting<TimeSpan>,
            pub max_clients: Setting<NonZeroU32>,
            pub login_rate: Setting<NonZeroU32>,
            pub when_full: Setting<WhenFull>,
            pub weight: Setting<NonZeroU32>,
            pub placement: Setting<Placement>,
            pub naming: Setting<Naming>,
            pub replica_reads: Setting<super::replicas::KeyChoice>,
            pub replica_max_lag: Setting<TimeSpan>,
            pub replica_hot_reads: Setting<bool>,
            pub coalesce_reads: Setting<bool>,
            pub near_cache: Setting<super::replicas::KeyChoice>,
            pub near_cache_size: Setting<ByteSize>,
            pub compress: Setting<super::replicas::KeyChoice>,
            pub compress_with: Setting<super::Codec>,
            pub compress_from: Setting<ByteSize>,
            pub max_collection: Setting<NonZeroU32>,
            pub scripts: Setting<bool>,
            pub script_budget: Setting<TimeSpan>,
            pub script_cooldown: Setting<u16>,
            pub trusted: Setting<bool>,
            pub max_value: Setting<ByteSize>,
            pub max_elements: Setting<NonZeroU32>,
            pub allow_commands: Option<Vec<Spanned<String>>>,
            pub deny_commands: Option<Vec<Spanned<String>>>,
            pub default_ttl: Setting<Ttl>,
            pub max_ttl: Setting<Ttl>,
            pub ttl_jitter: Setting<Percent>,
            pub ttl_rules: Option<Vec<Spanned<TtlRuleSection>>>,
            pub slowlog_threshold: Setting<TimeSpan>,
            #[serde(default)]
            pub prices: Prices,
            #[serde(default)]
            pub kafka: KafkaTenantSection,
        }
    };
}

with_tier_settings!(TierSection {
    pub pools: Setting<Vec<Spanned<String>>>,
});

with_tier_settings!(TenantSection {
    pub password: Setting<Secret>,
    pub password_env: Setting<String>,
    pub password_file: Setting<PathBuf>,
    pub password_hash: Setting<PasswordHash>,
    #[serde(default)]
    pub client_names: Vec<Spanned<String>>,
    pub tls: Setting<bool>,
    pub backend_user: Setting<String>,
    pub backend_password: Setting<Secret>,
    pub backend_password_env: Setting<String>,
    pub backend_password_file: Setting<PathBuf>,
    pub pool: Setting<String>,
    pub tier: Setting<String>,
    pub listen: Setting<Listen>,
});
