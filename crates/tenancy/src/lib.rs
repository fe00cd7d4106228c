//! Tenant ids, namespaces, limits and the configuration file.

mod id;

pub use id::{InvalidTenantId, TenantId};
