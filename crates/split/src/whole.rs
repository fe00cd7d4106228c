//! Going through all members of a hash, a set or a sorted set.

use std::collections::HashSet;

use cotenant_resp::{Encode, Frame, parse_int};

use crate::backend::{first, int_of, strings_of};
use crate::buckets::Question;
use crate::call::CURSOR_MARK;
use crate::manifest::View;
use crate::names::Layout;
use crate::{Backend, Bytes, Call, Error, Kind, Result, Session, digits, encoded};

const SCAN: &str = concat!(include_str!("../lua/door.lua"), include_str!("../lua/scan.lua"));

/// A member with its value or score, which is empty in a set.
pub(crate) type Pair = (Bytes, Bytes);

/// How far a walk has got. It has ended once `bucket` is past the last.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Position {
    pub bucket: usize,
    pub cursor: u64,
    /// That gave the cursor, if it is known. Each server has its own order.
    server: Option<u32>,
}

impl Position {
    /// Below 2^53, which is all that some clients can hold.
    pub fn encode(self, layout: Layout) -> u64 {
        CURSOR_MARK | self.cursor << 20 | (self.bucket as u64) << 7 | (layout.generation % 128)
    }

    /// A walk that began on other buckets starts again, so it repeats members and misses none.
    pub fn decode(cursor: u64, layout: Layout) -> Self {
        let bucket = (cursor >> 7) as usize % 8192;
        let position = Self { bucket, cursor: (cursor % CURSOR_MARK) >> 20, server: None };
        let is_valid = position.encode(layout) == cursor && position.bucket <= layout.buckets;
        if is_valid { position } else { Self::default() }
    }

    /// For a walk of our own, which notices when its bucket has gone to another server.
    pub fn next_page(self, kind: Kind, count: usize) -> (usize, Question) {
        let args =
            vec![kind.scan_verb().into(), digits(self.cursor), b"COUNT".into(), digits(count)];
        (self.bucket, Question { script: SCAN, args })
    }

    fn question(self, kind: Kind, options: &[Bytes]) -> (usize, Question) {
        let args = [digits(self.cursor)].into_iter().chain(options.iter().cloned());
        (self.bucket, Question::command(kind.scan_verb(), args))
    }

    /// Moves past the page in this reply, and returns that. On another server, the bucket starts again.
    pub fn advance<'a>(&mut self, reply: &'a [u8]) -> Result<Frame<'a>> {
        let mut items = first(reply)?.items();
        let (cursor, page) = items.next().zip(items.next()).ok_or_else(Error::malformed)?;
        let server = items.next().and_then(|id| u32::from_str_radix(id.text()?, 16).ok());
        let has_moved =
            self.cursor != 0 && self.server.zip(server).is_some_and(|(old, new)| old != new);
        self.cursor = if has_moved { 0 } else { int_of(cursor)? as u64 };
        self.bucket += usize::from(self.cursor == 0 && !has_moved);
        self.server = server.or(self.server);
        Ok(page)
    }
}

/// A walk that gives each member once.
pub(crate) struct Pages {
    view: View,
    position: Position,
    /// Of the current bucket.
    seen: HashSet<Bytes>,
    seen_bytes: usize,
}

impl Pages {
    pub fn new(view: View) -> Self {
        Self { view, position: Position::default(), seen: HashSet::new(), seen_bytes: 0 }
    }

    pub fn held_bytes(&self) -> usize {
        self.seen_bytes
    }
}

