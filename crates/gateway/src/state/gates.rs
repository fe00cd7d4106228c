//! Why a tenant's requests must wait, or leave the fast path. One load tells that none applies.

use std::sync::atomic::AtomicU16;
use std::sync::atomic::Ordering::{Acquire, SeqCst};

use cotenant_commands::{Action, Command, Local};
use cotenant_resp::Request;

use crate::client::ClientId;
use crate::request::Stop;
use crate::tenant::Tenant;
use crate::worker::Worker;

#[derive(Clone, Copy)]
pub enum Gate {
    /// One of its commands must run alone, such as FLUSHDB. See `request::hold`.
    Command = 1,
    /// A flush has begun and not ended.
    Flushing = 1 << 1,
    /// Its data is being looked for.
    Unplaced = 1 << 2,
    /// It has just moved, and its own settings are being read from the new pool.
    Arriving = 1 << 3,
    /// A move is cutting over.
    Moving = 1 << 4,
    /// It is somewhere else now, and this object serves nobody.
    Replaced = 1 << 5,
    /// Its requests get errors instead of waiting.
    Refused = 1 << 6,
    /// So they do while an outage keeps a cutover or a flush from ending.
    Stuck = 1 << 7,
    Journal = 1 << 8,
    Mirror = 1 << 9,
}

pub struct Gates(AtomicU16);

impl Gates {
    const HOLDS: u16 = Gate::Refused as u16 - 1;
    const REFUSALS: u16 = Gate::Refused as u16 | Gate::Stuck as u16;

    pub fn unplaced() -> Self {
        Self(AtomicU16::new(Gate::Unplaced as u16))
    }

    #[inline]
    pub fn are_open(&self) -> bool {
        self.0.load(Acquire) == 0
    }

    #[inline]
    pub fn is_held(&self) -> bool {
        let closed = self.0.load(Acquire);
        closed & Self::HOLDS != 0 && closed & Self::REFUSALS == 0
    }

    fn is_refused(&self) -> bool {
        self.0.load(Acquire) & Self::REFUSALS != 0
    }

    #[inline]
    pub fn has(&self, gate: Gate) -> bool {
        self.0.load(Acquire) & gate as u16 != 0
    }

    /// Returns whether that is a change.
    pub fn set(&self, gate: Gate, is_closed: bool) -> bool {
        let bit = gate as u16;
        let before =
            if is_closed { self.0.fetch_or(bit, SeqCst) } else { self.0.fetch_and(!bit, SeqCst) };
        (before & bit != 0) != is_closed
    }
}

impl Worker {
    /// For each request of a tenant that has a closed gate, but is not held.
    pub fn pass_gates(
        &mut self,
        id: ClientId,
        tenant: &Tenant,
        command: Command,
        request: Request,
    ) -> Result<(), Stop> {
        let is_about_connection = matches!(
            command.action,
            Action::Local(Local::Auth | Local::Hello | Local::Quit | Local::Reset)
        );
        if tenant.gates.is_refused() && !is_about_connection {
            return Err(Stop::error(
                "ERR backend unavailable: the command was not sent; the gateway's log says why",
            ));
        }
        if tenant.gates.has(Gate::Journal) {
            self.note_request(id, tenant, command, request);
        }
        if tenant.gates.has(Gate::Mirror) {
            tenant.mirror(self.clients[id].session.database, command, request);
        }
        Ok(())
    }
}
