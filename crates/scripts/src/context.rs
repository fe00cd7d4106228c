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
        // As close to the tenant's own names as a key can be without being one.
        let [mut outside, _] = self.namespace.roots();
        outside.pop();
        outside.push(b'?');
        let budget = self.budget.as_millis().to_string();
        let latest_start = self.latest_start.unwrap_or(0).to_string();
        let mut restores = String::from(if self.restores { "restores" } else { "" });
        restores.extend((self.epoch > 1).then(|| self.epoch.to_string()));
        let fields: [&[u8]; 10] = [
            b"1",
            match self.room {
                Room::Enough => b"",
                Room::Full => b"full",
                Room::Overdrawn => b"overdrawn",
                Room::Swamped => b"swamped",
            },
            budget.as_bytes(),
            latest_start.as_bytes(),
            if self.confined { &outside } else { &[] },
            self.prefix.visible(),
            self.prefix.stored(),
            self.namespace.channels().stored(),
            restores.as_bytes(),
            self.policy.as_bytes(),
        ];
        let databases = self.databases.iter().map(|at| self.namespace.database(*at).stored());
        fields.into_iter().chain(databases).collect::<Vec<_>>().join(&b' ')
    }
}
