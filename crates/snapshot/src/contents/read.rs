//! From a payload to its contents.

use super::entries::{self, Unpack};
use super::{Contents, Member, Members, Stream};
use crate::error::{Cause, Checked, Result};
use crate::input::Input;
use crate::payload::Payload;
use crate::value::{Encoding, FieldTtl};
use crate::{Family, Kind};

const BAD_SCORE: &str = "a score is not a number";

impl Payload<'_> {
    /// Whose numbering of types it has.
    pub fn family(self) -> Family {
        if self.rdb_version >= 80 { Family::Valkey } else { Family::Redis }
    }

    /// `None` for an array or a module's value, which only a server can read.
    pub fn contents(self) -> Result<Option<Contents>> {
        let input = &mut Input::of(self.body);
        let value_type = input.byte()?;
        let unpack: Unpack = match value_type {
            9 => return Ok(None),
            10 | 12 | 13 | 14 => entries::of_ziplist,
            11 => entries::of_intset,
            _ => entries::of_listpack,
        };
        let unpacked = |input: &mut Input| {
            let blob = input.owned_string()?;
            input.check(unpack(&blob))
        };
        let encoding = Encoding::of(self.family(), value_type);
        Ok(Some(match encoding.ok_or_else(|| input.error(Cause::UnknownType(value_type)))? {
            Encoding::String => Contents::String(input.owned_string()?),
            Encoding::Packed(Kind::List, ..) => Contents::List(unpacked(input)?),
            Encoding::Packed(kind, _, width) => {
                let entries = unpacked(input)?;
                input.check(grouped(kind, entries, width))?
            }
            Encoding::PackedWithTtls(header) => {
                input.skip(header)?;
                let entries = unpacked(input)?;
                input.check(grouped(Kind::Hash, entries, 3))?
            }
            Encoding::LinkedList => Contents::List(repeated(input, Input::owned_string)?),
            Encoding::ZiplistNodes => {
                Contents::List(repeated::<_, Vec<_>>(input, unpacked)?.concat())
            }
            Encoding::ListpackNodes => {
                let nodes: Vec<_> = repeated(input, |input| match input.length()? {
                    1 => Ok(vec![input.owned_string()?]),
                    _ => unpacked(input),
                })?;
                Contents::List(nodes.into_iter().flatten().collect())
            }
            Encoding::Set => Contents::Members(
                Kind::Set,
                repeated(input, |input| Ok((input.owned_string()?, Member::default())))?,
            ),
            Encoding::SortedSet { binary_scores } => Contents::Members(
                Kind::SortedSet,
                repeated(input, |input| Ok((input.owned_string()?, score(input, binary_scores)?)))?,
            ),
            Encoding::Hash(ttl) => Contents::Members(Kind::Hash, fields(input, ttl)?),
            Encoding::Stream { revision } => {
                Contents::Stream(Stream::read(input, revision)?.into())
            }
            Encoding::Array | Encoding::Module => return Ok(None),
        }))
    }
}

/// A count, and then so many items.
pub(super) fn repeated<'a, T, All: FromIterator<T>>(
    input: &mut Input<'a>,
    mut item: impl FnMut(&mut Input<'a>) -> Result<T>,
) -> Result<All> {
    (0..input.length()?).map(|_| item(input)).collect()
}

/// Each member is a name, then perhaps a value, then perhaps an expiry time.
fn grouped(kind: Kind, entries: Vec<Vec<u8>>, width: u64) -> Checked<Contents> {
    let (mut entries, mut members) = (entries.into_iter(), Members::new());
    while let Some(name) = entries.next() {
        let mut next = || entries.next().ok_or("a packed collection ends within a member");
        let mut member = match kind {
            Kind::Set => Member::default(),
            Kind::SortedSet => Member::scored(Member::parse_score(&next()?).ok_or(BAD_SCORE)?),
            _ => Member { value: next()?, expires_at_ms: None },
        };
        if width == 3 {
            member.expires_at_ms = crate::value::canonical_integer(&next()?);
        }
        members.insert(name, member);
    }
    Ok(Contents::Members(kind, members))
}

fn score(input: &mut Input, is_binary: bool) -> Result<Member> {
    let score = match is_binary {
        true => Some(f64::from_le_bytes(input.array()?)).filter(|score| !score.is_nan()),
        false => match input.byte()? {
            253 => None,
            254 => Some(f64::INFINITY),
            255 => Some(f64::NEG_INFINITY),
            length => Member::parse_score(input.take(length.into())?),
        },
    };
    input.check(score.map(Member::scored).ok_or(BAD_SCORE))
}

fn fields(input: &mut Input, ttl: FieldTtl) -> Result<Members> {
    // Where the header has the earliest time, the others count from just before it.
    let base = match ttl {
        FieldTtl::Leading(8) => i64::from_le_bytes(input.array()?).wrapping_sub(1),
        _ => 0,
    };
    repeated(input, |input| {
        let offset = if matches!(ttl, FieldTtl::Leading(_)) { input.length()? } else { 0 };
        let (name, value) = (input.owned_string()?, input.owned_string()?);
        let expires_at_ms = match ttl {
            FieldTtl::Trailing => Some(i64::from_le_bytes(input.array()?)).filter(|at| *at != -1),
            _ => (offset != 0).then(|| base.wrapping_add(offset as i64)),
        };
        Ok((name, Member { value, expires_at_ms }))
    })
}
