//! What commands do with the contents of strings and to the lengths of collections.

use super::is_among;
use crate::{Command, Keys};

/// What it takes to serve a command on a string that may be compressed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StringUse {
    /// Each key's value is so many arguments behind it. The reply may be the old value.
    Stores(usize),
    Gets,
    GetsMany,
    Measures,
    GetsRange,
    /// The server works on the bytes itself, so they must be the original ones.
    Inspects,
    /// The value of the first key goes to the second.
    Carries,
    /// Through the patterns of SORT.
    Follows,
}

impl StringUse {
    pub fn of(command: &Command) -> Option<Self> {
        Some(match command.name {
            "set" | "setnx" | "getset" | "mset" | "msetnx" | "msetex" => Self::Stores(1),
            "setex" | "psetex" => Self::Stores(2),
            "get" | "getdel" | "getex" => Self::Gets,
            "mget" => Self::GetsMany,
            "strlen" => Self::Measures,
            "getrange" | "substr" => Self::GetsRange,
            "append" | "setrange" | "setbit" | "getbit" | "bitcount" | "bitpos" | "bitfield"
            | "bitfield_ro" | "bitop" | "lcs" | "digest" | "delex" | "delifeq" | "dump"
            | "incrbyfloat" => Self::Inspects,
            "rename" | "renamenx" | "copy" => Self::Carries,
            _ if command.keys == Keys::Sort => Self::Follows,
            _ => return None,
        })
    }
}

/// Whether it adds its arguments to a collection, and so is held to `max_collection`.
pub fn adds_elements(command: &Command) -> bool {
    const ADDING: &str = "hset hmset hsetex hsetnx hincrby hincrbyfloat sadd zadd zincrby geoadd \
        lpush rpush lpushx rpushx linsert xadd";
    is_among(ADDING, command.name)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Table, known_commands};

    #[test]
    fn every_command_on_strings_has_been_reviewed() {
        // A compressed value is no number, and the server says so.
        let is_arithmetic = |name: &str| name.starts_with("incr") || name.starts_with("decr");
        for command in Table::known().commands() {
            let categories = &known_commands()[command.name].categories;
            if categories.iter().any(|name| name == "string" || name == "bitmap") {
                let is_reviewed = StringUse::of(command).is_some() || is_arithmetic(command.name);
                assert!(is_reviewed, "{}", command.name);
            }
        }
    }
}
