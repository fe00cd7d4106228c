//! The state as one JSON document: a gateway's local copy, and what `state export` prints.
//!
//! Stored format 1: `format`, `home`, and `records` by `<kind>/<name>`.

use std::fs::{self, DirBuilder, File};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::Path;

use serde::{Deserialize, Serialize};

use super::FORMAT;
use super::home::Home;
use super::records::Batch;

const FILE: &str = "state.json";

#[derive(Serialize, Deserialize)]
pub struct Backup {
    format: u32,
    pub(super) home: Option<Home>,
    pub(super) records: Batch,
}

impl Backup {
    pub(super) fn new(home: Option<Home>, records: Batch) -> Self {
        Self { format: FORMAT, home, records }
    }

    pub fn parse(bytes: &[u8]) -> io::Result<Self> {
        #[derive(Deserialize)]
        struct Header {
            format: u32,
        }
        let invalid = |why: String| io::Error::new(ErrorKind::InvalidData, why);
        let damaged = |error: serde_json::Error| {
            invalid(format!("it is not a copy of the state (see line {})", error.line()))
        };
        match serde_json::from_slice::<Header>(bytes).map_err(damaged)?.format {
            FORMAT => {}
            other => return Err(invalid(format!("format {other} needs a later cotenant"))),
        }
        let backup: Self = serde_json::from_slice(bytes).map_err(damaged)?;
        let mut records = backup.records.iter();
        match records.find(|(path, record)| !path.contains('/') || record.version >> 53 > 0) {
            Some((path, _)) => Err(invalid(format!("the record {path:?} is damaged"))),
            None => Ok(backup),
        }
    }

    pub fn count(&self) -> usize {
        self.records.len()
    }

    /// `None` if there is no copy there yet.
    pub(super) fn load(dir: &Path) -> io::Result<Option<Self>> {
        let path = dir.join(FILE);
        match fs::read(&path).and_then(|bytes| Self::parse(&bytes)) {
            Ok(backup) => Ok(Some(backup)),
            Err(error)
                if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) =>
            {
                Ok(None)
            }
            Err(error) => Err(io::Error::new(error.kind(), format!("{}: {error}", path.display()))),
        }
    }

    /// Replaces the copy in one step. Gateways that share the directory each use their own `draft`.
    pub(super) fn save(&self, dir: &Path, draft: &str) -> io::Result<()> {
        DirBuilder::new().recursive(true).mode(0o700).create(dir)?;
        let draft = dir.join(format!(".{draft}"));
        let write = || {
            let mut options = File::options();
            let mut file =
                options.write(true).create(true).truncate(true).mode(0o600).open(&draft)?;
            file.write_all(&serde_json::to_vec(self)?)?;
            file.sync_all()?;
            fs::rename(&draft, dir.join(FILE))?;
            File::open(dir)?.sync_all()
        };
        write().inspect_err(|_| _ = fs::remove_file(&draft))
    }
}
