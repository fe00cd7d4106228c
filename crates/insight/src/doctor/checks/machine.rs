//! Memory as the operating system sees it, and the machine under the server.

use super::{Case, NodeCheck};
use crate::text::{count, plural, size};
use crate::{Check, Finding, Severity};

pub const CHECKS: &[NodeCheck] =
    &[fragmentation, active_defrag, swap, fork_time, huge_pages, cores, disk];

/// A small server's ratios are mostly its own code and buffers.
const LEAST_BYTES: u64 = 64 << 20;

/// By default, defragmentation waits for 100 MB of waste.
const DEFRAG: [(&str, &str); 2] = [("active-defrag-ignore-bytes", "16mb"), ("activedefrag", "yes")];

fn fragmentation(Case { node, .. }: Case) -> Option<Finding> {
    let (resident, used) = (node.info.count("used_memory_rss")?, node.used_memory());
    let ratio = resident as f64 / used as f64;
    if ratio <= 2.0 || resident - used < LEAST_BYTES {
        return None;
    }
    let summary = format!("The process holds {ratio:.1} times the memory that its data uses");
    let peak = size(node.info.count("used_memory_peak").unwrap_or(0));
    let finding = Finding::new(Check::Fragmentation, Severity::Warning, summary).because(format!(
        "{} resident, {} used, {peak} at the peak",
        size(resident),
        size(used)
    ));
    Some(if node.info.text("mem_allocator").starts_with("jemalloc") {
        finding
            .fix("Let the server defragment, and return free pages. If it refuses, fail over and restart it.")
            .run(node.command("MEMORY PURGE"))
            .run_all(node.set(&DEFRAG))
    } else {
        finding.fix("Only a build with jemalloc can defragment. Fail over to a replica, and restart this node.")
    })
}

fn active_defrag(Case { node, .. }: Case) -> Option<Finding> {
    let (ratio, bytes) =
        (node.info.number("allocator_frag_ratio")?, node.info.count("allocator_frag_bytes")?);
    (node.config.text("activedefrag") == "no" && ratio >= 1.4 && bytes >= LEAST_BYTES).then(|| {
        Finding::new(
            Check::ActiveDefrag,
            Severity::Notice,
            "Active defragmentation is off, and has work to do",
        )
        .because(format!(
            "{} lies in partly used pages (allocator_frag_ratio {ratio})",
            size(bytes)
        ))
        .fix("Switch it on. It takes up to a quarter of the server's time while it works.")
        .run_all(node.set(&DEFRAG))
    })
}

fn swap(Case { node, .. }: Case) -> Option<Finding> {
    let (resident, used) = (node.info.count("used_memory_rss")?, node.used_memory());
    let ratio = format!(
        "{} resident, {} used (ratio {:.2})",
        size(resident),
        size(used),
        resident as f64 / used as f64
    );
    let (severity, summary) = match node.host.as_ref().and_then(|host| host.swapped_bytes) {
        Some(bytes) if bytes >= 1 << 20 => {
            (Severity::Severe, format!("{} of the server is in swap", size(bytes)))
        }
        _ if used.saturating_sub(resident) < LEAST_BYTES.max(used / 20) => return None,
        None => (
            Severity::Warning,
            "Some of the data is not resident, so it is probably in swap".into(),
        ),
        Some(_) => {
            let finding = Finding::new(
                Check::Swap,
                Severity::Notice,
                "Some memory is not resident, though none is in swap",
            );
            return Some(finding.because(ratio).fix(
                "Strings that grow by APPEND reserve pages that they have not yet touched. Write \
                 them whole, or leave the machine room for all of used_memory.",
            ));
        }
    };
    let finding = Finding::new(Check::Swap, severity, summary)
        .because(ratio)
        .fix("Free memory on the machine, or lower maxmemory. Then, on that machine, bring the pages back:");
    Some(
        finding
            .run("sudo sysctl -w vm.swappiness=1".into())
            .run("sudo swapoff -a && sudo swapon -a".into()),
    )
}

fn fork_time(Case { node, .. }: Case) -> Option<Finding> {
    let ms = node.info.count("latest_fork_usec")? / 1000;
    (ms >= 200).then(|| {
        let summary = format!("The last fork stopped the server for {} ms", count(ms));
        Finding::new(Check::ForkTime, Severity::severe_if(ms >= 1000), summary)
            .because(format!("with {} in use; every save, AOF rewrite and full sync forks", size(node.used_memory())))
            .fix("A fork takes time in proportion to memory: split the data over more shards, or save only on a replica.")
    })
}

fn huge_pages(Case { node, .. }: Case) -> Option<Finding> {
    (node.host.as_ref()?.huge_pages_always && node.config.text("disable-thp") != "yes").then(|| {
        Finding::new(
            Check::HugePages,
            Severity::Warning,
            "Transparent huge pages are on for the server",
        )
        .because("after a fork, each write copies 2 MiB in place of 4 KiB")
        .fix("On that machine, and in its boot settings:")
        .run("echo madvise | sudo tee /sys/kernel/mm/transparent_hugepage/enabled".into())
    })
}

fn cores(Case { node, .. }: Case) -> Option<Finding> {
    let (cores, threads) = (node.host.as_ref()?.cores?, node.config.count("io-threads")?);
    let (severity, summary, fix) = if threads > cores {
        let fix = format!("Set io-threads to {} in its file, and restart it.", (cores - 1).max(1));
        (Severity::Warning, "The server has more I/O threads than cores", fix)
    } else if cores == 1 {
        let fix = "Give it a second core.".into();
        (Severity::Notice, "The server shares one core with its saves and background threads", fix)
    } else {
        return None;
    };
    let evidence =
        format!("io-threads is {threads}, and the process may use {}", plural(cores, "core"));
    Some(Finding::new(Check::Cores, severity, summary).because(evidence).fix(fix))
}

fn disk(Case { node, .. }: Case) -> Option<Finding> {
    let (free, used) = (node.host.as_ref()?.free_disk_bytes?, node.used_memory());
    let writes = !node.config.text("save").is_empty() || node.info.text("aof_enabled") == "1";
    (writes && free < used.saturating_mul(2)).then(|| {
        Finding::new(
            Check::Disk,
            Severity::severe_if(free < used / 2),
            "The disk has little room for a save",
        )
        .because(format!(
            "{} free in {}, with {} in memory",
            size(free),
            node.config.text("dir"),
            size(used)
        ))
        .fix(format!(
            "A new file is written beside the old one. Keep {} free.",
            size(used.saturating_mul(2))
        ))
    })
}
