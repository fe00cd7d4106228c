//! The wrapped form of a script for EVAL.

use cotenant_commands::Table;
use sha1::{Digest, Sha1};

use crate::Rejected;
use crate::instrument::{Chunk, instrument};
use crate::runtime::Runtime;

/// The name of a script: the SHA1 of its text, in lower-case hex.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Sha([u8; 40]);

impl Sha {
    pub fn of(text: &[u8]) -> Self {
        let mut digits = [0; 40];
        hex::encode_to_slice(Sha1::digest(text), &mut digits).expect("20 bytes are 40 digits");
        Self(digits)
    }

    /// As a client wrote it, in either case.
    pub fn parse(digits: &[u8]) -> Option<Self> {
        Some(Self(<[u8; 40]>::try_from(digits).ok()?.map(|digit| digit.to_ascii_lowercase())))
    }

    pub fn as_bytes(&self) -> &[u8] {
        &self.0
    }
}

/// The text for the server. It expects the stored form of its keys, and a `Context` after its
/// arguments. Text that is not Lua is wrapped so that the server reports why, and none of it runs.
pub fn wrap_script(source: &[u8], table: &Table) -> Result<Vec<u8>, Rejected> {
    Rejected::if_too_long(source)?;
    let (shebang, code) = split_shebang(source)?;
    let Ok(instrumented) = instrument(code, Chunk::Script) else {
        let refusal = b"do return {err='ERR Error compiling script: not plain Lua 5.1'} end;";
        return Ok([shebang, refusal, code].concat());
    };
    let runtime = Runtime::new(table, &instrumented.needs).for_script();
    Ok([shebang, &instrumented.text, runtime.as_bytes()].concat())
}

/// The first line with its line feed, if it is a shebang, and the rest.
fn split_shebang(source: &[u8]) -> Result<(&[u8], &[u8]), Rejected> {
    if !source.starts_with(b"#!") {
        return Ok((b"", source));
    }
    let invalid = || Rejected::new(&[b"Invalid script shebang"]);
    let end = source.iter().position(|byte| *byte == b'\n').ok_or_else(invalid)?;
    // To Lua, a carriage return right after the line feed is part of the same line break.
    let (shebang, code) =
        source.split_at(end + 1 + usize::from(source.get(end + 1) == Some(&b'\r')));
    // The server checks the flags. It would quote a bad one, with its escapes turned into line
    // breaks, straight onto the wire.
    if shebang.iter().any(|byte| matches!(byte, b'\\' | b'\0'))
        || shebang.trim_ascii_end().contains(&b'\r')
    {
        return Err(invalid());
    }
    let engine = shebang.split(u8::is_ascii_whitespace).next().unwrap_or_default();
    match engine.eq_ignore_ascii_case(b"#!lua") {
        true => Ok((shebang, code)),
        false => Err(Rejected::new(&[b"Unexpected engine in script shebang: ", engine])),
    }
}
