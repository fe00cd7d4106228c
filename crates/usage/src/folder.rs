//! A gateway's own copies of its sheets, one file each. These calls block.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::path::PathBuf;

use crate::sheet::{SheetId, heading};

const EXTENSION: &str = "usage";

#[derive(Clone)]
pub(crate) struct Folder(pub PathBuf);

impl Folder {
    fn path(&self, id: &SheetId) -> PathBuf {
        self.0.join(format!("{}-{}.{EXTENSION}", id.hour.0, id.writer))
    }

    /// A crash leaves either the old copy or the new one.
    pub fn write(&self, id: &SheetId, bytes: &[u8]) -> io::Result<()> {
        fs::create_dir_all(&self.0)?;
        let (path, draft) = (self.path(id), self.path(id).with_extension("draft"));
        let mut file = File::create(&draft)?;
        file.write_all(bytes)?;
        file.sync_data()?;
        fs::rename(draft, path)
    }

    pub fn read(&self, id: &SheetId) -> io::Result<Vec<u8>> {
        fs::read(self.path(id))
    }

    pub fn remove(&self, id: &SheetId) {
        // What stays is found and removed again after a restart.
        let _ = fs::remove_file(self.path(id));
        let _ = fs::remove_file(self.path(id).with_extension("draft"));
    }

    /// The id and revision of each sheet.
    pub fn list(&self) -> io::Result<Vec<(SheetId, u64)>> {
        let entries = match fs::read_dir(&self.0) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Vec::new()),
            entries => entries?,
        };
        let mut sheets = Vec::new();
        for entry in entries {
            let (path, mut start) = (entry?.path(), Vec::new());
            if path.extension().is_none_or(|extension| extension != EXTENSION) {
                continue;
            }
            let read = File::open(&path).and_then(|file| file.take(128).read_to_end(&mut start));
            match read.ok().and(heading(&start)).filter(|(id, ..)| self.path(id) == path) {
                Some((id, revision, _)) => sheets.push((id, revision)),
                None => tracing::warn!(file = %path.display(), "this usage file cannot be read"),
            }
        }
        Ok(sheets)
    }
}
