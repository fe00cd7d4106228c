//! Usage by the hour: keeping it, merging it across gateways, and pricing it.
//!
//! ```text
//! readings ─> Recorder ─> Sheet ─> Archive ─┬─> the gateway's folder ─┬─> merge ─> Bill
//!                                           └─> the state pool ───────┘
//! ```
//!
//! Each run of a gateway keeps a sheet of its own for each hour, with totals, never increments. So
//! writing a sheet again, after a crash or a lost reply, cannot count anything twice.

mod archive;
mod bill;
mod folder;
mod merge;
mod payer;
mod period;
mod pool;
mod recorder;
mod sheet;

pub use archive::Archive;
pub use bill::{Bill, Line, Query, Report, TooManyLines};
pub use payer::Payer;
pub use period::{Grain, Hour, InvalidTime, Period, unix_seconds};
pub use recorder::{Reading, Recorder, Traffic};
pub use sheet::Sheet;
