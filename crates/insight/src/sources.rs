//! From what a user names (files, stdin, URLs) to a report.

use std::cell::Cell;
use std::collections::HashMap;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use cotenant_snapshot::files::{decompressed, locate, sniff};
use cotenant_snapshot::{Key, Metadata, Reader};

use crate::live::{self, Deployment, Target};
use crate::scan::{Options, Scanner};
use crate::text::{size, unix_ms};
use crate::{Error, Report};

pub enum Source {
    Stdin,
    /// A snapshot, an AOF or a saved report.
    Path(PathBuf),
    Live(Box<Target>),
}

impl Source {
    /// `-` is stdin. Whatever looks like a URL is one, so a mistyped password is never echoed.
    pub fn parse(text: &Path) -> Result<Self, Error> {
        match text.to_str() {
            Some("-") => Ok(Self::Stdin),
            Some(url)
                if url.contains("://")
                    || url.contains([':', '@']) && !text.exists() && is_address(url) =>
            {
                Ok(Self::Live(Box::new(url.parse()?)))
            }
            _ => Ok(Self::Path(text.into())),
        }
    }
}

fn is_address(text: &str) -> bool {
    text.contains('@') && text.contains(':')
        || text.rsplit_once(':').is_some_and(|(_, port)| port.parse::<u16>().is_ok())
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unit {
    Bytes,
    Keys,
}

/// Follows a scan. `()` ignores it.
pub trait Observer {
    fn begin(&mut self, _node: &str, _unit: Unit, _total: Option<u64>) {}

    fn progress(&mut self, _done: u64) {}

    /// Whether `key` does anything. A live scan then asks for the length of small keys too.
    fn lists_keys(&self) -> bool {
        false
    }

    /// `has_length` is false when a live scan left `key.elements` unasked.
    fn key(&mut self, _key: &Key, _tenant: Option<&[u8]>, _has_length: bool) -> io::Result<()> {
        Ok(())
    }
}

impl Observer for () {}

/// One report on all of `sources`, or the saved report if that is the only source.
pub fn report(
    sources: &[Source],
    options: &Options,
    pace: &live::WalkOptions,
    observer: &mut dyn Observer,
) -> Result<Report, Error> {
    let mut run = Run {
        scanner: Scanner::new(options.clone()),
        observer,
        is_several: sources.len() > 1,
        seen: HashMap::new(),
    };
    for source in sources {
        let saved = match source {
            Source::Stdin => run.read(&Opened::stdin(), io::stdin().lock())?,
            Source::Path(path) => {
                let name = path.display().to_string();
                let (opened, file) =
                    Opened::file(path).map_err(|cause| Error::File { name, cause })?;
                run.read(&opened, file)?
            }
            Source::Live(target) => {
                let deployment = Deployment::discover(target)?;
                for shard in &deployment.shards {
                    run.claim(shard.primary.clone(), &shard.primary)?;
                }
                live::walk(target, &deployment, pace, &mut run.scanner, run.observer)?;
                None
            }
        };
        if let Some(report) = saved {
            return Ok(report);
        }
    }
    Ok(run.scanner.finish())
}

struct Opened {
    name: String,
    identity: String,
    size: Option<u64>,
    modified: SystemTime,
    later_bytes: u64,
}

impl Opened {
    fn stdin() -> Self {
        let (name, identity) = ("stdin".into(), "-".into());
        Self { name, identity, size: None, modified: SystemTime::now(), later_bytes: 0 }
    }

    fn file(path: &Path) -> io::Result<(Self, std::fs::File)> {
        let located = locate(path)?;
        let about = located.file.metadata()?;
        let opened = Self {
            name: path.display().to_string(),
            // A pipe, as from process substitution, has no other path.
            identity: path.canonicalize().unwrap_or_else(|_| path.into()).display().to_string(),
            size: about.is_file().then_some(about.len()),
            modified: about.modified()?,
            later_bytes: located.later_bytes,
        };
        Ok((opened, located.file))
    }
}

struct Counted<'a, R>(R, &'a Cell<u64>);

