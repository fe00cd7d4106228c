//! `cotenant key`, as a user runs it.

mod purge;

use std::process::{Command, Stdio};

use serde_json::Value;

struct Outcome {
    status: i32,
    /// The first row.
    row: Value,
    stderr: String,
}

fn command(line: &str) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_cotenant"));
    command.arg("key").args(line.split(' ')).args(["--format", "jsonl"]).stdin(Stdio::null());
    command
}

/// Runs `cotenant key` with these words.
fn key(line: &str) -> Outcome {
    let output = command(line).output().unwrap();
    let row = output.stdout.split(|byte| *byte == b'\n').next().unwrap();
    Outcome {
        status: output.status.code().unwrap(),
        row: serde_json::from_slice(row).unwrap_or_default(),
        stderr: String::from_utf8(output.stderr).unwrap(),
    }
}

impl Outcome {
    #[track_caller]
    fn ok(self) -> Value {
        assert_eq!(self.status, 0, "{}", self.stderr);
        self.row
    }

    #[track_caller]
    fn fails_with(self, text: &str) {
        assert!(self.status != 0 && self.stderr.contains(text), "{}: {}", self.status, self.stderr);
    }
}
