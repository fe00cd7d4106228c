//! Values of every type and encoding: checked, counted and costed, but not kept.

mod module;
mod stream;

pub use module::{module_name, skip_module_data};

use crate::error::{Cause, Checked, Error, Result};
use crate::input::Input;
use crate::memory::StringValue;
use crate::strings::Stored;
use crate::{Cost, Family, Head, Key, Kind, Model, SizeSpread, packed};

type CountEntries = fn(&[u8]) -> Checked<u64>;

/// How a value is laid out in the file.
pub enum Encoding {
    String,
    /// One packed blob, with so many entries for each member.
    Packed(Kind, CountEntries, u64),
    /// A listpack of fields, values and expiry times, after a header of so many bytes.
    PackedWithTtls(u64),
    LinkedList,
    ZiplistNodes,
    ListpackNodes,
    Set,
    SortedSet {
        binary_scores: bool,
    },
    Hash(FieldTtl),
    Stream {
        revision: u8,
    },
    Array,
    Module,
}

#[derive(Clone, Copy, PartialEq)]
pub enum FieldTtl {
    None,
    /// A length before each field, and a header of so many bytes before the count.
    Leading(u64),
    /// Eight bytes after each value.
    Trailing,
}

impl Encoding {
    /// Type numbers collide between the families, so the file's magic chooses the table.
    #[inline]
    pub fn of(magic: Family, value_type: u8) -> Option<Self> {
        Some(match (value_type, magic) {
            (0, _) => Self::String,
            (1, _) => Self::LinkedList,
            (2, _) => Self::Set,
            (3 | 5, _) => Self::SortedSet { binary_scores: value_type == 5 },
            (4, _) => Self::Hash(FieldTtl::None),
            (7, _) => Self::Module,
            (9, _) => Self::Packed(Kind::Hash, packed::zipmap, 2),
            (10, _) => Self::Packed(Kind::List, packed::ziplist, 1),
            (11, _) => Self::Packed(Kind::Set, packed::intset, 1),
            (12, _) => Self::Packed(Kind::SortedSet, packed::ziplist, 2),
            (13, _) => Self::Packed(Kind::Hash, packed::ziplist, 2),
            (14, _) => Self::ZiplistNodes,
            (15, _) => Self::Stream { revision: 1 },
            (16, _) => Self::Packed(Kind::Hash, packed::listpack, 2),
            (17, _) => Self::Packed(Kind::SortedSet, packed::listpack, 2),
            (18, _) => Self::ListpackNodes,
            (19, _) => Self::Stream { revision: 2 },
            (20, _) => Self::Packed(Kind::Set, packed::listpack, 1),
            (21, _) => Self::Stream { revision: 3 },
            (22, Family::Valkey) => Self::Hash(FieldTtl::Trailing),
            (22, Family::Redis) => Self::Hash(FieldTtl::Leading(0)),
            (23, Family::Redis) => Self::PackedWithTtls(0),
            (24, Family::Redis) => Self::Hash(FieldTtl::Leading(8)),
            (25, Family::Redis) => Self::PackedWithTtls(8),
            (26, Family::Redis) => Self::Stream { revision: 4 },
            (27, Family::Redis) => Self::Stream { revision: 5 },
            (28, Family::Redis) => Self::Array,
            _ => return None,
        })
    }
}

pub struct ValueReader {
    magic: Family,
    model: Model,
    blob: Vec<u8>,
}

/// The number of elements and the cost of a value, without its key.
type Measured = (u64, Cost);

impl ValueReader {
    pub fn new(magic: Family, model: Model) -> Self {
        Self { magic, model, blob: Vec::new() }
    }

