//! What DUMP and FUNCTION DUMP return: a body, a two-byte RDB version and a CRC64 of both.

use crc_fast::{CrcAlgorithm, checksum};

use crate::input::Input;
use crate::reader::opcode::FUNCTION;
use crate::strings::write_string;

/// The oldest version with functions. Every server that has functions restores it.
pub const FUNCTIONS_RDB_VERSION: u16 = 10;

#[derive(Debug, thiserror::Error)]
pub enum PayloadError {
    /// In the words of RESTORE.
    #[error("DUMP payload version or checksum are wrong")]
    Footer,
    /// In the words of FUNCTION RESTORE.
    #[error("given type is not a function")]
    NotAFunction,
    #[error("the libraries are larger than {0} bytes")]
    TooLarge(usize),
    #[error("can not read the library: {0}")]
    Damaged(#[from] crate::Error),
}

/// A payload whose checksum is right.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Payload<'a> {
    /// For DUMP, a type byte and the value.
    pub body: &'a [u8],
    pub rdb_version: u16,
}

impl<'a> Payload<'a> {
    pub fn open(sealed: &'a [u8]) -> Result<Self, PayloadError> {
        let (checked, stored) = sealed.split_last_chunk().ok_or(PayloadError::Footer)?;
        let (body, version) = checked.split_last_chunk().ok_or(PayloadError::Footer)?;
        if checksum(CrcAlgorithm::Crc64Redis, checked) != u64::from_le_bytes(*stored) {
            return Err(PayloadError::Footer);
        }
        Ok(Self { body, rdb_version: u16::from_le_bytes(*version) })
    }

    /// The body with its footer, as RESTORE takes it.
    pub fn seal(self) -> Vec<u8> {
        let mut sealed = Vec::with_capacity(self.body.len() + 10);
        sealed.extend(self.body);
        sealed.extend(self.rdb_version.to_le_bytes());
        sealed.extend(checksum(CrcAlgorithm::Crc64Redis, &sealed).to_le_bytes());
        sealed
    }

    /// The source of each library in a FUNCTION DUMP. Sources are compressed, so the caller
    /// says how many bytes they may come to.
    pub fn libraries(self, max_bytes: usize) -> Result<Vec<Vec<u8>>, PayloadError> {
        // Lengths first: nothing is expanded until all of it is known to fit.
        let mut total = 0;
        self.each_library(|input| {
            total += input.skip_string()? + size_of::<Vec<u8>>() as u64;
            Ok(())
        })?;
        if total > max_bytes as u64 {
            return Err(PayloadError::TooLarge(max_bytes));
        }
        let mut sources = Vec::new();
        self.each_library(|input| input.string(sources.push_mut(Vec::new())))?;
        Ok(sources)
    }

    fn each_library(
        self,
        mut read: impl FnMut(&mut Input) -> Result<(), crate::Error>,
    ) -> Result<(), PayloadError> {
        let mut input = Input::new(self.body);
        while input.offset() < self.body.len() as u64 {
            if input.byte()? != FUNCTION {
                return Err(PayloadError::NotAFunction);
            }
            read(&mut input)?;
        }
        Ok(())
    }
}

/// A payload that FUNCTION RESTORE takes.
pub fn seal_libraries<T: AsRef<[u8]>>(
    sources: impl IntoIterator<Item = T>,
    rdb_version: u16,
) -> Vec<u8> {
    let mut body = Vec::new();
    for source in sources {
        body.push(FUNCTION);
        write_string(&mut body, source.as_ref());
    }
    Payload { body: &body, rdb_version }.seal()
}
