//! Noticing that a shard has fallen silent, so that no wait for it holds up the others.
//!
//! Each primary of a cluster has a task that pings it. Every wait of the accountant's ends when
//! one of them reports a silence, and its next step leaves that shard out.

use std::collections::HashMap;
use std::pin::pin;
use std::sync::Arc;
use std::time::{Duration, Instant};

use cotenant_pools::{Client, Layout, Pool};
use cotenant_resp::Commands;
use cotenant_tenancy::config::Endpoint;
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use super::checked;
use crate::outage::{Outage, Silence};

const PERIOD: Duration = Duration::from_millis(100);
const LATE: Duration = Duration::from_millis(400);
const LOST: Duration = Duration::from_secs(10);

#[derive(Default)]
struct Reports {
    silent: HashMap<Endpoint, Silence>,
    /// How often a shard has fallen silent.
    alarms: u64,
}

#[derive(Default)]
pub(super) struct Sentries {
    reports: watch::Sender<Reports>,
    tasks: HashMap<Endpoint, JoinSet<()>>,
    /// Those that the last `outage` took into account.
    known_alarms: u64,
}

impl Sentries {
    /// A lone server has none, since nobody could go on without it.
    pub fn post(&mut self, pool: &Arc<Pool>, layout: &Layout) {
        let is_wanted = |at: &Endpoint| layout.shards.len() > 1 && layout.has_primary(at);
        self.tasks.retain(|at, _| is_wanted(at));
        self.reports.send_modify(|reports| reports.silent.retain(|at, _| is_wanted(at)));
        for at in layout.primaries().filter(|at| is_wanted(at)) {
            self.tasks.entry(at.clone()).or_insert_with(|| {
                let mut task = JoinSet::new();
                task.spawn(keep_watch(pool.client(), at.clone(), self.reports.clone()));
                task
            });
        }
    }

    pub fn outage(&mut self, layout: &Arc<Layout>) -> Outage {
        let reports = self.reports.borrow();
        self.known_alarms = reports.alarms;
        Outage::new(layout.clone(), |at| reports.silent.get(at).copied())
    }

    /// Returns once a shard has fallen silent since the last `outage`.
    pub async fn alarm(&self) {
        let mut reports = self.reports.subscribe();
        drop(reports.wait_for(|reports| reports.alarms != self.known_alarms).await);
    }

    /// Whether that happens in the time that a sentry takes to notice.
    pub async fn is_alarm_due(&self) -> bool {
        !self.tasks.is_empty() && timeout(LATE + 2 * PERIOD, self.alarm()).await.is_ok()
    }
}

async fn keep_watch(mut client: Client, at: Endpoint, reports: watch::Sender<Reports>) {
    let report = |silence: Option<Silence>| {
        reports.send_if_modified(|reports| {
            let before = match silence {
                Some(silence) => reports.silent.insert(at.clone(), silence),
                None => reports.silent.remove(&at),
            };
            let is_alarm = before.is_none() && silence.is_some();
            reports.alarms += u64::from(is_alarm);
            is_alarm
        })
    };
    let (ping, mut silence, mut heard_at) = (Commands::one(&["PING"]), None, Instant::now());
    loop {
        let mut call = pin!(client.call_on(&at, &ping));
        let in_time = timeout(LATE, &mut call).await;
        let is_late = in_time.is_err();
        let reply = match in_time {
            Ok(reply) => reply,
            Err(_) => {
                report(Some(*silence.get_or_insert(Silence::Late)));
                call.await
            }
        };
        let has_failed = reply.and_then(checked).is_err();
        if !has_failed && !is_late {
            (silence, heard_at) = (None, Instant::now());
        } else if silence.is_some() && (has_failed || heard_at.elapsed() >= LOST) {
            silence = Some(Silence::Lost);
        } else {
            // One failure may be that of a connection only.
            silence.get_or_insert(Silence::Late);
        }
        report(silence);
        sleep(PERIOD).await;
    }
}
