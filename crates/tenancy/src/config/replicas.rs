//! The settings for reading from replicas.

use std::time::Duration;

use serde::Deserialize;

use super::file::{TenantSection, TierSection};
use super::keys::patterns;
use super::{Diagnostic, Source};

#[derive(Clone, Debug, PartialEq)]
pub struct ReplicaReads {
    /// Globs. A read may go to a replica if each of its keys matches one.
    pub patterns: Vec<String>,
    /// So may a read whose keys are hot.
    pub hot_keys: bool,
    pub max_lag: Duration,
}

#[derive(Clone, Deserialize)]
#[serde(
    untagged,
    expecting = "expected true, false or a list of key patterns, such as [\"page:*\"]"
)]
pub(super) enum KeyChoice {
    All(bool),
    Matching(Vec<String>),
}

/// The lag is measured ten times a second, so a lower limit could seldom be shown to hold.
const LEAST_LAG: Duration = Duration::from_millis(250);

pub(super) fn resolve(
    source: &Source,
    own: &TenantSection,
    tier: &TierSection,
) -> Result<Option<ReplicaReads>, Diagnostic> {
    let max_lag = match own.replica_max_lag.as_ref().or(tier.replica_max_lag.as_ref()) {
        Some(lag) if lag.get_ref().0 < LEAST_LAG => {
            return Err(
                source.at(lag.span(), format!("`replica_max_lag` is at least {LEAST_LAG:?}"))
            );
        }
        lag => lag.map_or(Duration::from_secs(1), |lag| lag.get_ref().0),
    };
    let patterns = patterns(source, own.replica_reads.as_ref().or(tier.replica_reads.as_ref()))?;
    let hot_keys = own.replica_hot_reads.as_ref().or(tier.replica_hot_reads.as_ref());
    let hot_keys = hot_keys.is_some_and(|is_on| *is_on.get_ref());
    Ok((hot_keys || !patterns.is_empty()).then_some(ReplicaReads { patterns, hot_keys, max_lag }))
}
