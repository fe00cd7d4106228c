//! From a scanner's running totals to the report.

use std::cmp::Reverse;

use super::bounded::Ledger;
use super::{IDLE_CLASSES, Scanner, findings};
use crate::report::{FORMAT_VERSION, Group, OTHERS, Report, Tally};
use crate::{finding, text};

const LISTED_PATTERNS: usize = 2000;
const LISTED_SLOTS: usize = 20;

/// What each key, and each expiry time, adds in its database's tables.
#[derive(Clone, Copy)]
pub(super) struct TableShare {
    per_key: f64,
    per_expiry: f64,
}

impl TableShare {
    pub(super) fn added_to(self, tally: Tally) -> Tally {
        let bytes = tally.bytes + self.of(tally.keys, tally.keys_with_ttl());
        let without_ttl_bytes = tally.without_ttl_bytes + self.of(tally.keys_without_ttl, 0);
        Tally { bytes, without_ttl_bytes, ..tally }
    }

    fn of(self, keys: u64, expiring: u64) -> u64 {
        (keys as f64 * self.per_key + expiring as f64 * self.per_expiry).round() as u64
    }

    fn groups(self, rows: impl IntoIterator<Item = (String, Tally)>) -> Vec<Group> {
        let group = |(name, tally)| Group { name, tally: self.added_to(tally) };
        let mut groups: Vec<Group> = rows.into_iter().map(group).collect();
        groups.sort_by(|a, b| (b.tally.bytes, &a.name).cmp(&(a.tally.bytes, &b.name)));
        groups
    }
}

fn sum<'a>(tallies: impl IntoIterator<Item = &'a Tally>) -> Tally {
    let mut sum = Tally::default();
    tallies.into_iter().for_each(|tally| sum.add(tally));
    sum
}

impl Scanner {
    pub fn finish(mut self) -> Report {
        if self.tenants.has_overflowed() {
            let most = text::count(Ledger::MAX_NAMES as u64);
            self.notes.push(format!(
                "tenants after the first {most} are summed as {OTHERS}: is the tenant rule right?"
            ));
        }
        let types: Vec<_> = self.types.into_rows().collect();
        let total = sum(types.iter().map(|(_, tally)| tally));
        let tables = TableShare {
            per_key: text::share(self.tables.keys, total.keys),
            per_expiry: text::share(self.tables.expiries, total.keys_with_ttl()),
        };
        let total = tables.added_to(total);

        let patterns = self.patterns.finish().into_iter();
        let mut patterns = tables.groups(patterns.map(|(name, tally)| (text::name(&name), tally)));
        let families = self.families.finish(&self.patterns);
        let leaks = findings::leaks(&patterns, families.values(), tables);
        if patterns.len() > LISTED_PATTERNS {
            let tally = sum(patterns.split_off(LISTED_PATTERNS).iter().map(|group| &group.tally));
            patterns.push(Group { name: OTHERS.into(), tally });
        }

        let table_bytes = (self.tables.keys + self.tables.expiries) as f64;
        let mean_share = |keys| (table_bytes * text::share(keys, total.keys)) as u64;
        let (mut slots, mut hash_tags) = self.slots.finish();
        hash_tags.iter_mut().for_each(|tag| tag.bytes += mean_share(tag.keys));
        hash_tags.sort_by(|a, b| (b.bytes, &a.tag).cmp(&(a.bytes, &b.tag)));
        hash_tags.truncate(LISTED_SLOTS);
        slots.iter_mut().for_each(|slot| slot.bytes += mean_share(slot.keys));
        let mut heaviest_slots: Vec<_> =
            slots.iter().filter(|slot| slot.keys > 0).copied().collect();
        heaviest_slots.sort_by_key(|slot| Reverse(slot.bytes));
        heaviest_slots.truncate(LISTED_SLOTS);

        let idle = IDLE_CLASSES.iter().zip(self.idle).filter(|(_, tally)| tally.keys > 0);
        let idle = idle.map(|((_, name), tally)| Group {
            name: name.to_string(),
            tally: tables.added_to(tally),
        });
        let mut report = Report {
            format_version: FORMAT_VERSION,
            taken_at_ms: self.taken_at_ms,
            total,
            overhead_bytes: total.bytes.saturating_sub(self.reported_bytes),
            tenant_rules: self.options.tenant_rules.iter().map(ToString::to_string).collect(),
            notes: self.notes,
            findings: leaks,
            nodes: self.nodes,
            tenants: tables.groups(self.tenants.into_rows()),
            without_tenant: tables.added_to(self.without_tenant),
            types: tables.groups(types),
            databases: tables.groups(self.databases.into_rows()),
            patterns,
            biggest_keys: self.big.into_sorted(),
            expiry_timeline: self.expiries.timeline(),
            expiry_storms: self.expiries.storms(&families),
            idle: idle.collect(),
            hottest_keys: self.hot.into_sorted(),
            heaviest_slots,
            hash_tags,
            slots,
        };
        let mut found = findings::of(&report, &self.options, self.is_cluster);
        found.extend(findings::uneven(self.uneven_keys, &self.uneven.into_sorted()));
        found.append(&mut report.findings);
        report.findings = finding::rank(found);
        report
    }
}
