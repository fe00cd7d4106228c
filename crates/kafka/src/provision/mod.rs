//! Each tenant's topics, SCRAM user, ACLs and quotas.
//!
//! What is wanted is compared with what the cluster has. A ledger in the cluster says which of
//! those things are ours, and no others are changed.

mod admin;
mod apply;
mod ledger;
mod plan;
mod resource;
mod wanted;

use std::collections::BTreeMap;
use std::path::PathBuf;

use cotenant_tenancy::{Secret, TenantId};

pub use plan::{Action, Change, Plan};

use crate::Template;

/// A tenant's user is named by its id. It may use the groups and transactional ids that start
/// with its id and a dot, and the group that is named by its id alone.
#[derive(Clone, Debug)]
pub struct TenantSpec {
    pub id: TenantId,
    /// Whether only the gateway's API knows of it.
    pub from_api: bool,
    pub password: Option<Secret>,
    pub topics: Vec<TopicSpec>,
    /// Also let it read and write every topic that starts with its id and a dot.
    pub prefixed_topics: bool,
    pub quotas: Vec<QuotaSpec>,
}

#[derive(Clone, Debug)]
pub struct TopicSpec {
    pub name: Template,
    /// `None` is the broker's default.
    pub partitions: Option<i32>,
    pub replication: Option<i16>,
    pub config: BTreeMap<String, String>,
    pub read: bool,
    pub write: bool,
}

/// Limits on each broker, for the tenant's user, for a client id, or for the two together.
#[derive(Clone, Debug, Default)]
pub struct QuotaSpec {
    pub by_user: bool,
    /// `{tenant}` is filled in.
    pub client_id: Option<String>,
    pub produce_bytes_per_second: Option<u64>,
    pub consume_bytes_per_second: Option<u64>,
    /// Of one broker thread's time.
    pub request_percent: Option<f64>,
}

#[derive(Clone, Debug)]
pub struct Options {
    /// The topic that records what is managed. Each configuration needs its own.
    pub ledger: String,
    /// Whether the API's tenants are among those given. If not, their things are left alone.
    pub api_listed: bool,
    /// Delete the managed topics that are no longer wanted.
    pub delete_topics: bool,
    /// Take over wanted things that somebody else made.
    pub adopt: bool,
    /// False for a cluster without an authorizer.
    pub acls: bool,
    /// Has a password file for each tenant that is given none. Missing ones are generated.
    pub password_dir: Option<PathBuf>,
    /// Topics and groups that no tenant may be given by way of its id.
    pub shared_topics: Vec<String>,
    pub shared_groups: Vec<String>,
    /// Where `route` writes. No tenant's prefix may cover another's topic there.
    pub routed_to: Option<Template>,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            ledger: "cotenant.ledger".into(),
            api_listed: false,
            delete_topics: false,
            adopt: false,
            acls: true,
            password_dir: None,
            shared_topics: Vec::new(),
            shared_groups: Vec::new(),
            routed_to: None,
        }
    }
}
