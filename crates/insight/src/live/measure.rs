//! Sizing live keys with commands whose time is bounded.
//!
//! TYPE, PTTL, OBJECT and MEMORY USAGE leave a key's access time alone. Lengths and samples of
//! content do not, unless the server has CLIENT NO-TOUCH, so by default only large keys get them.

use std::thread;
use std::time::{Duration, Instant, SystemTime};

use cotenant_snapshot::{Cost, Head, Key, Kind, SizeSpread};

use super::pacer::Pacer;
use super::{Connection, Reply};
use crate::Error;
use crate::text::unix_ms;

/// Members that MEMORY USAGE visits at first. A collection with more is above `LARGE_BYTES`.
const FEW_MEMBERS: u64 = 64;
pub const LARGE_BYTES: u64 = 1 << 10;
/// The most members that one round trip visits.
const MANY_MEMBERS: u64 = 5000;
/// Collections from this size have their members sampled, to see whether they are uneven.
const SAMPLED_BYTES: u64 = 64 << 10;
const SAMPLED_MEMBERS: u64 = 2000;
const MOST_SAMPLE_BYTES: u64 = 1 << 20;

/// What the eviction policy makes a server record of each key.
#[derive(Clone, Copy, PartialEq)]
pub enum Recency {
    Idle,
    Frequency,
    /// OBJECT is refused.
    Unknown,
}

pub struct Measurer {
    pub connection: Connection,
    pub pacer: Pacer,
    pub recency: Recency,
    /// Keys from this size are asked for their length.
    pub length_from_bytes: u64,
    /// Whether the server has PEXPIRETIME, which is exact where PTTL is not.
    pub has_expiry_times: bool,
    /// The server's clock minus ours.
    pub clock_offset_ms: i64,
    /// Keys whose slot belongs to another node, or is on its way there.
    pub redirected: u64,
}

impl Measurer {
    /// Sends what is queued, and rests as long as the pace demands.
    pub fn exchange(&mut self) -> Result<(Vec<Reply>, Duration), Error> {
        if !self.connection.has_queued() {
            return Ok(Default::default());
        }
        let start = Instant::now();
        let (replies, elapsed) = (self.connection.exchange()?, start.elapsed());
        thread::sleep(self.pacer.rest_after(elapsed));
        Ok((replies, elapsed))
    }

    /// Keys that have gone since they were listed are left out.
    pub fn measure(&mut self, db: u32, names: Vec<Vec<u8>>) -> Result<Vec<Key>, Error> {
        let mut keys = self.describe(db, names)?;
        self.count_members(&mut keys)?;
        let mut sized_by_sample: Vec<&mut Key> = (keys.iter_mut())
            .filter(|key| {
                !matches!(key.kind, Kind::String | Kind::Module(_)) && key.elements > FEW_MEMBERS
            })
            .collect();
        let mut members = 0;
        let fits = |_: &&mut Key, next: &&mut Key| {
            members += next.elements.min(MANY_MEMBERS);
            members < MANY_MEMBERS || std::mem::take(&mut members) == 0
        };
        for batch in sized_by_sample.chunk_by_mut(fits) {
            self.size_closely(batch)?;
        }
        for key in sized_by_sample {
            if key.cost.reported >= SAMPLED_BYTES && key.elements >= SizeSpread::MIN_MEMBERS {
                key.heavy_share = self.sample_members(key)?;
            }
        }
        self.sample_strings(&mut keys)?;
        Ok(keys)
    }

    fn queue_usage(&mut self, name: &[u8], samples: u64) {
        self.connection.queue(&[
            b"MEMORY",
            b"USAGE",
            name,
            b"SAMPLES",
            samples.to_string().as_bytes(),
        ]);
    }

