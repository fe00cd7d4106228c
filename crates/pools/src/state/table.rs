//! The records as the state pool keeps them: in one hash, so that eviction takes all or none.
//!
//! Stored format 1. The fields of `cotenant:{state}:records`:
//!
//! | Field | Value, in JSON |
//! |---|---|
//! | `format` | 1 |
//! | `home` | Which pool is the state pool. Other shared pools have only this field |
//! | `head` | How many writes there have been, and a random stamp of the last |
//! | `log:<n>` | One of the last 64 writes, so that a gateway need not read everything |
//! | `<kind>/<name>` | A record's version and value |

use std::sync::Arc;
use std::time::Duration;

use cotenant_resp::{Commands, Frame, Frames, Protocol};
use cotenant_tenancy::config::Endpoint;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::home::Home;
use super::records::Batch;
use super::{FORMAT, key, slot};
use crate::{Connection, Error, Pool, Redirect};

const LOGGED_WRITES: u64 = 64;
const LOGGED_RECORDS: usize = 64;
pub const PATIENCE: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
struct Head(u64, u32);

#[derive(Serialize, Deserialize)]
struct Logged {
    after: Head,
    head: Head,
    records: Batch,
}

pub struct News {
    pub home: Option<Home>,
    pub records: Batch,
    pub is_complete: bool,
}

/// A connection of its own, since a WATCH must not outlive it unnoticed.
pub struct Table {
    pub pool: Arc<Pool>,
    at: Endpoint,
    connection: Connection,
    /// Up to where it has been read.
    head: Option<Head>,
}

pub fn json(value: &impl Serialize) -> String {
    serde_json::to_string(value).expect("records have text for keys")
}

pub fn parse<T: DeserializeOwned>(field: Option<Frame>) -> Result<Option<T>, Error> {
    let parsed = field.and_then(Frame::string).map(serde_json::from_slice).transpose();
    parsed.map_err(|_| Error::Refused(format!("{} has a damaged field", key("records"))))
}

impl Table {
    pub async fn open(pool: Arc<Pool>) -> Result<Self, Error> {
        let at = pool.layout().await?.primary(slot()).clone();
        let mut connection = pool.dialer.open(&at, Protocol::Resp2).await?;
        connection.patience = PATIENCE;
        Ok(Self { pool, at, connection, head: None })
    }

    pub async fn is_usable(&self) -> bool {
        let layout = self.pool.layout().await;
        self.connection.is_quiet() && layout.is_ok_and(|now| *now.primary(slot()) == self.at)
    }

    /// What has changed since the last call. A `write` fails if anything changes after it.
    pub async fn read(&mut self) -> Result<News, Error> {
        let key = key("records");
        let glance = Commands::one(&["UNWATCH"]).and(&["WATCH", &key]);
        let replies = self.call(glance.and(&["HMGET", &key, "format", "home", "head"])).await?;
        let [_, _, fields] = Error::check_all(&replies)?;
        if parse::<u32>(fields.item(0))?.is_some_and(|format| format != FORMAT) {
            return Err(Error::Refused(format!("{key} is from a later version of cotenant")));
        }
        let (home, head) = (parse(fields.item(1))?, parse(fields.item(2))?.unwrap_or_default());
        let (records, is_complete) = match self.read_log(head).await? {
            Some(records) => (records, false),
            None => (self.read_all().await?, true),
        };
        self.head = Some(head);
        Ok(News { home, records, is_complete })
    }

    /// `None` if the log does not lead from where this connection was to `head`.
    async fn read_log(&mut self, head: Head) -> Result<Option<Batch>, Error> {
        let Some(mut at) = self.head else { return Ok(None) };
        let mut records = Batch::new();
        if at.0 < head.0 && head.0 - at.0 < LOGGED_WRITES {
            let mut command = vec!["HMGET".into(), key("records")];
            command.extend((at.0 + 1..=head.0).map(log_field));
            let replies = self.call(Commands::one(&command)).await?;
            let [entries] = Error::check_all(&replies)?;
            for entry in entries.items() {
                let next = parse::<Logged>(Some(entry))?.filter(|logged| logged.after == at);
                let Some(logged) = next else { return Ok(None) };
                records.extend(logged.records);
                at = logged.head;
            }
        }
        Ok((at == head).then_some(records))
    }

    async fn read_all(&mut self) -> Result<Batch, Error> {
        let replies = self.call(Commands::one(&["HGETALL", &key("records")])).await?;
        let [fields] = Error::check_all(&replies)?;
        let mut records = Batch::new();
        for (field, value) in fields.pairs() {
            if let Some(path) = field.text().filter(|field| field.contains('/')) {
                records.extend(parse(Some(value))?.map(|record| (path.into(), record)));
            }
        }
        Ok(records)
    }

    /// Must follow a `read`. False if another gateway has written since.
    pub async fn write(&mut self, records: &Batch, home: &Home) -> Result<bool, Error> {
        let after = self.head.unwrap_or_default();
        let head = Head(after.0 + 1, rand::random());
        let mut fields = vec!["HSET".into(), key("records"), "format".into(), json(&FORMAT)];
        fields.extend(["home".into(), json(home), "head".into(), json(&head)]);
        fields.extend(records.iter().flat_map(|(path, record)| [path.clone(), json(record)]));
        if records.len() <= LOGGED_RECORDS {
            let logged = Logged { after, head, records: records.clone() };
            fields.extend([log_field(head.0), json(&logged)]);
        }
        let replies = self.call(Commands::one(&["MULTI"]).and(&fields).and(&["EXEC"])).await?;
        let [_, _, results] = Error::check_all(&replies)?;
        let is_written = results.item(0).map(Error::check).transpose()?.is_some();
        self.head = Some(if is_written { head } else { after });
        Ok(is_written)
    }

    async fn call(&mut self, commands: Commands) -> Result<Vec<u8>, Error> {
        let replies = self.connection.call(&commands).await;
        let is_elsewhere =
            |replies: &Vec<u8>| Frames::new(replies).any(|reply| Redirect::starts(reply.raw()));
        if replies.as_ref().map_or(true, is_elsewhere) {
            self.pool.doubt_layout();
        }
        replies
    }
}

fn log_field(write: u64) -> String {
    format!("log:{}", write % LOGGED_WRITES)
}
