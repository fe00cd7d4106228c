//! The records of an RDB file, from its header to its checksum.

use std::collections::BTreeSet;
use std::io::Read;

use crate::error::{Cause, Error, Result};
use crate::input::Input;
use crate::payload::Payload;
use crate::value::{self, ValueReader};
use crate::{Family, Key, Model, ServerVersion};

pub(crate) mod opcode {
    /// Redis Enterprise: the recency of a key on flash.
    pub const RAM_LRU: u8 = 107;
    /// Key metadata in Redis, a slot import in Valkey.
    pub const BY_FAMILY: u8 = 243;
    pub const SLOT_INFO: u8 = 244;
    pub const FUNCTION: u8 = 245;
    pub const FUNCTION_PRERELEASE: u8 = 246;
    pub const MODULE_AUX: u8 = 247;
    pub const IDLE: u8 = 248;
    pub const FREQUENCY: u8 = 249;
    pub const AUX: u8 = 250;
    pub const RESIZE: u8 = 251;
    pub const EXPIRE_MS: u8 = 252;
    pub const EXPIRE_SECS: u8 = 253;
    pub const SELECT: u8 = 254;
    pub const END: u8 = 255;
}

const MAX_MODULE_NAMES: usize = 64;

/// All that a snapshot holds besides keys. It is complete once the last key has been read.
#[derive(Clone, Debug)]
pub struct Metadata {
    pub rdb_version: u16,
    pub server: ServerVersion,
    pub created_at_ms: Option<i64>,
    /// The server's `used_memory` when it wrote the file.
    pub used_memory: Option<u64>,
    /// Shared by a primary and its replicas.
    pub replication_id: Option<String>,
    pub is_aof_base: bool,
    /// Whether the file says that a cluster node wrote it; those before Redis 7.4 do not.
    pub is_cluster_node: bool,
    /// Whether the node was importing slots, whose keys another node holds too.
    pub is_importing_slots: bool,
    pub function_libraries: u64,
    /// The modules that stored data outside keys.
    pub modules: BTreeSet<String>,
    /// False if the format has none, or the server ran with `rdbchecksum no`.
    pub has_checksum: bool,
    /// What follows the snapshot: in an AOF, the commands since its last rewrite.
    pub trailing_bytes: u64,
}

/// Reads keys one at a time, in memory that does not depend on the size of the data.
///
/// The file is known to be whole only when `read_key` has returned false.
pub struct Reader<'a> {
    input: Input<'a>,
    magic: Family,
    metadata: Metadata,
    values: ValueReader,
    db: u32,
    finished: bool,
    kept: Option<Kept>,
}

/// What a reader holds on to after `keep_values`.
#[derive(Default)]
struct Kept {
    /// The last key's, as in a payload.
    body: Vec<u8>,
    libraries: Vec<Vec<u8>>,
}

impl<'a> Reader<'a> {
    /// Reads the header, and the fields after it that name the server and the time.
    pub fn new(source: impl Read + 'a) -> Result<Self> {
        let mut input = Input::new(source);
        let (magic, rdb_version) = read_header(&mut input)?;
        let server = ServerVersion::of_format(magic, rdb_version);
        let metadata = Metadata {
            rdb_version,
            server,
            created_at_ms: None,
            used_memory: None,
            replication_id: None,
            is_aof_base: false,
            is_cluster_node: false,
            is_importing_slots: false,
            function_libraries: 0,
            modules: BTreeSet::new(),
            has_checksum: false,
            trailing_bytes: 0,
        };
        let values = ValueReader::new(magic, Model::new(server));
        let mut reader =
            Self { input, magic, metadata, values, db: 0, finished: false, kept: None };
        while reader.input.peek(1)? == [opcode::AUX] {
            reader.input.skip(1)?;
            reader.read_aux()?;
        }
        reader.values = ValueReader::new(magic, Model::new(reader.metadata.server));
        Ok(reader)
    }