    /// Reads the name and the value that follow a type byte into `key`.
    pub fn read(&mut self, input: &mut Input, value_type: u8, key: &mut Key) -> Result<()> {
        let Some(encoding) = Encoding::of(self.magic, value_type) else {
            let cause = match value_type {
                6 => {
                    Cause::Unsupported("only its module can read a value from a Redis 4.0 preview")
                }
                _ => Cause::UnknownType(value_type),
            };
            return Err(Error::new(input.offset() - 1, cause));
        };
        input.string(&mut key.name)?;
        key.head.set(&[], false);
        (key.has_field_ttls, key.heavy_share) = (false, None);
        let (kind, (elements, cost)) = match encoding {
            Encoding::String => return self.string(input, key),
            Encoding::Packed(kind, count, entries) => (kind, self.packed(input, count, entries)?),
            Encoding::PackedWithTtls(header) => {
                input.skip(header)?;
                key.has_field_ttls = true;
                let (fields, cost) = self.packed(input, packed::listpack, 3)?;
                (Kind::Hash, (fields, cost + self.model.packed_field_ttls()))
            }
            Encoding::LinkedList => (Kind::List, self.linked_list(input)?),
            Encoding::ZiplistNodes => (Kind::List, self.list_nodes(input, false)?),
            Encoding::ListpackNodes => (Kind::List, self.list_nodes(input, true)?),
            Encoding::Set => (Kind::Set, self.set(input, key)?),
            Encoding::SortedSet { binary_scores } => {
                (Kind::SortedSet, self.sorted_set(input, binary_scores, key)?)
            }
            Encoding::Hash(ttl) => (Kind::Hash, self.hash(input, ttl, key)?),
            Encoding::Stream { revision } => (Kind::Stream, self.stream(input, revision)?),
            Encoding::Array => (Kind::Array, self.array(input)?),
            Encoding::Module => {
                let name = module_name(input.length()?);
                let stored = skip_module_data(input)?;
                (Kind::Module(name.into()), (stored, Cost::exact(stored)))
            }
        };
        (key.kind, key.elements) = (kind, elements);
        key.cost = cost + self.model.key(key.name.len() as u64, key.expires_at_ms.is_some());
        Ok(())
    }

    #[inline]
    fn string(&mut self, input: &mut Input, key: &mut Key) -> Result<()> {
        let stored = input.string_header()?;
        let length = stored.length();
        let integer = match stored {
            Stored::Integer(number) => Some(number.into()),
            // Integers beyond 32 bits are stored as text, but still held as numbers.
            Stored::Plain(10..=20) => canonical_integer(input.peek(length as usize)?),
            _ => None,
        };
        if length >= Head::MIN_STRING_BYTES {
            input.peek_head(stored, &mut key.head)?;
        }
        input.skip_body(stored)?;
        let value = match integer {
            // A shared object has no access time of its own, so LRU and LFU policies use none.
            Some(0..10_000) if key.idle_secs.is_none() && key.frequency.is_none() => {
                StringValue::SmallInteger
            }
            Some(_) => StringValue::Integer,
            None => StringValue::Text(length),
        };
        (key.kind, key.elements) = (Kind::String, length);
        key.cost = self.model.string_key(key.name.len() as u64, key.expires_at_ms.is_some(), value);
        Ok(())
    }

    fn packed(
        &mut self,
        input: &mut Input,
        count: CountEntries,
        per_member: u64,
    ) -> Result<Measured> {
        input.string(&mut self.blob)?;
        let entries = input.check(count(&self.blob))?;
        if entries % per_member != 0 {
            return Err(input.damaged("a packed collection ends within a member"));
        }
        Ok((entries / per_member, self.model.packed(self.blob.len() as u64)))
    }

    fn linked_list(&mut self, input: &mut Input) -> Result<Measured> {
        let (count, mut cost) = (input.length()?, Cost::default());
        for _ in 0..count {
            cost += self.model.linked_list_item(input.skip_string()?);
        }
        Ok((count, cost))
    }

