//! A control connection, on which each command of a pipeline may fail alone.

use std::io::{ErrorKind, Write};
use std::net::{TcpStream, ToSocketAddrs};
use std::time::Duration;

use cotenant_tenancy::Secret;
use cotenant_tls::Connector;
use redis::{IntoConnectionInfo, RedisConnectionInfo, RedisResult, Value};
use rustls::{ClientConnection, StreamOwned};

use super::target::split_address;

use super::{Fields, Target};
use crate::Error;

const TIMEOUT: Duration = Duration::from_secs(10);

/// A RESP2 reply. Asking for the wrong type gives nothing, since servers and services vary.
#[derive(Clone, Debug, Default)]
pub struct Reply(Value);

impl Reply {
    pub fn error(&self) -> Option<String> {
        let Value::ServerError(error) = &self.0 else { return None };
        Some(format!("{} {}", error.code(), error.details().unwrap_or_default()))
    }

    pub fn is_nil(&self) -> bool {
        self.0 == Value::Nil
    }

    pub fn int(&self) -> Option<i64> {
        match self.0 {
            Value::Int(number) => Some(number),
            _ => None,
        }
    }

    pub fn count(&self) -> Option<u64> {
        self.int()?.try_into().ok()
    }

    pub fn into_bytes(self) -> Vec<u8> {
        match self.0 {
            Value::BulkString(bytes) => bytes,
            Value::SimpleString(text) => text.into(),
            Value::Int(number) => number.to_string().into(),
            _ => Vec::new(),
        }
    }

    pub fn into_text(self) -> String {
        String::from_utf8_lossy(&self.into_bytes()).into_owned()
    }

    pub fn into_items(self) -> impl Iterator<Item = Self> {
        let items = if let Value::Array(items) = self.0 { items } else { Vec::new() };
        items.into_iter().map(Self)
    }

    /// The first `N` items of an array, or nil for those missing.
    pub fn into_tuple<const N: usize>(self) -> [Self; N] {
        let mut items = self.into_items();
        std::array::from_fn(|_| items.next().unwrap_or_default())
    }

    /// An array of names and values in turn.
    pub fn into_pairs(self) -> impl Iterator<Item = (Self, Self)> {
        let mut items = self.into_items();
        std::iter::from_fn(move || items.next().zip(items.next()))
    }

    pub fn into_fields(self) -> Fields {
        Fields(
            self.into_pairs().map(|(name, value)| (name.into_text(), value.into_text())).collect(),
        )
    }
}

pub struct Connection {
    pub address: String,
    link: Link,
    queued: Vec<u8>,
    queued_commands: usize,
}

enum Link {
    Library(Box<redis::Connection>),
    /// The library cannot check a server's certificate in all the ways that a pool can.
    OwnTls(Box<(StreamOwned<ClientConnection, TcpStream>, redis::Parser)>),
}

impl Link {
    fn open(target: &Target, address: &str) -> RedisResult<Self> {
        if let Some((tls, (host, port))) = target.pool_tls.as_ref().zip(split_address(address)) {
            let mut socket = Err(ErrorKind::AddrNotAvailable.into());
            for at in (host, port).to_socket_addrs()? {
                socket = socket.or_else(|_| TcpStream::connect_timeout(&at, TIMEOUT));
            }
            let socket = socket?;
            socket.set_read_timeout(Some(TIMEOUT))?;
            socket.set_write_timeout(Some(TIMEOUT))?;
            socket.set_nodelay(true)?;
            let stream = StreamOwned::new(Connector::start(tls).session(host)?, socket);
            return Ok(Self::OwnTls(Box::new((stream, redis::Parser::new()))));
        }
        let settings = RedisConnectionInfo::default().set_skip_set_lib_name();
        let info = target.socket(address).into_connection_info()?.set_redis_settings(settings);
        let link = redis::Client::open(info)?.get_connection_with_timeout(TIMEOUT)?;
        link.set_read_timeout(Some(TIMEOUT))?;
        link.set_write_timeout(Some(TIMEOUT)).map(|()| Self::Library(Box::new(link)))
    }

