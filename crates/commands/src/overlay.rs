//! The reviewed half of the table: what a server's description of a command does not say.

use crate::{Action, Flags, Keys, Local, Names, Refusal, Reported, Script, Subscription};

/// Module families whose commands touch nothing but the keys in their arguments. Search indexes
/// and time-series labels are global, so their families are absent.
const MODULE_FAMILIES: [&str; 6] = ["json.", "bf.", "cf.", "cms.", "topk.", "tdigest."];

pub(crate) fn is_reviewed_module(command: &Reported) -> bool {
    command.flags.has(Flags::MODULE) && is_of_reviewed_family(&command.name)
}

pub(crate) fn is_of_reviewed_family(name: &str) -> bool {
    MODULE_FAMILIES.iter().any(|family| name.starts_with(family))
}

pub(crate) fn flags(name: &str) -> Flags {
    match name {
        "scan" | "hscan" | "sscan" | "zscan" => Flags::CURSOR,
        "srandmember" | "zrandmember" | "vrandmember" => Flags::DRAWS,
        "hrandfield" => Flags::DRAWS | Flags::FLAWED,
        "hpersist" => Flags::FLAWED,
        "get" | "getex" | "getdel" | "mget" | "hget" | "hmget" => Flags::LOOKUP,
        _ => Flags::default(),
    }
}

pub(crate) fn repeatable(command: &Reported) -> Flags {
    // Chance, the clock, idle times and cursors.
    const VARYING: &str = "srandmember hrandfield zrandmember vrandmember ttl pttl httl hpttl touch \
        object memory xinfo xpending hscan sscan zscan sort_ro pfcount";
    let family = command.name.split('|').next().unwrap_or_default();
    let is_repeatable = command.flags.has(Flags::READONLY)
        && action(command) == Action::Forward(Names::Nowhere)
        && !VARYING.split(' ').any(|name| name == family);
    if is_repeatable { Flags::REPEATABLE } else { Flags::default() }
}

/// The keys of a command, where the server's description is missing or wrong.
pub(crate) fn keys(command: &Reported) -> Option<Keys> {
    Some(match command.name.as_str() {
        "sort" | "sort_ro" => Keys::Sort,
        "xread" | "xreadgroup" => Keys::Streams,
        "georadius" => Keys::GeoRadius { options_at: 6 },
        "georadiusbymember" => Keys::GeoRadius { options_at: 5 },
        // Shard channels are reported as keys, for the sake of cluster routing.
        "spublish" | "ssubscribe" | "sunsubscribe" => Keys::None,
        // Modules have reported only the first key of these.
        "json.mget" => Keys::Range { first: 1, last: -2, step: 1 },
        "json.mset" => Keys::Range { first: 1, last: -1, step: 3 },
        "json.debug" => Keys::Range { first: 2, last: 2, step: 1 },
        "cms.merge" | "tdigest.merge" => Keys::Counted { destination: true, count_at: 2, step: 1 },
        _ => return command.keys,
    })
}

pub(crate) fn action(command: &Reported) -> Action {
    let (name, subcommand) = command.name.split_once('|').unwrap_or((&command.name, ""));
    let fallback = || match keys(command) {
        _ if command.flags.has(Flags::ADMIN) => Action::Refuse(Refusal::Administration),
        _ if command.flags.has(Flags::BLOCKING) => Action::Refuse(Refusal::Unreviewed),
        None | Some(Keys::None) => Action::Refuse(Refusal::Unreviewed),
        Some(_) => Action::Forward(Names::Nowhere),
    };
    (data(name, subcommand).or_else(|| messaging(name, subcommand)))
        .or_else(|| session(name, subcommand))
        .or_else(|| server(name, subcommand))
        .unwrap_or_else(fallback)
}

