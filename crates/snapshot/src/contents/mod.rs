//! Values as a client sees them, whatever their encoding: for comparing them across servers, and
//! for giving a server what it could not restore as it was dumped.

mod entries;
mod read;
mod stream;
mod write;

use std::collections::BTreeMap;

pub use stream::{Entry, Group, Pending, Stream, StreamId};

use crate::Kind;

#[derive(Clone, Debug, PartialEq)]
pub enum Contents {
    String(Vec<u8>),
    List(Vec<Vec<u8>>),
    /// Of a hash, a set or a sorted set.
    Members(Kind, Members),
    Stream(Box<Stream>),
}

pub type Members = BTreeMap<Vec<u8>, Member>;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Member {
    /// A field's value, or a score in the one spelling of `Member::scored`.
    pub value: Vec<u8>,
    pub expires_at_ms: Option<i64>,
}

impl Member {
    pub fn scored(score: f64) -> Self {
        // Some encodings keep the sign of a zero and others do not.
        Self { value: format!("{:?}", score + 0.0).into_bytes(), expires_at_ms: None }
    }

    pub fn parse_score(text: &[u8]) -> Option<f64> {
        str::from_utf8(text).ok()?.parse().ok().filter(|score: &f64| !score.is_nan())
    }
}

impl Contents {
    /// The earliest time at which one of a hash's fields expires.
    pub fn first_field_expiry_ms(&self) -> Option<i64> {
        let Self::Members(_, members) = self else { return None };
        members.values().filter_map(|member| member.expires_at_ms).min()
    }

    /// Whether it has an element of one of the three lengths that Redis 7 and later servers pack
    /// differently. Each misreads the other's listpack then, unless it checks payloads deeply.
    pub fn packs_differently(&self) -> bool {
        let is_odd = |bytes: &Vec<u8>| matches!(bytes.len() + 5, 16_383 | 2_097_151 | 268_435_455);
        match self {
            Self::String(_) => false,
            Self::List(elements) => elements.iter().any(is_odd),
            Self::Members(_, all) => all.iter().any(|(name, it)| is_odd(name) || is_odd(&it.value)),
            Self::Stream(stream) => stream.entries.iter().flat_map(|it| &it.fields).any(is_odd),
        }
    }
}
