//! What the tests, the demo and the benchmark share.

mod command;
mod endpoint;
mod java;
mod kafka;
mod load;

pub use command::{Cotenant, Running};
pub use endpoint::{Answer, Endpoint};
pub use java::Java;
pub use kafka::Kafka;
pub use load::{Load, Received, tenant_of};

use std::time::{Duration, Instant};

/// Polls `condition` at a pace that leaves the processors to the processes under test.
#[track_caller]
pub fn until(what: &str, mut condition: impl FnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(240);
    while !condition() {
        assert!(Instant::now() < deadline, "timed out waiting until {what}");
        std::thread::sleep(Duration::from_millis(50));
    }
}

/// `prefix0`, `prefix1` and so on.
pub fn names(prefix: &str, count: usize) -> Vec<String> {
    (0..count).map(|n| format!("{prefix}{n}")).collect()
}

/// A configuration file in a folder of its own.
pub struct ConfigFile {
    pub path: std::path::PathBuf,
    pub dir: tempfile::TempDir,
}

impl ConfigFile {
    pub fn new(text: &str) -> Self {
        let dir = tempfile::TempDir::new().unwrap();
        let file = Self { path: dir.path().join("cotenant.toml"), dir };
        file.write(text);
        file
    }

    pub fn write(&self, text: &str) {
        std::fs::write(&self.path, text).unwrap();
    }
}
