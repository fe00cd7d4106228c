//! How full the servers are, who fills them, and when they will be full.

use super::{Case, NodeCheck, raise_limit};
use crate::doctor::{Facts, NodeFacts, Options};
use crate::forecast::{DAY_MS, Forecast};
use crate::text::{date, human_bytes, percent, plural, share, size};
use crate::{Check, Finding, Severity};

pub const CHECKS: &[NodeCheck] = &[instance_size, headroom];

const LEAST_HEADROOM: f64 = 0.4;
const MOST_TENANT_SHARE: f64 = 0.1;

fn instance_size(Case { node, options, .. }: Case) -> Option<Finding> {
    let (used, most) = (node.used_memory(), options.max_instance_bytes.max(1));
    (used > most && !node.info.is_replica()).then(|| {
        let shards = (used as f64 / most as f64 / (1.0 - LEAST_HEADROOM)).ceil();
        Finding::new(
            Check::InstanceSize,
            Severity::Warning,
            format!("The instance holds over {}", size(most)),
        )
        .because(format!(
            "{} in use; forks, full syncs and restarts take time in proportion",
            size(used)
        ))
        .fix(format!(
            "Spread its data over {shards} shards, or move its largest tenants to other pools."
        ))
    })
}

fn headroom(Case { node, .. }: Case) -> Option<Finding> {
    let limit =
        node.maxmemory().or(node.info.count("total_system_memory")).filter(|&limit| limit > 0)?;
    let (used, policy) = (node.used_memory(), node.info.text("maxmemory_policy"));
    let free = (1.0 - share(used, limit)).max(0.0);
    // A cache that evicts is meant to be full; whether that hurts shows in its evictions.
    let severity = match node.maxmemory() {
        Some(_) if policy.starts_with("allkeys") => Severity::Notice,
        _ => Severity::severe_if(free < 0.1),
    };
    (free < LEAST_HEADROOM).then(|| {
        Finding::new(Check::Headroom, severity, format!("Only {} of the memory is free", percent(free)))
            .because(format!("{} used of {}, under {policy}", size(used), size(limit)))
            .fix("Keep 40% free for peaks and failovers: remove data, add shards, or give it more memory.")
            .run_all(raise_limit(node, 2.0 * used as f64))
    })
}

/// The sum of the primaries' limits, if each has one.
fn pool_limit(facts: &Facts) -> Option<u64> {
    facts
        .primaries()
        .map(NodeFacts::maxmemory)
        .try_fold(0, |sum: u64, limit| sum.checked_add(limit?))
        .filter(|&sum| sum > 0)
}

pub fn large_tenants(facts: &Facts) -> Option<Finding> {
    let report = facts.report.as_ref().filter(|_| facts.is_shared())?;
    let is_large = |bytes| bytes >= 1 << 20 && share(bytes, report.total.bytes) > MOST_TENANT_SHARE;
    let large: Vec<_> =
        report.tenants.iter().filter(|tenant| is_large(tenant.tally.bytes)).collect();
    let of_limit = |bytes| pool_limit(facts).map(|limit| share(bytes, limit));
    let evidence = large.iter().map(|tenant| {
        let bytes = tenant.tally.bytes;
        let of_limit = of_limit(bytes)
            .map(|part| format!(" and {} of the limit", percent(part)))
            .unwrap_or_default();
        format!(
            "tenant {}: {}, {} of the data{of_limit}",
            tenant.name,
            size(bytes),
            percent(share(bytes, report.total.bytes))
        )
    });
    let severity =
        Severity::warning_if(of_limit(large.first()?.tally.bytes) > Some(MOST_TENANT_SHARE));
    let summary = format!(
        "Over 10% of the pool belongs to {}",
        if let [one] = large[..] {
            format!("tenant {}", one.name)
        } else {
            format!("each of {}", plural(large.len() as u64, "tenant"))
        }
    );
    let fix = "Move each to a pool of its own, where its growth and its peaks reach no one else.";
    Some(Finding::new(Check::LargeTenant, severity, summary).because_all(evidence).fix(fix))
}

pub fn forecast(facts: &Facts, options: &Options) -> Option<Finding> {
    let current = facts.report.as_ref().filter(|_| facts.is_report_whole);
    let points: Vec<_> = options
        .history
        .iter()
        .chain(current)
        .map(|report| (report.taken_at_ms, report.total.bytes))
        .collect();
    let &(latest_ms, latest) = points.iter().max().filter(|_| !options.history.is_empty())?;
    // Buffers take their part of the limit too.
    let used = facts.primaries().fold(0, |sum: u64, node| sum.saturating_add(node.used_memory()));
    let overhead = current.map_or(0, |report| used.saturating_sub(report.total.bytes));
    let capacity = pool_limit(facts).map(|limit| limit.saturating_sub(overhead));
    let Some(forecast) = Forecast::fit(&points, capacity) else {
        let finding = Finding::new(
            Check::Forecast,
            Severity::Notice,
            "The saved reports are too recent for a forecast",
        );
        return Some(
            finding
                .because("they span less than a day")
                .fix("Save a report each day, and pass them all."),
        );
    };
    let (severity, summary) = match forecast.days_until_full {
        Some(days) if days < 36_500.0 => {
            let severity = if days <= 30.0 {
                Severity::Severe
            } else {
                Severity::warning_if(forecast.fills_within_six_months())
            };
            let full = date(latest_ms.saturating_add((days * DAY_MS as f64) as i64));
            (
                severity,
                format!(
                    "At this rate the memory is full on {full}, in {}",
                    plural(days as u64, "day")
                ),
            )
        }
        _ => (
            Severity::Notice,
            format!(
                "In six months the data will take {}",
                human_bytes(forecast.bytes_in_six_months)
            ),
        ),
    };
    let need = (forecast.bytes_in_six_months + overhead as f64) / (1.0 - LEAST_HEADROOM);
    let each = need / facts.primaries().count().max(1) as f64;
    let raise = facts
        .nodes
        .iter()
        .filter(|_| severity > Severity::Notice)
        .flat_map(|node| raise_limit(node, each));
    let (growth, reports) =
        (human_bytes(forecast.bytes_per_day), plural(points.len() as u64, "report"));
    let finding = Finding::new(Check::Forecast, severity, summary)
        .because(format!(
            "{} on {}, changing by {growth} a day over {reports}",
            size(latest),
            date(latest_ms)
        ))
        .fix(format!("In six months, with 40% free, the pool needs {}.", human_bytes(need)));
    Some(finding.run_all(raise))
}
