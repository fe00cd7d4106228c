//! Generated files that are kept in the repository.

use std::path::Path;
use std::{env, fs};

/// Fails unless the file has this text. With `UPDATE=1` in the environment, writes it instead.
#[track_caller]
pub fn assert_generated(path: impl AsRef<Path>, text: &str) {
    let path = path.as_ref();
    if env::var_os("UPDATE").is_some() {
        return fs::write(path, text).expect("write the generated file");
    }
    let stored = fs::read_to_string(path).unwrap_or_default();
    let difference = text.lines().zip(stored.lines()).find(|(new, old)| new != old);
    assert!(
        stored == text,
        "{} is out of date at {difference:?}: run this test with UPDATE=1 and review the change",
        path.display()
    );
}
