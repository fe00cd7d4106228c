//! The command table: where names are in requests and replies.
//!
//! ```text
//! reported.tsv (what real servers say) ─┐
//!                                       ├─> Table ─> rewriting, routing, the compatibility page
//! overlay.rs (what they cannot say) ────┘
//! ```
//!
//! A command that the table does not know is refused.

mod command;
mod cost;
pub mod glob;
mod growth;
mod keys;
mod overlay;
pub mod policy;
mod read_only;
mod redis6;
mod reported;
mod rewrite;
mod strip;
mod table;

pub use command::{Action, Command, Flags, Local, Names, Refusal, Script, Subscription};
pub use cost::{Cost, CostClass};
pub use growth::Growth;
pub use keys::Keys;
pub use redis6::unknown_subcommand;
pub use reported::{Reported, known_commands};
pub use rewrite::{ForeignName, rewrite, rewrite_command};
pub use strip::strip_names;
pub use table::{Table, Unresolved};
