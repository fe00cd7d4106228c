//! Kafka's record batch, message format 2.
//!
//! The codec of `kafka-protocol` allocates for each record and keeps one header of each name.

use std::collections::HashSet;
use std::ops::Range;

use bytes::{Buf, BufMut, Bytes};
use crc_fast::crc32_iscsi;

use super::varint::{put_varint, take_array, take_field, take_varint, varint_size};
use super::{Compression, Malformed, Record, Records};

const HEADER_BYTES: usize = 61;
const LENGTH_ENDS_AT: usize = 12;
const MAGIC_AT: usize = 16;
const CRC_ENDS_AT: usize = 21;

const CODEC: i16 = 0x07;
const LOG_APPEND_TIME: i16 = 0x08;
const TRANSACTIONAL: i16 = 0x10;
const CONTROL: i16 = 0x20;
const ABORT_MARKER_KEY: &[u8] = &[0, 0, 0, 0];

/// A slice ends with the first batch that takes it past this size.
const SLICE_BYTES: usize = 512 << 10;

/// Every committed record of a partition in a range of offsets.
#[derive(Clone, Debug, PartialEq)]
pub struct Slice {
    pub partition: i32,
    pub offsets: Range<i64>,
    pub records: Records,
}

/// Decodes what a fetch returned for one partition, a slice at a time.
#[derive(Debug)]
pub struct Slices {
    partition: i32,
    position: i64,
    rest: Bytes,
    /// First offset and producer of the aborted transactions ahead, the nearest last.
    aborted_ahead: Vec<(i64, i64)>,
    aborting: HashSet<i64>,
    inflated: Vec<u8>,
}

impl Slices {
    pub(crate) fn new(
        partition: i32,
        from: i64,
        data: Bytes,
        mut aborted: Vec<(i64, i64)>,
    ) -> Self {
        aborted.sort_unstable_by(|a, b| b.cmp(a));
        let (aborting, inflated) = Default::default();
        Self { partition, position: from, rest: data, aborted_ahead: aborted, aborting, inflated }
    }

    /// The partition, and the offset after the last slice.
    pub fn position(&self) -> (i32, i64) {
        (self.partition, self.position)
    }

    pub(crate) fn wire_bytes(&self) -> usize {
        self.rest.len()
    }

    /// A fetch may end with part of a batch.
    fn take_batch(&mut self) -> Option<Bytes> {
        let length = u32::from_be_bytes(take_array(&mut self.rest.get(8..)?)?) as usize;
        (self.rest.len() >= LENGTH_ENDS_AT + length)
            .then(|| self.rest.split_to(LENGTH_ENDS_AT + length))
    }

    fn read_batch(&mut self, batch: &[u8], out: &mut Records) -> Result<(), Malformed> {
        if batch.get(MAGIC_AT) != Some(&2) {
            return Err(Malformed("a batch is not in message format 2, of Kafka 0.11 and later"));
        }
        let (mut header, packed) =
            batch.split_at_checked(HEADER_BYTES).ok_or(Malformed("a batch is cut short"))?;
        let base_offset = header.get_i64();
        header.advance(MAGIC_AT + 1 - 8);
        if header.get_u32() != crc32_iscsi(&batch[CRC_ENDS_AT..]) {
            return Err(Malformed("a batch does not match its checksum"));
        }
        let attributes = header.get_i16();
        let last_offset = base_offset.saturating_add(header.get_i32().into());
        let (base_time, max_time) = (header.get_i64(), header.get_i64());
        let producer = header.get_i64();

        let (_, codec) = *Compression::BY_NAME
            .get((attributes & CODEC) as usize)
            .ok_or(Malformed("a batch has an unknown codec"))?;
        let mut rest = packed;
        if codec != Compression::None && !packed.is_empty() {
            codec.inflate(packed, &mut self.inflated)?;
            rest = &self.inflated;
        }
        while let Some((_, id)) = self.aborted_ahead.pop_if(|(first, _)| *first <= last_offset) {
            self.aborting.insert(id);
        }
        let aborted = attributes & TRANSACTIONAL != 0 && self.aborting.contains(&producer);

        while !rest.is_empty() {
            let mut record = take_record(&mut rest, self.partition, base_offset, base_time)
                .ok_or(Malformed("a record has a wrong length"))?;
            if attributes & LOG_APPEND_TIME != 0 {
                record.timestamp_ms = max_time;
            }
            if attributes & CONTROL != 0 {
                if record.key() == Some(ABORT_MARKER_KEY) {
                    self.aborting.remove(&producer);
                }
            } else if !aborted && (self.position..=last_offset).contains(&record.offset) {
                self.position = record.offset.saturating_add(1);
                out.push(record);
            }
        }
        // Compaction removes records but leaves a batch's last offset.
        self.position = self.position.max(last_offset.saturating_add(1));
        Ok(())
    }
}

