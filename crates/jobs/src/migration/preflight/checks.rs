//! From what is known of both sides to refusals and warnings.

use std::collections::BTreeSet;
use std::time::Duration;

use cotenant_commands::{Action, Table};
use cotenant_tenancy::{ByteSize, DATABASES, KeyLayout, Naming, TenantId};

use super::Finding;
use super::facts::Facts;
use super::survey::Survey;
use crate::advice::usable_bytes;
use crate::info::Info;
use crate::migration::place::holds_same_keys;
use crate::migration::{Options, Place};

/// What the server's tables take on top of the keys, and room for differences between versions.
const OVERHEAD: f64 = 1.25;
const CLOCK_TOLERANCE_MS: u64 = 1000;

pub(super) struct Situation<'a> {
    pub from: &'a Place,
    pub to: &'a Place,
    pub source: &'a Facts,
    pub target: &'a Facts,
    pub survey: &'a Survey,
    pub options: &'a Options,
    pub has_libraries: bool,
    /// The tenant's place on the target has data that no move of this tenant has left there.
    pub has_foreign_data: bool,
    /// A pool that has the target's server, and must not.
    pub alias: Option<String>,
    pub event_classes: String,
    pub other_tenant: Option<TenantId>,
    pub max_memory: Option<ByteSize>,
}

fn megabytes(bytes: u64) -> String {
    format!("{:.1} MiB", bytes as f64 / f64::from(1 << 20))
}

