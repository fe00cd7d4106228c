//! A split key's way to its servers, within a job.

use std::time::Duration;

use cotenant_pools::Client;
use cotenant_split::{Backend, Batch, Error, Result};

use crate::pace::Pacer;
use crate::{Keyspace, Pace};

/// A script costs about as much as this many plain commands.
const SCRIPT_COMMANDS: u32 = 6;

/// It charges the pacer and never waits for it, since the key may be closed.
pub(super) struct Wire {
    client: Client,
    pub pacer: Pacer,
}

impl Wire {
    pub fn new(keyspace: &Keyspace, pace: Pace) -> Self {
        Self { client: keyspace.pool.client(), pacer: Pacer::new(pace) }
    }
}

impl Backend for Wire {
    async fn send(&mut self, batch: &Batch) -> Result<Vec<u8>> {
        let sent = self.client.scatter(&batch.slots, &batch.commands).await;
        let replies = sent.map_err(|error| Error::Reply(format!("ERR {error}")))?;
        let commands = batch.commands.count + SCRIPT_COMMANDS * batch.scripts;
        self.pacer.charge(commands, batch.commands.bytes.len() + replies.len(), 0);
        Ok(replies)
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
