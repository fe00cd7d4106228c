//! CONFIG, as far as it concerns one tenant.

use crate::backend::{Commands, Stored, call_node, store};
use crate::client::ClientId;
use crate::messaging::{EventClasses, enable_events};
use crate::request::{Answer, Stop, encoded, refuse, single};
use crate::worker::Worker;
use cotenant_commands::{Command, Refusal, glob};
use cotenant_resp::{Encode, Frame, Frames, Request};

/// The server's settings that applications ask about. The rest can hold paths and secrets.
const SERVER_SETTINGS: [&str; 24] = [
    "appendfsync",
    "appendonly",
    "hash-max-listpack-entries",
    "hash-max-listpack-value",
    "hash-max-ziplist-entries",
    "hash-max-ziplist-value",
    "hll-sparse-max-bytes",
    "list-compress-depth",
    "list-max-listpack-size",
    "list-max-ziplist-size",
    "maxmemory",
    "maxmemory-policy",
    "replica-read-only",
    "save",
    "set-max-intset-entries",
    "set-max-listpack-entries",
    "set-max-listpack-value",
    "slave-read-only",
    "stream-node-max-bytes",
    "stream-node-max-entries",
    "zset-max-listpack-entries",
    "zset-max-listpack-value",
    "zset-max-ziplist-entries",
    "zset-max-ziplist-value",
];

const EVENTS: &str = "notify-keyspace-events";

impl Worker {
    /// The one setting that a tenant has to itself.
    pub(super) fn config_set(
        &mut self,
        id: ClientId,
        command: Command,
        request: Request,
    ) -> Result<Answer, Stop> {
        let tenant = self.tenant(id)?;
        if request.len() != 4 || !request.is(2, EVENTS) {
            return Err(refuse(&tenant, command, Refusal::Administration));
        }
        if tenant.namespace.is_bare() {
            let nodes = self.nodes_of(&tenant);
            let set = Commands { bytes: request.bytes().to_vec(), count: 1 };
            return Answer::later(async move {
                for node in nodes {
                    single(&call_node(node, set.clone()).await?)?;
                }
                encoded(Encode::ok)
            });
        }
        let events = EventClasses::parse(request.arg(3)).ok_or_else(|| {
            Stop::error(format!(
                "ERR CONFIG SET failed (possibly related to argument '{EVENTS}') - \
                 Invalid event class character. Use 'Ag$lshzxeKEtmdn'."
            ))
        })?;
        if events == tenant.stored().events {
            return Answer::ok();
        }
        let (hold, nodes) = (self.hold(&tenant.shared)?, self.nodes_of(&tenant));
        Answer::later(async move {
            hold.quiesce().await;
            for node in nodes {
                enable_events(node, events).await?;
            }
            store(&tenant, Stored { events, ..tenant.stored() }).await?;
            hold.spread().await;
            encoded(Encode::ok)
        })
    }
    pub(super) fn config_get(&mut self, id: ClientId, request: Request) -> Result<Answer, Stop> {
        let (scope, limits) = (self.scope(id)?, &self.directory.limits);
        let patterns: Vec<_> =
            request.args_from(2).take(64).map(<[u8]>::to_ascii_lowercase).collect();
        let is_asked = |name: &str| {
            patterns.iter().any(|p| p.len() < 256 && glob::matches(p, name.as_bytes()))
        };
        let mut own = vec![
            ("cluster-enabled", "no".into()),
            ("databases", scope.databases.to_string()),
            ("maxclients", limits.max_clients.to_string()),
            (EVENTS, scope.tenant.stored().events.to_string()),
            ("proto-max-bulk-len", limits.max_request.0.to_string()),
            ("timeout", "0".into()),
        ];
        let events = scope.tenant.namespace.is_bare().then_some(EVENTS);
        let (maxmemory, policy) = scope.tenant.memory_settings();
        own.extend(maxmemory.map(|bytes| ("maxmemory", bytes.to_string())));
        own.extend(policy.map(|policy| ("maxmemory-policy", policy.into())));
        own.retain(|(name, _)| is_asked(name) && events != Some(name));
        let is_own = |name: &str| own.iter().any(|(own, _)| *own == name);
        let node = self.any_node(&scope.tenant);
        // Redis 6.2 takes one setting at a time.
        let asked = SERVER_SETTINGS
            .into_iter()
            .chain(events)
            .filter(|name| is_asked(name) && !is_own(name));
        let questions =
            asked.fold(Commands::default(), |all, name| all.and(&["CONFIG", "GET", name]));
        Answer::later(async move {
            let reply = match questions.count {
                0 => Vec::new(),
                _ => call_node(node, questions).await?,
            };
            // A server that withholds CONFIG gives an error, which has no pairs.
            let of_server: Vec<_> = Frames::new(&reply).flat_map(Frame::pairs).collect();
            encoded(|out| {
                out.map(scope.protocol, own.len() + of_server.len());
                own.iter().flat_map(|(name, value)| [*name, value]).for_each(|text| out.bulk(text));
                of_server
                    .iter()
                    .flat_map(|(name, value)| [name, value])
                    .for_each(|f| out.raw(f.raw()));
            })
        })
    }
}
