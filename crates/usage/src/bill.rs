//! Summing hours and pricing them, in whole numbers throughout.

use std::collections::{BTreeMap, BTreeSet};

use cotenant_tenancy::TenantId;
use cotenant_tenancy::config::{Billing, Price};
use serde::{Deserialize, Serialize};

use crate::merge::merge;
use crate::period::HOUR_SECONDS;
use crate::{Grain, Hour, Payer, Period, Sheet, Traffic};

const MAX_LINES: usize = 200_000;
const GIB: u128 = 1 << 30;
const GIB_HOUR: u128 = GIB * HOUR_SECONDS as u128;

#[derive(Debug, thiserror::Error)]
#[error("that is over {MAX_LINES} lines: name tenants, or choose a shorter period or longer lines")]
pub struct TooManyLines;

#[derive(Clone, Debug)]
pub struct Query {
    pub period: Period,
    pub grain: Grain,
    /// Empty for all.
    pub tenants: BTreeSet<TenantId>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Report {
    pub from: String,
    pub to: String,
    /// Why usage may be missing. Empty if nothing is known to be.
    pub gaps: Vec<String>,
    /// What came before this has been deleted, if the period reaches so far back.
    pub kept_since: Option<String>,
    pub usage: Vec<Line>,
}

/// Decimals are text, so that no reader takes them for floats.
#[derive(Debug, Serialize, Deserialize)]
pub struct Line {
    pub tenant: TenantId,
    pub tier: Option<String>,
    pub from: String,
    pub to: String,
    pub requests: u64,
    pub in_bytes: u64,
    pub out_bytes: u64,
    pub gib_hours: String,
    pub memory_cost: String,
    pub requests_cost: String,
    pub traffic_cost: String,
    /// The sum of the three before, as they are printed.
    pub cost: String,
    pub currency: Option<String>,
    /// Which of the tenants that have had this id, from 1.
    pub life: u32,
}

#[derive(Default)]
struct Sums {
    tier: Option<String>,
    traffic: Traffic,
    byte_seconds: u128,
    /// Of memory, requests and traffic: quantities times prices, not yet divided by their units.
    products: [u128; 3],
}

pub struct Bill {
    query: Query,
    billing: Billing,
    sums: BTreeMap<(Payer, Hour), Sums>,
    gaps: BTreeSet<String>,
}

impl Bill {
    pub fn new(query: Query, billing: Billing) -> Self {
        Self { query, billing, sums: BTreeMap::new(), gaps: BTreeSet::new() }
    }

    /// Gives a tenant its line in a bill of totals, even if it has used nothing.
    pub fn list(&mut self, tenant: Payer, tier: Option<String>) {
        if self.query.grain == Grain::Total && self.wants(&tenant.id) {
            self.sums.entry((tenant, Hour(0))).or_default().tier = tier;
        }
    }

    fn wants(&self, tenant: &TenantId) -> bool {
        self.query.tenants.is_empty() || self.query.tenants.contains(tenant)
    }

    pub(crate) fn period(&self) -> Period {
        self.query.period
    }

    pub(crate) fn oldest_kept(&self, now_seconds: u64) -> Hour {
        Hour::at(now_seconds.saturating_sub(self.billing.retention.as_secs()))
    }

    pub fn note_gap(&mut self, why: String) {
        self.gaps.insert(why);
    }

    /// Each hour is priced by the tier that the tenant was on then.
    pub(crate) fn add(&mut self, hour: Hour, sheets: Vec<Sheet>) -> Result<(), TooManyLines> {
        let first = hour.first_of(self.query.grain);
        for (tenant, used) in merge(sheets) {
            if !self.wants(&tenant.id) {
                continue;
            }
            let prices = self.billing.prices(&tenant.id, used.tier.as_deref());
            let times = |quantity: u64, price: Option<Price>| {
                u128::from(quantity) * price.map_or(0, |price| price.0.into())
            };
            let Traffic { requests, bytes_in, bytes_out } = used.traffic;
            let products = [
                times(used.byte_seconds, prices.gib_hour),
                times(requests, prices.million_requests),
                times(bytes_in, prices.gib_in) + times(bytes_out, prices.gib_out),
            ];
            let sums = self.sums.entry((tenant, first)).or_default();
            sums.tier = used.tier;
            sums.traffic += used.traffic;
            sums.byte_seconds += u128::from(used.byte_seconds);
            sums.products = [0, 1, 2].map(|at| sums.products[at].saturating_add(products[at]));
        }
        if self.sums.len() > MAX_LINES { Err(TooManyLines) } else { Ok(()) }
    }

