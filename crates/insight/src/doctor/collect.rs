//! Reading the facts. A refused command costs only the checks that need it.

use std::collections::BTreeSet;
use std::thread;
use std::time::Instant;

use super::acl::{self, Acl, User};
use super::facts::{LatencyEvent, SlowCommand, TrackedKey};
use super::{Facts, NodeFacts, Options, Unchecked, host};
use crate::Check::{self, *};
use crate::Error;
use crate::live::{self, ClusterNode, Connection, Deployment, Reply, Target, WalkOptions};
use crate::scan::Scanner;
use crate::sources::Observer;

const NEED_CONFIG: &[Check] = &[
    Lazyfree,
    ActiveDefrag,
    OutputBuffers,
    Persistence,
    AofRewrite,
    Keepalive,
    Timeout,
    TcpBacklog,
    FullCoverage,
    Cores,
    OpenBind,
];
const NEED_ACL: &[Check] = &[NoPassword, DangerousCommands, LeakyAcl];
const NEED_HOST: &[Check] = &[HugePages, Cores, Disk];
const NEED_KEYS: &[Check] = &[
    BigKeys,
    UnevenMembers,
    MissingTtl,
    ExpiryStorm,
    HashTag,
    ColdData,
    Compression,
    EvictionPolicy,
    LargeTenant,
];
const CLIENT_NAME: &str = "cotenant-doctor";
/// A quieter server has no hot key worth tracking.
const BUSY_OPS_PER_SECOND: u64 = 50;

pub fn collect(
    target: &Target,
    options: &Options,
    observer: &mut dyn Observer,
) -> Result<Facts, Error> {
    let deployment = Deployment::discover(target)?;
    let addresses = deployment
        .shards
        .iter()
        .flat_map(|shard| [&shard.primary].into_iter().chain(&shard.replicas));
    // All at once, so that the nodes are watched over the same time.
    let visits: Vec<_> = thread::scope(|scope| {
        let visit = |address| {
            (String::clone(address), scope.spawn(|| Visit::make(target, address, options)))
        };
        let threads: Vec<_> = addresses.map(visit).collect();
        threads
            .into_iter()
            .map(|(address, thread)| (address, thread.join().expect("a visit does not panic")))
            .collect()
    });
    let (nodes, unreachable, unchecked) = Default::default();
    let mut facts = Facts {
        target: target.clone(),
        deployment,
        nodes,
        unreachable,
        report: None,
        is_report_whole: false,
        unchecked,
    };
    for (address, visit) in visits {
        match visit {
            Ok((node, unchecked)) => {
                facts.nodes.push(node);
                facts.unchecked.extend(unchecked);
            }
            Err(Error::Connection { cause, .. }) => facts.unreachable.push((address, cause)),
            Err(error) => facts.unreachable.push((address, error.to_string())),
        }
    }
    let gaps = match &options.walk {
        Some(walk) => scan(&mut facts, walk, options, observer)
            .unwrap_or_else(|error| vec![error.to_string()]),
        None => vec!["the keys were not scanned".into()],
    };
    let gap = |reason| Unchecked { checks: NEED_KEYS.into(), nodes: Vec::new(), reason };
    facts.unchecked.extend(gaps.into_iter().map(gap));
    Ok(facts)
}

/// Returns what the scan left out.
fn scan(
    facts: &mut Facts,
    walk: &WalkOptions,
    options: &Options,
    observer: &mut dyn Observer,
) -> Result<Vec<String>, Error> {
    let needs_counters = |node: &NodeFacts| {
        node.tracked_keys.is_none() && node.info.text("maxmemory_policy").ends_with("lfu")
    };
    let walk = WalkOptions {
        primaries: walk.primaries || facts.primaries().any(needs_counters),
        ..walk.clone()
    };
    let mut scanner = Scanner::new(options.scan.clone());
    facts.is_report_whole =
        live::walk(&facts.target, &facts.deployment, &walk, &mut scanner, observer)?;
    let report = facts.report.insert(scanner.finish());
    if report.idle.is_empty() && report.total.keys > 0 {
        let reason = "idle times come only from primaries (--primaries) that do not use LFU".into();
        facts.unchecked.push(Unchecked { checks: vec![ColdData], nodes: Vec::new(), reason });
    }
    Ok(if facts.is_report_whole { Vec::new() } else { report.notes.clone() })
}

