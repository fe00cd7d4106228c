//! Whether a server is the one that was meant.

use cotenant_tenancy::config::{ClientTls, Diagnostic, Verify};
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{CertificateError, DigitallySignedStruct, Error, RootCertStore, SignatureScheme};

use crate::{pem, provider};

#[derive(Debug)]
pub struct Trust {
    verify: Verify,
    is_pinned: bool,
    roots: RootCertStore,
    /// Those in the file. A server may show one of them itself, as with a self-signed certificate.
    listed: Vec<CertificateDer<'static>>,
    algorithms: WebPkiSupportedAlgorithms,
}

impl Trust {
    pub fn new(settings: &ClientTls) -> Result<Self, Diagnostic> {
        let (mut roots, mut listed) = (RootCertStore::empty(), Vec::new());
        match &settings.ca {
            Some(file) => (roots, listed) = (pem::authorities(file)?, pem::certificates(file)?),
            None if settings.verify == Verify::None => {}
            None => {
                roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
            }
        }
        let algorithms = provider().signature_verification_algorithms;
        Ok(Self {
            verify: settings.verify,
            is_pinned: settings.is_pinned,
            roots,
            listed,
            algorithms,
        })
    }
}

impl ServerCertVerifier for Trust {
    fn verify_server_cert(
        &self,
        leaf: &CertificateDer<'_>,
        chain: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        use CertificateError::{ExpiredContext, NotValidYetContext, UnknownIssuer};
        match self.verify {
            _ if self.is_pinned && self.listed.first() == Some(leaf) => {}
            _ if self.is_pinned => return Err(UnknownIssuer.into()),
            Verify::None => {}
            Verify::Ca | Verify::Full => {
                let (parsed, all) = (ParsedCertificate::try_from(leaf)?, self.algorithms.all);
                match verify_server_cert_signed_by_trust_anchor(
                    &parsed,
                    &self.roots,
                    chain,
                    now,
                    all,
                ) {
                    untimely @ Err(Error::InvalidCertificate(
                        ExpiredContext { .. } | NotValidYetContext { .. },
                    )) => untimely?,
                    _ if self.listed.contains(leaf) => {}
                    verdict => verdict?,
                }
                if self.verify == Verify::Full {
                    verify_server_name(&parsed, name)?;
                }
            }
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls12_signature(message, leaf, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls13_signature(message, leaf, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
