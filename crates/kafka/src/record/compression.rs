//! The codecs of a record batch.

use std::io::{self, Read, Write};

use super::Malformed;
use super::varint::take_array;

/// The most that one batch may inflate to.
const MAX_INFLATED_BYTES: usize = 64 << 20;
const TOO_BIG: Malformed = Malformed("a compressed batch inflates past the limit of 64 MiB");
const BROKEN: Malformed = Malformed("a compressed batch cannot be inflated");

/// Java frames snappy blocks behind this and two version numbers; librdkafka sends one bare block.
const SNAPPY_FRAMED: &[u8] = b"\x82SNAPPY\0";

/// Numbered as in a batch's attributes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Compression {
    #[default]
    None,
    Gzip,
    Snappy,
    Lz4,
    Zstd,
}

impl Compression {
    pub(crate) const BY_NAME: [(&str, Self); 5] = [
        ("none", Self::None),
        ("gzip", Self::Gzip),
        ("snappy", Self::Snappy),
        ("lz4", Self::Lz4),
        ("zstd", Self::Zstd),
    ];

    pub(super) fn deflate(self, plain: &[u8]) -> io::Result<Vec<u8>> {
        match self {
            Self::None => Ok(plain.to_vec()),
            Self::Gzip => {
                let mut gzip = flate2::write::GzEncoder::new(Vec::new(), Default::default());
                gzip.write_all(plain)?;
                gzip.finish()
            }
            Self::Snappy => Ok(snap::raw::Encoder::new().compress_vec(plain)?),
            Self::Lz4 => {
                let mut lz4 = lz4_flex::frame::FrameEncoder::new(Vec::new());
                lz4.write_all(plain)?;
                Ok(lz4.finish()?)
            }
            Self::Zstd => zstd::bulk::compress(plain, zstd::DEFAULT_COMPRESSION_LEVEL),
        }
    }

    pub(super) fn inflate(self, packed: &[u8], plain: &mut Vec<u8>) -> Result<(), Malformed> {
        plain.clear();
        match self {
            Self::None => read_all(packed, plain),
            Self::Gzip => read_all(flate2::bufread::MultiGzDecoder::new(packed), plain),
            Self::Snappy => inflate_snappy(packed, plain),
            Self::Lz4 => read_all(lz4_flex::frame::FrameDecoder::new(packed), plain),
            Self::Zstd => read_all(zstd::Decoder::with_buffer(packed).map_err(|_| BROKEN)?, plain),
        }
    }
}

fn read_all(reader: impl Read, plain: &mut Vec<u8>) -> Result<(), Malformed> {
    match reader.take(MAX_INFLATED_BYTES as u64 + 1).read_to_end(plain) {
        Ok(length) if length > MAX_INFLATED_BYTES => Err(TOO_BIG),
        Ok(_) => Ok(()),
        Err(_) => Err(BROKEN),
    }
}

fn inflate_snappy(packed: &[u8], plain: &mut Vec<u8>) -> Result<(), Malformed> {
    let mut inflate_block = |block: &[u8]| {
        let start = plain.len();
        let end = start + snap::raw::decompress_len(block).map_err(|_| BROKEN)?;
        if end > MAX_INFLATED_BYTES {
            return Err(TOO_BIG);
        }
        plain.resize(end, 0);
        snap::raw::Decoder::new().decompress(block, &mut plain[start..]).map(drop).or(Err(BROKEN))
    };
    let Some(framed) = packed.strip_prefix(SNAPPY_FRAMED) else { return inflate_block(packed) };
    let mut rest = framed.get(8..).ok_or(BROKEN)?;
    while !rest.is_empty() {
        let length = u32::from_be_bytes(take_array(&mut rest).ok_or(BROKEN)?);
        inflate_block(rest.split_off(..length as usize).ok_or(BROKEN)?)?;
    }
    Ok(())
}
