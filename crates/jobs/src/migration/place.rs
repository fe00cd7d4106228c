//! Reaching the places where a tenant's data is, was or will be.

use std::time::Duration;

use cotenant_pools::Pool;
use cotenant_tenancy::config::{self, Endpoint, Topology};
use cotenant_tenancy::{KeyLayout, Naming};
use serde::{Deserialize, Serialize};
use tokio::task::JoinSet;
use tokio::time::timeout;

use super::{Gateways, Place, Registry};
use crate::info::Info;
use crate::{Error, Keyspace, Pace, Result};

const ALIAS_PATIENCE: Duration = Duration::from_secs(2);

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
    Ok(Servers::of(a).await?.are_like(&Servers::of(b).await?))
}

/// Another pool that has one of these servers. One that does not answer is passed over.
pub(super) async fn alias_of(host: &impl Registry, own: &str, servers: &Servers) -> Option<String> {
    let mut answers = JoinSet::new();
    for pool in host.pool_names().into_iter().filter(|name| name != own) {
        let whole = Place { pool, layout: KeyLayout::Bare, naming: Naming::Transparent };
        let Ok(mut keyspace) = keyspace(host, &whole, "cotenant-check") else { continue };
        answers.spawn(async move {
            let theirs = timeout(ALIAS_PATIENCE, Servers::of(&mut keyspace)).await;
            Some((whole.pool, theirs.ok()?.ok()?))
        });
    }
    let answers = answers.join_all().await.into_iter().flatten();
    answers.filter(|(_, theirs)| theirs.overlap(servers)).map(|(pool, _)| pool).min()
}

/// Fails if the file no longer leads where `reached` did.
pub(super) fn require_same_pool(
    host: &impl Registry,
    place: &Place,
    reached: &config::Pool,
) -> Result<config::Pool> {
    let changed = || Error::Unavailable(format!("pool {} has changed in the file", place.pool));
    host.pool(&place.pool).filter(|now| now.topology == reached.topology).ok_or_else(changed)
}

/// For a place where the tenant is not, and where keys are written or erased in its name.
pub(super) fn require_still_free(
    host: &impl Registry,
    place: &Place,
    reached: &config::Pool,
) -> Result<()> {
    let (pool, name) = (require_same_pool(host, place, reached)?, &place.pool);
    if place.layout == KeyLayout::Bare && !pool.exclusive {
        return Err(Error::Failed(format!("pool {name} is no longer exclusive")));
    }
    match pool.exclusive.then(|| host.other_tenant_on(name)).flatten() {
        Some(other) => Err(Error::Failed(format!("pool {name} has been given to tenant {other}"))),
        None => Ok(()),
    }
}

/// What tells a pool's servers from others that its name may later be given to.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Servers {
    pub address: String,
    /// Of the primaries that have the tenant's keys, if they tell.
    #[serde(default)]
    pub run_ids: Vec<String>,
}

impl Servers {
    pub(super) async fn of(keyspace: &mut Keyspace) -> Result<Self> {
        let infos = Info::read_all(keyspace, &["server"]).await?;
        let ids = infos.iter().map(|info| info.text("run_id")).filter(|id| !id.is_empty());
        let run_ids = ids.map(String::from).collect();
        Ok(Self { address: address_of(&keyspace.pool.settings), run_ids })
    }

    /// An address outlives a restart. An id is the same for gateways that use other addresses.
    pub(super) fn are_like(&self, other: &Self) -> bool {
        self.address == other.address || self.overlap(other)
    }

    fn overlap(&self, other: &Self) -> bool {
        self.run_ids.iter().any(|id| other.run_ids.contains(id))
    }
}
