//! A problem, with its evidence and its fix.

use std::fmt;

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Severity {
    /// Worth knowing, and often intended.
    Notice,
    Warning,
    /// Causing harm now, or one step from it.
    Severe,
}

impl Severity {
    pub(crate) fn warning_if(condition: bool) -> Self {
        if condition { Self::Warning } else { Self::Notice }
    }

    pub(crate) fn severe_if(condition: bool) -> Self {
        if condition { Self::Severe } else { Self::Warning }
    }
}

/// Every kind of finding. Their names in kebab case are stable.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Check {
    Unreachable,
    UncoveredSlots,
    OpenSlots,
    MemorySkew,
    LoadSkew,
    HotKey,
    BigKeys,
    UnevenMembers,
    MissingTtl,
    ExpiryStorm,
    HashTag,
    ColdData,
    Compression,
    SlowCommands,
    LatencyEvents,
    CostlyCommands,
    Evictions,
    HitRate,
    Fragmentation,
    Swap,
    ForkTime,
    ReplicationLag,
    MemoryLimit,
    EvictionPolicy,
    Lazyfree,
    ActiveDefrag,
    ReplicationBacklog,
    OutputBuffers,
    Persistence,
    AofRewrite,
    Keepalive,
    Timeout,
    TcpBacklog,
    FullCoverage,
    HugePages,
    Cores,
    Disk,
    OpenBind,
    NoPassword,
    DangerousCommands,
    LuaFlaws,
    LeakyAcl,
    NoReplica,
    SentinelQuorum,
    GhostNodes,
    InstanceSize,
    Headroom,
    LargeTenant,
    Forecast,
}

impl Check {
    /// Whether a scan alone can find it.
    pub(crate) fn is_about_data(self) -> bool {
        self == Self::MemorySkew || (Self::BigKeys..=Self::Compression).contains(&self)
    }
}

impl fmt::Display for Severity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

impl fmt::Display for Check {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Finding {
    pub severity: Severity,
    pub check: Check,
    /// The servers that it is about. Empty if it is about the whole.
    pub nodes: Vec<String>,
    pub summary: String,
    pub evidence: Vec<String>,
    pub fix: String,
    /// Shell commands that carry out the fix, or the part of it that is not in the application.
    pub commands: Vec<String>,
}

impl Finding {
    pub(crate) fn new(check: Check, severity: Severity, summary: impl Into<String>) -> Self {
        let (nodes, evidence, commands) = Default::default();
        Self {
            severity,
            check,
            nodes,
            summary: summary.into(),
            evidence,
            fix: String::new(),
            commands,
        }
    }

    pub(crate) fn on(mut self, node: &str) -> Self {
        self.nodes.push(node.into());
        self
    }

    pub(crate) fn because(self, evidence: impl Into<String>) -> Self {
        self.because_all([evidence.into()])
    }

    pub(crate) fn because_all(mut self, evidence: impl IntoIterator<Item = String>) -> Self {
        self.evidence.extend(evidence);
        self
    }

    pub(crate) fn fix(self, fix: impl Into<String>) -> Self {
        Self { fix: fix.into(), ..self }
    }

    pub(crate) fn run(self, command: String) -> Self {
        self.run_all([command])
    }

    pub(crate) fn run_all(mut self, commands: impl IntoIterator<Item = String>) -> Self {
        self.commands.extend(commands);
        self
    }
}

/// The worst first, with what several nodes have in common said once.
pub(crate) fn rank(findings: Vec<Finding>) -> Vec<Finding> {
    let mut ranked: Vec<Finding> = Vec::new();
    for finding in findings {
        let is_same = |other: &&mut Finding| {
            (other.severity, &other.summary, &other.evidence, &other.fix)
                == (finding.severity, &finding.summary, &finding.evidence, &finding.fix)
        };
        match ranked.iter_mut().find(is_same) {
            Some(same) => {
                same.nodes.extend(finding.nodes);
                same.commands.extend(finding.commands);
            }
            None => ranked.push(finding),
        }
    }
    ranked.sort_by_key(|finding| (std::cmp::Reverse(finding.severity), finding.check));
    ranked
}

/// The node that carries far more than the rest.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Imbalance {
    pub node: usize,
    pub severity: Severity,
    pub times_mean: f64,
    pub times_others: f64,
}

impl Imbalance {
    /// Small nodes differ by chance, so the heaviest must be a mebibyte above the others.
    pub fn of_memory(bytes: &[f64]) -> Option<Self> {
        Self::find(bytes, 3.0, f64::from(1 << 20))
    }

    pub fn of_load(per_second: &[f64]) -> Option<Self> {
        Self::find(per_second, 5.0, 100.0)
    }

    fn find(amounts: &[f64], severe_times_others: f64, least_excess: f64) -> Option<Self> {
        let (node, &most) = amounts.iter().enumerate().max_by(|a, b| a.1.total_cmp(b.1))?;
        let (total, nodes) = (amounts.iter().sum::<f64>(), amounts.len() as f64);
        let others = (total - most) / (nodes - 1.0);
        let (times_mean, times_others) = (most * nodes / total, most / others);
        let is_severe = times_others >= severe_times_others;
        (amounts.len() > 1 && most - others >= least_excess && (is_severe || times_mean >= 2.0))
            .then_some(Self {
                node,
                severity: Severity::severe_if(is_severe),
                times_mean,
                times_others,
            })
    }
}

impl fmt::Display for Imbalance {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:.1} times the mean, and ", self.times_mean)?;
        match self.times_others {
            times @ ..100.0 => write!(f, "{times:.1} times the other nodes"),
            _ => f.write_str("over 100 times the other nodes"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn skew_warns_at_twice_the_mean_and_is_severe_against_the_others() {
        let nodes = |first: f64| [&[first * 1e7][..], &[1e7; 9]].concat();
        let memory = |first| Imbalance::of_memory(&nodes(first)).map(|found| found.severity);
        let load = |first| Imbalance::of_load(&nodes(first)).map(|found| found.severity);
        let (warning, severe) = (Some(Severity::Warning), Some(Severity::Severe));
        assert_eq!([2.2, 2.3, 2.9, 3.0].map(memory), [None, warning, warning, severe]);
        assert_eq!([2.2, 2.3, 4.9, 5.0].map(load), [None, warning, warning, severe]);
        assert!(Imbalance::of_load(&[90.0, 0.0]).is_none() && Imbalance::of_load(&[1e9]).is_none());
    }
}
