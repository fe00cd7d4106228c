//! How a command can change the memory that its tenant's data takes.

use crate::{Flags, Keys};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Growth {
    /// It writes no key.
    None,
    /// A full server allows it: it deletes, or changes little.
    Frees,
    /// A full server allows it, though it can add a key, a consumer or an attribute with each call.
    Creeps,
    /// By so many quarters of the request's size, and `extra` bytes.
    Sized { extra: u16, quarters: u8 },
    /// By what a new name is longer than the old.
    Renames,
    /// As far as an offset in the request says.
    Offset,
    /// By as much as the keys that it reads hold.
    Copies,
    /// By any amount.
    Unknown,
    /// The same, unless the runtime stops it.
    Script,
}

impl Growth {
    pub(crate) fn of(name: &str, flags: Flags, keys: Keys) -> Self {
        match name {
            "eval" | "evalsha" | "fcall" => Self::Script,
            "rename" | "renamenx" => Self::Renames,
            "smove" | "xreadgroup" | "xclaim" | "xautoclaim" | "vsetattr" => Self::Creeps,
            _ if !flags.has(Flags::WRITE) => Self::None,
            _ if !flags.has(Flags::DENYOOM) || keys == Keys::None => Self::Frees,
            "setbit" | "setrange" | "bitfield" => Self::Offset,
            "copy" | "bitop" | "sort" | "georadius" | "georadiusbymember" => Self::Copies,
            "restore" | "vadd" | "arset" | "armset" | "arinsert" | "arring" => Self::Unknown,
            _ if flags.has(Flags::MODULE) => Self::Unknown,
            _ if name.ends_with("store") => Self::Copies,
            // A string that is appended to keeps as much again in reserve.
            "append" => Self::Sized { extra: 0, quarters: 10 },
            // A stream's node is allocated whole, and a HyperLogLog turns dense at one stroke.
            "xadd" | "xgroup|create" => Self::Sized { extra: 5 << 10, quarters: 5 },
            "pfadd" | "pfmerge" => Self::Sized { extra: 14 << 10, quarters: 5 },
            _ => Self::Sized { extra: 0, quarters: 5 },
        }
    }

    /// Whether a full server refuses it, whatever its arguments.
    pub fn is_refused_when_full(self) -> bool {
        matches!(self, Self::Sized { .. } | Self::Offset | Self::Copies | Self::Unknown)
    }
}
