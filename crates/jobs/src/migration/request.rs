//! What the admin API takes and gives, besides records and preflights.

use cotenant_pools::Pool;
use cotenant_tenancy::config::{self, Placement};
use cotenant_tenancy::{KeyLayout, Naming, TenantId};
use serde::{Deserialize, Serialize};

use super::control::require_no_move;
use super::place::address_of;
use super::{Options, Place, Registry};
use crate::{Databases, Error, Keyspace, Result};

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Request {
    /// A pool's name.
    pub to: String,
    pub placement: Option<Placement>,
    pub naming: Option<Naming>,
    #[serde(default)]
    pub options: Options,
}

impl Request {
    /// What is not asked for stays as it is. `configured` is for a tenant that is new to clusters.
    pub async fn destination(&self, host: &impl Registry, configured: Placement) -> Result<Place> {
        require_no_move(&host.record())?;
        let missing = || Error::Failed(format!("there is no pool {:?}", self.to));
        let (pool, from) = (host.pool(&self.to).ok_or_else(missing)?, host.place().await?);
        let placement = self.placement.unwrap_or(match from.layout {
            KeyLayout::Pinned => Placement::Pinned,
            KeyLayout::Spread => Placement::Spread,
            KeyLayout::Plain | KeyLayout::Bare => configured,
        });
        let layout = KeyLayout::on(&pool, placement);
        if self.placement == Some(Placement::Spread) && layout == KeyLayout::Plain {
            return Err(Error::Failed(format!("pool {} is not a cluster to spread over", self.to)));
        }
        Ok(Place { pool: self.to.clone(), layout, naming: self.naming.unwrap_or(from.naming) })
    }
}

/// All that it takes to reach a tenant's data, besides its pool's settings.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Whereabouts {
    pub place: Place,
    /// The pool's servers.
    pub address: String,
    pub databases: Databases,
    pub max_memory_bytes: Option<u64>,
    pub compressed: Vec<String>,
}

impl Whereabouts {
    /// It fails during a move, when that could change at any moment.
    pub async fn of(host: &impl Registry) -> Result<Self> {
        require_no_move(&host.record())?;
        let place = host.place().await?;
        Ok(Self {
            address: host.pool(&place.pool).as_ref().map(address_of).unwrap_or_default(),
            databases: host.databases().await?,
            max_memory_bytes: host.max_memory().map(|quota| quota.0),
            compressed: host.compressed(),
            place,
        })
    }

    /// To be called on a tokio runtime.
    pub fn reach(&self, tenant: &TenantId, settings: &config::Pool) -> Result<Keyspace> {
        let Place { pool, layout, naming } = &self.place;
        if address_of(settings) != self.address {
            let why =
                format!("the gateway has pool {pool} at {}, and the file does not", self.address);
            return Err(Error::Failed(why));
        }
        let pool = Pool::start(pool, settings, "cotenant-transfer");
        let mut keyspace = Keyspace::new(pool, tenant, *layout, *naming);
        keyspace.compressed = self.compressed.clone();
        Ok(keyspace.with_databases(self.databases))
    }
}
