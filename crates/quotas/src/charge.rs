//! The most that a request can add to a tenant's data, as far as the request can say.

use std::hash::{DefaultHasher, Hash, Hasher};

use cotenant_commands::{Action, Command, Growth, Keys};
use cotenant_resp::{Request, parse_int};

use crate::Amount;

/// A server's bookkeeping for one member or key, generously.
const BYTES_PER_ARGUMENT: u64 = 72;
/// What a string can be, by default. A server refuses offsets beyond it.
const LONGEST_STRING: u64 = 512 << 20;
/// A token charge, by which a full tenant's next write knows to wait for a measurement.
pub(crate) const FREEING: Amount = Amount { bytes: 1, keys: 0 };

/// Of one request, or of a transaction.
#[derive(Debug, Default)]
pub struct Charge {
    /// What the request's own size accounts for.
    pub(crate) amount: Amount,
    /// It adds at least this much, unless it replaces something.
    pub(crate) least_bytes: u64,
    /// It has a command that a full tenant is refused. Scripts are not: their commands are.
    pub(crate) grows: bool,
    /// It has a command that a full server allows, and that can add to the data all the same.
    pub(crate) creeps: bool,
    /// One such can make a key.
    pub(crate) moves_member: bool,
    pub(crate) flushes: bool,
    /// Strings that it stretches, each with the length that it needs.
    pub(crate) extents: Vec<(u64, u64)>,
    /// How many times it may copy a whole key.
    pub(crate) copies: u64,
    /// Its scripts, and other commands that may add anything.
    pub(crate) unknowns: Vec<u64>,
}

impl Charge {
    pub fn add(&mut self, command: &Command, request: Request) {
        let mut grows = true;
        self.flushes |= matches!(command.action, Action::FlushDb | Action::FlushAll);
        match command.growth {
            Growth::None => return,
            Growth::Sized { extra, quarters } => {
                self.amount += sized(request, extra, quarters);
                self.least_bytes += request.bytes().len() as u64;
                return self.grows = true;
            }
            Growth::Creeps => {
                self.amount += sized(request, 0, 5);
                self.moves_member |= command.name == "smove";
                self.grows |= names_at_length(command, request);
                return self.creeps = true;
            }
            Growth::Renames if lengthens_a_name(request) => {}
            Growth::Copies if stores(command, request) => {
                let mut keys = 0;
                command.keys.for_each(request, |_| keys += 1);
                // One of them is the destination.
                self.copies += keys.max(2) - 1;
            }
            Growth::Frees | Growth::Renames | Growth::Copies => return self.amount += FREEING,
            Growth::Offset => {
                let extent = extent(command, request).min(LONGEST_STRING);
                self.extents.push((identity(request.arg(1)), extent));
                self.least_bytes += extent;
            }
            Growth::Unknown => self.unknowns.push(identity(command.name.as_bytes())),
            Growth::Script => {
                self.unknowns.push(identity(request.arg(1)));
                grows = false;
            }
        }
        self.grows |= grows;
        self.amount += Amount { keys: 1, ..sized(request, 0, 5) };
    }

    pub(crate) fn only_frees(&self) -> bool {
        !self.grows && !self.creeps && self.unknowns.is_empty()
    }
}

/// An allocator rounds sizes up by as much as a quarter, so `quarters` is at least 5.
#[inline(always)]
pub(crate) fn sized(request: Request, extra: u16, quarters: u8) -> Amount {
    let (length, arguments) = (request.bytes().len() as u64, request.len() as u64);
    let bytes = length * u64::from(quarters) / 4 + arguments * BYTES_PER_ARGUMENT;
    Amount { bytes: bytes + u64::from(extra), keys: arguments / 2 }
}

/// A full server allows renaming, but names could hold any amount of data.
fn lengthens_a_name(request: Request) -> bool {
    request.arg(2).len() > request.arg(1).len() + 128
}

/// Servers do not report a new consumer as a change, so only the next sweep finds its name.
fn names_at_length(command: &Command, request: Request) -> bool {
    command.name.starts_with('x') && request.args_from(1).any(|it| it.len() > 256)
}

/// SORT and GEORADIUS only read, unless they are told to store.
fn stores(command: &Command, request: Request) -> bool {
    let is_store = |arg: &[u8]| arg.get(..5).is_some_and(|it| it.eq_ignore_ascii_case(b"store"));
    !matches!(command.keys, Keys::Sort | Keys::GeoRadius { .. })
        || request.args_from(2).any(is_store)
}

/// In bytes.
fn extent(command: &Command, request: Request) -> u64 {
    let number = |digits: &[u8]| parse_int(digits).map_or(0, |number| number.max(0) as u64);
    match command.name {
        "setbit" => number(request.arg(2)) / 8,
        "setrange" => number(request.arg(2)) + request.arg(3).len() as u64,
        // BITFIELD: an offset follows a type such as `u8`, and `#` counts in fields of that type.
        _ => (3..request.len())
            .filter(|at| matches!(request.arg(at - 1).first(), Some(b'i' | b'u' | b'I' | b'U')))
            .map(|at| match request.arg(at) {
                [b'#', index @ ..] => {
                    number(index).saturating_mul(number(&request.arg(at - 1)[1..]))
                }
                offset => number(offset),
            })
            .fold(0, |most, bits| most.max(bits / 8)),
    }
}

fn identity(name: &[u8]) -> u64 {
    let mut hasher = DefaultHasher::new();
    name.hash(&mut hasher);
    hasher.finish()
}

#[cfg(test)]
mod tests {
    use cotenant_commands::Table;
    use cotenant_resp::RequestBuf;

    use super::*;

    fn charge(line: &str) -> Charge {
        let (request, mut charge) =
            (RequestBuf::new(&Vec::from_iter(line.split(' '))), Charge::default());
        charge.add(Table::known().resolve(request.request()).unwrap(), request.request());
        charge
    }

    #[test]
    fn offsets_say_how_long_a_string_becomes() {
        for (line, extent) in [
            ("SETBIT k 400000000 1", 50_000_000),
            ("SETRANGE k 1000 abc", 1003),
            ("BITFIELD k GET u8 0 OVERFLOW SAT INCRBY i64 #1000 1 SET u1 80 1", 8000),
            ("SETBIT k -1 1", 0),
            ("SETRANGE k 9223372036854775807 a", LONGEST_STRING),
            ("BITFIELD k SET i64 #9223372036854775807 1", LONGEST_STRING),
        ] {
            assert_eq!(charge(line).extents[0].1, extent, "{line}");
        }
    }

    #[test]
    fn only_what_can_grow_is_refused() {
        let long_name = format!("RENAME a {}", "b".repeat(200));
        for line in ["SET k v", "COPY a b", "SORT a STORE b", "RESTORE k 0 x", &long_name] {
            assert!(charge(line).grows, "{line}");
        }
        for line in ["GET k", "DEL k", "SORT a", "RENAME a b", "EVAL x 0", "SUBSCRIBE a"] {
            assert!(!charge(line).grows, "{line}");
        }
    }
}
