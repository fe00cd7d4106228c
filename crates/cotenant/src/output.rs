//! Rows as a table, JSON, JSON lines or CSV.
//!
//! A row is any struct or map that serde can write. JSON keeps its values exactly. Tables and CSV
//! are read by people and spreadsheets, so text in them is made inert: key names come from tenants.

use std::borrow::Cow;
use std::io::{self, BufWriter, Write};

use clap::{Args, ValueEnum};
use comfy_table::{CellAlignment, Table, presets};
pub use cotenant_insight::text::human_bytes;
use serde::Serialize;
use serde_json::{Map, Value};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, ValueEnum)]
pub enum Format {
    #[default]
    Table,
    Json,
    Jsonl,
    Csv,
}

/// The `--format` flag, for `#[command(flatten)]`.
#[derive(Args, Clone, Copy, Debug)]
pub struct FormatFlag {
    /// How to print the results
    #[arg(long, value_enum, default_value_t, ignore_case = true)]
    pub format: Format,
}

/// Prints all of `rows` to stdout.
pub fn print<T: Serialize>(format: Format, rows: impl IntoIterator<Item = T>) -> io::Result<()> {
    write(BufWriter::new(io::stdout().lock()), format, rows)
}

pub fn write<T: Serialize>(
    out: impl Write,
    format: Format,
    rows: impl IntoIterator<Item = T>,
) -> io::Result<()> {
    let mut writer = RowWriter::new(out, format);
    rows.into_iter().try_for_each(|row| writer.row(&row))?;
    writer.finish()
}

/// One JSON value, for a result that is more than rows.
pub fn write_document(mut out: impl Write, document: &impl Serialize) -> io::Result<()> {
    serde_json::to_writer_pretty(&mut out, document)?;
    writeln!(out)
}

/// A table is aligned and printed in pages of this many rows, which bounds its memory.
const TABLE_PAGE_ROWS: usize = 10_000;

/// Writes rows as they come. In tables and CSV the first row's fields name the columns.
///
/// In a table, numbers in a column named `bytes` or `*_bytes` are shown with a unit.
pub struct RowWriter<W: Write> {
    out: W,
    format: Format,
    columns: Vec<String>,
    page: Vec<Map<String, Value>>,
    started: bool,
}

impl<W: Write> RowWriter<W> {
    pub fn new(out: W, format: Format) -> Self {
        Self { out, format, columns: Vec::new(), page: Vec::new(), started: false }
    }

    pub fn row(&mut self, row: &impl Serialize) -> io::Result<()> {
        let first = !std::mem::replace(&mut self.started, true);
        match self.format {
            Format::Json => {
                self.out.write_all(if first { b"[\n" } else { b",\n" })?;
                Ok(serde_json::to_writer(&mut self.out, row)?)
            }
            Format::Jsonl => {
                serde_json::to_writer(&mut self.out, row)?;
                self.out.write_all(b"\n")
            }
            Format::Table | Format::Csv => {
                let Value::Object(fields) = serde_json::to_value(row)? else {
                    return Err(io::Error::other("a row must be a struct or a map"));
                };
                if first {
                    self.columns = fields.keys().cloned().collect();
                }
                self.page.push(fields);
                match self.format {
                    Format::Csv => self.write_csv(first),
                    _ if self.page.len() == TABLE_PAGE_ROWS => self.write_table(),
                    _ => Ok(()),
                }
            }
        }
    }

    /// Makes every row so far visible, for output that follows a live source.
    pub fn flush(&mut self) -> io::Result<()> {
        if !self.page.is_empty() {
            self.write_table()?;
        }
        self.out.flush()
    }

    pub fn finish(mut self) -> io::Result<()> {
        if self.format == Format::Json {
            self.out.write_all(if self.started { b"\n]\n" } else { b"[]\n" })?;
        }
        self.flush()
    }

    fn write_csv(&mut self, with_header: bool) -> io::Result<()> {
        let mut csv = csv::WriterBuilder::new().buffer_capacity(256).from_writer(Vec::new());
        if with_header {
            csv.write_record(self.columns.iter().map(|name| csv_text(name)))?;
        }
        for row in self.page.drain(..) {
            csv.write_record(self.columns.iter().map(|name| match row.get(name) {
                None | Some(Value::Null) => String::new(),
                Some(Value::Number(number)) => number.to_string(),
                Some(value) => csv_text(&plain(value)),
            }))?;
        }
        self.out.write_all(&csv.into_inner().map_err(|error| error.into_error())?)
    }

