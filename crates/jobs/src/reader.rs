//! Reading all of a tenant's keys.

use crate::values::{BIG_BYTES, Item, take_step};
use crate::{Cursor, Keyspace, Result};

/// Reads all small keys, a step at a time, and passes on the big ones unread.
pub(crate) struct Reader {
    pub cursor: Cursor,
    measured: Vec<(u8, Vec<Item>)>,
}

impl Reader {
    pub fn new(cursor: Cursor) -> Self {
        Self { cursor, measured: Vec::new() }
    }

    /// Whether it holds nothing that it has read, which could go out of date.
    pub fn is_between_steps(&self) -> bool {
        self.measured.is_empty()
    }

    pub async fn next(&mut self, source: &mut Keyspace) -> Result<Option<(u8, Vec<Item>)>> {
        if self.measured.is_empty() {
            let Some(keys) = source.scan(&mut self.cursor).await? else { return Ok(None) };
            for (database, names) in keys {
                self.measured.push((database, source.measure(database, names).await?));
            }
        }
        let Some((database, mut rest)) = self.measured.pop() else { return Ok(Some((0, vec![]))) };
        let mut items = take_step(&mut rest, source.pace().bytes());
        self.measured.extend((!rest.is_empty()).then_some((database, rest)));
        source.fetch(database, &mut items, BIG_BYTES).await?;
        Ok(Some((database, items)))
    }
}
