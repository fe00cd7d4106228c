//! The settings for which requests a tenant may make, and for the TTLs of its keys.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use serde::Deserialize;
use toml::Spanned;

use super::file::{File, Setting, TenantSection, TierSection};
use super::{Diagnostic, Source};
use crate::{ByteSize, TimeSpan};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Policy {
    pub max_value: Option<ByteSize>,
    pub max_elements: Option<usize>,
    /// Names such as `get`, `client|kill` and `@read`. `None` allows all.
    pub allow: Option<Arc<[String]>>,
    pub deny: Arc<[String]>,
    /// The first that matches a key applies. Empty if none would do anything.
    pub ttl: Arc<[TtlRule]>,
    pub max_collection: Option<usize>,
    pub replica_reads: Option<super::ReplicaReads>,
    pub never_coalesces: bool,
    pub near_cache: super::NearCache,
    pub compression: super::Compression,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct TtlRule {
    /// `None` matches every key.
    pub pattern: Option<String>,
    /// At most `max`, and set whenever that is.
    pub default: Option<Duration>,
    pub max: Option<Duration>,
    /// In hundredths of a percent.
    pub jitter: u16,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct TtlRuleSection {
    pattern: String,
    default_ttl: Setting<Ttl>,
    max_ttl: Setting<Ttl>,
    ttl_jitter: Setting<Percent>,
}

/// A duration, or `"none"` to lift an inherited one.
#[derive(Clone, Copy, Deserialize)]
#[serde(try_from = "String")]
pub(super) struct Ttl(Option<Duration>);

impl TryFrom<String> for Ttl {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        if text.trim().eq_ignore_ascii_case("none") {
            return Ok(Self(None));
        }
        match text.parse::<TimeSpan>().map_err(|error| format!("{error}; or \"none\""))?.0 {
            span if span.as_secs() == 0 => Err("this TTL is at least 1s, or \"none\"".into()),
            span => Ok(Self(Some(span))),
        }
    }
}

/// In hundredths. The sign is required, since 0.5 could mean half or a two-hundredth.
#[derive(Clone, Copy, Deserialize)]
#[serde(try_from = "String")]
pub(super) struct Percent(u16);

impl TryFrom<String> for Percent {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let number = text.trim().strip_suffix('%').and_then(|n| n.trim().parse::<f64>().ok());
        (number.filter(|number| (0.0..=100.0).contains(number)))
            .map(|number| Self((number * 100.0).round() as u16))
            .ok_or("expected a percentage from \"0%\" to \"100%\"")
    }
}

const MAX_TTL_RULES: usize = 64;

/// As Redis's ACLs write it, so that `CLIENT KILL` is `client|kill`.
fn normalised(name: &Spanned<String>) -> String {
    name.get_ref().split_whitespace().collect::<Vec<_>>().join("|").to_ascii_lowercase()
}

/// Each name in the file's lists, and the error to give if the command table does not have it.
pub(super) fn command_names(source: &Source, file: &File) -> BTreeMap<String, Diagnostic> {
    let of_tiers = file.tiers.values().flat_map(|t| [&t.allow_commands, &t.deny_commands]);
    let of_tenants = file.tenants.values().flat_map(|t| [&t.allow_commands, &t.deny_commands]);
    let names = of_tiers.chain(of_tenants).flatten().flatten();
    let unknown = "there is no command or category of this name";
    names.rev().map(|name| (normalised(name), source.at(name.span(), unknown))).collect()
}

pub(super) fn resolve(
    source: &Source,
    own: &TenantSection,
    tier: &TierSection,
) -> Result<Policy, Diagnostic> {
    macro_rules! inherited {
        ($setting:ident) => {
            own.$setting.as_ref().or(tier.$setting.as_ref())
        };
    }
    if let Some(size) = inherited!(max_value).filter(|size| size.get_ref().0 == 0) {
        return Err((source.at(size.span(), "`max_value` cannot be zero"))
            .help("leave it out for no limit"));
    }
    let names = |list: &Vec<Spanned<String>>| list.iter().map(normalised).collect();

    let rule = |section: Option<&TtlRuleSection>| {
        let default = section.and_then(|rule| rule.default_ttl.as_ref());
        let max = section.and_then(|rule| rule.max_ttl.as_ref()).or(inherited!(max_ttl));
        let jitter = section.and_then(|rule| rule.ttl_jitter.as_ref()).or(inherited!(ttl_jitter));
        let span = |ttl: Option<&Spanned<Ttl>>| ttl?.get_ref().0;
        // A default from further out is simply cut to the maximum.
        let nearest = if section.is_some() { default } else { own.default_ttl.as_ref() };
        if let (Some(at), Some(default), Some(max)) = (nearest, span(nearest), span(max))
            && default > max
        {
            return Err(source.at(at.span(), "`default_ttl` is longer than `max_ttl`"));
        }
        Ok(TtlRule {
            pattern: section.map(|rule| rule.pattern.clone()),
            default: span(default.or(inherited!(default_ttl))).into_iter().chain(span(max)).min(),
            max: span(max),
            jitter: jitter.map_or(0, |jitter| jitter.get_ref().0),
        })
    };
    let sections = inherited!(ttl_rules).map_or(&[][..], Vec::as_slice);
    if let Some(extra) = sections.get(MAX_TTL_RULES) {
        return Err(source.at(extra.span(), format!("at most {MAX_TTL_RULES} `ttl_rules` fit")));
    }
    let sections = sections.iter().map(|section| Some(section.get_ref())).chain([None]);
    let mut ttl = sections.map(rule).collect::<Result<Vec<_>, _>>()?;
    while ttl.pop_if(|rule| rule.default.is_none() && rule.jitter == 0).is_some() {}

    Ok(Policy {
        replica_reads: super::replicas::resolve(source, own, tier)?,
        never_coalesces: inherited!(coalesce_reads).is_some_and(|is_on| !is_on.get_ref()),
        near_cache: super::keys::near_cache(source, own, tier)?,
        compression: super::keys::compression(source, own, tier)?,
        max_collection: inherited!(max_collection).map(|most| most.get_ref().get() as usize),
        max_value: inherited!(max_value).map(|size| *size.get_ref()),
        max_elements: inherited!(max_elements).map(|most| most.get_ref().get() as usize),
        allow: inherited!(allow_commands).map(names),
        deny: inherited!(deny_commands).map(names).unwrap_or_default(),
        ttl: ttl.into(),
    })
}
