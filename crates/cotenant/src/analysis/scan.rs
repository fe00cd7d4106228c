//! `cotenant scan`.

use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, bail};
use clap::ValueEnum;
use cotenant_insight::Report;
use cotenant_snapshot::Reader;
use cotenant_snapshot::files::decompressed;
use serde_json::{Map, Value};

use super::flags::ScanFlags;
use super::keys::KeyPrinter;
use super::sections::{Row, Section};
use super::{html, prose};
use crate::output::{self, Format, inert};

#[derive(clap::Args)]
pub struct Args {
    /// RDB files (plain, gzip or zstd; one for each primary of a cluster), `-` for stdin, an AOF's
    /// directory, a saved report, or the URL of a server, a cluster node or a Sentinel
    #[arg(required = true, value_name = "SOURCE")]
    sources: Vec<PathBuf>,
    /// How to print the results
    #[arg(long, value_enum, default_value_t, ignore_case = true)]
    format: ReportFormat,
    /// Print a row for each key in place of the report
    #[arg(long)]
    keys: bool,
    /// Print all the rows of one part of the report
    #[arg(long, value_enum, ignore_case = true, conflicts_with = "keys")]
    section: Option<Section>,
    /// Rows of each part in a table [default: 10] or a page [default: 100]
    #[arg(long, value_name = "COUNT")]
    top: Option<usize>,
    /// Also save the report as JSON, for `diff`, `gate` and `doctor --history`
    #[arg(long, value_name = "FILE")]
    save: Option<PathBuf>,
    /// Also write the report as one HTML page
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,
    #[command(flatten)]
    scan: ScanFlags,
}

#[derive(Clone, Copy, Default, ValueEnum)]
enum ReportFormat {
    #[default]
    Table,
    Json,
    Jsonl,
    Csv,
    Html,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let format = match args.format {
        ReportFormat::Table => Some(Format::Table),
        ReportFormat::Json => Some(Format::Json),
        ReportFormat::Jsonl => Some(Format::Jsonl),
        ReportFormat::Csv => Some(Format::Csv),
        ReportFormat::Html if args.keys || args.section.is_some() => {
            bail!("HTML is for the whole report: choose another --format for --keys or --section")
        }
        ReportFormat::Html => None,
    };
    args.save
        .iter()
        .chain(&args.html)
        .try_for_each(|path| check_destination(path, &args.sources))?;
    let mut printer = format.filter(|_| args.keys).map(KeyPrinter::new);
    let report = match &mut printer {
        Some(printer) => args.scan.observed_report(&args.sources, printer)?,
        None => args.scan.report(&args.sources)?,
    };
    let page = |out: &mut dyn Write| {
        out.write_all(html::page(&report, args.top.unwrap_or(100)).as_bytes())
    };
    let json = |out: &mut dyn Write| output::write_document(out, &report);
    args.save.iter().try_for_each(|path| write_file(path, json))?;
    args.html.iter().try_for_each(|path| write_file(path, page))?;

    // Rows have no place for what the scan left out.
    if args.keys || args.section.is_some() {
        report.notes.iter().for_each(|note| eprintln!("note: {}", inert(note)));
    }
    if let Some(printer) = printer {
        printer.finish()?;
        return Ok(ExitCode::SUCCESS);
    }
    let mut out = BufWriter::new(io::stdout().lock());
    match (format, args.section) {
        (None, _) => page(&mut out)?,
        (Some(format), Some(section)) => {
            output::write(
                &mut out,
                format,
                section.rows(&report).take(args.top.unwrap_or(usize::MAX)),
            )?;
        }
        (Some(Format::Json), None) => json(&mut out)?,
        (Some(Format::Table), None) => prose::report(&mut out, &report, args.top.unwrap_or(10))?,
        (Some(format), None) => write_all_rows(&mut out, format, &report)?,
    }
    out.flush()?;
    Ok(ExitCode::SUCCESS)
}

/// Before a scan that may take long, and so that a slip cannot overwrite a snapshot.
fn check_destination(path: &Path, sources: &[PathBuf]) -> anyhow::Result<()> {
    let real = path.canonicalize().ok();
    if real.is_some() && sources.iter().any(|source| source.canonicalize().ok() == real) {
        bail!("{} is a source of this scan, so it cannot take its output", path.display());
    }
    // As after `scan --save *.rdb`, where the first snapshot is taken for the destination.
    let is_snapshot = |file| decompressed(file).is_ok_and(|plain| Reader::new(plain).is_ok());
    if path.is_file() && File::open(path).is_ok_and(is_snapshot) {
        bail!("{} is a snapshot, which the report would overwrite", path.display());
    }
    if path.parent().is_some_and(|folder| folder != Path::new("") && !folder.is_dir()) {
        bail!("cannot write {}: its directory does not exist", path.display());
    }
    Ok(())
}

fn write_file(path: &Path, write: impl Fn(&mut dyn Write) -> io::Result<()>) -> anyhow::Result<()> {
    (File::create(path).map(BufWriter::new))
        .and_then(|mut file| write(&mut file).and_then(|()| file.flush()))
        .with_context(|| format!("cannot write {}", path.display()))
}

/// Each row names its section. In CSV all rows have the columns of all sections.
fn write_all_rows(out: impl Write, format: Format, report: &Report) -> io::Result<()> {
    let sections = Section::value_variants().iter();
    let mut blank = Map::from_iter([("section".into(), Value::Null)]);
    if format == Format::Csv {
        let first_rows = sections.clone().filter_map(|section| section.rows(report).next());
        blank.extend(first_rows.flatten().map(|(column, _)| (column, Value::Null)));
    }
    let rows = sections.flat_map(|section| {
        let mut start = blank.clone();
        start["section"] = section.name().into();
        section.rows(report).map(move |row| start.clone().into_iter().chain(row).collect::<Row>())
    });
    output::write(out, format, rows)
}