    pub fn metadata(&self) -> &Metadata {
        &self.metadata
    }

    /// Makes `value` and `libraries` work. Memory then grows with the largest key.
    pub fn keep_values(&mut self) {
        self.kept = Some(Kept::default());
    }

    /// Of the last key read.
    pub fn value(&self) -> Option<Payload<'_>> {
        Some(Payload { body: &self.kept.as_ref()?.body, rdb_version: self.metadata.rdb_version })
    }

    /// The sources of the function libraries read so far.
    pub fn libraries(&self) -> &[Vec<u8>] {
        self.kept.as_ref().map_or(&[], |kept| &kept.libraries)
    }

    /// Reads the next key into `key`, reusing its buffers. False at the end of the file.
    pub fn read_key(&mut self, key: &mut Key) -> Result<bool> {
        (key.expires_at_ms, key.idle_secs, key.frequency) = (None, None, None);
        while !self.finished {
            let input = &mut self.input;
            match input.byte()? {
                opcode::EXPIRE_MS => key.expires_at_ms = Some(i64::from_le_bytes(input.array()?)),
                opcode::EXPIRE_SECS => {
                    key.expires_at_ms = Some(i64::from(i32::from_le_bytes(input.array()?)) * 1000);
                }
                opcode::IDLE => key.idle_secs = Some(input.length()?),
                opcode::FREQUENCY => key.frequency = Some(input.byte()?),
                code @ (opcode::RAM_LRU | opcode::BY_FAMILY..) => self.read_record(code)?,
                value_type => {
                    key.db = self.db;
                    let Some(kept) = &mut self.kept else {
                        return self.values.read(input, value_type, key).map(|()| true);
                    };
                    input.start_recording();
                    self.values.read(input, value_type, key)?;
                    kept.body = input.end_recording();
                    let mut name = Input::of(&kept.body);
                    let name_end = name.skip_string().map(|_| name.offset() as usize)?;
                    drop(name);
                    kept.body.splice(..name_end, [value_type]);
                    return Ok(true);
                }
            }
        }
        Ok(false)
    }

    fn read_record(&mut self, code: u8) -> Result<()> {
        let (input, metadata) = (&mut self.input, &mut self.metadata);
        match code {
            opcode::SELECT => {
                let db = u32::try_from(input.length()?);
                self.db = db.map_err(|_| input.damaged("a database number is out of range"))?;
            }
            opcode::AUX => self.read_aux()?,
            opcode::RESIZE => input.skip_lengths(2)?,
            opcode::RAM_LRU => input.skip_lengths(1)?,
            opcode::SLOT_INFO => {
                input.skip_lengths(3)?;
                metadata.is_cluster_node = true;
            }
            opcode::FUNCTION => {
                match &mut self.kept {
                    Some(kept) => kept.libraries.push(input.owned_string()?),
                    None => _ = input.skip_string()?,
                }
                metadata.function_libraries += 1;
            }
            opcode::FUNCTION_PRERELEASE => {
                // A name, an engine, perhaps a description, and the source.
                input.skip_string()?;
                input.skip_string()?;
                if input.length()? != 0 {
                    input.skip_string()?;
                }
                input.skip_string()?;
                metadata.function_libraries += 1;
            }
            opcode::MODULE_AUX => {
                let name = value::module_name(input.length()?);
                value::skip_module_data(input)?;
                if metadata.modules.len() < MAX_MODULE_NAMES {
                    metadata.modules.insert(name);
                }
            }
            opcode::BY_FAMILY if self.magic == Family::Valkey => {
                input.skip_string()?;
                (0..input.length()?).try_for_each(|_slot_range| input.skip_lengths(2))?;
                metadata.is_importing_slots = true;
            }
            opcode::BY_FAMILY if metadata.rdb_version >= 13 => {
                for _class in 0..input.length()? {
                    input.skip(4)?;
                    value::skip_module_data(input)?;
                }
            }
            opcode::END => self.read_end()?,
            _ => return Err(Error::new(input.offset() - 1, Cause::UnknownType(code))),
        }
        Ok(())
    }

    fn read_aux(&mut self) -> Result<()> {
        let (mut name, mut value) = (Vec::new(), Vec::new());
        self.input.string(&mut name)?;
        self.input.string(&mut value)?;
        let (metadata, value) = (&mut self.metadata, String::from_utf8_lossy(&value));
        let version = |family| ServerVersion::parse(family, &value).unwrap_or(metadata.server);
        match &name[..] {
            b"valkey-ver" => metadata.server = version(Family::Valkey),
            // Unreleased builds call themselves 255.255.255 or 999.999.999.
            b"redis-ver" if metadata.server.family == Family::Redis => {
                let named = version(Family::Redis);
                metadata.server = if named.number[0] < 255 { named } else { metadata.server };
            }
            b"ctime" => {
                metadata.created_at_ms = value.parse::<u32>().ok().map(|s| i64::from(s) * 1000)
            }
            b"used-mem" => metadata.used_memory = value.parse().ok(),
            b"repl-id" => metadata.replication_id = Some(value.into_owned()),
            b"aof-base" | b"aof-preamble" => metadata.is_aof_base = value == "1",
            b"slot-info" => metadata.is_cluster_node = true,
            _ => {}
        }
        Ok(())
    }

    fn read_end(&mut self) -> Result<()> {
        if self.metadata.rdb_version >= 5 {
            let (offset, actual) = (self.input.offset(), self.input.checksum());
            let stored = u64::from_le_bytes(self.input.array()?);
            if stored != 0 && stored != actual {
                return Err(Error::new(offset, Cause::Checksum { stored, actual }));
            }
            self.metadata.has_checksum = stored != 0;
        }
        if matches!(self.input.peek_up_to(5)?, b"REDIS" | b"VALKE") {
            let why = "a second snapshot follows the first: give each as a file of its own";
            return Err(self.input.error(Cause::Unsupported(why)));
        }
        self.metadata.trailing_bytes = self.input.drain()?;
        // `redis-cli --rdb -` leaves the 40-byte end mark of a diskless transfer.
        let is_expected =
            matches!(self.metadata.trailing_bytes, 0 | 40) || self.metadata.is_aof_base;
        if !is_expected && !self.metadata.has_checksum {
            let offset = self.input.offset() - self.metadata.trailing_bytes;
            return Err(Error::new(offset, Cause::Damaged("data follows the end marker")));
        }
        self.finished = true;
        Ok(())
    }
}

