//! Following a tenant's move until nothing more will happen without the operator.

use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use cotenant_insight::sources::{Observer, Unit};
use cotenant_jobs::migration::{Move, Phase, Record};
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::admin_client::{AdminClient, Refused};
use crate::analysis::progress::Progress;
use crate::output::inert;

const ASK_EVERY: Duration = Duration::from_millis(100);
/// Long enough for a gateway to restart.
const PATIENCE: Duration = Duration::from_secs(30);

pub struct Tenant<'a> {
    pub admin: &'a AdminClient,
    pub id: &'a str,
}

impl Tenant<'_> {
    pub fn record(&self) -> anyhow::Result<Record> {
        self.admin.get(&["tenants", self.id, "migration"], &[])
    }

    pub fn post<T: DeserializeOwned>(&self, path: &[&str], body: &Value) -> anyhow::Result<T> {
        let path = [&["tenants", self.id, "migration"], path].concat();
        self.admin.call("POST", &path, &[], Some(body))
    }

    /// It also waits for the purge of any copy that has no grace period left.
    pub fn follow(&self, mut record: Record) -> anyhow::Result<Record> {
        let (mut shown, mut heard_at) = (Shown::default(), Instant::now());
        let number = record.latest.as_ref().map(|job| job.number);
        while let Some(job) = &record.latest {
            ensure!(Some(job.number) <= number, "another move has begun since");
            let mut copies = record.old_copies.iter();
            let is_purging =
                job.phase.is_final() && copies.any(|it| it.purge_at_ms <= it.left_at_ms);
            if job.is_at_rest() && !is_purging {
                break;
            }
            shown.show(self.id, job);
            thread::sleep(ASK_EVERY);
            match self.record() {
                Ok(newer) if newer.latest.as_ref().map(|job| job.number) < number => {}
                Ok(newer) => (record, heard_at) = (newer, Instant::now()),
                Err(error) if !error.is::<Refused>() && heard_at.elapsed() < PATIENCE => {}
                Err(error) => {
                    let hint =
                        "the move goes on while any gateway runs: ask one with `cotenant migrate`";
                    return Err(error).context(hint);
                }
            }
        }
        Ok(record)
    }
}

#[derive(Default)]
struct Shown {
    phase: Option<Phase>,
    obstacle: Option<String>,
    bar: Progress,
}

impl Shown {
    fn show(&mut self, tenant: &str, job: &Move) {
        let is_new = self.phase.replace(job.phase) != Some(job.phase);
        let obstacle = std::mem::replace(&mut self.obstacle, job.obstacle.clone());
        if is_new || obstacle != job.obstacle {
            self.bar = Progress::default();
            let phase = if job.phase.is_final() { "purging" } else { job.phase.as_str() };
            match job.obstacle.as_ref().filter(|_| !job.phase.is_final()) {
                Some(obstacle) => eprintln!("{tenant}: {phase}: {}", inert(obstacle)),
                None => eprintln!("{tenant}: {phase}"),
            }
            if matches!(job.phase, Phase::Copying | Phase::Verifying) {
                let total = job.progress.keys.max(job.progress.copied_keys);
                self.bar.begin(tenant, Unit::Keys, Some(total));
            }
        }
        let is_copying = job.phase == Phase::Copying;
        self.bar.progress(if is_copying {
            job.progress.copied_keys
        } else {
            job.progress.verified_keys
        });
    }
}
