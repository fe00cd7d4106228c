//! The settings for keeping usage and pricing it.

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use serde::Deserialize;
use serde::de::{self, Deserializer, Visitor};

use super::file::{File, Setting};
use super::{Diagnostic, Source};
use crate::{TenantId, TimeSpan};

#[derive(Clone, Debug, PartialEq)]
pub struct Billing {
    pub retention: Duration,
    pub currency: Option<String>,
    /// The places that costs are rounded to.
    pub decimals: u32,
    base: Prices,
    tiers: BTreeMap<String, Prices>,
    /// Only those with prices of their own.
    tenants: BTreeMap<TenantId, Prices>,
}

impl Billing {
    /// Neither the tenant nor the tier need still exist.
    pub fn prices(&self, tenant: &TenantId, tier: Option<&str>) -> Prices {
        let layers = [self.tenants.get(tenant), tier.and_then(|tier| self.tiers.get(tier))];
        layers.into_iter().flatten().chain([&self.base]).fold(Prices::default(), Prices::or)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Prices {
    pub gib_hour: Option<Price>,
    pub million_requests: Option<Price>,
    pub gib_in: Option<Price>,
    pub gib_out: Option<Price>,
}

impl Prices {
    fn or(self, fallback: &Self) -> Self {
        Self {
            gib_hour: self.gib_hour.or(fallback.gib_hour),
            million_requests: self.million_requests.or(fallback.million_requests),
            gib_in: self.gib_in.or(fallback.gib_in),
            gib_out: self.gib_out.or(fallback.gib_out),
        }
    }
}

/// An exact amount of money, in billionths.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Price(pub u64);

impl Price {
    pub const DECIMALS: u32 = 9;
}

impl FromStr for Price {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        const FORM: &str = "expected a price such as \"0.025\": no sign, symbol or comma, \
            and at most 6 digits before the point and 9 after it";
        let (whole, fraction) = text.trim().split_once('.').unwrap_or((text.trim(), ""));
        let is_plain = whole.bytes().chain(fraction.bytes()).all(|byte| byte.is_ascii_digit());
        let fits = whole.len() <= 6 && fraction.len() <= Self::DECIMALS as usize;
        if !is_plain || !fits || whole.len() + fraction.len() == 0 {
            return Err(FORM);
        }
        format!("{whole}{fraction:0<9}").parse().map(Self).map_err(|_| FORM)
    }
}

impl<'de> Deserialize<'de> for Price {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Digits;

        impl Visitor<'_> for Digits {
            type Value = Price;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("a price such as \"0.025\"")
            }

            fn visit_str<E: de::Error>(self, text: &str) -> Result<Price, E> {
                text.parse().map_err(E::custom)
            }

            fn visit_i64<E: de::Error>(self, number: i64) -> Result<Price, E> {
                self.visit_str(&number.to_string())
            }

            // A price has at most 15 digits, so the float prints as it was written.
            fn visit_f64<E: de::Error>(self, number: f64) -> Result<Price, E> {
                self.visit_str(&number.to_string())
            }
        }
        deserializer.deserialize_any(Digits)
    }
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct UsageSection {
    retention: Setting<TimeSpan>,
    currency: Option<String>,
    decimals: Setting<u32>,
}

const DAY: u64 = 86_400;

pub(super) fn resolve(source: &Source, file: &File) -> Result<Billing, Diagnostic> {
    let UsageSection { retention, currency, decimals } = &file.usage;
    // "3M" reads as minutes, and must not erase three months.
    let allowed = DAY..=3660 * DAY;
    if let Some(span) = retention.as_ref().filter(|s| !allowed.contains(&s.get_ref().0.as_secs())) {
        return Err(source.at(span.span(), "`retention` is from \"1d\" to \"3660d\""));
    }
    if let Some(places) = decimals.as_ref().filter(|places| *places.get_ref() > Price::DECIMALS) {
        return Err(source.at(places.span(), "`decimals` is at most 9"));
    }
    let tenants = file.tenants.iter().filter(|(_, tenant)| tenant.prices != Prices::default());
    Ok(Billing {
        retention: retention.as_ref().map_or(Duration::from_secs(100 * DAY), |s| s.get_ref().0),
        currency: currency.clone(),
        decimals: decimals.as_ref().map_or(4, |places| *places.get_ref()),
        base: file.prices,
        tiers: file.tiers.iter().map(|(name, tier)| (name.clone(), tier.prices)).collect(),
        tenants: tenants.map(|(id, tenant)| (id.get_ref().clone(), tenant.prices)).collect(),
    })
}
