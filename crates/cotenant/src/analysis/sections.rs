//! The parts of a report as rows, which tables, CSV and the HTML page share.

use clap::ValueEnum;
use cotenant_insight::Report;
use cotenant_insight::report::Group;
use cotenant_insight::text::{share, time};
use serde::Serialize;
use serde_json::{Map, Value, json};

pub type Row = Map<String, Value>;

/// Made one at a time: there can be 100,000 tenants.
type Rows<'a> = Box<dyn ExactSizeIterator<Item = Row> + 'a>;

const NO_TENANT: &str = "(no tenant)";

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Section {
    Total,
    Notes,
    Findings,
    Nodes,
    Tenants,
    Patterns,
    Types,
    Databases,
    BigKeys,
    Storms,
    Expiry,
    Idle,
    HotKeys,
    HashTags,
    Slots,
}

fn row(fields: impl Serialize) -> Row {
    match serde_json::to_value(fields) {
        Ok(Value::Object(row)) => row,
        _ => unreachable!("rows are made of plain structs"),
    }
}

/// With times as dates: `expires_at_ms` becomes `expires_at`.
fn rows<T: Serialize>(items: &[T]) -> Rows<'_> {
    let dated = |(name, value): (String, Value)| match name.strip_suffix("_ms") {
        Some(name) => (name.into(), value.as_i64().map(time).into()),
        None => (name, value),
    };
    Box::new(items.iter().map(move |item| row(item).into_iter().map(dated).collect()))
}

fn groups<'a>(report: &'a Report, groups: impl ExactSizeIterator<Item = Group> + 'a) -> Rows<'a> {
    Box::new(groups.map(|Group { name, tally }| {
        let percent = (1e4 * share(tally.bytes, report.total.bytes)).round() / 100.0;
        // The placeholders fix the order of the columns.
        let mut first = row(json!({"name": name, "keys": 0, "bytes": 0, "percent": percent}));
        first.extend(row(tally));
        first
    }))
}

/// The tenants and the keys without one, largest first.
pub fn tenants(report: &Report) -> Vec<Group> {
    let mut groups = report.tenants.clone();
    let tally = report.without_tenant;
    if tally.keys > 0 {
        let place = groups.partition_point(|group| group.tally.bytes >= tally.bytes);
        groups.insert(place, Group { name: NO_TENANT.into(), tally });
    }
    groups
}

impl Section {
    pub fn name(self) -> String {
        self.to_possible_value().expect("no variant is hidden").get_name().into()
    }

    /// None for those that a reader gets as prose or as a chart.
    pub fn title(self) -> Option<&'static str> {
        Some(match self {
            Self::Total | Self::Notes | Self::Findings | Self::Expiry => return None,
            Self::Nodes => "Nodes",
            Self::Tenants => "Tenants",
            Self::Patterns => "Key patterns",
            Self::Types => "Types",
            Self::Databases => "Databases",
            Self::BigKeys => "Big keys",
            Self::Storms => "Expiry storms",
            Self::Idle => "Idle time",
            Self::HotKeys => "Most used keys",
            Self::HashTags => "Hash tags",
            Self::Slots => "Heaviest slots",
        })
    }

    pub fn rows(self, report: &Report) -> Rows<'_> {
        match self {
            Self::Total => {
                groups(report, [Group { name: "all keys".into(), tally: report.total }].into_iter())
            }
            Self::Notes => Box::new(report.notes.iter().map(|note| row(json!({"note": note})))),
            Self::Findings => rows(&report.findings),
            Self::Nodes => rows(&report.nodes),
            Self::Tenants => groups(report, tenants(report).into_iter()),
            Self::Patterns => groups(report, report.patterns.iter().cloned()),
            Self::Types => groups(report, report.types.iter().cloned()),
            Self::Databases => groups(report, report.databases.iter().cloned()),
            Self::BigKeys => rows(&report.biggest_keys),
            Self::Storms => rows(&report.expiry_storms),
            Self::Expiry => rows(&report.expiry_timeline),
            Self::Idle => groups(report, report.idle.iter().cloned()),
            Self::HotKeys => rows(&report.hottest_keys),
            Self::HashTags => rows(&report.hash_tags),
            Self::Slots => rows(&report.heaviest_slots),
        }
    }

    /// The first `top` rows without the columns that say nothing here, and how many rows follow.
    pub fn excerpt(self, report: &Report, top: usize) -> (Vec<Row>, usize) {
        let rows = self.rows(report);
        let more = rows.len().saturating_sub(top);
        let mut rows: Vec<Row> = rows.take(top).collect();
        let says_something = |column: &&String| match &column[..] {
            "without_ttl_bytes" => false,
            "node" | "slot" if self != Self::Slots && self != Self::HashTags => {
                report.nodes.len() > 1
            }
            _ => rows.iter().any(|row| !row[*column].is_null() && row[*column] != 0),
        };
        let columns: Vec<String> =
            rows.first().into_iter().flat_map(Row::keys).filter(says_something).cloned().collect();
        rows.iter_mut().for_each(|row| row.retain(|column, _| columns.contains(column)));
        (rows, more)
    }
}
