//! A blocking client that sends exactly what it is told to.

use std::io::{self, BufReader, Read, Write};
use std::net::TcpStream;
use std::sync::Arc;
use std::time::Duration;

use rustls::{ClientConfig, ClientConnection, StreamOwned};

use crate::Value;

/// One command as a RESP array.
pub fn encode<T: AsRef<[u8]>>(args: &[T]) -> Vec<u8> {
    let mut out = format!("*{}\r\n", args.len()).into_bytes();
    for arg in args {
        out.extend(format!("${}\r\n", arg.as_ref().len()).bytes());
        out.extend(arg.as_ref());
        out.extend(b"\r\n");
    }
    out
}

trait Wire: Read + Write + Send + Sync {
    fn socket(&self) -> &TcpStream;

    fn end_tls(&mut self) {}
}

impl Wire for TcpStream {
    fn socket(&self) -> &TcpStream {
        self
    }
}

impl Wire for StreamOwned<ClientConnection, TcpStream> {
    fn socket(&self) -> &TcpStream {
        &self.sock
    }

    fn end_tls(&mut self) {
        self.conn.send_close_notify();
        self.flush().expect("send close_notify");
    }
}

pub struct Client(BufReader<Box<dyn Wire>>);

impl Client {
    #[track_caller]
    pub fn connect(port: u16) -> Self {
        let stream = TcpStream::connect(("127.0.0.1", port)).expect("connect");
        stream.set_nodelay(true).expect("set nodelay");
        stream.set_read_timeout(Some(Duration::from_secs(60))).expect("set a timeout");
        Self(BufReader::new(Box::new(stream)))
    }

    /// The server's certificate must have the name `localhost`.
    pub fn connect_tls(port: u16, config: Arc<ClientConfig>) -> io::Result<Self> {
        let mut socket = Self::connect(port).stream().try_clone()?;
        let name = "localhost".try_into().expect("a name");
        let mut session = ClientConnection::new(config, name).map_err(io::Error::other)?;
        session.complete_io(&mut socket)?;
        Ok(Self(BufReader::new(Box::new(StreamOwned::new(session, socket)))))
    }

    /// Says that nothing more will be sent, and leaves the socket open.
    pub fn end_tls(&mut self) {
        self.0.get_mut().end_tls();
    }

    pub fn stream(&self) -> &TcpStream {
        self.0.get_ref().socket()
    }

    /// Runs a command whose arguments are separated by spaces.
    #[track_caller]
    pub fn run(&mut self, line: &str) -> Value {
        self.send(line);
        self.read()
    }

    /// Like `run`, for a command that must reply OK.
    #[track_caller]
    pub fn ok(&mut self, line: &str) {
        assert_eq!(self.run(line), Value::ok(), "{line}");
    }

    #[track_caller]
    pub fn call<T: AsRef<[u8]>>(&mut self, args: &[T]) -> Value {
        self.write(&encode(args));
        self.read()
    }

    /// Sends the commands in bounded batches and returns all replies.
    #[track_caller]
    pub fn pipeline<T: AsRef<[u8]>>(
        &mut self,
        commands: impl IntoIterator<Item = Vec<T>>,
    ) -> Vec<Value> {
        let mut commands = commands.into_iter().peekable();
        let mut replies = Vec::new();
        while commands.peek().is_some() {
            let batch: Vec<_> = commands.by_ref().take(1000).map(|args| encode(&args)).collect();
            self.write(&batch.concat());
            replies.extend(batch.iter().map(|_| self.read()));
        }
        replies
    }

    #[track_caller]
    pub fn send(&mut self, line: &str) {
        self.write(&encode(&line.split(' ').collect::<Vec<_>>()));
    }

    #[track_caller]
    pub fn write(&mut self, bytes: &[u8]) {
        let wire = self.0.get_mut();
        wire.write_all(bytes).and_then(|()| wire.flush()).expect("write");
    }

    #[track_caller]
    pub fn read(&mut self) -> Value {
        self.try_read().expect("read a reply")
    }

    pub fn try_read(&mut self) -> io::Result<Value> {
        Value::read(&mut self.0)
    }

    /// Whether the peer closes the connection before it sends another reply.
    pub fn is_closed(&mut self) -> bool {
        use io::ErrorKind::{ConnectionReset, UnexpectedEof};
        self.try_read().is_err_and(|error| matches!(error.kind(), UnexpectedEof | ConnectionReset))
    }

    /// One field of INFO.
    #[track_caller]
    pub fn info(&mut self, field: &str) -> Option<String> {
        let info = self.run("INFO everything").text();
        info.lines().find_map(|line| Some(line.strip_prefix(field)?.strip_prefix(':')?.to_owned()))
    }
}
