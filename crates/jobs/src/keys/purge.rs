//! A purge of one key, of the keys that match a pattern, or of a key's old members.

use cotenant_split::LEASE;
use serde::{Deserialize, Serialize};

use super::{Rule, Trim};
use crate::job::Progress;
use crate::{Keyspace, Result};

/// How many names a dry run shows, and how much of each.
const EXAMPLES: usize = 10;
const EXAMPLE_BYTES: usize = 200;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Purge {
    pub database: u8,
    /// As the tenant writes it.
    pub name: Vec<u8>,
    pub scope: Scope,
    /// Keys or members in one step.
    pub step: u64,
    pub is_dry_run: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Scope {
    Key,
    /// The name is a pattern.
    Pattern,
    Members(Rule),
}

impl Purge {
    /// It can be dropped at any point, and run again. `tell` hears how much has gone, or would.
    pub async fn run(
        &self,
        keyspace: &mut Keyspace,
        mut tell: impl FnMut(&Progress) + Send,
    ) -> Result<Progress> {
        let mut progress = Progress::at(if self.is_dry_run { "counting" } else { "erasing" });
        let (database, name) = (self.database, &self.name[..]);
        tell(&progress);
        match &self.scope {
            Scope::Members(rule) => {
                let mut trim =
                    Trim::of(keyspace, (database, name), rule.clone(), self.step).await?;
                let count = |count| {
                    progress.done = count;
                    tell(&progress);
                };
                trim.run(self.is_dry_run, count).await?;
                return Ok(progress);
            }
            Scope::Key => {
                let exists = keyspace.has_key(database, name).await?;
                let goes =
                    exists && (self.is_dry_run || keyspace.purge_key(database, name).await?);
                progress.done = goes.into();
            }
            Scope::Pattern => {
                let found = |name: &[u8]| {
                    if self.is_dry_run && progress.examples.len() < EXAMPLES {
                        let start = &name[..name.len().min(EXAMPLE_BYTES)];
                        progress.examples.push(String::from_utf8_lossy(start).into());
                    }
                    progress.done += 1;
                    tell(&progress);
                };
                let manner = (self.step as usize, self.is_dry_run);
                keyspace.purge_matching((database, name), manner, found).await?;
            }
        }
        // A gateway serves the buckets of a split key until its lease ends.
        if !self.is_dry_run && !keyspace.is_exclusive() {
            tokio::time::sleep(LEASE).await;
        }
        Ok(progress)
    }
}
