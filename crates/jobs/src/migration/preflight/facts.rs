//! What the servers of a pool say that bears on a move.

use std::collections::BTreeSet;

use cotenant_commands::Table;
use cotenant_resp::{Commands, Frame};
use cotenant_snapshot::ServerVersion;

use crate::info::{Info, is_withheld, table_of, time_ms};
use crate::{Keyspace, Result, now_ms};

/// None can change anything. The server checks that a command may be run before its arguments.
const NEEDED: [&[&str]; 4] = [
    &["DUMP", "cotenant:probe"],
    &["MEMORY", "USAGE", "cotenant:probe"],
    &["RESTORE", "cotenant:probe", "-1", ""],
    &["SCAN", "x"],
];

pub(super) struct Facts {
    pub version: ServerVersion,
    /// Of each primary that holds the tenant's keys. There is at least one.
    pub infos: Vec<Info>,
    pub table: Table,
    pub modules: BTreeSet<String>,
    pub is_cluster: bool,
    /// The settings `save` and `databases`, if it shows them.
    pub saves_snapshots: Option<bool>,
    pub databases: Option<u64>,
    /// How far its clock is ahead of this machine's.
    pub clock_ms: i64,
    pub withheld: Vec<&'static str>,
    /// Whether CONFIG SET may be used.
    pub takes_settings: bool,
}

impl Facts {
    pub async fn read(keyspace: &mut Keyspace) -> Result<Self> {
        let infos = Info::read_all(keyspace, &["default", "commandstats"]).await?;
        let at = keyspace.primaries().await?.swap_remove(0);
        let time = keyspace.ask(&at, &Commands::one(&["TIME"])).await?;
        let clock_ms = time_ms(time.first()?).map_or(0, |time| time - now_ms());
        let questions = Commands::one(&["COMMAND"])
            .and(&["HELLO", "2"])
            .and(&["CONFIG", "GET", "save"])
            .and(&["CONFIG", "GET", "databases"])
            .and(&["CONFIG", "SET", "cotenant-probe", ""]);
        let replies = keyspace.ask(&at, &questions).await?;
        let [commands, hello, save, databases, setting] = replies.all()?;
        let modules = hello.field("modules").into_iter().flat_map(Frame::items);
        let modules = modules.filter_map(|module| Some(module.field("name")?.text()?.to_owned()));
        // Valkey lists its Lua engine, which holds no data.
        let modules = modules.filter(|name| name != "lua").collect();

        let probes = NEEDED.iter().fold(Commands::default(), |all, probe| all.and(probe));
        let answers = keyspace.ask(&at, &probes).await?;
        let refused = NEEDED.iter().zip(answers.iter()).filter(|(_, it)| is_withheld(*it));
        Ok(Self {
            version: keyspace.version(),
            infos,
            table: table_of(commands),
            modules,
            is_cluster: keyspace.is_cluster(),
            saves_snapshots: save.field("save").and_then(Frame::text).map(|it| !it.is_empty()),
            databases: databases.field("databases").and_then(|it| it.text()?.parse().ok()),
            clock_ms,
            withheld: refused.map(|(probe, _)| probe[0]).collect(),
            takes_settings: !is_withheld(setting),
        })
    }

    pub fn first(&self) -> &Info {
        &self.infos[0]
    }

    /// Of any tenant.
    pub fn total(&self, what: &str) -> u64 {
        let of =
            |info: &Info| info.databases().filter_map(|it| info.count_in(it, what)).sum::<u64>();
        self.infos.iter().map(of).sum()
    }
}
