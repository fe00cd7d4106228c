//! The checks. Each is a function from facts to findings, and none does I/O.

mod capacity;
mod hot_keys;
mod load;
mod machine;
mod replication;
mod security;
mod settings;
mod skew;
mod topology;

use super::{Facts, NodeFacts, Options};
use crate::{Check, Finding};

/// What a check of one node can see.
#[derive(Clone, Copy)]
struct Case<'a> {
    node: &'a NodeFacts,
    facts: &'a Facts,
    options: &'a Options,
}

type NodeCheck = fn(Case) -> Option<Finding>;

pub fn all(facts: &Facts, options: &Options) -> Vec<Finding> {
    let by_node = [
        capacity::CHECKS,
        hot_keys::CHECKS,
        load::CHECKS,
        machine::CHECKS,
        replication::CHECKS,
        security::CHECKS,
        settings::CHECKS,
    ];
    let mut findings = Vec::new();
    for node in &facts.nodes {
        let case = Case { node, facts, options };
        let found = by_node.iter().copied().flatten().filter_map(|check| check(case));
        findings.extend(found.map(|finding| finding.on(&node.address)));
    }
    // A scan sees skew too, but cannot trace it.
    let in_data = facts.report.iter().flat_map(|report| &report.findings);
    findings.extend(in_data.filter(|finding| finding.check != Check::MemorySkew).cloned());
    findings.extend(skew::all(facts, options));
    findings.extend(topology::all(facts));
    findings.extend(capacity::large_tenants(facts));
    findings.extend(capacity::forecast(facts, options));
    findings
}

/// Commands that raise `maxmemory` to `bytes`. None if that would lower it, which evicts keys or
/// refuses writes, or take over 80% of the machine, where the kernel may kill the server.
fn raise_limit(node: &NodeFacts, bytes: f64) -> Vec<String> {
    let machine = node.info.count("total_system_memory").filter(|&bytes| bytes > 0);
    let is_safe = node.maxmemory().is_some_and(|limit| bytes > limit as f64)
        && machine.is_none_or(|machine| bytes <= 0.8 * machine as f64);
    if is_safe { node.set(&[("maxmemory", &setting_size(bytes))]) } else { Vec::new() }
}

/// A size for a setting: `bytes`, rounded up to whole mebibytes.
fn setting_size(bytes: f64) -> String {
    cotenant_tenancy::ByteSize::mb((bytes / f64::from(1 << 20)).ceil().min(1e9) as u64).to_string()
}
