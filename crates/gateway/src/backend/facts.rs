//! What the gateway must know of a server before any tenant's request goes to it.

use std::sync::Arc;

use cotenant_commands::{Reported, Table};
use cotenant_pools::cause_of;
use cotenant_resp::{Frame, Frames};
use cotenant_tenancy::DATABASES;
use sha2::{Digest, Sha256};

use super::{Commands, Failure, LinkId, Pool, Server, call};
use crate::exclusive::count_databases;
use crate::worker::task::with;

const OUTPUT_LIMIT: &str = "client-output-buffer-limit";

pub struct Facts {
    /// `redis` or `valkey`.
    pub server: String,
    pub version: String,
    /// Changes when the server restarts.
    pub run_id: String,
    pub modules: Vec<(String, i64)>,
    pub table: Arc<Table>,
    /// A larger request would make the server close the link that tenants share.
    pub max_request: usize,
    pub max_clients: usize,
    /// How many each tenant has: at most 256.
    pub databases: u16,
    /// Whether it checks RESTORE payloads deeply. If not, a crafted one can crash it.
    pub checks_payloads: bool,
    /// Those that `Flags::FLAWED` is about.
    pub has_flaws: bool,
}

impl Facts {
    /// The run id as a number, which gives none of it away.
    pub fn run(&self) -> u64 {
        u64::from_be_bytes(*Sha256::digest(&self.run_id).first_chunk().expect("32 bytes"))
    }
    /// The inner error says why the server cannot back the pool.
    pub async fn learn(
        link: LinkId,
        pool: &Pool,
        server: &Server,
    ) -> Result<Result<Arc<Self>, String>, Failure> {
        let limits = [
            "proto-max-bulk-len",
            "client-query-buffer-limit",
            "sanitize-dump-payload",
            "maxclients",
            "databases",
            OUTPUT_LIMIT,
        ];
        let questions = Commands::one(&["HELLO", "2"]).and(&["INFO", "server"]);
        // Redis 6.2 takes one setting at a time.
        let questions =
            limits.iter().fold(questions, |all, name| all.and(&["CONFIG", "GET", name]));
        let replies = call(link, questions).await?;
        let [hello, info, ref settings @ ..] = Frames::new(&replies).collect::<Vec<_>>()[..] else {
            return Err(Failure::MayHaveRun);
        };
        // It tells nothing now, but only if it counts as up can a tenant kill its own script.
        if let Some(busy) = info.error().filter(|error| error.starts_with(b"BUSY")) {
            return Ok(server.facts().ok_or_else(|| cause_of(busy)));
        }
        let text = |name| hello.field(name).and_then(Frame::text).unwrap_or_default();
        if let Some(problem) = unfit(pool, text("version"), text("mode")) {
            return Ok(Err(problem));
        }
        if let Err(problem) = check_up(link, pool, server).await? {
            return Ok(Err(problem));
        }

        let mut lines = info.text().unwrap_or_default().lines();
        let run_id = lines.find_map(|line| line.strip_prefix("run_id:")).unwrap_or_default();
        let known = server.facts().filter(|facts| !run_id.is_empty() && facts.run_id == run_id);
        let table = match known {
            Some(facts) => facts.table.clone(),
            None => {
                Arc::new(table(&call(link, Commands::one(&["COMMAND"])).await?, text("version")))
            }
        };
        let setting = |name| settings.iter().find_map(|setting| setting.field(name)?.text());
        let size = |name| setting(name).and_then(|size| size.parse().ok()).unwrap_or(512 << 20);
        let databases = match setting(limits[4]).and_then(|count| count.parse::<u32>().ok()) {
            _ if !pool.settings.exclusive => Some(DATABASES.into()),
            _ if pool.is_cluster() => Some(1),
            Some(count) => Some(count.min(256) as u16),
            None => count_databases(link).await?,
        };
        let Some(databases) = databases else { return Ok(Err("it refused SELECT 0".into())) };
        let checks_payloads = matches!(setting(limits[2]), Some("yes" | "clients"))
            || !pool.settings.exclusive && {
                let enable = Commands::one(&["CONFIG", "SET", limits[2], "clients"]);
                call(link, enable).await? == b"+OK\r\n"
            };
        let checks_payloads = checks_payloads
            && (pool.settings.exclusive
                || setting(limits[2]) == Some("yes")
                || !is_exempt(link, pool).await?);
        let is_unbounded = setting(OUTPUT_LIMIT).is_some_and(|it| it.starts_with("normal 0 0 0"));
        if is_unbounded && !pool.settings.exclusive {
            bound_replies(link).await?;
        }
        let modules =
            hello.field("modules").into_iter().flat_map(Frame::items).filter_map(|module| {
                Some((module.field("name")?.text()?.to_owned(), module.field("ver")?.int()?))
            });
        Ok(Ok(Arc::new(Self {
            server: text("server").into(),
            version: text("version").into(),
            run_id: run_id.into(),
            modules: modules.collect(),
            table,
            max_request: usize::min(size(limits[0]), size(limits[1])),
            max_clients: setting(limits[3]).and_then(|count| count.parse().ok()).unwrap_or(10_000),
            databases,
            checks_payloads,
            // With `extended-redis-compatibility`, HELLO passes it off as Redis.
            has_flaws: info.text().unwrap_or_default().contains("\nvalkey_version:9.")
                || text("server") == "valkey" && text("version").starts_with("9."),
        })))
    }
}

