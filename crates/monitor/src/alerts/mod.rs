//! Alerts. The leader judges them and tells the webhook; whoever leads next goes on from its ledger.

mod conditions;
mod ledger;
mod webhook;

use std::sync::Arc;
use std::time::{Duration, Instant};

use cotenant_tenancy::Secret;
use serde::{Deserialize, Serialize};
use tokio::time::sleep;

use crate::history::STEP;
use crate::{Monitor, now_ms};
use ledger::Doubts;
pub use ledger::{Alert, Ledger};

const NAME: &str = "ledger";
/// In one request.
const BATCH: usize = 20;
const LONGEST_PAUSE: Duration = Duration::from_secs(60);

#[derive(Debug, Serialize, Deserialize)]
pub struct AlertList {
    /// The gravest kinds first.
    pub firing: Vec<Alert>,
    /// Newest first.
    pub resolved: Vec<Alert>,
    pub has_webhook: bool,
    pub webhook_problem: Option<String>,
    /// Notices that wait for the webhook, and those that have found no room to.
    pub unsent: usize,
    pub dropped: u64,
}

/// The pause after a failure doubles.
struct Retry {
    at: Instant,
    pause: Duration,
}

impl Monitor {
    pub fn alerts(&self) -> AlertList {
        let ledger = self.ledger();
        let mut firing = Vec::from_iter(ledger.firing.values().cloned());
        firing.sort_by_key(|alert| (alert.kind, alert.since_ms));
        AlertList {
            firing,
            resolved: ledger.resolved.iter().cloned().collect(),
            has_webhook: self.members().iter().any(|member| member.has_webhook),
            webhook_problem: ledger.webhook_problem.clone(),
            unsent: ledger.unsent.len(),
            dropped: ledger.dropped,
        }
    }

    fn ledger(&self) -> Arc<Ledger> {
        self.alerts.get(NAME).unwrap_or_default()
    }

    fn change_ledger(&self, change: impl FnOnce(&mut Ledger)) {
        let before = self.ledger();
        let mut ledger = Ledger::clone(&before);
        change(&mut ledger);
        if ledger != *before {
            self.alerts.put(NAME, ledger);
        }
    }

    pub(crate) async fn keep_judging(self: Arc<Self>) {
        let (mut doubts, mut retry) = (Doubts::default(), None);
        loop {
            sleep(STEP).await;
            if !self.leads() {
                doubts = Doubts::default();
                continue;
            }
            let settings = self.gateway.config().alerts.clone();
            let conditions = self.conditions(&settings).await;
            self.change_ledger(|ledger| {
                let after_ms = settings.after.as_millis() as u64;
                let news = ledger.judge(conditions, &mut doubts, now_ms(), after_ms);
                news.iter().for_each(log);
                match settings.webhook {
                    Some(_) => ledger.enqueue(news),
                    None => (ledger.unsent, ledger.webhook_problem) = Default::default(),
                }
            });
            if let Some(url) = &settings.webhook {
                self.deliver(url, &mut retry).await;
            }
        }
    }

    async fn deliver(&self, url: &Secret, retry: &mut Option<Retry>) {
        let batch = Vec::from_iter(self.ledger().unsent.iter().take(BATCH).cloned());
        if batch.is_empty() || retry.as_ref().is_some_and(|retry| Instant::now() < retry.at) {
            return;
        }
        let problem = webhook::send(url, &batch).await.err();
        *retry = problem.as_ref().map(|problem| {
            let pause = retry.as_ref().map_or(STEP / 2, |it| LONGEST_PAUSE.min(it.pause * 2));
            tracing::warn!(problem, "the webhook took no alerts; it will be tried again");
            Retry { at: Instant::now() + pause, pause }
        });
        self.change_ledger(|ledger| {
            ledger.unsent.retain(|alert| problem.is_some() || !batch.contains(alert));
            ledger.webhook_problem = problem;
        });
    }
}

/// The summary is left out, since logs hold no key names.
fn log(Alert { kind, pool, tenant, resolved_ms, .. }: &Alert) {
    let (alert, tenant) = (kind.to_string(), tenant.as_ref().map(|id| id.as_str()));
    match resolved_ms {
        None => tracing::warn!(alert, pool, tenant, "alert firing"),
        Some(_) => tracing::info!(alert, pool, tenant, "alert resolved"),
    }
}
