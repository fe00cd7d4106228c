//! From a verified copy to the switch: replicas, mirrored reads, and the pause.

use std::pin::pin;
use std::time::Duration;

use tokio::time::{Instant, sleep, timeout_at};

use super::continuity::Continuity;
use super::mover::{Mover, Stop};
use super::rounds::VERY_BIG_BYTES;
use super::script_log::ScriptLog;
use super::{Gateways, Phase};
use crate::info::Info;
use crate::journal::Key;
use crate::{Change, Error, Pace};

const IDLE_ROUND_EVERY: Duration = Duration::from_millis(50);
/// A round this short is not worth shortening.
const SHORT_ROUND: Duration = Duration::from_millis(10);
/// Unpaced rounds that may fail to get short enough before that counts as an attempt.
const STALLED_ROUNDS: u32 = 10;
const MUST_WAIT: &str = "the move has to wait for the operator";
const FIRST_BACKOFF: Duration = Duration::from_millis(100);
const LONGEST_BACKOFF: Duration = Duration::from_secs(3);

impl<H: Gateways> Mover<'_, H> {
    /// For a copy that has just been verified.
    pub(super) async fn cut_over(&mut self) -> Result<(), Stop> {
        self.job.obstacle = None;
        self.wait_for_replicas().await?;
        self.mirror().await?;
        loop {
            self.wait_for_the_word().await?;
            if !self.bypass.has_watched_enough() {
                self.idle(IDLE_ROUND_EVERY).await?;
                continue;
            }
            let Some(obstacle) = self.try_once().await? else { return Ok(()) };
            self.require_continuity().await?;
            self.report_bypass().await?;
            self.round_pace = self.job.options.pace;
            if !self.must_wait() && !self.count_failure(obstacle).await? {
                self.idle((FIRST_BACKOFF * (1 << self.failures)).min(LONGEST_BACKOFF)).await?;
            }
        }
    }

    /// Returns why it has not switched, if it has not.
    async fn try_once(&mut self) -> Result<Option<String>, Stop> {
        self.enter(Phase::CuttingOver).await?;
        if let Err(error) = self.host.prepare_cutover().await {
            self.round().await?;
            return Ok(Some(error.to_string()));
        }
        match self.converge().await? {
            None => self.pause_and_switch().await,
            obstacle => Ok(obstacle),
        }
    }

    /// Keeps the target up to date for a while.
    pub(super) async fn idle(&mut self, time: Duration) -> Result<(), Stop> {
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
        let patience = Duration::from_millis(self.job.options.replica_wait_ms);
        let started = Instant::now();
        loop {
            let now = Info::read_all(&mut self.target, &["replication"]).await?;
            let is_behind = |(then, now): (&Info, &Info)| {
                now.replica_offsets().any(|offset| offset < then.number("master_repl_offset"))
            };
            if !copied.iter().zip(&now).any(is_behind) {
                return Ok(());
            }
            if started.elapsed() >= patience {
                let why = format!("a replica of the target lacks the copy after {patience:?}");
                return Ok(self.object(&[why]).await?);
            }
            self.idle(IDLE_ROUND_EVERY).await?;
        }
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
        if self.job.progress.mirror_differences > 0 {
            let keys = self.job.progress.differing_keys.join(", ");
            self.object(&[format!("the target has answered differently for {keys}")]).await?;
        }
        self.job.progress.has_mirrored = true;
        Ok(())
    }

    /// Runs rounds, each about as long as the next pause would be, until they get no shorter.
    /// Returns why a pause would be too long, if it would.
    async fn converge(&mut self) -> Result<Option<String>, Stop> {
        let (limit, mut before, mut stalled) = (self.job.options.max_pause(), Duration::MAX, 0);
        loop {
            let is_blind = self.watch.had_unseen_scripts || self.watch.backlog.has_unseen_scripts;
            // Sizes are estimates from a few members, so the time that a round takes counts too.
            let least_bytes = if stalled > 0 { 0 } else { VERY_BIG_BYTES };
            if is_blind && self.rewritten_bytes > least_bytes && self.script_log.is_none() {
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
                let key = self.blame(self.slowest_key.as_ref());
                return Ok(Some(format!(
                    "catching up takes {took} ms{key}, which is too near the longest pause of {limit} ms"
                )));
            }
            before = took;
        }
    }

    /// Returns why it has not switched, if it has not.
    async fn pause_and_switch(&mut self) -> Result<Option<String>, Stop> {
        self.require_continuity().await?;
        self.round().await?;
        if self.must_wait() {
            return Ok(Some(MUST_WAIT.into()));
        }
        let (host, limit, started) = (self.host, self.job.options.max_pause(), Instant::now());
        self.job.progress.cutover_attempts += 1;
        self.is_holding = true;
        let mut released_at = None;
        let caught_up = match host.hold(limit).await {
            Err(error) => Ok(Some(format!("the gateways could not be paused: {error}"))),
            Ok(()) => {
                // Work that runs over is finished, since a write cannot be called back.
                let mut work = pin!(self.finish_copy(limit / 5 * 4));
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
            Ok(Some(why)) if released_at.is_some() => {
                Ok(Some(why + &self.blame(self.overrun.as_ref())))
            }
            Ok(None) => match host.pledge(&self.job.to).await {
                Ok(()) => host.switch(&self.job.to).await.map(|()| None).map_err(Stop::from),
                Err(error) => Ok(Some(format!("the gateways could not be kept paused: {error}"))),
            },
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
    async fn finish_copy(&mut self, limit: Duration) -> Result<Option<String>, Stop> {
        for _ in 0..3 {
            self.round().await?;
            if let Some(slow) = self.slowest_key.take_if(|(_, took)| *took > limit) {
                self.overrun = Some(slow);
            }
            if !self.has_loose_ends() {
                self.require_continuity().await?;
                return Ok(self.must_wait().then(|| MUST_WAIT.into()));
            }
            // It is known not to fit, so it is read while requests go on.
            if let Some((key, took)) = self.overrun.clone().filter(|(_, took)| *took > limit)
                && self.unsettled.contains(&key)
            {
                let (name, took) = (self.source.show(&key.1), took.as_millis());
                self.watch.backlog.add(key, Change::Whole);
                return Ok(Some(format!(
                    "the key {name} has to be read whole, which takes {took} ms: too long a pause"
                )));
            }
        }
        Ok(Some("keys kept changing while the gateways were paused".into()))
    }

    fn blame(&self, slowest: Option<&(Key, Duration)>) -> String {
        let name = slowest.map(|((_, name), _)| self.source.show(name));
        name.map(|name| format!(", most of it for the key {name}")).unwrap_or_default()
    }

    pub(super) async fn require_continuity(&mut self) -> Result<(), Error> {
        Continuity::read(&mut self.source, &mut self.target).await?.require_same(&self.verified)
    }
}
