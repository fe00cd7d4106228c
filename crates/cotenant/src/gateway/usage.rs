//! `usage`: what tenants have used, and what it costs.

use std::process::ExitCode;
use std::time::Duration;

use clap::Args;
use cotenant_usage::Report;
use serde_json::Value;

use crate::admin_client::AdminFlags;
use crate::output::{self, Format, FormatFlag, inert};

#[derive(Args)]
pub struct Flags {
    /// Only these tenants
    #[arg(value_name = "TENANT")]
    tenants: Vec<String>,
    #[arg(long, value_name = "TENANT", value_delimiter = ',', hide = true)]
    tenant: Vec<String>,
    /// A calendar month in UTC, such as 2027-01 [default: the current one]
    #[arg(long, conflicts_with_all = ["from", "to"])]
    month: Option<String>,
    /// The start: 2027-01-31, 2027-01-31T09:00 (UTC unless it has an offset), or how long ago,
    /// such as 7d. Usage is kept by the hour, so a period is widened to whole hours
    #[arg(long, value_name = "TIME", visible_alias = "since")]
    from: Option<String>,
    /// The end, which is left out [default: now]
    #[arg(long, value_name = "TIME", visible_alias = "until")]
    to: Option<String>,
    /// What one line covers
    #[arg(long, default_value = "total", ignore_case = true)]
    #[arg(value_parser = ["total", "month", "day", "hour"])]
    by: String,
    #[command(flatten)]
    format: FormatFlag,
    #[command(flatten)]
    gateway: AdminFlags,
}

/// Fails with 1, after printing what there is, if usage may be missing.
pub fn run(flags: Flags) -> anyhow::Result<ExitCode> {
    let tenants = [flags.tenants, flags.tenant].concat().join(",");
    let given = [
        ("tenants", Some(tenants).filter(|tenants| !tenants.is_empty())),
        ("month", flags.month),
        ("from", flags.from),
        ("to", flags.to),
        ("by", Some(flags.by.to_ascii_lowercase())),
    ];
    let query: Vec<_> =
        given.iter().filter_map(|(name, value)| Some((*name, value.as_deref()?))).collect();
    let mut client = flags.gateway.client()?;
    client.timeout = Duration::from_secs(600);
    let report: Report = client.get(&["usage"], &query)?;

    match flags.format.format {
        Format::Table => print_table(&report, flags.by.eq_ignore_ascii_case("total"))?,
        format => output::print(format, &report.usage)?,
    }
    if let Some(oldest) = &report.kept_since {
        eprintln!("note: usage is kept only since {} (`retention` in [usage])", inert(oldest));
    }
    report.gaps.iter().for_each(|gap| eprintln!("warning: this is incomplete: {}", inert(gap)));
    Ok(if report.gaps.is_empty() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

/// What every line would repeat goes above the table.
fn print_table(report: &Report, is_total: bool) -> anyhow::Result<()> {
    let currency = report.usage.first().and_then(|line| line.currency.as_deref());
    let currency = currency.map(|name| format!(", in {name}")).unwrap_or_default();
    let what = if report.usage.is_empty() { "No usage" } else { "Usage" };
    eprintln!("{}", inert(&format!("{what} from {} to {}{currency}", report.from, report.to)));

    let mut rows: Vec<serde_json::Map<String, Value>> =
        serde_json::from_value(serde_json::to_value(&report.usage)?)?;
    for column in ["currency", "to"].into_iter().chain(is_total.then_some("from")) {
        rows.iter_mut().for_each(|row| drop(row.shift_remove(column)));
    }
    for column in ["gib_hours", "memory_cost", "requests_cost", "traffic_cost", "cost"] {
        let lengths = rows.iter().filter_map(|row| Some(row[column].as_str()?.len()));
        let width = lengths.fold(column.len(), usize::max);
        for row in &mut rows {
            row[column] = format!("{:>width$}", row[column].as_str().unwrap_or_default()).into();
        }
    }
    Ok(output::print(Format::Table, rows)?)
}
