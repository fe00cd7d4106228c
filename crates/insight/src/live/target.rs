//! A server's URL: where to start, and how to log in to every node found from there.

use std::env;
use std::str::FromStr;

use cotenant_tenancy::Secret;
use cotenant_tenancy::config::ClientTls;
use percent_encoding::percent_decode_str;
use redis::{ConnectionAddr, IntoConnectionInfo};

use crate::Error;
use crate::text::shell_word;

#[derive(Clone, Debug)]
pub struct Target {
    /// `host:port`, or the path of a Unix socket.
    pub address: String,
    pub tls: bool,
    /// Without it, the system's authorities are trusted and no certificate is shown.
    pub pool_tls: Option<ClientTls>,
    pub username: Option<String>,
    pub password: Option<Secret>,
    /// Which of a Sentinel's primaries is meant.
    pub master: Option<String>,
    /// For Sentinels, where it is not that of the data nodes.
    pub sentinel_password: Option<Secret>,
}

impl FromStr for Target {
    type Err = Error;

    /// Without a password in the URL, `REDISCLI_AUTH` is used, as by redis-cli.
    fn from_str(text: &str) -> Result<Self, Error> {
        let malformed = || {
            Error::Input(
                "expected a URL such as redis://user:password@host:6379, rediss://... or \
                 unix:///path, with special characters in the password percent-encoded"
                    .into(),
            )
        };
        let url = redis::parse_redis_url(text.trim()).ok_or_else(malformed)?;
        // An unescaped `/`, `?` or `#` in a password would make its start pass for the host.
        if [url.path(), url.fragment().unwrap_or_default()].iter().any(|part| part.contains('@'))
            && url.has_host()
            || url.query().is_some_and(|query| query.contains('@')) && url.password().is_none()
        {
            return Err(malformed());
        }
        let query = |name: &str| {
            let mut pairs = url.query()?.split('&').filter_map(|pair| pair.split_once('='));
            let value = pairs.find(|pair| pair.0 == name)?.1;
            Some(percent_decode_str(value).decode_utf8_lossy().into_owned())
        };
        let info = url.clone().into_connection_info().map_err(|_| malformed())?;
        let login = info.redis_settings();
        let (address, tls) = match info.addr() {
            ConnectionAddr::Tcp(host, port) => (join_address(host, port), false),
            ConnectionAddr::TcpTls { host, port, .. } => (join_address(host, port), true),
            other => (other.to_string(), false),
        };
        let password =
            login.password().map(String::from).or_else(|| env::var("REDISCLI_AUTH").ok());
        Ok(Self {
            address,
            tls,
            pool_tls: None,
            username: login.username().map(String::from),
            password: password.map(Secret::new),
            master: query("master"),
            sentinel_password: query("sentinel_password").map(Secret::new),
        })
    }
}

pub(crate) fn join_address(host: &str, port: impl std::fmt::Display) -> String {
    if host.contains(':') { format!("[{host}]:{port}") } else { format!("{host}:{port}") }
}

/// None for the path of a socket.
pub(crate) fn split_address(address: &str) -> Option<(&str, u16)> {
    let (host, port) = address.rsplit_once(':').filter(|_| !address.starts_with('/'))?;
    Some((host.trim_matches(['[', ']']), port.parse().ok()?))
}

impl Target {
    pub(crate) fn socket(&self, address: &str) -> ConnectionAddr {
        match split_address(address) {
            Some((host, port)) if self.tls => ConnectionAddr::TcpTls {
                host: host.into(),
                port,
                insecure: false,
                tls_params: None,
            },
            Some((host, port)) => ConnectionAddr::Tcp(host.into(), port),
            None => ConnectionAddr::Unix(address.into()),
        }
    }

    /// The start of a redis-cli command for the node at `address`, or for none. The password is
    /// left to `REDISCLI_AUTH`.
    pub(crate) fn cli(&self, address: Option<&str>) -> String {
        let place = match address.map(|address| (address, split_address(address))) {
            Some((_, Some((host, port)))) => format!(" -h {} -p {port}", shell_word(host)),
            Some((path, None)) => format!(" -s {}", shell_word(path)),
            None => String::new(),
        };
        let tls = if self.tls { " --tls" } else { "" };
        let user = self.username.as_ref().map(|name| format!(" --user {}", shell_word(name)));
        format!("redis-cli{place}{tls}{}", user.unwrap_or_default())
    }

    /// Whether `address` is on this machine.
    pub(crate) fn is_local(address: &str) -> bool {
        split_address(address).is_none_or(|(host, _)| Self::is_loopback(host))
    }

    pub(crate) fn is_loopback(host: &str) -> bool {
        host == "localhost" || host.parse::<std::net::IpAddr>().is_ok_and(|ip| ip.is_loopback())
    }
}
