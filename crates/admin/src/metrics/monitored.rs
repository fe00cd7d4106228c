//! The metrics of pools' servers, scans and alerts. Every gateway gives about the same.

use std::collections::BTreeMap;

use cotenant_monitor::{Monitor, NodeLoad};
use cotenant_tenancy::config::AlertKind;

use super::Metric;
use super::text::{Number, Text};

#[rustfmt::skip]
const OF_NODE: &[Metric<NodeLoad, Option<f64>>] = &[
    ("node_up", "Whether the server answers INFO", |n| Some(n.problem.is_none().into())),
    ("node_memory_bytes", "Its used_memory", |n| n.memory_bytes.map(|bytes| bytes as f64)),
    ("node_max_memory_bytes", "Its maxmemory", |n| n.max_memory_bytes.map(|bytes| bytes as f64)),
    ("node_commands_per_second", "Commands that it runs, from any client", |n| n.ops_per_second),
    ("node_cpu_ratio", "Its seconds of CPU in each second", |n| n.cpu),
];

pub fn render(monitor: &Monitor, text: &mut Text) {
    let pools = monitor.pools();
    for (name, help, read) in OF_NODE {
        text.family(name, help);
        for (pool, node) in pools.iter().flat_map(|it| it.nodes.iter().map(move |node| (it, node)))
        {
            // Servers announce each other's addresses, and labels are not escaped.
            let address = node.address.replace(|c: char| c.is_control() || "\"\\".contains(c), "?");
            let role = if node.is_primary { "primary" } else { "replica" };
            let labels = [("pool", &*pool.name), ("node", &address), ("role", role)];
            read(node).into_iter().for_each(|value| text.sample(&labels, Number::Real(value)));
        }
    }
    text.family("pool_skew_ratio", "The heaviest primary against the mean of the others");
    for pool in &pools {
        for (of, skew) in [("memory", &pool.memory_skew), ("load", &pool.load_skew)] {
            let times = skew.as_ref().map_or(1.0, |skew| skew.times_others);
            text.sample(&[("pool", &pool.name), ("of", of)], Number::Real(times));
        }
    }
    text.family("pool_failovers_total", "Primaries that this gateway has seen replaced");
    pools.iter().for_each(|pool| text.sample(&[("pool", &pool.name)], pool.failovers));

    let growth = monitor.growth();
    for (name, help, is_of_key) in [
        (
            "tenant_big_key_growth_ratio",
            "The most that one of its keys has grown since the baseline",
            true,
        ),
        ("tenant_growth_ratio", "How much its data has grown since the baseline", false),
    ] {
        let mut most = BTreeMap::<&str, f64>::new();
        for (_, growth) in growth.iter().filter(|(_, it)| it.key.is_some() == is_of_key) {
            let ratio = most.entry(growth.tenant.as_str()).or_default();
            *ratio = ratio.max(growth.ratio());
        }
        text.family(name, help);
        most.into_iter()
            .for_each(|(id, ratio)| text.sample(&[("tenant", id)], Number::Real(ratio)));
    }

    let alerts = monitor.alerts();
    text.family("alerts_firing", "Alerts by the gateways' own judgement");
    for kind in AlertKind::ALL {
        let count = alerts.firing.iter().filter(|alert| alert.kind == kind).count();
        text.sample(&[("kind", &kind.to_string())], count as u64);
    }
    text.family("webhook_unsent", "Notices that wait for the webhook")
        .sample(&[], alerts.unsent as u64);
    text.family("webhook_dropped_total", "Notices that found no room to wait")
        .sample(&[], alerts.dropped);
}
