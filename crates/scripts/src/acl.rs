//! The second wall: what the backend user that runs a tenant's scripts may do.

use cotenant_commands::{Action, Command, Local, Script, Table};
use cotenant_tenancy::Namespace;

use crate::specs::is_plain_name;

/// Rules for ACL SETUSER, to follow `reset`.
pub fn acl_rules(namespace: &Namespace, table: &Table) -> Vec<Vec<u8>> {
    let keys = namespace.roots().map(|root| [b"~", &root[..], b"*"].concat());
    let channels = [namespace.channels()].into_iter().chain(namespace.shard_channels());
    let channels = channels.map(|prefix| [b"&", prefix.stored(), b"*"].concat());
    let channels = [b"resetchannels".to_vec()].into_iter().chain(channels);
    let commands = (table.commands().iter())
        .filter(|command| is_needed(command) && is_plain_name(command.name))
        .map(|command| format!("+{}", command.name).into_bytes());
    keys.into_iter().chain(channels).chain(commands).collect()
}

/// By a script, the runtime, or a transaction that holds a script. Those that the runtime only
/// imitates, such as FLUSHALL and SELECT, are not.
fn is_needed(command: &Command) -> bool {
    matches!(
        command.action,
        Action::Forward(_)
            | Action::Block(_)
            | Action::Restore
            | Action::Copy
            | Action::Scan
            | Action::KeysMatching
            | Action::Multi
            | Action::Exec
            | Action::Discard
            | Action::Unwatch
            | Action::Wait
            | Action::Publish
            | Action::Script(Script::Run)
            | Action::Local(Local::Info | Local::PubSub)
    ) || command.name == "script|load"
}
