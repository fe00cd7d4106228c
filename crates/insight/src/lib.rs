//! Reports, findings and forecasts, from snapshots or live servers.
//!
//! ```text
//! snapshots ─┐                        ┌─► diff, gate, forecast
//!            ├─► Scanner ─► Report ───┤
//! live keys ─┘                        └─► doctor ◄─ facts from live servers
//! ```
//!
//! Only `sources`, `live` and the doctor's `collect` and `host` do I/O, and they block.

pub mod diff;
pub mod doctor;
mod error;
mod finding;
pub mod forecast;
pub mod gate;
pub mod live;
pub mod report;
pub mod scan;
pub mod sources;
pub mod text;

pub use error::Error;
pub use finding::{Check, Finding, Severity};
pub use report::Report;
