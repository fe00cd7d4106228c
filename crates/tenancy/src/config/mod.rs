//! The configuration: checked, with secrets read and tier defaults applied.

mod access;
mod admin_access;
mod alerts;
mod billing;
mod diagnostic;
mod file;
pub mod kafka;
mod keys;
mod policy;
mod rates;
#[cfg(test)]
mod reference;
mod replicas;
mod resolve;
mod run_time;
mod scripts;
mod secrets;
mod state;
mod tls;
mod tokens;
mod values;

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

pub use access::{Access, Bar, Rights};
pub use alerts::{AlertKind, Alerts, Scans};
pub use billing::{Billing, Price, Prices};
pub use diagnostic::{Diagnostic, Source, parse_toml, suggest};
use kafka::{KafkaSection, KafkaTenantSection};
pub use keys::{Compression, NearCache};
pub use policy::{Policy, TtlRule};
pub use rates::Rates;
pub use replicas::ReplicaReads;
pub use run_time::{Settings, Written};
pub use scripts::{ScriptUser, Scripts};
pub use secrets::SecretSetting;
pub use state::State;
pub use tls::{ClientTls, KeyPair, PemFile, ServerTls, client_name};
pub use tokens::Token;
pub use values::{Codec, Endpoint, Placement, Verify, WhenFull, WhenOverRate};

use crate::{ByteSize, Naming, PasswordHash, Secret, TenantId};

#[derive(Clone, Debug)]
pub struct Config {
    /// `None` in a file for Kafka alone.
    pub listen: Option<SocketAddr>,
    pub workers: Option<usize>,
    pub state: State,
    pub admin: Option<Admin>,
    pub tokens: Vec<Token>,
    pub tls: Option<ServerTls>,
    pub limits: Limits,
    /// How many tenants get metrics of their own.
    pub metrics_tenants: usize,
    pub alerts: Alerts,
    pub scans: Scans,
    pub billing: Billing,
    /// The names in allow and deny lists, each with the error to give if it is unknown. The command
    /// table, which this crate cannot see, checks them.
    pub command_names: BTreeMap<String, Diagnostic>,
    pub pools: BTreeMap<String, Pool>,
    pub tiers: BTreeMap<String, Tier>,
    /// As the file declares them. A gateway also has those that the API added, and its changes.
    pub tenants: BTreeMap<TenantId, Tenant>,
    pub written: Arc<Written>,
    pub kafka: Option<KafkaSection>,
    /// Settings that are accepted but do not do all that they say.
    pub warnings: Vec<Diagnostic>,
}

impl Config {
    pub fn load(path: &Path) -> Result<Self, Diagnostic> {
        let mut config = Self::parse(path, &diagnostic::read(path)?)?;
        config.state.dir = config.state.dir.or_else(|| state::default_dir(path));
        Ok(config)
    }

    /// `path` names the file in diagnostics, and relative paths start beside it.
    pub fn parse(path: &Path, text: &str) -> Result<Self, Diagnostic> {
        let source = Source::new(path, text);
        resolve::config(&source, source.parse()?)
    }
}

#[derive(Clone, Debug)]
pub struct Admin {
    pub listen: SocketAddr,
    pub token: Secret,
    /// Where tenants reach the gateways, and whether by TLS.
    pub tenant_url: Option<(Endpoint, bool)>,
    pub tls: Option<ServerTls>,
}

/// Bounds on what clients can make one gateway hold or wait for.
#[derive(Clone, Debug)]
pub struct Limits {
    pub max_clients: usize,
    pub max_request: ByteSize,
    pub client_buffer: ByteSize,
    pub subscriber_buffer: ByteSize,
    pub tenant_buffer: ByteSize,
    pub total_buffer: ByteSize,
    /// Backend connections that one tenant's blocked and watching clients may hold.
    pub tenant_links: usize,
    pub login_timeout: Duration,
    pub stall_timeout: Duration,
    pub backend_timeout: Duration,
    pub drain_timeout: Duration,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            max_clients: 65_000,
            max_request: ByteSize::mb(64),
            client_buffer: ByteSize::mb(192),
            subscriber_buffer: ByteSize::mb(32),
            tenant_buffer: ByteSize::mb(256),
            total_buffer: ByteSize::mb(320),
            tenant_links: 2000,
            login_timeout: Duration::from_secs(30),
            stall_timeout: Duration::from_secs(60),
            backend_timeout: Duration::from_secs(10),
            drain_timeout: Duration::from_secs(20),
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Pool {
    pub topology: Topology,
    pub tls: Option<ClientTls>,
    pub exclusive: bool,
    pub username: Option<String>,
    pub password: Option<Secret>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Topology {
    Standalone(Endpoint),
    Sentinel(Sentinels),
    Cluster(Vec<Endpoint>),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Sentinels {
    pub addresses: Vec<Endpoint>,
    /// The name under which they watch the primary.
    pub master: String,
    pub tls: Option<Box<ClientTls>>,
    pub username: Option<String>,
    pub password: Option<Secret>,
}

#[derive(Clone, Debug)]
pub struct Tier {
    pub pools: Vec<String>,
    pub kafka: KafkaTenantSection,
}

#[derive(Clone, Debug)]
pub struct Tenant {
    /// `None` for a tenant that is reached only through its own loopback port, or only uses Kafka.
    pub password: Option<PasswordHash>,
    pub access: Access,
    /// A client whose certificate has one of these names needs no password.
    pub client_names: Vec<String>,
    /// Whether its own port takes TLS.
    pub tls: bool,
    /// Where it may be placed at first, which need not be where it is. Empty in a file without pools.
    pub pools: Vec<String>,
    pub tier: Option<String>,
    pub listen: Option<SocketAddr>,
    pub max_memory: Option<ByteSize>,
    pub max_keys: Option<u64>,
    pub rates: Rates,
    pub when_full: WhenFull,
    pub weight: u32,
    pub placement: Placement,
    pub naming: Naming,

    pub scripts: Scripts,
    pub policy: Policy,
    pub slowlog_threshold: Duration,
    pub kafka: KafkaTenantSection,
}
