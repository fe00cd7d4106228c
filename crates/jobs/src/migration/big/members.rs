//! Big hashes, sets and sorted sets.

use cotenant_snapshot::Kind;
use cotenant_snapshot::contents::Members;

use super::Big;
use crate::Part;
use crate::collections::MemberWalk;
use crate::keyspace::digits;
use crate::migration::Gateways;
use crate::migration::mover::{Mover, Stop};

fn names(members: &Members) -> Vec<&[u8]> {
    members.keys().map(Vec::as_slice).collect()
}

impl<H: Gateways> Mover<'_, H> {
    /// Returns whether the two were the same.
    pub(super) async fn reconcile_members(&mut self, big: &Big) -> Result<bool, Stop> {
        let (Big { from, to, kind, .. }, mut was_same) = (big, true);
        let mut walk = MemberWalk::new();
        let mut next = walk.next(&mut self.source, from, kind).await?;
        while let Some(mut members) = next {
            self.note_expiry(big, &members);
            let target = &mut self.target;
            let write = async {
                if big.is_there {
                    let present = target.members(to, kind, &names(&members)).await?;
                    members.retain(|name, member| present.get(name) != Some(member));
                }
                target.change_members(to, kind, &members, &[]).await
            };
            (next, ()) = tokio::try_join!(walk.next(&mut self.source, from, kind), write)?;
            was_same &= members.is_empty();
            self.tend().await?;
        }
        let mut walk = MemberWalk::new();
        while big.is_there
            && let Some(mut extra) = walk.next(&mut self.target, to, kind).await?
        {
            let wanted = self.source.members(from, kind, &names(&extra)).await?;
            extra.retain(|name, _| !wanted.contains_key(name));
            self.target.change_members(to, kind, &Members::new(), &names(&extra)).await?;
            was_same &= extra.is_empty();
            self.tend().await?;
        }
        Ok(was_same)
    }

    pub(super) async fn patch_members(&mut self, big: &Big, part: &Part) -> Result<(), Stop> {
        let touched: Vec<_> = part.members.iter().map(Vec::as_slice).collect();
        for touched in touched.chunks(self.source.step(&big.from)) {
            let members = self.source.members(&big.from, &big.kind, touched).await?;
            self.note_expiry(big, &members);
            let gone = touched.iter().copied().filter(|name| !members.contains_key(*name));
            let gone: Vec<_> = gone.collect();
            self.target.change_members(&big.to, &big.kind, &members, &gone).await?;
            self.tend().await?;
        }
        if big.kind == Kind::SortedSet {
            self.trim_end(big, false).await?;
            self.trim_end(big, true).await?;
            if part.at_ends > 0 {
                self.remove_popped(big, part).await?;
            }
        }
        Ok(())
    }

    /// What has been popped is not beyond the source's end if other members have been put outside
    /// it since. It is among the target's outermost all the same.
    async fn remove_popped(&mut self, big: &Big, part: &Part) -> Result<(), Stop> {
        let (wanted, present) = self.lengths(big).await?;
        let depth = part.at_ends.saturating_add(part.members.len() as u64 + 1);
        let depth = depth.saturating_add(present.saturating_sub(wanted)).min(present);
        let count = depth.min(self.target.step(&big.to) as u64).max(1);
        for command in ["ZRANGE", "ZREVRANGE"] {
            let (mut kept, mut has_found) = (0, false);
            while kept < depth || has_found {
                let ranks = [kept, kept + count - 1].map(digits);
                let page = self.target.on(&big.to, command, &[&ranks[0], &ranks[1]]).await?;
                let page: Vec<_> = page.first()?.items().filter_map(|it| it.string()).collect();
                if page.is_empty() {
                    break;
                }
                let there = self.source.members(&big.from, &big.kind, &page).await?;
                let gone = Vec::from_iter(page.into_iter().filter(|it| !there.contains_key(*it)));
                self.target.change_members(&big.to, &big.kind, &Members::new(), &gone).await?;
                (kept, has_found) = (kept + there.len() as u64, !gone.is_empty());
                self.tend().await?;
            }
        }
        Ok(())
    }

    /// Removes what lies beyond the source's outermost member.
    async fn trim_end(&mut self, big: &Big, is_top: bool) -> Result<(), Stop> {
        let outermost = self.source.outermost(&big.from, is_top).await?;
        let Some(name) = outermost.keys().next() else { return Ok(()) };
        self.target.change_members(&big.to, &big.kind, &outermost, &[]).await?;
        let rank =
            self.target.on(&big.to, if is_top { "ZREVRANK" } else { "ZRANK" }, &[name]).await?;
        let mut beyond = rank.first()?.int().unwrap_or(0);
        while beyond > 0 {
            let count = beyond.min(self.target.step(&big.to) as i64);
            let [first, last] = if is_top { [-count, -1] } else { [0, count - 1] }.map(digits);
            self.target.on(&big.to, "ZREMRANGEBYRANK", &[&first, &last]).await?;
            beyond -= count;
        }
        Ok(())
    }

    fn note_expiry(&mut self, big: &Big, members: &Members) {
        if members.values().any(|member| member.expires_at_ms.is_some()) {
            self.watch.note_expiring_fields(&big.key);
        }
    }
}
