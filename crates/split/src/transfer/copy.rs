//! Copying a hash, a set or a sorted set from one layout to another while it is written.
//!
//! The source is shelved, so each write notes its member in its bucket's journal, in the same
//! step. A walk copies the members, a second walk compares them, and between their steps the
//! members in the journals are copied again. The switch closes the key, seals the source, empties
//! the journals, and requires both layouts to have as many members, but for fields that are expiring.

use cotenant_resp::Frames;

use super::expiring::Expiring;
use super::members::{Member, Written};
use super::{Phase, Progress};
use crate::backend::{checked, first};
use crate::buckets::Way;
use crate::manifest::{Changes, Opening, View};
use crate::names::Layout;
use crate::whole::Position;
use crate::{Backend, Batch, Bytes, Error, Kind, LEASE, Result, Session, digits};

/// A switch may find the lengths apart by fields that had expired before a walk came to them.
const SWITCH_ATTEMPTS: u32 = 20;
/// Through the journals, in one step.
const ROUNDS: usize = 8;

pub(super) struct Copy {
    source: Layout,
    target: Way,
    page: usize,
    has_field_expiry: bool,
    /// Until a field is found to have one, the second walk has no times of expiry to compare.
    has_met_expiry: bool,
    expiring: Expiring,
    is_replicated: bool,
    position: Position,
    pub progress: Progress,
    failed_switches: u32,
}

