//! What is known of one key, whether it came from a snapshot or from a live server.

use std::borrow::Cow;
use std::sync::Arc;

use crate::{Cost, lzf};

#[derive(Clone, Debug, Default)]
pub struct Key {
    pub db: u32,
    pub name: Vec<u8>,
    pub kind: Kind,
    /// The length of a string, the stored size of a module's value, or else the number of members.
    pub elements: u64,
    pub cost: Cost,
    pub expires_at_ms: Option<i64>,
    /// Recorded under an LRU eviction policy.
    pub idle_secs: Option<u64>,
    /// The logarithmic access counter, recorded under an LFU eviction policy.
    pub frequency: Option<u8>,
    /// Whether it is a hash in which fields can expire on their own.
    pub has_field_ttls: bool,
    /// The share of the members, largest first, that holds half of the bytes. About 0.5 when they
    /// are all alike. Known for large hashes, sets and sorted sets.
    pub heavy_share: Option<f32>,
    /// The start of a string of at least `Head::MIN_STRING_BYTES`; otherwise empty.
    pub head: Head,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub enum Kind {
    #[default]
    String,
    List,
    Set,
    SortedSet,
    Hash,
    Stream,
    Array,
    Module(Arc<str>),
}

impl Kind {
    /// As TYPE replies.
    pub fn name(&self) -> &str {
        match self {
            Self::String => "string",
            Self::List => "list",
            Self::Set => "set",
            Self::SortedSet => "zset",
            Self::Hash => "hash",
            Self::Stream => "stream",
            Self::Array => "array",
            Self::Module(name) => name,
        }
    }

    /// The command that replies with `Key::elements`, in constant time.
    pub fn length_command(&self) -> Option<&'static str> {
        Some(match self {
            Self::String => "STRLEN",
            Self::List => "LLEN",
            Self::Set => "SCARD",
            Self::SortedSet => "ZCARD",
            Self::Hash => "HLEN",
            Self::Stream => "XLEN",
            Self::Array => "ARCOUNT",
            Self::Module(_) => return None,
        })
    }

    pub fn from_name(name: &str) -> Self {
        [
            Self::String,
            Self::List,
            Self::Set,
            Self::SortedSet,
            Self::Hash,
            Self::Stream,
            Self::Array,
        ]
        .into_iter()
        .find(|kind| kind.name() == name)
        .unwrap_or_else(|| Self::Module(name.into()))
    }
}

/// The start of a long string, as a sample of its content. It is decompressed only on request.
#[derive(Clone, Debug, Default)]
pub struct Head {
    bytes: Vec<u8>,
    lzf: bool,
}

impl Head {
    pub const MIN_STRING_BYTES: u64 = 1 << 10;
    pub const BYTES: usize = 16 << 10;

    pub fn new(bytes: Vec<u8>) -> Self {
        Self { bytes, lzf: false }
    }

    pub(crate) fn set(&mut self, bytes: &[u8], lzf: bool) {
        self.bytes.clear();
        self.bytes.extend(bytes);
        self.lzf = lzf;
    }

    pub fn is_empty(&self) -> bool {
        self.bytes.is_empty()
    }

    pub fn bytes(&self) -> Cow<'_, [u8]> {
        if !self.lzf {
            return Cow::Borrowed(&self.bytes);
        }
        let mut plain = Vec::new();
        lzf::expand(&self.bytes, Self::BYTES, &mut plain).expect("the reader checked this string");
        Cow::Owned(plain)
    }
}

/// The sizes of a collection's members, counted by power of two.
#[derive(Default)]
pub struct SizeSpread {
    members: [u64; 32],
    bytes: [u64; 32],
}

impl SizeSpread {
    /// With fewer members, a share of them says little.
    pub const MIN_MEMBERS: u64 = 200;

    #[inline]
    pub fn add(&mut self, bytes: u64) {
        let class = (bytes | 1).ilog2().min(31) as usize;
        self.members[class] += 1;
        self.bytes[class] += bytes;
    }

    /// See `Key::heavy_share`.
    pub fn heavy_share(&self) -> Option<f32> {
        let all: u64 = self.members.iter().sum();
        if all < Self::MIN_MEMBERS {
            return None;
        }
        let (mut wanted, mut heavy) = (self.bytes.iter().sum::<u64>() as f32 / 2.0, 0.0);
        for (&members, &bytes) in self.members.iter().zip(&self.bytes).rev() {
            if bytes > 0 && bytes as f32 >= wanted {
                return Some((heavy + members as f32 * wanted / bytes as f32) / all as f32);
            }
            wanted -= bytes as f32;
            heavy += members as f32;
        }
        None
    }
}
