//! Big strings, such as bitmaps.

use super::Big;
use crate::journal::PAGE_BYTES;
use crate::keyspace::digits;
use crate::migration::Gateways;
use crate::migration::mover::{Mover, Stop};
use crate::{Error, Part};

/// A server counts the bits of so many in about a millisecond.
const COUNTED_BYTES: u64 = 4 << 20;

impl<H: Gateways> Mover<'_, H> {
    /// Returns whether the two were the same.
    pub(super) async fn reconcile_string(&mut self, big: &Big) -> Result<bool, Stop> {
        let (wanted, present) = self.lengths(big).await?;
        if present > wanted {
            self.target.delete(&big.to).await?;
        }
        self.copy_text(big, 0, wanted).await
    }

    pub(super) async fn patch_string(&mut self, big: &Big, part: &Part) -> Result<(), Stop> {
        let (wanted, present) = self.lengths(big).await?;
        if present > wanted {
            return Err(Error::KeyChanged.into());
        }
        self.copy_text(big, present, wanted).await?;
        let pages: Vec<_> = part.pages.range(..present.div_ceil(PAGE_BYTES)).collect();
        for run in pages.chunk_by(|a, b| **a + 1 == **b) {
            let end = (run[run.len() - 1] + 1) * PAGE_BYTES;
            self.copy_text(big, run[0] * PAGE_BYTES, end.min(present)).await?;
        }
        self.compare_bit_counts(big, wanted).await
    }

    /// A string that was evicted and has grown back is zero wherever the journals name no write,
    /// so its copy has more bits set. As with lengths, a later write may explain a difference.
    async fn compare_bit_counts(&mut self, big: &Big, length: u64) -> Result<(), Stop> {
        for from in (0..length).step_by(COUNTED_BYTES as usize) {
            let (first, last) = (digits(from), digits(length.min(from + COUNTED_BYTES) - 1));
            let range: [&[u8]; 2] = [&first, &last];
            let (wanted, present) = tokio::try_join!(
                self.source.int_on(&big.from, "BITCOUNT", &range),
                self.target.int_on(&big.to, "BITCOUNT", &range)
            )?;
            if wanted != present {
                self.unsettled.insert(big.key.clone());
                break;
            }
        }
        Ok(())
    }

    /// Returns whether these bytes were the same.
    async fn copy_text(&mut self, big: &Big, mut from: u64, end: u64) -> Result<bool, Stop> {
        let mut was_same = true;
        while from < end {
            let count = (end - from).min(self.source.pace().bytes() as u64);
            let (wanted, present) = tokio::try_join!(
                self.source.text(&big.from, from, count),
                self.target.text(&big.to, from, count)
            )?;
            if wanted != present {
                self.target.on(&big.to, "SETRANGE", &[&digits(from), &wanted]).await?;
                was_same = false;
            }
            from += count;
            self.tend().await?;
        }
        Ok(was_same)
    }
}