fn read_header(input: &mut Input) -> Result<(Family, u16)> {
    let not_rdb = |why| Error::new(0, Cause::NotRdb(why));
    let (magic, digits, newest) = match input.peek_up_to(9)? {
        [] => return Err(not_rdb("it is empty")),
        [b'*', b'0'..=b'9', ..] | [b'#', b'T', b'S', ..] => {
            return Err(not_rdb(
                "it is an AOF of commands. Give the AOF's directory; if its base is not an RDB \
                 file, set aof-use-rdb-preamble yes and run BGREWRITEAOF",
            ));
        }
        start if start.iter().zip(b"REDIS").all(|(a, b)| a == b) => (Family::Redis, 5.., 14),
        start if start.iter().zip(b"VALKEY").all(|(a, b)| a == b) => (Family::Valkey, 6.., 80),
        _ => return Err(not_rdb("it does not start with REDIS or VALKEY")),
    };
    let header = input.take(9)?;
    match str::from_utf8(&header[digits]).ok().and_then(|digits| digits.parse().ok()) {
        Some(version) if version > newest => {
            Err(Error::new(0, Cause::Newer(header.escape_ascii().to_string())))
        }
        Some(version @ 1..) => Ok((magic, version)),
        _ => Err(not_rdb("its header has no version number")),
    }
}
