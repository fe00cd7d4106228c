//! Going through all members of a hash, a set or a sorted set.

use std::collections::HashSet;

use cotenant_resp::{Encode, Frame, parse_int};

use crate::backend::{first, int_of, item, strings_of};
use crate::buckets::Question;
use crate::call::CURSOR_MARK;
use crate::manifest::View;
use crate::names::Layout;
use crate::{Backend, Bytes, Call, Error, Kind, Result, Session, digits, encoded};

/// A member with its value or score, which is empty in a set.
pub(crate) type Pair = (Bytes, Bytes);

/// How far a walk has got. It has ended once `bucket` is past the last.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Position {
    pub bucket: usize,
    pub cursor: u64,
}

impl Position {
    /// Below 2^53, which is all that some clients can hold.
    pub fn encode(self, layout: Layout) -> u64 {
        CURSOR_MARK | self.cursor << 20 | (self.bucket as u64) << 7 | (layout.generation % 128)
    }

    /// A walk that began on other buckets starts again, so it repeats members and misses none.
    pub fn decode(cursor: u64, layout: Layout) -> Self {
        let position =
            Self { bucket: (cursor >> 7) as usize % 8192, cursor: (cursor % CURSOR_MARK) >> 20 };
        let is_valid = position.encode(layout) == cursor && position.bucket <= layout.buckets;
        if is_valid { position } else { Self::default() }
    }

    pub fn question(self, kind: Kind, options: &[Bytes]) -> (usize, Question) {
        let args = [digits(self.cursor)].into_iter().chain(options.iter().cloned());
        (self.bucket, Question::command(kind.scan_verb(), args))
    }

    /// Moves past the page in this reply, and returns that.
    pub fn advance<'a>(&mut self, reply: &'a [u8]) -> Result<Frame<'a>> {
        self.cursor = int_of(item(first(reply)?, 0)?)? as u64;
        self.bucket += usize::from(self.cursor == 0);
        item(first(reply)?, 1)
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
        } else if position.cursor == 0 {
            seen.clear();
            *seen_bytes = 0;
        }
        let question = position.question(self.kind, &[b"COUNT".into(), digits(view.page)]);
        let replies = self.ask(view.layout, &[question]).await?;
        let mut page = self.members_in(position.advance(&replies[0])?, self.kind != Kind::Set)?;
        page.retain(|(member, _)| seen.insert(member.clone()));
        *seen_bytes += page.iter().map(|it| it.0.len() + size_of::<Pair>()).sum::<usize>();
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
