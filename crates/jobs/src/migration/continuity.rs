//! What must stay the same for a verified copy to stay good.

use cotenant_resp::Commands;

use crate::info::Info;
use crate::{Error, Keyspace, Result};

/// It changes when a server restarts or fails over, when slots move, and when the target loses
/// keys to eviction or a flush.
#[derive(Debug, PartialEq)]
pub(super) struct Continuity([Side; 2]);

#[derive(Debug, PartialEq)]
struct Side {
    marks: Vec<String>,
}

impl Continuity {
    pub async fn read(source: &mut Keyspace, target: &mut Keyspace) -> Result<Self> {
        let losses = ["run_id", "evicted_keys", "cmdstat_flushall", "cmdstat_flushdb"];
        let (source, target) = tokio::try_join!(
            Side::read(source, &["server"], &["run_id"]),
            Side::read(target, &["server", "stats", "commandstats"], &losses)
        )?;
        Ok(Self([source, target]))
    }

    /// Why the copy must be verified again, if it must.
    pub fn broken_since(&self, earlier: &Self) -> Option<&'static str> {
        let reasons = [
            "the source has restarted, failed over or been resharded",
            "the target has restarted, failed over, been resharded or lost keys",
        ];
        (0..2).find(|side| self.0[*side] != earlier.0[*side]).map(|side| reasons[side])
    }
}

impl Side {
    async fn read(keyspace: &mut Keyspace, sections: &[&str], fields: &[&str]) -> Result<Self> {
        let mut marks = Vec::new();
        for at in keyspace.primaries().await? {
            let info = Info::read(keyspace, &at, sections).await?;
            marks.extend(fields.iter().map(|field| info.text(field).to_owned()));
            if keyspace.is_cluster() {
                let nodes = keyspace.ask(&at, &Commands::one(&["CLUSTER", "NODES"])).await?;
                let mut lines = nodes.first()?.text().unwrap_or_default().lines();
                let own = lines.find(|line| line.contains("myself")).unwrap_or_default();
                // A scan misses keys that are on their way to a node that it has passed.
                if own.contains("->-") || own.contains("-<-") {
                    let pool = &keyspace.pool.name;
                    return Err(Error::Unavailable(format!("pool {pool} is being resharded")));
                }
                marks.extend(own.split(' ').skip(8).map(String::from));
            }
        }
        Ok(Self { marks })
    }
}
