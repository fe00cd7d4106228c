//! Splitting a key and merging it again, in short steps that any process can carry on.

mod copy;
mod expiring;
mod members;
mod walk;

use cotenant_resp::Frames;
use serde::{Deserialize, Serialize};

use crate::backend::{first, int_of};
use crate::list::End;
use crate::manifest::{Changes, FORMAT, Opening, View};
use crate::names::Layout;
use crate::{Backend, Batch, Bytes, Error, Kind, LEASE, Result, Session};
use copy::Copy;
pub use members::Member;
pub use walk::Walk;

const FEWEST_BUCKETS: u64 = 64;
const BUCKET_MEMBERS: u64 = 100_000;
const BUCKET_BYTES: u64 = 32 << 20;
const PAGE_BYTES: u64 = 256 << 10;
const LONGEST_CHUNK: u64 = 2000;
/// The key itself, under a part's name.
const ADOPTED: Layout = Layout { generation: 1, buckets: 1 };

/// How a key of some size is to be split.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Shape {
    /// For a list, the number of chunks at first.
    pub buckets: u64,
    /// The members that one command handles, and that a list's chunk has.
    pub page: u64,
}

impl Shape {
    pub fn for_key(kind: Kind, members: u64, bytes: u64) -> Self {
        let by_bytes = PAGE_BYTES / (bytes / members.max(1)).max(1);
        if kind == Kind::List {
            let page = by_bytes.clamp(1, (members / (FEWEST_BUCKETS + 2)).clamp(64, LONGEST_CHUNK));
            return Self { buckets: members / page, page };
        }
        let needed = (members / BUCKET_MEMBERS).max(bytes / BUCKET_BYTES).max(FEWEST_BUCKETS);
        let buckets = needed.next_power_of_two().min(Layout::MOST_BUCKETS as u64);
        Self { buckets, page: by_bytes.clamp(1, 250) }
    }

