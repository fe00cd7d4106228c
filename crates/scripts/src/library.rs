//! Function libraries, as they are stored on a shared server.
//!
//! This is a stored format. A library and its functions are named `t<hex of the tenant id>_<name>`,
//! and its last line is `--cotenant 1 <hex of the tenant's own text>`.

use cotenant_commands::Table;
use cotenant_resp::split_words;
use cotenant_tenancy::TenantId;

use crate::Rejected;
use crate::instrument::{Chunk, instrument};
use crate::runtime::Runtime;

const SOURCE_FOLLOWS: &[u8] = b"--cotenant 1 ";

/// One tenant's share of the server's library and function names, which ignore case and cannot
/// hold a dash.
#[derive(Clone, Debug)]
pub struct FunctionNames(String);

impl FunctionNames {
    pub fn new(tenant: &TenantId) -> Self {
        Self(format!("t{}_", hex::encode(tenant.as_str())))
    }

    fn prefix(&self) -> &[u8] {
        self.0.as_bytes()
    }

    pub fn store(&self, name: &[u8]) -> Vec<u8> {
        [self.prefix(), name].concat()
    }

    pub fn show<'a>(&self, stored: &'a [u8]) -> Option<&'a [u8]> {
        stored.strip_prefix(self.prefix())
    }

    /// An error of FUNCTION LOAD or RESTORE, with the tenant's form of the name in it.
    pub fn show_error(&self, error: &[u8]) -> Vec<u8> {
        let before: [&[u8]; 3] = [b"ERR Library '", b"ERR Library ", b"ERR Function "];
        let shown = |start: &[u8]| Some([start, self.show(error.strip_prefix(start)?)?].concat());
        before.into_iter().find_map(shown).unwrap_or_else(|| error.to_vec())
    }
}

/// Two texts for FUNCTION LOAD. The errors of either can hold line breaks of the tenant's
/// choosing, which servers do not remove, so neither may be sent over a shared link.
pub struct Library {
    /// As it is stored.
    pub name: Vec<u8>,
    /// Always fails. Unless `passed_trial`, its error is the one for the client.
    pub trial: Vec<u8>,
    pub stored: Vec<u8>,
}

impl Library {
    pub fn wrap(source: &[u8], names: &FunctionNames, table: &Table) -> Result<Self, Rejected> {
        Rejected::if_too_long(source)?;
        let (name, code) = read_metadata(source)?;
        let name = names.store(&name);
        let shebang = [b"#!lua name=", &name[..], b"\n"].concat();
        let Ok(instrumented) = instrument(code, Chunk::Library) else {
            let inert = [&shebang, &b"do return end;"[..], code].concat();
            return Ok(Self { name, trial: inert.clone(), stored: inert });
        };
        let text = |is_trial| {
            let runtime = Runtime::new(table, &instrumented.needs).for_library(&names.0, is_trial);
            [&shebang, &instrumented.text, runtime.as_bytes()].concat()
        };
        let own_text = [b"\n", SOURCE_FOLLOWS, hex::encode(source).as_bytes()].concat();
        Ok(Self { name, trial: text(true), stored: [text(false), own_text].concat() })
    }
}

/// Whether this is the error that a trial load ends with when nothing is wrong.
pub fn passed_trial(error: &[u8]) -> bool {
    error.ends_with(b"'cotenant_trial_passed'")
}

/// The tenant's own text of a stored library, or `None` if that is in another format.
pub fn source_of_library(stored: &[u8]) -> Option<Vec<u8>> {
    hex::decode(stored.rsplit(|byte| *byte == b'\n').next()?.strip_prefix(SOURCE_FOLLOWS)?).ok()
}

/// The library's name and the text after its first line, checked in the server's order and words.
fn read_metadata(source: &[u8]) -> Result<(Vec<u8>, &[u8]), Rejected> {
    let reject = |text: &str| Rejected::new(&[text.as_bytes()]);
    if !source.starts_with(b"#!") {
        return Err(reject("Missing library metadata"));
    }
    let end = source.iter().position(|byte| matches!(byte, b'\n' | b'\0'));
    let (words, code) = (end.filter(|end| source[*end] == b'\n'))
        .and_then(|end| Some((split_words(&source[..end])?, &source[end + 1..])))
        .ok_or_else(|| reject("Invalid library metadata"))?;
    let mut name = None;
    for word in &words[1..] {
        if !word.get(..5).is_some_and(|key| key.eq_ignore_ascii_case(b"name=")) {
            return Err(Rejected::new(&[b"Invalid metadata value given: ", word]));
        }
        if name.replace(word[5..].to_vec()).is_some() {
            return Err(reject("Invalid metadata value, name argument was given multiple times"));
        }
    }
    let name = name.ok_or_else(|| reject("Library name was not given"))?;
    if name.is_empty() || !name.iter().all(|byte| byte.is_ascii_alphanumeric() || *byte == b'_') {
        return Err(reject(
            "Library names can only contain letters, numbers, or underscores(_) and must be at \
             least one character long",
        ));
    }
    match &words[0][2..] {
        engine if engine.eq_ignore_ascii_case(b"lua") => Ok((name, code)),
        engine => Err(Rejected::new(&[b"Engine '", engine, b"' not found"])),
    }
}
