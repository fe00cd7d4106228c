//! One tenant's data as an RDB file that a plain Redis loads, and back.

mod export;
mod import;
mod split_keys;

pub use export::{Exported, export};
pub use import::{Existing, Import};

use serde::Serialize;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Totals {
    pub keys: u64,
    /// In a server's memory.
    pub bytes: u64,
    pub libraries: u64,
}
