//! All gateways, as the one that runs the job drives them.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use cotenant_jobs::migration::{Gateways, Place};
use cotenant_jobs::{Journal, Lease, Pace, Result};
use cotenant_pools::Client;
use cotenant_pools::state::{self, Change, PLACEMENT};
use cotenant_tenancy::KeyLayout;
use parking_lot::Mutex;
use tokio::sync::{MappedMutexGuard, MutexGuard};

use super::collection::Collection;
use super::events::{add_classes, read_classes};
use super::fence::{Fence, Fenced};
use super::registry::{Migration, Writer, unavailable};
use super::runner::Runner;
use super::steps::{self, DONE, Question, Step};
use super::{CUTOVER, Cutover};
use crate::backend::{Stored, write_record};
use crate::messaging::EventClasses;
use crate::shared::Shared;
use crate::state::ask_peers;

/// Long enough for a gateway that has died to count as gone.
const PATIENCE: Duration = Duration::from_secs(8);
/// How long requests go on waiting after the switch for a gateway that is slow to follow it.
const ARRIVAL: Duration = Duration::from_secs(2);

pub(super) struct Job {
    pub runner: Runner,
    collection: Mutex<Collection>,
    /// The version of the record that began it, and when it is over.
    hold: Mutex<Option<(u64, Instant)>>,
    /// The gateways that have gone quiet for the hold.
    quiet: Mutex<Vec<String>>,
    source: tokio::sync::Mutex<Option<Client>>,
    fence: tokio::sync::Mutex<Fence>,
}

impl Job {
    pub fn new(runner: Runner) -> Self {
        let (collection, hold, quiet, source, fence) = Default::default();
        Self { runner, collection, hold, quiet, source, fence }
    }
}

impl Writer for Job {
    async fn write(&self, shared: &Shared, changes: Vec<Change>) -> Result<Vec<u64>, state::Error> {
        self.runner.write(shared, changes).await
    }
}

impl Migration<Job> {
    /// What each live gateway said. It fails if one is silent or refuses.
    async fn ask(&self, step: Step) -> Result<BTreeMap<String, Vec<u8>>> {
        let shared = &self.shared;
        if !shared.fleet.is_connected() {
            return Err(unavailable("no shared pool carries messages between gateways"));
        }
        let hold = *self.writer.hold.lock();
        let patience =
            hold.map_or(PATIENCE, |(_, end)| end.saturating_duration_since(Instant::now()));
        let question = Question {
            tenant: self.id.clone(),
            version: self.stored::<Cutover>(CUTOVER).version,
            patience_ms: patience.as_millis() as u64,
            step,
        };
        let peers = ask_peers(shared, steps::TOPIC, &question, patience);
        let (mut answers, own) = tokio::join!(peers, steps::answer(shared, &question));
        answers.bodies.insert(shared.name.clone(), own);
        if let Some(name) = answers.silent.first() {
            return Err(unavailable(format!("gateway {name} has not answered in time")));
        }
        for (name, body) in &mut answers.bodies {
            if body.is_empty() || body.remove(0) != DONE {
                return Err(unavailable(format!(
                    "gateway {name}: {}",
                    String::from_utf8_lossy(body)
                )));
            }
        }
        Ok(answers.bodies)
    }

