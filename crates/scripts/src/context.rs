//! What a wrapped script is told about its tenant, as its last argument.
//!
//! Stored libraries read this, so it is a stored format. Its fields are separated by spaces:
//! `1 <room> <budget in ms> <latest start> <outside key> <visible> <stored> <channels> <restores>
//! <policy>`, then the prefix of each database. If the tenant has split keys, a last word has the
//! SHA-1 of each one's stored name, between commas. If it has moved, `<restores>` is followed by
//! its placement's epoch, with no space.

use std::time::Duration;

use cotenant_tenancy::{Namespace, Prefix};

/// Whether a script may add to its tenant's data.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Room {
    Enough,
    /// Not with its first write, as on a full server.
    Full,
    /// Not at all. So that it does not stop halfway, one that could is refused any write.
    Overdrawn,
    /// The same, also for commands that add little with each call.
    Swamped,
}

pub struct Context<'a> {
    pub namespace: &'a Namespace,
    /// Of the selected database.
    pub prefix: &'a Prefix,
    /// The physical number of each logical database.
    pub databases: &'a [u8],
    pub budget: Duration,
    /// By the server's clock, in Unix milliseconds. Calls that were pipelined behind an endless
    /// one then fail at once, instead of each using up a budget.
    pub latest_start: Option<u64>,
    /// Refuse to run unless the backend user is barred from other tenants' keys.
    pub confined: bool,
    /// The server checks the payloads of RESTORE deeply.
    pub restores: bool,
    /// From `ScriptPolicy::word`.
    pub policy: &'a str,
    pub room: Room,
    /// Of the tenant's placement. From 2 on, a script's cursors carry it.
    pub epoch: u64,
}

impl Context<'_> {
    pub fn encode(&self) -> Vec<u8> {
        let (namespace, mut number) = (self.namespace, itoa::Buffer::new());
        let mut out = Vec::with_capacity(64 + 24 * self.prefix.stored().len());
        out.push(b'1');
        let mut field = |parts: &[&[u8]]| {
            out.push(b' ');
            parts.iter().for_each(|part| out.extend_from_slice(part));
        };
        field(&[match self.room {
            Room::Enough => b"",
            Room::Full => b"full",
            Room::Overdrawn => b"overdrawn",
            Room::Swamped => b"swamped",
        }]);
        field(&[number.format(self.budget.as_millis()).as_bytes()]);
        field(&[number.format(self.latest_start.unwrap_or(0)).as_bytes()]);
        // As close to the tenant's own names as a key can be without being one.
        let outside = [namespace.stem(), b"?"];
        field(if self.confined { &outside } else { &[] });
        field(&[self.prefix.visible()]);
        field(&[self.prefix.stored()]);
        field(&[namespace.channels().stored()]);
        let epoch = if self.epoch > 1 { number.format(self.epoch) } else { "" };
        field(&[if self.restores { b"restores" } else { b"" }, epoch.as_bytes()]);
        field(&[self.policy.as_bytes()]);
        self.databases.iter().for_each(|at| field(&[namespace.database(*at).stored()]));
        out
    }
}