    fn write_table(&mut self) -> io::Result<()> {
        let mut table = Table::new();
        table.load_style(presets::NOTHING);
        table.set_header(self.columns.iter().map(|name| inert(name).to_uppercase()));
        for row in &self.page {
            table.add_row(self.columns.iter().map(|name| table_cell(name, row.get(name))));
        }
        for (column, name) in table.column_iter_mut().zip(&self.columns) {
            column.set_padding((0, 2));
            if self.page.iter().any(|row| row.get(name).is_some_and(Value::is_number)) {
                column.set_cell_alignment(CellAlignment::Right);
            }
        }
        self.page.clear();
        table.lines().try_for_each(|line| writeln!(self.out, "{}", line.trim_end()))
    }
}

pub fn table_cell(column: &str, value: Option<&Value>) -> String {
    let is_size = column == "bytes" || column.ends_with("_bytes");
    match value {
        None | Some(Value::Null) => "-".into(),
        Some(Value::Number(number)) => match (number.as_f64(), number.is_f64()) {
            (Some(bytes), _) if is_size => human_bytes(bytes),
            (Some(fraction), true) => format!("{fraction:.2}"),
            _ => number.to_string(),
        },
        Some(value) => inert(&plain(value)).into_owned(),
    }
}

fn plain(value: &Value) -> Cow<'_, str> {
    match value {
        Value::String(text) => text.into(),
        Value::Array(items) => items.iter().map(plain).collect::<Vec<_>>().join(", ").into(),
        other => other.to_string().into(),
    }
}

/// A spreadsheet runs a cell that starts with one of these as a formula, unless a quote leads.
fn csv_text(text: &str) -> String {
    let quote = if text.trim_start().starts_with(['=', '+', '-', '@']) { "'" } else { "" };
    format!("{quote}{}", inert(text))
}

/// `text` on one line, with whatever a terminal would obey or reorder written as an escape.
pub fn inert(text: &str) -> Cow<'_, str> {
    let is_active = |c: char| {
        c.is_control()
            || matches!(c, '\u{61c}' | '\u{200e}' | '\u{200f}')
            || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
    };
    if !text.contains(is_active) {
        return text.into();
    }
    let mut out = String::new();
    for c in text.chars() {
        if is_active(c) { out.extend(c.escape_default()) } else { out.push(c) }
    }
    out.into()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn render(format: Format, rows: &[Value]) -> String {
        let mut out = Vec::new();
        write(&mut out, format, rows).unwrap();
        String::from_utf8(out).unwrap()
    }

    fn hostile() -> [Value; 2] {
        [
            json!({"key": "=cmd(\"a\",1)", "bytes": 1536, "change": -3}),
            json!({"key": "\u{1b}[2J\n\u{202e}", "bytes": 7, "change": null}),
        ]
    }

    #[test]
    fn a_table_aligns_numbers_and_escapes_controls() {
        let expected = "KEY                    BYTES  CHANGE\n\
                        =cmd(\"a\",1)          1.5 KiB      -3\n\
                        \\u{1b}[2J\\n\\u{202e}      7 B       -\n";
        assert_eq!(render(Format::Table, &hostile()), expected);
    }

    #[test]
    fn csv_disarms_formulas_but_not_negative_numbers() {
        let expected =
            "key,bytes,change\n\"'=cmd(\"\"a\"\",1)\",1536,-3\n\\u{1b}[2J\\n\\u{202e},7,\n";
        assert_eq!(render(Format::Csv, &hostile()), expected);
    }

    #[test]
    fn json_keeps_values_exactly() {
        let parsed: Vec<Value> = serde_json::from_str(&render(Format::Json, &hostile())).unwrap();
        assert_eq!(parsed, hostile());
        let lines = render(Format::Jsonl, &hostile());
        assert!(lines.lines().map(|line| line.parse::<Value>().unwrap()).eq(hostile()));
        assert_eq!(render(Format::Json, &[]), "[]\n");
    }
}
