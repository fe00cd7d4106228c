//! Client properties, under the names that librdkafka and the Java client give them.

use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

use super::sasl::{Login, Mechanism};
use super::tls::Tls;
use crate::record::Compression;
use crate::{Error, Result};

/// Properties as the user wrote them. Of two with one name the later wins.
#[derive(Clone, Default)]
pub struct Properties(BTreeMap<String, String>);

/// librdkafka's names, and what they are here.
const ALIASES: [(&str, &str); 4] = [
    ("metadata.broker.list", "bootstrap.servers"),
    ("sasl.mechanisms", "sasl.mechanism"),
    ("compression.codec", "compression.type"),
    ("socket.timeout.ms", "request.timeout.ms"),
];

impl Properties {
    pub fn set(&mut self, name: &str, value: &str) -> &mut Self {
        let name = name.trim().to_ascii_lowercase();
        let alias = ALIASES.iter().find(|(alias, _)| *alias == name);
        self.0.insert(alias.map_or(name, |(_, ours)| ours.to_string()), value.into());
        self
    }

    /// Adds the `NAME=VALUE` lines of a file. A backslash at the end of a line continues it.
    pub fn read(&mut self, text: &str) -> Result<()> {
        let mut lines = text.trim_start_matches('\u{feff}').lines().map(str::trim).zip(1..);
        while let Some((first, number)) = lines.next() {
            if first.is_empty() || first.starts_with(['#', '!']) {
                continue;
            }
            let mut line = first.to_owned();
            while line.ends_with('\\') {
                line.pop();
                line.extend(lines.next().map(|(more, _)| more));
            }
            let (name, value) = line
                .split_once(['=', ':'])
                .ok_or_else(|| Error::Settings(format!("line {number} is not NAME=VALUE")))?;
            self.set(name, value.trim());
        }
        Ok(())
    }

    pub(super) fn take(&mut self, name: &str) -> Option<String> {
        self.0.remove(name)
    }

    pub(super) fn take_choice<T: Copy>(
        &mut self,
        name: &str,
        choices: &[(&str, T)],
    ) -> Result<Option<T>> {
        let Some(value) = self.take(name) else { return Ok(None) };
        match choices.iter().find(|(choice, _)| choice.eq_ignore_ascii_case(value.trim())) {
            Some((_, chosen)) => Ok(Some(*chosen)),
            None => {
                let names: Vec<_> = choices.iter().map(|(choice, _)| *choice).collect();
                Err(Error::Settings(format!("{name} must be one of {names:?}, not {value:?}")))
            }
        }
    }

    fn take_millis(&mut self, name: &str) -> Result<Option<Duration>> {
        let parse = |value: String| match value.trim().parse::<i32>() {
            Ok(millis @ 1..) => Ok(Duration::from_millis(millis as u64)),
            _ => Err(Error::Settings(format!("{name} must be a positive number, not {value:?}"))),
        };
        self.take(name).map(parse).transpose()
    }

    fn take_login(&mut self) -> Result<Login> {
        let jaas = self.take("sasl.jaas.config").unwrap_or_default();
        let mut credential = |name: &str| {
            self.take(&format!("sasl.{name}"))
                .or_else(|| jaas_option(&jaas, name))
                .ok_or_else(|| Error::Settings(format!("SASL needs the property sasl.{name}")))
        };
        let (username, password) = (credential("username"), credential("password"));
        let mechanism = self.take_choice("sasl.mechanism", &Mechanism::BY_NAME)?;
        let mechanism = mechanism
            .ok_or_else(|| Error::Settings("SASL needs the property sasl.mechanism".into()))?;
        Ok(Login { mechanism, username: username?, password: password? })
    }

    /// Files are shared among clients, so tuning for others is passed over. Security never is.
    fn refuse_the_rest(&self) -> Result<()> {
        for name in self.0.keys() {
            let is_name = name.bytes().all(|b| b.is_ascii_alphanumeric() || b"._-".contains(&b));
            if !is_name {
                // It may be part of a secret that went astray.
                return Err(Error::Settings("a client property has a malformed name".into()));
            }
            if ["ssl.", "sasl.", "security."].iter().any(|family| name.starts_with(family)) {
                return Err(Error::Settings(format!(
                    "the client property {name} is not supported, or not with this security.protocol"
                )));
            }
            tracing::warn!("the client property {name} has no effect here");
        }
        Ok(())
    }
}

impl fmt::Debug for Properties {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_set().entries(self.0.keys()).finish()
    }
}

/// The value of `name` in a line such as `Module required username="a" password="b";`.
fn jaas_option(mut rest: &str, name: &str) -> Option<String> {
    loop {
        let (before, after) = rest.split_once('=')?;
        let after = after.trim_start();
        let value;
        (value, rest) = match after.strip_prefix(['"', '\'']) {
            Some(quoted) => quoted.split_once(&after[..1])?,
            None => after.split_once([' ', ';']).unwrap_or((after, "")),
        };
        if before.split_whitespace().last() == Some(name) {
            return Some(value.into());
        }
    }
}

