//! TLS to brokers, by OpenSSL as in librdkafka, so that the same certificates are accepted.

use std::pin::Pin;

use openssl::error::ErrorStack;
use openssl::pkcs12::Pkcs12;
use openssl::pkey::{PKey, Private};
use openssl::ssl::{SslConnector, SslMethod};
use openssl::x509::X509;
use openssl::x509::store::X509StoreBuilder;
use tokio::net::TcpStream;
use tokio_openssl::SslStream;

use super::Properties;
use crate::{Error, Result};

pub(crate) struct Tls {
    connector: SslConnector,
    check_host_name: bool,
}

/// The contents of a PEM or PKCS #12 file.
#[derive(Default)]
struct Store {
    certificates: Vec<X509>,
    key: Option<PKey<Private>>,
}

impl Tls {
    pub fn take_from(given: &mut Properties) -> Result<Self> {
        let key_password = given.take("ssl.key.password").unwrap_or_default();
        let mut load = |locations: [&str; 2], store: &str| {
            given.take_choice(&format!("ssl.{store}.type"), &[("PEM", ()), ("PKCS12", ())])?;
            let password = given.take(&format!("ssl.{store}.password"));
            let files = locations.map(|name| Some((name, given.take(name)?)));
            let password = password.as_ref().unwrap_or(&key_password);
            files.into_iter().flatten().try_fold(Store::default(), |_, (name, path)| {
                Store::read(&path, password).map_err(|reason| {
                    Error::Settings(format!("cannot use {path:?} as {name}: {reason}"))
                })
            })
        };
        let trusted = load(["ssl.ca.location", "ssl.truststore.location"], "truststore")?;
        let mut own = load(["ssl.certificate.location", "ssl.keystore.location"], "keystore")?;
        own.key = load(["ssl.key.location"; 2], "key")?.key.or(own.key);

        let checks = [("https", true), ("none", false), ("", false)];
        let check = given.take_choice("ssl.endpoint.identification.algorithm", &checks)?;
        let connector = connector(trusted, own)
            .map_err(|error| Error::Settings(format!("cannot set up TLS: {error}")))?;
        Ok(Self { connector, check_host_name: check.unwrap_or(true) })
    }

    pub async fn connect(&self, address: &str, socket: TcpStream) -> Result<SslStream<TcpStream>> {
        let refused = |reason: String| Error::Login { address: address.into(), reason };
        let host = address.rsplit_once(':').map_or(address, |(host, _)| host);
        let mut stream = (self.connector.configure())
            .and_then(|settings| {
                settings
                    .verify_hostname(self.check_host_name)
                    .into_ssl(host.trim_matches(['[', ']']))
            })
            .and_then(|ssl| SslStream::new(ssl, socket))
            .map_err(|error| refused(error.to_string()))?;
        let Err(error) = Pin::new(&mut stream).connect().await else { return Ok(stream) };
        match stream.ssl().verify_result() {
            openssl::x509::X509VerifyResult::OK => Err(Error::Connection {
                address: address.into(),
                reason: format!("TLS failed (is this a TLS listener?): {error}"),
            }),
            verdict => Err(refused(format!("its certificate is not trusted: {verdict}"))),
        }
    }
}

impl Store {
    fn read(path: &str, password: &str) -> Result<Self, Box<dyn std::error::Error>> {
        let bytes = std::fs::read(path)?;
        let has = |marker: &str| memchr::memmem::find(&bytes, marker.as_bytes()).is_some();
        if has("-----BEGIN") {
            let read_key = || PKey::private_key_from_pem_passphrase(&bytes, password.as_bytes());
            let key = has("PRIVATE KEY-----").then(read_key).transpose()?;
            return Ok(Self { certificates: X509::stack_from_pem(&bytes)?, key });
        }
        let archive = Pkcs12::from_der(&bytes).or(Err("it is neither PEM nor PKCS #12"))?;
        let parsed = archive.parse2(password)?;
        let certificates = parsed.cert.into_iter().chain(parsed.ca.into_iter().flatten()).collect();
        Ok(Self { certificates, key: parsed.pkey })
    }
}

fn connector(trusted: Store, own: Store) -> Result<SslConnector, ErrorStack> {
    let mut builder = SslConnector::builder(SslMethod::tls_client())?;
    if !trusted.certificates.is_empty() {
        let mut roots = X509StoreBuilder::new()?;
        trusted.certificates.into_iter().try_for_each(|root| roots.add_cert(root))?;
        builder.set_cert_store(roots.build());
    }
    let mut chain = own.certificates.into_iter();
    if let Some(leaf) = chain.next() {
        builder.set_certificate(&leaf)?;
        chain.try_for_each(|issuer| builder.add_extra_chain_cert(issuer))?;
        own.key.iter().try_for_each(|key| builder.set_private_key(key))?;
        builder.check_private_key()?;
    }
    Ok(builder.build())
}
