//! `cotenant diff`.

use std::io::{self, BufWriter, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use cotenant_insight::diff::{Change, changes};
use cotenant_insight::gate::Percent;
use cotenant_insight::text::{count, time};

use super::flags::ScanFlags;
use crate::output::{self, Format, FormatFlag, inert};

#[derive(clap::Args)]
pub struct Args {
    /// A saved report or a snapshot
    old: PathBuf,
    /// A later one, or a server's URL
    new: PathBuf,
    /// Flag what grew by more than this
    #[arg(long, value_name = "PERCENT", default_value = "20%")]
    flag_above: Percent,
    /// Tenants, patterns and big keys in a table; flagged ones come first
    #[arg(long, value_name = "COUNT", default_value_t = 20)]
    top: usize,
    #[command(flatten)]
    output: FormatFlag,
    #[command(flatten)]
    scan: ScanFlags,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let (old, new) = (args.scan.report(&[args.old])?, args.scan.report(&[args.new])?);
    old.notes.iter().chain(&new.notes).for_each(|note| eprintln!("note: {}", inert(note)));
    let mut changes = changes(&old, &new, args.flag_above.0)?;
    if args.output.format != Format::Table {
        output::print(args.output.format, changes)?;
        return Ok(ExitCode::SUCCESS);
    }
    let (all, flagged) = (changes.len(), changes.iter().filter(|change| change.flagged).count());
    let mut shown = Vec::<&Change>::new();
    for scope in changes.chunk_by_mut(|a, b| a.scope == b.scope) {
        scope.sort_by_key(|change| {
            (!change.flagged, std::cmp::Reverse(change.change_bytes.unsigned_abs()))
        });
        shown.extend(scope.iter().take(args.top));
    }
    let mut out = BufWriter::new(io::stdout().lock());
    let (from, to, flagged) = (time(old.taken_at_ms), time(new.taken_at_ms), count(flagged as u64));
    writeln!(
        out,
        "From {from} to {to}: {flagged} flagged as new or grown by over {}%.\n",
        args.flag_above.0
    )?;
    output::write(&mut out, Format::Table, &shown)?;
    if all > shown.len() {
        writeln!(
            out,
            "and {} more: raise --top, or choose another --format",
            count((all - shown.len()) as u64)
        )?;
    }
    out.flush()?;
    Ok(ExitCode::SUCCESS)
}
