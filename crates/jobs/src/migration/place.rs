//! Reaching the places where a tenant's data is, was or will be.

use std::time::Duration;

use cotenant_pools::Pool;
use cotenant_tenancy::config::{self, Endpoint, Topology};

use super::{Gateways, OldCopy, Place, Registry};
use crate::info::Info;
use crate::{Error, Keyspace, Pace, Result, now_ms};

/// The naming makes no difference to where keys are stored.
pub(super) fn holds_same_keys(a: &Place, b: &Place) -> bool {
    (&a.pool, a.layout) == (&b.pool, b.layout)
}

pub(super) fn address_of(pool: &config::Pool) -> String {
    let list = |all: &[Endpoint]| all.iter().map(Endpoint::to_string).collect::<Vec<_>>().join(",");
    match &pool.topology {
        Topology::Standalone(server) => server.to_string(),
        Topology::Sentinel(sentinels) => {
            format!("{}/{}", list(&sentinels.addresses), sentinels.master)
        }
        Topology::Cluster(seeds) => list(seeds),
    }
}

fn keyspace(host: &impl Registry, place: &Place, connection_name: &str) -> Result<Keyspace> {
    let missing = || Error::Failed(format!("there is no pool {}", place.pool));
    let pool =
        Pool::start(&place.pool, &host.pool(&place.pool).ok_or_else(missing)?, connection_name);
    Ok(Keyspace::new(pool, host.tenant(), place.layout, place.naming))
}

/// For reading.
pub(super) async fn reach(host: &impl Registry, place: &Place) -> Result<Keyspace> {
    let mut keyspace = keyspace(host, place, "cotenant-check")?;
    keyspace.learn_versions().await.map(|()| keyspace)
}

/// For writing. Once it returns, nothing that an earlier run of the job has sent can take effect.
pub(super) async fn reach_for_job(
    host: &impl Gateways,
    place: &Place,
    pace: Pace,
) -> Result<Keyspace> {
    let name = format!("cotenant-job-{}", host.tenant());
    let mut keyspace = keyspace(host, place, &name)?.at_pace(pace).under(host.lease());
    keyspace.cut_off_namesakes().await?;
    keyspace.learn_versions().await.map(|()| keyspace)
}

/// Two pools can be one server under two addresses.
pub(super) async fn share_a_server(a: &mut Keyspace, b: &mut Keyspace) -> Result<bool> {
    let (ours, theirs) =
        (Info::read_all(a, &["server"]).await?, Info::read_all(b, &["server"]).await?);
    let mut ids = ours.iter().map(|info| info.text("run_id")).filter(|id| !id.is_empty());
    let is_shared = ids.any(|id| theirs.iter().any(|info| info.text("run_id") == id));
    Ok(is_shared || address_of(&a.pool.settings) == address_of(&b.pool.settings))
}

impl OldCopy {
    /// On an exclusive pool no prefix says whose the keys are, so it must be the same servers.
    pub(super) fn is_still_on(&self, pool: &config::Pool) -> bool {
        !pool.exclusive || address_of(pool) == self.address
    }

    /// A client that has written to an exclusive pool since the copy was left there.
    pub(super) async fn later_writer(&self, keyspace: &mut Keyspace) -> Result<Option<String>> {
        if !keyspace.is_exclusive() {
            return Ok(None);
        }
        let since = Duration::from_millis(now_ms().abs_diff(self.left_at_ms));
        Ok(keyspace.strangers_writing(since).await?.pop())
    }
}
