//! Looking at a key without counting as a use of it, so that one that nobody uses can be evicted.

use cotenant_resp::{Encode, Frames};

use crate::backend::first;
use crate::names::Layout;
use crate::{Backend, Batch, Kind, Result, STUB_FIELD, Session};

/// How many buckets are asked for a member.
const PROBED: usize = 16;

impl<B: Backend> Session<'_, B> {
    /// Whether it is split, is not being copied, and has members. `false` if that is in doubt.
    pub(crate) async fn is_at_rest(&mut self) -> Result<bool> {
        if self.split.is_over() || !self.has_stub().await? {
            return Ok(false);
        }
        if self.layout_in("target").await?.is_some() {
            return Ok(false);
        }
        let Some(layout) = self.layout_in("layout").await? else { return Ok(false) };
        if self.kind == Kind::List {
            return Ok(true);
        }
        let mut lengths = Batch::default();
        for bucket in 0..layout.buckets.min(PROBED) {
            lengths.add_bare(self.kind.length_verb(), &self.names.bucket(layout, bucket));
        }
        // One member is the sentinel.
        Ok(Frames::new(&self.backend.send(&lengths).await?).any(|it| it.int() > Some(1)))
    }

    async fn layout_in(&mut self, field: &str) -> Result<Option<Layout>> {
        let reply = self.backend.send(&Batch::one("HGET", &self.manifest(), &[field])).await?;
        Ok(first(&reply)?.text().and_then(Layout::decode))
    }

    /// Before Redis 7.2, only the type can be asked without touching the key.
    async fn has_stub(&mut self) -> Result<bool> {
        let (key, mut batch) = (&self.names.key, Batch::default());
        batch.add_bare("TYPE", key);
        let out = batch.begin(key, 3);
        ["CLIENT", "NO-TOUCH", "ON"].iter().for_each(|word| out.bulk(word));
        let replies = self.backend.send(&batch).await?;
        let is_stream = first(&replies)?.text() == Some("stream");
        if !is_stream || Frames::new(&replies).any(|reply| reply.error().is_some()) {
            return Ok(is_stream);
        }
        let reply = self.backend.send(&Batch::one("XRANGE", key, &["0-1", "0-1"])).await?;
        let id = || first(&reply).ok()?.item(0)?.item(1)?.field(STUB_FIELD)?.text();
        Ok(id() == Some(self.names.id.as_str()))
    }
}
