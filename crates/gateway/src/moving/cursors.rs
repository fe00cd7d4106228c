//! Cursors across a move, a restart or a failover.
//!
//! A cursor from the old server would skip members on the new one, whose hash seed differs. So a
//! cursor carries its placement's epoch, and its server's run unless a walk sees to that. A scan
//! starts again with any other. Members then repeat, as SCAN allows.

use cotenant_commands::{Action, Command};
use cotenant_resp::{Encode, Frames, Request, RequestBuf};

use crate::request::walk::Cursor;
use crate::request::{Scope, Stop, Translation};
use crate::tenant::Tenant;

impl Tenant {
    /// The server's own position for a client's cursor that says nothing of a server.
    pub fn scan_position(&self, cursor: u64) -> u64 {
        let epoch = self.moving.epoch();
        position(cursor, epoch, Some(epoch).filter(|epoch| *epoch > 1))
    }
}

/// An untagged cursor is the server's own, and good until the tenant first moves.
fn position(cursor: u64, epoch: u64, tag: Option<u64>) -> u64 {
    match Cursor::decode(cursor) {
        Some(given) if tag.is_some_and(|tag| given.tag_above(tag) == 0) => given.position,
        None if epoch <= 1 => cursor,
        _ => 0,
    }
}

impl Scope {
    /// `translate` gets the request with the server's own cursor.
    pub fn translate_scan(
        &self,
        command: Command,
        request: Request,
        translate: impl FnOnce(Request) -> Result<Translation, Stop>,
    ) -> Result<Translation, Stop> {
        let epoch = self.tenant.moving.epoch().max(1);
        let (at, tag) = match command.action {
            Action::Scan if self.passes(command) => (1, self.run.wrapping_add(epoch)),
            Action::Scan if epoch == 1 => return translate(request),
            Action::Scan => (1, epoch),
            _ => (2, self.run.wrapping_add(epoch)),
        };
        let Some(cursor) = number(request.arg(at)) else { return translate(request) };
        let position = position(cursor, epoch, Some(tag)).to_string();
        let mut words = Vec::from_iter(request.args_from(0));
        words[at] = position.as_bytes();
        let inner = translate(RequestBuf::new(&words).request())?;
        Ok(Translation::Shaped(Box::new(move |reply, out| match inner {
            Translation::Plain => mark_page(reply, tag, out),
            Translation::Shaped(shape) => {
                let mut page = Vec::new();
                shape(reply, &mut page);
                mark_page(&page, tag, out);
            }
        })))
    }
}

/// Anything but a page with more to come passes unchanged.
fn mark_page(reply: &[u8], tag: u64, out: &mut Vec<u8>) {
    let page = Frames::new(reply).next().and_then(|page| page.item(0).zip(page.item(1)));
    match page.and_then(|(cursor, found)| Some((number(cursor.string()?)?, found))) {
        Some((position @ 1.., found)) => {
            out.array(2);
            out.bulk(Cursor::encode(position, false, tag).to_string());
            out.raw(found.raw());
        }
        _ => out.raw(reply),
    }
}

fn number(digits: &[u8]) -> Option<u64> {
    str::from_utf8(digits).ok()?.parse().ok()
}
