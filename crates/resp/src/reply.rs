//! Finding where replies end, without decoding them.

use crate::{Length, length_line};

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the server sent a malformed reply")]
pub struct MalformedReply;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Scanned {
    /// Bytes passed over. The rest must be offered again, with more after it.
    pub bytes: usize,
    /// Replies that ended within them.
    pub replies: u32,
    /// How many error replies began within them.
    pub errors: u32,
    /// How many strings and how many nulls began within the replies to lookups.
    pub hits: u32,
    pub misses: u32,
}

/// Which of the coming replies answer lookups: a bit each, the last standing for all later ones.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Lookups(i64);

impl Lookups {
    pub const ALL: Self = Self(-1);
    /// How many replies can be told apart.
    pub const MOST: u32 = i64::BITS;

    #[inline(always)]
    pub fn mark(&mut self, index: u32, is_lookup: bool) {
        self.0 |= i64::from(is_lookup).wrapping_shl(index);
    }

    #[inline(always)]
    pub fn after(self, replies: u32) -> Self {
        Self(self.0 >> replies.min(Self::MOST - 1))
    }
}

/// Streams through replies of any size. Only an unfinished length line is left unconsumed.
#[derive(Default)]
pub struct ReplyScanner {
    /// Elements of the current reply that have not begun. A count is enough: no stack is needed.
    elements: u64,
    within: Within,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Within {
    #[default]
    Nothing,
    Line,
    Bytes(usize),
}

impl ReplyScanner {
    /// Whether part of a reply has been consumed, but not all.
    pub fn is_mid_reply(&self) -> bool {
        self.elements > 0 || self.within != Within::Nothing
    }

    /// Passes over at most `most` replies.
    #[inline]
    pub fn scan(&mut self, input: &[u8], most: u32) -> Result<Scanned, MalformedReply> {
        self.scan_lookups(input, most, Lookups::default())
    }

    /// Like `scan`, and counts hits and misses.
    #[inline]
    pub fn scan_lookups(
        &mut self,
        input: &[u8],
        most: u32,
        lookups: Lookups,
    ) -> Result<Scanned, MalformedReply> {
        let mut done = Scanned::default();
        let (mut elements, mut within) = (self.elements, self.within);
        while done.replies < most {
            if within == Within::Nothing {
                let rest = &input[done.bytes..];
                if elements == 0 && rest.starts_with(b"+OK\r\n") {
                    done.bytes += 5;
                    done.replies += 1;
                    continue;
                }
                let Some(element) = element(rest)? else { break };
                done.errors += u32::from(elements == 0 && rest[0] == b'-');
                if lookups.after(done.replies).0 & 1 == 1 {
                    let is_hit = matches!(element.body, Within::Bytes(_));
                    done.hits += u32::from(is_hit);
                    done.misses += u32::from(!is_hit && matches!(rest[0], b'$' | b'_'));
                }
                done.bytes += element.header;
                elements = (elements.saturating_sub(1).checked_add(element.children))
                    .ok_or(MalformedReply)?;
                within = element.body;
            }
            let rest = &input[done.bytes..];
            let (body, unfinished) = match within {
                Within::Nothing => (0, Within::Nothing),
                Within::Bytes(count) if count <= rest.len() => (count, Within::Nothing),
                Within::Bytes(count) => (rest.len(), Within::Bytes(count - rest.len())),
                Within::Line => match line_end(rest) {
                    Some(end) => (end + 1, Within::Nothing),
                    None => (rest.len(), Within::Line),
                },
            };
            done.bytes += body;
            within = unfinished;
            if within != Within::Nothing {
                break;
            }
            done.replies += u32::from(elements == 0);
        }
        (self.elements, self.within) = (elements, within);
        Ok(done)
    }
}

struct Element {
    header: usize,
    body: Within,
    children: u64,
}

#[inline(always)]
fn element(input: &[u8]) -> Result<Option<Element>, MalformedReply> {
    let Some(&kind) = input.first() else { return Ok(None) };
    if kind != b'$' {
        match kind {
            b'+' | b'-' | b':' | b'_' | b'#' | b',' | b'(' => {
                return Ok(Some(Element { header: 1, body: Within::Line, children: 0 }));
            }
            b'=' | b'!' | b'*' | b'~' | b'>' | b'%' | b'|' => {}
            _ => return Err(MalformedReply),
        }
    }
    let (length, header) = match length_line(input, 1) {
        Length::Found(length @ 0.., header) => (length as u64, header),
        Length::Found(-1, header) if matches!(kind, b'$' | b'*') => {
            return Ok(Some(Element { header, body: Within::Nothing, children: 0 }));
        }
        Length::Incomplete => return Ok(None),
        _ => return Err(MalformedReply),
    };
    let (body, children) = match kind {
        b'$' | b'=' | b'!' => (Within::Bytes(length as usize + 2), 0),
        b'%' => (Within::Nothing, length * 2),
        // An attribute comes before the element that it describes.
        b'|' => (Within::Nothing, length * 2 + 1),
        _ => (Within::Nothing, length),
    };
    Ok(Some(Element { header, body, children }))
}

/// Most lines are a few bytes long, too short for `memchr` to pay for its call.
#[inline(always)]
fn line_end(input: &[u8]) -> Option<usize> {
    let (near, far) = input.split_at(input.len().min(12));
    (near.iter().position(|byte| *byte == b'\n'))
        .or_else(|| Some(near.len() + memchr::memchr(b'\n', far)?))
}
