//! Settings that lose data, or let one client stop the rest.

use super::{Case, NodeCheck, setting_size};
use crate::text::{count, plural, size};
use crate::{Check, Finding, Severity};

pub const CHECKS: &[NodeCheck] = &[
    memory_limit,
    eviction_policy,
    lazyfree,
    failed_write,
    no_persistence,
    aof_rewrite,
    keepalive,
    timeout,
    tcp_backlog,
    full_coverage,
];

fn memory_limit(Case { node, options, .. }: Case) -> Option<Finding> {
    let machine = node.info.count("total_system_memory")?;
    // The rest is for the pages that a fork copies, and for buffers.
    let limit = (machine as f64 * 0.6)
        .min(options.max_instance_bytes as f64)
        .max(node.used_memory() as f64 * 1.25);
    (node.info.text("maxmemory") == "0").then(|| {
        Finding::new(Check::MemoryLimit, Severity::warning_if(node.is_networked()), "There is no memory limit")
            .because(format!("the server can grow until the kernel kills it; the machine has {}", size(machine)))
            .fix("Set one; lower than this if the machine has other work, or a container has less memory.")
            .run_all(node.set(&[("maxmemory", &setting_size(limit))]))
    })
}

fn eviction_policy(Case { node, facts, .. }: Case) -> Option<Finding> {
    let (policy, tenants) =
        (node.info.text("maxmemory_policy"), facts.report.as_ref()?.tenants.len());
    (facts.is_shared() && node.maxmemory().is_some() && policy.contains('-')).then(|| {
        let severity = Severity::warning_if(policy.starts_with("allkeys"));
        Finding::new(Check::EvictionPolicy, severity, "One tenant's writes can evict the others' keys")
            .because(format!("maxmemory-policy is {policy}, with {}", plural(tenants as u64, "tenant")))
            .fix("Give each tenant a memory limit, which a gateway can enforce. Then let a full server refuse writes:")
            .run_all(node.set(&[("maxmemory-policy", "noeviction")]))
    })
}

fn lazyfree(Case { node, facts, .. }: Case) -> Option<Finding> {
    let names = [
        "lazyfree-lazy-eviction",
        "lazyfree-lazy-expire",
        "lazyfree-lazy-server-del",
        "lazyfree-lazy-user-del",
    ];
    let off: Vec<&str> = names.into_iter().filter(|name| node.config.text(name) == "no").collect();
    let mut keys = facts.report.iter().flat_map(|report| &report.biggest_keys);
    let big = keys.find(|key| key.kind != "string" && key.elements > 5000);
    (!off.is_empty()).then(|| {
        Finding::new(
            Check::Lazyfree,
            Severity::warning_if(big.is_some()),
            "Freeing a big key stops the server",
        )
        .because(format!("off: {}", off.join(", ")))
        .because_all(big.map(|key| format!("{} has {} elements", key.key, count(key.elements))))
        .fix("Free memory in the background.")
        .run_all(node.set(&off.iter().map(|name| (*name, "yes")).collect::<Vec<_>>()))
    })
}

fn failed_write(Case { node, .. }: Case) -> Option<Finding> {
    let kinds = [
        ("rdb_last_bgsave_status", Check::Persistence, "The last snapshot failed", "BGSAVE"),
        ("aof_last_write_status", Check::Persistence, "The AOF cannot be written", "BGREWRITEAOF"),
        (
            "aof_last_bgrewrite_status",
            Check::AofRewrite,
            "The last AOF rewrite failed",
            "BGREWRITEAOF",
        ),
    ];
    let (field, check, summary, retry) =
        kinds.into_iter().find(|kind| node.info.text(kind.0) == "err")?;
    let finding = Finding::new(check, Severity::Severe, summary)
        .because(format!("{field} is err; by default the server refuses writes while it cannot save"))
        .fix("The server's log has the cause: usually a full disk, permissions, or no memory to fork. Mend it, then:");
    Some(finding.run(node.command(retry)))
}

