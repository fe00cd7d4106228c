//! Tenant ids, namespaces, limits and the configuration file.

pub mod config;
mod id;
mod map;
mod namespace;
mod role;
mod secret;
pub mod slots;
mod units;

pub use id::{InvalidTenantId, TenantId};
pub use map::TenantMap;
pub use namespace::{DATABASES, KeyLayout, Namespace, Naming, Prefix};
pub use role::Role;
pub use secret::{PasswordHash, Secret};
pub use units::{ByteSize, TimeSpan, UnitError};