impl<R: Read> Read for Counted<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.read(buffer).inspect(|&count| self.1.set(self.1.get() + count as u64))
    }
}

struct Run<'a> {
    scanner: Scanner,
    observer: &'a mut dyn Observer,
    is_several: bool,
    /// The name of the source that has each identity.
    seen: HashMap<String, String>,
}

impl Run<'_> {
    fn claim(&mut self, identity: String, name: &str) -> Result<(), Error> {
        match self.seen.insert(identity, name.into()) {
            None => Ok(()),
            Some(other) => Err(Error::Input(format!(
                "{other} and {name} hold the same data, which would count twice: give one source \
                 for each primary, or compare them with `cotenant diff`"
            ))),
        }
    }

    /// Scans a snapshot, or returns a saved report.
    fn read(&mut self, opened: &Opened, raw: impl Read) -> Result<Option<Report>, Error> {
        let (name, done) = (&opened.name, Cell::new(0));
        self.claim(opened.identity.clone(), name)?;
        let unreadable = |cause| Error::File { name: name.clone(), cause };
        let plain = decompressed(Counted(raw, &done)).map_err(unreadable)?;
        let (start, plain) = sniff(plain, 64).map_err(unreadable)?;
        if start
            .strip_prefix("\u{feff}".as_bytes())
            .unwrap_or(&start)
            .trim_ascii()
            .starts_with(b"{")
        {
            if self.is_several || self.observer.lists_keys() {
                let why = "is a saved report, which holds no keys to list or to add to others";
                return Err(Error::Input(format!("{name} {why}")));
            }
            return Report::from_json(plain)
                .map(Some)
                .map_err(|why| Error::Input(format!("{name}: {why}")));
        }

        let damaged = |cause| Error::Snapshot { name: name.clone(), cause };
        let mut reader = Reader::new(plain).map_err(damaged)?;
        if let Some(id) = reader.metadata().replication_id.clone() {
            self.claim(id, name)?;
        }
        let taken_at_ms = reader.metadata().created_at_ms.unwrap_or(unix_ms(opened.modified));
        self.scanner.begin_node(name, taken_at_ms);
        self.observer.begin(name, Unit::Bytes, opened.size);
        let (observer, options) = (&mut *self.observer, self.scanner.options().clone());
        let (lists_keys, mut shown) = (observer.lists_keys(), 0);
        self.scanner.add_in_parallel(|key| {
            let has_key = reader.read_key(key).map_err(damaged)?;
            if has_key && lists_keys {
                let tenant = options.owner(&key.name).map(|owner| owner.id);
                observer.key(key, tenant, true).map_err(Error::Output)?;
            }
            if shown != done.get() {
                shown = done.get();
                observer.progress(shown);
            }
            Ok(has_key)
        })?;
        self.end_snapshot(opened, reader.metadata());
        Ok(None)
    }

    fn end_snapshot(&mut self, opened: &Opened, metadata: &Metadata) {
        let node = self.scanner.end_node(metadata.server, metadata.is_cluster_node);
        node.used_memory_bytes = metadata.used_memory;
        node.rdb_version = Some(metadata.rdb_version);
        node.function_libraries = Some(metadata.function_libraries);

        let mut note = |note: String| self.scanner.note(format!("{}: {note}", opened.name));
        let later = opened.later_bytes + metadata.trailing_bytes;
        if metadata.is_aof_base && later > 0 {
            note(format!("{} of commands after the AOF's base are not counted", size(later)));
        } else if metadata.is_aof_base {
            note("this is an AOF's base, as of its last rewrite".into());
        } else if !matches!(later, 0 | 40) {
            note(format!("{} after the end of the snapshot are ignored", size(later)));
        }
        if !metadata.has_checksum {
            note("there is no checksum, so only the structure was verified".into());
        }
        if metadata.is_importing_slots {
            note("the node was importing slots, whose keys another node holds too".into());
        }
        for module in &metadata.modules {
            note(format!("what the module {module} keeps outside keys is not counted"));
        }
    }
}
