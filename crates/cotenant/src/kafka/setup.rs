//! What every command starts from: the cluster, the file and the tenants.

use std::fmt::Display;
use std::num::NonZeroU32;
use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::time::Duration;
use std::{env, fs};

use anyhow::{Context, Result, anyhow, bail};
use clap::Args;
use cotenant_kafka::client::{Cluster, Properties};
use cotenant_kafka::sinks::HttpClient;
use cotenant_kafka::{TenantId, Tenants};
use cotenant_tenancy::Secret;
use cotenant_tenancy::config::kafka::{KafkaSection, KafkaTenantSection, Undeclared};
use cotenant_tenancy::config::{Config, SecretSetting, Source};
use serde::Deserialize;
use toml::Spanned;

const TOKEN_VARIABLE: &str = "COTENANT_TOKEN";
const ADMIN_TIMEOUT: Duration = Duration::from_secs(20);
const ADMIN_ANSWER_BYTES: usize = 64 << 20;

#[derive(Args)]
#[command(next_help_heading = "Connection")]
pub struct ClusterFlags {
    /// Brokers to start from, as HOST:PORT,HOST:PORT
    #[arg(long, value_name = "LIST")]
    brokers: Option<String>,
    /// A client property, such as security.protocol=SASL_SSL
    #[arg(short = 'X', value_name = "NAME=VALUE")]
    properties: Vec<String>,
    /// A file of client properties, one on each line
    #[arg(long, value_name = "FILE")]
    client_config: Option<PathBuf>,
    /// The configuration file, with tenants, tiers and a [kafka] section
    #[arg(long, short, value_name = "FILE", env = "COTENANT_CONFIG")]
    pub config: Option<PathBuf>,
}

impl ClusterFlags {
    pub fn of_file(path: &Path) -> Self {
        let (brokers, properties, client_config) = Default::default();
        Self { brokers, properties, client_config, config: Some(path.into()) }
    }
}

#[derive(Args)]
pub struct AdminFlag {
    /// Also take tenants from a gateway's API: at URL, or at the file's admin address. The token
    /// comes from COTENANT_TOKEN or the file
    #[arg(long, value_name = "URL", num_args = 0..=1, default_missing_value = "")]
    admin: Option<String>,
}

pub struct Setup {
    path: PathBuf,
    text: String,
    config: Option<Config>,
    pub kafka: KafkaSection,
}

/// A tenant, with its tier's settings and the defaults filled in.
pub struct Declared {
    pub id: TenantId,
    pub from_api: bool,
    pub settings: KafkaTenantSection,
}

pub struct Roster {
    pub tenants: Vec<Declared>,
    pub api_listed: bool,
}

#[derive(Deserialize)]
struct Listing {
    tenants: Vec<Listed>,
}

#[derive(Deserialize)]
struct Listed {
    id: TenantId,
    tier: Option<String>,
    weight: Option<NonZeroU32>,
}

impl Setup {
    pub fn load(flags: &ClusterFlags) -> Result<Self> {
        let path = flags.config.clone().unwrap_or_default();
        let text = flags.config.as_deref().map(read).transpose()?;
        if text.as_ref().is_some_and(|text| text.trim().is_empty()) {
            // Taken at its word, a file that was cut off would revoke every tenant.
            bail!("{} is empty: to declare no tenants, write [tenants]", path.display());
        }
        let config = text.as_ref().map(|text| Config::parse(&path, text)).transpose()?;
        let kafka = config.as_ref().and_then(|config| config.kafka.clone()).unwrap_or_default();
        Ok(Self { path, text: text.unwrap_or_default(), config, kafka })
    }

    /// Where the file's relative paths start.
    pub fn directory(&self) -> &Path {
        self.path.parent().unwrap_or(Path::new(""))
    }

    pub fn secret(&self, setting: SecretSetting<'_>) -> Result<Option<Secret>> {
        if let (None, None, None) = (setting.inline, setting.env, setting.file) {
            return Ok(None);
        }
        Ok(setting.read(&Source::new(&self.path, &self.text))?.map(Spanned::into_inner))
    }

    /// An error that points at a setting's line.
    pub fn blame<T>(&self, setting: &Spanned<T>, problem: impl Display) -> anyhow::Error {
        Source::new(&self.path, &self.text).at(setting.span(), problem.to_string()).into()
    }

    pub fn parse<T: FromStr<Err: Display>>(&self, setting: &Spanned<String>) -> Result<T> {
        setting.get_ref().parse().map_err(|error| self.blame(setting, error))
    }

    /// The flag, or else the setting.
    pub fn flag_or<T: FromStr<Err: Display> + Clone>(
        &self,
        flag: &Option<T>,
        setting: &Option<Spanned<String>>,
    ) -> Result<Option<T>> {
        flag.clone()
            .map(Ok)
            .or_else(|| setting.as_ref().map(|setting| self.parse(setting)))
            .transpose()
    }

