//! Taking a record from stage to stage.

use std::time::Duration;

use cotenant_split::{Goal, LEASE, Phase, Split, Standing, Transfer};
use tokio::time::{Instant, sleep};

use super::{Record, Stage};
use crate::keys::wire::Wire;
use crate::{Error, Keyspace, Result};

const REPORT_EVERY: Duration = Duration::from_millis(500);
/// A job that has been catching up for so many steps is outrun by the writes at its pace.
const PACED_ROUNDS: u32 = 20;

/// The gateway that runs a job.
pub trait Host: Send + Sync {
    /// The local copy, unless another gateway has taken the job over.
    fn record(&self) -> Option<Record>;

    /// Changes the stored record atomically, unless another gateway has taken the job over.
    fn update(
        &self,
        change: impl Fn(&mut Record) + Send + Sync,
    ) -> impl Future<Output = Result<()>> + Send;

    /// Returns once all gateways follow the record, and have ended the requests that they began
    /// before. It gives any use of the key that they have seen and a split key cannot serve.
    fn confirm(&self) -> impl Future<Output = Result<Option<String>>> + Send;
}

/// Returns when the record has no work left for this gateway.
pub async fn run(host: &impl Host, keyspace: &mut Keyspace) {
    while let Some(record) = host.record().filter(Record::has_work) {
        let (split, wire) = (record.split(&keyspace.namespace), Wire::new(keyspace, record.pace));
        let mut job = Job { host, record, split, wire };
        let outcome = match job.record.stage {
            Stage::Watching => job.watch().await,
            Stage::Routed => job.transfer().await,
            _ => job.erase(keyspace).await,
        };
        if let Err(error) = outcome {
            tracing::warn!(tenant = %job.record.tenant, %error, "a split or merge is held up");
            _ = job.update(|record| note_failure(record, &error)).await;
            sleep(REPORT_EVERY).await;
        }
    }
}

/// A goal that cannot be reached is given up for the other, once.
fn note_failure(record: &mut Record, error: &Error) {
    match (error, record.goal) {
        (Error::Failed(_), _) if record.failure.is_some() && record.is_live() => {
            record.is_settled = true
        }
        (Error::Failed(why), Goal::Split) if record.is_live() => {
            record.turn_to(Goal::Whole, Some(why.clone()))
        }
        (Error::Failed(why), Goal::Whole) if record.is_live() => {
            record.turn_to(Goal::Split, Some(why.clone()))
        }
        _ => record.obstacle = Some(error.to_string()),
    }
}

/// Looks after a key whose job is at rest, at intervals, and returns once the key has gone.
pub async fn tend(record: &Record, keyspace: &Keyspace) {
    let (split, mut wire) = (record.split(&keyspace.namespace), Wire::new(keyspace, record.pace));
    while split.on(&mut wire).tend().await != Ok(Standing::Over) {
        sleep(Duration::from_secs(1)).await;
    }
}

struct Job<'a, H> {
    host: &'a H,
    /// As it was when this stage began.
    record: Record,
    split: Split,
    wire: Wire,
}

impl<H: Host> Job<'_, H> {
    /// Unless an order has come in meanwhile.
    async fn update(&self, change: impl Fn(&mut Record) + Send + Sync) -> Result<()> {
        let orders = self.record.orders;
        let change = |record: &mut Record| {
            if record.orders == orders {
                record.obstacle = None;
                change(record);
            }
        };
        self.host.update(change).await
    }

    fn is_wanted(&mut self) -> bool {
        let record =
            self.host.record().filter(|it| it.has_work() && it.orders == self.record.orders);
        record.inspect(|record| self.wire.pacer.pace = record.pace).is_some()
    }

    async fn watch(&mut self) -> Result<()> {
        if self.record.goal == Goal::Whole {
            return self.update(|record| record.stage = Stage::Erasing).await;
        }
        self.require_no_misuse().await?;
        let began = Instant::now();
        while began.elapsed() < Duration::from_millis(self.record.watch_ms) {
            sleep(LEASE).await;
            if !self.is_wanted() {
                return Ok(());
            }
            self.require_no_misuse().await?;
        }
        self.update(|record| record.stage = Stage::Routed).await
    }

    async fn require_no_misuse(&self) -> Result<()> {
        match self.host.confirm().await? {
            Some(misuse) => Err(Error::Failed(format!(
                "the application uses the key in a way that a split key cannot serve: {misuse}"
            ))),
            None => Ok(()),
        }
    }

    async fn transfer(&mut self) -> Result<()> {
        let goal = self.record.goal;
        if goal == Goal::Split && self.split.on(&mut self.wire).tend().await? == Standing::Waiting {
            self.require_no_misuse().await?;
        }
        let (mut transfer, mut rounds) = (Transfer::new(goal, self.record.shape), 0);
        let (mut reported, mut reported_at) = (Phase::Starting, Instant::now());
        while self.is_wanted() {
            let progress = self.split.on(&mut self.wire).step(&mut transfer).await?;
            if progress.phase == Phase::Done {
                let is_over = self.split.on(&mut self.wire).tend().await? == Standing::Over;
                return self
                    .update(|record| {
                        (record.progress, record.is_settled) = (progress, true);
                        record.stage = if is_over { Stage::Erasing } else { record.stage };
                    })
                    .await;
            }
            if progress.phase != reported || reported_at.elapsed() > REPORT_EVERY {
                // The copy need not wait for the state.
                _ = self.update(|record| record.progress = progress).await;
                (reported, reported_at) = (progress.phase, Instant::now());
            }
            rounds += u32::from(progress.phase == Phase::CatchingUp);
            if rounds < PACED_ROUNDS {
                self.wire.pacer.wait().await;
            }
        }
        Ok(())
    }

    async fn erase(&mut self, keyspace: &mut Keyspace) -> Result<()> {
        // Whatever the record says, nothing is erased that the key still needs.
        if self.split.on(&mut self.wire).tend().await? == Standing::Split {
            return self
                .update(|record| (record.stage, record.is_settled) = (Stage::Routed, false))
                .await;
        }
        self.split.on(&mut self.wire).erase().await?;
        keyspace.sweep((0, &self.split.pattern()), 1000, |_| true).await?;
        self.update(|record| (record.stage, record.is_settled) = (Stage::Over, true)).await
    }
}
