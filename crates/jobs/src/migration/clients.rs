//! Who else is connected to a pool: writers that bypass the gateways, and an earlier run of a job.

use std::time::Duration;

use cotenant_commands::{Flags, Table};
use cotenant_resp::Commands;

use crate::{Keyspace, Result};

/// They may write, but have no such flag.
const INDIRECT_WRITES: [&str; 4] = ["eval", "evalsha", "fcall", "exec"];

/// A line of CLIENT LIST.
struct Line<'a>(&'a str);

impl Line<'_> {
    fn field(&self, name: &str) -> &str {
        let mut fields = self.0.split(' ');
        fields.find_map(|field| field.strip_prefix(name)?.strip_prefix('=')).unwrap_or_default()
    }

    fn is_stranger_writing(&self, table: &Table, within: Duration) -> bool {
        let (command, flags) = (self.field("cmd"), self.field("flags"));
        let is_write = |name| table.get(name).is_some_and(|it| it.flags.has(Flags::WRITE));
        // It is in whole seconds, and off by up to one.
        let idle = self.field("idle").parse().unwrap_or(u64::MAX);
        let is_recent = Duration::from_secs(idle.saturating_add(1)) < within;
        !self.field("name").starts_with("cotenant")
            && !flags.contains(['M', 'S'])
            && (is_write(command) || INDIRECT_WRITES.contains(&command))
            && (is_recent || flags.contains('b'))
    }
}

impl Keyspace {
    /// The first few connections, other than a gateway's, whose last command is a write that they
    /// have made this recently or are blocked in.
    pub(super) async fn strangers_writing(&mut self, within: Duration) -> Result<Vec<String>> {
        let (table, mut found) = (Table::known(), Vec::new());
        for at in self.primaries().await? {
            let replies = self.ask(&at, &Commands::one(&["CLIENT", "LIST"])).await?;
            let lines = replies.first()?.text().unwrap_or_default().lines().map(Line);
            found.extend(
                lines
                    .filter(|line| line.is_stranger_writing(&table, within))
                    .map(|it| format!("{} ({})", it.field("addr"), it.field("cmd").to_uppercase())),
            );
        }
        found.truncate(5);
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
    fn only_a_recent_or_blocked_write_of_a_stranger_counts() {
        let counts = |line| Line(line).is_stranger_writing(&Table::known(), Duration::from_secs(5));
        assert!(
            counts("name= idle=1 flags=N cmd=set") && counts("name=x idle=99 flags=b cmd=blpop")
        );
        assert!(counts("name= idle=0 flags=N cmd=evalsha"));
        for harmless in [
            "name= idle=9 flags=N cmd=set",
            "name= idle=0 flags=N cmd=get",
            "name= idle=0 flags=M cmd=set",
            "lib-name=x name=cotenant-a-0 idle=0 flags=N cmd=set",
        ] {
            assert!(!counts(harmless), "{harmless}");
        }
    }
}
