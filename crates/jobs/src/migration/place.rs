//! Where a tenant's data is.

use cotenant_tenancy::{KeyLayout, Naming};
use serde::{Deserialize, Serialize};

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
