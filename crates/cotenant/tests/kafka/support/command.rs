//! The binary under test.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus, Stdio};

use cotenant_testkit::Process;
use serde_json::Value;
use tempfile::TempDir;

use super::until;

#[derive(Clone)]
pub struct Cotenant(Vec<PathBuf>);

/// Prints its log if a test fails.
pub struct Running {
    pub process: Process,
    dir: TempDir,
}

impl Cotenant {
    pub fn new(command: &str) -> Self {
        Self(vec!["kafka".into()]).args(command)
    }

    /// Split at spaces.
    pub fn args(mut self, arguments: &str) -> Self {
        self.0.extend(arguments.split_whitespace().map(PathBuf::from));
        self
    }

    pub fn arg(mut self, argument: impl AsRef<OsStr>) -> Self {
        self.0.push(argument.as_ref().into());
        self
    }

    pub fn config(self, path: &Path) -> Self {
        self.arg("--config").arg(path)
    }

    pub fn command(&self) -> Command {
        // Cargo tells tests and benchmarks, but not examples.
        let program = option_env!("CARGO_BIN_EXE_cotenant").map(Into::into);
        let program = program.or_else(|| std::env::var_os("COTENANT")).expect("set COTENANT");
        let mut command = Command::new(program);
        command.args(&self.0).stdin(Stdio::null());
        command
    }

    pub fn start(&self) -> Running {
        let dir = TempDir::new().unwrap();
        let file = |name| File::create(dir.path().join(name)).unwrap();
        Running {
            process: Process::spawn(self.command().stdout(file("out")).stderr(file("log"))),
            dir,
        }
    }

    /// Runs to a successful end, and returns the output.
    #[track_caller]
    pub fn run(&self) -> String {
        let mut running = self.start();
        assert!(running.wait().success());
        running.output()
    }

    #[track_caller]
    pub fn run_until_idle(&self) -> String {
        let mut all = self.clone();
        all.0.insert(2, "--until-idle".into());
        all.run()
    }

    #[track_caller]
    pub fn rows(&self) -> Vec<Value> {
        serde_json::from_str(&self.clone().args("--format json").run()).unwrap()
    }

    /// Runs to an error that names `cause`, and returns the log.
    #[track_caller]
    pub fn fails_with(&self, cause: &str) -> String {
        let mut running = self.start();
        assert_eq!(running.wait().code(), Some(2));
        assert!(running.log().contains(cause), "no {cause:?}");
        running.log()
    }
}

impl Running {
    pub fn log(&self) -> String {
        fs::read_to_string(self.dir.path().join("log")).unwrap()
    }

    pub fn output(&self) -> String {
        fs::read_to_string(self.dir.path().join("out")).unwrap()
    }

    /// As [`until`], but gives up if the process exits.
    #[track_caller]
    pub fn until(&mut self, what: &str, mut condition: impl FnMut() -> bool) {
        until(what, || self.process.has_exited() || condition());
        assert!(!self.process.has_exited(), "it exited before {what}");
    }

    #[track_caller]
    pub fn until_logged(&mut self, text: &str) {
        let path = self.dir.path().join("log");
        self.until(text, || fs::read_to_string(&path).unwrap().contains(text));
    }

    #[track_caller]
    pub fn wait(&mut self) -> ExitStatus {
        until("cotenant exits", || self.process.has_exited());
        self.process.wait()
    }

    /// Sends SIGTERM, and expects a clean exit.
    #[track_caller]
    pub fn stop(mut self) {
        // By then it handles signals.
        self.until_logged("reading ");
        self.process.terminate();
        assert!(self.wait().success());
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let log = self.log();
            let lines: Vec<_> = log.lines().collect();
            eprintln!(
                "--- log of cotenant\n{}",
                lines[lines.len().saturating_sub(30)..].join("\n")
            );
        }
    }
}
