//! Budgets, and whether a report keeps to them.

use std::collections::{BTreeMap, HashMap};
use std::str::FromStr;

use cotenant_tenancy::ByteSize;
use serde::{Deserialize, Deserializer, Serialize, de};

use crate::diff::{Scope, comparable, growth_percent};
use crate::report::{Group, OTHERS, Tally};
use crate::text::{count, share, size};
use crate::{Check, Error, Report};

/// Under `tenants` or `patterns`, the limits for each one.
const EACH: &str = "*";

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Budgets {
    /// Kinds of finding that fail the gate.
    forbid: Vec<Check>,
    total: Limits,
    tenants: BTreeMap<String, Limits>,
    patterns: BTreeMap<String, Limits>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Limits {
    max_memory: Option<ByteSize>,
    max_keys: Option<u64>,
    max_key_size: Option<ByteSize>,
    max_big_keys: Option<u64>,
    max_share: Option<Percent>,
    max_without_ttl: Option<Percent>,
    max_growth: Option<Percent>,
}

/// Written with its sign, since a bare 0.2 could mean 20% or 0.2%.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Percent(pub f64);

impl FromStr for Percent {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let number = text.trim().strip_suffix('%').and_then(|number| number.trim().parse().ok());
        let number = number.filter(|number| (0.0..f64::INFINITY).contains(number));
        number
            .map(Self)
            .ok_or("not a percentage: write it with its sign, such as \"20%\" or \"2.5%\"")
    }
}

impl<'de> Deserialize<'de> for Percent {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        // A bare number gets the same advice as any other mistake.
        String::deserialize(deserializer).unwrap_or_default().parse().map_err(de::Error::custom)
    }
}

/// One limit, held against one tenant, pattern or the total.
#[derive(Debug, PartialEq, Serialize)]
pub struct Verdict {
    pub passed: bool,
    pub scope: Scope,
    pub name: String,
    pub limit: String,
    pub allowed: String,
    pub actual: String,
}

impl Limits {
    fn or(self, each: Self) -> Self {
        Self {
            max_memory: self.max_memory.or(each.max_memory),
            max_keys: self.max_keys.or(each.max_keys),
            max_key_size: self.max_key_size.or(each.max_key_size),
            max_big_keys: self.max_big_keys.or(each.max_big_keys),
            max_share: self.max_share.or(each.max_share),
            max_without_ttl: self.max_without_ttl.or(each.max_without_ttl),
            max_growth: self.max_growth.or(each.max_growth),
        }
    }

    fn judge(
        self,
        scope: Scope,
        name: &str,
        tally: &Tally,
        total: &Tally,
        old_bytes: u64,
    ) -> Vec<Verdict> {
        let verdict = |limit: &str, passed, allowed, actual| Verdict {
            passed,
            scope,
            name: name.into(),
            limit: limit.into(),
            allowed,
            actual,
        };
        let bytes = |limit, most: Option<ByteSize>, actual| {
            most.map(|ByteSize(most)| verdict(limit, actual <= most, size(most), size(actual)))
        };
        let number = |limit, most: Option<u64>, actual| {
            most.map(|most| verdict(limit, actual <= most, count(most), count(actual)))
        };
        let percent = |limit, most: Option<Percent>, actual: f64| {
            most.map(|Percent(most)| {
                verdict(limit, actual <= most + 1e-9, format!("{most}%"), format!("{actual:.1}%"))
            })
        };
        // What is new has no growth to measure; its size has a limit of its own.
        let growth = growth_percent(old_bytes as f64, tally.bytes as f64);
        [
            bytes("max_memory", self.max_memory, tally.bytes),
            number("max_keys", self.max_keys, tally.keys),
            bytes("max_key_size", self.max_key_size, tally.largest_key_bytes),
            number("max_big_keys", self.max_big_keys, tally.big_keys),
            percent("max_share", self.max_share, 100.0 * share(tally.bytes, total.bytes)),
            percent(
                "max_without_ttl",
                self.max_without_ttl,
                100.0 * share(tally.keys_without_ttl, tally.keys),
            ),
            growth.and_then(|growth| percent("max_growth", self.max_growth, growth)),
        ]
        .into_iter()
        .flatten()
        .collect()
    }
}

impl Budgets {
    /// Refuses budgets that could not be held against a report, before any scan starts.
    pub fn validate(&self, has_baseline: bool) -> Result<(), Error> {
        let mut all =
            [&self.total].into_iter().chain(self.tenants.values()).chain(self.patterns.values());
        let why = if self.forbid.is_empty()
            && all.clone().all(|limits| *limits == Limits::default())
        {
            "the budget file sets no limit"
        } else if !has_baseline && all.any(|limits| limits.max_growth.is_some()) {
            "max_growth needs an earlier report or snapshot: pass --baseline"
        } else if self.forbid.iter().any(|check| !check.is_about_data()) {
            "`forbid` takes the findings of a scan; for those of the doctor, use `doctor --fail-on`"
        } else {
            return Ok(());
        };
        Err(Error::Input(why.into()))
    }

    /// Every verdict, failures first.
    pub fn judge(&self, report: &Report, baseline: Option<&Report>) -> Result<Vec<Verdict>, Error> {
        self.validate(baseline.is_some())?;
        baseline.map(|old| comparable(old, report)).transpose()?;
        let old_total = baseline.map_or(0, |old| old.total.bytes);
        let mut verdicts =
            self.total.judge(Scope::Total, "all keys", &report.total, &report.total, old_total);
        for scope in [Scope::Tenant, Scope::Pattern] {
            verdicts.extend(self.judge_groups(scope, report, baseline));
        }
        for check in &self.forbid {
            let found = report.findings.iter().find(|finding| finding.check == *check);
            verdicts.push(Verdict {
                passed: found.is_none(),
                scope: Scope::Total,
                name: check.to_string(),
                limit: "forbid".into(),
                allowed: "none".into(),
                actual: found.map_or("none".into(), |finding| finding.summary.clone()),
            });
        }
        verdicts.sort_by_key(|verdict| verdict.passed);
        Ok(verdicts)
    }

    fn judge_groups(
        &self,
        scope: Scope,
        report: &Report,
        baseline: Option<&Report>,
    ) -> Vec<Verdict> {
        let (budgets, groups): (_, fn(&Report) -> &[Group]) = match scope {
            Scope::Tenant => (&self.tenants, |report| &report.tenants),
            _ => (&self.patterns, |report| &report.patterns),
        };
        let old: HashMap<&str, u64> = (baseline.into_iter().flat_map(groups))
            .map(|group| (&group.name[..], group.tally.bytes))
            .collect();
        let each = budgets.get(EACH).copied().unwrap_or_default();
        let (mut verdicts, mut unmatched) = (Vec::new(), budgets.clone());
        for Group { name, tally } in groups(report) {
            unmatched.remove(name);
            unmatched.remove(EACH);
            if name != OTHERS {
                let limits = budgets.get(name).map_or(each, |own| own.or(each));
                let old_bytes = old.get(&name[..]).copied().unwrap_or(0);
                verdicts.extend(limits.judge(scope, name, tally, &report.total, old_bytes));
            }
        }
        // A misspelt name or a wrong tenant rule must not pass for a budget that is kept.
        verdicts.extend(unmatched.into_keys().map(|name| Verdict {
            passed: false,
            scope,
            name,
            limit: "name".into(),
            allowed: "a name that the scan lists".into(),
            actual: "no such keys".into(),
        }));
        verdicts
    }
}
