//! What must stay the same for a verified copy to stay good.

use cotenant_pools::Holdings;
use cotenant_resp::Commands;

use crate::info::Info;
use crate::{Error, Keyspace, Result};

/// It changes when a server restarts or fails over, when slots move, and when the target loses
/// keys to eviction or a flush.
pub(super) struct Continuity {
    source: Side,
    target: Side,
}

#[derive(PartialEq)]
pub(crate) struct Side {
    marks: Vec<String>,
}

impl Continuity {
    pub async fn read(source: &mut Keyspace, target: &mut Keyspace) -> Result<Self> {
        let losses = ["run_id", "evicted_keys", "cmdstat_flushall", "cmdstat_flushdb"];
        let (source, target) = tokio::try_join!(
            Side::of_source(source),
            Side::read(target, &["server", "stats", "commandstats"], &losses)
        )?;
        Ok(Self { source, target })
    }

    /// Its error ends the attempt, since the feed needs new connections to follow the primaries.
    pub fn require_same(&self, earlier: &Self) -> Result<()> {
        self.require_same_source(earlier)?;
        let why = "the target has restarted, failed over, been resharded or lost keys";
        (self.target == earlier.target).then_some(()).ok_or_else(|| Error::Unavailable(why.into()))
    }

    pub fn require_same_source(&self, earlier: &Self) -> Result<()> {
        self.source.require_same(&earlier.source)
    }
}

impl Side {
    /// A scan has missed no key if this is the same before and after it.
    pub async fn of_source(source: &mut Keyspace) -> Result<Self> {
        Self::read(source, &["server"], &["run_id"]).await
    }

    pub fn require_same(&self, earlier: &Self) -> Result<()> {
        let why = "the source has restarted, failed over or been resharded";
        (self == earlier).then_some(()).ok_or_else(|| Error::Unavailable(why.into()))
    }

    async fn read(keyspace: &mut Keyspace, sections: &[&str], fields: &[&str]) -> Result<Self> {
        let (mut marks, mut unseen) = (Vec::new(), keyspace.slots());
        let resharded = format!("pool {} is being resharded", keyspace.pool.name);
        for at in keyspace.primaries().await? {
            let info = Info::read(keyspace, &at, sections).await?;
            marks.extend(fields.iter().map(|field| info.text(field).to_owned()));
            if keyspace.is_cluster() {
                let nodes = keyspace.ask(&at, &Commands::one(&["CLUSTER", "NODES"])).await?;
                let nodes = nodes.first()?.text().unwrap_or_default();
                let own = nodes.lines().find(|line| line.contains("myself")).unwrap_or_default();
                unseen = unseen.without(&Holdings::read(own).settled());
                // A scan misses keys that are on their way to a node that it has passed.
                if own.contains("->-") || own.contains("-<-") {
                    return Err(Error::Unavailable(resharded));
                }
                marks.extend(own.split(' ').skip(8).map(String::from));
            }
        }
        // By a layout that is out of date, a node that has given the keys away would be scanned.
        if keyspace.is_cluster() && !unseen.is_empty() {
            keyspace.pool.doubt_layout();
            return Err(Error::Unavailable(resharded));
        }
        Ok(Self { marks })
    }
}
