//! Repairs of single keys: splitting and merging one, trimming one, and erasing some.

mod erase;
pub mod split;
mod trim;
mod wire;

pub use trim::{Oldest, Rule, Trim};
