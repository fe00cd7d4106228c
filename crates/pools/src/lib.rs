//! Where a pool's servers are, and connections to them for everything but tenants' requests.
//!
//! All of this runs on a tokio runtime, away from the request path.

mod client;
mod connection;
mod discovery;
mod fleet;
mod holdings;
mod layout;
mod members;
mod pool;
mod redirect;
pub mod state;

pub use client::Client;
pub use connection::{Connection, Dialer, Error, cause_of};
pub use discovery::replicas::Replica;
pub use fleet::{Answers, Fleet, Message};
pub use holdings::{Holdings, SlotSet};
pub use layout::{Layout, Shard};
pub use members::Member;
pub use pool::{Discovered, Pool};
pub use redirect::{Chase, Hop, Redirect};

/// Below this part of a shared server's `maxmemory`, no tenant is held back.
pub const PRESSURE: f64 = 0.8;