fn no_persistence(Case { node, .. }: Case) -> Option<Finding> {
    let is_off = node.config.0.get("save")?.is_empty() && node.info.text("aof_enabled") == "0";
    let permanent = node
        .info
        .records("db")
        .filter_map(|(_, db)| db.count("keys")?.checked_sub(db.count("expires")?));
    let is_cache = node.info.text("maxmemory_policy").starts_with("allkeys");
    let matters = node.is_networked() && !is_cache && permanent.max() > Some(0);
    (is_off && !node.info.is_replica()).then(|| {
        Finding::new(Check::Persistence, Severity::warning_if(matters), "Nothing is saved to disk")
            .because("save is empty and appendonly is no: a restart empties the server, and its replicas with it")
            .fix("Unless all of it can be rebuilt, switch on the AOF.")
            .run_all(node.set(&[("appendonly", "yes")]))
    })
}

fn aof_rewrite(Case { node, .. }: Case) -> Option<Finding> {
    const SETTING: &str = "auto-aof-rewrite-percentage";
    (node.info.text("aof_enabled") == "1" && node.config.text(SETTING) == "0").then(|| {
        Finding::new(
            Check::AofRewrite,
            Severity::Warning,
            "The AOF is never rewritten, so it grows without end",
        )
        .because(format!(
            "{SETTING} is 0; the AOF has {}",
            size(node.info.count("aof_current_size").unwrap_or(0))
        ))
        .fix("Rewrite it whenever it has doubled.")
        .run_all(node.set(&[(SETTING, "100")]))
    })
}

fn keepalive(Case { node, .. }: Case) -> Option<Finding> {
    (node.config.text("tcp-keepalive") == "0").then(|| {
        Finding::new(
            Check::Keepalive,
            Severity::Warning,
            "Connections of dead clients are never closed",
        )
        .because("tcp-keepalive is 0")
        .fix("Probe idle connections.")
        .run_all(node.set(&[("tcp-keepalive", "300")]))
    })
}

fn timeout(Case { node, .. }: Case) -> Option<Finding> {
    let (clients, most) = (node.info.count("connected_clients")?, node.config.count("maxclients")?);
    (node.config.text("timeout") == "0" && clients > most / 2).then(|| {
        Finding::new(
            Check::Timeout,
            Severity::Warning,
            "Idle connections are never closed, and there are many",
        )
        .because(format!("timeout is 0, with {} of {} clients", count(clients), count(most)))
        .fix("Close those idle for five minutes. Subscribers and blocked clients are exempt.")
        .run_all(node.set(&[("timeout", "300")]))
    })
}

fn tcp_backlog(Case { node, .. }: Case) -> Option<Finding> {
    const DEFAULT: u64 = 511;
    let own = node.config.count("tcp-backlog")?;
    let finding = Finding::new(
        Check::TcpBacklog,
        Severity::Warning,
        "A burst of new connections overflows the accept queue",
    );
    if own < DEFAULT {
        let fix = format!("Set tcp-backlog to {DEFAULT} or more in its file, and restart it.");
        return Some(finding.because(format!("tcp-backlog is {own}")).fix(fix));
    }
    let kernel = node.host.as_ref()?.somaxconn.filter(|&kernel| kernel < own)?;
    let finding = Finding { severity: Severity::warning_if(node.is_networked()), ..finding }
        .because(format!("the kernel cuts tcp-backlog from {own} to {kernel}"))
        .fix("Raise the limit on that machine, and restart the server.");
    Some(finding.run(format!("sudo sysctl -w net.core.somaxconn={own}")))
}

fn full_coverage(Case { node, .. }: Case) -> Option<Finding> {
    const SETTING: &str = "cluster-require-full-coverage";
    (node.info.mode() == "cluster" && node.config.text(SETTING) == "yes").then(|| {
        Finding::new(
            Check::FullCoverage,
            Severity::Notice,
            "Losing one shard stops the whole cluster",
        )
        .because(format!("{SETTING} is yes"))
        .fix("Let the other shards go on serving their slots.")
        .run_all(node.set(&[(SETTING, "no")]))
    })
}
