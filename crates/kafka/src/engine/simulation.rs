//! The engine against a seeded world of failing sinks, crashes and retention.

use std::collections::{BTreeMap, HashMap};
use std::time::{Duration, Instant};

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use super::*;
use crate::checkpoint::{Checkpoint, Hold, Note};
use crate::record::{Content, Record, Records, Slice};

const PARTITIONS: i32 = 2;

/// One partition, whose offsets have gaps.
#[derive(Default)]
struct FakeLog {
    records: Records,
    start: i64,
    end: i64,
}

impl FakeLog {
    fn append(&mut self, partition: i32, mut record: Record<'_>, gap: i64) {
        (record.partition, record.offset) = (partition, self.end);
        self.records.push(record);
        self.end += 1 + gap;
    }

    fn slice(&self, partition: i32, from: i64, length: i64) -> Slice {
        assert!(from >= self.start, "offset {from} is deleted");
        let offsets = from..self.end.min(from + length);
        Slice {
            partition,
            records: self.records.iter().filter(|r| offsets.contains(&r.offset)).collect(),
            offsets,
        }
    }

    fn delete_below(&mut self, offset: i64) {
        self.start = self.start.max(offset);
        self.records = self.records.iter().filter(|record| record.offset >= offset).collect();
    }
}

type LaneName = (Vec<u8>, i32);

struct World {
    random: StdRng,
    now: Instant,
    engine: Engine,
    source: [FakeLog; PARTITIONS as usize],
    spill: [FakeLog; PARTITIONS as usize],
    flights: Vec<(Ticket, Batch, Instant)>,
    /// Chunks that are stored, of which the engine has not been told yet.
    unconfirmed: Option<(i32, Vec<Chunk>, std::ops::Range<i64>)>,
    written: HashMap<LaneName, Vec<i64>>,
    delivered: HashMap<LaneName, Vec<i64>>,
    /// What a transaction would have kept.
    committed: (BTreeMap<i32, Checkpoint>, HashMap<LaneName, Vec<i64>>),
    stuck: Vec<&'static str>,
}

impl World {
    fn new(seed: u64, limits: Limits, policy: impl Fn(&str) -> Policy + Send + 'static) -> Self {
        let policies =
            Box::new(move |id: Option<&TenantId>| policy(id.map_or("", TenantId::as_str)));
        let empty = (0..PARTITIONS).map(|partition| (partition, Checkpoint::default())).collect();
        let mut world = Self {
            random: StdRng::seed_from_u64(seed),
            now: Instant::now(),
            engine: Engine::new(TenantSource::Key, None, limits, policies),
            source: Default::default(),
            spill: Default::default(),
            flights: Vec::new(),
            unconfirmed: None,
            written: HashMap::new(),
            delivered: HashMap::new(),
            committed: (empty, HashMap::new()),
            stuck: Vec::new(),
        };
        world.crash();
        world
    }

    fn write(&mut self, tenant: &str, partition: i32) {
        let (value, mut new) = (vec![0; self.random.random_range(0..60)], Records::default());
        new.push_new(
            0,
            Content { key: Some(tenant.as_bytes()), value: Some(&value), headers: &[] },
        );
        let log = &mut self.source[partition as usize];
        self.written.entry((tenant.into(), partition)).or_default().push(log.end);
        log.append(partition, new.first().unwrap(), self.random.random_range(0..8) / 6);
    }

    fn read_head(&mut self, partition: i32, length: i64) {
        let slice =
            self.source[partition as usize].slice(partition, self.engine.head(partition), length);
        self.engine.read_head(&slice, self.now);
    }

    fn scan(&mut self) -> bool {
        let Some(scan @ Scan { log, partition, from }) = self.engine.next_scan() else {
            return false;
        };
        let length = self.random.random_range(1..60);
        match log {
            Log::Source => self.engine.read_again(
                &self.source[partition as usize].slice(partition, from, length),
                self.now,
            ),
            Log::Spill => self
                .engine
                .read_spill(
                    &self.spill[partition as usize].slice(partition, from, length / 8 + 1),
                    self.now,
                )
                .unwrap(),
        }
        assert_eq!(self.engine.expire_spill(partition), []);
        self.engine.end_scan(scan);
        true
    }

    fn start_flights(&mut self) {
        self.engine.advance(self.now);
        while let Some((ticket, batch)) = self.engine.next_batch(self.now) {
            self.flights.push((ticket, batch, self.now));
        }
    }

