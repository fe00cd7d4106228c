//! Topic names: templates, and the topics that cotenant keeps beside a group.

use std::fmt;
use std::str::FromStr;

use cotenant_tenancy::TenantId;

use crate::{Error, Result};

const PLACEHOLDER: &str = "{tenant}";
const MAX_NAME: usize = 249;
const MAX_TENANT_ID: usize = 64;
/// Starts the default name of every topic of ours.
pub(crate) const OWN_PREFIX: &str = "cotenant.";

/// A topic name with `{tenant}` in it at most once.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Template(String);

impl Template {
    pub fn fill(&self, tenant: &TenantId) -> String {
        self.0.replace(PLACEHOLDER, tenant.as_str())
    }

    /// The name, if it is the same for every tenant.
    pub fn fixed(&self) -> Option<&str> {
        (!self.0.contains(PLACEHOLDER)).then_some(&self.0)
    }

    /// Whether a tenant id is all that there is to it.
    pub fn is_bare(&self) -> bool {
        self.0 == PLACEHOLDER
    }

    /// The tenant whose topic `name` would be.
    pub fn tenant_in(&self, name: &str) -> Option<TenantId> {
        let (prefix, suffix) = self.0.split_once(PLACEHOLDER)?;
        name.strip_prefix(prefix)?.strip_suffix(suffix)?.parse().ok()
    }
}

impl FromStr for Template {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let longest = text.replacen(PLACEHOLDER, &"x".repeat(MAX_TENANT_ID), 1);
        check_topic_name(&longest).map_err(|_| {
            Error::Settings(format!(
                "{text:?} is not a topic template: it takes {PLACEHOLDER} at most once, and up to \
                 {} letters, digits, '.', '_' and '-'",
                MAX_NAME - MAX_TENANT_ID
            ))
        })?;
        Ok(Self(text.into()))
    }
}

impl fmt::Display for Template {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

pub(crate) fn check_topic_name(name: &str) -> Result<()> {
    let legal = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-".contains(&byte));
    if legal && (1..=MAX_NAME).contains(&name.len()) && name != "." && name != ".." {
        return Ok(());
    }
    Err(Error::Settings(format!(
        "{name:?} is not a topic name: it takes 1 to {MAX_NAME} letters, digits, '.', '_' and '-'"
    )))
}

/// Kafka refuses to have two topics whose names have the same collision key.
pub(crate) fn collision_key(name: &str) -> String {
    name.replace('.', "_")
}

/// Each is created when it is first needed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SideTopics {
    /// Records with no valid tenant.
    pub quarantine: String,
    /// Records that a handler kept refusing.
    pub dead_letter: String,
    /// Backlogs that retention was about to reach.
    pub spill: String,
    /// Checkpoints that do not fit beside an offset.
    pub state: String,
    /// `None` is the broker's default.
    pub replication: Option<i16>,
}

impl SideTopics {
    /// `cotenant.GROUP.TOPIC.KIND`. A checksum is added where that could be another pair's name.
    pub fn of(group: &str, topic: &str) -> Self {
        let plain = group.replace(|c: char| !c.is_ascii_alphanumeric() && c != '-', "-");
        let mut stem = format!("{OWN_PREFIX}{plain}.{topic}");
        if plain != group || stem.len() > 220 {
            stem.truncate(stem.floor_char_boundary(220));
            stem +=
                &format!(".{:08x}", crc_fast::crc32_iscsi(format!("{topic} {group}").as_bytes()));
        }
        let [quarantine, dead_letter, spill, state] =
            ["quarantine", "dead-letter", "spill", "state"].map(|kind| format!("{stem}.{kind}"));
        Self { quarantine, dead_letter, spill, state, replication: None }
    }

    pub(crate) fn names(&self) -> [&str; 4] {
        [&self.quarantine, &self.dead_letter, &self.spill, &self.state]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_template_finds_only_the_tenants_that_it_would_name() {
        let template: Template = "orders.{tenant}.v1".parse().unwrap();
        assert_eq!(template.tenant_in("orders.acme.v1"), "acme".parse().ok());
        for name in ["orders.a.b.v1", "orders..v1", "orders.v1", "orders.acme"] {
            assert_eq!(template.tenant_in(name), None, "{name}");
        }
        for text in ["", "a b.{tenant}", "{tenant}.{tenant}", "{Tenant}", "${tenant}", ".."] {
            assert!(text.parse::<Template>().is_err(), "{text}");
        }
    }

    #[test]
    fn different_groups_never_share_side_topics() {
        let long = "g".repeat(300);
        let pairs =
            [("a.b", "c"), ("a", "b.c"), ("a-b", "c"), ("a_b", "c"), (&long, "c"), (&long, "d")];
        let names = pairs.map(|(group, topic)| SideTopics::of(group, topic).dead_letter);
        names.iter().for_each(|name| check_topic_name(name).unwrap());
        let keys: std::collections::HashSet<_> = names.iter().map(|n| collision_key(n)).collect();
        assert_eq!(keys.len(), pairs.len(), "{names:?}");
    }
}
