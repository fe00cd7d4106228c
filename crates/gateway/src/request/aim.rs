//! Where a request goes on a cluster, and what it must wait for there.
//!
//! While a slot moves, a node runs a command on one key or sends it on, and does the same to each
//! later one on that key. But it may refuse a command on several keys and run the next. So that
//! nothing overtakes such a command, what could conflict with it waits for its reply.

use cotenant_commands::{Command, Flags, Keys};
use cotenant_resp::Request;
use cotenant_tenancy::KeyLayout;
use cotenant_tenancy::slots::slot_of;

use super::Stop;
use crate::tenant::Tenant;

pub const CROSS_SLOT: &str = "CROSSSLOT Keys in request don't hash to the same slot";

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Aim {
    /// `None` outside a cluster, and for a request that any node can answer.
    pub slot: Option<u16>,
    pub reach: Reach,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Reach {
    /// At most one key.
    Read,
    #[default]
    Write,
    /// Several keys.
    ReadMany,
    WriteMany,
    /// A script or a transaction. It names the tenant's ghost, so a node refuses it whenever it
    /// could refuse anything else in that slot.
    Guarded,
}

impl Reach {
    /// `earlier` is the greatest reach among the client's requests in flight.
    #[inline]
    pub fn may_follow(self, earlier: Self) -> bool {
        match earlier {
            Self::Read | Self::Write => true,
            // If the earlier read is repeated, so are these.
            Self::ReadMany => matches!(self, Self::Read | Self::ReadMany | Self::Guarded),
            Self::WriteMany | Self::Guarded => self == Self::Guarded,
        }
    }
}

impl Aim {
    pub fn guarded(self) -> Self {
        Self { reach: Reach::Guarded, ..self }
    }

    /// For two requests that must run together.
    pub fn and(self, other: Self) -> Result<Self, Stop> {
        if self.slot.zip(other.slot).is_some_and(|(ours, theirs)| ours != theirs) {
            return Err(Stop::error(CROSS_SLOT));
        }
        Ok(Self { slot: self.slot.or(other.slot), ..self })
    }
}

impl Tenant {
    /// On a cluster, the slot of a key as the tenant names it.
    #[inline]
    pub fn slot_of(&self, key: &[u8]) -> u16 {
        match self.namespace.layout {
            KeyLayout::Pinned => self.home_slot,
            KeyLayout::Bare => slot_of(key),
            _ => slot_of(key.strip_prefix(self.namespace.channels().visible()).unwrap_or(key)),
        }
    }

    /// For a request that has no keys, but may reach some.
    pub fn aim_anywhere(&self) -> Aim {
        let is_pinned = self.namespace.layout == KeyLayout::Pinned;
        Aim { slot: is_pinned.then_some(self.home_slot), reach: Reach::Write }
    }

    #[inline]
    pub fn aim(&self, command: &Command, request: Request) -> Result<Aim, Stop> {
        if !self.is_on_cluster {
            return Ok(Aim::default());
        }
        let is_read = command.flags.has(Flags::READONLY);
        let one = if is_read { Reach::Read } else { Reach::Write };
        if command.keys == Keys::FIRST && command.action != cotenant_commands::Action::Move {
            return Ok(Aim { slot: request.get(1).map(|key| self.slot_of(key)), reach: one });
        }
        let keys = match command.name {
            "spublish" if self.namespace.is_bare() => Keys::FIRST,
            "move" => Keys::FIRST,
            _ => command.keys,
        };
        // MOVE is stored as a command on two keys.
        let (mut slot, mut count, mut is_cross) =
            (None, usize::from(command.name == "move"), false);
        keys.for_each(request, |index| {
            let own = self.slot_of(request.arg(index));
            is_cross |= slot.replace(own).is_some_and(|other| other != own);
            count += 1;
        });
        let reach = match count {
            _ if is_cross => return Err(Stop::error(CROSS_SLOT)),
            0 | 1 => one,
            _ if is_read => Reach::ReadMany,
            _ => Reach::WriteMany,
        };
        Ok(Aim { slot: slot.or(self.aim_anywhere().slot), reach })
    }
}
