//! The admin listener over TLS.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;

use cotenant_tls::{Accepted, Listener, Server};
use tokio::net::TcpListener;

const REFUSAL: &str = "HTTP/1.0 400 Bad Request\r\nContent-Type: application/json\r\n\r\n\
    {\"error\":\"this port takes only TLS: use https://\"}";

pub struct TlsPort(Listener);

impl TlsPort {
    pub fn new(port: TcpListener, server: Arc<Server>) -> Self {
        Self(Listener::new(port, server, REFUSAL))
    }
}

impl axum::serve::Listener for TlsPort {
    type Io = Accepted;
    type Addr = SocketAddr;

    async fn accept(&mut self) -> (Accepted, SocketAddr) {
        self.0.accept().await
    }

    fn local_addr(&self) -> io::Result<SocketAddr> {
        self.0.local_addr()
    }
}
