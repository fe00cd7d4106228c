//! Going through all of a tenant's keys, on every server and in every database.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use cotenant_resp::Commands;
use cotenant_tenancy::DATABASES;
use cotenant_tenancy::config::Endpoint;
use serde::{Deserialize, Serialize};

use crate::info::Info;
use crate::keyspace::{bytes_of, digits};
use crate::{Error, Keyspace, Result};

/// Names by database.
pub(crate) type Keys = BTreeMap<u8, Vec<Vec<u8>>>;

/// As with SCAN, a key that exists from start to end is found, unless its slot moves.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Cursor {
    primary: usize,
    /// The server's own.
    database: u8,
    /// As text, since it can be too large for JSON. It is empty before the first step.
    position: String,
    /// About how many keys, of any tenant, the servers have looked at.
    pub(crate) visited: u64,
    #[serde(skip)]
    is_sparse: bool,
}

impl Keyspace {
    /// The next few keys, which may be none, or `None` at the end.
    pub(crate) async fn scan(&mut self, cursor: &mut Cursor) -> Result<Option<Keys>> {
        let Some((found_in, stored)) = self.scan_stored(cursor).await? else { return Ok(None) };
        let mut keys = Keys::new();
        for key in &stored {
            let (database, name) = self.locate(found_in, key).ok_or_else(|| self.outside(key))?;
            keys.entry(database).or_default().push(name.to_vec());
        }
        Ok(Some(keys))
    }

    /// Like `scan`, with the server's own database and names.
    pub(crate) async fn scan_stored(
        &mut self,
        cursor: &mut Cursor,
    ) -> Result<Option<(u8, Vec<Vec<u8>>)>> {
        let primaries = self.primaries().await?;
        let Some(at) = primaries.get(cursor.primary) else { return Ok(None) };
        let pattern = match self.is_exclusive() {
            true => [self.namespace.channels().stored(), b"*"].concat(),
            false => self.namespace.all_keys_pattern(),
        };
        let (database, wanted) = (cursor.database, self.pace().keys());
        let count = if cursor.is_sparse { 4 * wanted } else { wanted };
        let position = if cursor.position.is_empty() { "0" } else { &cursor.position };
        let words =
            [b"SCAN", position.as_bytes(), b"MATCH", &pattern, b"COUNT", &digits(count)[..]];
        let replies = self.call_on(at, database, &Commands::one(&words)).await?;
        self.pacer.charge(0, 0, count);
        let (position, keys) = replies.first()?.pairs().next().ok_or_else(Error::malformed)?;
        let keys = keys.items().map(bytes_of).collect::<Result<Vec<_>>>()?;
        match position.text().ok_or_else(Error::malformed)? {
            "0" => {
                match self.database_after(at, database).await? {
                    Some(next) => cursor.database = next,
                    None => (cursor.primary, cursor.database) = (cursor.primary + 1, 0),
                }
                cursor.position.clear();
            }
            position => cursor.position = position.into(),
        }
        cursor.visited += count as u64;
        cursor.is_sparse = keys.len() < count / 4;
        Ok(Some((database, keys)))
    }

    /// After `limit`, it is taken to hold none.
    pub(crate) async fn holds_any_key(&mut self, limit: Option<Duration>) -> Result<bool> {
        let (mut cursor, started) = (Cursor::default(), Instant::now());
        while limit.is_none_or(|limit| started.elapsed() < limit)
            && let Some((_, keys)) = self.scan_stored(&mut cursor).await?
        {
            if !keys.is_empty() {
                return Ok(true);
            }
        }
        Ok(false)
    }

    async fn database_after(&mut self, at: &Endpoint, last: u8) -> Result<Option<u8>> {
        if !self.is_exclusive() {
            return Ok(None);
        }
        let info = Info::read(self, at, &["keyspace"]).await?;
        Ok((last + 1..DATABASES).find(|next| info.keys_in((*next).into()) > 0))
    }
}
