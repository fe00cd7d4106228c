//! Where a tenant's data is.

use std::fmt;

use cotenant_tenancy::config::{self, Topology};
use cotenant_tenancy::{KeyLayout, Naming};
use serde::{Deserialize, Serialize};

/// The value of a tenant's `placement` record, whose version is the epoch.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Place {
    pub pool: String,
    #[serde(with = "LayoutName")]
    pub layout: KeyLayout,
    #[serde(with = "NamingName")]
    pub naming: Naming,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "KeyLayout", rename_all = "snake_case")]
enum LayoutName {
    Plain,
    Pinned,
    Spread,
    Bare,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "Naming", rename_all = "snake_case")]
enum NamingName {
    Transparent,
    Prefixed,
}

impl Place {
    /// Where a tenant with these settings would be on that pool.
    pub fn on(name: &str, pool: &config::Pool, tenant: &config::Tenant) -> Self {
        let layout = KeyLayout::on(pool, tenant.placement);
        Self { pool: name.into(), layout, naming: tenant.naming }
    }

    /// Keys that were named for one server would be scattered over a cluster.
    pub fn fits(&self, pool: &config::Pool) -> bool {
        self.layout != KeyLayout::Plain || !matches!(pool.topology, Topology::Cluster(_))
    }
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let layout = match self.layout {
            KeyLayout::Plain => "shared",
            KeyLayout::Pinned => "pinned",
            KeyLayout::Spread => "spread",
            KeyLayout::Bare => "exclusive",
        };
        write!(f, "pool `{}` ({layout}, {})", self.pool, self.naming.as_str())
    }
}
