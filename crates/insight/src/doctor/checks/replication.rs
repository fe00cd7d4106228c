//! Replicas, and the buffers that keep them in step.

use super::{Case, NodeCheck, setting_size};
use crate::live::split_address;
use crate::text::{plural, shell_word, size};
use crate::{Check, Finding, Severity};

pub const CHECKS: &[NodeCheck] = &[no_replica, broken_link, lag, backlog, output_buffers];

/// How long a replica should be able to be away without needing all the data again.
const OUTAGE_SECS: f64 = 60.0;

fn no_replica(Case { node, facts, .. }: Case) -> Option<Finding> {
    let own = node.cluster.iter().find(|own| own.has_flag("myself"));
    if node.info.is_replica()
        || node.info.count("connected_slaves")? > 0
        || own.is_some_and(|own| own.slots.is_empty())
    {
        return None;
    }
    let severity = Severity::warning_if(node.is_networked() || facts.deployment.watch.is_some());
    let finding = Finding::new(Check::NoReplica, severity, "The primary has no replica")
        .because("if it fails, its keys are gone until it is back")
        .fix("Start an empty server with the same settings on another machine, at NEW_HOST and NEW_PORT. Then:");
    let (new_host, new_port) = ("\"${NEW_HOST:?}\"", "\"${NEW_PORT:?}\"");
    let (cli, place) = (facts.target.cli(None), split_address(&node.address));
    Some(finding.run_all(place.map(|(host, port)| match (shell_word(host), own) {
        (host, Some(own)) => format!(
            "{cli} --cluster add-node {new_host}:{new_port} {host}:{port} --cluster-slave --cluster-master-id {}",
            shell_word(&own.id)
        ),
        (host, None) => format!("{cli} -h {new_host} -p {new_port} REPLICAOF {host} {port}"),
    })))
}

fn broken_link(Case { node, .. }: Case) -> Option<Finding> {
    let info = &node.info;
    (info.text("master_link_status") == "down" && info.text("master_sync_in_progress") != "1").then(|| {
        let since = info.count("master_link_down_since_seconds").filter(|&secs| secs < 1 << 30);
        let since = since.map_or("has never been up".into(), |secs| format!("has been down for {}", plural(secs, "second")));
        Finding::new(Check::ReplicationLag, Severity::Severe, "The replica is cut off from its primary")
            .because(format!("its link to {}:{} {since}", info.text("master_host"), info.text("master_port")))
            .fix("Its log says why. If the primary is up and reachable, the usual cause is the password:")
            .run(node.command("CONFIG SET masterauth \"${PRIMARY_PASSWORD:?}\""))
            .run_all(node.rewrite())
    })
}

fn lag(Case { node, .. }: Case) -> Option<Finding> {
    // Replicas report once a second, so only a longer watch shows that one is behind.
    let written =
        node.before.count("master_repl_offset").filter(|_| node.watched_secs >= 1.5).unwrap_or(0);
    let behind = node.info.replicas().filter_map(|(address, replica)| {
        let (secs, offset) = (replica.count("lag")?, replica.count("offset")?);
        let bytes = node.info.count("master_repl_offset")?.saturating_sub(offset);
        (replica.text("state") == "online"
            && (secs >= 5 || written.saturating_sub(offset) >= 1 << 20))
            .then(|| {
                format!(
                    "{address} is {} behind, and last reported {} ago",
                    size(bytes),
                    plural(secs, "second")
                )
            })
    });
    let finding = Finding::new(Check::ReplicationLag, Severity::Warning, "A replica is behind")
        .because_all(behind);
    (!finding.evidence.is_empty()).then(|| {
        finding.fix("A failover now would lose those writes. Look on the replica for long commands, a stalled machine or a slow network.")
    })
}

fn backlog(Case { node, .. }: Case) -> Option<Finding> {
    let (bytes, rate) =
        (node.info.count("repl_backlog_size")? as f64, node.rate("master_repl_offset"));
    let most = node.maxmemory().map_or(1 << 30, |limit| (limit / 10).min(1 << 30)) as f64;
    (node.has_replicas() && bytes < (rate * OUTAGE_SECS).min(most)).then(|| {
        let summary =
            format!("The replication backlog holds only {:.1} seconds of writes", bytes / rate);
        Finding::new(Check::ReplicationBacklog, Severity::Warning, summary)
            .because(format!(
                "{} for {} a second; a longer break forces a full sync",
                size(bytes as u64),
                size(rate as u64)
            ))
            .fix("Make room for several minutes.")
            .run_all(
                node.set(&[(
                    "repl-backlog-size",
                    &setting_size((5.0 * rate * OUTAGE_SECS).min(most)),
                )]),
            )
    })
}

fn output_buffers(Case { node, facts, .. }: Case) -> Option<Finding> {
    const SETTING: &str = "client-output-buffer-limit";
    let words: Vec<&str> = node.config.text(SETTING).split(' ').collect();
    let hard_limit = |classes: &[&str]| {
        words.chunks_exact(4).find(|limit| classes.contains(&limit[0]))?[1].parse::<u64>().ok()
    };
    let (normal, replica, pubsub) =
        (hard_limit(&["normal"])?, hard_limit(&["slave", "replica"])?, hard_limit(&["pubsub"])?);
    let needed = (node.rate("master_repl_offset") * OUTAGE_SECS)
        .clamp(f64::from(32 << 20), f64::from(1 << 30));
    let has_total_limit = !matches!(node.config.text("maxmemory-clients"), "" | "0");
    let (severity, summary, limit) =
        if node.has_replicas() && replica > 0 && (replica as f64) < needed {
            let bytes = setting_size((2.0 * needed).max(f64::from(256 << 20)));
            (
                Severity::Warning,
                "A replica's buffer can overflow during a full sync, which then starts again",
                format!("replica {bytes} 0 0"),
            )
        } else if pubsub == 0 && !has_total_limit {
            (
                Severity::Warning,
                "A slow subscriber can take all the memory",
                "pubsub 32mb 8mb 60".into(),
            )
        } else if normal == 0 && !has_total_limit && facts.is_shared() {
            (
                Severity::Notice,
                "One tenant's unread replies can take all the memory",
                "normal 256mb 128mb 60".into(),
            )
        } else {
            return None;
        };
    let finding = Finding::new(Check::OutputBuffers, severity, summary)
        .because(format!("{SETTING} is {}", node.config.text(SETTING)))
        .fix("Change the limit. A client that passes it is disconnected.");
    Some(finding.run_all(node.set(&[(SETTING, &limit)])))
}
