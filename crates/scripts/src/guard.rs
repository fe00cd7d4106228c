//! One command as a script that checks its keys first, so that nothing can come in between.
//!
//! Tenants' scripts make the same checks, from the same files in lua/.

use std::sync::LazyLock;

use cotenant_commands::{Command, Flags, Table};
use cotenant_resp::{Encode, Protocol, Request};

use crate::Rejected;
use crate::instrument::Needs;
use crate::runtime::{COMPRESSED, GROWTH, MEND, Part, Runtime};

/// Lua's stack takes 8,000.
const MOST_ARGUMENTS: usize = 7000;
const EXACT_BITS: i64 = 53;

static FOR_GROWTH: LazyLock<String> = LazyLock::new(|| text(&GROWTH));
static FOR_COMPRESSED: LazyLock<String> = LazyLock::new(|| text(&COMPRESSED));
static FOR_FLAWS: LazyLock<String> = LazyLock::new(|| text(&MEND));

fn text(check: &Part) -> String {
    Runtime::new(&Table::new([]), &Needs::default()).for_guard(check)
}

#[derive(Clone, Copy)]
pub enum Guard {
    /// The command must leave its collection with no more elements than this.
    Growth(usize),
    /// No value that the command looks at may be compressed.
    Compressed,
    /// The command must stay clear of the flaws of Valkey 9.
    Flaws,
}

impl Guard {
    /// Appends an EVAL for a command in its stored form, or nothing if it fails.
    pub fn wrap(
        self,
        command: &Command,
        stored: Request,
        protocol: Protocol,
        out: &mut Vec<u8>,
    ) -> Result<(), Rejected> {
        let (script, limit, setting) = match self {
            Self::Growth(most) => (&*FOR_GROWTH, most, "max_collection"),
            Self::Compressed => (&*FOR_COMPRESSED, 0, "compress"),
            Self::Flaws => (&*FOR_FLAWS, 0, "Valkey 9"),
        };
        let refuse =
            |what: String| Err(Rejected::new(&[format!("with {setting}, {what}").as_bytes()]));
        if stored.len() > MOST_ARGUMENTS {
            return refuse(format!("'{}' takes at most {MOST_ARGUMENTS} arguments", command.name));
        }
        if command.name.starts_with("bitfield") && stored.args_from(2).any(is_too_wide) {
            return refuse(format!("a bit field has at most {EXACT_BITS} bits"));
        }
        // In RESP3, Lua would end an array at a null. These are the replies that need it.
        let is_typed = matches!(command.name, "zadd" | "zincrby" | "lcs" | "hrandfield");
        let version = if is_typed { protocol.version() } else { 2 };
        let mut keys = Vec::new();
        command.keys.for_each(stored, |at| keys.push(stored.arg(at)));
        out.array(5 + keys.len() + stored.len());
        // EVAL waits while writes are paused. The other guards also run on Redis 6.2.
        let is_read = matches!(self, Self::Flaws) && command.flags.has(Flags::READONLY);
        let eval = if is_read { "EVAL_RO" } else { "EVAL" };
        [eval, script, &keys.len().to_string()].iter().for_each(|word| out.bulk(word));
        keys.iter().for_each(|key| out.bulk(key));
        [&version.to_string(), &limit.to_string(), command.name].iter().for_each(|it| out.bulk(it));
        stored.args_from(1).for_each(|argument| out.bulk(argument));
        Ok(())
    }

    /// Writes what the command itself would have replied.
    pub fn restore(command: &Command, reply: &[u8], out: &mut Vec<u8>) {
        match reply.strip_prefix(b"+").filter(|_| command.name == "hincrby") {
            Some(digits) => [b":", digits].iter().for_each(|part| out.raw(part)),
            None => out.raw(reply),
        }
    }
}

fn is_too_wide(argument: &[u8]) -> bool {
    matches!(argument, [b'i' | b'u' | b'I' | b'U', bits @ ..]
        if cotenant_resp::parse_int(bits) > Some(EXACT_BITS))
}
