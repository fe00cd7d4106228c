//! The faults that show in the data itself.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use cotenant_snapshot::{Key, Kind};

use super::families::Family;
use super::finish::TableShare;
use super::{Options, UnevenKey};
use crate::finding::Imbalance;
use crate::report::{Group, HashTag, Storm, Tally};
use crate::text::{count, percent, plural, share, size, time};
use crate::{Check, Finding, Report, Severity};

/// The most findings of one kind, and the most lines of evidence for one.
const MOST: usize = 5;

/// What to do about a big key.
pub fn remedy(key: &Key) -> String {
    let parts = (key.elements / 2500).max(key.cost.reported >> 19).max(2).next_power_of_two();
    match key.kind {
        Kind::String => "Compress it, or keep it in object storage and store a reference.".into(),
        Kind::Hash => {
            format!("Split it into {parts} hashes by a hash of the field; read with HSCAN.")
        }
        Kind::Set => {
            format!("Split it into {parts} sets by a hash of the member; read with SSCAN.")
        }
        Kind::SortedSet => {
            format!(
                "Trim it with ZREMRANGEBYRANK, or split it into {parts} by member; read by range."
            )
        }
        Kind::List => "Cap it with LTRIM after each push, or start a new list each period.".into(),
        Kind::Stream => "Cap it with XADD MAXLEN ~ or XTRIM MINID ~.".into(),
        Kind::Array | Kind::Module(_) => "Split it over several keys.".into(),
    }
}

pub fn of(report: &Report, options: &Options, is_cluster: bool) -> Vec<Finding> {
    let tags = report.hash_tags.iter().filter_map(|tag| crowded_tag(tag, report, is_cluster));
    [big_keys(report), node_skew(report), cold(report, options), compression(report)]
        .into_iter()
        .flatten()
        .chain(report.expiry_storms.iter().take(MOST).map(storm))
        .chain(tags.take(MOST))
        .collect()
}

fn big_keys(report: &Report) -> Option<Finding> {
    let largest = report.biggest_keys.first()?;
    let severity = match largest.bytes {
        bytes if bytes >= 100 << 20 => Severity::Severe,
        bytes if bytes > 1 << 20 => Severity::Warning,
        _ => Severity::warning_if(report.biggest_keys.iter().any(|key| key.kind != "string")),
    };
    let evidence = report.biggest_keys.iter().take(MOST).map(|key| {
        let members = match &key.kind[..] {
            "string" => String::new(),
            _ => format!(" with {}", plural(key.elements, "element")),
        };
        format!("{}: {} of {}{members}", key.key, key.kind, size(key.bytes))
    });
    let summary =
        format!("{}; the largest is {}", plural(report.total.big_keys, "big key"), largest.key);
    let fix = format!(
        "For the largest: {} Reading, deleting or moving a big key whole stops the server for \
         everyone: delete with UNLINK.",
        largest.remedy
    );
    Some(Finding::new(Check::BigKeys, severity, summary).because_all(evidence).fix(fix))
}

pub fn uneven(total: u64, largest: &[UnevenKey]) -> Option<Finding> {
    let evidence = largest.iter().map(|key| {
        let (heavy, members) = (percent(key.heavy_share.into()), count(key.elements));
        format!("{}: {heavy} of {members} members hold half of its {}", key.name, size(key.bytes))
    });
    let summary = format!(
        "In {}, a few members hold most of the bytes; the largest is {}",
        plural(total, "collection"),
        largest.first()?.name
    );
    Some(Finding::new(Check::UnevenMembers, Severity::Notice, summary).because_all(evidence).fix(
        "Move the large values to keys of their own. Until then, size these with MEMORY USAGE ... \
         SAMPLES 0: the default of five samples misses most of them.",
    ))
}

/// Keys that never expire, in a pattern whose other keys do.
pub fn leaks<'a>(
    patterns: &[Group],
    families: impl Iterator<Item = &'a Family>,
    tables: TableShare,
) -> Vec<Finding> {
    const LEAST_KEYS: u64 = 20;
    const USUAL_SHARE: f64 = 0.8;
    let mut by_pattern = BTreeMap::<&str, BTreeMap<&str, (&str, Tally)>>::new();
    for family in families {
        let Some(tenant) = &family.tenant else { continue };
        let tenants = by_pattern.entry(&family.pattern).or_default();
        tenants.entry(tenant).or_insert((&family.name, Tally::default())).1.add(&family.tally);
    }
    let mut leaks = Vec::new();
    for Group { name: pattern, tally: all } in patterns {
        let before = leaks.len();
        for (tenant, (name, own)) in by_pattern.remove(&pattern[..]).unwrap_or_default() {
            let others = all.keys.saturating_sub(own.keys);
            let expiring = share(all.keys_with_ttl().saturating_sub(own.keys_with_ttl()), others);
            let is_mostly_permanent = own.keys_without_ttl >= LEAST_KEYS.max(own.keys / 2);
            if is_mostly_permanent && others >= LEAST_KEYS && expiring >= USUAL_SHARE {
                let usual =
                    format!("{} of other tenants' keys in {pattern} expire", percent(expiring));
                leaks.push((tables.added_to(own), format!("{name} (tenant {tenant})"), usual));
            }
        }
        let expiring = share(all.keys_with_ttl(), all.keys);
        if leaks.len() == before && all.keys_without_ttl >= LEAST_KEYS && expiring >= USUAL_SHARE {
            let usual = format!("{} of the keys in {pattern} expire", percent(expiring));
            leaks.push((*all, pattern.clone(), usual));
        }
    }
    leaks.sort_by_key(|(tally, ..)| Reverse(tally.without_ttl_bytes));
    let finding = |(tally, name, usual): (Tally, String, String)| {
        let summary = format!("{} keys in {name} have no TTL", count(tally.keys_without_ttl));
        Finding::new(
            Check::MissingTtl,
            Severity::warning_if(tally.keys_without_ttl >= 100),
            summary,
        )
        .because(format!("they hold {}", size(tally.without_ttl_bytes)))
        .because(usual)
        .fix(
            "Set the TTL with the value (SET ... EX); a plain SET also clears an existing one. \
                 Then SCAN the pattern and EXPIRE the keys that have none, with varied times.",
        )
    };
    leaks.into_iter().take(MOST).map(finding).collect()
}

