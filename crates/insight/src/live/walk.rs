//! Visiting every key of a deployment, on replicas where it has them.

use std::time::{Duration, Instant, SystemTime};

use cotenant_snapshot::Model;

use super::measure::{LARGE_BYTES, Measurer, Recency};
use super::pacer::Pacer;
use super::{Connection, Deployment, Fields, Shard, Target};
use crate::Error;
use crate::scan::Scanner;
use crate::sources::{Observer, Unit};
use crate::text::{count, plural, unix_ms};

/// How a scan shows in CLIENT LIST.
pub const SCAN_CLIENT_NAME: &str = "cotenant-scan";

#[derive(Clone, Debug)]
pub struct WalkOptions {
    /// The share of a server's time that the scan may take: above 0, and at most 1.
    pub duty: f64,
    /// Read primaries even where there are replicas. Only they see which keys clients use.
    pub primaries: bool,
    /// Stop after this long, shared among the nodes, with a note that says how far it got.
    pub time_limit: Option<Duration>,
}

impl Default for WalkOptions {
    fn default() -> Self {
        Self { duty: 0.25, primaries: false, time_limit: None }
    }
}

/// Returns whether it saw every key.
pub fn walk(
    target: &Target,
    deployment: &Deployment,
    options: &WalkOptions,
    scanner: &mut Scanner,
    observer: &mut dyn Observer,
) -> Result<bool, Error> {
    let (start, mut is_whole) = (Instant::now(), true);
    for (index, shard) in deployment.shards.iter().enumerate() {
        let part = (index + 1) as f64 / deployment.shards.len() as f64;
        let deadline = options.time_limit.map(|limit| start + limit.mul_f64(part));
        let (connection, info) = choose_node(target, shard, options, scanner)?;
        let mut walk = Walk::prepare(connection, &info, options, scanner, observer)?;
        is_whole &= walk.node(shard, &info, deployment.is_cluster(), deadline)?;
    }
    Ok(is_whole)
}

/// A replica that is in step with the primary, or else the primary.
fn choose_node(
    target: &Target,
    shard: &Shard,
    options: &WalkOptions,
    scanner: &mut Scanner,
) -> Result<(Connection, Fields), Error> {
    let open = |address: &str| {
        let mut connection = Connection::open(target, address)?;
        connection.info().map(|info| (connection, info))
    };
    let primary = open(&shard.primary);
    if options.primaries || shard.replicas.is_empty() {
        return primary;
    }
    let mut replicas = shard.replicas.iter().filter_map(|address| open(address).ok());
    // An address that a primary reports may lead elsewhere from here, as behind NAT.
    let replica = replicas.find(|(_, info)| match &primary {
        Ok((_, primary)) => {
            info.text("master_link_status") == "up"
                && info.text("master_replid") == primary.text("master_replid")
        }
        Err(_) => info.is_replica(),
    });
    match (&primary, &replica) {
        (Err(error), Some(_)) => scanner.note(format!("{error}; its replica may be behind")),
        (Ok(_), None) => scanner.note(format!(
            "{}: no replica is reachable and in step, so the primary was read",
            shard.primary
        )),
        _ => {}
    }
    replica.map_or(primary, Ok)
}

struct Walk<'a> {
    measurer: Measurer,
    scanner: &'a mut Scanner,
    observer: &'a mut dyn Observer,
    seen: u64,
}