impl Iterator for Slices {
    type Item = Result<Slice, Malformed>;

    fn next(&mut self) -> Option<Self::Item> {
        let from = self.position;
        let mut records = Records::default();
        records.reserve(self.rest.len().min(SLICE_BYTES) * 5 / 4);
        while records.size() < SLICE_BYTES
            && let Some(batch) = self.take_batch()
        {
            if let Err(error) = self.read_batch(&batch, &mut records) {
                self.rest.clear();
                return Some(Err(error));
            }
        }
        let offsets = from..self.position;
        (!offsets.is_empty()).then_some(Ok(Slice { partition: self.partition, offsets, records }))
    }
}

fn take_record<'a>(
    rest: &mut &'a [u8],
    partition: i32,
    base_offset: i64,
    base_time: i64,
) -> Option<Record<'a>> {
    let (_attributes, mut body) = take_field(rest)??.split_first()?;
    let timestamp_ms = base_time.wrapping_add(take_varint(&mut body)?);
    let offset = base_offset.checked_add(take_varint(&mut body)?)?;
    Some(Record { partition, offset, timestamp_ms, body }).filter(Record::is_well_formed)
}

/// What lets a broker recognise a batch that it has already written.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Stamp {
    pub producer_id: i64,
    pub epoch: i16,
    pub sequence: i32,
    pub transactional: bool,
}

/// One batch of `records`, which take about `size` bytes.
pub(crate) fn encode<'a>(
    records: impl Iterator<Item = Record<'a>>,
    size: usize,
    stamp: Stamp,
    codec: Compression,
) -> Bytes {
    let mut batch = Vec::with_capacity(HEADER_BYTES + size);
    batch.resize(HEADER_BYTES, 0);
    let (mut count, mut first_time, mut max_time) = (0, None, i64::MIN);
    for record in records {
        let time_delta =
            record.timestamp_ms.wrapping_sub(*first_time.get_or_insert(record.timestamp_ms));
        max_time = max_time.max(record.timestamp_ms);
        let length = 1 + varint_size(time_delta) + varint_size(count) + record.body.len();
        put_varint(&mut batch, length as i64);
        batch.push(0);
        put_varint(&mut batch, time_delta);
        put_varint(&mut batch, count);
        batch.extend_from_slice(record.body);
        count += 1;
    }
    let mut attributes = if stamp.transactional { TRANSACTIONAL } else { 0 };
    if codec != Compression::None
        && let Ok(packed) = codec.deflate(&batch[HEADER_BYTES..])
    {
        batch.truncate(HEADER_BYTES);
        batch.extend_from_slice(&packed);
        attributes |= codec as i16;
    }

    let length = (batch.len() - LENGTH_ENDS_AT) as i32;
    let mut header = &mut batch[8..HEADER_BYTES];
    header.put_i32(length);
    header.put_i32(-1);
    header.put_i8(2);
    header.put_u32(0);
    header.put_i16(attributes);
    header.put_i32(count as i32 - 1);
    header.put_i64(first_time.unwrap_or(-1));
    header.put_i64(max_time);
    header.put_i64(stamp.producer_id);
    header.put_i16(stamp.epoch);
    header.put_i32(stamp.sequence);
    header.put_i32(count as i32);
    seal(&mut batch);
    batch.into()
}

pub(super) fn seal(batch: &mut [u8]) {
    let crc = crc32_iscsi(&batch[CRC_ENDS_AT..]);
    batch[MAGIC_AT + 1..CRC_ENDS_AT].copy_from_slice(&crc.to_be_bytes());
}
