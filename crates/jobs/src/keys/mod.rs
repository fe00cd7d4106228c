//! Repairs of single keys: splitting and merging one, trimming one, and erasing some.

mod erase;
mod purge;
pub mod split;
mod trim;
mod wire;

pub use purge::{Purge, Scope};
use trim::Trim;
pub use trim::{Oldest, Rule};
pub(crate) use wire::Wire;
