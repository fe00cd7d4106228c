//! What each tenant holds in server memory, and how much more it may write.
//!
//! ```text
//! worker: charge each write an upper bound ──> Account <── credit, or "full" ──┐
//!                                                 │                            │
//! accountant, one per pool: wait until the charged writes have run, measure, judge
//!   far from a limit: the last sweep's count, plus what it can have grown since
//!   near a limit:     a ledger of its keys, kept exact by the servers' change feed
//! ```
//!
//! What must stay true:
//! - A charge is forgotten only after a measurement that began once its command had run.
//! - A tenant is refused only on a measurement, never on a bound. On a bound it waits.
//! - Nobody waits for servers that cannot be measured, nor for a shard that it does not write to.
//!   So the one exception to the first rule is what a shard had been sent when it fell silent.

mod account;
mod accountant;
mod admission;
mod amount;
mod charge;
mod check;
mod desk;
mod drift;
mod large;
mod ledger;
mod margin;
mod outage;
mod pace;
mod servers;
mod service;

pub use account::{Account, Fullness};
pub use admission::{Credit, Denial, Teller};
pub use amount::Amount;
pub use charge::Charge;
pub use check::{Findings, check};
pub use margin::Cause;
pub use service::{Quotas, Workers};
