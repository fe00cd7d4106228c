//! INFO and ROLE: the server's identity and health, with the tenant's own figures.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::ops::Add;
use std::rc::Rc;

use cotenant_resp::{Encode, Frames, Request};
use cotenant_scripts::Sha;

use crate::backend::{Commands, call_node};
use crate::client::ClientId;
use crate::request::walk::{Step, Walk};
use crate::request::{Answer, Stop, encoded, keep_going, single};
use crate::tenant::{LocalTenant, Tenant};
use crate::worker::Worker;
use crate::worker::task::gather;

/// Each section, with the fields that are copied from the server's. They say nothing of any tenant.
const SECTIONS: [(&str, &str); 8] = [
    (
        "Server",
        "redis_version server_name valkey_version redis_git_sha1 redis_git_dirty redis_build_id os \
         arch_bits multiplexing_api process_id run_id server_time_usec uptime_in_seconds \
         uptime_in_days hz lru_clock",
    ),
    ("Clients", ""),
    ("Memory", "maxmemory maxmemory_human maxmemory_policy mem_allocator"),
    (
        "Persistence",
        "loading async_loading rdb_bgsave_in_progress rdb_last_save_time rdb_last_bgsave_status \
         aof_enabled aof_rewrite_in_progress aof_last_write_status",
    ),
    ("Stats", ""),
    ("Replication", ""),
    ("Cluster", ""),
    ("Keyspace", ""),
];

const PRIMARY: &[u8] = b"*3\r\n$6\r\nmaster\r\n:0\r\n*0\r\n";

#[derive(Clone, Copy, Default)]
struct Counts {
    connected: u64,
    blocked: u64,
}

impl Add for Counts {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self { connected: self.connected + other.connected, blocked: self.blocked + other.blocked }
    }
}

/// The server's own goes into the passwords of the users that scripts run as.
fn masked(run_id: &str) -> String {
    format!("run_id:{}", Sha::of(run_id.as_bytes()).as_bytes().escape_ascii())
}

impl Worker {
    pub(super) fn info(&mut self, id: ClientId, request: Request) -> Result<Answer, Stop> {
        let (scope, max_clients) = (self.scope(id)?, self.directory.limits.max_clients);
        let port = self.clients[id].local_address().map_or(0, |address| address.port());
        let asks = |word: &str| (1..request.len()).any(|index| request.is(index, word));
        let (everything, usual) =
            (asks("all") || asks("everything"), request.len() == 1 || asks("default"));
        let node = self.any_node(&scope.tenant);
        let is_bare = scope.tenant.namespace.is_bare();
        // Counting keys takes a walk over the whole server, and clients send INFO on every connect.
        let wanted = SECTIONS.map(|(name, _)| {
            asks(name) || everything || (usual && (is_bare || name != "Keyspace"))
        });
        Answer::later(async move {
            let question = ["INFO", "server", "memory", "persistence"];
            // Redis 6.2 takes one section at most.
            let question = Commands::one(if is_bare { &question[..1] } else { &question });
            let reply = call_node(node, question).await?;
            let of_server = single(&reply)?.text().unwrap_or_default().lines();
            let of_server = Vec::from_iter(of_server.filter_map(|line| line.split_once(':')));
            let value_of = |name: &str| Some(of_server.iter().find(|it| it.0 == name)?.1);

            let mut sections = Vec::new();
            for ((name, copied), _) in
                SECTIONS.into_iter().zip(wanted).filter(|(_, wanted)| *wanted)
            {
                let own = match name {
                    "Server" => format!(
                        "redis_mode:standalone\ntcp_port:{port}\ncotenant_version:{}\n{}",
                        env!("CARGO_PKG_VERSION"),
                        value_of("run_id").filter(|_| !is_bare).map(masked).unwrap_or_default()
                    ),
                    "Clients" => {
                        let tenant = scope.tenant.shared.clone();
                        let counts = gather(move |worker| worker.counts(&tenant)).await;
                        let Counts { connected, blocked } =
                            counts.into_iter().fold(Counts::default(), Counts::add);
                        format!(
                            "connected_clients:{connected}\nmaxclients:{max_clients}\nblocked_clients:{blocked}"
                        )
                    }
                    "Memory" => scope.tenant.memory_info(),
                    "Stats" => {
                        let evicted = scope.tenant.memory.evicted_keys();
                        format!("evicted_keys:{evicted}\n{}", scope.tenant.stats.info())
                    }
                    // Clients that see replicas here try to connect to them.
                    "Replication" => "role:master\nconnected_slaves:0".into(),
                    "Cluster" => "cluster_enabled:0".into(),
                    "Keyspace" if is_bare => {
                        crate::exclusive::keyspace_section(&scope.tenant).await?
                    }
                    "Keyspace" => keyspace(id, &scope.tenant).await?,
                    _ => String::new(),
                };
                let own = Vec::from_iter(own.lines().filter_map(|line| line.split_once(':')));
                let copied = copied.split(' ').filter(|name| own.iter().all(|it| it.0 != *name));
                let copies = copied.filter_map(|name| Some((name, value_of(name)?)));
                let add = |text, (name, value)| text + name + ":" + value + "\r\n";
                sections.push(copies.chain(own.iter().copied()).fold(format!("# {name}\r\n"), add));
            }
            encoded(|out| out.verbatim(scope.protocol, sections.join("\r\n").as_bytes()))
        })
    }

