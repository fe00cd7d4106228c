//! Taking a tenant's prefix off the key names in a reply: by position, never by searching values.

use cotenant_resp::{Encode, Frame};
use cotenant_tenancy::Prefix;

use crate::Names;

/// Appends the reply as the tenant should see it.
pub fn strip_names(names: Names, reply: Frame, prefix: &Prefix, out: &mut Vec<u8>) {
    match (names, reply.kind()) {
        (Names::First, b'*') => name_first(reply, prefix, out),
        (Names::Streams, b'*') => {
            out.raw(reply.header());
            reply.items().for_each(|stream| name_first(stream, prefix, out));
        }
        (Names::Streams, b'%') => {
            out.raw(reply.header());
            for (stream, entries) in reply.pairs() {
                name(stream, prefix, out);
                out.raw(entries.raw());
            }
        }
        (Names::Streams | Names::GroupError, b'-') => group_error(reply.raw(), prefix, out),
        _ => out.raw(reply.raw()),
    }
}

fn name_first(array: Frame, prefix: &Prefix, out: &mut Vec<u8>) {
    out.raw(array.header());
    let mut items = array.items();
    if let Some(first) = items.next() {
        name(first, prefix, out);
    }
    out.raw(items.rest());
}

fn name(stored: Frame, prefix: &Prefix, out: &mut Vec<u8>) {
    match stored.string().and_then(|name| name.strip_prefix(prefix.stored())) {
        Some(rest) => out.joined(prefix.visible(), rest),
        None => out.raw(stored.raw()),
    }
}

/// The two forms are `NOGROUP No such key 'K' or ...` and `NOGROUP ... for key name 'K'`.
fn group_error(error: &[u8], prefix: &Prefix, out: &mut Vec<u8>) {
    const BEFORE_FIRST: &[u8] = b"-NOGROUP No such key '";
    const BEFORE_LAST: &[u8] = b"' for key name '";
    let holds_name = |at: &usize| error[*at..].starts_with(prefix.stored());
    let position = if error.starts_with(BEFORE_FIRST) {
        Some(BEFORE_FIRST.len()).filter(holds_name)
    } else if error.starts_with(b"-NOGROUP ") {
        (0..error.len()).filter(|at| error[..*at].ends_with(BEFORE_LAST)).find(holds_name)
    } else {
        None
    };
    match position {
        Some(at) => {
            out.raw(&error[..at]);
            out.raw(prefix.visible());
            out.raw(&error[at + prefix.stored().len()..]);
        }
        None => out.raw(error),
    }
}