    /// Later sources win: the file, `--client-config`, `-X`, `--brokers`.
    pub async fn connect(&self, flags: &ClusterFlags) -> Result<Cluster> {
        let (kafka, mut properties) = (&self.kafka, Properties::default());
        let read_into = |properties: &mut Properties, path: &Path| {
            properties.read(&read(path)?).with_context(|| path.display().to_string())
        };
        if let Some(path) = &kafka.client_config {
            read_into(&mut properties, &self.directory().join(path))?;
        }
        for (name, value) in &kafka.client.0 {
            properties.set(name, value.expose());
        }
        let (inline, env, file) =
            (&kafka.sasl_password, &kafka.sasl_password_env, &kafka.sasl_password_file);
        if let Some(password) =
            self.secret(SecretSetting { name: "sasl_password", inline, env, file })?
        {
            properties.set("sasl.password", password.expose());
        }
        kafka.brokers.iter().for_each(|brokers| _ = properties.set("bootstrap.servers", brokers));
        if let Some(path) = &flags.client_config {
            read_into(&mut properties, path)?;
        }
        for property in &flags.properties {
            // Not quoted back: it may be a password.
            let (name, value) = property.split_once('=').context("-X takes NAME=VALUE")?;
            properties.set(name, value);
        }
        flags.brokers.iter().for_each(|brokers| _ = properties.set("bootstrap.servers", brokers));
        Ok(Cluster::connect(properties).await?)
    }

    /// The file's tenants, and with `--admin` the gateway's.
    pub async fn roster(&self, flag: &AdminFlag, defaults: &KafkaTenantSection) -> Result<Roster> {
        let tiers = self.config.iter().flat_map(|config| &config.tiers);
        for shared in tiers.map(|(_, tier)| &tier.kafka).chain([&self.kafka.defaults]) {
            if shared.password.is_some()
                || shared.password_env.is_some()
                || shared.password_file.is_some()
            {
                bail!(
                    "tenants that share a Kafka password could log in as each other: give each its own, or set password_dir"
                );
            }
        }
        let declare =
            |id: &TenantId, from_api, own: &KafkaTenantSection, weight: Option<NonZeroU32>| {
                let weight = own.weight.or(weight.filter(|weight| weight.get() > 1));
                let settings = KafkaTenantSection { weight, ..own.clone() }.or(defaults);
                Declared { id: id.clone(), from_api, settings }
            };
        let in_file = self.config.iter().flat_map(|config| &config.tenants);
        let mut tenants: Vec<_> = in_file
            .map(|(id, t)| declare(id, false, &t.kafka, NonZeroU32::new(t.weight)))
            .collect();

        let url = flag.admin.as_ref().or(self.kafka.admin.as_ref());
        let listed = match url {
            Some(url) => {
                self.list_tenants(url).await.context("cannot list the gateway's tenants")?
            }
            None => Vec::new(),
        };
        let (config, none) = (self.config.as_ref(), KafkaTenantSection::default());
        for Listed { id, tier, weight } in listed {
            let tier = match &tier {
                _ if config.is_some_and(|config| config.tenants.contains_key(&id)) => continue,
                Some(name) if config.is_some() => {
                    let tier = config.and_then(|config| config.tiers.get(name));
                    &tier.ok_or_else(|| anyhow!("the gateway has tenant {id} in the tier {name:?}, which the file lacks"))?.kafka
                }
                _ => &none,
            };
            tenants.push(declare(&id, true, tier, weight));
        }
        Ok(Roster { tenants, api_listed: url.is_some() })
    }

    async fn list_tenants(&self, url: &str) -> Result<Vec<Listed>> {
        let admin = self.config.as_ref().and_then(|config| config.admin.as_ref());
        let base = match url {
            "" => format!(
                "http://{}",
                admin.context("--admin needs a URL, or an [admin] section")?.listen
            ),
            url if url.contains("://") => url.trim_end_matches('/').into(),
            address => format!("http://{address}"),
        };
        let token =
            env::var(TOKEN_VARIABLE).ok().or(admin.map(|admin| admin.token.expose().into()));
        let token = token.with_context(|| format!("set {TOKEN_VARIABLE} to the admin token"))?;
        let (client, url) = (HttpClient::new()?, format!("{base}/api/v1/tenants"));
        let body =
            tokio::time::timeout(ADMIN_TIMEOUT, client.get(&url, Some(&token), ADMIN_ANSWER_BYTES));
        let body = body.await?.map_err(|error| anyhow!(error))?;
        Ok(serde_json::from_slice::<Listing>(&body)
            .context("the answer is not a list of tenants")?
            .tenants)
    }
}

impl Roster {
    /// With no tenants declared, any well-formed id is one, with the defaults.
    pub fn settings<T>(
        &self,
        undeclared: Option<Undeclared>,
        defaults: &KafkaTenantSection,
        mut of: impl FnMut(&KafkaTenantSection) -> Result<T>,
    ) -> Result<Tenants<T>> {
        let declared = self.tenants.iter().map(|Declared { id, settings, .. }| {
            Ok((id.clone(), of(settings).with_context(|| format!("tenant {id}"))?))
        });
        let declared = declared.collect::<Result<_>>()?;
        let has_none = self.tenants.is_empty() && !self.api_listed;
        let is_open = undeclared.map_or(has_none, |choice| choice == Undeclared::Accept);
        Ok(Tenants { declared, others: is_open.then(|| of(defaults)).transpose()? })
    }
}

fn read(path: &Path) -> Result<String> {
    fs::read_to_string(path).with_context(|| format!("cannot read {}", path.display()))
}

/// For an option that is neither among the flags nor in the file.
pub fn missing(flag: &str, section: &str) -> anyhow::Error {
    anyhow!(
        "give --{flag}, or `{}` in the [{section}] section of the --config file",
        flag.replace('-', "_")
    )
}
