//! Background work on a tenant's data, which is paced and can be stopped at any point: moving it
//! to another pool, purging it, and exporting and importing it.
//!
//! All of this runs on a tokio runtime, away from the request path.

#![allow(dead_code)]

mod effects;
mod error;
mod info;
mod journal;
mod keyspace;
mod libraries;
pub mod migration;
mod pace;
mod purge;
mod scan;

pub use error::{Error, Result};
pub use journal::{Change, Journal, Part};
pub use keyspace::{Databases, Keyspace, Lease, UNSWAPPED};
pub use pace::Pace;
pub use scan::Cursor;
