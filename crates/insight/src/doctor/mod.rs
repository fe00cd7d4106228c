//! The doctor: `collect` reads facts from live servers, and `diagnose` judges them.
//!
//! Nothing here changes data or settings. Fixes are printed for the operator to run.

mod acl;
mod checks;
mod collect;
mod facts;
mod host;
mod slot_plan;

use std::time::Duration;

pub use collect::collect;
pub use facts::{Facts, Host, NodeFacts, Unchecked};
use serde::Serialize;

use crate::live::WalkOptions;
use crate::{Finding, Report, finding, scan};

#[derive(Clone, Debug)]
pub struct Options {
    pub scan: scan::Options,
    /// None to leave the keys unread.
    pub walk: Option<WalkOptions>,
    /// How long to watch the load.
    pub watch: Duration,
    /// Whether a busy server that has HOTKEYS may be asked to track its keys while watched.
    /// A server has one session for all operators, so starting it is not read-only.
    pub track_hot_keys: bool,
    pub max_instance_bytes: u64,
    /// Earlier reports on the same servers, for the forecast.
    pub history: Vec<Report>,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            scan: scan::Options::default(),
            walk: Some(WalkOptions {
                time_limit: Some(Duration::from_secs(60)),
                ..Default::default()
            }),
            watch: Duration::from_secs(2),
            track_hot_keys: false,
            max_instance_bytes: 8 << 30,
            history: Vec::new(),
        }
    }
}

#[derive(Clone, Debug, Serialize)]
pub struct Diagnosis {
    pub nodes: Vec<Examined>,
    /// The worst first.
    pub findings: Vec<Finding>,
    pub unchecked: Vec<Unchecked>,
}

#[derive(Clone, Debug, Serialize)]
pub struct Examined {
    pub node: String,
    pub role: &'static str,
    pub server: String,
    pub keys: u64,
    pub used_memory_bytes: Option<u64>,
    pub maxmemory_bytes: Option<u64>,
    pub ops_per_second: u64,
}

pub fn diagnose(facts: &Facts, options: &Options) -> Diagnosis {
    let examined = |node: &NodeFacts| Examined {
        node: node.address.clone(),
        role: if node.info.is_replica() { "replica" } else { "primary" },
        server: node.info.server().map_or("unknown".into(), |server| server.to_string()),
        keys: node.info.databases().map(|(_, keys)| keys).sum(),
        used_memory_bytes: node.info.count("used_memory"),
        maxmemory_bytes: node.maxmemory(),
        ops_per_second: node.ops_per_second() as u64,
    };
    let mut unchecked = Vec::<Unchecked>::new();
    for item in facts.unchecked.iter().cloned() {
        match unchecked
            .iter_mut()
            .find(|own| own.checks == item.checks && own.reason == item.reason)
        {
            Some(same) => same.nodes.extend(item.nodes),
            None => unchecked.push(item),
        }
    }
    Diagnosis {
        nodes: facts.nodes.iter().map(examined).collect(),
        findings: finding::rank(checks::all(facts, options)),
        unchecked,
    }
}