impl<'a> Walk<'a> {
    fn prepare(
        mut connection: Connection,
        info: &Fields,
        options: &WalkOptions,
        scanner: &'a mut Scanner,
        observer: &'a mut dyn Observer,
    ) -> Result<Self, Error> {
        if info.is_replica() && info.mode() == "cluster" {
            connection.need(&["READONLY"])?;
        }
        let _ = connection.ask(&["CLIENT", "SETNAME", SCAN_CLIENT_NAME])?;
        let start = Instant::now();
        let no_touch = connection.ask(&["CLIENT", "NO-TOUCH", "on"])?.is_ok();
        let pacer = Pacer::new(options.duty, start.elapsed());
        let [secs, micros] = connection.ask(&["TIME"])?.unwrap_or_default().into_tuple();
        let server_ms =
            (secs.into_text().parse::<u32>().ok().zip(micros.into_text().parse::<u32>().ok()))
                .map(|(secs, micros)| i64::from(secs) * 1000 + i64::from(micros) / 1000);

        let policy = info.text("maxmemory_policy");
        let recency = match connection.ask(&["OBJECT", "ENCODING", ""])? {
            Err(reply) if reply.starts_with("ERR") || reply.starts_with("NOPERM") => {
                Recency::Unknown
            }
            // Reads go to the primary, so a replica's keys all look unused.
            _ if info.is_replica() => Recency::Unknown,
            _ if policy.ends_with("lfu") => Recency::Frequency,
            _ => Recency::Idle,
        };
        let evicts_by_use = policy.ends_with("lru") || policy.ends_with("lfu");
        let limits = scanner.options();
        let length_from_bytes = if observer.lists_keys() && (no_touch || !evicts_by_use) {
            0
        } else {
            // Each element takes at least a byte, so no big key is below these.
            LARGE_BYTES
                .min(limits.big_string_bytes)
                .min(limits.big_collection_elements)
                .min(limits.big_collection_bytes)
        };
        let clock_offset_ms = server_ms.map_or(0, |ms| ms - unix_ms(SystemTime::now()));
        let measurer = Measurer {
            connection,
            pacer,
            recency,
            length_from_bytes,
            has_expiry_times: info.server().is_some_and(|server| server.is_from(7, 0)),
            clock_offset_ms,
            redirected: 0,
        };
        Ok(Self { measurer, scanner, observer, seen: 0 })
    }

    fn node(
        &mut self,
        shard: &Shard,
        info: &Fields,
        is_cluster: bool,
        deadline: Option<Instant>,
    ) -> Result<bool, Error> {
        let (name, address) = (&shard.primary, self.measurer.connection.address.clone());
        let Some(server) = info.server() else {
            return Err(Error::Connection {
                address,
                cause: "its INFO names no Redis or Valkey version".into(),
            });
        };
        let total = info.databases().map(|(_, keys)| keys).sum();
        self.scanner.begin_node(name, unix_ms(SystemTime::now()) + self.measurer.clock_offset_ms);
        self.observer.begin(&address, Unit::Keys, Some(total));
        let mut is_whole = true;
        for (db, _) in info.databases() {
            is_whole = is_whole && self.database(db, Model::new(server), deadline)?;
        }
        if !is_whole {
            let (seen, total) = (count(self.seen), count(total));
            self.scanner.note(format!("{name}: time ran out after {seen} of {total} keys"));
        }
        if info.text("master_link_status") == "down" {
            let why = "is a replica that is cut off from its primary, so it may lack keys";
            self.scanner.note(format!("{address} {why}"));
        }
        if self.measurer.redirected > 0 {
            let keys = plural(self.measurer.redirected, "key");
            self.scanner
                .note(format!("{name}: left out {keys} in slots that are moving or not its own"));
        }
        let node = self.scanner.end_node(server, is_cluster);
        node.used_memory_bytes = info.count("used_memory");
        node.maxmemory_bytes = info.count("maxmemory").filter(|&limit| limit > 0);
        node.read_from = Some(address);
        Ok(is_whole)
    }

    /// False if the deadline came first.
    fn database(
        &mut self,
        db: u32,
        model: Model,
        deadline: Option<Instant>,
    ) -> Result<bool, Error> {
        // Some services refuse SELECT altogether. Databases come in order, 0 first.
        if db != 0 {
            self.measurer.connection.need(&["SELECT", &db.to_string()])?;
        }
        let mut cursor = b"0".to_vec();
        loop {
            let batch = self.measurer.pacer.batch_keys().to_string();
            self.measurer.connection.queue(&[b"SCAN", &cursor, b"COUNT", batch.as_bytes()]);
            let reply = self.measurer.exchange()?.0.remove(0);
            if let Some(error) = reply.error() {
                return Err(self.measurer.connection.refused("SCAN", error));
            }
            let [next, names] = reply.into_tuple();
            let names = names.into_items().map(|name| name.into_bytes()).collect();
            for mut key in self.measurer.measure(db, names)? {
                key.cost = model.cost_from_usage(&key);
                let tenant = self.scanner.add(&key);
                self.observer
                    .key(&key, tenant, self.measurer.has_length(&key))
                    .map_err(Error::Output)?;
                self.seen += 1;
            }
            self.observer.progress(self.seen);
            cursor = next.into_bytes();
            if matches!(&cursor[..], b"0" | b"") {
                return Ok(true);
            }
            if deadline.is_some_and(|deadline| Instant::now() > deadline) {
                return Ok(false);
            }
        }
    }
}
