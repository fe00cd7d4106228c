//! Putting a tenant's prefix on the keys of a request.

use cotenant_resp::{Encode, Request};
use cotenant_tenancy::Prefix;

use crate::{Command, Flags, Keys};

/// A tenant with `prefixed` naming used a name outside its prefix.
#[derive(Debug, PartialEq, Eq)]
pub struct ForeignName;

/// Like `rewrite`, and sends DEL as UNLINK, which has the same reply and the same events.
#[inline(always)]
pub fn rewrite_command(
    request: Request,
    command: &Command,
    prefix: &Prefix,
    out: &mut Vec<u8>,
) -> Result<(), ForeignName> {
    match command.flags.has(Flags::AS_UNLINK) {
        true => unlink(request, prefix, out),
        false => rewrite(request, command.keys, prefix, out),
    }
}

fn unlink(request: Request, prefix: &Prefix, out: &mut Vec<u8>) -> Result<(), ForeignName> {
    if !request.args_from(1).all(|key| key.starts_with(prefix.visible())) {
        return Err(ForeignName);
    }
    out.array(request.len());
    out.bulk("UNLINK");
    request
        .args_from(1)
        .for_each(|key| out.joined(prefix.stored(), &key[prefix.visible().len()..]));
    Ok(())
}

/// Appends the request with its keys in their stored form. On an error, nothing is appended.
#[inline(always)]
pub fn rewrite(
    request: Request,
    keys: Keys,
    prefix: &Prefix,
    out: &mut Vec<u8>,
) -> Result<(), ForeignName> {
    if keys == Keys::FIRST && prefix.visible().is_empty() && request.len() > 1 {
        let rest = replace_start(request, 1, prefix, 0, out);
        out.raw(&request.bytes()[rest..]);
        return Ok(());
    }
    rewrite_any(request, keys, prefix, out)
}

fn rewrite_any(
    request: Request,
    keys: Keys,
    prefix: &Prefix,
    out: &mut Vec<u8>,
) -> Result<(), ForeignName> {
    let (start, mut copied, mut foreign) = (out.len(), 0, false);
    keys.for_each(request, |index| {
        foreign |= !request.arg(index).starts_with(prefix.visible());
        if !foreign {
            copied = replace_start(request, index, prefix, copied, out);
        }
    });
    if foreign {
        out.truncate(start);
        return Err(ForeignName);
    }
    out.raw(&request.bytes()[copied..]);
    Ok(())
}

/// Copies from `copied` up to argument `index`, and writes that argument's new length and prefix.
/// Returns where in the request to go on copying.
#[inline(always)]
fn replace_start(
    request: Request,
    index: usize,
    prefix: &Prefix,
    copied: usize,
    out: &mut Vec<u8>,
) -> usize {
    let (key, dropped) = (request.range(index), prefix.visible().len());
    out.raw(&request.bytes()[copied..request.range(index - 1).end + 2]);
    out.header(b'$', key.len() - dropped + prefix.stored().len());
    out.raw(prefix.stored());
    key.start + dropped
}
