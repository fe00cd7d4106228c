//! Moving a tenant while it is in use.

mod host;
mod place;
mod record;

pub use host::{Gateways, Registry};
pub use place::Place;
pub use record::{Move, OldCopy, Options, Order, Phase, Progress, Record};
