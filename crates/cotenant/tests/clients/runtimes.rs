//! The runtimes of other languages, with the packages that `scripts/install-clients` installs.

use std::path::{Path, PathBuf};
use std::process::Command;

use cotenant_testkit::tools_dir;

/// `path` is relative to this package.
pub fn source(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

pub fn installed(path: &str) -> PathBuf {
    let path = tools_dir().join("clients").join(path);
    assert!(path.exists(), "{} is missing: run scripts/install-clients", path.display());
    path
}

pub fn python(script: &Path) -> Command {
    let mut python = Command::new(installed("python/bin/python"));
    python.arg("-B").arg(script);
    python
}

pub fn node(script: &Path) -> Command {
    let mut node = Command::new("node");
    node.env("NODE_PATH", installed("node/node_modules")).arg(script);
    node
}