    fn land(&mut self, index: usize, succeeds: bool) {
        let (ticket, batch, _) = self.flights.remove(index);
        let name = name_of(batch.tenant.as_ref());
        let succeeds = succeeds && !self.stuck.iter().any(|stuck| stuck.as_bytes() == name);
        for record in batch.records.iter().filter(|_| succeeds) {
            assert_eq!(record.key(), Some(name), "a batch mixes tenants");
            let lane = (name.to_vec(), record.partition);
            let delivered = self.delivered.entry(lane.clone()).or_default();
            assert_eq!(self.written[&lane].get(delivered.len()), Some(&record.offset), "{lane:?}");
            delivered.push(record.offset);
        }
        self.engine.settle(
            ticket,
            if succeeds { Outcome::Delivered } else { Outcome::Failed },
            self.now,
        );
    }

    /// One step of the guard: anything can happen between storing chunks and saying so.
    fn copy(&mut self, partition: i32) {
        if let Some((partition, chunks, at)) = self.unconfirmed.take() {
            return self.engine.spilled(partition, &chunks, at);
        }
        let danger = self.engine.head(partition) - self.random.random_range(0..40);
        let mut chunks = self.engine.copy_queues(partition, danger);
        if let Some(from) = self.engine.next_copy(partition, danger).filter(|_| chunks.is_empty()) {
            let slice = self.source[partition as usize].slice(
                partition,
                from,
                self.random.random_range(1..90),
            );
            chunks = self.engine.copy_slice(&slice, danger);
        }
        let (spill, mut stored) = (&mut self.spill[partition as usize], Records::default());
        let start = spill.end;
        chunks.iter().for_each(|chunk| chunk.encode(&mut stored));
        stored.iter().for_each(|record| spill.append(partition, record, 0));
        self.unconfirmed = Some((partition, chunks, start..spill.end));
    }

    /// Commits, and then deletes all that the commit does not need, from both logs.
    fn commit(&mut self) {
        self.committed = (self.engine.checkpoints(), self.delivered.clone());
        for (&partition, checkpoint) in &self.committed.0 {
            let note = Note::Whole(checkpoint.clone());
            assert_eq!(Note::decode(&note.encode()), Ok(Some(note)));
            for cursor in &checkpoint.cursors {
                let lane = (name_of(cursor.tenant.as_ref()).to_vec(), partition);
                let read = self.written[&lane].iter().filter(|&&offset| offset < cursor.to).count();
                assert_eq!(
                    cursor.count as usize,
                    read - self.delivered.get(&lane).map_or(0, Vec::len)
                );
            }
            let copies = checkpoint.cursors.iter().filter_map(|cursor| cursor.spill.as_ref());
            let needed =
                copies.map(|copy| copy.at.start).fold(self.engine.spill_end(partition), i64::min);
            self.spill[partition as usize].delete_below(needed);
            let needed =
                self.engine.lowest_uncopied(partition).unwrap_or(i64::MAX).min(checkpoint.head);
            if self.unconfirmed.is_none() {
                self.source[partition as usize].delete_below(needed);
                self.engine.set_log_start(partition, needed);
                assert_eq!(self.engine.expire(partition), []);
            }
        }
    }

    fn crash(&mut self) {
        (self.flights, self.unconfirmed) = (Vec::new(), None);
        self.delivered = self.committed.1.clone();
        self.engine.assign(self.committed.0.clone(), self.now);
    }

    /// Lets a minute pass without mishap.
    fn settle_down(&mut self) {
        for _ in 0..120 {
            self.now += Duration::from_millis(500);
            (0..PARTITIONS).for_each(|partition| self.read_head(partition, 1000));
            while self.scan() || {
                self.start_flights();
                !self.flights.is_empty()
            } {
                while !self.flights.is_empty() {
                    self.land(0, true);
                }
            }
        }
    }

    fn is_done(&self, tenant: &str) -> bool {
        let mut lanes = self.written.iter().filter(|((name, _), _)| name == tenant.as_bytes());
        lanes.all(|(lane, written)| self.delivered.get(lane) == Some(written))
    }
}

fn limits(buffer_bytes: usize, workers: usize) -> Limits {
    Limits { buffer_bytes, workers, ..Limits::default() }
}

