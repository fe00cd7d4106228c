//! Frameworks on their default settings, as two tenants at once.
//!
//! All but socket.io then have transactions or scripts across slots, so they do not run as spread tenants.

use std::panic;
use std::path::Path;
use std::process::Command;

use cotenant_testkit::tools_dir;
use tempfile::TempDir;

use crate::pair::run_in_step;
use crate::shared;
use crate::tenants::{Backing, Tenants};

fn passes(backings: &[Backing], file: &str) {
    let installed = tools_dir().join("workloads");
    let python = installed.join("python/bin/python");
    let runtime = if file.ends_with(".py") { &python } else { Path::new("node") };
    for backing in backings {
        let (tenants, meeting_place) = (Tenants::sharing(*backing), TempDir::new().unwrap());
        let copies = tenants.copies(|| {
            let mut copy = Command::new(runtime);
            copy.arg(shared("workloads").join(file))
                .env("MEET_DIR", meeting_place.path())
                .env("NODE_PATH", installed.join("node/node_modules"))
                .env("PYTHONDONTWRITEBYTECODE", "1");
            copy
        });
        for printed in run_in_step(copies) {
            println!("{file} on {backing:?}: {}", printed.last().unwrap());
        }
    }
}

#[test]
fn celery() {
    passes(&Backing::WHOLE, "app_celery.py");
}

#[test]
fn rq() {
    // RQ has a race at shutdown, seen on a bare server too, after which its worker takes a minute
    // to exit. A run that fails in that step alone is repeated; one run must still pass whole.
    for _ in 0..2 {
        let Err(failure) = panic::catch_unwind(|| passes(&Backing::WHOLE, "app_rq.py")) else {
            return;
        };
        let mut lines = failure.downcast_ref::<String>().into_iter().flat_map(|text| text.lines());
        let only_shutdown = |line: &str| {
            let words: Vec<_> = line.split_whitespace().collect();
            matches!(words[..], ["\"FAILED", _, "shutdown-command\","])
        };
        if !lines.any(only_shutdown) {
            panic::resume_unwind(failure);
        }
        println!("app_rq.py: the worker was slow to shut down, so the run is repeated");
    }
    passes(&Backing::WHOLE, "app_rq.py");
}

#[test]
fn django() {
    passes(&Backing::WHOLE, "app_django.py");
}

#[test]
fn bullmq() {
    passes(&Backing::WHOLE, "app_bullmq.js");
}

#[test]
fn socket_io() {
    passes(&Backing::all(), "app_socketio.js");
}
