//! The settings for how fast a tenant may go, and with how many connections.

use std::time::Duration;

use toml::Spanned;

use super::file::{TenantSection, TierSection};
use super::{Diagnostic, Source, WhenOverRate};
use crate::ByteSize;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Rates {
    /// Requests per second.
    pub max_ops: Option<u64>,
    /// Bytes of requests and replies per second.
    pub max_bandwidth: Option<ByteSize>,
    pub when_over: WhenOverRate,
    /// How much of its rate an idle tenant saves up.
    pub burst: Duration,
    pub max_clients: Option<usize>,
    /// Logins per second on one gateway, while it has other tenants at work.
    pub login_rate: u32,
}

const DEFAULT_LOGIN_RATE: u32 = 1000;

pub(super) fn resolve(
    source: &Source,
    own: &TenantSection,
    tier: &TierSection,
) -> Result<Rates, Diagnostic> {
    macro_rules! inherited {
        ($setting:ident) => {
            own.$setting.as_ref().or(tier.$setting.as_ref())
        };
    }
    fn value<T: Copy>(setting: Option<&Spanned<T>>) -> Option<T> {
        setting.map(|setting| *setting.get_ref())
    }
    if let Some(bandwidth) = inherited!(max_bandwidth).filter(|size| size.get_ref().0 < 1024) {
        return Err((source.at(bandwidth.span(), "`max_bandwidth` is at least 1kb"))
            .help("it is in bytes per second; leave it out for no limit"));
    }
    let allowed = Duration::from_millis(10)..=Duration::from_secs(3600);
    if let Some(burst) = inherited!(rate_burst).filter(|time| !allowed.contains(&time.get_ref().0))
    {
        return Err(source.at(burst.span(), "`rate_burst` is from 10ms to 1h"));
    }
    let when_over = value(inherited!(when_over_rate)).unwrap_or_default();
    // An error is worse than a short wait, so a tenant that gets errors may be more uneven.
    let usual_burst = Duration::from_millis(match when_over {
        WhenOverRate::Slow => 100,
        WhenOverRate::Reject => 200,
    });
    Ok(Rates {
        max_ops: value(inherited!(max_ops)).map(u64::from),
        max_bandwidth: value(inherited!(max_bandwidth)),
        when_over,
        burst: value(inherited!(rate_burst)).map_or(usual_burst, |burst| burst.0),
        max_clients: value(inherited!(max_clients)).map(|most| most.get() as usize),
        login_rate: value(inherited!(login_rate)).map_or(DEFAULT_LOGIN_RATE, u32::from),
    })
}
