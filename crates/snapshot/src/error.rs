//! Why a snapshot cannot be read, and where.

use std::io;

/// Boxed, because every small read returns a `Result`.
#[derive(Debug, thiserror::Error)]
#[error("at byte {}: {}", .0.0, .0.1)]
pub struct Error(Box<(u64, Cause)>);

#[derive(Debug, thiserror::Error)]
pub enum Cause {
    #[error("the file is truncated: it ends before the snapshot does")]
    Truncated,
    #[error("the file is damaged: {0}")]
    Damaged(&'static str),
    #[error("the file is damaged: its checksum is {stored:016x}, but its data gives {actual:016x}")]
    Checksum { stored: u64, actual: u64 },
    #[error("not an RDB snapshot: {0}")]
    NotRdb(&'static str),
    #[error("the format {0} is newer than this release reads (REDIS0014, VALKEY080)")]
    Newer(String),
    #[error(
        "record type {0} is unknown: the file is damaged, or its server has a format of its own"
    )]
    UnknownType(u8),
    #[error("{0}")]
    Unsupported(&'static str),
    #[error("cannot read: {0}")]
    Io(io::Error),
}

impl Error {
    #[cold]
    pub(crate) fn new(offset: u64, cause: Cause) -> Self {
        Self(Box::new((offset, cause)))
    }

    /// Counted in the snapshot itself, after any decompression.
    pub fn offset(&self) -> u64 {
        self.0.0
    }

    pub fn cause(&self) -> &Cause {
        &self.0.1
    }
}

pub(crate) type Result<T> = std::result::Result<T, Error>;

/// What is wrong with a structure that has been read into memory.
pub(crate) type Checked<T> = std::result::Result<T, &'static str>;
