//! Background work on a tenant's data, which is paced and can be stopped at any point: moving it
//! to another pool, purging it, and exporting and importing it.
//!
//! All of this runs on a tokio runtime, away from the request path.

pub mod advice;
mod collections;
mod compare;

mod effects;
mod error;
mod info;
pub mod job;
mod journal;
pub mod keys;
mod keyspace;
mod libraries;
pub mod migration;
mod pace;
mod purge;
mod reader;
mod scan;
pub mod transfer;
mod values;
mod versions;

pub use error::{Error, Result};
pub use info::now_ms;
pub use journal::{Change, Journal, Part};
pub use keyspace::{Databases, Keyspace, Lease, UNSWAPPED};
pub use pace::Pace;
pub use scan::Cursor;