impl<B: Backend> Session<'_, B> {
    /// Without the sentinel.
    pub(crate) fn members_in(&self, array: Frame, has_values: bool) -> Result<Vec<Pair>> {
        let (mut words, mut pairs) = (strings_of(array)?.into_iter(), Vec::new());
        while let Some(member) = words.next() {
            let value = if has_values { words.next().unwrap_or_default() } else { Vec::new() };
            pairs.extend((member != self.names.sentinel).then_some((member, value)));
        }
        Ok(pairs)
    }

    /// `None` at the end.
    pub(crate) async fn next_page(&mut self, pages: &mut Pages) -> Result<Option<Vec<Pair>>> {
        let Pages { view, position, seen, seen_bytes } = pages;
        if position.bucket == view.layout.buckets {
            return Ok(None);
        }
        let (bucket, question) = (position.bucket, position.next_page(self.kind, view.page));
        let replies = self.ask(view.layout, &[question]).await?;
        let mut page = self.members_in(position.advance(&replies[0])?, self.kind != Kind::Set)?;
        page.retain(|(member, _)| seen.insert(member.clone()));
        *seen_bytes += page.iter().map(|it| it.0.len() + size_of::<Pair>()).sum::<usize>();
        if position.bucket > bucket {
            seen.clear();
            *seen_bytes = 0;
        }
        Ok(Some(page))
    }

    pub(crate) async fn all_members(&mut self) -> Result<Vec<Pair>> {
        let (mut pages, mut all, mut bytes) = (Pages::new(self.view().await?), Vec::new(), 0);
        while let Some(page) = self.next_page(&mut pages).await? {
            let size = |(member, value): &Pair| member.len() + value.len() + size_of::<Pair>();
            bytes += 2 * page.iter().map(size).sum::<usize>();
            all.extend(page);
            self.backend.keep_going(bytes).await?;
        }
        Ok(all)
    }

    pub(crate) async fn read_whole(&mut self, call: &Call) -> Result<Bytes> {
        let (all, mut out) = (self.all_members().await?, Vec::new());
        match call.name {
            "hgetall" => out.map(call.protocol, all.len()),
            "smembers" => out.set(call.protocol, all.len()),
            _ => out.array(all.len()),
        }
        for (member, value) in all {
            if call.name != "hvals" {
                out.bulk(member);
            }
            if matches!(call.name, "hgetall" | "hvals") {
                out.bulk(value);
            }
        }
        Ok(out)
    }

    pub(crate) async fn scan(&mut self, call: &Call) -> Result<Bytes> {
        let (request, view) = (call.args(), self.view().await?);
        let cursor = str::from_utf8(request.arg(2)).ok().and_then(|text| text.parse().ok());
        let cursor = cursor.ok_or_else(|| Error::reply("ERR invalid cursor"))?;
        let mut options: Vec<_> = request.args_from(3).map(Vec::from).collect();
        let (mut at, mut has_values) = (0, self.kind != Kind::Set);
        while at < options.len() {
            if request.is(3 + at, "novalues") || request.is(3 + at, "noscores") {
                (at, has_values) = (at + 1, false);
                continue;
            }
            let count = options.get(at + 1).and_then(|text| parse_int(text));
            if request.is(3 + at, "count") && count > Some(4 * view.page as i64) {
                options[at + 1] = digits(4 * view.page);
            }
            at += 2;
        }
        // A move changes the order of a bucket's members, as other buckets would.
        let generation = view.layout.generation + 37 * self.backend.placement();
        let stamp = Layout { generation, ..view.layout };
        let mut position = Position::decode(cursor, stamp);
        position.bucket %= view.layout.buckets;
        let replies = self.ask(view.layout, &[position.question(self.kind, &options)]).await?;
        let page = self.members_in(position.advance(&replies[0])?, has_values)?;
        let next = match position.bucket {
            bucket if bucket == view.layout.buckets => 0,
            _ if view.is_plain() => position.cursor,
            _ => position.encode(stamp),
        };
        Ok(encoded(|out| {
            out.array(2);
            out.bulk(digits(next));
            out.array(page.len() * (1 + usize::from(has_values)));
            for (member, value) in page {
                out.bulk(member);
                if has_values {
                    out.bulk(value);
                }
            }
        }))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bucket_that_has_gone_to_another_server_is_walked_again() {
        let mut position = Position::default();
        let places = [(5, "aa"), (9, "aa"), (0, "bb"), (7, "bb"), (0, "bb"), (0, "cc")].map(
            |(cursor, server)| {
                position
                    .advance(format!("*3\r\n:{cursor}\r\n*0\r\n+{server}\r\n").as_bytes())
                    .unwrap();
                (position.bucket, position.cursor)
            },
        );
        assert_eq!(places, [(0, 5), (0, 9), (0, 0), (0, 7), (1, 0), (2, 0)]);
    }
}
