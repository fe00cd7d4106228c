//! What INFO says of one server.

use std::time::Duration;

use cotenant_pools::Error;
use cotenant_resp::{Commands, Frame, Frames};
use cotenant_snapshot::{Family, Model, ServerVersion};
use cotenant_tenancy::KeyLayout;

use super::Servers;
use crate::Amount;
use crate::amount::Holding;
use crate::margin::Capacity;

const SLOTS: u64 = 16_384;
/// What links a key to the others in its slot. Redis 7.0 includes it in MEMORY USAGE.
const SLOT_LINKS: u64 = 16;
/// Tables double, so a key's part of them varies by half. It is charged its part of a table that
/// has this many keys, and so is only just over half full.
const TYPICAL_KEYS: u64 = 140_000;
/// For tables in mid-rehash and the buffers that a tenant's traffic takes: one part in so many.
const MARGIN: u64 = 40;

#[derive(Clone, Debug, Default)]
pub(crate) struct Reading {
    pub version: Option<ServerVersion>,
    used_memory: u64,
    /// The parts of it that are not held against `maxmemory`, and that are not data.
    uncounted: u64,
    not_data: u64,
    pub maxmemory: u64,
    /// Its policy is not `noeviction`.
    pub evicts: bool,
    /// It records how often keys are used, in place of when.
    pub counts_frequency: bool,
    /// Some deleted values still take memory.
    pub is_freeing: bool,
    pub keys: u64,
    pub expiring: u64,
    pub fullest_database: u8,
    pub cpu: Duration,
    pub commands: u64,
    /// The bytes of tables for each key and each TTL: in one table, and in a table per slot.
    table_bytes: [(u64, u64); 2],
}

impl Reading {
    /// Takes up the memory and keyspace sections, and any others that are there.
    pub fn update<'a>(&mut self, lines: impl Iterator<Item = &'a str>) {
        (self.keys, self.expiring, self.not_data) = (0, 0, 0);
        let (mut cpu, mut most_keys) = (None, 0);
        for (name, value) in lines.filter_map(|line| line.split_once(':')) {
            let number = || value.parse().unwrap_or(0);
            match name {
                "redis_version" => self.version = ServerVersion::parse(Family::Redis, value),
                "valkey_version" => self.version = ServerVersion::parse(Family::Valkey, value),
                "used_memory" => self.used_memory = number(),
                "mem_not_counted_for_evict" => self.uncounted = number(),
                "used_memory_startup" | "mem_clients_normal" | "mem_replication_backlog" => {
                    self.not_data += number();
                }
                "maxmemory" => self.maxmemory = number(),
                "maxmemory_policy" => {
                    (self.evicts, self.counts_frequency) =
                        (value != "noeviction", value.ends_with("lfu"));
                }
                "lazyfree_pending_objects" => self.is_freeing = number() > 0,
                "total_commands_processed" => self.commands = number(),
                "used_cpu_sys" | "used_cpu_user" => {
                    *cpu.get_or_insert(0.0) += value.parse().unwrap_or(0.0);
                }
                _ if let Some(Ok(database)) = name.strip_prefix("db").map(str::parse) => {
                    let count = |what| {
                        let digits = value.split(',').find_map(|part| part.strip_prefix(what));
                        digits.and_then(|digits| digits.parse().ok()).unwrap_or(0)
                    };
                    self.keys += count("keys=");
                    self.expiring += count("expires=");
                    if count("keys=") > most_keys {
                        (most_keys, self.fullest_database) = (count("keys="), database);
                    }
                }
                _ => {}
            }
        }
        self.cpu = cpu.and_then(|cpu| Duration::try_from_secs_f64(cpu).ok()).unwrap_or(self.cpu);
    }

    /// Has the next reading taken in full, as it is of another server.
    pub fn doubt(&mut self) {
        self.version = None;
    }

    /// All that it holds, buffers too.
    pub fn level(&self) -> Amount {
        Amount { bytes: self.used_memory.saturating_sub(self.uncounted), keys: self.keys }
    }

    /// What its keys take.
    pub fn data(&self) -> Amount {
        self.level() - Amount { bytes: self.not_data, keys: 0 }
    }

    pub fn capacity(&self) -> Option<Capacity> {
        let capacity = Capacity { maxmemory: self.maxmemory, used: self.level().bytes };
        (self.maxmemory > 0).then_some(capacity)
    }

    pub fn model(&self) -> Model {
        Model::new(
            self.version.unwrap_or(ServerVersion { family: Family::Redis, number: [7, 0, 0] }),
        )
    }

    /// What these keys add to `used_memory`, and how many of them the tenant sees.
    pub fn cost_of(&self, holding: Holding, layout: KeyLayout) -> Amount {
        if layout == KeyLayout::Bare {
            return holding.amount;
        }
        let (key, ttl) = self.table_bytes[usize::from(layout == KeyLayout::Spread)];
        let bytes = holding.amount.bytes + holding.amount.keys * key + holding.expiring * ttl;
        let keys = holding.amount.keys.saturating_sub(holding.parts);
        Amount { bytes: bytes + bytes / MARGIN, keys }
    }

    /// `slots` is how many it serves, in a cluster.
    fn price_tables(&mut self, slots: Option<u64>) {
        let reports_links = self.version.is_some_and(|it| it.is_from(7, 0) && !it.is_from(7, 2));
        let reported = if reports_links && slots.is_some() { SLOT_LINKS } else { 0 };
        let per_key = |keys: u64, expiring: u64, slots| {
            let tables = self.model().tables(keys.max(1), expiring.max(1), slots);
            let key = tables.keys.div_ceil(keys.max(1)).saturating_sub(reported);
            (key, tables.expiries.div_ceil(expiring.max(1)))
        };
        let together = per_key(TYPICAL_KEYS, TYPICAL_KEYS, slots.map(|_| 1));
        let apart = slots.map_or(together, |_| per_key(self.keys, self.expiring, slots));
        self.table_bytes = [together, (apart.0.max(together.0), apart.1.max(together.1))];
    }
}

impl Servers {
    /// Reads every primary's memory and keys, and if `in_full` its version and load too.
    pub async fn read(&mut self, in_full: bool) -> Result<(), Error> {
        let sections = ["memory", "keyspace", "server", "cpu", "stats"];
        let shards = self.layout.shards.len();
        self.readings.resize(shards, Reading::default());
        for shard in 0..shards {
            if self.outage.of_shard(shard).is_some() {
                self.readings[shard].is_freeing = false;
                continue;
            }
            let in_full = in_full || self.readings[shard].version.is_none();
            // Redis 6.2 takes one section at a time.
            let info = (sections.iter().take(if in_full { sections.len() } else { 2 }))
                .fold(Commands::default(), |all, section| all.and(&["INFO", section]));
            let replies = self.ask_shard(shard, &info).await?;
            let reading = &mut self.readings[shard];
            reading.update(Frames::new(&replies).filter_map(Frame::text).flat_map(str::lines));
            if in_full || self.layout.is_cluster() {
                reading.price_tables(self.layout.is_cluster().then_some(SLOTS / shards as u64));
            }
        }
        Ok(())
    }
}
