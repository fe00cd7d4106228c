//! The elements of a list whose ends may be moving.
//!
//! Every push or pop at the head changes every index. So a position is known by its *anchor*, a
//! run of elements that is looked for near where it last was.

use super::StoredKey;
use crate::keyspace::{Batch, bytes_of, digits};
use crate::{Keyspace, Result};

/// The most that is read at once in search of an anchor.
const SEARCH_BYTES: usize = 16 << 20;

type Elements = Vec<Vec<u8>>;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum End {
    Head,
    Tail,
}

pub(crate) fn anchor_length(step: usize) -> usize {
    (step / 4).clamp(4, 32)
}

pub(crate) fn occurrences<'a>(
    anchor: &'a [Vec<u8>],
    within: &'a [Vec<u8>],
) -> impl Iterator<Item = usize> + 'a {
    let runs = within.windows(anchor.len().max(1)).enumerate();
    runs.filter_map(move |(at, run)| (run == anchor).then_some(at))
}

impl StoredKey {
    pub(crate) fn longest_search(&self) -> usize {
        (SEARCH_BYTES / self.member_bytes.max(64)).max(64)
    }
}

impl Keyspace {
    /// Counted, and in order, from this end.
    pub(crate) async fn elements(
        &mut self,
        key: &StoredKey,
        end: End,
        skipped: usize,
        count: usize,
    ) -> Result<Elements> {
        let (near, far) = (skipped as i64, (skipped + count) as i64 - 1);
        let [first, last] = if end == End::Head { [near, far] } else { [-far - 1, -near - 1] };
        let replies = self.on(key, "LRANGE", &[&digits(first), &digits(last)]).await?;
        let mut elements = replies.first()?.items().map(bytes_of).collect::<Result<Elements>>()?;
        if end == End::Tail {
            elements.reverse();
        }
        Ok(elements)
    }

    /// The last of them ends up outermost.
    pub(crate) async fn push(&mut self, key: &StoredKey, end: End, new: &[Vec<u8>]) -> Result<()> {
        for part in new.chunks(self.step(key)) {
            let mut batch = Batch::default();
            batch.add(if end == End::Head { "LPUSH" } else { "RPUSH" }, &key.name, part);
            self.call(key.database, &batch).await?;
        }
        Ok(())
    }
}

/// From the head to the tail. It gives a stretch of the list with nothing left out or repeated.
#[derive(Default)]
pub(crate) struct ListWalk {
    anchor: Elements,
    /// Where the anchor is expected.
    position: usize,
    is_over: bool,
    /// An anchor has been somewhere else than expected.
    pub has_moved: bool,
    /// An anchor was in several places, so the walk is right only if the list has not moved.
    pub is_unsure: bool,
    /// The anchor has gone, as when it is popped. The walk ends there.
    pub is_lost: bool,
}

impl ListWalk {
    pub fn from_anchor(anchor: Elements, position: usize) -> Self {
        Self { anchor, position, ..Self::default() }
    }

    pub async fn next(&mut self, list: &mut Keyspace, key: &StoredKey) -> Result<Option<Elements>> {
        let step = list.step(key).max(anchor_length(0));
        let mut slack = anchor_length(step);
        while !self.is_over {
            let first = self.position.saturating_sub(slack);
            let count = self.position - first + self.anchor.len() + step + slack;
            let mut window = list.elements(key, End::Head, first, count).await?;
            let found: Vec<_> = occurrences(&self.anchor, &window).collect();
            let nearest = found.iter().copied().min_by_key(|at| self.position.abs_diff(first + at));
            if let Some(at) = nearest.or(self.anchor.is_empty().then_some(0)) {
                self.is_unsure |= found.len() > 1;
                self.has_moved |= first + at != self.position;
                self.is_over = window.len() < count;
                let anchor_at = window.len().saturating_sub(anchor_length(step)).max(at);
                let known = std::mem::replace(&mut self.anchor, window[anchor_at..].to_vec());
                self.position = first + anchor_at;
                return Ok(Some(window.split_off(at + known.len())));
            }
            slack *= 4;
            self.is_lost = 2 * slack > key.longest_search() || first == 0 && window.len() < count;
            self.is_over = self.is_lost;
        }
        Ok(None)
    }
}