    fn describe(&mut self, db: u32, names: Vec<Vec<u8>>) -> Result<Vec<Key>, Error> {
        let expiry_command = if self.has_expiry_times { "PEXPIRETIME" } else { "PTTL" };
        for name in &names {
            match self.recency {
                Recency::Idle => self.connection.queue(&[b"OBJECT", b"IDLETIME", name]),
                Recency::Frequency => self.connection.queue(&[b"OBJECT", b"FREQ", name]),
                Recency::Unknown => {}
            }
            self.connection.queue(&[b"TYPE", name]);
            self.connection.queue(&[expiry_command.as_bytes(), name]);
            self.queue_usage(name, FEW_MEMBERS);
        }
        let origin_ms = if self.has_expiry_times {
            0
        } else {
            unix_ms(SystemTime::now()) + self.clock_offset_ms
        };
        let (replies, elapsed) = self.exchange()?;
        self.pacer.resize_after(elapsed);
        let (mut replies, mut keys) = (replies.into_iter(), Vec::new());
        for name in names {
            let recency =
                (self.recency != Recency::Unknown).then(|| replies.next()?.count()).flatten();
            let [kind, ttl, usage] = [(); 3].map(|()| replies.next().unwrap_or_default());
            for (command, reply) in
                [("TYPE", &kind), (expiry_command, &ttl), ("MEMORY USAGE", &usage)]
            {
                match reply.error() {
                    Some(error) if error.starts_with("MOVED") || error.starts_with("ASK") => {
                        self.redirected += 1;
                        break;
                    }
                    Some(error) => return Err(self.connection.refused(command, error)),
                    None => {}
                }
            }
            let (Some(ttl @ -1..), Some(bytes)) = (ttl.int(), usage.count()) else { continue };
            keys.push(Key {
                db,
                name,
                kind: Kind::from_name(&kind.into_text()),
                cost: Cost::exact(bytes),
                expires_at_ms: (ttl >= 0).then(|| origin_ms.saturating_add(ttl)),
                idle_secs: recency.filter(|_| self.recency == Recency::Idle),
                frequency: recency
                    .filter(|_| self.recency == Recency::Frequency)
                    .map(|count| count as u8),
                ..Key::default()
            });
        }
        Ok(keys)
    }

    pub fn has_length(&self, key: &Key) -> bool {
        key.cost.reported >= self.length_from_bytes && key.kind.length_command().is_some()
    }

    fn count_members(&mut self, keys: &mut [Key]) -> Result<(), Error> {
        let asked: Vec<&mut Key> = keys.iter_mut().filter(|key| self.has_length(key)).collect();
        let command = |key: &Key| key.kind.length_command().unwrap_or_default();
        asked.iter().for_each(|key| self.connection.queue(&[command(key).as_bytes(), &key.name]));
        for (key, reply) in asked.into_iter().zip(self.exchange()?.0) {
            // Other errors mean that the key has just changed its type or its node.
            let is_refusal =
                |error: &String| error.starts_with("NOPERM") || error.starts_with("ERR");
            if let Some(error) = reply.error().filter(is_refusal) {
                return Err(self.connection.refused(command(key), error));
            }
            key.elements = reply.count().unwrap_or(0);
        }
        Ok(())
    }

    fn size_closely(&mut self, keys: &mut [&mut Key]) -> Result<(), Error> {
        keys.iter().for_each(|key| self.queue_usage(&key.name, MANY_MEMBERS));
        for (key, reply) in keys.iter_mut().zip(self.exchange()?.0) {
            key.cost = reply.count().map_or(key.cost, Cost::exact);
        }
        Ok(())
    }

    fn sample_members(&mut self, key: &Key) -> Result<Option<f32>, Error> {
        let (command, items_per_member): (&[u8], _) = match key.kind {
            Kind::Hash => (b"HSCAN", 2),
            Kind::SortedSet => (b"ZSCAN", 2),
            Kind::Set => (b"SSCAN", 1),
            _ => return Ok(None),
        };
        // A few members can be most of the key, so a step's reply is bounded only by the key.
        if key.cost.reported / key.elements > MOST_SAMPLE_BYTES / SizeSpread::MIN_MEMBERS {
            return Ok(None);
        }
        let (mut spread, mut cursor, mut members, mut bytes) =
            (SizeSpread::default(), b"0".to_vec(), 0, 0);
        loop {
            self.connection.queue(&[command, &key.name, &cursor, b"COUNT", b"200"]);
            let [next, items] = self.exchange()?.0.remove(0).into_tuple();
            let sizes: Vec<u64> =
                items.into_items().map(|item| item.into_bytes().len() as u64).collect();
            for member in sizes.chunks(items_per_member).map(|sizes| sizes.iter().sum()) {
                spread.add(member);
                (members, bytes) = (members + 1, bytes + member);
            }
            cursor = next.into_bytes();
            if matches!(&cursor[..], b"0" | b"")
                || members >= SAMPLED_MEMBERS
                || bytes >= MOST_SAMPLE_BYTES
            {
                return Ok(spread.heavy_share());
            }
        }
    }

    fn sample_strings(&mut self, keys: &mut [Key]) -> Result<(), Error> {
        let is_long =
            |key: &&mut Key| key.kind == Kind::String && key.elements >= Head::MIN_STRING_BYTES;
        let (mut long, end): (Vec<_>, _) =
            (keys.iter_mut().filter(is_long).collect(), (Head::BYTES - 1).to_string());
        for batch in long.chunks_mut(16) {
            batch.iter().for_each(|key| {
                self.connection.queue(&[b"GETRANGE", &key.name, b"0", end.as_bytes()])
            });
            for (key, reply) in batch.iter_mut().zip(self.exchange()?.0) {
                key.head = Head::new(reply.into_bytes());
            }
        }
        Ok(())
    }
}
