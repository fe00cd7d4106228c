//! The report as one page. It has no scripts and loads nothing, and its policy forbids both.

use clap::ValueEnum;
use cotenant_insight::text::count;
use cotenant_insight::{Finding, Report};

use super::sections::{self, Row, Section};
use super::{charts, prose};
use crate::output::{inert, table_cell};

/// `text` for an element's content or a quoted attribute.
pub fn escape(text: &str) -> String {
    let markup = [('&', "&amp;"), ('<', "&lt;"), ('>', "&gt;"), ('"', "&quot;"), ('\'', "&#39;")];
    markup
        .into_iter()
        .fold(inert(text).into_owned(), |text, (sign, entity)| text.replace(sign, entity))
}

pub fn page(report: &Report, top: usize) -> String {
    let mut body =
        format!("<h1>Memory report</h1>\n<p class=lead>{}</p>\n", escape(&prose::headline(report)));
    body.extend(report.notes.iter().map(|note| format!("<p class=note>{}</p>\n", escape(note))));
    let mut add = |title: &str, content: String| {
        if !content.is_empty() {
            body += &format!("<section><h2>{title}</h2>\n{content}</section>\n");
        }
    };
    add("Findings", report.findings.iter().map(finding).collect());
    if !report.tenants.is_empty() {
        add("Memory by tenant", charts::treemap(&sections::tenants(report)));
    }
    add("Memory by key pattern", charts::treemap(&report.patterns));
    add("Expiry timeline", charts::timeline(&report.expiry_timeline, &report.expiry_storms));
    for section in Section::value_variants() {
        if let Some(title) = section.title() {
            add(title, table(section.excerpt(report, top)));
        }
    }
    format!(
        "<!doctype html>\n<html lang=en>\n<meta charset=utf-8>\n\
         <meta name=viewport content=\"width=device-width, initial-scale=1\">\n\
         <meta http-equiv=Content-Security-Policy content=\"default-src 'none'; style-src 'unsafe-inline'\">\n\
         <title>cotenant memory report</title>\n<style>\n{}</style>\n<main>\n{body}</main>\n</html>\n",
        include_str!("report.css")
    )
}

fn finding(finding: &Finding) -> String {
    let lines = finding.nodes.iter().chain(&finding.evidence);
    let evidence: String = lines.map(|line| format!("<li>{}</li>", escape(line))).collect();
    let (severity, summary, fix) =
        (finding.severity, escape(&finding.summary), escape(&finding.fix));
    format!(
        "<details class={severity}><summary><b>{severity}</b> {summary}</summary>\
         <ul>{evidence}</ul><p>{fix}</p></details>\n"
    )
}

fn table((rows, more): (Vec<Row>, usize)) -> String {
    let Some(first) = rows.first() else { return String::new() };
    let class = |column: &str| {
        if rows.iter().any(|row| row[column].is_number()) { " class=number" } else { "" }
    };
    let columns: Vec<_> = first.keys().map(|column| (column, class(column))).collect();
    let mut html = String::from("<div class=scroll><table>\n<tr>");
    html.extend(
        columns
            .iter()
            .map(|(column, class)| format!("<th{class}>{}</th>", column.replace('_', " "))),
    );
    for row in &rows {
        html += "</tr>\n<tr>";
        html.extend(columns.iter().map(|(column, class)| {
            format!("<td{class}>{}</td>", escape(&table_cell(column, row.get(*column))))
        }));
    }
    html += "</tr>\n</table></div>\n";
    if more > 0 {
        format!("{html}<p class=more>and {} more</p>\n", count(more as u64))
    } else {
        html
    }
}
