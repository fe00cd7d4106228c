//! Java programs, run from source.

use std::fs;
use std::path::Path;
use std::process::Command;

use cotenant_testkit::{Broker, Process, tools_dir};
use tempfile::TempDir;

use super::until;

pub struct Java {
    pub process: Process,
    dir: TempDir,
}

impl Java {
    /// `source` is relative to this package, and `arguments` are split at spaces.
    pub fn start(source: &str, arguments: &str) -> Self {
        Self::with_options("-XX:TieredStopAtLevel=1", source, arguments)
    }

    pub fn with_options(options: &str, source: &str, arguments: &str) -> Self {
        let dir = TempDir::new().unwrap();
        // Compiled apart, so that the compiler's time and memory are not the program's.
        let libs = tools_dir().join("kafka/libs/*");
        let source = Path::new(env!("CARGO_MANIFEST_DIR")).join(source);
        let mut javac = Command::new("javac");
        javac.args(["-J-XX:TieredStopAtLevel=1", "-proc:none", "-cp"]).arg(&libs);
        assert!(javac.arg("-d").arg(dir.path()).arg(&source).status().unwrap().success());
        let process = Process::spawn(
            Broker::java()
                .env("CLASSPATH", std::env::join_paths([&libs, dir.path()]).unwrap())
                .args(options.split_whitespace())
                .arg("-Dorg.slf4j.simpleLogger.defaultLogLevel=error")
                .arg(source.file_stem().unwrap())
                .args(arguments.split(' '))
                .current_dir(dir.path())
                .stdout(fs::File::create(dir.path().join("out")).unwrap()),
        );
        Self { process, dir }
    }

    /// The whole lines printed so far.
    pub fn output(&self) -> String {
        let mut text = fs::read_to_string(self.dir.path().join("out")).unwrap();
        text.truncate(text.rfind('\n').map_or(0, |last| last + 1));
        text
    }

    pub fn finish(mut self) -> String {
        until("Java exits", || self.process.has_exited());
        assert!(self.process.wait().success());
        self.output()
    }
}