    fn exchange(&mut self, bytes: &[u8], count: usize) -> RedisResult<Vec<Reply>> {
        match self {
            Self::Library(link) => {
                link.send_packed_command(bytes)?;
                (0..count).map(|_| link.recv_response().map(Reply)).collect()
            }
            Self::OwnTls(link) => {
                let (stream, parser) = &mut **link;
                stream.write_all(bytes).and_then(|()| stream.flush())?;
                (0..count).map(|_| parser.parse_value(&mut *stream).map(Reply)).collect()
            }
        }
    }
}

impl Connection {
    pub fn open(target: &Target, address: &str) -> Result<Self, Error> {
        let link = Link::open(target, address).map_err(|error| lost(address, error))?;
        let mut connection =
            Self { address: address.into(), link, queued: Vec::new(), queued_commands: 0 };
        connection.log_in(target)?;
        Ok(connection)
    }

    /// What kind of node this is cannot be asked before logging in, so each way is tried.
    fn log_in(&mut self, target: &Target) -> Result<(), Error> {
        let own = target.password.as_ref().map(|password| (target.username.as_deref(), password));
        let sentinel = target.sentinel_password.as_ref().map(|password| (None, password));
        let mut refusal = None;
        for (user, password) in own.into_iter().chain(sentinel) {
            match self.authenticate(user, password)? {
                None => return Ok(()),
                code => refusal = refusal.or(code),
            }
        }
        let why = match (self.ask(&["INFO", "server"])?, refusal) {
            (Ok(info), Some(_)) if info.clone().into_text().contains("_mode:sentinel") => {
                return Ok(());
            }
            // The server has no password to check.
            (Ok(_), Some(code)) if code == "ERR" && target.username.is_none() => return Ok(()),
            (_, Some(code)) => format!("the user name or the password was refused ({code})"),
            (Err(reply), None) if reply.starts_with("NOAUTH") => {
                "it needs a password: put one in the URL, or in REDISCLI_AUTH".into()
            }
            (_, None) => return Ok(()),
        };
        Err(Error::Connection { address: self.address.clone(), cause: why })
    }

    /// The code of the refusal, if any. The rest of the reply may quote the password.
    fn authenticate(
        &mut self,
        user: Option<&str>,
        password: &Secret,
    ) -> Result<Option<String>, Error> {
        let words: Vec<&str> =
            ["AUTH"].into_iter().chain(user).chain([password.expose()]).collect();
        Ok(self.ask(&words)?.err().and_then(|reply| Some(reply.split(' ').next()?.into())))
    }

    pub fn queue(&mut self, words: &[&[u8]]) {
        let mut command = redis::Cmd::new();
        command.arg(words).write_packed_command(&mut self.queued);
        self.queued_commands += 1;
    }

    pub fn has_queued(&self) -> bool {
        self.queued_commands > 0
    }

    /// Sends what is queued, and returns a reply for each command.
    pub fn exchange(&mut self) -> Result<Vec<Reply>, Error> {
        let (bytes, count) =
            (std::mem::take(&mut self.queued), std::mem::take(&mut self.queued_commands));
        self.link.exchange(&bytes, count).map_err(|error| lost(&self.address, error))
    }

    /// The reply, or the server's refusal.
    pub fn ask(&mut self, words: &[&str]) -> Result<Result<Reply, String>, Error> {
        self.queue(&words.iter().map(|word| word.as_bytes()).collect::<Vec<_>>());
        let reply = self.exchange()?.remove(0);
        match reply.error() {
            // A server that turns a client away says so, whatever was asked, and hangs up.
            Some(cause)
                if cause.starts_with("DENIED") || cause.starts_with("ERR max number of") =>
            {
                Err(Error::Connection { address: self.address.clone(), cause })
            }
            refusal => Ok(refusal.map_or(Ok(reply), Err)),
        }
    }

    /// For a command without which there is no going on.
    pub fn need(&mut self, words: &[&str]) -> Result<Reply, Error> {
        self.ask(words)?.map_err(|reply| self.refused(&words.join(" "), reply))
    }

    pub fn refused(&self, command: &str, reply: String) -> Error {
        Error::Refused { address: self.address.clone(), command: command.into(), reply }
    }

    pub fn info(&mut self) -> Result<Fields, Error> {
        Ok(Fields::of_info(&self.need(&["INFO", "all"])?.into_text()))
    }
}

fn lost(address: &str, error: redis::RedisError) -> Error {
    let cause =
        if error.is_timeout() { "it did not answer in time".into() } else { error.to_string() };
    Error::Connection { address: address.into(), cause }
}