#[test]
fn every_record_is_delivered_once_and_in_order_whatever_goes_wrong() {
    const TENANTS: [&str; 8] = ["big", "big", "big", "big", "stuck", "rare", "batched", "slow"];
    for seed in 0..300 {
        println!("seed {seed}");
        let closing = Closing { records: 5, bytes: 300, age: Duration::from_secs(1) };
        let policy = move |id: &str| Policy {
            concurrency: 2,
            max_records: 12,
            closing: (id == "batched").then_some(closing),
            max_rate: (id == "slow").then_some(50),
            ..Policy::default()
        };
        let mut world = World::new(seed, limits(2000, 3), policy);
        world.stuck.push("stuck");
        for _ in 0..1500 {
            world.now += Duration::from_millis(world.random.random_range(0..20));
            let partition = world.random.random_range(0..PARTITIONS);
            let pick = world.random.random_range(0..1000);
            match world.random.random_range(0..100) {
                0..40 => world.write(TENANTS[pick % TENANTS.len()], partition),
                40..50 => world.read_head(partition, pick as i64 % 40),
                50..58 => drop(world.scan()),
                58..68 => world.start_flights(),
                68..84 if !world.flights.is_empty() => {
                    world.land(pick % world.flights.len(), pick < 850)
                }
                84..95 if seed % 3 > 0 => world.copy(partition),
                95..99 => world.commit(),
                99 => world.crash(),
                _ => {}
            }
            assert!(world.engine.buffered_bytes() < 2 * 2000 + 100);
        }
        world.settle_down();
        assert!(TENANTS.iter().all(|&tenant| world.is_done(tenant) == (tenant != "stuck")));
        world.stuck.clear();
        world.settle_down();
        assert!(world.is_done("stuck"));
        assert_eq!(world.engine.buffered_bytes(), 0);
        assert!(
            world.engine.checkpoints().values().all(|checkpoint| checkpoint.cursors.is_empty())
        );
    }
}

#[test]
fn a_stuck_tenant_holds_one_record_and_scans_nothing() {
    let mut world = World::new(0, limits(10_000, 4), |_| Policy::default());
    world.stuck.push("stuck");
    (0..500).for_each(|n| world.write("stuck", n % PARTITIONS));
    world.settle_down();
    for _ in 0..10 {
        world.now += Duration::from_secs(20);
        world.start_flights();
        assert_eq!(world.flights[0].1.records.len(), 1);
        assert!(!world.scan() && world.engine.buffered_bytes() < 100);
        world.land(0, false);
    }
}

#[test]
fn hanging_tenants_give_their_workers_up() {
    let mut world = World::new(0, limits(100_000, 4), |_| Policy::default());
    (0..12).for_each(|n| world.write(&format!("hangs{n}"), 0));
    world.write("healthy", 0);
    world.read_head(0, 100);
    for _ in 0..4 {
        world.start_flights();
        world.now += Limits::default().stall_after;
    }
    assert_eq!(world.flights.len(), 13);
}

#[test]
fn sink_time_is_shared_by_weight_and_a_rate_limit_holds() {
    let policy = |id: &str| Policy {
        weight: if id == "heavy" { 3 } else { 1 },
        max_rate: (id == "limited").then_some(10),
        max_records: 1,
        ..Policy::default()
    };
    let mut world = World::new(0, limits(1 << 20, 1), policy);
    (0..4000).for_each(|n| world.write(["heavy", "light", "slow", "limited"][n % 4], 0));
    world.read_head(0, 10_000);
    let end = world.now + Duration::from_secs(1);
    while world.now < end {
        world.start_flights();
        let is_slow = world.flights[0].1.tenant.as_ref().is_some_and(|id| id.as_str() == "slow");
        world.now += Duration::from_millis(if is_slow { 10 } else { 1 });
        world.land(0, true);
    }
    let count = |tenant: &str| world.delivered[&(tenant.into(), 0)].len();
    assert!((585..=600).contains(&count("heavy")) && (195..=200).contains(&count("light")));
    assert!((19..=21).contains(&count("slow")) && (9..=11).contains(&count("limited")));
}

#[test]
fn a_tenant_whose_records_were_deleted_stops_and_the_others_go_on() {
    let mut world = World::new(0, limits(10_000, 4), |_| Policy::default());
    world.stuck.push("stuck");
    (0..100).for_each(|n| world.write(["stuck", "healthy"][n % 2], 0));
    world.settle_down();
    let second = world.written[&("stuck".into(), 0)][1];
    world.source[0].delete_below(50);
    world.engine.set_log_start(0, 50);
    world.stuck.clear();
    world.settle_down();

    let lost = Loss { tenant: "stuck".parse().ok(), partition: 0, offsets: second..50 };
    assert_eq!(world.engine.expire(0), [lost]);
    world.commit();
    world.crash();
    world.write("healthy", 0);
    world.settle_down();
    assert!(world.is_done("healthy"));
    assert_eq!(world.delivered[&("stuck".into(), 0)].len(), 1);
    let checkpoint = &world.engine.checkpoints()[&0];
    assert_eq!((checkpoint.offset(), checkpoint.cursors[0].hold), (second, Some(Hold::Stopped)));
}
