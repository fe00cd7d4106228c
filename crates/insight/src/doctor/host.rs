//! The machine under a server, read from /proc and /sys when that machine is this one.

use std::fs;

use super::{Host, NodeFacts};
use crate::live::{Fields, Target};

pub fn read(node: &NodeFacts) -> Option<Host> {
    let process = format!("/proc/{}", node.info.count("process_id")?);
    let status = Fields::of_info(&fs::read_to_string(format!("{process}/status")).ok()?);
    // A local port may lead to a container or through a tunnel, where the id means another process.
    let is_server = ["redis", "valkey"].iter().any(|name| status.text("Name").contains(name));
    if !Target::is_local(&node.address) || !is_server {
        return None;
    }
    let text = |path: &str| fs::read_to_string(path).unwrap_or_default();
    let swapped_kib = status.text("VmSwap").trim().trim_end_matches(" kB").parse::<u64>().ok();
    let core_mask = status.text("Cpus_allowed").chars().filter_map(|digit| digit.to_digit(16));
    let disk = rustix::fs::statvfs(format!("{process}/cwd"))
        .or_else(|_| rustix::fs::statvfs(node.config.text("dir")));
    Some(Host {
        huge_pages_always: text("/sys/kernel/mm/transparent_hugepage/enabled").contains("[always]")
            && status.text("THP_enabled").trim() != "0",
        swapped_bytes: swapped_kib.map(|kib| kib << 10),
        cores: Some(core_mask.map(|bits| u64::from(bits.count_ones())).sum())
            .filter(|&cores| cores > 0),
        free_disk_bytes: disk.ok().map(|disk| disk.f_bavail.saturating_mul(disk.f_frsize)),
        somaxconn: text("/proc/sys/net/core/somaxconn").trim().parse().ok(),
    })
}
