//! Big streams. Entries are only added at the end and removed, so the target's last id says what
//! is new; a group's last id says the same of its pending entries.

use cotenant_snapshot::contents::StreamId;

use super::Big;
use crate::collections::Rebuild;
use crate::journal::PENDING;
use crate::migration::Gateways;
use crate::migration::mover::{Mover, Stop};
use crate::{Error, Part};

/// Reading so many pending entries costs no more than asking for some by their ids.
const FEW_PENDING: usize = 100;

impl<H: Gateways> Mover<'_, H> {
    /// Returns whether the two were the same.
    pub(super) async fn reconcile_stream(&mut self, big: &Big) -> Result<bool, Stop> {
        if big.is_there {
            let compared = async {
                let had_same_entries = self.compare_entries(big).await?;
                Ok(self.update_stream(big, None, &[]).await? && had_same_entries)
            };
            match compared.await {
                Err(Stop::Error(Error::KeyChanged)) => {}
                compared => return compared,
            }
        }
        self.target.empty_stream(&big.to).await?;
        self.update_stream(big, None, &[]).await.map(|_| false)
    }

    pub(super) async fn patch_stream(&mut self, big: &Big, part: &Part) -> Result<(), Stop> {
        let members = || part.members.iter();
        let named: Vec<_> = members().filter_map(|id| StreamId::parse(id)).collect();
        let pending: Vec<_> =
            members().filter_map(|id| StreamId::parse(id.strip_prefix(PENDING)?)).collect();

        let pending = (!part.members.contains(PENDING)).then_some(&pending[..]);
        self.update_stream(big, pending, &named).await.map(drop)
    }

    /// Deletes the entries that only the target has, and fails if it lacks any.
    async fn compare_entries(&mut self, big: &Big) -> Result<bool, Stop> {
        let theirs = self.target.stream_head(&big.to).await?;
        let (mut above, mut was_same) = (StreamId::default(), true);
        while above < theirs.last_id {
            let step = self.target.step(&big.to);
            let mut present = self.target.entries(&big.to, above, theirs.last_id, step).await?;
            let last = present.get(step - 1).map_or(theirs.last_id, |entry| entry.id);
            let wanted = self.source.entries(&big.from, above, last, step + 1).await?;
            let is_extra = |id| wanted.binary_search_by_key(&id, |entry| entry.id).is_err();
            let extra = present.extract_if(.., |entry| is_extra(entry.id)).map(|entry| entry.id);
            let mut extra: Vec<_> = extra.collect();
            if present != wanted {
                return Err(Error::KeyChanged.into());
            }
            was_same &= extra.is_empty();
            // Those before the first entry are trimmed later, once any that are pending are claimed.
            if !extra.is_empty() {
                let first = self.source.stream_head(&big.from).await?.first_id;
                extra.retain(|id| first.is_some_and(|first| *id > first));
                self.target.delete_entries(&big.to, &extra).await?;
            }
            above = last;
            self.tend().await?;
        }
        Ok(was_same)
    }

    /// Of the entries that were pending before, only `touched` have changed, if that is known.
    /// Returns whether there was nothing to do.
    async fn update_stream(
        &mut self,
        big: &Big,
        touched: Option<&[StreamId]>,
        perhaps_deleted: &[StreamId],
    ) -> Result<bool, Stop> {
        // In this order no group is ahead of the entries, and no entry is trimmed before it is
        // known to be pending.
        let (mut wanted, pending_count) = self.source.groups(&big.from).await?;
        let head = self.source.stream_head(&big.from).await?;
        let deleted = self.source.missing_entries(&big.from, perhaps_deleted).await?;
        let mut present = self.target.groups(&big.to).await?.0;
        let mut above = self.target.stream_head(&big.to).await?.last_id;
        if above > head.last_id {
            return Err(Error::KeyChanged.into());
        }
        let touched = touched.filter(|ids| pending_count as usize > 2 * ids.len() + FEW_PENDING);
        for (name, group) in &mut wanted {
            let known = present.get_mut(name);
            let (from, also) = match known.as_ref().zip(touched) {
                Some((known, touched)) => (known.last_id.min(above), touched),
                None => (StreamId::default(), &[][..]),
            };
            group.pending =
                self.source.pending(&big.from, name, (from, head.last_id), also).await?;
            group.pending.retain(|id, _| *id <= head.last_id);
            if let Some(known) = known {
                known.pending = self.target.pending(&big.to, name, (from, above), also).await?;
            }
            self.tend().await?;
        }

        let was_same = above == head.last_id && wanted == present;
        let mut rebuild = Rebuild::new(head, &wanted, above);
        rebuild.deleted.extend(deleted);
        while above < head.last_id {
            let step = self.source.step(&big.from);
            let entries = self.source.entries(&big.from, above, head.last_id, step).await?;
            rebuild.add(&mut self.target, &big.to, &entries).await?;
            above = entries.get(step - 1).map_or(head.last_id, |entry| entry.id);
            self.tend().await?;
        }
        rebuild.finish(&mut self.target, &big.to, &present).await?;
        Ok(was_same)
    }
}
