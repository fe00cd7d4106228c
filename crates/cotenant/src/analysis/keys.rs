//! `scan --keys`: a row for each key, as it is read.

use std::borrow::Cow;
use std::io::{self, BufWriter, IsTerminal, StdoutLock};

use cotenant_insight::sources::{Observer, Unit};
use cotenant_insight::text;
use cotenant_snapshot::Key;
use serde::Serialize;

use super::progress::Progress;
use crate::output::{Format, RowWriter};

#[derive(Serialize)]
struct Row<'a> {
    db: u32,
    /// JSON has only the one that applies. Tables and CSV need both columns in every row.
    #[serde(skip_serializing_if = "Option::is_none")]
    key: Option<Option<&'a str>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    key_hex: Option<Option<String>>,
    #[serde(rename = "type")]
    kind: &'a str,
    elements: Option<u64>,
    bytes: u64,
    expires_at_ms: Option<i64>,
    tenant: Option<Cow<'a, str>>,
}

pub struct KeyPrinter {
    rows: RowWriter<BufWriter<StdoutLock<'static>>>,
    has_columns: bool,
    progress: Progress,
}

impl KeyPrinter {
    pub fn new(format: Format) -> Self {
        let rows = RowWriter::new(BufWriter::with_capacity(64 << 10, io::stdout().lock()), format);
        Self {
            rows,
            has_columns: matches!(format, Format::Table | Format::Csv),
            progress: Progress::default(),
        }
    }

    pub fn finish(self) -> io::Result<()> {
        self.rows.finish()
    }
}

impl Observer for KeyPrinter {
    fn begin(&mut self, node: &str, unit: Unit, total: Option<u64>) {
        // A bar would be drawn over the rows.
        if !io::stdout().is_terminal() {
            self.progress.begin(node, unit, total);
        }
    }

    fn progress(&mut self, done: u64) {
        self.progress.progress(done);
    }

    fn lists_keys(&self) -> bool {
        true
    }

    fn key(&mut self, key: &Key, tenant: Option<&[u8]>, has_length: bool) -> io::Result<()> {
        let name = str::from_utf8(&key.name).ok();
        self.rows.row(&Row {
            db: key.db,
            key: (self.has_columns || name.is_some()).then_some(name),
            key_hex: (self.has_columns || name.is_none())
                .then(|| name.is_none().then(|| hex::encode(&key.name))),
            kind: key.kind.name(),
            elements: has_length.then_some(key.elements),
            bytes: key.cost.reported,
            expires_at_ms: key.expires_at_ms,
            tenant: tenant
                .map(|id| str::from_utf8(id).map_or_else(|_| text::name(id).into(), Cow::from)),
        })
    }
}