    fn counts(&self, tenant: &Tenant) -> Counts {
        let clients = self.clients_of(tenant);
        let is_blocked = |id: &&ClientId| {
            let client = &self.clients[**id];
            client.blocked.is_some()
                && client.own_link.is_some_and(|own| self.links[own].has_sent_all())
        };
        Counts {
            connected: clients.len() as u64,
            blocked: clients.iter().filter(is_blocked).count() as u64,
        }
    }

    pub(super) fn role(&mut self, id: ClientId) -> Result<Answer, Stop> {
        let tenant = self.tenant(id)?;
        // A cluster's node that has become a replica redirects.
        if tenant.is_on_cluster {
            return Answer::now(|out| out.raw(PRIMARY));
        }
        let node = tenant.node();
        Answer::later(async move {
            let reply = call_node(node, Commands::one(&["INFO", "replication"])).await?;
            if !single(&reply)?.text().is_some_and(|info| info.contains("role:master")) {
                return Err(Stop::error("READONLY The pool's server is a replica"));
            }
            encoded(|out| out.raw(PRIMARY))
        })
    }
}

async fn keyspace(id: ClientId, tenant: &Rc<LocalTenant>) -> Result<String, Stop> {
    #[derive(Default)]
    struct Totals {
        keys: u64,
        expires: u64,
        ttl_ms: u128,
    }
    let mut by_slot: BTreeMap<(u8, u16), Totals> = BTreeMap::new();
    let mut walk = Walk::new(tenant, tenant.namespace.all_keys_pattern());
    while let Some(step) = walk.next().await? {
        keep_going(id, by_slot.len() * 2 * size_of::<Totals>()).await?;
        let keys = match step {
            Step::Found(keys) => keys,
            Step::Retracted(slots) => {
                by_slot.retain(|(_, slot), _| !slots.contains(*slot));
                continue;
            }
        };
        let questions =
            keys.iter().fold(Commands::default(), |all, key| all.and(&[b"PTTL", &key[..]]));
        let ttls = walk.ask(&questions, keys.len(), None).await?;
        for (key, ttl) in keys.iter().zip(Frames::new(&ttls)) {
            let database =
                tenant.namespace.locate(key).and_then(|(at, _)| tenant.databases().logical(at));
            if let (Some(database), Some(ttl @ -1..)) = (database, ttl.int()) {
                let totals = by_slot.entry((database, walk.slot_of(key))).or_default();
                totals.keys += 1;
                totals.expires += u64::from(ttl >= 0);
                totals.ttl_ms += ttl.max(0) as u128;
            }
        }
    }
    let (mut databases, mut lines) = (BTreeMap::<u8, Totals>::new(), String::new());
    for ((database, _), part) in by_slot {
        let totals = databases.entry(database).or_default();
        totals.keys += part.keys;
        totals.expires += part.expires;
        totals.ttl_ms += part.ttl_ms;
    }
    for (database, Totals { keys, expires, ttl_ms }) in databases {
        let average = ttl_ms / u128::from(expires.max(1));
        let _ = writeln!(lines, "db{database}:keys={keys},expires={expires},avg_ttl={average}");
    }
    Ok(lines)
}