struct Visit {
    connection: Connection,
    node: NodeFacts,
    unchecked: Vec<Unchecked>,
}

impl Visit {
    fn make(
        target: &Target,
        address: &str,
        options: &Options,
    ) -> Result<(NodeFacts, Vec<Unchecked>), Error> {
        let mut connection = Connection::open(target, address)?;
        let _ = connection.ask(&["CLIENT", "SETNAME", CLIENT_NAME])?;
        let (info, cli) = (connection.info()?, target.cli(Some(address)));
        let node = NodeFacts { address: address.into(), cli, info, ..NodeFacts::default() };
        let mut visit = Self { connection, node, unchecked: Vec::new() };
        visit.settings()?;
        visit.users()?;
        visit.watch(options)?;
        visit.logs()?;
        visit.node.host = host::read(&visit.node);
        if visit.node.host.is_none() {
            visit.skip(NEED_HOST, "its machine is not visible from here".into());
        }
        Ok((visit.node, visit.unchecked))
    }

    fn skip(&mut self, checks: &[Check], reason: String) {
        self.unchecked.push(Unchecked {
            checks: checks.into(),
            nodes: vec![self.node.address.clone()],
            reason,
        });
    }

    fn ask(&mut self, command: &str, checks: &[Check]) -> Result<Option<Reply>, Error> {
        let reply = self.connection.ask(&command.split(' ').collect::<Vec<_>>())?;
        Ok(reply
            .map_err(|refusal| {
                self.skip(checks, format!("{command} was refused: {}", refusal.trim()))
            })
            .ok())
    }

    fn settings(&mut self) -> Result<(), Error> {
        if let Some(reply) = self.ask("CONFIG GET *", NEED_CONFIG)? {
            self.node.config = reply.into_fields();
            self.node.config.0.retain(|name, _| !name.contains("pass") && !name.contains("auth"));
            if !self.node.config.0.contains_key("tcp-keepalive") {
                self.skip(NEED_CONFIG, "CONFIG GET shows only some settings".into());
            }
        }
        if self.node.info.mode() == "cluster" {
            let nodes = self.ask("CLUSTER NODES", &[UncoveredSlots, OpenSlots, GhostNodes])?;
            self.node.cluster =
                ClusterNode::parse_all(&nodes.unwrap_or_default().into_text(), &self.node.address);
        }
        Ok(())
    }

    fn users(&mut self) -> Result<(), Error> {
        let Some(list) = self.ask("ACL LIST", NEED_ACL)? else { return Ok(()) };
        let users = list.into_items().filter_map(|line| User::parse(&line.into_text())).collect();
        let mut acl = Acl { users, ..Acl::default() };
        for category in acl.users.iter().flat_map(User::categories).collect::<BTreeSet<_>>() {
            let Some(members) = self.ask(&format!("ACL CAT {category}"), NEED_ACL)? else {
                return Ok(());
            };
            acl.categories
                .insert(category.into(), members.into_items().map(Reply::into_text).collect());
        }
        let judged = [&acl::DANGEROUS[..], &acl::SCRIPTING, &acl::LEAKY].concat();
        let judged: Vec<&str> = judged.into_iter().map(acl::container).collect();
        let known = self.connection.ask(&[&["COMMAND", "INFO"], &judged[..]].concat())?;
        let known = judged.into_iter().zip(known.unwrap_or_default().into_items());
        acl.missing =
            known.filter(|(_, about)| about.is_nil()).map(|(name, _)| name.into()).collect();
        self.node.acl = Some(acl);
        Ok(())
    }

