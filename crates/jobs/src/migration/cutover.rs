//! From a verified copy to the switch: mirrored reads, the operator's word, and the pause.

use std::pin::pin;
use std::time::Duration;

use tokio::time::{Instant, sleep, timeout_at};

use super::bypass::Bypass;
use super::continuity::Continuity;
use super::mover::{Mover, Stop, save};
use super::rounds::VERY_BIG_BYTES;
use super::script_log::ScriptLog;
use super::{Gateways, Phase};
use crate::info::Info;
use crate::{Error, Pace};

const IDLE_ROUND_EVERY: Duration = Duration::from_millis(50);
/// A round this short is not worth shortening.
const SHORT_ROUND: Duration = Duration::from_millis(10);
/// Unpaced rounds that may fail to get short enough before that counts as an attempt.
const STALLED_ROUNDS: u32 = 10;
/// Before it leaves the decision to the operator.
const ATTEMPTS: u32 = 12;
const REPLICA_PATIENCE: Duration = Duration::from_secs(60);
const FIRST_BACKOFF: Duration = Duration::from_millis(100);
const LONGEST_BACKOFF: Duration = Duration::from_secs(3);

impl<H: Gateways> Mover<'_, H> {
    /// `verified` is from before the last verification began.
    pub(super) async fn cut_over(&mut self, verified: &Continuity) -> Result<(), Stop> {
        self.wait_for_replicas().await?;
        self.mirror().await?;
        let mut failures = 0;
        loop {
            if self.wait_for_the_word(verified).await? {
                failures = 0;
            }
            while !self.bypass.has_watched_enough() && self.bypass.evidence().is_none() {
                self.idle(IDLE_ROUND_EVERY).await?;
            }
            let Some(obstacle) = self.try_once(verified).await? else { return Ok(()) };
            // Slots that have moved look like writes that bypass the gateways.
            self.require_continuity(verified).await?;
            failures += 1;
            self.job.obstacle = Some(obstacle);
            self.round_pace = self.job.options.pace;
            if failures >= ATTEMPTS || self.bypass.evidence().is_some() {
                self.ask_for_the_word().await?;
            } else {
                self.save().await?;
                self.idle((FIRST_BACKOFF * (1 << failures)).min(LONGEST_BACKOFF)).await?;
            }
        }
    }

    /// Returns why it has not switched, if it has not.
    async fn try_once(&mut self, verified: &Continuity) -> Result<Option<String>, Stop> {
        if let Some(evidence) = self.bypass.evidence() {
            return Ok(Some(evidence));
        }
        self.enter(Phase::CuttingOver).await?;
        let too_slow = self.converge().await?;
        match self.bypass.evidence().or(too_slow) {
            None => self.pause_and_switch(verified).await,
            obstacle => Ok(obstacle),
        }
    }

    /// Keeps the target up to date for a while.
    async fn idle(&mut self, time: Duration) -> Result<(), Stop> {
        let started = Instant::now();
        while started.elapsed() < time {
            sleep(IDLE_ROUND_EVERY).await;
            self.round().await?;
        }
        Ok(())
    }

    /// A replica that is still taking in the copy would lose it in a failover after the switch.
    async fn wait_for_replicas(&mut self) -> Result<(), Stop> {
        let copied = Info::read_all(&mut self.target, &["replication"]).await?;
        let started = Instant::now();
        while started.elapsed() < REPLICA_PATIENCE {
            let now = Info::read_all(&mut self.target, &["replication"]).await?;
            let is_behind = |(then, now): (&Info, &Info)| {
                now.replica_offsets().any(|offset| offset < then.number("master_repl_offset"))
            };
            if !copied.iter().zip(&now).any(is_behind) {
                break;
            }
            self.idle(IDLE_ROUND_EVERY).await?;
        }
        Ok(())
    }

    async fn mirror(&mut self) -> Result<(), Stop> {
        if self.job.options.mirror_ms == 0 || self.job.progress.has_mirrored {
            return Ok(());
        }
        self.enter(Phase::Mirroring).await?;
        self.host.mirror_reads(Some(&self.job.to)).await?;
        self.idle(Duration::from_millis(self.job.options.mirror_ms)).await?;
        self.host.mirror_reads(None).await?;
        self.idle(2 * IDLE_ROUND_EVERY).await?;
        self.job.progress.has_mirrored = true;
        if self.job.progress.mirror_differences > 0 {
            let keys = self.job.progress.differing_keys.join(", ");
            self.job.obstacle = Some(format!("the target has answered differently for {keys}"));
            self.ask_for_the_word().await?;
        }
        Ok(())
    }

    async fn ask_for_the_word(&mut self) -> Result<(), Error> {
        let (tenant, obstacle) = (self.host.tenant().as_str(), self.job.obstacle.as_deref());
        tracing::warn!(tenant, obstacle, "a migration has stopped before its cutover");
        save(self.host, self.job, |record| {
            record.latest.iter_mut().for_each(|it| it.options.stop_before_cutover = true);
        })
        .await?;
        self.enter(Phase::Waiting).await
    }

    /// Returns whether it had to wait. The operator may have changed the longest pause too.
    async fn wait_for_the_word(&mut self, verified: &Continuity) -> Result<bool, Stop> {
        let mut has_waited = false;
        loop {
            self.job.options = self.stored().ok_or(Stop::Aborted)?.options;
            if !self.job.options.stop_before_cutover {
                break;
            }
            self.job.obstacle = self.bypass.evidence().or(self.job.obstacle.take());
            if !std::mem::replace(&mut has_waited, true) {
                self.enter(Phase::Waiting).await?;
            }
            self.idle(4 * IDLE_ROUND_EVERY).await?;
            self.require_continuity(verified).await?;
        }
        // The word says that what was found has been dealt with. It is looked for afresh.
        if has_waited || self.job.phase == Phase::Waiting {
            self.job.obstacle = None;
            self.enter(Phase::Verifying).await?;
            if self.bypass.evidence().is_some() {
                self.bypass = Bypass::new(self.source.is_exclusive());
            }
        }
        Ok(has_waited)
    }

    /// Runs rounds, each about as long as the next pause would be, until they get no shorter.
    /// Returns why a pause would be too long, if it would.
    async fn converge(&mut self) -> Result<Option<String>, Stop> {
        let (limit, mut before, mut stalled) = (self.job.options.max_pause(), Duration::MAX, 0);
        loop {
            let is_blind = self.watch.had_unseen_scripts || self.watch.backlog.has_unseen_scripts;
            if is_blind && self.rewritten_bytes > VERY_BIG_BYTES && self.script_log.is_none() {
                // The sooner it is over, the better for the server.
                self.round_pace = Pace::UNPACED;
                self.script_log = ScriptLog::open(&self.source).await?;
            }
            let (was_unpaced, took) = (self.round_pace == Pace::UNPACED, self.round().await?);
            let is_shrinking = took < before / 4 * 3;
            if took < limit / 2 && (took <= SHORT_ROUND || was_unpaced && !is_shrinking) {
                return Ok(None);
            }
            if !is_shrinking {
                self.round_pace = self.round_pace.doubled();
                stalled += u32::from(was_unpaced);
            }
            if stalled >= STALLED_ROUNDS {
                let (took, limit) = (took.as_millis(), limit.as_millis());
                let key =
                    self.slowest_key.take().map(|key| format!(", most of it for the key {key}"));
                return Ok(Some(format!(
                    "catching up takes {took} ms{}, which is too near the longest pause of {limit} ms",
                    key.unwrap_or_default()
                )));
            }
            before = took;
        }
    }

    /// Returns why it has not switched, if it has not.
    async fn pause_and_switch(&mut self, verified: &Continuity) -> Result<Option<String>, Stop> {
        self.require_continuity(verified).await?;
        self.round().await?;
        let (host, limit, started) = (self.host, self.job.options.max_pause(), Instant::now());
        self.job.progress.cutover_attempts += 1;
        self.is_holding = true;
        let mut released_at = None;
        let caught_up = match host.hold(limit).await {
            Err(error) => Ok(Some(format!("the gateways could not be paused: {error}"))),
            Ok(()) => {
                // Work that runs over is finished, since a write cannot be called back.
                let mut work = pin!(self.finish_copy(verified));
                match timeout_at(started + limit / 5 * 4, &mut work).await {
                    Ok(done) if started.elapsed() < limit => done,
                    late => {
                        host.release().await;
                        released_at = Some(Instant::now());
                        let done = if let Ok(done) = late { done } else { work.await };
                        done.map(|_| Some(format!("the pause would have been over {limit:?}")))
                    }
                }
            }
        };
        self.is_holding = false;
        let outcome = match caught_up {
            Ok(None) => host.switch(&self.job.to).await.map(|()| None).map_err(Stop::from),
            other => other,
        };
        if !matches!(outcome, Ok(None)) {
            host.release().await;
        }
        let pause = released_at.unwrap_or_else(Instant::now) - started;
        self.job.progress.pause_ms = self.job.progress.pause_ms.max(pause.as_secs_f64() * 1000.0);
        outcome
    }

    /// With no write in flight. Returns why the tenant must not be switched, if it must not.
    async fn finish_copy(&mut self, verified: &Continuity) -> Result<Option<String>, Stop> {
        for _ in 0..3 {
            self.round().await?;
            if !self.has_loose_ends() {
                self.require_continuity(verified).await?;
                return Ok(self.bypass.evidence());
            }
        }
        Ok(Some("keys kept changing while the gateways were paused".into()))
    }

    async fn require_continuity(&mut self, verified: &Continuity) -> Result<(), Stop> {
        let now = Continuity::read(&mut self.source, &mut self.target).await?;
        // New connections are needed, since the feed must follow the primaries.
        now.broken_since(verified).map_or(Ok(()), |why| Err(Error::Unavailable(why.into()).into()))
    }
}
