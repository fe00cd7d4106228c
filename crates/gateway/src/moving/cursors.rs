//! The cursors of a tenant that has moved.
//!
//! A cursor from the old server would skip members on the new one, whose hash seed differs. So the
//! cursors that such a tenant is given carry its placement's epoch, and a scan starts again with
//! any other. Members then repeat, as SCAN allows. A tenant that has never moved pays nothing.

use cotenant_commands::{Action, Command, Flags};
use cotenant_resp::{Encode, Frames, Request, RequestBuf};

use crate::request::walk::Cursor;
use crate::request::{Stop, Translation};
use crate::tenant::Tenant;

impl Tenant {
    /// The commands that must leave the fast path for this.
    #[inline]
    pub fn diverted_scans(&self) -> Flags {
        if self.moving.epoch() > 1 { Flags::CURSOR } else { Flags::default() }
    }

    /// The server's own position for a client's cursor that says nothing of a server.
    pub fn scan_position(&self, cursor: u64) -> u64 {
        match (self.moving.epoch(), Cursor::decode(cursor)) {
            (..=1, None) => cursor,
            (epoch @ 2.., Some(given)) if given.tag_above(epoch) == 0 => given.position,
            _ => 0,
        }
    }

    /// `translate` gets the request with the server's own cursor.
    pub fn translate_scan(
        &self,
        command: Command,
        request: Request,
        translate: impl FnOnce(Request) -> Result<Translation, Stop>,
    ) -> Result<Translation, Stop> {
        let at = if command.action == Action::Scan { 1 } else { 2 };
        let Some(cursor) = number(request.arg(at)) else { return translate(request) };
        let (position, mut words) =
            (self.scan_position(cursor).to_string(), Vec::from_iter(request.args_from(0)));
        words[at] = position.as_bytes();
        let (inner, epoch) = (translate(RequestBuf::new(&words).request())?, self.moving.epoch());
        Ok(Translation::Shaped(Box::new(move |reply, out| match inner {
            Translation::Plain => mark_page(reply, epoch, out),
            Translation::Shaped(shape) => {
                let mut page = Vec::new();
                shape(reply, &mut page);
                mark_page(&page, epoch, out);
            }
        })))
    }
}

/// Anything but a page with more to come passes unchanged.
fn mark_page(reply: &[u8], epoch: u64, out: &mut Vec<u8>) {
    let page = Frames::new(reply).next().and_then(|page| page.item(0).zip(page.item(1)));
    match page.and_then(|(cursor, found)| Some((number(cursor.string()?)?, found))) {
        Some((position @ 1.., found)) => {
            out.array(2);
            out.bulk(Cursor::encode(position, false, epoch).to_string());
            out.raw(found.raw());
        }
        _ => out.raw(reply),
    }
}

fn number(digits: &[u8]) -> Option<u64> {
    str::from_utf8(digits).ok()?.parse().ok()
}
