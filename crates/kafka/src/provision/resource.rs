//! The things that can be managed. Their JSON is the ledger's key.

use std::collections::BTreeMap;
use std::fmt;

use cotenant_tenancy::Secret;
use serde::{Deserialize, Serialize};

use crate::client::NewTopic;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(super) enum Resource {
    Topic(String),
    User(String),
    Acl(Acl),
    Quota(Client),
}

/// Allows a user one operation, from any host.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) struct Acl {
    pub user: String,
    pub on: Scope,
    pub name: String,
    pub prefixed: bool,
    pub operation: Operation,
}

/// Numbered as in the protocol.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(super) enum Scope {
    Topic = 2,
    Group = 3,
    TransactionalId = 5,
}

/// Numbered as in the protocol. Reading and writing imply describing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(super) enum Operation {
    Read = 3,
    Write = 4,
    DescribeConfigs = 10,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) struct Client {
    pub user: Option<String>,
    pub client_id: Option<String>,
}

/// What a resource is to be like.
#[derive(Clone, Debug, PartialEq)]
pub(super) enum Shape {
    Topic(NewTopic),
    /// `None` if a password is to be generated.
    User(Option<Secret>),
    Acl,
    Quota(BTreeMap<String, String>),
}

impl Shape {
    /// A topic's configuration, or a quota's limits.
    pub fn settings(&self) -> BTreeMap<String, String> {
        match self {
            Self::Topic(NewTopic { config: settings, .. }) | Self::Quota(settings) => {
                settings.clone()
            }
            Self::User(_) | Self::Acl => BTreeMap::new(),
        }
    }
}

impl Resource {
    pub fn kind(&self) -> &'static str {
        match self {
            Self::Topic(_) => "topic",
            Self::User(_) => "user",
            Self::Acl(_) => "acl",
            Self::Quota(_) => "quota",
        }
    }
}

impl fmt::Display for Resource {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Topic(name) | Self::User(name) => f.write_str(name),
            Self::Acl(acl) => {
                let star = if acl.prefixed { "*" } else { "" };
                write!(f, "{:?} {:?} {}{star}", acl.operation, acl.on, acl.name)
            }
            Self::Quota(client) => {
                let parts = [("user", &client.user), ("client-id", &client.client_id)];
                let parts = parts
                    .iter()
                    .filter_map(|(kind, name)| Some(format!("{kind}={}", name.as_ref()?)));
                f.write_str(&parts.collect::<Vec<_>>().join(" "))
            }
        }
    }
}