    /// A longer page for a list that has grown to many chunks, if elements like these allow it.
    pub(crate) fn raised_page(page: usize, length: usize, sample: &[Bytes]) -> Option<usize> {
        let each = sample.iter().map(Vec::len).sum::<usize>() / sample.len().max(1) + 1;
        let raised = (2 * page).min(LONGEST_CHUNK as usize);
        let has_many = length / page >= 4 * FEWEST_BUCKETS as usize;
        (has_many && raised > page && raised * each <= PAGE_BYTES as usize).then_some(raised)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Goal {
    Split,
    Whole,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Phase {
    #[default]
    Starting,
    Copying,
    Verifying,
    CatchingUp,
    Freeing,
    /// The goal has been reached, or the key has gone. `tend` tells which.
    Done,
}

/// In members, of the current phase.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Progress {
    pub phase: Phase,
    pub done: u64,
    pub total: u64,
}

impl From<Phase> for Progress {
    fn from(phase: Phase) -> Self {
        Self { phase, ..Self::default() }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Standing {
    /// It is still an ordinary key.
    Waiting,
    Split,
    /// It has been merged or deleted, or has expired. What is left can be erased.
    Over,
}

/// Work towards a goal. One for the other goal calls off whatever that has not finished.
pub struct Transfer {
    goal: Goal,
    buckets: usize,
    copy: Option<Copy>,
}

impl Transfer {
    pub fn new(goal: Goal, shape: Shape) -> Self {
        let most = Layout::MOST_BUCKETS as u64;
        let buckets =
            if goal == Goal::Split { shape.buckets.clamp(FEWEST_BUCKETS, most) } else { 1 };
        Self { goal, buckets: buckets as usize, copy: None }
    }
}

impl<B: Backend> Session<'_, B> {
    /// Writes the manifest. It must come before any gateway sends requests here, and only once.
    pub async fn prepare(&mut self, shape: Shape) -> Result<()> {
        let page = shape.page.to_string();
        let fields = ["format", FORMAT, "kind", self.kind.name(), "version", "1", "page", &page];
        first(&self.backend.send(&Batch::one("HSET", &self.manifest(), &fields)).await?).map(drop)
    }

    /// After an error, the next step starts from what is stored.
    pub async fn step(&mut self, transfer: &mut Transfer) -> Result<Progress> {
        let progress = match &mut transfer.copy {
            Some(copy) => self.copy_step(copy).await,
            None => self.begin(transfer).await,
        };
        if !progress.as_ref().is_ok_and(|it| it.phase != Phase::Freeing) {
            transfer.copy = None;
        }
        match progress {
            Err(Error::Changed | Error::Busy) => Ok(Phase::Starting.into()),
            progress => progress,
        }
    }

    async fn begin(&mut self, transfer: &mut Transfer) -> Result<Progress> {
        let view = self.fresh_view().await?;
        let is_whole = view.layout.buckets == 1;
        match transfer.goal {
            _ if view.is_over => return Ok(Phase::Done.into()),
            Goal::Whole if view.is_plain() => self.call_off().await?,
            Goal::Split if view.is_plain() => self.adopt().await?,
            goal if self.kind == Kind::List => return self.move_elements(goal, &view).await,
            Goal::Whole if is_whole => self.give_back().await?,
            Goal::Split if !is_whole => return self.settle(&view).await,
            _ => return Ok(transfer.copy.insert(self.take_over(transfer.buckets).await?).progress),
        }
        Ok(Phase::Starting.into())
    }

    async fn adopt(&mut self) -> Result<()> {
        let mut changes = match self.kind {
            Kind::List => Changes::default().and::<&str>("LLEN", &self.end(End::Front), &[]),
            _ => {
                let (verb, words) = self.sentinel_words();
                Changes::default().and(verb, &self.names.bucket(ADOPTED, 0), &words)
            }
        };
        changes = changes.and("HSET", &self.manifest(), &[b"layout".to_vec(), ADOPTED.encode()]);
        let closed = self.close().await?;
        match self.open(&closed, Opening::Adopt, changes).await {
            Err(Error::Changed) => self.call_off().await,
            adopted => adopted,
        }
    }

    /// For a key that has not been adopted, and now never will be.
    async fn call_off(&mut self) -> Result<()> {
        let closed = self.close().await?;
        if closed.is_plain() {
            return self.unlink(&[self.manifest()]).await;
        }
        self.open_unchanged(&closed).await;
        Ok(())
    }

    /// Calls off a split, for which the key has only been renamed.
    async fn give_back(&mut self) -> Result<()> {
        let closed = self.close().await?;
        let sealed = match closed.layout {
            ADOPTED => self.shelve(ADOPTED, closed.version).await,
            _ => Err(Error::Changed),
        };
        if sealed.is_err() {
            self.open_unchanged(&closed).await;
            return sealed;
        }
        self.restore(&closed, ADOPTED).await
    }

    /// Leaves the buckets in the open, and frees the original and any merge that was begun.
    async fn settle(&mut self, view: &View) -> Result<Progress> {
        let mut spare = self.keys_of(ADOPTED);
        if view.target.is_some() {
            let closed = self.close().await?;
            let changes = Changes::default().and("HDEL", &self.manifest(), &["target"]);
            self.open(&closed, Opening::Commit, changes).await?;
            spare.extend(closed.target.map(|target| self.keys_of(target)).unwrap_or_default());
        }
        self.lengths().await?;
        // The doors must outlast the leases.
        self.backend.sleep(2 * LEASE).await;
        self.unlink(&spare).await.map(|()| Phase::Done.into())
    }

    /// A list is moved in place, so there is nothing to catch up with. `target` only makes pushes
    /// help with a merge, where they would make chunks.
    async fn move_elements(&mut self, goal: Goal, view: &View) -> Result<Progress> {
        if view.target.is_some() != (goal == Goal::Whole) {
            let (changes, manifest) = (Changes::default(), self.manifest());
            let changes = match goal {
                Goal::Whole => {
                    changes.and("HSET", &manifest, &[b"target".to_vec(), ADOPTED.encode()])
                }
                Goal::Split => changes.and("HDEL", &manifest, &["target"]),
            };
            let closed = self.close().await?;
            self.open(&closed, Opening::Commit, changes).await?;
            return Ok(Phase::Starting.into());
        }
        let moved = match goal {
            Goal::Whole => self.gather(true).await?,
            Goal::Split => {
                let (front, total) = self.spill(End::Front, 2 * view.page).await?;
                (front > 2 * view.page).then_some((total - front, total))
            }
        };
        if let Some((done, total)) = moved {
            return Ok(Progress { phase: Phase::Copying, done: done as u64, total: total as u64 });
        }
        Ok(Phase::Done.into())
    }

    /// To be called now and then. It deletes a key whose last member has expired.
    pub async fn tend(&mut self) -> Result<Standing> {
        self.discard_kept().await;
        if self.is_at_rest().await? {
            return Ok(Standing::Split);
        }
        if self.kind != Kind::List {
            self.delete_if_empty()
                .await
                .or_else(|it| if it == Error::Lost { Ok(()) } else { Err(it) })?;
        }
        Ok(match self.fresh_view().await? {
            view if view.is_over => Standing::Over,
            view if view.is_plain() => Standing::Waiting,
            _ => Standing::Split,
        })
    }

    /// Once it is over. A crash can have left other parts, which `Split::pattern` finds.
    pub async fn erase(&mut self) -> Result<()> {
        self.backend.sleep(2 * LEASE).await;
        if !self.is_replicated(&self.manifest()).await {
            return Err(Error::Busy);
        }
        // A failover or a backup can have brought the key back.
        if !self.fresh_view().await?.is_plain() {
            return Err(Error::Changed);
        }
        let parts = self.parts().await?;
        self.unlink(&parts).await
    }

    fn keys_of(&self, layout: Layout) -> Vec<Bytes> {
        (0..layout.buckets).flat_map(|bucket| self.names.bucket_keys(layout, bucket)).collect()
    }

    /// Those that the manifest knows of, and then itself.
    pub(crate) async fn parts(&mut self) -> Result<Vec<Bytes>> {
        let mut parts = Vec::new();
        if self.kind == Kind::List {
            parts = self.list_parts().await?;
        } else {
            let reply = self
                .backend
                .send(&Batch::one("HMGET", &self.manifest(), &["layout", "target"]))
                .await?;
            let layouts = first(&reply)?.items().filter_map(|text| Layout::decode(text.text()?));
            layouts.for_each(|layout| parts.extend(self.keys_of(layout)));
        }
        parts.push(self.manifest());
        Ok(parts)
    }

    pub(crate) async fn unlink(&mut self, parts: &[Bytes]) -> Result<()> {
        for parts in parts.chunks(256) {
            let mut batch = Batch::default();
            parts.iter().for_each(|part| batch.add_bare("UNLINK", part));
            Frames::new(&self.backend.send(&batch).await?)
                .try_for_each(|it| int_of(it).map(drop))?;
        }
        Ok(())
    }
}
