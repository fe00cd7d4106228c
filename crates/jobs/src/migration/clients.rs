//! Who else is connected to a pool: writers that bypass the gateways, and an earlier run of a job.

use std::fmt;
use std::time::Duration;

use cotenant_commands::{Flags, Keys, Table};
use cotenant_resp::Commands;

use crate::{Keyspace, Result};

/// They may write, but have no such flag.
const INDIRECT_WRITES: [&str; 4] = ["eval", "evalsha", "fcall", "exec"];
/// They name no key, and yet only an application sends them.
const KEYLESS_USES: [&str; 3] = ["multi", "publish", "spublish"];

/// A connection that uses a server's data, and is not a gateway's.
pub(super) struct Stranger {
    pub address: String,
    /// Its last one.
    command: String,
    pub is_writing: bool,
}

impl fmt::Display for Stranger {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} ({})", self.address, self.command.to_uppercase())
    }
}

/// A line of CLIENT LIST.
struct Line<'a>(&'a str);

impl Line<'_> {
    fn field(&self, name: &str) -> &str {
        let mut fields = self.0.split(' ');
        fields.find_map(|field| field.strip_prefix(name)?.strip_prefix('=')).unwrap_or_default()
    }

    /// Only the last command shows, so one that has read may have written just before.
    fn stranger(&self, table: &Table, within: Duration) -> Option<Stranger> {
        let (name, command, flags) = (self.field("name"), self.field("cmd"), self.field("flags"));
        if name.starts_with("cotenant")
            || name.starts_with("sentinel-")
            || flags.contains(['M', 'S'])
        {
            return None;
        }
        let known = table.get(command);
        let is_writing = known.is_some_and(|it| it.flags.has(Flags::WRITE))
            || INDIRECT_WRITES.contains(&command);
        // Exporters ask for the sizes of keys, by subcommands.
        let is_reading = known.is_some_and(|it| it.keys != Keys::None && !command.contains('|'));
        // It is in whole seconds, and off by up to one.
        let idle = self.field("idle").parse().unwrap_or(u64::MAX);
        let is_active = Duration::from_secs(idle.saturating_add(1)) < within || flags.contains('b');
        let is_using = is_writing || is_reading || KEYLESS_USES.contains(&command);
        (is_using && is_active || flags.contains('P')).then(|| Stranger {
            address: self.field("addr").into(),
            command: command.into(),
            is_writing,
        })
    }
}

impl Keyspace {
    /// Those that have been active this recently, or are blocked or subscribed.
    pub(super) async fn strangers(&mut self, within: Duration) -> Result<Vec<Stranger>> {
        let (table, mut found) = (Table::known(), Vec::new());
        for at in self.primaries().await? {
            let replies = self.ask(&at, &Commands::one(&["CLIENT", "LIST"])).await?;
            let lines = replies.first()?.text().unwrap_or_default().lines();
            found.extend(lines.filter_map(|line| Line(line).stranger(&table, within)));
        }
        Ok(found)
    }

    /// Ends the connections of earlier runs, and with them any command that they have sent and
    /// that has not run. It is for a keyspace that has just been made.
    pub(super) async fn cut_off_namesakes(&mut self) -> Result<()> {
        let questions = Commands::one(&["CLIENT", "ID"]).and(&["CLIENT", "LIST"]);
        for at in self.pool.layout().await?.primaries() {
            let (replies, mut kills) = (self.ask(at, &questions).await?, Commands::default());
            let [own, list] = replies.all()?;
            for line in list.text().unwrap_or_default().lines().map(Line) {
                let id = line.field("id");
                if line.field("name") == self.pool.dialer.name && id.parse().ok() != own.int() {
                    kills.add(&["CLIENT", "KILL", "ID", id]);
                }
            }
            if kills.count > 0 {
                self.ask(at, &kills).await?;
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stranger_counts_if_it_uses_keys_or_channels_now() {
        let counts = |line| Line(line).stranger(&Table::known(), Duration::from_secs(5)).is_some();
        for using in [
            "name= idle=1 flags=N cmd=set",
            "name= idle=0 flags=N cmd=get",
            "name= idle=0 flags=N cmd=evalsha",
            "name= idle=0 flags=N cmd=publish",
            "name=x idle=99 flags=b cmd=blpop",
            "name= idle=99 flags=P cmd=subscribe",
        ] {
            assert!(counts(using), "{using}");
        }
        for harmless in [
            "name= idle=9 flags=N cmd=set",
            "name= idle=0 flags=N cmd=info",
            "name= idle=0 flags=N cmd=ping",
            "name= idle=0 flags=N cmd=memory|usage",
            "name= idle=0 flags=M cmd=set",
            "name=sentinel-5d1c-pubsub idle=0 flags=P cmd=subscribe",
            "lib-name=x name=cotenant-a-0 idle=0 flags=N cmd=set",
        ] {
            assert!(!counts(harmless), "{harmless}");
        }
    }
}
