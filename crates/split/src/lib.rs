//! One hash, set, sorted set or list, kept in many buckets and used under its one name.
//!
//! The name holds a *stub*, which has the key's TTL and is what SCAN and EXISTS see. Beside it is
//! the *manifest*, which says where the buckets are. Three rules let any number of gateways share
//! the key with no word between them:
//!
//! - **Leases.** A reading of the manifest is good for [`LEASE`]. Whoever deletes the key *closes*
//!   the manifest first, and waits that long. See `manifest`.
//! - **Sentinels.** Each bucket has one member of our own, so a lost bucket is not an empty one.
//! - **Doors.** A bucket that is being copied or counted is moved aside, and admits only requests
//!   that know the manifest's current version. See `buckets`.
//!
//! There are no sockets here: commands go to a [`Backend`].

mod alone;
mod backend;
mod blocking;
mod buckets;
mod call;
mod execute;
mod flaws;
mod generic;
mod geo;
mod list;
mod manifest;
mod names;
mod point;
mod probes;
mod random;
mod replicas;
mod sort;
mod sorted;
mod tending;
mod transfer;
mod volley;
mod whole;

pub use backend::{Backend, Batch, Error, Result};
pub use call::{Call, Treatment, is_own_cursor, is_turn_in_place, treatment};
pub use list::Listed;
pub use manifest::{Kind, LEASE, STUB_FIELD, Session, Split};
pub use names::parts_prefix;
pub use probes::{Findings, Probes};
pub use transfer::{Goal, Member, Phase, Progress, Shape, Standing, Transfer, Walk};
pub use volley::{Landing, Outcome, Shot, Volley};

type Bytes = Vec<u8>;

fn digits(number: impl ToString) -> Bytes {
    number.to_string().into_bytes()
}

fn encoded(write: impl FnOnce(&mut Bytes)) -> Bytes {
    let mut out = Vec::new();
    write(&mut out);
    out
}
