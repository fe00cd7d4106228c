//! A stream with its groups. What idempotent XADD remembers is not kept.

use std::collections::BTreeMap;
use std::fmt;

use super::entries::{self, Listpack};
use super::read::repeated;
use crate::error::Result;
use crate::input::Input;
use crate::strings::{write_length, write_string};

const DELETED: i64 = 1;
const SAME_FIELDS: i64 = 2;
const NODE_ENTRIES: usize = 100;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct StreamId(pub u64, pub u64);

impl StreamId {
    pub fn parse(text: &[u8]) -> Option<Self> {
        let text = str::from_utf8(text).ok()?;
        let (time, sequence) = text.split_once('-').unwrap_or((text, "0"));
        Some(Self(time.parse().ok()?, sequence.parse().ok()?))
    }

    fn from_bytes(bytes: [u8; 16]) -> Self {
        let both = u128::from_be_bytes(bytes);
        Self((both >> 64) as u64, both as u64)
    }

    fn to_bytes(self) -> [u8; 16] {
        (u128::from(self.0) << 64 | u128::from(self.1)).to_be_bytes()
    }

    fn read(input: &mut Input) -> Result<Self> {
        Ok(Self(input.length()?, input.length()?))
    }

    fn write(self, out: &mut Vec<u8>) {
        [self.0, self.1].into_iter().for_each(|part| write_length(out, part));
    }
}

impl fmt::Display for StreamId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{}", self.0, self.1)
    }
}

/// Equality leaves out times and counters, which not every server has.
#[derive(Clone, Debug, Default)]
pub struct Stream {
    pub entries: Vec<Entry>,
    pub last_id: StreamId,
    pub max_deleted_id: StreamId,
    pub entries_added: Option<u64>,
    pub groups: BTreeMap<Vec<u8>, Group>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Entry {
    pub id: StreamId,
    /// Names and values in turn.
    pub fields: Vec<Vec<u8>>,
}

#[derive(Clone, Debug, Default)]
pub struct Group {
    pub last_id: StreamId,
    pub entries_read: Option<u64>,
    /// When each was last seen.
    pub consumers: BTreeMap<Vec<u8>, i64>,
    pub pending: BTreeMap<StreamId, Pending>,
}

#[derive(Clone, Debug, Default)]
pub struct Pending {
    /// Empty, as in XPENDING's reply, for an entry that XNACK has released. Written back, such an
    /// entry goes to a consumer of that name.
    pub consumer: Vec<u8>,
    pub delivered_at_ms: i64,
    pub deliveries: u64,
}

impl PartialEq for Stream {
    fn eq(&self, other: &Self) -> bool {
        (self.last_id, &self.entries, &self.groups)
            == (other.last_id, &other.entries, &other.groups)
    }
}

impl PartialEq for Group {
    fn eq(&self, other: &Self) -> bool {
        let is_named = |name: &&Vec<u8>| !name.is_empty();
        (self.last_id, &self.pending) == (other.last_id, &other.pending)
            && self.consumers.keys().filter(is_named).eq(other.consumers.keys().filter(is_named))
    }
}

impl PartialEq for Pending {
    fn eq(&self, other: &Self) -> bool {
        (&self.consumer, self.deliveries) == (&other.consumer, other.deliveries)
    }
}

impl Stream {
    pub(super) fn read(input: &mut Input, revision: u8) -> Result<Self> {
        let mut stream = Self::default();
        for _ in 0..input.length()? {
            let (base, blob) = (input.owned_string()?, input.owned_string()?);
            let items = input.check(entries::of_listpack(&blob))?;
            let read = read_node(base, items, &mut stream.entries);
            input.check(read.ok_or("a stream's node is malformed"))?;
        }
        input.length()?;
        stream.last_id = StreamId::read(input)?;
        if revision >= 2 {
            StreamId::read(input)?;
            stream.max_deleted_id = StreamId::read(input)?;
            stream.entries_added = Some(input.length()?);
        }
        stream.groups =
            repeated(input, |input| Ok((input.owned_string()?, Group::read(input, revision)?)))?;
        Ok(stream)
    }

