//! Starting TLS with a server.

use std::io;
use std::sync::Arc;

use cotenant_tenancy::config::{ClientTls, Diagnostic, PemFile};
use rustls::pki_types::ServerName;
use rustls::{ClientConfig, ClientConnection};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;

use crate::trust::Trust;
use crate::watched::{Files, Watched, keep_fresh};
use crate::{pem, provider};

/// A connection with or without TLS.
pub trait Transport: AsyncRead + AsyncWrite + Unpin + Send + Sync {
    fn socket(&self) -> &TcpStream;
}

impl Transport for TcpStream {
    fn socket(&self) -> &TcpStream {
        self
    }
}

impl Transport for TlsStream<TcpStream> {
    fn socket(&self) -> &TcpStream {
        self.get_ref().0
    }
}

pub struct Connector {
    watched: Watched<ClientTls>,
    server_name: Option<String>,
}

impl Connector {
    /// If the files are bad, connections fail with the reason until they are good.
    pub fn start(settings: &ClientTls) -> Arc<Self> {
        let server_name = settings.server_name.clone();
        let connector = Arc::new(Self { watched: Watched::new(settings.clone()), server_name });
        keep_fresh(&connector, |connector| _ = connector.watched.refresh(None));
        connector
    }

    /// For a caller that moves the bytes itself.
    pub fn session(&self, host: &str) -> io::Result<ClientConnection> {
        let (config, name) = self.prepare(host)?;
        ClientConnection::new(config, name).map_err(io::Error::other)
    }

    /// It takes as long as the server does: the caller sets the timeout.
    pub async fn connect(&self, host: &str, socket: TcpStream) -> io::Result<Box<dyn Transport>> {
        let (config, name) = self.prepare(host)?;
        Ok(Box::new(TlsConnector::from(config).connect(name, socket).await?))
    }

    fn prepare(&self, host: &str) -> io::Result<(Arc<ClientConfig>, ServerName<'static>)> {
        let name = self.server_name.as_deref().unwrap_or(host);
        let name = ServerName::try_from(name.to_owned())
            .map_err(|_| io::Error::other(format!("no certificate can have the name {name:?}")))?;
        Ok((self.watched.current().map_err(io::Error::other)?, name))
    }
}

impl Files for ClientTls {
    type Loaded = Arc<ClientConfig>;

    fn files(&self) -> Vec<&PemFile> {
        self.ca.iter().chain(self.own.iter().flat_map(|own| [&own.cert, &own.key])).collect()
    }

    fn load(&self) -> Result<Self::Loaded, Diagnostic> {
        let builder = ClientConfig::builder_with_provider(provider())
            .with_safe_default_protocol_versions()
            .expect("ring has the default versions")
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(Trust::new(self)?));
        Ok(Arc::new(match &self.own {
            Some(own) => builder.with_client_cert_resolver(pem::own_certificate(own)?),
            None => builder.with_no_client_auth(),
        }))
    }
}
