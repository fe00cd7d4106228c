//! `cotenant gate`.

use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use cotenant_insight::gate::{Budgets, Verdict};
use cotenant_insight::text::{count, plural};
use cotenant_tenancy::config::parse_toml;

use super::flags::ScanFlags;
use crate::output::{self, Format, FormatFlag, inert};

#[derive(clap::Args)]
pub struct Args {
    /// What to judge: anything that `scan` takes
    #[arg(required = true, value_name = "SOURCE")]
    sources: Vec<PathBuf>,
    /// The TOML file of budgets
    #[arg(long, alias = "budget", value_name = "FILE")]
    budgets: PathBuf,
    /// An earlier report or snapshot, for `max_growth`
    #[arg(long, value_name = "FILE")]
    baseline: Option<PathBuf>,
    #[command(flatten)]
    output: FormatFlag,
    #[command(flatten)]
    scan: ScanFlags,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let budgets: Budgets = parse_toml(&args.budgets)?;
    budgets.validate(args.baseline.is_some())?;
    let baseline = args.baseline.map(|path| args.scan.report(&[path])).transpose()?;
    let report = args.scan.report(&args.sources)?;
    report.notes.iter().for_each(|note| eprintln!("note: {}", inert(note)));
    let verdicts = budgets.judge(&report, baseline.as_ref())?;
    let printed = match args.output.format {
        Format::Table => print_failures(&verdicts),
        format => output::print(format, &verdicts),
    };
    super::verdict(printed, verdicts.iter().any(|verdict| !verdict.passed))
}

fn print_failures(verdicts: &[Verdict]) -> io::Result<()> {
    let failures: Vec<_> = verdicts.iter().filter(|verdict| !verdict.passed).collect();
    output::print(Format::Table, &failures)?;
    let all = plural(verdicts.len() as u64, "limit");
    match failures.len() {
        0 => writeln!(io::stdout(), "Passed: {all} kept."),
        failed => writeln!(io::stdout(), "Failed: {} of {all} exceeded.", count(failed as u64)),
    }
}
