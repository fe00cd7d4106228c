//! The largest keys that sweeps come across, kept until someone takes them.

use std::collections::HashMap;

use cotenant_tenancy::TenantId;

const LEAST_BYTES: u64 = 1 << 20;
const OF_TENANT: usize = 16;

/// By their stored names, the largest of each tenant last.
#[derive(Default)]
pub(crate) struct LargeKeys(HashMap<TenantId, Vec<(u64, Vec<u8>)>>);

impl LargeKeys {
    pub fn is_large(bytes: u64) -> bool {
        bytes >= LEAST_BYTES
    }

    pub fn note(&mut self, tenant: &TenantId, key: &[u8], bytes: u64) {
        let keys = self.0.entry(tenant.clone()).or_default();
        keys.retain(|(_, known)| known != key);
        keys.insert(keys.partition_point(|(known, _)| *known < bytes), (bytes, key.into()));
        keys.drain(..keys.len().saturating_sub(OF_TENANT));
    }

    /// Those of one tenant.
    pub fn take(&mut self) -> Option<(TenantId, Vec<Vec<u8>>)> {
        let (tenant, keys) = self.0.extract_if(|_, _| true).next()?;
        Some((tenant, keys.into_iter().map(|(_, key)| key).collect()))
    }
}
