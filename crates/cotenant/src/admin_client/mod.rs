//! How commands reach a running gateway's admin API.

mod http;

use std::fs;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, anyhow, bail};
use clap::Args;
use cotenant_tenancy::Secret;
use cotenant_tenancy::config::{Admin, ClientTls, PemFile, ServerTls};
use serde::de::DeserializeOwned;
use serde_json::Value;
use url::Url;

use http::Origin;

const TOKEN_VARIABLE: &str = "COTENANT_TOKEN";

/// For `#[command(flatten)]`.
#[derive(Args, Clone, Debug)]
#[command(next_help_heading = "Reaching the gateway")]
pub struct AdminFlags {
    /// The gateway's configuration file, for its admin address and token
    #[arg(long, short, value_name = "FILE", env = "COTENANT_CONFIG", global = true)]
    pub config: Option<PathBuf>,
    /// The admin address, such as http://127.0.0.1:9380. The token comes from --token-file,
    /// COTENANT_TOKEN or --config
    #[arg(long, value_name = "URL", env = "COTENANT_ADMIN", hide_env_values = true, global = true)]
    pub admin: Option<String>,
    /// A file that holds the admin token
    #[arg(long, value_name = "FILE", global = true)]
    pub token_file: Option<PathBuf>,
    /// Trust these PEM certificates for https, in place of the system's
    #[arg(long, value_name = "FILE", global = true)]
    pub admin_ca: Option<PathBuf>,
}

impl AdminFlags {
    pub fn client(&self) -> anyhow::Result<AdminClient> {
        let given_token = self.given_token()?;
        let file = match (&self.config, &self.admin, &given_token) {
            (None, ..) | (_, Some(_), Some(_)) => None,
            (Some(path), ..) => Some(Admin::load(path)?),
        };
        let url = match (&self.admin, &file) {
            (Some(url), _) => parse_url(url)?,
            (None, Some(file)) => parse_url(&url_of(file))?,
            (None, None) => bail!("which gateway? Give --config FILE or --admin URL"),
        };
        let trust = match (&self.admin_ca, &self.admin, &file) {
            (Some(path), ..) => Some(ClientTls {
                ca: Some(PemFile::of_flag("--admin-ca", path)),
                ..ClientTls::default()
            }),
            (None, None, Some(file)) => file.tls.as_ref().map(ServerTls::for_local_client),
            _ => None,
        };
        // A variable left in the shell for another gateway must not override this one's file.
        let given_token = given_token.filter(|_| self.token_file.is_some() || self.admin.is_some());
        let token = given_token.or(file.map(|file| file.token)).with_context(|| {
            format!("no admin token: set {TOKEN_VARIABLE}, or give --token-file or --config")
        })?;
        if token.expose().contains(char::is_control) {
            bail!("the admin token holds a line break or another control character");
        }
        let origin = Origin::new(url, trust)?;
        Ok(AdminClient { origin, token, timeout: Duration::from_secs(60) })
    }

    fn given_token(&self) -> anyhow::Result<Option<Secret>> {
        let text = match &self.token_file {
            Some(path) => fs::read_to_string(path)
                .with_context(|| format!("cannot read the token file {}", path.display()))?,
            None => std::env::var(TOKEN_VARIABLE).unwrap_or_default(),
        };
        match (text.trim_start_matches('\u{feff}').trim(), &self.token_file) {
            ("", Some(path)) => bail!("the token file {} is empty", path.display()),
            ("", None) => Ok(None),
            (token, _) => Ok(Some(Secret::new(token))),
        }
    }
}

/// A listener on all addresses is reached through loopback.
fn url_of(admin: &Admin) -> String {
    let mut address = admin.listen;
    match address.ip() {
        IpAddr::V4(Ipv4Addr::UNSPECIFIED) => address.set_ip(Ipv4Addr::LOCALHOST.into()),
        IpAddr::V6(Ipv6Addr::UNSPECIFIED) => address.set_ip(Ipv6Addr::LOCALHOST.into()),
        _ => {}
    }
    format!("{}://{address}", if admin.tls.is_some() { "https" } else { "http" })
}

/// Errors do not quote the text, which could hold a token.
fn parse_url(text: &str) -> anyhow::Result<Url> {
    let scheme = if text.contains("://") { "" } else { "http://" };
    let url = Url::parse(&format!("{scheme}{}", text.trim())).ok();
    let url = (url.filter(|url| matches!(url.scheme(), "http" | "https")))
        .context("--admin takes a URL such as http://127.0.0.1:9380")?;
    if !url.username().is_empty() || url.password().is_some() || url.query().is_some() {
        bail!("--admin takes no login or query: put the token in {TOKEN_VARIABLE} or --token-file");
    }
    Ok(url)
}

/// The gateway's refusal of a request. Find it with `downcast_ref` to tell statuses apart.
#[derive(Debug)]
pub struct Refused {
    pub status: u16,
    pub message: String,
}

impl std::fmt::Display for Refused {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self.status {
            401 => f.write_str("the gateway does not accept this admin token"),
            _ => f.write_str(&crate::output::inert(&self.message)),
        }
    }
}

impl std::error::Error for Refused {}

/// Blocking, with one connection per request.
pub struct AdminClient {
    origin: Origin,
    token: Secret,
    /// How long the gateway may stay silent.
    pub timeout: Duration,
}

impl AdminClient {
    /// `path` is the segments after `/api/v1`. They and the query are escaped here.
    pub fn get<T: DeserializeOwned>(
        &self,
        path: &[&str],
        query: &[(&str, &str)],
    ) -> anyhow::Result<T> {
        self.call("GET", path, query, None)
    }

    /// For a change that all gateways take up. It warns of any that has not yet.
    pub fn change(
        &self,
        method: &str,
        path: &[&str],
        query: &[(&str, &str)],
        body: Option<&Value>,
    ) -> anyhow::Result<Value> {
        let reply: Value = self.call(method, path, query, body)?;
        for gateway in reply["unconfirmed"].as_array().into_iter().flatten() {
            eprintln!("warning: gateway {gateway} has not confirmed this; it follows when it can");
        }
        Ok(reply)
    }

    /// An empty reply reads as JSON's `null`.
    pub fn call<T: DeserializeOwned>(
        &self,
        method: &str,
        path: &[&str],
        query: &[(&str, &str)],
        body: Option<&Value>,
    ) -> anyhow::Result<T> {
        let target = self.origin.target(["api", "v1"].iter().chain(path), query);
        let body = body.map(Value::to_string).unwrap_or_default();
        let (status, reply) =
            self.origin.exchange(method, &target, &self.token, &body, self.timeout)?;
        let foreign = || anyhow!("{} answered {status}, but not as cotenant does", self.origin);
        if !(200..300).contains(&status) {
            let reply: Value = serde_json::from_slice(&reply).map_err(|_| foreign())?;
            let message = reply["error"].as_str().ok_or_else(foreign)?.to_owned();
            return Err(Refused { status, message }.into());
        }
        serde_json::from_slice(if reply.is_empty() { b"null" } else { &reply })
            .with_context(foreign)
    }
}