pub(crate) struct Settings {
    pub bootstrap: Vec<String>,
    pub client_id: String,
    pub tls: Option<Tls>,
    pub login: Option<Login>,
    pub compression: Compression,
    pub request_timeout: Duration,
    /// How long one operation is tried for.
    pub patience: Duration,
    pub session_timeout: Duration,
    pub heartbeat_interval: Duration,
    pub rebalance_timeout: Duration,
    pub transaction_timeout: Duration,
    pub commit_interval: Option<Duration>,
    pub start_at_end: bool,
}

impl TryFrom<Properties> for Settings {
    type Error = Error;

    fn try_from(mut given: Properties) -> Result<Self> {
        let protocols = [
            ("plaintext", (false, false)),
            ("ssl", (true, false)),
            ("sasl_plaintext", (false, true)),
            ("sasl_ssl", (true, true)),
        ];
        let (tls, sasl) = given.take_choice("security.protocol", &protocols)?.unwrap_or_default();
        let seconds = Duration::from_secs;
        let session_timeout = given.take_millis("session.timeout.ms")?.unwrap_or(seconds(10));
        let resets = [("earliest", false), ("latest", true)];
        let settings = Self {
            bootstrap: addresses(&given.take("bootstrap.servers").unwrap_or_default())?,
            client_id: given.take("client.id").unwrap_or_else(|| "cotenant".into()),
            tls: tls.then(|| Tls::take_from(&mut given)).transpose()?,
            login: sasl.then(|| given.take_login()).transpose()?,
            compression: given
                .take_choice("compression.type", &Compression::BY_NAME)?
                .unwrap_or_default(),
            request_timeout: given.take_millis("request.timeout.ms")?.unwrap_or(seconds(30)),
            patience: given.take_millis("default.api.timeout.ms")?.unwrap_or(seconds(30)),
            session_timeout,
            heartbeat_interval: given
                .take_millis("heartbeat.interval.ms")?
                .unwrap_or(seconds(1))
                .min(session_timeout / 4),
            rebalance_timeout: given.take_millis("max.poll.interval.ms")?.unwrap_or(seconds(60)),
            transaction_timeout: given
                .take_millis("transaction.timeout.ms")?
                .unwrap_or(seconds(60)),
            commit_interval: given.take_millis("auto.commit.interval.ms")?,
            start_at_end: given.take_choice("auto.offset.reset", &resets)?.unwrap_or_default(),
        };
        given.refuse_the_rest()?;
        Ok(settings)
    }
}

fn addresses(list: &str) -> Result<Vec<String>> {
    let entries = list.split([',', ' ']).filter(|entry| !entry.is_empty());
    let addresses = entries.map(|entry| {
        let address = entry.split_once("://").map_or(entry, |(_, address)| address);
        match address.rsplit_once(':').filter(|_| !address.ends_with(']')) {
            _ if address.contains('@') => {
                Err(Error::Settings("a broker's address takes no user or password".into()))
            }
            None => Ok(format!("{address}:9092")),
            Some((_, port)) if port.parse::<u16>().is_ok() => Ok(address.to_owned()),
            Some(_) => Err(Error::Settings(format!("the broker {address:?} is not HOST:PORT"))),
        }
    });
    Some(addresses.collect::<Result<Vec<_>>>()?)
        .filter(|addresses| !addresses.is_empty())
        .ok_or_else(|| Error::Settings("no brokers were given: name them with --brokers".into()))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn settings(text: &str) -> Result<Settings> {
        let mut properties = Properties::default();
        properties.read(text)?;
        properties.try_into()
    }

    #[test]
    fn java_and_librdkafka_files_mean_the_same() {
        let java = "\u{feff}# ours\r\nbootstrap.servers = a:1, b\r\nsecurity.protocol=SASL_PLAINTEXT\r\n\
            sasl.mechanism: PLAIN\r\nsasl.jaas.config=a.Module required \\\r\n  username='me' \\\r\n  password=\"a b=;\";\r\n";
        let native = "metadata.broker.list=a:1,b\nsecurity.protocol=sasl_plaintext\n\
            sasl.mechanisms=plain\nsasl.username=me\nsasl.password=a b=;";
        for text in [java, native] {
            let Settings { bootstrap, login, .. } = settings(text).unwrap();
            let login = login.unwrap();
            assert_eq!(bootstrap, ["a:1", "b:9092"]);
            assert_eq!((&*login.username, &*login.password), ("me", "a b=;"));
        }
    }

    #[test]
    fn security_that_would_be_ignored_is_refused_without_showing_secrets() {
        for (text, cause) in [
            ("sasl.password=hunter2", "sasl.password"),
            ("security.protocol=ssl\nssl.ca.locaton=x", "ssl.ca.locaton"),
            ("hunter2", "line 2"),
            ("password hunter2=x", "malformed name"),
            ("bootstrap.servers=me:hunter2@host:1", "no user"),
        ] {
            let error =
                settings(&format!("bootstrap.servers=a\n{text}")).err().unwrap().to_string();
            assert!(error.contains(cause) && !error.contains("hunter2"), "{error}");
        }
    }
}
