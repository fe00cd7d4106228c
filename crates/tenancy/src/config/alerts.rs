//! The settings for alerts and scheduled scans.

use std::fmt;
use std::path::PathBuf;
use std::str::FromStr;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use toml::Spanned;
use url::Url;

use super::file::Setting;
use super::{Diagnostic, SecretSetting, Source, suggest};
use crate::{Secret, TimeSpan};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum AlertKind {
    PoolDown,
    Failover,
    QuotaNear,
    HotKey,
    Skew,
    BigKeyGrowth,
    TenantGrowth,
    KafkaParked,
}

impl AlertKind {
    pub const ALL: [Self; 8] = [
        Self::PoolDown,
        Self::Failover,
        Self::QuotaNear,
        Self::HotKey,
        Self::Skew,
        Self::BigKeyGrowth,
        Self::TenantGrowth,
        Self::KafkaParked,
    ];
}

impl fmt::Display for AlertKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Alerts {
    /// An `http` or `https` URL without a login.
    pub webhook: Option<Secret>,
    /// How long a condition must hold to fire, and be gone to resolve.
    pub after: Duration,
    /// A share of `max_memory` or `max_keys`.
    pub quota: f64,
    /// How many times the others' mean one primary may carry.
    pub skew: f64,
    pub hot_key_ops: u64,
    /// A share of the size in the baseline.
    pub growth: f64,
    pub mute: Vec<AlertKind>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Scans {
    /// `None` scans only on request.
    pub every: Option<Duration>,
    /// How far back growth is measured.
    pub baseline: Duration,
    pub time_limit: Duration,
    /// The share of a server's time that a scan may take.
    pub pace: f64,
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct AlertsSection {
    webhook: Setting<Secret>,
    webhook_env: Setting<String>,
    webhook_file: Setting<PathBuf>,
    after: Setting<TimeSpan>,
    quota: Setting<String>,
    skew: Setting<f64>,
    hot_key_ops: Option<std::num::NonZeroU64>,
    growth: Setting<String>,
    #[serde(default)]
    mute: Vec<Spanned<String>>,
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct ScansSection {
    every: Setting<TimeSpan>,
    baseline: Setting<TimeSpan>,
    time_limit: Setting<TimeSpan>,
    pace: Setting<String>,
}

type Result<T> = std::result::Result<T, Diagnostic>;

impl AlertsSection {
    pub fn resolve(&self, source: &Source) -> Result<Alerts> {
        let (inline, env, file) = (&self.webhook, &self.webhook_env, &self.webhook_file);
        let webhook = SecretSetting { name: "webhook", inline, env, file }.read(source)?;
        if let Some(webhook) = webhook.as_ref().filter(|url| !is_webhook(url.get_ref())) {
            let message = "`webhook` is an http:// or https:// URL, with no user or password";
            return Err(source.at(webhook.span(), message));
        }
        if let Some(skew) = self.skew.as_ref().filter(|it| !(1.1..=1000.0).contains(it.get_ref())) {
            return Err(source.at(skew.span(), "`skew` is from 1.1 to 1000"));
        }
        Ok(Alerts {
            webhook: webhook.map(Spanned::into_inner),
            after: self.after.as_ref().map_or(Duration::from_secs(30), |span| span.get_ref().0),
            quota: share(source, &self.quota, 100)?.unwrap_or(0.9),
            skew: self.skew.as_ref().map_or(3.0, |skew| *skew.get_ref()),
            hot_key_ops: self.hot_key_ops.map_or(5000, u64::from),
            growth: share(source, &self.growth, 10_000)?.unwrap_or(0.5),
            mute: self.mute.iter().map(|name| kind(source, name)).collect::<Result<_>>()?,
        })
    }
}

impl ScansSection {
    pub fn resolve(&self, source: &Source) -> Result<Scans> {
        let span = |setting: &Setting<TimeSpan>| match setting {
            Some(span) if !(1..=366 * 86_400).contains(&span.get_ref().0.as_secs()) => {
                Err(source.at(span.span(), "expected a time from \"1s\" to \"366d\""))
            }
            _ => Ok(setting.as_ref().map(|span| span.get_ref().0)),
        };
        Ok(Scans {
            every: span(&self.every)?,
            baseline: span(&self.baseline)?.unwrap_or(Duration::from_secs(86_400)),
            time_limit: span(&self.time_limit)?.unwrap_or(Duration::from_secs(1800)),
            pace: share(source, &self.pace, 100)?.unwrap_or(0.05),
        })
    }
}

fn is_webhook(url: &Secret) -> bool {
    Url::parse(url.expose()).is_ok_and(|url| {
        matches!(url.scheme(), "http" | "https")
            && url.username().is_empty()
            && url.password().is_none()
    })
}

fn share(source: &Source, setting: &Setting<String>, most_percent: u32) -> Result<Option<f64>> {
    let Some(text) = setting else { return Ok(None) };
    let percent = text.get_ref().trim().strip_suffix('%').map(|it| f64::from_str(it.trim()));
    match percent {
        Some(Ok(percent)) if (1.0..=most_percent.into()).contains(&percent) => {
            Ok(Some(percent / 100.0))
        }
        _ => Err(source
            .at(text.span(), format!("expected a percentage from \"1%\" to \"{most_percent}%\""))),
    }
}

fn kind(source: &Source, name: &Spanned<String>) -> Result<AlertKind> {
    let wanted = name.get_ref().trim().to_ascii_lowercase().replace(['_', ' '], "-");
    let names = AlertKind::ALL.map(|kind| kind.to_string());
    names.iter().position(|name| *name == wanted).map(|at| AlertKind::ALL[at]).ok_or_else(|| {
        (source.at(name.span(), "there is no alert of this name"))
            .help(suggest(&wanted, names.iter().map(String::as_str)))
    })
}

#[cfg(test)]
mod tests {
    use super::super::Config;
    use super::*;

    fn parse(text: &str) -> std::result::Result<Config, String> {
        Config::parse("c.toml".as_ref(), text).map_err(|error| error.to_string())
    }

    #[test]
    fn settings_take_other_spellings() {
        let text = "[alerts]\nquota = ' 75 %'\nskew = 2\nmute = ['Hot_Key']\n[scans]\nevery = '6H'";
        let Config { alerts, scans, .. } = parse(text).unwrap();
        assert_eq!((alerts.quota, alerts.skew), (0.75, 2.0));
        assert_eq!(alerts.mute, [AlertKind::HotKey]);
        assert_eq!(scans.every, Some(Duration::from_secs(6 * 3600)));
    }

    #[test]
    fn a_bad_setting_is_named_and_a_webhook_is_not_repeated() {
        for (line, expected) in [
            ("webhook = 'hooks.example/hunter2'", "http://"),
            ("webhook = 'https://me:hunter2@hooks.example'", "no user or password"),
            ("quota = '0.9'", "percentage"),
            ("skew = nan", "from 1.1"),
            ("mute = ['hot-keys']", "`hot-key`"),
            ("[scans]\nevery = '0s'", "from \"1s\""),
        ] {
            let error = parse(&format!("[alerts]\n{line}")).unwrap_err();
            assert!(error.contains(expected) && !error.contains("hunter2"), "{error}");
        }
    }
}
