//! Erasing a tenant's data in steps. Each function can be stopped at any point, and run again.

use crate::keyspace::Batch;
use crate::{Cursor, Keyspace, Result};

impl Keyspace {
    /// Erases every key, and returns how many there were. `progress` is told the count so far.
    /// It ends once a whole pass has found nothing, so the tenant must not be writing.
    pub async fn purge(&mut self, progress: impl FnMut(u64) + Send) -> Result<u64> {
        self.purge_while(|| Ok(()), progress).await
    }

    /// It stops when `is_ours` fails, which is asked between finding keys and erasing them.
    pub(crate) async fn purge_while(
        &mut self,
        is_ours: impl Fn() -> Result<()> + Send,
        mut progress: impl FnMut(u64) + Send,
    ) -> Result<u64> {
        let mut erased = 0;
        loop {
            let (before, mut cursor) = (erased, Cursor::default());
            while let Some((database, keys)) = self.scan_stored(&mut cursor).await? {
                self.pacer.wait().await;
                is_ours()?;
                erased += self.unlink(database, &keys).await?;
                progress(erased);
            }
            if erased == before {
                return Ok(erased);
            }
        }
    }

    /// Erases one key, named as the tenant names it, and returns whether it existed.
    pub async fn purge_key(&mut self, database: u8, name: &[u8]) -> Result<bool> {
        let name = name.strip_prefix(self.namespace.channels().visible());
        match name.filter(|_| usize::from(database) < self.databases.len()) {
            Some(name) => Ok(self.unlink(database, &[self.stored(database, name)]).await? > 0),
            None => Ok(false),
        }
    }

    /// The server frees a big value on another thread.
    pub(crate) async fn unlink(&mut self, database: u8, stored: &[Vec<u8>]) -> Result<u64> {
        let mut batch = Batch::default();
        stored.iter().for_each(|key| batch.add_bare("UNLINK", key));
        let replies = self.call(database, &batch).await?;
        Ok(replies.iter().filter(|reply| reply.int() == Some(1)).count() as u64)
    }
}