/// Whether the pool's user is known to be spared the check of payloads that clients get.
async fn is_exempt(link: LinkId, pool: &Pool) -> Result<bool, Failure> {
    let [user, _] = pool.servers.dialer.login();
    let reply = call(link, Commands::one(&[b"ACL", &b"GETUSER"[..], user])).await?;
    let flags = Frames::new(&reply).next().and_then(|user| user.field("flags"));
    Ok(flags.is_some_and(|it| it.items().any(|flag| flag.text() == Some("skip-sanitize-payload"))))
}

/// One request can name a large value a million times. Losing a link is better than the server.
async fn bound_replies(link: LinkId) -> Result<(), Failure> {
    let of_client = with(|worker| worker.directory.limits.client_buffer.0).await;
    let limit = format!("normal {} 0 0", of_client.saturating_mul(4).max(1 << 30));
    call(link, Commands::one(&["CONFIG", "SET", OUTPUT_LIMIT, &limit])).await.map(drop)
}

/// Reads the server's clock. The inner error says why it cannot take requests now.
pub(super) async fn check_up(
    link: LinkId,
    pool: &Pool,
    server: &Server,
) -> Result<Result<(), String>, Failure> {
    let (asked_at, may_be_replica) = with(move |worker| {
        (worker.now, worker.links.get(link).is_some_and(|link| worker.nodes[link.node].is_replica))
    })
    .await;
    let replies = call(link, Commands::one(&["TIME"]).and(&["HELLO", "2"]).and(&["PING"])).await?;
    let [time, hello, ping] = Frames::new(&replies).collect::<Vec<_>>()[..] else {
        return Err(Failure::MayHaveRun);
    };
    let time = time.items().flat_map(|part| part.text()?.parse().ok());
    if let [seconds, micros] = time.collect::<Vec<u64>>()[..] {
        *server.clock.lock() = Some((asked_at, seconds * 1000 + micros / 1000));
    }
    // A replica in a cluster redirects, which costs clients no error.
    let is_replica = hello.field("role").and_then(Frame::text) == Some("replica");
    Ok(match ping.error().filter(|error| error.starts_with(b"LOADING")) {
        Some(error) => Err(cause_of(error)),
        None if is_replica && !may_be_replica && !pool.is_cluster() => {
            Err("it is a replica, not a primary".into())
        }
        None => Ok(()),
    })
}

fn unfit(pool: &Pool, version: &str, mode: &str) -> Option<String> {
    let major: u32 = version.split('.').next().and_then(|major| major.parse().ok()).unwrap_or(0);
    let setting = match mode {
        _ if major < 7 && !pool.settings.exclusive => {
            return Some(format!(
                "a shared pool needs Redis 7.0 or Valkey 7.2 or later, and this is {version}"
            ));
        }
        _ if version.starts_with("6.0.") => {
            return Some(format!(
                "an exclusive pool needs Redis 6.2 or later, and this is {version}"
            ));
        }
        "cluster" if !pool.is_cluster() => "cluster",
        "sentinel" => "sentinels",
        _ => return None,
    };
    Some(format!("it is in {mode} mode: list it under `{setting}`"))
}

/// A server that withholds COMMAND is taken to have every command; it refuses those it lacks.
fn table(reply: &[u8], version: &str) -> Table {
    let reported = Frames::new(reply).flat_map(Reported::from_reply).collect::<Vec<_>>();
    match version.starts_with("6.") {
        _ if reported.is_empty() => Table::known(),
        true => Table::of_redis_6(&reported),
        false => Table::new(&reported),
    }
}