fn storm(storm: &Storm) -> Finding {
    let whose = storm.pattern.as_ref().map(|pattern| format!(", mostly {pattern}"));
    let (keys, span) = (count(storm.keys), plural(storm.seconds, "second"));
    let summary = format!("{keys} keys expire within {span}{}", whose.unwrap_or_default());
    Finding::new(Check::ExpiryStorm, Severity::warning_if(storm.keys >= 10_000), summary)
        .because(format!("at {}, freeing {}", time(storm.at_ms), size(storm.bytes)))
        .fix(
            "Add a random tenth to each TTL, so that the misses do not reach the database at once. \
             For the keys already stored, SCAN the pattern and EXPIRE each with a varied time.",
        )
}

fn crowded_tag(tag: &HashTag, report: &Report, is_cluster: bool) -> Option<Finding> {
    let part = share(tag.bytes, report.total.bytes);
    let is_crowded = tag.keys >= 100 && part.max(share(tag.keys, report.total.keys)) >= 0.01;
    // Under half of a node's fair share, the other slots can still even it out.
    let is_harmful = is_cluster && report.nodes.len() > 1 && part * report.nodes.len() as f64 > 0.5;
    let whose =
        tag.tenant.as_ref().map(|tenant| format!(" of tenant {tenant}")).unwrap_or_default();
    let summary =
        format!("The hash tag {{{}}}{whose} puts {} keys in one slot", tag.tag, count(tag.keys));
    is_crowded.then(|| {
        Finding::new(Check::HashTag, Severity::warning_if(is_harmful), summary)
            .because(format!(
                "slot {} has {} of them, {} of all memory",
                tag.slot,
                size(tag.bytes),
                percent(part)
            ))
            .fix(
                "A slot cannot be split between cluster nodes. Tag only keys that are used in one \
                 command, such as those of one user or one order.",
            )
    })
}

fn node_skew(report: &Report) -> Option<Finding> {
    let bytes: Vec<f64> = report.nodes.iter().map(|node| node.bytes as f64).collect();
    let skew = Imbalance::of_memory(&bytes)?;
    let node = &report.nodes[skew.node];
    let finding = Finding::new(Check::MemorySkew, skew.severity, format!("One node holds {skew}"))
        .because(format!("{} in {}", size(node.bytes), plural(node.keys, "key")))
        .fix("Run `cotenant doctor` on the cluster: it traces the cause and plans the slot moves.");
    Some(finding.on(&node.name))
}

/// The patterns with the most of some amount.
fn leaders(report: &Report, amount: fn(&Tally) -> u64) -> impl Iterator<Item = String> {
    let mut groups: Vec<&Group> = report.patterns.iter().filter(|g| amount(&g.tally) > 0).collect();
    groups.sort_by_key(|group| Reverse(amount(&group.tally)));
    let line = move |group: &Group| format!("{}: {}", group.name, size(amount(&group.tally)));
    groups.into_iter().take(MOST).map(line)
}

fn is_worthwhile(bytes: u64, report: &Report) -> bool {
    bytes >= (report.total.bytes / 20).max(1 << 20)
}

fn cold(report: &Report, options: &Options) -> Option<Finding> {
    let (bytes, after) = (report.total.cold_bytes, humantime::format_duration(options.cold_after));
    is_worthwhile(bytes, report).then(|| {
        let summary = format!("{} has not been used for {after}", size(bytes));
        Finding::new(Check::ColdData, Severity::Notice, summary)
            .because_all(leaders(report, |tally| tally.cold_bytes))
            .fix("Give these keys a TTL, or move them to a store on disk.")
    })
}

fn compression(report: &Report) -> Option<Finding> {
    let bytes = report.total.compressible_bytes;
    is_worthwhile(bytes, report).then(|| {
        let summary = format!("Compressing long strings would save about {}", size(bytes));
        Finding::new(Check::Compression, Severity::Notice, summary)
            .because_all(leaders(report, |tally| tally.compressible_bytes))
            .fix("Compress values of 1 KiB and more in the application. This estimate is for zstd at level 1.")
    })
}
