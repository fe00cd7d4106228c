//! Reports and findings for a terminal.

use std::io::{self, Write};

use clap::ValueEnum;
use cotenant_insight::text::{count, percent, plural, share, size, time};
use cotenant_insight::{Finding, Report};

use super::sections::Section;
use crate::output::{self, Format, inert};

pub fn headline(report: &Report) -> String {
    let total = &report.total;
    format!(
        "{} of {} take {}, as of {}. {} of the keys ({}) have no TTL.",
        plural(total.keys, "key"),
        plural(report.tenants.len() as u64, "tenant"),
        size(total.bytes),
        time(report.taken_at_ms),
        percent(share(total.keys_without_ttl, total.keys)),
        size(total.without_ttl_bytes),
    )
}

pub fn report(out: &mut impl Write, report: &Report, top: usize) -> io::Result<()> {
    writeln!(out, "{}", headline(report))?;
    report.notes.iter().try_for_each(|note| writeln!(out, "Note: {}", inert(note)))?;
    findings(out, &report.findings)?;
    for section in Section::value_variants() {
        let (rows, more) = section.excerpt(report, top);
        if let Some(title) = section.title().filter(|_| !rows.is_empty()) {
            writeln!(out, "\n{title}")?;
            output::write(&mut *out, Format::Table, rows)?;
            if more > 0 {
                writeln!(out, "and {} more: --section {}", count(more as u64), section.name())?;
            }
        }
    }
    Ok(())
}

pub fn findings(out: &mut impl Write, findings: &[Finding]) -> io::Result<()> {
    for finding in findings {
        let severity = finding.severity.to_string().to_uppercase();
        writeln!(out, "\n{severity} {}: {}", finding.check, inert(&finding.summary))?;
        if !finding.nodes.is_empty() {
            writeln!(out, "  on {}", inert(&finding.nodes.join(", ")))?;
        }
        finding.evidence.iter().try_for_each(|line| writeln!(out, "  - {}", inert(line)))?;
        writeln!(out, "  Fix: {}", inert(&finding.fix))?;
        finding.commands.iter().try_for_each(|command| writeln!(out, "    {}", inert(command)))?;
    }
    Ok(())
}
