//! Keys that take much of a node's work.

use super::{Case, NodeCheck};
use crate::text::{self, count, percent};
use crate::{Check, Finding, Severity};
use cotenant_tenancy::slots::slot_of;

pub const CHECKS: &[NodeCheck] = &[hot_key];

const HOT_SHARE: f64 = 0.2;
/// About 10,000 accesses with the default `lfu-log-factor`.
const LEAST_COUNTER: u8 = 50;
const FIRST_COUNTER: u8 = 5;

pub struct Hot {
    pub key: String,
    pub tenant: Option<String>,
    pub slot: u16,
    pub share: f64,
    pub evidence: String,
}

impl Hot {
    pub fn is_hot(&self) -> bool {
        self.share >= HOT_SHARE
    }
}

pub const FIX: &str = "If it is mostly read, cache it in the application (CLIENT TRACKING keeps the \
    copy fresh) or store copies under several names. If it is mostly written, split it into \
    several keys and combine them when reading. On a cluster, choose the names by their slots.";

/// The node's most used keys, hottest first.
pub fn most_used(Case { node, facts, options }: Case) -> Vec<Hot> {
    if let Some(tracked) = &node.tracked_keys {
        let hot = tracked.iter().map(|key| Hot {
            key: text::name(&key.name),
            tenant: options.scan.owner(&key.name).map(|owner| text::name(owner.id)),
            slot: slot_of(&key.name),
            share: key.share,
            evidence: format!(
                "{} of the node's command time or traffic, by HOTKEYS",
                percent(key.share)
            ),
        });
        return hot.collect();
    }
    // Each step of the counter takes more accesses than the last, by a constant.
    let accesses = |counter: u8| f64::from(counter.saturating_sub(FIRST_COUNTER)).powi(2);
    let keys = facts
        .report
        .iter()
        .flat_map(|report| &report.hottest_keys)
        .filter(|key| key.node == node.address);
    let total: f64 = keys.clone().map(|key| accesses(key.frequency)).sum();
    let hot = keys.filter(|key| key.frequency >= LEAST_COUNTER).map(|key| {
        let share = accesses(key.frequency) / total;
        let evidence = format!(
            "LFU counter {}, about {} of the accesses to the hottest keys",
            key.frequency,
            percent(share)
        );
        Hot { key: key.key.clone(), tenant: key.tenant.clone(), slot: key.slot, share, evidence }
    });
    hot.collect()
}

fn hot_key(case: Case) -> Option<Finding> {
    let (keys, ops) = (most_used(case), case.node.ops_per_second());
    let hottest = keys.first().filter(|key| key.is_hot() && ops >= 100.0)?;
    let whose =
        hottest.tenant.as_ref().map(|tenant| format!(" of tenant {tenant}")).unwrap_or_default();
    let evidence =
        keys.iter().filter(|key| key.is_hot()).map(|key| format!("{}: {}", key.key, key.evidence));
    let summary = format!("The key {}{whose} is hot", hottest.key);
    let finding = Finding::new(Check::HotKey, Severity::warning_if(ops >= 1000.0), summary)
        .because_all(evidence)
        .because(format!("the node runs {} commands a second", count(ops as u64)));
    Some(finding.fix(FIX))
}
