//! What gateways keep in the state pool.

mod keys;

pub use keys::{key, slot};
