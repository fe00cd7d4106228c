//! Growth between two reports.

use std::collections::BTreeMap;

use serde::Serialize;

use crate::report::Group;
use crate::{Error, Report};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Scope {
    Total,
    Tenant,
    Pattern,
    BigKey,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Change {
    pub scope: Scope,
    pub name: String,
    /// None where the report does not list it. A key that is not big is not listed.
    pub old_bytes: Option<u64>,
    pub new_bytes: Option<u64>,
    pub change_bytes: i64,
    pub change_percent: Option<f64>,
    pub flagged: bool,
}

/// Reports can be compared only if they tell tenants apart in the same way.
pub fn comparable(old: &Report, new: &Report) -> Result<(), Error> {
    if old.tenant_rules == new.tenant_rules {
        return Ok(());
    }
    let (old, new) = (old.tenant_rules.join(", "), new.tenant_rules.join(", "));
    Err(Error::Input(format!(
        "the reports use different tenant rules ({old}, and {new}): pass the same --tenant-rule"
    )))
}

/// The total, and all that changed, by scope and then largest growth first. What grew by more
/// than `flag_percent`, or is new, is flagged.
pub fn changes(old: &Report, new: &Report, flag_percent: f64) -> Result<Vec<Change>, Error> {
    comparable(old, new)?;
    let groups =
        |groups: &[Group]| groups.iter().map(|g| (g.name.clone(), g.tally.bytes)).collect();
    let sizes = |report: &Report, scope| -> Vec<(String, u64)> {
        match scope {
            Scope::Total => vec![("all keys".into(), report.total.bytes)],
            Scope::Tenant => groups(&report.tenants),
            Scope::Pattern => groups(&report.patterns),
            Scope::BigKey => (report.biggest_keys.iter())
                .map(|key| match key.db {
                    0 => (key.key.clone(), key.bytes),
                    db => (format!("{} (db {db})", key.key), key.bytes),
                })
                .collect(),
        }
    };
    // A key missing from a list that was cut short may have been as large as the last one listed.
    let is_cut = old.total.big_keys > old.biggest_keys.len() as u64;
    let unlisted_key_bytes = old.biggest_keys.last().filter(|_| is_cut).map_or(0, |key| key.bytes);

    let mut changes = Vec::new();
    for scope in [Scope::Total, Scope::Tenant, Scope::Pattern, Scope::BigKey] {
        let mut pairs = BTreeMap::<String, [Option<u64>; 2]>::new();
        for (side, report) in [old, new].into_iter().enumerate() {
            for (name, bytes) in sizes(report, scope) {
                let sum = pairs.entry(name).or_default()[side].get_or_insert(0);
                *sum = sum.saturating_add(bytes);
            }
        }
        let first = changes.len();
        for (name, [old_bytes, new_bytes]) in pairs {
            let unlisted = if scope == Scope::BigKey { unlisted_key_bytes } else { 0 };
            let (before, after) =
                (old_bytes.unwrap_or(unlisted) as f64, new_bytes.unwrap_or(0) as f64);
            if before != after || scope == Scope::Total {
                changes.push(Change {
                    scope,
                    name,
                    old_bytes,
                    new_bytes,
                    change_bytes: (after - before) as i64,
                    change_percent: old_bytes.and_then(|_| growth_percent(before, after)),
                    flagged: (after - before) * 100.0 > before * flag_percent,
                });
            }
        }
        changes[first..].sort_by_key(|change| std::cmp::Reverse(change.change_bytes));
    }
    Ok(changes)
}

/// None for growth from nothing.
pub(crate) fn growth_percent(before: f64, after: f64) -> Option<f64> {
    (before > 0.0).then(|| (after - before) * 100.0 / before)
}
