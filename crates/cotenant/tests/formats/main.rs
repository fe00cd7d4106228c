//! Opens what a release has stored, from the files in `release-1`, and refuses later versions of it.
//!
//! Those files never change once they are released. With `WRITE_FORMATS=<folder>`, the test
//! `the_fixtures_can_be_written` keeps what it writes there, to be added for a new format.

mod files;
mod monitor;
mod pool;
mod site;
mod writing;

use std::path::{Path, PathBuf};

fn fixture(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/formats/release-1").join(name)
}

/// The value of the compressed strings.
fn long_text() -> String {
    "text ".repeat(400)
}
