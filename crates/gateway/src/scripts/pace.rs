//! When a tenant's next script may start.
//!
//! After a slow script, all of the tenant's wait. What is already on a link cannot be called back,
//! so scripts that have not yet been seen to be quick go one at a time.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use cotenant_scripts::Sha;
use parking_lot::Mutex;

use crate::client::Wait;
use crate::request::Stop;
use crate::shared::Shared;
use crate::tenant::Tenant;
use crate::worker::Worker;

const MOST_QUICK: usize = 1024;

#[derive(Default)]
pub struct Pace(Mutex<State>);

#[derive(Default)]
struct State {
    /// When the cool-down began, and how long its slow scripts ran.
    slow: Option<(Instant, Duration)>,
    slow_count: u64,
    quick: HashSet<Sha>,
    on_trial: bool,
    /// Whether the script on trial, or one beside it, was slow.
    failed_trial: bool,
    has_waiters: bool,
}

/// The right to run the one script that may be slow.
pub struct Trial {
    script: Option<Sha>,
    tenant: Arc<Tenant>,
    shared: Arc<Shared>,
}

impl Worker {
    /// Lets a script start, or makes it wait. One without a name is always on trial.
    pub(super) fn pace(
        &self,
        tenant: &Arc<Tenant>,
        script: Option<Sha>,
    ) -> Result<Option<Trial>, Stop> {
        let mut state = tenant.scripts.pace.0.lock();
        if state.is_cooling(tenant, self.now) {
            return Err(Stop::Wait(Wait::Parked));
        }
        if script.is_some_and(|script| state.quick.contains(&script)) {
            return Ok(None);
        }
        if state.on_trial {
            state.has_waiters = true;
            return Err(Stop::Wait(Wait::Parked));
        }
        (state.on_trial, state.failed_trial) = (true, false);
        Ok(Some(Trial { script, tenant: tenant.clone(), shared: self.shared.clone() }))
    }
}

impl Pace {
    pub fn slow_count(&self) -> u64 {
        self.0.lock().slow_count
    }
}

impl State {
    /// By the current setting, so that a reload can end a cool-down.
    fn is_cooling(&mut self, tenant: &Tenant, now: Instant) -> bool {
        self.slow.take_if(|(since, ran)| {
            now >= *since + *ran * tenant.settings().scripts.cooldown.into()
        });
        self.slow.is_some()
    }
}

pub fn note_slow(tenant: &Tenant, elapsed: Duration) {
    tracing::warn!(tenant = %tenant.id, ?elapsed, "a slow script pauses its tenant's scripts");
    let (mut state, now) = (tenant.scripts.pace.0.lock(), Instant::now());
    state.is_cooling(tenant, now);
    let (_, ran) = state.slow.get_or_insert((now, Duration::ZERO));
    // A script can forge a report about itself, so the time may be anything.
    *ran = ran.saturating_add(elapsed).min(Duration::from_secs(3600));
    state.slow_count += 1;
    state.failed_trial = true;
    state.quick.clear();
}

impl Trial {
    /// The script has been answered.
    pub fn finish(self) {
        let mut state = self.tenant.scripts.pace.0.lock();
        if state.quick.len() == MOST_QUICK {
            state.quick.clear();
        }
        let quick = self.script.filter(|_| !state.failed_trial);
        state.quick.extend(quick);
    }
}

impl Drop for Trial {
    fn drop(&mut self) {
        let mut state = self.tenant.scripts.pace.0.lock();
        state.on_trial = false;
        if std::mem::take(&mut state.has_waiters) {
            self.shared.tell_workers(Worker::unpark);
        }
    }
}
