//! `cotenant top`: the dashboard in a terminal.

mod screen;
mod terminal;

use std::io::{self, IsTerminal, Write};
use std::process::ExitCode;
use std::time::{Duration, Instant};

use clap::Args;
use cotenant_monitor::views::{Order, Overview, Ranking, TenantPage};
use serde_json::Value;

use crate::admin_client::{AdminClient, AdminFlags};
use crate::gateway::{StopSignals, runtime};
use crate::output::{self, Format, FormatFlag};
use screen::{Line, Style};
pub use screen::{micros, verdict};
use terminal::{Press, Terminal};

const REFRESH: Duration = Duration::from_secs(2);
const ORDERS: [(u8, Order); 5] = [
    (b's', Order::ServerTime),
    (b'r', Order::Requests),
    (b'l', Order::Latency),
    (b't', Order::Throttling),
    (b'm', Order::Memory),
];
const HELP: &str =
    "By (s)erver time (r)equests (l)atency (t)hrottling (m)emory, Enter opens, (q)uit";

#[derive(Args)]
pub struct Flags {
    /// Show this tenant's quota, keys and slow log
    tenant: Option<String>,
    /// Rank by server-time, requests, latency, throttling, memory or name
    #[arg(long, value_name = "FIGURE", default_value = "server-time")]
    by: Order,
    /// Only tenants whose id has this in it
    #[arg(long, value_name = "TEXT")]
    search: Option<String>,
    /// Only this pool's tenants
    #[arg(long)]
    pool: Option<String>,
    /// The most tenants to list
    #[arg(long, short = 'n', value_name = "COUNT", default_value_t = 50)]
    #[arg(value_parser = clap::value_parser!(u16).range(1..=1000))]
    limit: u16,
    /// Print once and exit, as when the output is not a terminal
    #[arg(long)]
    once: bool,
    #[command(flatten)]
    format: FormatFlag,
    #[command(flatten)]
    gateway: AdminFlags,
}

struct Top {
    flags: Flags,
    client: AdminClient,
    /// Whether the token is a tenant's, which sees nothing else.
    is_confined: bool,
}

pub fn run(mut flags: Flags) -> anyhow::Result<ExitCode> {
    let mut client = flags.gateway.client()?;
    client.timeout = Duration::from_secs(10);
    let own = client.get::<Value>(&["whoami"], &[])?["tenant"].as_str().map(String::from);
    let is_confined = own.is_some();
    flags.tenant = flags.tenant.or(own);
    let (format, is_once) = (flags.format.format, flags.once);
    let mut top = Top { flags, client, is_confined };
    if format != Format::Table {
        top.print_rows(format)?;
    } else if is_once || !io::stdout().is_terminal() || !io::stdin().is_terminal() {
        let mut out = io::stdout().lock();
        top.lines()?.iter().try_for_each(|line| writeln!(out, "{}", line.text))?;
    } else {
        runtime()?.block_on(top.follow())?;
    }
    Ok(ExitCode::SUCCESS)
}

impl Top {
    fn ranking(&self) -> anyhow::Result<Ranking> {
        let Flags { by, search, pool, limit, .. } = &self.flags;
        let (by, limit) = (serde_json::to_value(by)?, limit.to_string());
        let given = [
            ("by", by.as_str()),
            ("search", search.as_deref()),
            ("pool", pool.as_deref()),
            ("limit", Some(&*limit)),
        ];
        let query =
            Vec::from_iter(given.iter().filter_map(|(name, value)| Some((*name, (*value)?))));
        self.client.get(&["ranking"], &query)
    }

    fn page(&self, id: &str) -> anyhow::Result<TenantPage> {
        self.client.get(&["tenants", id, "activity"], &[])
    }

    fn print_rows(&self, format: Format) -> anyhow::Result<()> {
        let rows = match (&self.flags.tenant, format) {
            (Some(id), Format::Json) => {
                return Ok(output::write_document(io::stdout(), &self.page(id)?)?);
            }
            (Some(id), _) => vec![self.page(id)?.row],
            (None, _) => self.ranking()?.tenants,
        };
        let mut rows: Vec<serde_json::Map<_, _>> =
            serde_json::from_value(serde_json::to_value(rows)?)?;
        rows.iter_mut().for_each(|row| drop(row.shift_remove("trend")));
        Ok(output::print(format, rows)?)
    }

    fn lines(&self) -> anyhow::Result<Vec<Line>> {
        if let Some(id) = &self.flags.tenant {
            return Ok(screen::tenant(&self.page(id)?));
        }
        let overview: Overview = self.client.get(&["overview"], &[])?;
        Ok(screen::fleet(&overview, &self.ranking()?))
    }

    /// A gateway that stops answering is waited for.
    async fn follow(&mut self) -> anyhow::Result<()> {
        let (mut stop, mut lines) = (StopSignals::install()?, self.lines()?);
        let (mut terminal, mut due) = (Terminal::take()?, Instant::now() + REFRESH);
        let (mut problem, mut chosen) = (None, 0_usize);
        loop {
            if Instant::now() >= due {
                problem = self.lines().map(|new| lines = new).err();
                due = Instant::now() + REFRESH;
            }
            let rows = Vec::from_iter((0..lines.len()).filter(|at| lines[*at].tenant.is_some()));
            chosen = chosen.min(rows.len().saturating_sub(1));
            let footer = match (&problem, &self.flags.tenant) {
                (Some(error), _) => Line::new(Style::Bad, format!("{error:#}")),
                (None, None) => Line::new(Style::Dim, HELP),
                (None, Some(_)) if self.is_confined => Line::new(Style::Dim, "q: quit"),
                (None, Some(_)) => Line::new(Style::Dim, "Esc: back   q: quit"),
            };
            terminal.draw(&lines, rows.get(chosen).copied(), &footer)?;
            for press in terminal.presses()? {
                match press {
                    Press::Letter(b'q') => return Ok(()),
                    Press::Up => chosen = chosen.saturating_sub(1),
                    Press::Down => chosen += 1,
                    Press::Enter => {
                        let Some(row) = rows.get(chosen) else { continue };
                        (self.flags.tenant, due) = (lines[*row].tenant.clone(), Instant::now());
                    }
                    Press::Back if self.is_confined => {}
                    Press::Back => (self.flags.tenant, due) = (None, Instant::now()),
                    Press::Letter(letter) => {
                        let Some((_, by)) = ORDERS.iter().find(|it| it.0 == letter) else {
                            continue;
                        };
                        (self.flags.by, chosen, due) = (*by, 0, Instant::now());
                    }
                }
            }
            tokio::select! {
                () = stop.next() => return Ok(()),
                () = tokio::time::sleep(Duration::from_millis(1)) => {}
            }
        }
    }
}
