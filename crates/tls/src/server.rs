//! The certificate that a port shows, and the clients' certificates that it takes.

use std::collections::HashMap;
use std::sync::{Arc, Weak};

use cotenant_tenancy::config::{Diagnostic, PemFile, ServerTls};
use parking_lot::Mutex;
use rustls::pki_types::CertificateDer;
use rustls::server::danger::ClientCertVerifier;
use rustls::server::{NoServerSessionStorage, WebPkiClientVerifier};
use rustls::{CommonState, ServerConfig};

use crate::watched::{Files, Watched, keep_fresh};
use crate::{Peer, pem, provider};

type Verifier = Arc<dyn ClientCertVerifier>;

pub struct Server {
    watched: Watched<ServerTls>,
    peers: Mutex<HashMap<Vec<CertificateDer<'static>>, Weak<Peer>>>,
}

impl Server {
    pub fn start(settings: &ServerTls) -> Result<Arc<Self>, Diagnostic> {
        let watched = Watched::new(settings.clone());
        watched.current()?;
        let server = Arc::new(Self { watched, peers: Mutex::default() });
        keep_fresh(&server, |server| server.refresh(None));
        Ok(server)
    }

    /// Reads the files now. If they are bad, it keeps what it has.
    pub fn configure(&self, settings: &ServerTls) {
        self.refresh(Some(settings.clone()));
    }

    pub fn config(&self) -> Arc<ServerConfig> {
        self.current().0
    }

    /// The certificate that the client of a finished handshake has shown.
    pub fn peer(&self, connection: &CommonState) -> Option<Arc<Peer>> {
        let chain = connection.peer_certificates().filter(|chain| !chain.is_empty())?;
        let mut peers = self.peers.lock();
        if let Some(known) = peers.get(chain).and_then(Weak::upgrade) {
            return Some(known);
        }
        // The handshake may have begun before the authorities last changed.
        let peer = Arc::new(Peer::new(chain));
        peer.judge(&*self.current().1);
        peers.insert(chain.into(), Arc::downgrade(&peer));
        Some(peer)
    }

    fn current(&self) -> (Arc<ServerConfig>, Verifier) {
        self.watched.current().expect("it was good at the start")
    }

    fn refresh(&self, settings: Option<ServerTls>) {
        let is_new = self.watched.refresh(settings);
        let mut peers = self.peers.lock();
        peers.retain(|_, peer| peer.strong_count() > 0);
        if is_new {
            let verifier = self.current().1;
            peers.values().filter_map(Weak::upgrade).for_each(|peer| peer.judge(&*verifier));
        }
    }
}

impl Files for ServerTls {
    type Loaded = (Arc<ServerConfig>, Verifier);

    fn files(&self) -> Vec<&PemFile> {
        let clients = self.client_ca.iter().chain(&self.client_crl);
        [&self.own.cert, &self.own.key].into_iter().chain(clients).collect()
    }

    fn load(&self) -> Result<Self::Loaded, Diagnostic> {
        let (own, verifier) = (pem::own_certificate(&self.own)?, client_verifier(self)?);
        let mut config = ServerConfig::builder_with_provider(provider())
            .with_safe_default_protocol_versions()
            .expect("ring has the default versions")
            .with_client_cert_verifier(verifier.clone())
            .with_cert_resolver(own);
        // A resumed session would skip the check of a certificate that has since expired.
        (config.session_storage, config.send_tls13_tickets) =
            (Arc::new(NoServerSessionStorage {}), 0);
        Ok((Arc::new(config), verifier))
    }
}

fn client_verifier(settings: &ServerTls) -> Result<Verifier, Diagnostic> {
    let Some(ca) = &settings.client_ca else { return Ok(WebPkiClientVerifier::no_client_auth()) };
    let mut builder =
        WebPkiClientVerifier::builder_with_provider(pem::authorities(ca)?.into(), provider());
    if let Some(crl) = &settings.client_crl {
        // An authority that has revoked nothing needs no list.
        builder = builder
            .with_crls(pem::items(crl, "revocation list")?)
            .allow_unknown_revocation_status();
    }
    if !settings.require_client_cert {
        builder = builder.allow_unauthenticated();
    }
    let culprit = settings.client_crl.as_ref().unwrap_or(ca);
    builder.build().map_err(|error| culprit.problem(format!("cannot be used: {error}")))
}
