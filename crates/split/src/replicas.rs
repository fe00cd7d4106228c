//! Moving members between shards, so that one shard's failover loses only its latest writes.
//!
//! Each shard has its own replicas. So a copy must have reached those of its shard before the
//! original goes, and a manifest those of its own before the parts that it no longer names.

use std::collections::HashSet;
use std::time::{Duration, Instant};

use cotenant_resp::{Encode, Frames};
use cotenant_tenancy::slots::slot_of;
use parking_lot::Mutex;

use crate::names::Layout;
use crate::{Backend, Batch, Bytes, Session};

/// WAIT counts the writes of its own connection. A full server takes this one too.
const MARK: &str =
    "#!lua flags=allow-oom\nredis.call('SET', KEYS[1], '') redis.call('DEL', KEYS[1])";
const WAIT_MS: &str = "100";
/// So that a replica that is stuck does not cost every request its wait.
const REST: Duration = Duration::from_secs(2);
/// Any more stay until the key is split again, merged or deleted.
const MOST_KEPT: usize = 10_000;

#[derive(Default)]
pub(crate) struct Lag {
    seen_at: Mutex<Option<Instant>>,
    /// Chunks that a replica's manifest may still name.
    kept: Mutex<Vec<Bytes>>,
}

impl Lag {
    pub fn is_recent(&self) -> bool {
        self.seen_at.lock().is_some_and(|at| at.elapsed() < REST)
    }
}

impl<B: Backend> Session<'_, B> {
    /// Whether a replica of this part's shard, if there is one, has all that has been written there.
    pub(crate) async fn is_replicated(&mut self, part: &[u8]) -> bool {
        if self.backend.replicated_shard(slot_of(part)).await.is_none() {
            return true;
        } else if self.split.lag.is_recent() {
            return false;
        }
        let mut batch = Batch::default();
        batch.add_script(MARK, &[[part, b":mark"].concat()], &[]);
        let out = batch.begin(part, 3);
        ["WAIT", "1", WAIT_MS].iter().for_each(|word| out.bulk(word));
        let replies = self.backend.send_apart(&batch).await.unwrap_or_default();
        // Where WAIT is withheld, there is nothing to go by.
        let is_withheld =
            |error: &[u8]| error.starts_with(b"NOPERM") || error.starts_with(b"ERR unknown");
        let has_arrived = match Vec::from_iter(Frames::new(&replies))[..] {
            [mark, count] => {
                mark.error().is_none() && count.int() > Some(0)
                    || count.error().is_some_and(is_withheld)
            }
            _ => false,
        };
        if !has_arrived {
            *self.split.lag.seen_at.lock() = Some(Instant::now());
        }
        has_arrived
    }

    pub(crate) async fn are_replicated(&mut self, layout: Layout) -> bool {
        let mut asked = Vec::new();
        for bucket in (0..layout.buckets).map(|at| self.names.bucket(layout, at)) {
            let shard = self.backend.replicated_shard(slot_of(&bucket)).await;
            if !asked.contains(&shard) {
                asked.push(shard);
                if !self.is_replicated(&bucket).await {
                    return false;
                }
            }
        }
        true
    }

    /// Deletes the chunks that have been kept for a replica. False while some still are.
    pub async fn discard_kept(&mut self) -> bool {
        self.discard(Vec::new()).await;
        self.split.lag.kept.lock().is_empty()
    }

    /// Deletes chunks that a manifest has just stopped naming, or keeps them until a later call.
    pub(crate) async fn discard(&mut self, mut chunks: Vec<Bytes>) {
        let (lag, manifest) = (&self.split.lag, self.manifest());
        chunks.append(&mut lag.kept.lock());
        if chunks.is_empty() {
            return;
        }
        // A failover may have brought back a manifest that names them.
        if self.is_replicated(&manifest).await
            && let Ok(named) = self.list_parts().await
        {
            let named: HashSet<_> = named.into_iter().collect();
            chunks.retain(|chunk| !named.contains(chunk));
            _ = self.unlink(&chunks).await;
        } else {
            chunks.truncate(MOST_KEPT);
            lag.kept.lock().append(&mut chunks);
        }
    }
}
