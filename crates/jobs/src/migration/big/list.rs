//! Big lists. The target holds a stretch of the source's middle, and its ends are replaced.

use super::Big;
use crate::Error;
use crate::collections::{End, ListWalk, anchor_length, occurrences};
use crate::keyspace::digits;
use crate::migration::Gateways;
use crate::migration::mover::{Mover, Stop};

impl<H: Gateways> Mover<'_, H> {
    /// Returns whether the two were the same.
    pub(super) async fn reconcile_list(&mut self, big: &Big) -> Result<bool, Stop> {
        if big.is_there {
            match self.compare_list(big).await {
                Err(Stop::Error(Error::KeyChanged)) => self.target.delete(&big.to).await?,
                compared => return compared,
            }
        }
        let mut walk = ListWalk::default();
        while let Some(elements) = walk.next(&mut self.source, &big.from).await? {
            self.target.push(&big.to, End::Tail, &elements).await?;
            self.tend().await?;
        }
        self.end_walk(big, &walk);
        Ok(false)
    }

    /// Follows the target through the source from its first anchor that is there, and replaces
    /// the ends that lie outside what they have in common.
    async fn compare_list(&mut self, big: &Big) -> Result<bool, Stop> {
        let anchor_length = anchor_length(self.source.step(&big.from));
        let length = self.lengths(big).await?.1 as usize;
        let mut start = 0;
        while start < length.div_ceil(2) {
            let anchor = self.target.elements(&big.to, End::Head, start, anchor_length).await?;
            let (mut end, mut is_equal) = (start + anchor.len(), true);
            let (mut walk, mut is_found) = (ListWalk::from_anchor(anchor, start), false);
            while is_equal && let Some(ours) = walk.next(&mut self.source, &big.from).await? {
                let theirs = self.target.elements(&big.to, End::Head, end, ours.len()).await?;
                let common = ours.iter().zip(&theirs).take_while(|(a, b)| a == b).count();
                (end, is_equal, is_found) = (end + common, common == ours.len(), true);
                self.tend().await?;
            }
            if is_found {
                self.end_walk(big, &walk);
                let is_same = is_equal && (start, end) == (0, length) && !walk.has_moved;
                if !is_same {
                    self.patch_list(big, start.max(length - end) as u64).await?;
                }
                return Ok(is_same);
            }
            start = 4 * start + anchor_length;
        }
        Err(Error::KeyChanged.into())
    }

    fn end_walk(&mut self, big: &Big, walk: &ListWalk) {
        if walk.is_unsure {
            self.unsure.insert(big.key.clone());
        }
    }

    /// At most `touched` elements have been pushed or popped, apart from any that LTRIM has cut.
    pub(super) async fn patch_list(&mut self, big: &Big, touched: u64) -> Result<(), Stop> {
        let (wanted, present) = self.lengths(big).await?;
        let depth = touched.saturating_add(wanted.abs_diff(present)).min(present) as usize;
        for end in [End::Head, End::Tail] {
            if depth > 0 {
                self.replace_end(big, end, depth).await?;
            }
        }
        Ok(())
    }

    async fn replace_end(&mut self, big: &Big, end: End, mut depth: usize) -> Result<(), Stop> {
        let anchor_length = anchor_length(self.source.step(&big.from));
        let length = self.target.length(&big.to, &big.kind).await? as usize;
        // Writes since the journal may have gone deeper.
        while 2 * (depth + anchor_length) <= length && 3 * depth <= big.from.longest_search() {
            let anchor = self.target.elements(&big.to, end, depth, anchor_length).await?;
            let mut outer =
                self.source.elements(&big.from, end, 0, 3 * (depth + anchor_length)).await?;
            let found: Vec<_> = occurrences(&anchor, &outer).take(2).collect();
            if let [at] = found[..] {
                let depth = depth as i64;
                let [first, last] = if end == End::Head { [depth, -1] } else { [0, -depth - 1] };
                self.target.on(&big.to, "LTRIM", &[&digits(first), &digits(last)]).await?;
                outer.truncate(at);
                outer.reverse();
                return Ok(self.target.push(&big.to, end, &outer).await?);
            }
            depth *= 4;
        }
        Err(Error::KeyChanged.into())
    }
}
