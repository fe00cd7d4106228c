//! The settings for hot and big keys.

use std::collections::BTreeMap;

use super::file::{TenantSection, TierSection};
use super::replicas::KeyChoice;
use super::{Codec, Diagnostic, Pool, Source};
use crate::ByteSize;

/// Each is tried on every key.
const MOST_PATTERNS: usize = 64;
/// A shorter value could be a number, and would hardly pay for its header.
const LEAST_COMPRESSED: ByteSize = ByteSize(64);

#[derive(Clone, Debug, Default, PartialEq)]
pub struct NearCache {
    /// Globs. Empty if it is off.
    pub patterns: Vec<String>,
    /// On each gateway.
    pub bytes: usize,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Compression {
    /// Globs of the keys whose values are to be compressed.
    pub patterns: Vec<String>,
    /// Of those whose values may be. The gateway adds the patterns that were ever in force.
    pub stored_patterns: Vec<String>,
    pub codec: Codec,
    /// Shorter values stay as they are.
    pub least_bytes: usize,
}

pub(super) fn patterns(
    source: &Source,
    choice: Option<&toml::Spanned<KeyChoice>>,
) -> Result<Vec<String>, Diagnostic> {
    let Some(choice) = choice else { return Ok(Vec::new()) };
    match choice.get_ref() {
        KeyChoice::All(is_on) => Ok(Vec::from_iter(is_on.then(|| "*".into()))),
        KeyChoice::Matching(patterns) if patterns.len() <= MOST_PATTERNS => Ok(patterns.clone()),
        _ => Err(source.at(choice.span(), format!("at most {MOST_PATTERNS} patterns fit"))),
    }
}

pub(super) fn near_cache(
    source: &Source,
    own: &TenantSection,
    tier: &TierSection,
) -> Result<NearCache, Diagnostic> {
    let patterns = patterns(source, own.near_cache.as_ref().or(tier.near_cache.as_ref()))?;
    let size = own.near_cache_size.as_ref().or(tier.near_cache_size.as_ref());
    if let Some(size) = size.filter(|size| size.get_ref().0 == 0) {
        return Err((source.at(size.span(), "`near_cache_size` cannot be zero"))
            .help("turn the cache off with `near_cache = false`"));
    }
    let bytes = size.map_or(ByteSize::mb(16), |size| *size.get_ref()).as_usize();
    Ok(if patterns.is_empty() { NearCache::default() } else { NearCache { patterns, bytes } })
}

/// Every gateway must be able to learn which keys were ever compressed.
pub(super) fn require_state(
    source: &Source,
    pools: &BTreeMap<String, Pool>,
    own: &TenantSection,
    tier: &TierSection,
) -> Result<(), Diagnostic> {
    let Some(choice) = own.compress.as_ref().or(tier.compress.as_ref()) else { return Ok(()) };
    if patterns(source, Some(choice))?.is_empty() || pools.values().any(|pool| !pool.exclusive) {
        return Ok(());
    }
    Err((source.at(choice.span(), "`compress` needs a shared pool, to record its patterns in"))
        .help("add a pool that is not exclusive; the tenant can stay where it is"))
}

pub(super) fn compression(
    source: &Source,
    own: &TenantSection,
    tier: &TierSection,
) -> Result<Compression, Diagnostic> {
    let patterns = patterns(source, own.compress.as_ref().or(tier.compress.as_ref()))?;
    let least = own.compress_from.as_ref().or(tier.compress_from.as_ref());
    if let Some(least) = least.filter(|least| least.get_ref().0 < LEAST_COMPRESSED.0) {
        return Err(source.at(least.span(), "`compress_from` is at least 64 bytes"));
    }
    if patterns.is_empty() {
        return Ok(Compression::default());
    }
    let codec = own.compress_with.as_ref().or(tier.compress_with.as_ref());
    Ok(Compression {
        stored_patterns: patterns.clone(),
        patterns,
        codec: codec.map(|codec| *codec.get_ref()).unwrap_or_default(),
        least_bytes: least.map_or(1024, |least| least.get_ref().as_usize()),
    })
}
