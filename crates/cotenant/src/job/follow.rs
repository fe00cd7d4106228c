//! Showing a job's progress. The gateways do the work, so this can be interrupted at any time.

use std::process::ExitCode;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::Context;
use cotenant_insight::sources::{Observer, Unit};
use cotenant_jobs::job::{State, Status};

use crate::admin_client::{AdminClient, Refused};
use crate::analysis::progress::Progress;
use crate::output::inert;

const ASK_EVERY: Duration = Duration::from_millis(100);
/// Long enough for a gateway to restart.
const PATIENCE: Duration = Duration::from_secs(30);

/// Returns once it has ended, or has been paused.
pub fn follow(admin: &AdminClient, mut job: Status) -> anyhow::Result<Status> {
    let (mut shown, mut bar, mut heard_at) = (String::new(), Progress::default(), Instant::now());
    while job.state.has_work() {
        let undoing = if job.state == State::Cancelling { "undoing it: " } else { "" };
        let obstacle = job.error.as_ref().map_or(String::new(), |error| format!(": {error}"));
        let line = format!("job {}: {undoing}{}{obstacle}", job.id, job.phase);
        if line != shown {
            bar = Progress::default();
            eprintln!("{}", inert(&line));
            if job.total.is_some() || job.done > 0 {
                bar.begin(&job.unit, Unit::Keys, job.total);
            }
            shown = line;
        }
        bar.progress(job.done);
        thread::sleep(ASK_EVERY);
        match admin.get(&["jobs", &job.id], &[]) {
            Ok(now) => (job, heard_at) = (now, Instant::now()),
            // A gateway that has just restarted may not have read the state yet.
            Err(error) if heard_at.elapsed() < PATIENCE && !is_denied(&error) => {}
            Err(error) => return Err(error).context("the job goes on while any gateway runs"),
        }
    }
    Ok(job)
}

fn is_denied(error: &anyhow::Error) -> bool {
    error.downcast_ref::<Refused>().is_some_and(|refused| matches!(refused.status, 401 | 403))
}

/// Says why, unless the job has ended as it should.
pub fn verdict(job: &Status, wanted: State) -> ExitCode {
    match (job.state, &job.error) {
        (state, _) if state == wanted => return ExitCode::SUCCESS,
        (State::Failed, Some(why)) => eprintln!("The job has failed: {}", inert(why)),
        (State::Paused, _) => eprintln!("It is paused. `cotenant job resume {}` goes on.", job.id),
        (state, _) => eprintln!("The job is {}.", state.name()),
    }
    ExitCode::FAILURE
}
