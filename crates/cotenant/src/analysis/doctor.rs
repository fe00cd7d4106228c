//! `cotenant doctor`.

use std::io::{self, BufWriter, Write};
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::ensure;
use clap::ValueEnum;
use cotenant_insight::Severity;
use cotenant_insight::doctor::{Diagnosis, Options, Unchecked, collect, diagnose};
use cotenant_insight::live::WalkOptions;
use cotenant_tenancy::{ByteSize, TimeSpan};

use super::flags::ScanFlags;
use super::progress::Progress;
use super::prose;
use crate::output::{self, Format, FormatFlag, inert};

#[derive(clap::Args)]
pub struct Args {
    /// A server, a cluster node or a Sentinel, as redis://user:password@host:port
    url: String,
    // Taken only to be refused: clap's own message would quote a second URL with its password.
    #[arg(hide = true)]
    more_urls: Vec<String>,
    /// How long to watch the load
    #[arg(long, value_name = "TIME", default_value_t = TimeSpan(Options::default().watch))]
    watch: TimeSpan,
    /// The longest that reading the keys may take; 0s leaves them unread
    #[arg(long, value_name = "TIME", default_value = "1m")]
    scan_for: TimeSpan,
    /// Find hot keys by running a HOTKEYS session (Redis 8.6) while watching, and then reset it
    #[arg(long)]
    track_hot_keys: bool,
    /// Reports saved earlier by `scan --save`, for a forecast
    #[arg(long, value_name = "FILE", num_args = 1..)]
    history: Vec<PathBuf>,
    /// The most memory that one instance should hold
    #[arg(long, value_name = "SIZE", default_value_t = ByteSize(Options::default().max_instance_bytes))]
    max_instance: ByteSize,
    /// Exit with 1 if a finding is this bad or worse
    #[arg(long, value_enum, value_name = "SEVERITY", ignore_case = true)]
    fail_on: Option<Threshold>,
    #[command(flatten)]
    output: FormatFlag,
    #[command(flatten)]
    scan: ScanFlags,
}

#[derive(Clone, Copy, ValueEnum)]
enum Threshold {
    Warning,
    Severe,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    ensure!(args.more_urls.is_empty(), "give one URL: the other nodes are found from it");
    let target = args.url.parse()?;
    ensure!(args.watch.0 >= Duration::from_millis(100), "--watch must be at least 100ms");
    let time_limit = Some(args.scan_for.0);
    let options = Options {
        scan: args.scan.options(),
        walk: (!args.scan_for.0.is_zero()).then(|| WalkOptions { time_limit, ..args.scan.walk() }),
        watch: args.watch.0,
        track_hot_keys: args.track_hot_keys,
        max_instance_bytes: args.max_instance.0,
        history: args
            .history
            .into_iter()
            .map(|path| args.scan.report(&[path]))
            .collect::<Result<_, _>>()?,
    };
    let facts = collect(&target, &options, &mut Progress::default())?;
    let diagnosis = diagnose(&facts, &options);
    let threshold = args.fail_on.map(|threshold| match threshold {
        Threshold::Warning => Severity::Warning,
        Threshold::Severe => Severity::Severe,
    });
    let has_failed = threshold
        .is_some_and(|least| diagnosis.findings.iter().any(|found| found.severity >= least));
    super::verdict(print(&diagnosis, args.output.format), has_failed)
}

fn print(diagnosis: &Diagnosis, format: Format) -> io::Result<()> {
    let mut out = BufWriter::new(io::stdout().lock());
    match format {
        Format::Table => write_prose(&mut out, diagnosis)?,
        Format::Json => output::write_document(&mut out, diagnosis)?,
        Format::Jsonl | Format::Csv => {
            diagnosis.unchecked.iter().for_each(|gap| eprintln!("not checked: {}", describe(gap)));
            output::write(&mut out, format, &diagnosis.findings)?;
        }
    }
    out.flush()
}

fn describe(gap: &Unchecked) -> String {
    inert(&gap.to_string()).into_owned()
}

fn write_prose(out: &mut impl Write, diagnosis: &Diagnosis) -> io::Result<()> {
    output::write(&mut *out, Format::Table, &diagnosis.nodes)?;
    prose::findings(out, &diagnosis.findings)?;
    if !diagnosis.unchecked.is_empty() {
        writeln!(out, "\nNot checked, or only in part:")?;
        diagnosis.unchecked.iter().try_for_each(|gap| writeln!(out, "  - {}", describe(gap)))?;
    }
    let [severe, warnings, notices] =
        [Severity::Severe, Severity::Warning, Severity::Notice].map(|severity| {
            diagnosis.findings.iter().filter(|found| found.severity == severity).count()
        });
    writeln!(out, "\nSevere: {severe}. Warnings: {warnings}. Notices: {notices}.")
}
