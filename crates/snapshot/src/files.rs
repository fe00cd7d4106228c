//! Finding the bytes of a snapshot: inside gzip or zstd, or as the base of an AOF.

use std::fs::{self, File};
use std::io::{self, Cursor, ErrorKind, Read};
use std::path::{Path, PathBuf};

/// The first `count` bytes of `source`, or all if it is shorter, and a reader that still has them.
pub fn sniff<R: Read>(mut source: R, count: u64) -> io::Result<(Vec<u8>, impl Read + use<R>)> {
    let mut start = Vec::new();
    source.by_ref().take(count).read_to_end(&mut start)?;
    Ok((start.clone(), Cursor::new(start).chain(source)))
}

/// `source` without its gzip or zstd compression, if it has any.
pub fn decompressed<'a>(source: impl Read + 'a) -> io::Result<Box<dyn Read + 'a>> {
    let (magic, source) = sniff(source, 4)?;
    Ok(match magic[..] {
        [0x1f, 0x8b, ..] => Box::new(flate2::read::MultiGzDecoder::new(source)),
        // A frame, or the skippable frame that pzstd writes first.
        [0x28, 0xb5, 0x2f, 0xfd] | [0x50..=0x5f, 0x2a, 0x4d, 0x18] => {
            Box::new(zstd::Decoder::new(source)?)
        }
        _ => Box::new(source),
    })
}

pub struct Located {
    pub file: File,
    /// The size of an AOF's later files, whose commands are not in the snapshot.
    pub later_bytes: u64,
}

/// Opens a file, or the base file of an AOF given by its directory or its manifest.
pub fn locate(path: &Path) -> io::Result<Located> {
    let is_manifest = |path: &Path| path.extension().is_some_and(|end| end == "manifest");
    if is_manifest(path) {
        return open_base(path);
    }
    if !path.is_dir() {
        return Ok(Located { file: File::open(path)?, later_bytes: 0 });
    }
    let paths = fs::read_dir(path)?.map(|entry| Ok(entry?.path()));
    let mut manifests = paths.collect::<io::Result<Vec<PathBuf>>>()?;
    manifests.retain(|path| is_manifest(path));
    match &manifests[..] {
        [manifest] => open_base(manifest),
        [] => Err(invalid("it is a directory with no AOF manifest: name a snapshot in it")),
        _ => Err(invalid("it holds several AOF manifests: name one")),
    }
}

/// A manifest has lines such as `file appendonly.aof.2.base.rdb seq 2 type b`.
fn open_base(manifest: &Path) -> io::Result<Located> {
    let (mut base, mut later_bytes) = (None, 0);
    for line in fs::read_to_string(manifest)?.trim_start_matches('\u{feff}').lines() {
        let Some((name, fields)) = line.strip_prefix("file ").and_then(|l| l.rsplit_once(" seq "))
        else {
            continue;
        };
        let path = manifest.with_file_name(name.trim_matches('"'));
        let named = |error: io::Error| io::Error::new(error.kind(), format!("{name}: {error}"));
        match fields.split_whitespace().skip_while(|word| *word != "type").nth(1) {
            Some("b") => base = Some(File::open(path).map_err(named)?),
            Some("i") => later_bytes += fs::metadata(path).map_err(named)?.len(),
            _ => {}
        }
    }
    let file = base.ok_or_else(|| invalid("the AOF has no base file yet: run BGREWRITEAOF"))?;
    Ok(Located { file, later_bytes })
}

fn invalid(why: &str) -> io::Error {
    io::Error::new(ErrorKind::InvalidInput, why)
}
