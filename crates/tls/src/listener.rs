//! A TLS port on a tokio runtime.

use std::collections::VecDeque;
use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::{AbortHandle, JoinSet};
use tokio::time::{sleep, timeout};
use tokio_rustls::TlsAcceptor;

use crate::{HANDSHAKE_RECORD, HANDSHAKE_TIMEOUT, Server};

/// A flood of handshakes pushes out the oldest.
const MAX_HANDSHAKES: usize = 256;

pub type Accepted = tokio_rustls::server::TlsStream<TcpStream>;

pub struct Listener {
    port: TcpListener,
    server: Arc<Server>,
    /// What a client that does not speak TLS is told.
    refusal: &'static str,
    handshakes: JoinSet<io::Result<(Accepted, SocketAddr)>>,
    by_age: VecDeque<AbortHandle>,
}

impl Listener {
    pub fn new(port: TcpListener, server: Arc<Server>, refusal: &'static str) -> Self {
        Self { port, server, refusal, handshakes: JoinSet::new(), by_age: VecDeque::new() }
    }

    pub fn local_addr(&self) -> io::Result<SocketAddr> {
        self.port.local_addr()
    }

    /// The next connection whose handshake has succeeded.
    pub async fn accept(&mut self) -> (Accepted, SocketAddr) {
        loop {
            tokio::select! {
                Some(ended) = self.handshakes.join_next() => match ended.unwrap_or_else(|pushed_out| Err(pushed_out.into())) {
                    Ok(accepted) => return accepted,
                    Err(error) => tracing::debug!(%error, "a TLS handshake failed"),
                },
                accepted = self.port.accept() => match accepted {
                    Ok((socket, peer)) => self.begin(socket, peer),
                    Err(_) => sleep(Duration::from_millis(100)).await,
                },
            }
        }
    }

    fn begin(&mut self, mut socket: TcpStream, peer: SocketAddr) {
        let (acceptor, refusal) = (TlsAcceptor::from(self.server.config()), self.refusal);
        let handshake = async move {
            let mut first = [0];
            if socket.peek(&mut first).await? == 1 && first != [HANDSHAKE_RECORD] {
                // Closing with unread input would reset the connection.
                let _ = socket.read(&mut [0; 4096]).await?;
                socket.write_all(refusal.as_bytes()).await?;
                return Err(io::Error::other("the client does not speak TLS"));
            }
            Ok((acceptor.accept(socket).await?, peer))
        };
        let task = self.handshakes.spawn(async { timeout(HANDSHAKE_TIMEOUT, handshake).await? });
        self.by_age.retain(|task| !task.is_finished());
        self.by_age.push_back(task);
        if self.by_age.len() > MAX_HANDSHAKES {
            self.by_age.pop_front().inspect(|oldest| oldest.abort());
        }
    }
}
