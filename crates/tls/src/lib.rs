//! TLS for ports and for connections to servers: certificates that follow their files, and whom
//! to trust.

mod connector;
mod explain;
mod listener;
mod peer;
mod pem;
mod server;
mod trust;
mod watched;

use std::sync::Arc;
use std::time::Duration;

use cotenant_tenancy::config::{Config, Diagnostic, Topology};
use rustls::crypto::CryptoProvider;

pub use connector::{Connector, Transport};
pub use explain::{SILENT_SERVER, explain};
pub use listener::{Accepted, Listener};
pub use peer::Peer;
pub use server::Server;
use watched::Files;

/// The first byte that a TLS client sends.
pub const HANDSHAKE_RECORD: u8 = 0x16;
/// How long a client may take over its handshake.
pub const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);

/// Whether every certificate and key that the configuration names can be used.
pub fn check(config: &Config) -> Result<(), Diagnostic> {
    let admin = config.admin.iter().flat_map(|admin| &admin.tls);
    config.tls.iter().chain(admin).try_for_each(|port| port.load().map(drop))?;
    config.pools.values().try_for_each(|pool| {
        let sentinels = match &pool.topology {
            Topology::Sentinel(sentinels) => sentinels.tls.as_deref(),
            _ => None,
        };
        pool.tls.as_ref().or(sentinels).map_or(Ok(()), |tls| tls.load().map(drop))
    })
}

fn provider() -> Arc<CryptoProvider> {
    #[allow(deprecated, reason = "ring lacks post-quantum key exchange, but needs no CMake")]
    Arc::new(rustls::crypto::ring::default_provider())
}
