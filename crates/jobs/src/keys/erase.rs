//! Erasing the keys that match a pattern, a few at a time.

use cotenant_commands::glob::Scoped;
use cotenant_resp::Commands;

use crate::keyspace::{Batch, bytes_of, digits};
use crate::{Error, Keyspace, Result};

impl Keyspace {
    /// The stored form of a name as the tenant writes it.
    pub(super) fn stored_name(&self, database: u8, name: &[u8]) -> Result<Vec<u8>> {
        let visible = self.namespace.channels().visible();
        match name.strip_prefix(visible) {
            _ if usize::from(database) >= self.databases.len() => {
                Err(Error::Failed(format!("there is no database {database}: they go up to 15")))
            }
            Some(name) => Ok(self.stored(database, name)),
            None => Err(Error::Failed(format!(
                "this tenant's names start with {}",
                visible.escape_ascii()
            ))),
        }
    }

    pub async fn has_key(&mut self, database: u8, name: &[u8]) -> Result<bool> {
        let exists = Batch::one("EXISTS", &self.stored_name(database, name)?, &[]);
        Ok(self.call(database, &exists).await?.first()?.int() == Some(1))
    }

    /// Goes once through the keys that match a pattern as the tenant writes it, `step` at a time.
    /// `found` is given the name of each. In a dry run it may be given one twice.
    pub async fn purge_matching(
        &mut self,
        (database, pattern): (u8, &[u8]),
        (step, is_dry_run): (usize, bool),
        mut found: impl FnMut(&[u8]) + Send,
    ) -> Result<()> {
        self.stored_name(database, self.namespace.channels().visible())?;
        let prefix = self.namespace.database(self.databases[usize::from(database)]).clone();
        let scoped = Scoped::new(pattern, &prefix);
        self.sweep((database, &scoped.stored), step, |stored| {
            scoped.show(&prefix, stored).inspect(|name| found(name)).is_some() && !is_dry_run
        })
        .await
    }

    /// Erases those of the stored keys that match for which `is_doomed` says so.
    pub(super) async fn sweep(
        &mut self,
        (database, pattern): (u8, &[u8]),
        step: usize,
        mut is_doomed: impl FnMut(&[u8]) -> bool + Send,
    ) -> Result<()> {
        for at in self.primaries().await? {
            let mut cursor = None::<Vec<u8>>;
            while cursor.as_deref() != Some(b"0") {
                let position = cursor.as_deref().unwrap_or(b"0");
                let scan = [b"SCAN", position, b"MATCH", pattern, b"COUNT", &digits(step)];
                let replies = self.call_on(&at, database, &Commands::one(&scan)).await?;
                self.pacer.charge(0, 0, step);
                let (next, keys) = replies.first()?.pairs().next().ok_or_else(Error::malformed)?;
                let mut keys = keys.items().map(bytes_of).collect::<Result<Vec<_>>>()?;
                cursor = Some(bytes_of(next)?);
                keys.retain(|key| is_doomed(key));
                self.unlink(database, &keys).await?;
            }
        }
        Ok(())
    }
}