    /// Fences all gateways but those that have just answered. What they wrote may not be noted.
    /// Returns why there can be no cutover, if one cannot be fenced.
    async fn fence(&self, answers: &BTreeMap<String, Vec<u8>>) -> Result<Option<String>> {
        let live = self.shared.fleet.peers();
        if let Some(name) = live.iter().find(|name| !answers.contains_key(*name)) {
            return Err(unavailable(format!("gateway {name} has only just joined")));
        }
        let (mut client, mut fence) = (self.source().await?, self.writer.fence.lock().await);
        let fenced = fence.close(&mut client, |name| answers.contains_key(name)).await;
        let fenced = fenced.map_err(|error| {
            let pool = &client.pool.name;
            unavailable(format!("cannot fence silent gateways on pool {pool}: {error}"))
        })?;
        if fenced.is_none() {
            let listeners = self.shared.fleet.listeners().await.map_err(unavailable)?;
            if let Some(name) = listeners.iter().find(|name| !answers.contains_key(*name)) {
                return Ok(Some(format!(
                    "gateway {name} is connected but silent, and the source withholds CLIENT LIST: \
                     wake it, or stop it"
                )));
            }
        }
        let mut collection = self.writer.collection.lock();
        match fenced {
            Some(Fenced { killed_links: links @ 1.., .. }) => {
                tracing::warn!(tenant = %self.id, links, "killed the links of a silent gateway");
                collection.give_up_completeness();
            }
            Some(Fenced { has_unheard_left: true, .. }) => collection.give_up_completeness(),
            None if collection.has_lost_a_gateway() => {
                return Err(unavailable("a gateway is silent, and the pool withholds CLIENT LIST"));
            }
            _ => {}
        }
        Ok(fence.obstacle())
    }

    async fn require_fenced(&self, answers: &BTreeMap<String, Vec<u8>>) -> Result<()> {
        self.fence(answers).await?.map_or(Ok(()), |why| Err(unavailable(why)))
    }

    /// One that has gone quiet and has not pledged may serve the source again, even if it is gone.
    async fn take_pledges(&self) -> Result<()> {
        let answers = self.ask(Step::Pledge).await?;
        match self.writer.quiet.lock().iter().find(|name| !answers.contains_key(*name)) {
            Some(name) => Err(unavailable(format!("gateway {name} has gone during the pause"))),
            None => Ok(()),
        }
    }

    async fn source(&self) -> Result<MappedMutexGuard<'_, Client>> {
        let (mut source, pool) = (self.writer.source.lock().await, self.current()?.1);
        source.take_if(|client| !Arc::ptr_eq(&client.pool, &pool.servers));
        Ok(MutexGuard::map(source, |source| source.get_or_insert_with(|| pool.servers.client())))
    }

    /// Gives the target what the tenant has set for itself.
    async fn bring_settings(&self, to: &Place) -> Result<()> {
        let (tenant, target) =
            (self.current()?.0, self.shared.directory().pools.get(&to.pool).cloned());
        let target = target.ok_or_else(|| unavailable("the target is no longer in the file"))?;
        let own = match tenant.namespace.is_bare() {
            true => Stored {
                events: read_classes(&mut *self.source().await?).await?,
                ..Stored::default()
            },
            false => tenant.stored(),
        };
        if to.layout != KeyLayout::Bare {
            write_record(&target, self.id.as_str(), own).await?;
        } else if own.events != EventClasses::default()
            && !add_classes(&mut target.servers.client(), own.events).await?
        {
            tracing::warn!(tenant = %self.id, pool = to.pool, "cannot set notify-keyspace-events");
        }
        Ok(())
    }

    fn hold_version(&self) -> Result<u64> {
        Ok(self.writer.hold.lock().ok_or_else(|| unavailable("there is no hold"))?.0)
    }
}

impl Gateways for Migration<Job> {
    fn lease(&self) -> Lease {
        self.writer.runner.lease()
    }

    async fn merge_split_keys(&self, pace: Pace) -> Result<()> {
        self.shared.merge_split_keys(&self.id, pace).await
    }

    async fn start_journals(&self) -> Result<()> {
        *self.writer.hold.lock() = None;
        let epoch = self.current()?.0.standing.lock().epoch;
        let started = Cutover { epoch, journal: Some(rand::random()), mirror: None, hold_ms: None };
        let start = |cutover: &mut Cutover| {
            *cutover = started.clone();
            true
        };
        self.change_cutover(start).await?;
        let answers = self.ask(Step::Journal).await?;
        self.writer.collection.lock().restart([]);
        self.fence(&answers).await?;
        self.writer.collection.lock().restart(answers.into_keys());
        Ok(())
    }

