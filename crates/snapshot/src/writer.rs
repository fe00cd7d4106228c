//! Writing an RDB file.

use std::fs::File;
use std::io::{self, BufRead, BufReader, BufWriter, Seek, Write};

use crc_fast::{CrcAlgorithm, Digest};

use crate::payload::{FUNCTIONS_RDB_VERSION, Payload};
use crate::reader::opcode;
use crate::strings::{write_length, write_string};

/// The file gets the oldest version that has all that is in it, so that most servers load it.
pub struct Writer {
    out: BufWriter<File>,
    rdb_version: u16,
    database: Option<u8>,
}

impl Writer {
    /// The file must be empty, and open for reading too.
    pub fn new(file: File) -> io::Result<Self> {
        let mut out = BufWriter::with_capacity(256 << 10, file);
        // Until it is finished, no server takes it for a snapshot.
        out.write_all(&[0; 9])?;
        Ok(Self { out, rdb_version: 9, database: None })
    }

    pub fn library(&mut self, source: &[u8]) -> io::Result<()> {
        self.rdb_version = self.rdb_version.max(FUNCTIONS_RDB_VERSION);
        let mut record = vec![opcode::FUNCTION];
        write_string(&mut record, source);
        self.out.write_all(&record)
    }

    /// The value must be of one of Redis's types, and no key may be written twice.
    pub fn key(
        &mut self,
        database: u8,
        name: &[u8],
        expires_at_ms: Option<i64>,
        value: Payload,
    ) -> io::Result<()> {
        let (value_type, rest) = value.body.split_first().ok_or(io::ErrorKind::InvalidInput)?;
        self.rdb_version = self.rdb_version.max(match value_type {
            ..=15 => 9,
            16..=19 => 10,
            20 | 21 => 11,
            22..=25 => 12,
            _ => value.rdb_version,
        });
        let mut head = Vec::new();
        if self.database.replace(database) != Some(database) {
            head.push(opcode::SELECT);
            write_length(&mut head, database.into());
        }
        if let Some(at) = expires_at_ms {
            head.push(opcode::EXPIRE_MS);
            head.extend(at.to_le_bytes());
        }
        head.push(*value_type);
        write_string(&mut head, name);
        self.out.write_all(&head).and_then(|()| self.out.write_all(rest))
    }

    /// Returns the file's version, once it is on the disk.
    pub fn finish(mut self) -> io::Result<u16> {
        self.out.write_all(&[opcode::END])?;
        self.out.rewind()?;
        write!(self.out, "REDIS{:04}", self.rdb_version)?;
        self.out.rewind()?;
        let mut file = self.out.into_inner()?;
        let (mut input, mut digest) =
            (BufReader::new(&file), Digest::new(CrcAlgorithm::Crc64Redis));
        while let piece @ [_, ..] = input.fill_buf()? {
            digest.update(piece);
            let length = piece.len();
            input.consume(length);
        }
        file.write_all(&digest.finalize().to_le_bytes())?;
        file.sync_all().map(|()| self.rdb_version)
    }
}
