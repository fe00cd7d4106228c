//! Where a node's time goes, and how well it serves as a cache.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use super::{Case, NodeCheck, raise_limit};
use crate::doctor::facts::SlowCommand;
use crate::live::Fields;
use crate::text::{self, count, percent, plural, share, size};
use crate::{Check, Finding, Severity};

pub const CHECKS: &[NodeCheck] =
    &[slow_commands, latency_events, costly_commands, evictions, hit_rate];

/// A pause that clients notice.
const LONG_MS: u64 = 100;

/// What to use in place of a command that takes long.
fn alternative(command: &str) -> &'static str {
    match command {
        "keys" => "replace KEYS by SCAN",
        "hgetall" | "hkeys" | "hvals" => {
            "read large hashes by HSCAN, or only the fields needed by HMGET"
        }
        "smembers" => "read large sets by SSCAN, or test members by SMISMEMBER",
        "lrange" | "zrange" | "zrevrange" | "zrangebyscore" | "xrange" => {
            "read ranges in pages of a few hundred"
        }
        "del" => "replace DEL by UNLINK",
        "flushall" | "flushdb" => "flush with ASYNC",
        "save" => "replace SAVE by BGSAVE",
        "eval" | "evalsha" | "fcall" => {
            "make each script do a bounded step, and loop in the client"
        }
        "sort" | "sunion" | "sinter" | "sdiff" | "sunionstore" | "zunionstore" | "zinterstore" => {
            "keep the result up to date as data is written, or compute it on a replica"
        }
        _ => "give the command less data at a time",
    }
}

impl SlowCommand {
    fn name(&self) -> String {
        text::name(self.words.first().map_or(&[], |word| word)).to_lowercase()
    }

    /// The argument that is a key's name, or a pattern of names. Others may be secrets.
    fn key(&self) -> Option<&[u8]> {
        let place = match &self.name()[..] {
            "auth" | "hello" | "migrate" | "echo" | "ping" => return None,
            "eval" | "evalsha" | "eval_ro" | "evalsha_ro" | "fcall" | "fcall_ro" => {
                (self.words.get(2)? != b"0").then_some(3)?
            }
            "memory" | "object" | "xinfo" | "xgroup" | "bitop" => 2,
            "scan" | "xread" | "xreadgroup" => {
                let is_marker = |word: &Vec<u8>| {
                    [&b"match"[..], b"streams"].contains(&&word.to_ascii_lowercase()[..])
                };
                self.words.iter().position(is_marker)? + 1
            }
            _ => 1,
        };
        self.words.get(place).map(|word| &word[..])
    }
}

fn slow_commands(Case { node, options, .. }: Case) -> Option<Finding> {
    let mut by_tenant = BTreeMap::<String, Vec<&SlowCommand>>::new();
    for entry in node.slow_log.iter().filter(|entry| node.is_recent(entry.at_secs)) {
        let owner = entry.key().and_then(|key| options.scan.owner(key));
        let whose = owner.map_or("outside any tenant".into(), |owner| {
            format!("tenant {}", text::name(owner.id))
        });
        by_tenant.entry(whose).or_default().push(entry);
    }
    let total_ms =
        |entries: &[&SlowCommand]| entries.iter().map(|entry| entry.micros / 1000).sum::<u64>();
    let mut by_tenant = Vec::from_iter(by_tenant);
    by_tenant
        .iter_mut()
        .for_each(|(_, entries)| entries.sort_by_key(|entry| Reverse(entry.micros)));
    by_tenant.sort_by_key(|(_, entries)| Reverse(total_ms(entries)));
    let evidence = by_tenant.iter().take(5).map(|(whose, entries)| {
        let (slowest, commands) = (entries[0], plural(entries.len() as u64, "command"));
        let (name, key) =
            (slowest.name().to_uppercase(), text::name(slowest.key().unwrap_or_default()));
        let (total, longest) = (count(total_ms(entries)), count(slowest.micros / 1000));
        let line = format!(
            "{whose}: {commands}, {total} ms in all; the slowest, {longest} ms, was {name} {key}"
        );
        line.trim_end().into()
    });
    let (whose, entries) = by_tenant.first()?;
    let summary = format!("Most of the last day's slow log is from {whose}");
    let finding = Finding::new(
        Check::SlowCommands,
        Severity::warning_if(total_ms(entries) >= LONG_MS),
        summary,
    )
    .because_all(evidence)
    .fix(format!("In the application, {}. Then clear the log.", alternative(&entries[0].name())));
    Some(finding.run(node.command("SLOWLOG RESET")))
}

