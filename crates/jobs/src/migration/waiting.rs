//! Stopping before the cutover, and waiting for the operator's word.
//!
//! The reasons are kept in the record, where only that word clears them. So they outlive a crash.

use std::time::Duration;

use tokio::time::sleep;

use super::mover::{Mover, Stop, save};
use super::{Gateways, Phase};
use crate::Error;

/// Before it leaves the decision to the operator.
const ATTEMPTS: u32 = 12;
const MOST_OBJECTIONS: usize = 12;
const LOOK_EVERY: Duration = Duration::from_millis(200);

impl<H: Gateways> Mover<'_, H> {
    pub(super) fn must_wait(&self) -> bool {
        !self.bypass.unreported.is_empty()
            || self.stored().is_none_or(|stored| stored.options.stop_before_cutover)
    }

    /// Keeps the move from cutting over until the operator has seen these reasons.
    pub(super) async fn object(&mut self, reasons: &[String]) -> Result<(), Error> {
        let (tenant, why) = (self.host.tenant().as_str(), reasons.join("; "));
        tracing::warn!(tenant, why, "a migration stops before its cutover");
        save(self.host, self.job, |record| {
            let Some(stored) = &mut record.latest else { return };
            stored.options.stop_before_cutover = true;
            for reason in reasons {
                if stored.objections.len() < MOST_OBJECTIONS && !stored.objections.contains(reason)
                {
                    stored.objections.push(reason.clone());
                }
            }
        })
        .await
    }

    /// Returns whether that was one too many.
    pub(super) async fn count_failure(&mut self, why: String) -> Result<bool, Error> {
        self.failures += 1;
        if self.failures >= ATTEMPTS {
            return self.object(&[why]).await.map(|()| true);
        }
        self.job.obstacle = Some(why);
        self.save().await.map(|()| false)
    }

    /// For when changes may have been missed. It returns when it is time to verify again.
    pub(super) async fn start_over(&mut self, why: &str) -> Result<(), Stop> {
        let tenant = self.host.tenant().as_str();
        tracing::info!(tenant, why, "a migration verifies its copy again");
        self.host.mirror_reads(None).await?;
        self.enter(Phase::Verifying).await?;
        sleep(LOOK_EVERY / 4).await;
        if !self.count_failure(format!("the copy has to be verified again: {why}")).await? {
            return Ok(());
        }
        loop {
            self.watch.backlog.is_incomplete = false;
            match self.wait_for_the_word().await {
                Err(Stop::VerifyAgain(_)) => {}
                done => return done,
            }
        }
    }

    /// The operator may have changed the options too.
    pub(super) async fn wait_for_the_word(&mut self) -> Result<(), Stop> {
        loop {
            self.job.options = self.stored().ok_or(Stop::Aborted)?.options;
            if !self.job.options.stop_before_cutover {
                break;
            }
            if self.job.phase != Phase::Waiting {
                (self.failures, self.job.obstacle) = (0, None);
                self.enter(Phase::Waiting).await?;
            }
            self.idle(LOOK_EVERY).await?;
            self.require_continuity().await?;
        }
        self.renew_watch_if_answered();
        if self.job.phase == Phase::Waiting {
            self.enter(Phase::Verifying).await?;
        }
        Ok(())
    }
}
