//! `cotenant key` and `cotenant job`, as a user runs them.

mod differential;
mod jobs;
mod limits;
mod lists;
mod moves;
mod pairs;
mod purge;
mod rig;
mod split_keys;
#[path = "../moving/tripwire.rs"]
mod tripwire;

use std::process::{Command, Stdio};

use cotenant_testkit::Client;
use serde_json::Value;

struct Outcome {
    status: i32,
    rows: Vec<Value>,
    stderr: String,
}

fn command(line: &str) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_cotenant"));
    command.args(line.split(' ')).args(["--format", "jsonl"]).stdin(Stdio::null());
    command
}

/// Runs `cotenant key` with these words.
fn key(line: &str) -> Outcome {
    Outcome::of(&mut command(&format!("key {line}")))
}

/// Runs the template for each number from 1 on, in place of `#`.
fn fill(client: &mut Client, template: &str, count: usize) -> Vec<cotenant_testkit::Value> {
    let line = |n: usize| {
        Vec::from_iter(template.replace('#', &n.to_string()).split(' ').map(String::from))
    };
    client.pipeline((1..=count).map(line))
}

impl Outcome {
    fn of(command: &mut Command) -> Self {
        let output = command.output().unwrap();
        let rows = output.stdout.split(|byte| *byte == b'\n').flat_map(serde_json::from_slice);
        Self {
            status: output.status.code().unwrap(),
            rows: rows.collect(),
            stderr: String::from_utf8(output.stderr).unwrap(),
        }
    }

    /// The first row.
    #[track_caller]
    fn ok(self) -> Value {
        assert_eq!(self.status, 0, "{}", self.stderr);
        self.rows.into_iter().next().unwrap_or_default()
    }

    #[track_caller]
    fn fails_with(self, text: &str) {
        assert!(self.status != 0 && self.stderr.contains(text), "{}: {}", self.status, self.stderr);
    }
}