impl<B: Backend> Session<'_, B> {
    /// Takes the copy over from whoever had it, or begins one to this many buckets.
    pub(super) async fn take_over(&mut self, buckets: usize) -> Result<Copy> {
        let closed = self.close().await?;
        let begun = Layout { generation: closed.version, buckets };
        let target = closed.target.filter(|it| it.buckets == buckets).unwrap_or(begun);
        let created = if target == begun { self.create(target).await } else { Ok(()) };
        let mut fields =
            vec![b"target".to_vec(), target.encode(), b"owner".into(), digits(closed.version)];
        if target == begun {
            fields.extend([b"copied".into(), b"0 0".into()]);
        }
        let changes =
            created.is_ok().then(|| Changes::default().and("HSET", &self.manifest(), &fields));
        self.open(&closed, Opening::Commit, changes.unwrap_or_default()).await.and(created)?;
        self.shelve(target, closed.version).await?;
        // From here on no write can miss the journals.
        self.shelve(closed.layout, closed.version + 1).await?;

        let mut batch = Batch::one("HGET", &self.manifest(), &["copied"]);
        batch.add("HPEXPIRETIME", &self.manifest(), &["FIELDS", "1", "format"]);
        let replies = self.backend.send(&batch).await?;
        let saved =
            first(&replies)?.text().and_then(|text| text.split_once(' ')).unwrap_or_default();
        let has_command = Frames::new(&replies).nth(1).is_some_and(|it| it.error().is_none());
        let total = self.lengths().await?.1.iter().sum::<usize>() as u64;
        Ok(Copy {
            source: closed.layout,
            target: Way { layout: target, door: Some(closed.version) },
            page: closed.page,
            has_field_expiry: self.kind == Kind::Hash && has_command,
            // A former owner may have.
            has_met_expiry: target != begun,
            expiring: Expiring::default(),
            is_replicated: false,
            position: Position::decode(saved.0.parse().unwrap_or(0), closed.layout),
            progress: Progress { phase: Phase::Copying, done: saved.1.parse().unwrap_or(0), total },
            failed_switches: 0,
        })
    }

    pub(super) fn sentinel_words(&self) -> (&'static str, Vec<Bytes>) {
        let sentinel = self.names.sentinel.clone();
        match self.kind {
            Kind::Hash => ("HSET", vec![sentinel, Vec::new()]),
            Kind::Zset => ("ZADD", vec![b"-inf".into(), sentinel]),
            _ => ("SADD", vec![sentinel]),
        }
    }

    async fn create(&mut self, layout: Layout) -> Result<()> {
        let (mut batch, (verb, words)) = (Batch::default(), self.sentinel_words());
        (0..layout.buckets).for_each(|at| batch.add(verb, &self.names.bucket(layout, at), &words));
        Frames::new(&self.backend.send(&batch).await?).try_for_each(|it| checked(it).map(drop))
    }

    pub(super) async fn copy_step(&mut self, copy: &mut Copy) -> Result<Progress> {
        let view = self.fresh_view().await?;
        if Some(view.owner) != copy.target.door || view.target != Some(copy.target.layout) {
            return Err(Error::Changed);
        }
        let behind = match self.catch_up(copy, view.way(), &view).await {
            // The key has been closed for a moment, so the doors are behind. Asking aligns them.
            Err(Error::Changed) => {
                self.lengths().await?;
                // The target has no such excuse.
                self.shelve(copy.target.layout, view.owner).await.map(|()| usize::MAX)?
            }
            behind => behind?,
        };
        match copy.progress.phase {
            Phase::CatchingUp if behind <= (2 * view.page).max(64) => self.switch(copy).await?,
            Phase::CatchingUp => {}
            // The second walk repairs what an earlier failover has lost of the copy.
            Phase::Verifying if !copy.is_replicated => {
                copy.is_replicated = self.are_replicated(copy.target.layout).await;
                if !copy.is_replicated {
                    self.backend.sleep(LEASE).await;
                }
            }
            _ => self.walk(copy).await?,
        }
        Ok(copy.progress)
    }

    /// Copies what the journals name, for some rounds, and returns how many members they still have.
    /// `way` has the source's doors at this view.
    async fn catch_up(&mut self, copy: &mut Copy, way: Way, view: &View) -> Result<usize> {
        let mut written = self.next_written(way, view, &Written::default()).await?;
        for _ in 0..ROUNDS {
            let names = written.sample.iter().flat_map(|pairs| pairs.iter().step_by(2));
            let mut members: Vec<_> = names.cloned().map(Member::named).collect();
            if members.is_empty() {
                break;
            }
            self.read_values((copy.source, copy.page), &mut members).await?;
            self.add_expiry(copy, copy.source, &mut members).await?;
            self.write_members((copy.target, copy.page), members).await?;
            written = self.next_written(way, view, &written).await?;
            if written.total < view.page {
                break;
            }
        }
        Ok(written.total)
    }

    async fn add_expiry(
        &mut self,
        copy: &mut Copy,
        side: Layout,
        members: &mut [Member],
    ) -> Result<()> {
        if copy.has_field_expiry {
            self.read_expiry((side, copy.page), members).await?;
            copy.has_met_expiry |= members.iter().any(|it| it.expires_at_ms.is_some());
            if side == copy.source {
                copy.expiring.note(members.iter().filter_map(|it| it.expires_at_ms));
            }
        }
        Ok(())
    }

    /// Keeps those of the source's members that the target does not have as they are.
    async fn keep_different(&mut self, copy: &mut Copy, members: &mut Vec<Member>) -> Result<()> {
        let mut theirs = Vec::from_iter(members.iter().map(|it| Member::named(it.name.clone())));
        self.read_values((copy.target.layout, copy.page), &mut theirs).await?;
        if copy.has_met_expiry {
            self.add_expiry(copy, copy.source, members).await?;
            self.add_expiry(copy, copy.target.layout, &mut theirs).await?;
        }
        let mut theirs = theirs.iter();
        members.retain(|ours| !theirs.next().is_some_and(|it| it.is_like(ours, self.kind)));
        Ok(())
    }

    /// It reads enough for each command to the target to be worth its cost.
    async fn walk(&mut self, copy: &mut Copy) -> Result<()> {
        let (source, mut position, mut members) =
            ((copy.source, copy.page), copy.position, Vec::new());
        for _ in 0..(copy.source.buckets.max(copy.target.layout.buckets) / 8).min(32) {
            if position.bucket < copy.source.buckets {
                members.extend(self.scan_shelf(source, &mut position).await?);
            }
        }
        let Progress { phase, done, total } = copy.progress;
        let done = total.min(done + members.len() as u64);
        if phase == Phase::Verifying {
            self.keep_different(copy, &mut members).await?;
        }
        self.add_expiry(copy, copy.source, &mut members).await?;
        self.write_members((copy.target, copy.page), members).await?;
        if phase == Phase::Copying {
            self.save_position(format!("{} {done}", position.encode(copy.source))).await?;
        }
        (copy.position, copy.progress) = match (position.bucket < copy.source.buckets, phase) {
            (true, _) => (position, Progress { phase, done, total }),
            (_, Phase::Copying) => {
                (Position::default(), Progress { phase: Phase::Verifying, done: 0, total })
            }
            _ => (position, Progress { phase: Phase::CatchingUp, done: total, total }),
        };
        Ok(())
    }

    /// A position that is wrong, as after a failover, leaves more for the second walk to copy.
    async fn save_position(&mut self, position: String) -> Result<()> {
        const SCRIPT: &str = "return redis.call('EXISTS', KEYS[1]) == 1 \
                              and redis.call('HSET', KEYS[1], 'copied', ARGV[1])";
        let mut batch = Batch::default();
        batch.add_script(SCRIPT, &[self.manifest()], &[position.as_bytes()]);
        first(&self.backend.send(&batch).await?).map(drop)
    }

    async fn switch(&mut self, copy: &mut Copy) -> Result<()> {
        let closed = self.close().await?;
        match self.finish_copy(copy, &closed).await {
            Ok(true) => {}
            failed => {
                self.open_unchanged(&closed).await;
                copy.failed_switches += 1;
                return match failed? {
                    _ if copy.failed_switches < SWITCH_ATTEMPTS => {
                        self.backend.sleep(LEASE).await;
                        Ok(())
                    }
                    _ => Err(Error::Mismatch),
                };
            }
        }
        let (manifest, layout) = (self.manifest(), copy.target.layout);
        if layout.buckets == 1 {
            self.restore(&closed, layout).await?;
        } else {
            let changes =
                Changes::default().and("HSET", &manifest, &[b"layout".to_vec(), layout.encode()]);
            self.open(&closed, Opening::Commit, changes.and("HDEL", &manifest, &["target"]))
                .await?;
        }
        copy.progress.phase = Phase::Freeing;
        Ok(())
    }

    async fn finish_copy(&mut self, copy: &mut Copy, closed: &View) -> Result<bool> {
        if Some(closed.owner) != copy.target.door || closed.layout != copy.source {
            return Err(Error::Changed);
        }
        let sealed = closed.sealed();
        self.shelve(closed.layout, closed.version).await?;
        while self.catch_up(copy, sealed, closed).await? > 0 {
            self.stay_closed(closed).await?;
        }
        let apart = self.length_by(sealed).await?.abs_diff(self.length_by(copy.target).await?);
        Ok(apart <= copy.expiring.about_now())
    }

    /// Makes a single bucket, which is shelved, the key.
    pub(super) async fn restore(&mut self, closed: &View, layout: Layout) -> Result<()> {
        let shelf = self.names.shelf(layout, 0);
        let remove = self.kind.pick(["HDEL", "SREM", "ZREM", ""]);
        let changes = Changes::default().and("RENAME", &shelf, &[&self.names.key]).and(
            remove,
            &self.names.key,
            &[&self.names.sentinel],
        );
        self.open(closed, Opening::Restore, changes).await
    }
}