    fn logs(&mut self) -> Result<(), Error> {
        for entry in self.ask("SLOWLOG GET 128", &[SlowCommands])?.unwrap_or_default().into_items()
        {
            let [_, at, micros, words, _, client] = entry.into_tuple();
            if ![CLIENT_NAME, live::SCAN_CLIENT_NAME].contains(&&client.into_text()[..]) {
                self.node.slow_log.push(SlowCommand {
                    at_secs: at.int().unwrap_or(0),
                    micros: micros.count().unwrap_or(0),
                    words: words.into_items().map(Reply::into_bytes).collect(),
                });
            }
        }
        for event in self.ask("LATENCY LATEST", &[LatencyEvents])?.unwrap_or_default().into_items()
        {
            let [name, at, _, worst] = event.into_tuple();
            let (at_secs, worst_ms) = (at.int().unwrap_or(0), worst.count().unwrap_or(0));
            self.node.latency_events.push(LatencyEvent {
                name: name.into_text(),
                at_secs,
                worst_ms,
            });
        }
        if self.node.config.text("latency-monitor-threshold") == "0" {
            self.skip(
                &[LatencyEvents],
                "the monitor is off: set latency-monitor-threshold to 100".into(),
            );
        }
        Ok(())
    }

    /// Someone else's HOTKEYS session is read while it runs, and never replaced.
    fn watch(&mut self, options: &Options) -> Result<(), Error> {
        let session = self.connection.ask(&["HOTKEYS", "GET"])?;
        let is_busy =
            self.node.info.count("instantaneous_ops_per_sec") >= Some(BUSY_OPS_PER_SECOND);
        let may_start = options.track_hot_keys && session.as_ref().is_ok_and(Reply::is_nil);
        // With a duration, it stops even if this process dies.
        let start =
            format!("HOTKEYS START METRICS 2 CPU NET DURATION {}", options.watch.as_secs() + 60);
        let is_ours = may_start && is_busy && self.ask(&start, &[HotKey])?.is_some();

        self.node.before = self.connection.info()?;
        let started = Instant::now();
        thread::sleep(options.watch);
        self.node.info = self.connection.info()?;
        self.node.watched_secs = started.elapsed().as_secs_f64();

        if session.is_ok() {
            self.node.tracked_keys =
                self.connection.ask(&["HOTKEYS", "GET"])?.ok().and_then(tracked_keys);
        }
        if is_ours {
            let _ = self.connection.ask(&["HOTKEYS", "STOP"])?;
            let _ = self.connection.ask(&["HOTKEYS", "RESET"])?;
        }
        let has_counters =
            options.walk.is_some() && self.node.info.text("maxmemory_policy").ends_with("lfu");
        let is_busy = self.node.ops_per_second() >= BUSY_OPS_PER_SECOND as f64;
        if self.node.tracked_keys.is_none()
            && !has_counters
            && is_busy
            && !self.node.info.is_replica()
        {
            let reason = match &session {
                Ok(session) if !session.is_nil() => {
                    "a stopped HOTKEYS session holds results: clear it by HOTKEYS RESET, and pass --track-hot-keys"
                }
                Ok(_) if !options.track_hot_keys => {
                    "pass --track-hot-keys to run a HOTKEYS session while watching"
                }
                _ => "it needs a HOTKEYS session (Redis 8.6), or a scan under an LFU policy",
            };
            self.skip(&[HotKey], reason.into());
        }
        Ok(())
    }
}

/// None unless the session is running.
fn tracked_keys(reply: Reply) -> Option<Vec<TrackedKey>> {
    let [session] = reply.into_tuple();
    let fields: Vec<_> =
        session.into_pairs().map(|(name, value)| (name.into_text(), value)).collect();
    let field =
        |name: &str| fields.iter().find(|field| field.0 == name).map(|field| field.1.clone());
    let count = |name| field(name).and_then(|value| value.count());
    if count("tracking-active") != Some(1) {
        return None;
    }
    let sampling = count("sample-ratio").unwrap_or(1) as f64;
    let mut keys = Vec::new();
    for (list, total) in [
        ("by-cpu-time-us", "all-commands-all-slots-us"),
        ("by-net-bytes", "net-bytes-all-commands-all-slots"),
    ] {
        for (name, amount) in field(list).unwrap_or_default().into_pairs() {
            let share = sampling * crate::text::share(amount.count()?, count(total)?);
            keys.push(TrackedKey { name: name.into_bytes(), share: share.min(1.0) });
        }
    }
    keys.sort_by(|a, b| b.share.total_cmp(&a.share));
    let mut seen = BTreeSet::new();
    keys.retain(|key| seen.insert(key.name.clone()));
    Some(keys)
}