    pub(super) fn write(&self, has_counters: bool, out: &mut Vec<u8>) {
        let entries_added = self.entries_added.filter(|_| has_counters);
        out.push(if entries_added.is_some() { 19 } else { 15 });
        write_length(out, self.entries.len().div_ceil(NODE_ENTRIES) as u64);
        for entries in self.entries.chunks(NODE_ENTRIES) {
            write_string(out, &entries[0].id.to_bytes());
            write_string(out, &node(entries));
        }
        write_length(out, self.entries.len() as u64);
        self.last_id.write(out);
        if let Some(entries_added) = entries_added {
            self.entries.first().map_or(StreamId::default(), |first| first.id).write(out);
            self.max_deleted_id.write(out);
            write_length(out, entries_added);
        }
        write_length(out, self.groups.len() as u64);
        for (name, group) in &self.groups {
            write_string(out, name);
            group.write(entries_added.is_some(), out);
        }
    }
}

fn read_node(base: Vec<u8>, items: Vec<Vec<u8>>, entries: &mut Vec<Entry>) -> Option<()> {
    let (base, items) = (StreamId::from_bytes(base.try_into().ok()?), &mut items.into_iter());
    let int = |item: Option<Vec<u8>>| str::from_utf8(&item?).ok()?.parse::<i64>().ok();
    let name_count = int(items.nth(2))? as usize;
    let names: Vec<_> = items.take(name_count).collect();
    items.next()?;
    while let Some(flags) = items.next() {
        let flags = int(Some(flags))?;
        let time = base.0.wrapping_add_signed(int(items.next())?);
        let id = StreamId(time, base.1.wrapping_add_signed(int(items.next())?));
        let fields = if flags & SAME_FIELDS != 0 {
            names.iter().zip(&mut *items).flat_map(|(name, value)| [name.clone(), value]).collect()
        } else {
            let count = (int(items.next())? as usize).checked_mul(2)?;
            items.take(count).collect()
        };
        items.next()?;
        entries.extend((flags & DELETED == 0).then_some(Entry { id, fields }));
    }
    Some(())
}

fn node(entries: &[Entry]) -> Vec<u8> {
    let (mut pack, first) = (Listpack::default(), &entries[0]);
    let names = || first.fields.iter().step_by(2);
    [entries.len(), 0, names().len()].into_iter().for_each(|count| pack.push_int(count as i64));
    names().for_each(|name| pack.push(name));
    pack.push_int(0);
    for Entry { id, fields } in entries {
        let (is_same, count) = (fields.iter().step_by(2).eq(names()), fields.len() as i64 / 2);
        pack.push_int(if is_same { SAME_FIELDS } else { 0 });
        pack.push_int(id.0.wrapping_sub(first.id.0) as i64);
        pack.push_int(id.1.wrapping_sub(first.id.1) as i64);
        if is_same {
            fields.iter().skip(1).step_by(2).for_each(|value| pack.push(value));
        } else {
            pack.push_int(count);
            fields.iter().for_each(|field| pack.push(field));
        }
        pack.push_int(if is_same { count + 3 } else { 2 * count + 4 });
    }
    pack.finish()
}

impl Group {
    fn read(input: &mut Input, revision: u8) -> Result<Self> {
        let mut group = Self { last_id: StreamId::read(input)?, ..Self::default() };
        if revision >= 2 {
            group.entries_read = Some(input.length()?).filter(|count| *count != u64::MAX);
        }
        group.pending = repeated(input, |input| {
            let id = StreamId::from_bytes(input.array()?);
            let (delivered_at_ms, deliveries) =
                (i64::from_le_bytes(input.array()?), input.length()?);
            Ok((id, Pending { consumer: Vec::new(), delivered_at_ms, deliveries }))
        })?;
        let ids = |input: &mut Input| -> Result<Vec<StreamId>> {
            repeated(input, |input| Ok(StreamId::from_bytes(input.array()?)))
        };
        for _ in 0..input.length()? {
            let name = input.owned_string()?;
            group.consumers.insert(name.clone(), i64::from_le_bytes(input.array()?));
            input.skip(if revision >= 3 { 8 } else { 0 })?;
            for id in ids(input)? {
                group.pending.entry(id).and_modify(|pending| pending.consumer = name.clone());
            }
        }
        if revision >= 5 {
            ids(input)?;
        }
        Ok(group)
    }

    fn write(&self, has_counter: bool, out: &mut Vec<u8>) {
        self.last_id.write(out);
        if has_counter {
            write_length(out, self.entries_read.unwrap_or(u64::MAX));
        }
        let mut owned: BTreeMap<_, _> = self.consumers.keys().map(|it| (it, Vec::new())).collect();
        write_length(out, self.pending.len() as u64);
        for (id, pending) in &self.pending {
            out.extend(id.to_bytes());
            out.extend(pending.delivered_at_ms.to_le_bytes());
            write_length(out, pending.deliveries);
            owned.entry(&pending.consumer).or_default().push(id.to_bytes());
        }
        write_length(out, owned.len() as u64);
        for (name, ids) in owned {
            write_string(out, name);
            out.extend(self.consumers.get(name).unwrap_or(&0).to_le_bytes());
            write_length(out, ids.len() as u64);
            out.extend(ids.as_flattened());
        }
    }
}
