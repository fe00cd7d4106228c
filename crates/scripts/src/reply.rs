//! Turning a wrapped script's reply into the one that the bare script would have had.
//!
//! The runtime raises an error as `COTENANT <ms> <line> <text>`, to which the server adds where it
//! was raised. A result that took long or is an error comes in an array, after `+COTENANT <ms>`.

use std::time::Duration;

use cotenant_resp::{Encode, Frame, Protocol, parse_int};

use crate::{FunctionNames, Sha};

/// Scripts report their running time only when it is over this.
pub const SLOW_SCRIPT: Duration = Duration::from_millis(100);

/// What the client ran.
#[derive(Clone, Copy)]
pub enum Called<'a> {
    Script(Sha),
    Function(&'a FunctionNames),
}

/// Appends the reply for the client. Returns how long the script ran, if it was slow.
pub fn restore_reply(
    reply: Frame,
    called: Called,
    protocol: Protocol,
    out: &mut Vec<u8>,
) -> Option<Duration> {
    let milliseconds = match reply.raw() {
        [b'-', ..] => reply.error().and_then(|error| raised(error, called, out)),
        [b'*', b'1' | b'2', b'\r', b'\n', b'+', ..] => marked_result(reply, protocol, out),
        _ => None,
    };
    if milliseconds.is_none() {
        out.raw(reply.raw());
    }
    milliseconds.map(Duration::from_millis).filter(|elapsed| *elapsed >= SLOW_SCRIPT)
}

fn marked_result(reply: Frame, protocol: Protocol, out: &mut Vec<u8>) -> Option<u64> {
    let mut items = reply.items();
    let milliseconds = number(items.next()?.string()?.strip_prefix(b"COTENANT ")?)?;
    match items.rest() {
        [] => out.null(protocol),
        result => out.raw(result),
    }
    Some(milliseconds)
}

/// The server's part is ` script: <name>, on <source>:<line>.`, without the name on Valkey 9.
fn raised(error: &[u8], called: Called, out: &mut Vec<u8>) -> Option<u64> {
    const PLACE: &[u8] = b" script: ";
    let mut fields = error.strip_prefix(b"COTENANT ")?.splitn(3, |byte| *byte == b' ');
    let (milliseconds, line, rest) = (number(fields.next()?)?, fields.next()?, fields.next()?);
    let (text, place) = rest.split_at(rest.windows(PLACE.len()).rposition(|at| at == PLACE)?);
    let place = &place[PLACE.len()..];
    let place = place.get(..=place.iter().rposition(|byte| *byte == b':')?)?;
    let name_length = place.iter().position(|byte| *byte == b',').unwrap_or(0);
    let (stored_name, source) = place.split_at(name_length);
    let name = match &called {
        _ if stored_name.is_empty() => stored_name,
        Called::Script(sha) => sha.as_bytes(),
        Called::Function(names) => names.show(stored_name)?,
    };
    out.error([text, PLACE, name, source, line, b"."].concat());
    Some(milliseconds)
}

fn number(digits: &[u8]) -> Option<u64> {
    parse_int(digits)?.try_into().ok()
}
