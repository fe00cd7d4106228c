//! Which keys may be on the servers once every job has ended and no key is split.

use std::collections::BTreeMap;

use crate::frameworks::{BULLMQ, PYTHON};
use crate::load::keys;
use crate::servers::EXCLUSIVE;

const OWN: [&str; 3] = ["cotenant:{state}:", "cotenant:owners", "cotenant:tenants"];

/// `homes` has each tenant's pool.
pub fn is_stray(pool: &str, key: &str, homes: &BTreeMap<String, &str>) -> bool {
    let Some((tenant, name)) = key.strip_prefix("tenant:").and_then(|it| it.split_once(':')) else {
        return pool == EXCLUSIVE || !OWN.iter().any(|start| key.starts_with(start));
    };
    let tenant = tenant.trim_matches(['{', '}']);
    let is_frameworks = tenant == BULLMQ || PYTHON.iter().any(|it| it.0 == tenant);
    // A spread tenant has four characters more before the name.
    let is_named = |known: &str| name == known || name.get(5..) == Some(known);
    let is_written = is_named("latest") || (0..2).flat_map(keys).any(|it| is_named(&it));
    homes.get(tenant) != Some(&pool) || !(is_frameworks || is_written)
}
