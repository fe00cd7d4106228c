//! Big strings, such as bitmaps.

use super::Big;
use crate::journal::PAGE_BYTES;
use crate::keyspace::digits;
use crate::migration::Gateways;
use crate::migration::mover::{Mover, Stop};
use crate::{Error, Part};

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