    async fn drain_journals(&self) -> Result<Journal> {
        let mut drains = true;
        loop {
            let offsets = self.writer.collection.lock().offsets();
            let pages = self.ask(Step::Page { offsets, drains }).await?;
            let progress = self.writer.collection.lock().add(&pages);
            if progress.has_lost_a_gateway {
                self.fence(&pages).await?;
            }
            if progress.is_whole {
                return Ok(self.writer.collection.lock().take());
            }
            drains = false;
        }
    }

    async fn mirror_reads(&self, to: Option<&Place>) -> Result<()> {
        let change = |cutover: &mut Cutover| {
            std::mem::replace(&mut cutover.mirror, to.cloned()).as_ref() != to
        };
        self.change_cutover(change).await.map(drop)
    }

    async fn prepare_cutover(&self) -> Result<()> {
        let answers = self.ask(Step::Prepare).await?;
        self.require_fenced(&answers).await?;
        let wait = self.writer.fence.lock().await.time_to_tell();
        if !wait.is_zero() {
            tokio::time::sleep(wait).await;
            self.require_fenced(&self.ask(Step::Journal).await?).await?;
        }
        if answers.len() > 1 {
            for scripts in BTreeSet::from_iter(answers.into_values().filter(|it| !it.is_empty())) {
                self.ask(Step::Learn { scripts }).await?;
            }
        }
        Ok(())
    }

    async fn hold(&self, limit: Duration) -> Result<()> {
        let (end, epoch) = (Instant::now() + limit, self.current()?.0.standing.lock().epoch);
        let hold = |cutover: &mut Cutover| {
            (cutover.epoch, cutover.hold_ms) = (epoch, Some(limit.as_millis() as u64));
            true
        };
        let version = self.change_cutover(hold).await?;
        *self.writer.hold.lock() = Some((version, end));
        let answers = self.ask(Step::Quiet).await?;
        self.require_fenced(&answers).await?;
        *self.writer.quiet.lock() = answers.into_keys().collect();
        self.ask(Step::Still).await.map(drop)
    }

    async fn release(&self) {
        *self.writer.hold.lock() = None;
        // Otherwise the gateways end it themselves.
        let _ = self.end_hold().await;
    }

    async fn pledge(&self, to: &Place) -> Result<()> {
        let held = self.hold_version()?;
        self.bring_settings(to).await?;
        let pledged = self.take_pledges().await;
        if pledged.is_err() {
            self.current()?.0.moving.pledge.lock().take_back(held);
        }
        pledged
    }

    async fn switch(&self, to: &Place) -> Result<()> {
        let held = self.hold_version()?;
        let (id, epoch) = (self.id.as_str(), self.current()?.0.standing.lock().epoch + 1);
        let recorded = self.shared.store.get::<Place>(PLACEMENT, id).map_or(0, |it| it.version);
        let arriving =
            Cutover { epoch, hold_ms: Some(ARRIVAL.as_millis() as u64), ..Cutover::default() };
        let changes = vec![
            Change::put(PLACEMENT, id, recorded, to).at_least(epoch),
            Change::put(CUTOVER, id, held, &arriving),
        ];
        let versions =
            self.writer.write(&self.shared, changes).await.map_err(|error| match error {
                state::Error::Conflict => unavailable("the hold ended before the switch"),
                error => unavailable(error),
            })?;
        *self.writer.hold.lock() = Some((versions[1], Instant::now() + ARRIVAL));
        if let Err(error) = self.ask(Step::Arrive).await {
            tracing::warn!(tenant = id, %error, "subscribers may miss the first messages after the move");
        }
        self.release().await;
        tracing::info!(tenant = id, pool = to.pool, epoch, "the tenant has moved");
        Ok(())
    }

    async fn stop_journals(&self) {
        let stop =
            |cutover: &mut Cutover| (cutover.journal.take(), cutover.mirror.take()) != (None, None);
        let _ = self.change_cutover(stop).await;
    }
}