    fn list_nodes(&mut self, input: &mut Input, listpacks: bool) -> Result<Measured> {
        const PLAIN: u64 = 1;
        const PACKED: u64 = 2;
        let (nodes, mut items, mut cost) = (input.length()?, 0, Cost::default());
        let mut all_packed = true;
        for _ in 0..nodes {
            let (count, node) = match listpacks.then(|| input.length()).transpose()? {
                None => self.packed(input, packed::ziplist, 1)?,
                Some(PACKED) => self.packed(input, packed::listpack, 1)?,
                Some(PLAIN) => {
                    all_packed = false;
                    (1, self.model.packed(input.skip_string()?))
                }
                Some(_) => return Err(input.damaged("a list node has an unknown container")),
            };
            items += count;
            cost += node;
        }
        let is_small = nodes == 1 && all_packed && self.blob.len() <= 8 << 10;
        Ok((items, cost + self.model.list(nodes, is_small)))
    }

    /// Reads the members of a hash table. `member` returns the size and the cost of one.
    #[inline]
    fn members(
        input: &mut Input,
        key: &mut Key,
        mut member: impl FnMut(&mut Input) -> Result<(u64, Cost)>,
    ) -> Result<Measured> {
        let (count, mut cost, mut spread) =
            (input.length()?, Cost::default(), SizeSpread::default());
        for _ in 0..count {
            let (bytes, member_cost) = member(input)?;
            spread.add(bytes);
            cost += member_cost;
        }
        key.heavy_share = spread.heavy_share();
        Ok((count, cost))
    }

    fn set(&self, input: &mut Input, key: &mut Key) -> Result<Measured> {
        let (count, cost) = Self::members(input, key, |input| {
            let length = input.skip_string()?;
            Ok((length, self.model.text(length)))
        })?;
        Ok((count, cost + self.model.set(count)))
    }

    fn sorted_set(
        &self,
        input: &mut Input,
        binary_scores: bool,
        key: &mut Key,
    ) -> Result<Measured> {
        let (count, cost) = Self::members(input, key, |input| {
            let length = input.skip_string()?;
            // A score in text has a length byte, of which 253 to 255 stand for NaN and infinities.
            let score = if binary_scores { 8 } else { input.byte()? };
            input.skip(if score < 253 { score.into() } else { 0 })?;
            Ok((length, self.model.sorted_set_member(length)))
        })?;
        Ok((count, cost + self.model.sorted_set(count)))
    }

    fn hash(&self, input: &mut Input, ttl: FieldTtl, key: &mut Key) -> Result<Measured> {
        if let FieldTtl::Leading(header) = ttl {
            input.skip(header)?;
        }
        key.has_field_ttls = ttl != FieldTtl::None;
        let (count, cost) = Self::members(input, key, |input| {
            let mut expires = matches!(ttl, FieldTtl::Leading(_)) && input.length()? != 0;
            let (field, value) = (input.skip_string()?, input.skip_string()?);
            expires |= ttl == FieldTtl::Trailing && i64::from_le_bytes(input.array()?) != -1;
            Ok((field + value, self.model.hash_field(field, value, expires)))
        })?;
        Ok((count, cost + self.model.hash(count)))
    }

    fn array(&self, input: &mut Input) -> Result<Measured> {
        let (count, mut cost) = (input.length()?, Cost::default());
        let has_insert_index = input.length()? != 0;
        input.skip_lengths(has_insert_index.into())?;
        let (mut slice, mut in_slice) = (0, 0);
        for _ in 0..count {
            let next = input.length()? / Model::ARRAY_SLICE_ITEMS;
            if next != std::mem::replace(&mut slice, next) {
                cost += self.model.array_slice(std::mem::take(&mut in_slice));
            }
            in_slice += 1;
            // Strings; integers and floats; strings short enough to live in the slot itself.
            match input.length()? {
                0 => cost += Cost::rounded(input.skip_string()? + 2),
                1 | 2 => input.skip(8)?,
                3 => drop(input.skip_string()?),
                _ => return Err(input.damaged("an array item has an unknown tag")),
            }
        }
        Ok((count, cost + self.model.array_slice(in_slice) + self.model.array(slice)))
    }
}

pub fn canonical_integer(text: &[u8]) -> Option<i64> {
    let (b'1'..=b'9') = text.strip_prefix(b"-").unwrap_or(text).first()? else { return None };
    str::from_utf8(text).ok()?.parse().ok()
}
