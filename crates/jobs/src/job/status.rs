//! The one form in which jobs of every kind are shown, moves among them.

use std::time::{Duration, UNIX_EPOCH};

use cotenant_tenancy::TenantId;
use serde::{Deserialize, Serialize};

use super::{Job, Kind, Order, State, Work};
use crate::keys::Scope;
use crate::migration::{Move, Phase};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Status {
    pub id: String,
    pub kind: Kind,
    pub tenant: TenantId,
    pub db: Option<u8>,
    /// A key or a pattern, with bytes that are not UTF-8 replaced. A move has none.
    pub key: Option<String>,
    pub key_hex: Option<String>,
    pub state: State,
    pub phase: String,
    pub done: u64,
    pub total: Option<u64>,
    pub unit: String,
    pub dry_run: bool,
    pub examples: Vec<String>,
    pub started: String,
    pub ended: Option<String>,
    /// Why it has failed, or what it is waiting for.
    pub error: Option<String>,
    pub gateway: Option<String>,
    pub pace: u8,
    pub orders: Vec<Order>,
    pub history: Vec<Happening>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Happening {
    pub at: String,
    pub event: String,
}

fn time(at_ms: i64) -> String {
    let since = Duration::from_millis(at_ms.clamp(0, 1 << 47) as u64);
    humantime::format_rfc3339_millis(UNIX_EPOCH + since).to_string()
}

impl Status {
    /// `visible` is what the tenant's names start with, and `logical` gives its number for a stored
    /// database.
    pub fn of_job(job: &Job, visible: &[u8], logical: impl Fn(u8) -> u8) -> Self {
        let shown = job.split_key().map(|key| (key.database, [visible, &key.name].concat()));
        let (kind, key, unit) = match &job.work {
            Work::Split { .. } => (Kind::Split, shown, "members"),
            Work::Merge { .. } => (Kind::Merge, shown, "members"),
            Work::Purge(purge) => {
                let unit =
                    if matches!(purge.scope, Scope::Members(_)) { "members" } else { "keys" };
                (Kind::Purge, Some((purge.database, purge.name.clone())), unit)
            }
        };
        let happening =
            |it: &super::Event| Happening { at: time(it.at_ms), event: it.event.clone() };
        Self {
            id: job.id.clone(),
            kind,
            tenant: job.tenant.clone(),
            db: key.as_ref().map(|(database, _)| logical(*database)),
            key: key.as_ref().map(|(_, name)| String::from_utf8_lossy(name).into()),
            key_hex: key.as_ref().map(|(_, name)| hex::encode(name)),
            state: job.state,
            phase: job.progress.phase.clone(),
            done: job.progress.done,
            total: job.progress.total,
            unit: unit.into(),
            dry_run: matches!(&job.work, Work::Purge(purge) if purge.is_dry_run),
            examples: job.progress.examples.clone(),
            started: time(job.history.first().map_or(0, |start| start.at_ms)),
            ended: job.state.is_final().then(|| time(job.changed_at_ms())),
            error: job.failure.clone().or(job.obstacle.clone()),
            gateway: job.runner.clone(),
            pace: job.pace.percent(),
            orders: job.orders(),
            history: job.history.iter().map(happening).collect(),
        }
    }

    pub fn of_move(tenant: &TenantId, job: &Move, gateway: Option<String>) -> Self {
        let state = match job.phase {
            Phase::Done => State::Done,
            Phase::Aborted => State::Cancelled,
            Phase::Failed => State::Failed,
            _ if job.is_aborting => State::Cancelling,
            _ if job.is_paused => State::Paused,
            _ if job.is_at_rest() => State::Waiting,
            _ => State::Running,
        };
        let (started, ended) = (time(job.started_at_ms), job.ended_at_ms.map(time));
        let start = format!("started, from pool {} to pool {}", job.from.pool, job.to.pool);
        let end = ended.clone().map(|at| Happening { at, event: state.name().into() });
        let is_verifying = job.phase == Phase::Verifying;
        let done = if is_verifying { job.progress.verified_keys } else { job.progress.copied_keys };
        Self {
            id: format!("move-{tenant}-{}", job.number),
            kind: Kind::Migration,
            tenant: tenant.clone(),
            db: None,
            key: None,
            key_hex: None,
            state,
            phase: job.phase.as_str().into(),
            done,
            total: Some(job.progress.keys.max(done)),
            unit: "keys".into(),
            dry_run: false,
            examples: Vec::new(),
            history: [Happening { at: started.clone(), event: start }]
                .into_iter()
                .chain(end)
                .collect(),
            started,
            ended,
            error: job.obstacle.clone(),
            gateway,
            pace: job.options.pace.percent(),
            orders: match state {
                State::Running | State::Waiting => vec![Order::Pause, Order::Cancel],
                State::Paused => vec![Order::Resume, Order::Cancel],
                _ => Vec::new(),
            },
        }
    }
}