    pub(crate) fn finish(self, now_seconds: u64) -> Report {
        let oldest = self.oldest_kept(now_seconds);
        let (Query { period, grain, .. }, places) = (self.query, self.billing.decimals);
        let line = |((tenant, first), sums): ((Payer, Hour), Sums)| {
            let step = 10u128.pow(Price::DECIMALS - places);
            let units = [GIB_HOUR, 1_000_000, GIB];
            let costs = [0, 1, 2].map(|at| rounded(sums.products[at], units[at] * step));
            let [memory_cost, requests_cost, traffic_cost] = costs.map(|c| decimal(c, places));
            let part = period.part(first, grain);
            Line {
                tenant: tenant.id,
                life: tenant.life,
                tier: sums.tier,
                from: part.from.to_string(),
                to: part.to.to_string(),
                requests: sums.traffic.requests,
                in_bytes: sums.traffic.bytes_in,
                out_bytes: sums.traffic.bytes_out,
                gib_hours: decimal(rounded(sums.byte_seconds * 1_000_000, GIB_HOUR), 6),
                memory_cost,
                requests_cost,
                traffic_cost,
                cost: decimal(costs.iter().sum(), places),
                currency: self.billing.currency.clone(),
            }
        };
        Report {
            from: period.from.to_string(),
            to: period.to.to_string(),
            gaps: self.gaps.into_iter().collect(),
            kept_since: (period.from < oldest).then(|| oldest.to_string()),
            usage: self.sums.into_iter().map(line).collect(),
        }
    }
}

/// A half goes up.
fn rounded(dividend: u128, divisor: u128) -> u128 {
    dividend.saturating_add(divisor / 2) / divisor
}

fn decimal(steps: u128, places: u32) -> String {
    let (one, width) = (10u128.pow(places), places as usize);
    match places {
        0 => steps.to_string(),
        _ => format!("{}.{:0width$}", steps / one, steps % one),
    }
}

#[cfg(test)]
mod tests {
    use std::path::Path;

    use cotenant_tenancy::config::Config;

    use super::*;

    const PRICES: &str = "[usage]\ndecimals = 2\n\
        [prices]\ngib_hour = 0.1\nmillion_requests = '0.005'\ngib_in = 1\ngib_out = 2\n\
        [tiers.gold.prices]\ngib_hour = 0.7";

    /// 48 hours of 1 GiB, a million requests and 1 GiB out, the last of them on a dearer tier.
    fn lines(grain: Grain) -> Vec<String> {
        let billing = Config::parse(Path::new("c.toml"), PRICES).unwrap().billing;
        let period = Period { from: Hour(12), to: Hour(60) };
        let mut bill = Bill::new(Query { period, grain, tenants: BTreeSet::new() }, billing);
        for hour in 12..60 {
            let tier = if hour == 59 { "\"gold\"" } else { "null" };
            let row = format!("[{tier},1000000,0,{GIB},{GIB_HOUR},0,3600]");
            let sheet = format!("cotenant-usage 1 {hour} 0 1\n{{\"a\":{row}}}");
            bill.add(Hour(hour), vec![Sheet::decode(sheet.as_bytes()).unwrap()]).unwrap();
        }
        let shown = |line: Line| {
            let Line { from, gib_hours, memory_cost, requests_cost, traffic_cost, cost, .. } = line;
            format!("{from} {gib_hours} {memory_cost} {requests_cost} {traffic_cost} {cost}")
        };
        bill.finish(0).usage.into_iter().map(shown).collect()
    }

    #[test]
    fn money_is_exact_and_rounded_once_for_each_line() {
        assert_eq!(lines(Grain::Total), ["1970-01-01T12:00:00Z 48.000000 5.40 0.24 96.00 101.64"]);
        assert_eq!(lines(Grain::Hour)[0], "1970-01-01T12:00:00Z 1.000000 0.10 0.01 2.00 2.11");
        let days = [
            "1970-01-01T12:00:00Z 12.000000 1.20 0.06 24.00 25.26",
            "1970-01-02T00:00:00Z 24.000000 2.40 0.12 48.00 50.52",
            "1970-01-03T00:00:00Z 12.000000 1.80 0.06 24.00 25.86",
        ];
        assert_eq!(lines(Grain::Day), days);
    }
}
