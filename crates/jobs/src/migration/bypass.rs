//! Finding clients that bypass the gateways. After a cutover their writes would be lost.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use tokio::time::Instant;

use super::mover::Mover;
use super::{Gateways, Phase};
use crate::compare::{Verdict, compare};
use crate::info::Info;
use crate::journal::Key;
use crate::keyspace::Batch;
use crate::values::{BIG_BYTES, Value};
use crate::{Result, now_ms};

/// How long the source is watched before a cutover, if it has been anybody's own server.
const WATCH_EXCLUSIVE: Duration = Duration::from_secs(3);
const WATCH_SHARED: Duration = Duration::from_millis(500);
const LIST_CLIENTS_EVERY: Duration = Duration::from_millis(500);
const MOST_ACCUSED: usize = 100;
const MOST_CLIENTS: usize = 5;

/// One watch. It begins again when the operator has answered what it found.
pub(super) struct Bypass {
    since: Instant,
    least: Duration,
    listed_at: Instant,
    /// Strays that exist. One that has expired may have been written again since, which the next
    /// journal will show.
    accused: Vec<Key>,
    has_found_key: bool,
    /// The addresses of the clients that it has found.
    clients: HashSet<String>,
    /// What it has found and the record does not have yet.
    pub unreported: Vec<String>,
}

impl Bypass {
    pub fn new(is_exclusive: bool) -> Self {
        Self {
            since: Instant::now(),
            least: if is_exclusive { WATCH_EXCLUSIVE } else { WATCH_SHARED },
            listed_at: Instant::now(),
            accused: Vec::new(),
            has_found_key: false,
            clients: HashSet::new(),
            unreported: Vec::new(),
        }
    }

    pub fn has_watched_enough(&self) -> bool {
        self.since.elapsed() >= self.least
    }

    fn has_reported(&self) -> bool {
        usize::from(self.has_found_key) + self.clients.len() > self.unreported.len()
    }
}

impl<H: Gateways> Mover<'_, H> {
    /// The operator's word says that what was found has been dealt with, so it is looked for afresh.
    pub(super) fn renew_watch_if_answered(&mut self) {
        if self.bypass.has_reported()
            && let Some(stored) = self.stored().filter(|it| it.objections.is_empty())
        {
            self.job.options.ignore_clients = stored.options.ignore_clients;
            self.bypass = Bypass::new(self.source.is_exclusive());
            self.job.progress.watched_since_ms = Some(now_ms());
        }
    }

    /// To be called after each reading of the journals.
    pub(super) async fn look_for_bypass(&mut self, strays: Vec<Key>) -> Result<()> {
        self.renew_watch_if_answered();
        let mut guilty = std::mem::take(&mut self.bypass.accused);
        guilty.retain(|key| !self.watch.was_just_noted(key) && !self.watch.backlog.is_incomplete);
        if !self.bypass.has_found_key && guilty.is_empty() {
            self.bypass.accused = self.written_among(strays).await?;
        }
        if self.is_holding {
            guilty.append(&mut self.bypass.accused);
        }
        if let Some((_, name)) = guilty.first() {
            // A cluster moves a slot by writing its keys, and then this fails.
            self.require_same_source().await?;
            let key = self.source.show(name);
            self.bypass.has_found_key = true;
            self.bypass.unreported.push(format!("a write to the key {key} bypassed the gateway"));
        }
        if self.is_holding {
            return Ok(());
        }
        if self.bypass.listed_at.elapsed() >= LIST_CLIENTS_EVERY {
            self.look_at_clients().await?;
        }
        self.report_bypass().await
    }

    async fn look_at_clients(&mut self) -> Result<()> {
        self.bypass.listed_at = Instant::now();
        if self.source.is_exclusive() && !self.job.options.ignore_clients {
            for client in self.source.strangers(self.bypass.since.elapsed()).await? {
                let Bypass { clients, unreported, .. } = &mut self.bypass;
                if clients.len() < MOST_CLIENTS && clients.insert(client.address.clone()) {
                    unreported.push(format!("the client {client} bypasses the gateway"));
                }
            }
        }
        Ok(())
    }

    pub(super) async fn report_bypass(&mut self) -> Result<()> {
        if !self.bypass.unreported.is_empty() {
            self.object(&self.bypass.unreported.clone()).await?;
            self.bypass.unreported.clear();
        }
        Ok(())
    }

    /// Expiry and eviction leave no key behind, except a hash that has lost some fields.
    async fn written_among(&mut self, mut strays: Vec<Key>) -> Result<Vec<Key>> {
        strays.sort_unstable();
        let (mut written, mut hashes, mut gone) = (Vec::new(), Vec::new(), HashSet::new());
        let step = self.source.pace().keys();
        let steps = strays.chunk_by(|a, b| a.0 == b.0).flat_map(|keys| keys.chunks(step));
        for keys in Vec::from_iter(steps) {
            let mut batch = Batch::default();
            keys.iter()
                .for_each(|(at, name)| batch.add_bare("TYPE", &self.source.stored(*at, name)));
            let replies = self.source.call(keys[0].0, &batch).await?;
            for (key, kind) in keys.iter().zip(replies.iter()) {
                match kind.text() {
                    Some("none") => _ = gone.insert(&key.1),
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
        if self.source.is_exclusive() {
            let namesakes = Vec::from_iter(written.extract_if(.., |key| gone.contains(&key.1)));
            written.extend(self.changed_among(namesakes).await?);
        }
        Ok(written)
    }

    /// A report has no database, so it may be of a key of the same name that has expired in
    /// another. The copy tells whether these have changed.
    async fn changed_among(&mut self, keys: Vec<Key>) -> Result<Vec<Key>> {
        let (mut by_database, mut changed) = (HashMap::<u8, Vec<_>>::new(), Vec::new());
        keys.into_iter().for_each(|(at, name)| by_database.entry(at).or_default().push(name));
        for (database, names) in by_database {
            let mut items = self.source.measure(database, names.clone()).await?;
            let mut copies = self.target.measure(database, names).await?;
            self.source.fetch(database, &mut items, BIG_BYTES).await?;
            self.target.fetch(database, &mut copies, BIG_BYTES).await?;
            let tolerance_ms = self.expiry_tolerance_ms();
            for (item, copy) in items.into_iter().zip(copies) {
                let is_to_come = copy.value == Value::Absent && self.job.phase <= Phase::Copying;
                if !is_to_come && compare(&item, &copy, now_ms(), tolerance_ms) == Verdict::Differs
                {
                    changed.push((database, item.name));
                }
            }
        }
        Ok(changed)
    }
}
