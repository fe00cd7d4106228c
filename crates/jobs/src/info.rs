//! What a server says of itself.

use std::collections::HashMap;
use std::time::SystemTime;

use cotenant_commands::{Reported, Table};
use cotenant_resp::{Commands, Frame};
use cotenant_snapshot::{Family, ServerVersion};
use cotenant_tenancy::config::Endpoint;

use crate::keyspace::int_of;
use crate::{Error, Keyspace, Result};

#[derive(Clone, Debug, Default)]
pub(crate) struct Info(HashMap<String, String>);

impl Info {
    /// Redis 6.2 takes one section at a time.
    pub async fn read(keyspace: &mut Keyspace, at: &Endpoint, sections: &[&str]) -> Result<Self> {
        let mut commands = Commands::default();
        sections.iter().for_each(|section| commands.add(&["INFO", section]));
        let (replies, mut info) = (keyspace.ask(at, &commands).await?, Self::default());
        for reply in replies.iter() {
            info.add(Error::check(reply, &keyspace.pool.name)?.text().unwrap_or_default());
        }
        Ok(info)
    }

    /// Of each primary that holds the tenant's keys. There is at least one.
    pub async fn read_all(keyspace: &mut Keyspace, sections: &[&str]) -> Result<Vec<Self>> {
        let mut all = Vec::new();
        for at in keyspace.primaries().await? {
            all.push(Self::read(keyspace, &at, sections).await?);
        }
        Ok(all)
    }

    pub fn add(&mut self, text: &str) {
        let fields = text.lines().filter_map(|line| line.split_once(':'));
        self.0.extend(fields.map(|(name, value)| (name.to_owned(), value.to_owned())));
    }

    pub fn text(&self, name: &str) -> &str {
        self.0.get(name).map_or("", String::as_str)
    }

    pub fn number(&self, name: &str) -> u64 {
        self.text(name).parse().unwrap_or(0)
    }

    pub fn version(&self) -> Result<ServerVersion> {
        (ServerVersion::parse(Family::Valkey, self.text("valkey_version")))
            .or_else(|| ServerVersion::parse(Family::Redis, self.text("redis_version")))
            .ok_or_else(|| Error::Failed("a server does not tell its version".into()))
    }

    pub fn keys_in(&self, database: u32) -> u64 {
        self.count_in(database, "keys").unwrap_or(0)
    }

    pub fn count_in(&self, database: u32, what: &str) -> Option<u64> {
        self.part_of(&format!("db{database}"), what)
    }

    pub fn replica_offsets(&self) -> impl Iterator<Item = u64> {
        let replicas = 0..self.number("connected_slaves");
        replicas.filter_map(|index| self.part_of(&format!("slave{index}"), "offset"))
    }

    /// From a line such as `db0:keys=1,expires=0`.
    fn part_of(&self, name: &str, part: &str) -> Option<u64> {
        let mut parts = self.text(name).split(',');
        parts.find_map(|it| it.strip_prefix(part)?.strip_prefix('=')?.parse().ok())
    }

    /// Those that have been run since the server started, in lower case.
    pub fn commands_used(&self) -> impl Iterator<Item = &str> {
        self.0.keys().filter_map(|name| name.strip_prefix("cmdstat_"))
    }

    /// The server's own databases that hold keys.
    pub fn databases(&self) -> impl Iterator<Item = u32> {
        self.0.keys().filter_map(|name| name.strip_prefix("db")?.parse().ok())
    }
}

/// Reads a reply to TIME.
pub(crate) fn time_ms(reply: Frame) -> Result<i64> {
    let (seconds, micros) = reply.pairs().next().ok_or_else(Error::malformed)?;
    Ok(int_of(seconds)? * 1000 + int_of(micros)? / 1000)
}

pub fn now_ms() -> i64 {
    SystemTime::UNIX_EPOCH.elapsed().map_or(0, |since| since.as_millis() as i64)
}

/// Whether the server lacks the command, or the pool's user may not run it.
pub(crate) fn is_withheld(reply: Frame) -> bool {
    let Some(error) = reply.error() else { return false };
    error.starts_with(b"ERR unknown command")
        || error.starts_with(b"NOPERM") && error.windows(6).any(|word| word == b"to run")
}

/// A server that withholds COMMAND is taken to have every command.
pub(crate) fn table_of(reply: Frame) -> Table {
    let reported = Reported::from_reply(reply);
    if reported.is_empty() { Table::known() } else { Table::new(&reported) }
}
