//! Records end to end in one allocation. The layout is also that of an envelope's records.

use super::varint::take_array;
use super::{Content, Malformed, Record};

/// Partition, offset, timestamp and the length of the body.
pub(super) const PREFIX_BYTES: usize = 4 + 8 + 8 + 4;

/// A queue of records.
#[derive(Clone, Debug, Default)]
pub struct Records {
    buffer: Vec<u8>,
    start: usize,
    count: usize,
}

impl Records {
    pub fn len(&self) -> usize {
        self.count
    }

    pub fn is_empty(&self) -> bool {
        self.count == 0
    }

    /// The sum of the records' sizes.
    pub fn size(&self) -> usize {
        self.buffer.len() - self.start
    }

    pub fn iter(&self) -> impl Iterator<Item = Record<'_>> + Clone {
        let mut rest = self.as_bytes();
        std::iter::from_fn(move || take_record(&mut rest))
    }

    pub fn first(&self) -> Option<Record<'_>> {
        self.iter().next()
    }

    pub fn push(&mut self, record: Record<'_>) {
        self.buffer.reserve(record.size());
        self.push_prefix(record);
        self.buffer.extend_from_slice(record.body);
    }

    /// Adds a record that comes from no topic.
    pub fn push_new(&mut self, timestamp_ms: i64, content: Content<'_>) {
        self.push_like(Record { partition: -1, offset: -1, timestamp_ms, body: &[] }, content);
    }

    /// Adds a record with the place and time of `like`.
    pub fn push_like(&mut self, like: Record<'_>, content: Content<'_>) {
        self.push_prefix(like);
        let body_at = self.buffer.len();
        content.write_body(&mut self.buffer);
        let length = (self.buffer.len() - body_at) as u32;
        self.buffer[body_at - 4..body_at].copy_from_slice(&length.to_be_bytes());
    }

    pub(crate) fn reserve(&mut self, bytes: usize) {
        self.buffer.reserve(bytes);
    }

    pub(crate) fn drop_front(&mut self, count: usize) {
        if count >= self.count {
            *self = Self::default();
            return;
        }
        self.start += self.size_of_first(count);
        self.count -= count;
        if self.start > self.size() {
            self.buffer = self.as_bytes().to_vec();
            self.start = 0;
        }
    }

    pub(crate) fn truncate(&mut self, count: usize) {
        if count < self.count {
            self.buffer = self.as_bytes()[..self.size_of_first(count)].to_vec();
            (self.start, self.count) = (0, count);
        }
    }

    pub(super) fn as_bytes(&self) -> &[u8] {
        &self.buffer[self.start..]
    }

    pub(super) fn from_bytes(bytes: &[u8]) -> Result<Self, Malformed> {
        let (mut rest, mut count) = (bytes, 0);
        while !rest.is_empty() {
            take_record(&mut rest)
                .filter(Record::is_well_formed)
                .ok_or(Malformed("a record is cut short or has a wrong length"))?;
            count += 1;
        }
        Ok(Self { buffer: bytes.to_vec(), start: 0, count })
    }

    fn size_of_first(&self, count: usize) -> usize {
        self.iter().take(count).map(|record| record.size()).sum()
    }

    fn push_prefix(&mut self, record: Record<'_>) {
        let mut prefix = [0; PREFIX_BYTES];
        prefix[..4].copy_from_slice(&record.partition.to_be_bytes());
        prefix[4..12].copy_from_slice(&record.offset.to_be_bytes());
        prefix[12..20].copy_from_slice(&record.timestamp_ms.to_be_bytes());
        prefix[20..].copy_from_slice(&(record.body.len() as u32).to_be_bytes());
        self.buffer.extend_from_slice(&prefix);
        self.count += 1;
    }
}

impl PartialEq for Records {
    fn eq(&self, other: &Self) -> bool {
        self.as_bytes() == other.as_bytes()
    }
}

impl<'a> FromIterator<Record<'a>> for Records {
    fn from_iter<I: IntoIterator<Item = Record<'a>>>(records: I) -> Self {
        let mut all = Self::default();
        records.into_iter().for_each(|record| all.push(record));
        all
    }
}

#[inline]
fn take_record<'a>(rest: &mut &'a [u8]) -> Option<Record<'a>> {
    let partition = i32::from_be_bytes(take_array(rest)?);
    let offset = i64::from_be_bytes(take_array(rest)?);
    let timestamp_ms = i64::from_be_bytes(take_array(rest)?);
    let length = u32::from_be_bytes(take_array(rest)?) as usize;
    Some(Record { partition, offset, timestamp_ms, body: rest.split_off(..length)? })
}