fn latency_events(Case { node, .. }: Case) -> Option<Finding> {
    let events = node.latency_events.iter().filter(|event| node.is_recent(event.at_secs));
    let worst = events.clone().max_by_key(|event| event.worst_ms)?;
    let fix = match &worst.name[..] {
        "command" => "Find the command in the slow log, and give it less data at a time",
        "fork" => "Make the instance smaller, or save on a replica",
        "expire-cycle" | "expire-del" => "Spread the TTLs, and set lazyfree-lazy-expire yes",
        "eviction-cycle" | "eviction-del" => "Raise maxmemory, and set lazyfree-lazy-eviction yes",
        "active-defrag-cycle" => "Lower active-defrag-cycle-max",
        name if name.starts_with("aof") || name.starts_with("rdb") => {
            "Give the server a faster disk, or one of its own"
        }
        _ => "The machine stalled: look for CPU limits, busy neighbours and swap",
    };
    let evidence = events.map(|event| {
        format!(
            "{}: up to {} ms, last at {}",
            event.name,
            count(event.worst_ms),
            text::time(event.at_secs.saturating_mul(1000))
        )
    });
    let summary =
        format!("The server paused for up to {} ms in `{}`", count(worst.worst_ms), worst.name);
    let finding = Finding::new(
        Check::LatencyEvents,
        Severity::warning_if(worst.worst_ms >= LONG_MS),
        summary,
    );
    Some(
        finding
            .because_all(evidence)
            .fix(format!("{fix}. Then clear the events."))
            .run(node.command("LATENCY RESET")),
    )
}

fn costly_commands(Case { node, .. }: Case) -> Option<Finding> {
    const ADMINISTRATION: [&str; 9] = [
        "bgsave",
        "bgrewriteaof",
        "psync",
        "sync",
        "debug",
        "config",
        "cluster",
        "info",
        "command",
    ];
    let field = |stats: &Fields, name| stats.count(name).unwrap_or(0);
    let stats = node
        .info
        .records("cmdstat_")
        .map(|(name, stats)| (name, field(&stats, "calls"), field(&stats, "usec")));
    let mut stats: Vec<_> = stats
        .filter(|(name, ..)| !ADMINISTRATION.contains(&crate::doctor::acl::container(name)))
        .collect();
    let total = stats.iter().fold(0, |total: u64, stat| total.saturating_add(stat.2));
    stats.retain(|&(_, calls, micros)| {
        calls >= 10 && micros / calls >= 1000 && share(micros, total) >= 0.1
    });
    stats.sort_by_key(|&(.., micros)| Reverse(micros));
    let &(name, calls, micros) = stats.first()?;
    let evidence = stats.iter().map(|&(name, calls, micros)| {
        let (each, part) = (micros as f64 / calls as f64 / 1000.0, percent(share(micros, total)));
        format!(
            "{}: {} calls of {each:.1} ms, {part} of all command time",
            name.to_uppercase(),
            count(calls)
        )
    });
    let summary = format!("{} takes much of the server's time, in long calls", name.to_uppercase());
    let finding = Finding::new(
        Check::CostlyCommands,
        Severity::warning_if(micros / calls >= 10_000 || micros >= 1_000_000),
        summary,
    )
    .because_all(evidence)
    .fix(format!("In the application, {}. Then reset the server's counters.", alternative(name)));
    Some(finding.run(node.command("CONFIG RESETSTAT")))
}

fn evictions(Case { node, .. }: Case) -> Option<Finding> {
    let (total, rate) = (node.info.count("evicted_keys")?, node.rate("evicted_keys"));
    let limit = node.maxmemory()?;
    // Old evictions say nothing once there is room again.
    (rate > 0.0 || total > 0 && share(node.used_memory(), limit) > 0.8).then(|| {
        Finding::new(
            Check::Evictions,
            Severity::warning_if(rate > 0.0),
            "Keys are evicted to make room",
        )
        .because(format!("{} a second now, {} since the start", count(rate as u64), count(total)))
        .because(format!("{} used of {}", size(node.used_memory()), size(limit)))
        .fix("Raise the limit if the machine has the memory. If not, shorten TTLs or add shards.")
        .run_all(raise_limit(node, 2.0 * limit as f64))
    })
}

fn hit_rate(Case { node, .. }: Case) -> Option<Finding> {
    const LEAST_READS: u64 = 1000;
    let names = ["keyspace_hits", "keyspace_misses"];
    let now = names.map(|name| node.rise(name));
    let is_now = now[0].saturating_add(now[1]) >= LEAST_READS;
    let [hits, misses] =
        if is_now { now } else { names.map(|name| node.info.count(name).unwrap_or(0)) };
    let reads = hits.saturating_add(misses);
    let (rate, when) =
        (share(hits, reads), if is_now { "while watched" } else { "since the start" });
    (reads >= LEAST_READS && rate < 0.8).then(|| {
        let summary = format!("Only {} of reads find their key", percent(rate));
        Finding::new(Check::HitRate, Severity::warning_if(is_now && rate < 0.5), summary)
            .because(format!("{} hits and {} misses {when}", count(hits), count(misses)))
            .fix("For a cache: store a short-lived marker for what does not exist, lengthen TTLs, and add memory if keys are evicted.")
    })
}