fn data(name: &str, subcommand: &str) -> Option<Action> {
    Some(match (name, subcommand) {
        ("blpop" | "brpop" | "blmpop" | "bzpopmin" | "bzpopmax" | "bzmpop", _) => {
            Action::Block(Names::First)
        }
        ("blmove" | "brpoplpush", _) => Action::Block(Names::Nowhere),
        ("lmpop" | "zmpop", _) => Action::Forward(Names::First),
        ("xread" | "xreadgroup", _) => Action::Block(Names::Streams),
        ("xpending" | "xclaim" | "xautoclaim" | "xnack" | "xackdel", _)
        | ("xgroup", "setid" | "createconsumer" | "delconsumer")
        | ("xinfo", "consumers") => Action::Forward(Names::GroupError),
        ("restore", _) => Action::Restore,
        ("move", _) => Action::Move,
        ("copy", _) => Action::Copy,
        ("scan", _) => Action::Scan,
        ("keys", _) => Action::KeysMatching,
        ("randomkey", _) => Action::RandomKey,
        ("dbsize", _) => Action::DbSize,
        ("flushdb", _) => Action::FlushDb,
        ("flushall", _) => Action::FlushAll,
        ("swapdb", _) => Action::Local(Local::SwapDb),
        ("multi", _) => Action::Multi,
        ("exec", _) => Action::Exec,
        ("discard", _) => Action::Discard,
        ("watch", _) => Action::Watch,
        ("unwatch", _) => Action::Unwatch,
        ("wait" | "waitaof", _) => Action::Wait,
        ("eval" | "eval_ro" | "evalsha" | "evalsha_ro" | "fcall" | "fcall_ro", _) => {
            Action::Script(Script::Run)
        }
        ("script", "load" | "exists" | "flush" | "kill" | "show")
        | ("function", "load" | "delete" | "flush" | "list" | "dump" | "restore")
        | ("function", "kill" | "stats") => Action::Script(Script::Manage),
        _ => return None,
    })
}

fn messaging(name: &str, subcommand: &str) -> Option<Action> {
    Some(match (name, subcommand) {
        ("publish" | "spublish", _) => Action::Publish,
        ("subscribe", _) => Action::Subscribe(Subscription::Channel),
        ("psubscribe", _) => Action::Subscribe(Subscription::Pattern),
        ("ssubscribe", _) => Action::Subscribe(Subscription::Shard),
        ("unsubscribe", _) => Action::Unsubscribe(Subscription::Channel),
        ("punsubscribe", _) => Action::Unsubscribe(Subscription::Pattern),
        ("sunsubscribe", _) => Action::Unsubscribe(Subscription::Shard),
        ("pubsub", "channels" | "numpat" | "numsub" | "shardchannels" | "shardnumsub") => {
            Action::Local(Local::PubSub)
        }
        _ => return None,
    })
}

fn session(name: &str, subcommand: &str) -> Option<Action> {
    Some(Action::Local(match (name, subcommand) {
        ("auth", _) => Local::Auth,
        ("hello", _) => Local::Hello,
        ("reset", _) => Local::Reset,
        ("quit", _) => Local::Quit,
        ("select", _) => Local::Select,
        ("monitor", _) => Local::Monitor,
        ("acl", "whoami") => Local::WhoAmI,
        ("client", "id" | "info" | "getname" | "setname" | "setinfo" | "reply" | "capa") => {
            Local::OwnClient
        }
        ("client", "list" | "kill" | "unblock") => Local::OtherClients,
        ("client", "tracking" | "trackinginfo" | "caching" | "getredir") => Local::Tracking,
        _ => return None,
    }))
}

fn server(name: &str, subcommand: &str) -> Option<Action> {
    Some(match (name, subcommand) {
        ("info", _) => Action::Local(Local::Info),
        ("slowlog", "get" | "len" | "reset") => Action::Local(Local::SlowLog),
        ("role", _) => Action::Local(Local::Role),
        ("config", "get") => Action::Local(Local::ConfigGet),
        ("config", "set") => Action::Local(Local::ConfigSet),
        ("cluster" | "clusterscan" | "asking" | "readonly" | "readwrite" | "trimslots", _) => {
            Action::Refuse(Refusal::Cluster)
        }
        // These show nothing of any tenant.
        ("ping" | "echo" | "time" | "lastsave" | "command", _)
        | ("acl", "cat" | "genpass")
        | (_, "help") => Action::Forward(Names::Nowhere),
        // The servers do not flag these as administration. LOLWUT can stall one for seconds.
        ("migrate" | "restore-asking" | "lolwut", _)
        | ("memory", "doctor" | "malloc-stats" | "purge" | "stats")
        | ("script", "debug")
        | ("client", "no-touch" | "import-source") => Action::Refuse(Refusal::Administration),
        _ => return None,
    })
}
