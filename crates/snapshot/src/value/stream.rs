//! Streams. Each revision of the format adds fields to the one before.

use super::{Measured, ValueReader};
use crate::error::Result;
use crate::input::Input;
use crate::memory::StreamShape;
use crate::{Cost, packed};

const ID_BYTES: u64 = 16;
const TIME_BYTES: u64 = 8;

impl ValueReader {
    pub(super) fn stream(&mut self, input: &mut Input, revision: u8) -> Result<Measured> {
        let mut shape = StreamShape { nodes: input.length()?, ..Default::default() };
        let (mut cost, mut slots) = (Cost::default(), 0);
        for _ in 0..shape.nodes {
            if input.skip_string()? != ID_BYTES {
                return Err(input.damaged("a stream node's name is not an entry id"));
            }
            let (entries, node) = self.packed(input, packed::listpack, 1)?;
            slots += entries;
            cost += node;
        }
        let length = input.length()?;
        if length > slots {
            return Err(input.damaged("a stream is longer than its nodes"));
        }
        // The last id; then the first id, the greatest deleted id and the count of entries added.
        input.skip_lengths(if revision >= 2 { 7 } else { 2 })?;
        shape.groups = input.length()?;
        for _ in 0..shape.groups {
            read_group(input, revision, &mut shape)?;
        }
        if revision >= 4 {
            read_producers(input, &mut shape)?;
        }
        Ok((length, cost + self.model.stream(&shape)))
    }
}

fn read_group(input: &mut Input, revision: u8, shape: &mut StreamShape) -> Result<()> {
    input.skip_string()?;
    // The last id delivered; then the count of entries read.
    input.skip_lengths(if revision >= 2 { 3 } else { 2 })?;
    for _ in 0..input.length()? {
        input.skip(ID_BYTES + TIME_BYTES)?;
        input.skip_lengths(1)?;
        shape.pending += 1;
    }
    for _ in 0..input.length()? {
        input.skip_string()?;
        input.skip(if revision >= 3 { 2 * TIME_BYTES } else { TIME_BYTES })?;
        skip_ids(input)?;
        shape.consumers += 1;
    }
    // The entries that XNACK released.
    if revision >= 5 { skip_ids(input) } else { Ok(()) }
}

/// What idempotent XADD remembers: two settings, the ids of each producer, and two counters.
fn read_producers(input: &mut Input, shape: &mut StreamShape) -> Result<()> {
    input.skip_lengths(2)?;
    for _ in 0..input.length()? {
        input.skip_string()?;
        for _ in 0..input.length()? {
            input.skip_string()?;
            input.skip_lengths(2)?;
            shape.remembered_ids += 1;
        }
    }
    input.skip_lengths(2)
}

fn skip_ids(input: &mut Input) -> Result<()> {
    let count = input.length()?;
    input.skip(count.saturating_mul(ID_BYTES))
}
