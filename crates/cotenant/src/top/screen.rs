//! The API's views as lines of text.

use cotenant_insight::text::{count, human_bytes, percent, plural, size, time};
use cotenant_monitor::views::{Action, Fix, Overview, Ranking, Suspect, TenantPage, TenantRow};
use cotenant_monitor::{Alert, Key, Rates};

use crate::output::inert;

const LISTED: usize = 5;
const TREND_COLUMNS: usize = 15;
const BARS: [char; 8] = ['▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];

#[derive(Clone, Copy)]
pub enum Style {
    Plain,
    Strong,
    Dim,
    Warning,
    Bad,
}

pub struct Line {
    /// With nothing in it that a terminal would obey.
    pub text: String,
    pub style: Style,
    /// The one that it opens.
    pub tenant: Option<String>,
}

impl Line {
    pub fn new(style: Style, text: impl AsRef<str>) -> Self {
        Self { text: inert(text.as_ref().trim_end()).into(), style, tenant: None }
    }
}

pub fn micros(micros: Option<f64>) -> String {
    match micros {
        None => "-".into(),
        Some(micros @ ..1000.0) => format!("{micros:.0} µs"),
        Some(micros @ ..1e6) => format!("{:.1} ms", micros / 1e3),
        Some(micros) => format!("{:.1} s", micros / 1e6),
    }
}

fn rate(per_second: f64) -> String {
    if per_second < 10.0 { format!("{per_second:.1}") } else { count(per_second.round() as u64) }
}

fn against(used: Option<u64>, limit: Option<u64>, show: fn(u64) -> String) -> String {
    let used = used.map_or("-".into(), show);
    limit.map_or(used.clone(), |limit| format!("{used} of {}", show(limit)))
}

fn name(Key { key, db, .. }: &Key) -> String {
    if *db == 0 { key.clone() } else { format!("{key} (db {db})") }
}

/// A heading and rows, in columns. `sides` has `<` or `>` for each. No rows, no table.
fn table<const N: usize>(sides: &str, heading: [&str; N], rows: Vec<[String; N]>) -> Vec<Line> {
    if rows.is_empty() {
        return Vec::new();
    }
    let all = [vec![heading.map(String::from)], rows].concat();
    let width = |at: usize| all.iter().map(|row| row[at].chars().count()).max().unwrap_or(0);
    let widths: [usize; N] = std::array::from_fn(width);
    let line = |(number, row): (usize, &[String; N])| {
        let cells = row.iter().zip(widths).zip(sides.chars()).map(|((cell, width), side)| {
            if side == '<' { format!("{cell:<width$}  ") } else { format!("{cell:>width$}  ") }
        });
        Line::new(if number == 0 { Style::Strong } else { Style::Plain }, String::from_iter(cells))
    };
    [Line::new(Style::Plain, "")].into_iter().chain(all.iter().enumerate().map(line)).collect()
}

fn summary(rates: &Rates) -> String {
    let (requests, time) = (rate(rates.requests_per_second), percent(rates.server_time));
    format!("{requests} requests/s, server time {time}, p99 {}", micros(rates.p99_us))
}

fn alerts(alerts: &[Alert]) -> impl Iterator<Item = Line> {
    let line = |it: &Alert| Line::new(Style::Warning, format!("{}: {}", it.kind, it.summary));
    let more = (alerts.len() > LISTED).then(|| format!("and {} more", alerts.len() - LISTED));
    alerts.iter().take(LISTED).map(line).chain(more.map(|more| Line::new(Style::Warning, more)))
}

/// The tenant, and its key if one stands out.
pub fn verdict(suspect: &Suspect) -> Vec<String> {
    let Suspect { tenant, pool, share, key, evidence, .. } = suspect;
    let who = format!("{tenant} takes {} of the server time on pool {pool}.", percent(*share));
    let what = key.as_ref().zip(evidence.as_ref());
    [who]
        .into_iter()
        .chain(what.map(|(key, what)| format!("Its key {} {what}.", name(key))))
        .collect()
}

fn fix(tenant: &str, Fix { title, action, .. }: &Fix) -> Line {
    let on_key = |verb, key: &Key| {
        let is_plain = |c: char| c.is_ascii_alphanumeric() || "_.:/@-".contains(c);
        let db = if key.db == 0 { String::new() } else { format!(" --db {}", key.db) };
        let is_word = key.key.chars().all(is_plain) && !key.key.starts_with('-');
        format!("key {verb} {tenant} {}{db}", if is_word { &key.key } else { "KEY" })
    };
    let command = action.as_ref().map(|action| match action {
        Action::Limit { max_ops } => format!("tenant set {tenant} max_ops={max_ops}"),
        Action::Quota => format!("tenant set {tenant} max_memory=SIZE"),
        Action::Split { key } => on_key("split", key),
        Action::Purge { key } => on_key("purge", key),
        Action::Move => format!("migrate {tenant} --to POOL"),
    });
    let command = command.map(|command| format!(": cotenant {command}")).unwrap_or_default();
    Line::new(Style::Plain, format!("  {title}{command}"))
}

fn trend(row: &TenantRow, top: f64) -> String {
    let bar =
        |value: &Option<f64>| value.map_or(' ', |it| BARS[((it / top * 8.0) as usize).min(7)]);
    row.trend[row.trend.len().saturating_sub(TREND_COLUMNS)..].iter().map(bar).collect()
}

pub fn fleet(now: &Overview, ranking: &Ranking) -> Vec<Line> {
    let (gateways, tenants) = (now.gateways.len() as u64, now.tenants as u64);
    let (gateways, tenants) = (plural(gateways, "gateway"), plural(tenants, "tenant"));
    let heading = format!("{gateways}, {tenants}, {}", summary(&now.rates));
    let mut lines = vec![Line::new(Style::Strong, heading)];
    if let Some(suspect) = &now.suspect {
        lines.extend(verdict(suspect).iter().map(|text| Line::new(Style::Warning, text)));
        lines.extend(suspect.fixes.iter().take(3).map(|it| fix(suspect.tenant.as_str(), it)));
    }
    lines.extend(alerts(&now.alerts));

    let pools = now.pools.iter().map(|pool| {
        let primaries = || pool.load.nodes.iter().filter(|node| node.is_primary);
        let memory = primaries().map(|node| node.memory_bytes).sum();
        let limit = primaries().map(|node| node.max_memory_bytes).sum::<Option<u64>>();
        let skews = [("memory", &pool.load.memory_skew), ("load", &pool.load.load_skew)];
        let skews = skews.into_iter().filter_map(|(what, skew)| {
            skew.as_ref().map(|it| format!("{:.1}x the {what} on {}", it.times_others, it.node))
        });
        let remarks = Vec::from_iter(pool.load.problem.clone().into_iter().chain(skews));
        [
            pool.load.name.clone(),
            count(pool.tenants as u64),
            percent(pool.server_time),
            against(memory, limit.filter(|limit| *limit > 0), size),
            if remarks.is_empty() { "up".into() } else { remarks.join("; ") },
        ]
    });
    lines.extend(table("<>>><", ["POOL", "TENANTS", "SERVER", "MEMORY", "STATE"], pools.collect()));

    let top =
        ranking.tenants.iter().flat_map(|row| &row.trend).flatten().fold(1e-9, |a, b| b.max(a));
    let rows = ranking.tenants.iter().map(|row| {
        [
            if row.state == "active" {
                row.id.to_string()
            } else {
                format!("{} ({})", row.id, row.state)
            },
            row.pool.clone(),
            percent(row.rates.server_time),
            rate(row.rates.requests_per_second),
            micros(row.rates.p99_us),
            micros(Some(row.rates.throttled * 1e6).filter(|waits| *waits > 0.0)),
            against(row.memory_bytes, row.max_memory_bytes, size),
            trend(row, top),
        ]
    });
    let heading = ["TENANT", "POOL", "SERVER", "REQ/S", "P99", "WAIT/S", "MEMORY", "TREND"];
    let mut rows = table("<<>>>>><", heading, rows.collect());
    for (line, row) in rows.iter_mut().skip(2).zip(&ranking.tenants) {
        line.tenant = Some(row.id.to_string());
    }
    lines.extend(rows);
    match ranking.total - ranking.tenants.len() {
        0 if ranking.total == 0 => lines.push(Line::new(Style::Dim, "No tenant to list.")),
        0 => {}
        more => lines.push(Line::new(Style::Dim, format!("and {} more", count(more as u64)))),
    }
    lines
}

pub fn tenant(page: &TenantPage) -> Vec<Line> {
    let TenantPage { row, limits, .. } = page;
    let heading =
        format!("{} on pool {}, {}, {}", row.id, row.pool, row.state, summary(&row.rates));
    let quota = format!(
        "Memory {}, keys {}, requests/s {}, clients {}",
        against(row.memory_bytes, row.max_memory_bytes, size),
        against(row.keys, limits.max_keys, count),
        against(Some(row.rates.requests_per_second.round() as u64), limits.max_ops, count),
        against(Some(page.clients as u64), limits.max_clients.map(|most| most as u64), count),
    );
    let mut lines = vec![Line::new(Style::Strong, heading), Line::new(Style::Plain, quota)];
    lines.extend(page.notice.iter().map(|notice| Line::new(Style::Bad, notice)));
    lines.extend(alerts(&page.alerts));
    lines.extend(page.fixes.iter().map(|it| fix(row.id.as_str(), it)));

    let hot = page.hot_keys.iter().take(LISTED).map(|hot| {
        [rate(hot.requests_per_second), human_bytes(hot.bytes_per_second), name(&hot.name)]
    });
    lines.extend(table(">><", ["REQ/S", "BYTES/S", "HOT KEY"], hot.collect()));
    let big = page.big_keys.iter().take(LISTED).map(|big| {
        let kind = big.kind.clone().unwrap_or_default();
        [size(big.bytes), kind, against(big.elements, None, count), name(&big.name)]
    });
    lines.extend(table("><><", ["SIZE", "TYPE", "LENGTH", "BIG KEY"], big.collect()));
    let slow = page.slowlog.iter().take(LISTED).map(|slow| {
        [time(slow.at_ms as i64), micros(Some(slow.duration_us as f64)), slow.arguments.join(" ")]
    });
    lines.extend(table("<><", ["AT", "TOOK", "SLOW REQUEST"], slow.collect()));
    lines
}
