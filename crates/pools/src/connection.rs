//! One connection to one server.

use std::io::ErrorKind;
use std::sync::Arc;
use std::time::Duration;

use cotenant_resp::{Commands, Frame, Frames, Protocol, ReplyScanner};
use cotenant_tenancy::Secret;
use cotenant_tenancy::config::{self, Endpoint};
use cotenant_tls::{Connector, SILENT_SERVER, Transport, explain};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::timeout;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    /// Nothing was sent.
    #[error("{0}")]
    Unreachable(String),
    /// What was sent may have run.
    #[error("{0}")]
    Lost(String),
    /// The server's error reply.
    #[error("{0}")]
    Refused(String),
}

impl Error {
    /// The reply, unless it is an error.
    pub fn check(reply: Frame) -> Result<Frame, Self> {
        reply.error().map_or(Ok(reply), |error| Err(Self::Refused(cause_of(error))))
    }

    /// The `N` replies, unless one is an error.
    pub fn check_all<const N: usize>(replies: &[u8]) -> Result<[Frame<'_>; N], Self> {
        let frames: Vec<_> = Frames::new(replies).map(Self::check).collect::<Result<_, _>>()?;
        frames.try_into().map_err(|_| Self::Lost("the replies do not match the commands".into()))
    }
}

/// The start of an error reply. The rest may repeat the command's arguments, passwords and all.
pub fn cause_of(error: &[u8]) -> String {
    let start = error.split(|byte| matches!(byte, b',' | b'\'' | b'`')).next().unwrap_or_default();
    start.trim_ascii().escape_ascii().to_string()
}

/// How to connect and log in to the servers of a pool.
#[derive(Clone)]
pub struct Dialer {
    pub username: Option<String>,
    pub password: Option<Secret>,
    pub tls: Option<Arc<Connector>>,
    /// What CLIENT LIST shows.
    pub name: String,
}

impl Dialer {
    pub fn new(settings: &config::Pool, name: &str) -> Self {
        let (username, password) = (settings.username.clone(), settings.password.clone());
        let tls = settings.tls.as_ref().map(Connector::start);
        Self { username, password, tls, name: name.into() }
    }

    /// The user and password. A server without a password takes any.
    pub fn login(&self) -> [&[u8]; 2] {
        let password = self.password.as_ref().map_or("none", Secret::expose);
        [self.username.as_deref().unwrap_or("default").as_bytes(), password.as_bytes()]
    }

    /// The first command of a connection.
    pub fn hello(&self, protocol: Protocol, name: &str) -> Commands {
        let version = protocol.version().to_string();
        let mut hello = vec![b"HELLO", version.as_bytes(), b"SETNAME", name.as_bytes()];
        if self.username.is_some() || self.password.is_some() {
            hello.splice(2..2, [&b"AUTH"[..]].into_iter().chain(self.login()));
        }
        Commands::one(&hello)
    }

    pub async fn open(&self, endpoint: &Endpoint, protocol: Protocol) -> Result<Connection, Error> {
        let mut stage = "connecting timed out";
        let opening = async {
            let lost = |error| Error::Lost(format!("{endpoint}: {}", explain(&error)));
            let connected = TcpStream::connect((endpoint.host.as_str(), endpoint.port)).await;
            let socket = connected.map_err(lost)?;
            socket.set_nodelay(true).map_err(lost)?;
            let stream = match &self.tls {
                None => Box::new(socket),
                Some(tls) => {
                    stage = SILENT_SERVER;
                    tls.connect(&endpoint.host, socket).await.map_err(lost)?
                }
            };
            stage = "no answer to HELLO";
            let mut connection = Connection {
                stream,
                endpoint: endpoint.clone(),
                patience: Duration::from_secs(10),
                input: Vec::new(),
                scanner: ReplyScanner::default(),
                scanned: (0, 0),
            };
            let reply = connection.call(&self.hello(protocol, &self.name)).await?;
            Error::check_all::<1>(&reply)
                .map_err(|error| connection.lost(format!("the server refused HELLO: {error}")))?;
            Ok::<_, Error>(connection)
        };
        match timeout(CONNECT_TIMEOUT, opening).await {
            Ok(opened) => opened.map_err(|error| Error::Unreachable(error.to_string())),
            Err(_) => Err(Error::Unreachable(format!("{endpoint}: {stage}"))),
        }
    }
}

/// After an error, or a `call` that was dropped, it is out of step and must be dropped too.
pub struct Connection {
    stream: Box<dyn Transport>,
    endpoint: Endpoint,
    /// How long the server may be silent while a reply is due.
    pub patience: Duration,
    input: Vec<u8>,
    scanner: ReplyScanner,
    /// How many bytes of the input the scanner has passed, and how many frames ended in them.
    scanned: (usize, u32),
}

impl Connection {
    /// The replies, errors among them, one after the other.
    pub async fn call(&mut self, commands: &Commands) -> Result<Vec<u8>, Error> {
        self.send(commands).await?;
        self.receive(commands.count).await
    }

    pub async fn send(&mut self, commands: &Commands) -> Result<(), Error> {
        for part in commands.bytes.chunks(1 << 20) {
            let writing =
                async { self.stream.write_all(part).await.and(self.stream.flush().await) };
            let written = timeout(self.patience, writing).await;
            written
                .map_err(|_| self.lost("it takes no input"))?
                .map_err(|error| self.lost(error))?;
        }
        Ok(())
    }

    pub async fn receive(&mut self, count: u32) -> Result<Vec<u8>, Error> {
        loop {
            if let Some(frames) = self.take(count)? {
                return Ok(frames);
            }
            timeout(self.patience, self.read())
                .await
                .map_err(|_| self.lost("no reply in time"))??;
        }
    }

    /// Waits for a frame, such as a message, however long it takes. It can be dropped and repeated.
    pub async fn listen(&mut self) -> Result<Vec<u8>, Error> {
        loop {
            if let Some(frame) = self.take(1)? {
                return Ok(frame);
            }
            self.read().await?;
        }
    }

    /// Whether the server has neither closed it nor sent anything.
    pub fn is_quiet(&self) -> bool {
        self.input.is_empty()
            && self
                .stream
                .socket()
                .try_read(&mut [0])
                .is_err_and(|error| error.kind() == ErrorKind::WouldBlock)
    }

    fn take(&mut self, count: u32) -> Result<Option<Vec<u8>>, Error> {
        let (bytes, frames) = self.scanned;
        let more = self.scanner.scan(&self.input[bytes..], count - frames);
        let more = more.map_err(|error| self.lost(error))?;
        self.scanned = (bytes + more.bytes, frames + more.replies);
        if self.scanned.1 < count {
            return Ok(None);
        }
        let end = std::mem::take(&mut self.scanned).0;
        if end == self.input.len() {
            return Ok(Some(std::mem::take(&mut self.input)));
        }
        Ok(Some(self.input.drain(..end).collect()))
    }

    async fn read(&mut self) -> Result<(), Error> {
        self.input.reserve(16 << 10);
        match self.stream.read_buf(&mut self.input).await {
            Ok(0) => Err(self.lost("the server closed the connection")),
            read => read.map(drop).map_err(|error| self.lost(explain(&error))),
        }
    }

    fn lost(&self, why: impl std::fmt::Display) -> Error {
        Error::Lost(format!("{}: {why}", self.endpoint))
    }
}
