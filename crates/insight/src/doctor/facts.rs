//! What was read from the servers. Plain data, so that judging it needs no connection.

use serde::Serialize;

use super::acl::Acl;
use crate::live::{ClusterNode, Deployment, Fields, Target};
use crate::text::shell_word;
use crate::{Check, Report};

#[derive(Clone)]
pub struct Facts {
    pub target: Target,
    pub deployment: Deployment,
    pub nodes: Vec<NodeFacts>,
    /// Addresses, and why each could not be examined.
    pub unreachable: Vec<(String, String)>,
    pub report: Option<Report>,
    /// Whether the report covers every key.
    pub is_report_whole: bool,
    pub unchecked: Vec<Unchecked>,
}

/// Checks that could not be made, or only in part.
#[derive(Clone, Debug, Serialize)]
pub struct Unchecked {
    pub checks: Vec<Check>,
    pub nodes: Vec<String>,
    pub reason: String,
}

impl std::fmt::Display for Unchecked {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let checks = Vec::from_iter(self.checks.iter().map(ToString::to_string)).join(", ");
        let on = if self.nodes.is_empty() { "" } else { " on " };
        write!(f, "{checks}{on}{}: {}", self.nodes.join(", "), self.reason)
    }
}

/// What a node would not tell is empty here, and listed as unchecked.
#[derive(Clone, Default)]
pub struct NodeFacts {
    pub address: String,
    /// The start of a redis-cli command for this node.
    pub cli: String,
    /// INFO before and after the watch.
    pub before: Fields,
    pub info: Fields,
    pub watched_secs: f64,
    /// Settings, without passwords.
    pub config: Fields,
    pub(super) slow_log: Vec<SlowCommand>,
    pub(super) latency_events: Vec<LatencyEvent>,
    pub(super) acl: Option<Acl>,
    /// From HOTKEYS, hottest first, if it tracked this node.
    pub(super) tracked_keys: Option<Vec<TrackedKey>>,
    /// Its own CLUSTER NODES.
    pub cluster: Vec<ClusterNode>,
    pub host: Option<Host>,
}

#[derive(Clone)]
pub(super) struct SlowCommand {
    pub at_secs: i64,
    pub micros: u64,
    pub words: Vec<Vec<u8>>,
}

#[derive(Clone)]
pub(super) struct LatencyEvent {
    pub name: String,
    pub at_secs: i64,
    pub worst_ms: u64,
}

#[derive(Clone)]
pub(super) struct TrackedKey {
    pub name: Vec<u8>,
    /// Of the node's command time or its traffic, whichever is more.
    pub share: f64,
}

/// The machine, when the server runs on the one that the doctor runs on.
#[derive(Clone, Default)]
pub struct Host {
    pub huge_pages_always: bool,
    pub swapped_bytes: Option<u64>,
    pub cores: Option<u64>,
    pub free_disk_bytes: Option<u64>,
    pub somaxconn: Option<u64>,
}

impl Facts {
    pub(super) fn primaries(&self) -> impl Iterator<Item = &NodeFacts> {
        self.nodes.iter().filter(|node| !node.info.is_replica())
    }

    pub(super) fn node(&self, address: &str) -> Option<&NodeFacts> {
        self.nodes.iter().find(|node| node.address == address)
    }

    pub(super) fn is_shared(&self) -> bool {
        self.report.as_ref().is_some_and(|report| report.tenants.len() > 1)
    }

    /// A `redis-cli --cluster` command.
    pub(super) fn cluster_command(&self, verb: &str, through: &NodeFacts) -> String {
        let address = through.address.replace(['[', ']'], "");
        format!("{} --cluster {verb} {}", self.target.cli(None), shell_word(&address))
    }
}

impl NodeFacts {
    /// By how much a counter of INFO rose during the watch.
    pub(super) fn rise(&self, name: &str) -> u64 {
        let count = |info: &Fields| info.count(name).unwrap_or(0);
        count(&self.info).saturating_sub(count(&self.before))
    }

    pub(super) fn rate(&self, name: &str) -> f64 {
        self.rise(name) as f64 / self.watched_secs
    }

    /// Without the doctor's own INFO.
    pub(super) fn ops_per_second(&self) -> f64 {
        self.rise("total_commands_processed").saturating_sub(1) as f64 / self.watched_secs
    }

    pub(super) fn used_memory(&self) -> u64 {
        self.info.count("used_memory").unwrap_or(0)
    }

    pub(super) fn maxmemory(&self) -> Option<u64> {
        self.info.count("maxmemory").filter(|&limit| limit > 0)
    }

    pub(super) fn has_replicas(&self) -> bool {
        self.info.count("connected_slaves") > Some(0)
    }

    /// Whether `at_secs`, on the server's clock, was within the last day.
    pub(super) fn is_recent(&self, at_secs: i64) -> bool {
        let now_secs = self.info.count("server_time_usec").unwrap_or(0) / 1_000_000;
        at_secs >= now_secs as i64 - 86_400
    }

    /// The addresses that it listens on, if it said.
    pub(super) fn binds(&self) -> Option<Vec<&str>> {
        let binds = self.config.0.get("bind")?.split_whitespace();
        let binds: Vec<&str> = binds.map(|bind| bind.trim_start_matches('-')).collect();
        Some(if binds.is_empty() { vec!["*"] } else { binds })
    }

    pub(super) fn has_open_default_user(&self) -> bool {
        self.acl.as_ref().is_some_and(|acl| acl.open_users().any(|user| user.name == "default"))
    }

    /// Whether other machines can use it. One that only its own can reach is taken to be for
    /// development, and what matters only in production is a notice there.
    pub(super) fn is_networked(&self) -> bool {
        let is_protected =
            self.config.text("protected-mode") == "yes" && self.has_open_default_user();
        !Target::is_local(&self.address)
            || self.binds().is_some_and(|binds| !binds.into_iter().all(Target::is_loopback))
                && !is_protected
    }

    /// `words` go to the shell as they are.
    pub(super) fn command(&self, words: &str) -> String {
        format!("{} {words}", self.cli)
    }

    /// Commands that change settings, and keep them if the server has a file.
    pub(super) fn set(&self, settings: &[(&str, &str)]) -> Vec<String> {
        let set = |(name, value): &(&str, &str)| {
            self.command(&format!("CONFIG SET {name} {}", shell_word(value)))
        };
        settings.iter().map(set).chain(self.rewrite()).collect()
    }

    pub(super) fn rewrite(&self) -> Option<String> {
        (!self.info.text("config_file").is_empty()).then(|| self.command("CONFIG REWRITE"))
    }

    pub(super) fn save_users(&self) -> Option<String> {
        if self.config.text("aclfile").is_empty() {
            self.rewrite()
        } else {
            Some(self.command("ACL SAVE"))
        }
    }
}
