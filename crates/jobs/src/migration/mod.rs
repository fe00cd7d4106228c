//! Moving a tenant while it is in use.
//!
//! ```text
//! check ─> clear ─> copy ─> verify ─> (mirror) ─> (wait) ─> hold, last round, switch ─> purge
//!                     └────────┴─ rounds of catching up ─┘
//! ```
//!
//! What must stay true at the switch: every key has been verified, and since before that began
//! every change to the source has been seen and neither side has restarted. If that is in any
//! doubt, the copy is verified again. Nothing else needs to survive a crash.

mod big;
mod bypass;
mod clients;
mod continuity;
mod control;
mod cutover;
mod feed;
mod host;
mod mover;
mod old_copies;
mod passes;
mod place;
mod preflight;
mod record;
mod request;
mod rounds;
mod run;
mod script_log;
mod waiting;
mod watch;

pub(crate) use continuity::Side;
pub use control::{Order, order, start};
pub use cotenant_pools::state::Place;
pub use host::{Gateways, Registry};
pub use place::Servers;
pub use preflight::{Finding, Preflight, preflight};
pub use record::{Move, OldCopy, Options, Phase, Progress, Record};
pub use request::{Request, Whereabouts};
pub use run::run;
