//! Finding writers that bypass the gateways. After a cutover their writes would be lost.

use std::time::Duration;

use tokio::time::Instant;

use super::Gateways;
use super::continuity::Continuity;
use super::mover::Mover;
use crate::Result;
use crate::info::Info;
use crate::journal::Key;
use crate::keyspace::Batch;

/// How long the source is watched before a cutover, if it has been anybody's own server.
const WATCH_EXCLUSIVE: Duration = Duration::from_secs(3);
const WATCH_SHARED: Duration = Duration::from_millis(500);
const LIST_CLIENTS_EVERY: Duration = Duration::from_millis(500);
const MOST_ACCUSED: usize = 100;

pub(super) struct Bypass {
    since: Instant,
    least: Duration,
    listed_at: Instant,
    /// Strays that exist. One that has expired may have been written again since, which the next
    /// journal will show.
    accused: Vec<Key>,
    key: Option<String>,
    clients: Vec<String>,
}

impl Bypass {
    pub fn new(is_exclusive: bool) -> Self {
        let (since, least) =
            (Instant::now(), if is_exclusive { WATCH_EXCLUSIVE } else { WATCH_SHARED });
        Self { since, least, listed_at: since, accused: vec![], key: None, clients: vec![] }
    }

    pub fn has_watched_enough(&self) -> bool {
        self.since.elapsed() >= self.least
    }

    pub fn evidence(&self) -> Option<String> {
        let key = self.key.iter().map(|key| format!("the key {key} was written"));
        let clients = self.clients.iter().map(|client| format!("{client} is connected"));
        let found: Vec<_> = key.chain(clients).collect();
        (!found.is_empty()).then(|| format!("writers bypass the gateway: {}", found.join("; ")))
    }
}

impl<H: Gateways> Mover<'_, H> {
    /// To be called after each reading of the journals.
    pub(super) async fn look_for_bypass(&mut self, strays: Vec<Key>) -> Result<()> {
        let mut guilty = std::mem::take(&mut self.bypass.accused);
        guilty.retain(|key| !self.watch.was_just_noted(key) && !self.watch.backlog.is_incomplete);
        if self.bypass.key.is_none() {
            self.bypass.accused = self.written_among(strays).await?;
        }
        if self.is_holding {
            guilty.append(&mut self.bypass.accused);
        }
        if let Some((_, name)) = guilty.first() {
            // A cluster moves a slot by writing its keys, and then this fails.
            Continuity::read(&mut self.source, &mut self.target).await?;
            self.bypass.key = Some(self.source.show(name));
        }
        let is_due = !self.is_holding && self.bypass.listed_at.elapsed() >= LIST_CLIENTS_EVERY;
        if self.source.is_exclusive() && is_due {
            self.bypass.listed_at = Instant::now();
            let clients = self.source.strangers_writing(self.bypass.since.elapsed()).await?;
            if !clients.is_empty() {
                self.bypass.clients = clients;
            }
        }
        Ok(())
    }

    /// Expiry and eviction leave no key behind, except a hash that has lost some fields.
    async fn written_among(&mut self, mut strays: Vec<Key>) -> Result<Vec<Key>> {
        strays.sort_unstable();
        let (mut written, mut hashes) = (Vec::new(), Vec::new());
        let step = self.source.pace().keys();
        for keys in strays
            .chunk_by(|a, b| a.0 == b.0)
            .flat_map(|keys| keys.chunks(step))
            .collect::<Vec<_>>()
        {
            let mut batch = Batch::default();
            keys.iter()
                .for_each(|(at, name)| batch.add_bare("TYPE", &self.source.stored(*at, name)));
            let replies = self.source.call(keys[0].0, &batch).await?;
            for (key, kind) in keys.iter().zip(replies.iter()) {
                match kind.text() {
                    Some("none") => {}
                    Some("hash") => hashes.push(key.clone()),
                    _ => written.push(key.clone()),
                }
            }
        }
        if !hashes.is_empty() {
            let infos = Info::read_all(&mut self.source, &["stats"]).await?;
            let expired =
                |info: &Info| info.number("expired_subkeys") + info.number("expired_fields");
            if infos.iter().all(|info| expired(info) == 0) {
                written.append(&mut hashes);
            }
        }
        written.truncate(MOST_ACCUSED);
        Ok(written)
    }
}
