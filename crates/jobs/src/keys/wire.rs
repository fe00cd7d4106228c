//! A split key's way to its servers, within a job.

use std::time::Duration;

use cotenant_split::{Backend, Batch, Error, Result};
use cotenant_tenancy::KeyLayout;
use tokio::time::Instant;

use crate::Keyspace;

/// A script costs about as much as this many plain commands.
const SCRIPT_COMMANDS: u32 = 6;

/// It charges the pacer and never waits for it, since the key may be closed.
pub(crate) struct Wire<'a>(pub &'a mut Keyspace);

impl Backend for Wire<'_> {
    async fn send(&mut self, batch: &Batch) -> Result<Vec<u8>> {
        let sent_at = Instant::now();
        let sent = self.0.client(0).scatter(&batch.slots, &batch.commands).await;
        let replies = sent.map_err(|error| Error::Reply(format!("ERR {error}")))?;
        let commands = batch.commands.count + SCRIPT_COMMANDS * batch.scripts;
        self.0.pacer.charge(commands, batch.commands.bytes.len() + replies.len(), 0);
        self.0.pacer.note_latency(sent_at);
        Ok(replies)
    }

    async fn replicated_shard(&mut self, slot: u16) -> Option<usize> {
        (self.0.namespace.layout == KeyLayout::Spread).then_some(())?;
        self.0.pool.layout().await.ok()?.replicated_owner(slot)
    }

    async fn sleep(&mut self, delay: Duration) {
        tokio::time::sleep(delay).await;
    }

    async fn keep_going(&mut self, _: usize) -> Result<()> {
        Ok(())
    }
}

impl From<Error> for crate::Error {
    fn from(error: Error) -> Self {
        let text = error.to_string();
        let (code, cause) = text.split_once(' ').unwrap_or(("", &text));
        match error {
            Error::Lost | Error::Mismatch => Self::Failed(cause.into()),
            _ if matches!(code, "OOM" | "NOPERM") => Self::Failed(text),
            _ => Self::Unavailable(cause.into()),
        }
    }
}
