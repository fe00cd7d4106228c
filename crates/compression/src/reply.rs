//! The replies that the original values would have given.

use cotenant_resp::{Encode, Frame, Frames};

use crate::{is_later, unpack};

/// A few bytes of request could otherwise ask for any amount.
pub const LONGEST_REPLY: usize = 128 << 20;

/// What a client wants of the values that the server has sent.
pub enum Shown {
    /// One value, or any other reply.
    Value,
    /// An array, with whether each of its values may be compressed.
    Values(Vec<bool>),
    /// For these two, a value comes in an array. Any other reply is the server's own answer.
    Length,
    /// As GETRANGE takes it.
    Range(i64, i64),
}

impl Shown {
    fn meets_later_version(&self, reply: Frame) -> bool {
        let is_so = |value: Frame| value.string().is_some_and(is_later);
        match self {
            Self::Value => is_so(reply),
            Self::Values(chosen) => {
                reply.items().zip(chosen).any(|(value, is_chosen)| *is_chosen && is_so(value))
            }
            Self::Length | Self::Range(..) => reply.items().any(is_so),
        }
    }
    pub fn write(&self, reply: &[u8], out: &mut Vec<u8>) {
        let Some(frame) = Frames::new(reply).next().filter(|frame| frame.error().is_none()) else {
            return out.raw(reply);
        };
        if self.meets_later_version(frame) {
            return out.error("ERR a value was compressed by a later version of cotenant");
        }
        let value = || unpack(frame.item(0).and_then(Frame::string).unwrap_or_default());
        match self {
            Self::Length | Self::Range(..) if frame.kind() != b'*' => out.raw(reply),
            Self::Value => write_value(frame, out),
            Self::Length => out.int(value().len() as i64),
            Self::Range(first, last) => out.bulk(range(&value(), *first, *last)),
            Self::Values(chosen) => {
                let start = out.len();
                out.raw(frame.header());
                for (item, is_chosen) in frame.items().zip(chosen) {
                    if *is_chosen {
                        write_value(item, out)
                    } else {
                        out.raw(item.raw())
                    }
                    if out.len() - start > LONGEST_REPLY.max(reply.len()) {
                        out.truncate(start);
                        return out.error("ERR the values take over 128 MiB once decompressed");
                    }
                }
            }
        }
    }
}

fn write_value(frame: Frame, out: &mut Vec<u8>) {
    match frame.string().filter(|_| frame.kind() == b'$') {
        Some(stored) => out.bulk(unpack(stored)),
        None => out.raw(frame.raw()),
    }
}

fn range(value: &[u8], first: i64, last: i64) -> &[u8] {
    if first < 0 && last < 0 && first > last {
        return &[];
    }
    let length = value.len() as i64;
    let [first, last] = [first, last].map(|at| if at < 0 { (length + at).max(0) } else { at });
    value.get(first as usize..(last.min(length - 1) + 1) as usize).unwrap_or_default()
}
