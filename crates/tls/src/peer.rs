//! A client's certificate, for as long as a connection that showed it is open.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use cotenant_tenancy::config::client_name;
use rustls::pki_types::{CertificateDer, UnixTime};
use rustls::server::danger::ClientCertVerifier;
use webpki::EndEntityCert;

pub struct Peer {
    /// Its subject's alternative DNS names and URIs. The common name is free text, and never used.
    pub names: Vec<String>,
    /// Never empty.
    chain: Vec<CertificateDer<'static>>,
    /// A connection outlives the expiry of its certificate, so it is always judged as of then.
    first_seen: UnixTime,
    is_revoked: AtomicBool,
}

impl Peer {
    pub(crate) fn new(chain: &[CertificateDer<'static>]) -> Self {
        let names = EndEntityCert::try_from(&chain[0]).map(|leaf| {
            let uris = leaf.valid_uri_names().filter(|uri| uri.contains(':'));
            leaf.valid_dns_names().chain(uris).map(client_name).collect()
        });
        Self {
            names: names.unwrap_or_default(),
            chain: chain.into(),
            first_seen: UnixTime::now(),
            is_revoked: false.into(),
        }
    }

    /// Whether its authority is no longer trusted, or has revoked it.
    pub fn is_revoked(&self) -> bool {
        self.is_revoked.load(Relaxed)
    }

    pub(crate) fn judge(&self, verifier: &dyn ClientCertVerifier) {
        let is_good = verifier.offer_client_auth()
            && (verifier.verify_client_cert(&self.chain[0], &self.chain[1..], self.first_seen))
                .is_ok();
        self.is_revoked.store(!is_good, Relaxed);
    }
}
