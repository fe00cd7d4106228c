//! Records that are passed on without being taken apart.
//!
//! A record's key, value and headers stay in the bytes that Kafka sent, its *body*. So whatever
//! a producer wrote, be it a tombstone, binary data or a repeated header, leaves as it came.

mod compression;
mod envelope;
mod json;
mod list;
#[cfg(test)]
mod tests;
mod varint;
pub(crate) mod wire;

pub use compression::Compression;
pub use envelope::Envelope;
pub use json::RecordJson;
pub use list::Records;
pub use wire::Slice;

use varint::{put_field, put_varint, take_field, take_varint};

/// Bytes that are not what their format demands.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Malformed(pub(crate) &'static str);

/// A view of one record, with its place in the topic that it was read from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Record<'a> {
    pub partition: i32,
    pub offset: i64,
    pub timestamp_ms: i64,
    body: &'a [u8],
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Header<'a> {
    pub name: &'a [u8],
    pub value: Option<&'a [u8]>,
}

impl<'a> Header<'a> {
    pub fn new(name: &'a str, value: &'a str) -> Self {
        Self { name: name.as_bytes(), value: Some(value.as_bytes()) }
    }
}

/// What a record says, for writing a new one.
#[derive(Clone, Copy, Debug, Default)]
pub struct Content<'a> {
    pub key: Option<&'a [u8]>,
    pub value: Option<&'a [u8]>,
    pub headers: &'a [Header<'a>],
}

impl Content<'_> {
    fn write_body(&self, out: &mut Vec<u8>) {
        put_field(out, self.key);
        put_field(out, self.value);
        put_varint(out, self.headers.len() as i64);
        for header in self.headers {
            put_field(out, Some(header.name));
            put_field(out, header.value);
        }
    }
}

impl<'a> Record<'a> {
    pub fn key(&self) -> Option<&'a [u8]> {
        take_field(&mut { self.body }).flatten()
    }

    /// `None` for a tombstone.
    pub fn value(&self) -> Option<&'a [u8]> {
        let mut rest = self.body;
        take_field(&mut rest)?;
        take_field(&mut rest).flatten()
    }

    /// Every header, in order and with repeats.
    pub fn headers(&self) -> impl Iterator<Item = Header<'a>> + use<'a> {
        let mut rest = self.body;
        take_header_count(&mut rest);
        std::iter::from_fn(move || take_header(&mut rest))
    }

    /// The bytes that the record takes in [`Records`].
    pub fn size(&self) -> usize {
        list::PREFIX_BYTES + self.body.len()
    }

    fn is_well_formed(&self) -> bool {
        let mut rest = self.body;
        take_header_count(&mut rest).is_some_and(|count| {
            count >= 0 && (0..count).all(|_| take_header(&mut rest).is_some()) && rest.is_empty()
        })
    }
}

fn take_header_count(body: &mut &[u8]) -> Option<i64> {
    take_field(body)?;
    take_field(body)?;
    take_varint(body)
}

fn take_header<'a>(rest: &mut &'a [u8]) -> Option<Header<'a>> {
    Some(Header { name: take_field(rest)??, value: take_field(rest)? })
}

/// The wall clock, in the unit of Kafka's timestamps.
pub fn now_ms() -> i64 {
    std::time::UNIX_EPOCH.elapsed().map_or(0, |elapsed| elapsed.as_millis() as i64)
}
