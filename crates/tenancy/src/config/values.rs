//! Settings whose text has a syntax of its own: addresses, URLs and fixed words.

use std::fmt;
use std::net::{Ipv4Addr, SocketAddr};

use percent_encoding::percent_decode_str;
use serde::{Deserialize, Deserializer, de};
use url::{Host, Url};

use super::diagnostic::suggest;
use crate::{Naming, Secret};

/// Reads an enum from one of a few words, in any letter case.
macro_rules! words {
    ($name:ident { $($word:literal => $variant:ident),+ }) => {
        impl $name {
            pub fn as_str(self) -> &'static str {
                match self { $(Self::$variant => $word),+ }
            }
        }

        impl<'de> Deserialize<'de> for $name {
            fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                let word = String::deserialize(deserializer)?;
                match word.trim().to_ascii_lowercase().replace('_', "-").as_str() {
                    $($word => Ok(Self::$variant),)+
                    other => Err(de::Error::custom(
                        format!("not a value of this setting: {}", suggest(other, [$($word),+])),
                    )),
                }
            }
        }
    };
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum WhenFull {
    #[default]
    Reject,
    Evict,
    /// Only keys that have a TTL.
    EvictVolatile,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Placement {
    #[default]
    Pinned,
    Spread,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum WhenOverRate {
    #[default]
    Slow,
    Reject,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Codec {
    #[default]
    Lz4,
    Zstd,
}

words!(Codec { "lz4" => Lz4, "zstd" => Zstd });
words!(WhenOverRate { "slow" => Slow, "reject" => Reject });
words!(WhenFull { "reject" => Reject, "evict" => Evict, "evict-volatile" => EvictVolatile });
words!(Verify { "full" => Full, "ca" => Ca, "none" => None });
words!(Placement { "pinned" => Pinned, "spread" => Spread });
words!(Naming { "transparent" => Transparent, "prefixed" => Prefixed });

/// What is checked of a server's certificate.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Verify {
    /// Its authority and its name.
    #[default]
    Full,
    Ca,
    None,
}

/// An address to listen on.
#[derive(Clone, Copy, Deserialize)]
#[serde(try_from = "String")]
pub(super) struct Listen(pub SocketAddr);

impl TryFrom<String> for Listen {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let text = text.trim().to_ascii_lowercase();
        let address = match text.strip_prefix("localhost:") {
            Some(port) => port.parse().ok().map(|port| (Ipv4Addr::LOCALHOST, port).into()),
            None => text.parse().ok(),
        };
        address.map(Self).ok_or("expected an IP address and a port, such as \"127.0.0.1:6380\"")
    }
}

/// A server's host and port.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Deserialize)]
#[serde(try_from = "String")]
pub struct Endpoint {
    pub host: String,
    pub port: u16,
}

impl TryFrom<String> for Endpoint {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let parsed = text.trim().rsplit_once(':').and_then(|(host, port)| {
            Some(Self { host: host_name(&Host::parse(host).ok()?), port: port.parse().ok()? })
        });
        parsed.ok_or("expected a host and a port, such as \"127.0.0.1:26379\"")
    }
}

impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.host.contains(':') {
            write!(f, "[{}]:{}", self.host, self.port)
        } else {
            write!(f, "{}:{}", self.host, self.port)
        }
    }
}

fn host_name<S: AsRef<str>>(host: &Host<S>) -> String {
    match host {
        Host::Ipv6(address) => address.to_string(),
        other => other.to_string(),
    }
}

/// `redis://[user[:password]@]host[:port]`.
pub(super) struct ServerUrl {
    pub endpoint: Endpoint,
    pub tls: bool,
    pub username: Option<String>,
    pub password: Option<Secret>,
}

impl ServerUrl {
    pub fn parse(text: &str) -> Result<Self, &'static str> {
        const FORM: &str = "expected a URL such as \"redis://user:password@host:6379\", \
            with special characters in the password percent-encoded";
        let url = Url::parse(text.trim()).map_err(|_| FORM)?;
        let tls = match url.scheme() {
            "redis" | "valkey" => false,
            "rediss" | "valkeys" => true,
            _ => return Err(FORM),
        };
        if url.query().is_some() || url.fragment().is_some() {
            return Err(FORM);
        }
        if !matches!(url.path(), "" | "/" | "/0") {
            return Err("a pool's URL takes no database: all tenants are stored in database 0");
        }
        let decode = |part| percent_decode_str(part).decode_utf8().map_err(|_| FORM);
        let host = host_name(&url.host().ok_or(FORM)?);
        Ok(Self {
            endpoint: Endpoint { host, port: url.port().unwrap_or(6379) },
            tls,
            username: Some(decode(url.username())?.into_owned()).filter(|name| !name.is_empty()),
            password: url.password().map(decode).transpose()?.map(Secret::new),
        })
    }
}