impl Situation<'_> {
    /// The source is read once for the copy and once to verify it, and then asked about each key.
    pub fn expected_time(&self) -> Duration {
        if holds_same_keys(self.from, self.to) {
            return Duration::ZERO;
        }
        let Survey { keys, bytes, .. } = *self.survey;
        let scanned = 2 * self.source.total("keys") + 3 * self.target.total("keys");
        let work = self.options.pace.stretch(6 * keys, 3 * bytes + 300 * keys, scanned);
        work + Duration::from_millis(self.options.mirror_ms)
    }

    pub fn findings(&self) -> Vec<Finding> {
        let mut findings = Vec::new();
        self.check_place(&mut findings);
        if !holds_same_keys(self.from, self.to) {
            self.check_contents(&mut findings);
            self.check_room(&mut findings);
            self.check_behaviour(&mut findings);
        }
        findings
    }

    fn check_place(&self, out: &mut Vec<Finding>) {
        let (pool, target) = (&self.to.pool, self.target);
        let mut refuse = |code, text| out.push(Finding::refusal(code, text));
        if self.from == self.to {
            refuse("already_there", format!("the tenant is on pool {pool} already"));
        } else if self.from.pool == *pool && self.to.layout == KeyLayout::Bare {
            refuse("naming", "the naming cannot change within an exclusive pool".into());
        }
        if let Some(alias) = &self.alias {
            refuse("same_server", format!("pools {alias} and {pool} are the same server"));
        }
        if let Some(other) = &self.other_tenant {
            let text =
                format!("pool {pool} is exclusive, and tenant {other} or its old copy has it");
            refuse("occupied", text);
        }
        if self.to.layout != KeyLayout::Bare && !target.version.is_from(7, 0) {
            refuse(
                "version",
                format!("a shared pool needs Redis 7.0, and {pool} has {}", target.version),
            );
        }
        if target.infos.iter().any(|info| info.text("role") != "master") {
            refuse("replica", format!("the server of pool {pool} is a replica"));
        }
        if target.first().number("cluster_enabled") == 1 && !target.is_cluster {
            refuse("cluster", format!("the server of pool {pool} is a node of a cluster"));
        }
        match (self.has_foreign_data, self.options.replace) {
            (false, _) => {}
            (true, false) => refuse(
                "data_there",
                format!(
                    "pool {pool} already has keys or functions in the tenant's place \
                     (--replace erases them)"
                ),
            ),
            (true, true) => out.push(Finding::warning(
                "data_there",
                format!("the keys and functions that pool {pool} has in the tenant's place will be erased"),
            )),
        }
        if self.from.naming != self.to.naming {
            let change = if self.to.naming == Naming::Prefixed { "add" } else { "drop" };
            let text =
                format!("from the cutover on, the application must {change} the tenant's prefix");
            out.push(Finding::warning("naming", text));
        }
    }

    fn check_contents(&self, out: &mut Vec<Finding>) {
        let version = self.target.version;
        for (what, key) in &self.survey.unfit {
            let text = format!("the target, {version}, cannot hold {what}, such as {key}");
            out.push(Finding::refusal("cannot_hold", text));
        }
        if self.has_libraries && !version.is_from(7, 0) {
            out.push(Finding::refusal(
                "functions",
                format!("the target, {version}, has no functions"),
            ));
        }
        let mut used: BTreeSet<u32> = self.survey.databases.iter().map(|it| (*it).into()).collect();
        if self.from.layout == KeyLayout::Bare {
            used.extend(self.source.infos.iter().flat_map(Info::databases));
        }
        let available = match (self.to.layout, self.target.is_cluster) {
            (KeyLayout::Bare, true) => 1,
            (KeyLayout::Bare, false) => {
                self.target.databases.unwrap_or(u64::MAX).min(DATABASES.into())
            }
            _ => DATABASES.into(),
        };
        if let Some(last) = used.last().filter(|last| u64::from(**last) >= available) {
            let text = format!(
                "database {last} has keys, and the last on the target is {}",
                available - 1
            );
            out.push(Finding::refusal("databases", text));
        }
        if (self.from.layout, self.from.naming) == (KeyLayout::Bare, Naming::Prefixed)
            && self.source.total("keys") > self.survey.keys
        {
            out.push(Finding::warning(
                "left_behind",
                "keys without the tenant's prefix stay behind",
            ));
        }
    }

    fn check_room(&self, out: &mut Vec<Finding>) {
        let (bytes, servers) = (self.survey.bytes, &self.target.infos);
        let needed = (bytes as f64 * OVERHEAD) as u64 / servers.len() as u64;
        let room = |info: &Info| {
            let usable = usable_bytes(info.number("maxmemory"), self.to.layout == KeyLayout::Bare);
            let limit = [usable, info.number("total_system_memory")];
            // An exclusive pool is emptied first.
            let used = if self.to.layout == KeyLayout::Bare {
                "used_memory_startup"
            } else {
                "used_memory"
            };
            Some(limit.into_iter().find(|it| *it > 0)?.saturating_sub(info.number(used)))
        };
        if let Some(room) = servers.iter().filter_map(room).min().filter(|room| *room < needed) {
            let (needed, room) = (megabytes(needed), megabytes(room));
            let text =
                format!("a server of the target needs about {needed}, and has room for {room}");
            out.push(Finding::refusal("no_room", text));
        }
        if let Some(quota) = self.max_memory.filter(|quota| quota.0 < bytes) {
            let text =
                format!("the tenant has {}, over its max_memory of {quota}", megabytes(bytes));
            let is_entering =
                self.from.layout == KeyLayout::Bare && self.to.layout != KeyLayout::Bare;
            out.push(Finding { is_refusal: is_entering, ..Finding::refusal("over_quota", text) });
        }
    }

    fn check_behaviour(&self, out: &mut Vec<Finding>) {
        let (source, target) = (self.source, self.target);
        let mut warn = |code, text: String| out.push(Finding::warning(code, text));
        let loses = |field| source.first().number(field) > 0 && target.first().number(field) == 0;
        let keeps_nothing =
            target.saves_snapshots == Some(false) && target.first().number("aof_enabled") == 0;
        for (is_lost, what) in [
            (loses("aof_enabled"), "an append-only file"),
            (source.saves_snapshots == Some(true) && keeps_nothing, "snapshots"),
            (loses("connected_slaves"), "a replica"),
        ] {
            if is_lost {
                warn(
                    "weaker_persistence",
                    format!("the source has {what}, and the target does not"),
                );
            }
        }
        let [before, after] = [source, target].map(|it| it.first().text("maxmemory_policy"));
        if before != after {
            warn(
                "eviction_policy",
                format!("the eviction policy changes from {before} to {after}"),
            );
        }
        if !self.event_classes.is_empty() && !target.takes_settings {
            let (pool, classes) = (&self.to.pool, &self.event_classes);
            warn(
                "events",
                format!(
                    "pool {pool} withholds CONFIG SET, so keyspace events stop unless its \
                     notify-keyspace-events has the tenant's classes, {classes}"
                ),
            );
        }
        let apart = source.clock_ms.abs_diff(target.clock_ms);
        if apart > CLOCK_TOLERANCE_MS {
            warn(
                "clocks",
                format!("the servers' clocks are {apart} ms apart, and expiry shifts with them"),
            );
        }
        let was_spread = source.is_cluster && self.from.layout != KeyLayout::Pinned;
        if target.is_cluster && self.to.layout != KeyLayout::Pinned && !was_spread {
            warn("spread", "transactions and scripts will need their keys in one slot".into());
        }
        let (before, after) = (source.version, target.version);
        if before.family != after.family || after.number[..2] < before.number[..2] {
            warn("version", format!("{after} may lack commands that {before} has"));
        }
        if self.from.layout == KeyLayout::Bare {
            let lacking = self.lacking_commands();
            if !lacking.is_empty() {
                warn(
                    "commands",
                    format!("the source has run commands that the target lacks: {lacking}"),
                );
            }
        }
    }

    /// An exclusive server's statistics are all the tenant's.
    fn lacking_commands(&self) -> String {
        let known = Table::known();
        let is_lacking = |name: &&str| {
            let is_data = |it: &cotenant_commands::Command| !matches!(it.action, Action::Refuse(_));
            self.target.table.get(name).is_none()
                && known.get(name).is_none_or(is_data)
                && !name.contains('|')
        };
        let used = self.source.infos.iter().flat_map(Info::commands_used).filter(is_lacking);
        let used: BTreeSet<_> = used.map(str::to_uppercase).collect();
        used.into_iter().collect::<Vec<_>>().join(", ")
    }
}
