//! From a tenant's figures to the key behind them, and to what can be done.

use cotenant_insight::text::{count, human_bytes, percent, plural, share, size};
use serde::{Deserialize, Serialize};

use super::TenantRow;
use crate::detail::Detail;
use crate::{BigKey, HotKey, Key};

/// Of one server's time. A tenant that takes less is nobody's problem.
pub(super) const HEAVY: f64 = 0.05;
/// Of a tenant's requests or bytes.
const DOMINANT: f64 = 0.3;
const BIG_BYTES: u64 = 10 << 20;
const SLOW_WITHIN_MS: u64 = 60_000;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum Action {
    Limit { max_ops: u64 },
    Quota,
    Split { key: Key },
    Purge { key: Key },
    Move,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Fix {
    pub title: String,
    pub why: String,
    /// `None` if it takes a change to the application.
    pub action: Option<Action>,
}

/// The key that explains most of a tenant's load.
pub(super) struct Culprit<'a> {
    pub hot: Option<&'a HotKey>,
    pub big: Option<&'a BigKey>,
    /// The command that was slow on it.
    pub command: Option<String>,
    pub key: &'a Key,
}

impl<'a> Culprit<'a> {
    /// A big key with slow requests comes before one that merely has most of the traffic.
    pub fn find(row: &TenantRow, detail: &'a Detail, now_ms: u64) -> Option<Self> {
        let slow_on = |key: &'a Key| {
            let recent = detail.slowlog.iter().filter(|it| it.at_ms + SLOW_WITHIN_MS > now_ms);
            recent.filter(move |request| request.arguments.get(1) == Some(&key.key))
        };
        let slow_us = |key| slow_on(key).map(|request| request.duration_us).sum::<u64>();
        let big = detail.big_keys.iter().map(|big| &big.name).filter(|key| slow_us(key) > 0);
        let is_dominant = |hot: &&HotKey| {
            hot.requests_per_second >= row.rates.requests_per_second * DOMINANT
                || hot.bytes_per_second >= row.rates.bytes_per_second * DOMINANT
        };
        let hot = detail.hot_keys.iter().find(is_dominant).map(|hot| &hot.name);
        let key = big.max_by_key(|key| slow_us(key)).or(hot)?;
        Some(Self {
            hot: detail.hot_keys.iter().find(|hot| hot.name == *key),
            big: detail.big_keys.iter().find(|big| big.name == *key),
            command: (slow_on(key).max_by_key(|request| request.duration_us))
                .map(|request| request.arguments[0].to_uppercase()),
            key,
        })
    }

    /// What follows the key's name in a sentence.
    pub fn evidence(&self) -> String {
        let big = self.big.map(|BigKey { kind, elements, bytes, .. }| {
            let kind = kind.as_deref().unwrap_or("key");
            match elements.filter(|_| kind != "string") {
                Some(n) => format!("is a {kind} of {} members ({})", count(n), size(*bytes)),
                None => format!("is a {kind} of {}", size(*bytes)),
            }
        });
        let hot = self.hot.map(|hot| {
            let (requests, bytes) = (hot.requests_per_second.ceil(), hot.bytes_per_second);
            format!("takes {} requests and {} a second", count(requests as u64), human_bytes(bytes))
        });
        let slow = self.command.as_ref().map(|command| format!("is slow under {command}"));
        let mut parts = Vec::from_iter([big, hot, slow].into_iter().flatten());
        let last = parts.pop().unwrap_or_default();
        if parts.is_empty() { last } else { format!("{} and {last}", parts.join(", ")) }
    }
}

/// The quickest relief first.
pub(super) fn fixes(row: &TenantRow, detail: &Detail, culprit: Option<&Culprit>) -> Vec<Fix> {
    let mut fixes = Vec::new();
    let mut add =
        |title: String, why: &str, action| fixes.push(Fix { title, why: why.into(), action });
    let is_heavy = row.rates.server_time >= HEAVY;
    if is_heavy {
        let max_ops = round_down(row.rates.requests_per_second / 4.0);
        let title = format!("Limit it to {} a second", plural(max_ops, "request"));
        let why = "A quarter of its rate now. It holds on all gateways within a second.";
        add(title, why, Some(Action::Limit { max_ops }));
    }
    let used = share(row.memory_bytes.unwrap_or(0), row.max_memory_bytes.unwrap_or(0));
    if row.is_full || used >= 0.9 {
        let why = match row.is_full {
            true => "It is full, so its writes are refused or evict its own keys.".into(),
            false => format!("It has used {} of it.", percent(used)),
        };
        add("Raise its memory quota".into(), &why, Some(Action::Quota));
    }
    let culprit = culprit.filter(|_| is_heavy);
    let biggest = detail.big_keys.first().filter(|big| big.bytes >= BIG_BYTES || used >= 0.9);
    if let Some(command) = culprit.and_then(|it| it.command.as_deref())
        && let Some(instead) = in_pages(command)
    {
        let why = format!("{command} costs the server time for every member that it visits.");
        add(format!("Have the application use {instead} in place of {command}"), &why, None);
    }
    if let Some(BigKey { name, kind, .. }) = culprit.and_then(|it| it.big).or(biggest) {
        let key = name.clone();
        if matches!(kind.as_deref(), Some("hash" | "set" | "zset")) && key.key_hex.is_some() {
            let why = "It is served from many small keys, with no change to the application.";
            add(format!("Split {}", key.key), why, Some(Action::Split { key: key.clone() }));
        }
        if key.key_hex.is_some() {
            let why = "If it is not needed: it is erased in small steps, with no pause for others.";
            add(format!("Purge {}", key.key), why, Some(Action::Purge { key }));
        }
    } else if let Some(culprit) = culprit {
        let why = "If it is mostly read, the tenant's near cache answers without the server.";
        add(format!("Cache {} in the gateway", culprit.key.key), why, None);
    }
    if row.rates.server_time >= 5.0 * HEAVY {
        let why = "If this load is here to stay. The tenant stays in use during the move.";
        add("Move it to another pool".into(), why, Some(Action::Move));
    }
    fixes
}

fn in_pages(command: &str) -> Option<&'static str> {
    match command {
        "HGETALL" | "HKEYS" | "HVALS" => Some("HMGET or HSCAN"),
        "HSCAN" | "SSCAN" | "ZSCAN" => Some("an index"),
        "SMEMBERS" => Some("SISMEMBER or SSCAN"),
        "LRANGE" | "ZRANGE" | "ZREVRANGE" | "ZRANGEBYSCORE" | "XRANGE" => Some("short ranges"),
        _ => None,
    }
}

/// To one significant digit, and at least 1.
fn round_down(rate: f64) -> u64 {
    let rate = (rate as u64).max(1);
    rate - rate % 10u64.pow(rate.ilog10())
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    fn row(server_time: f64) -> TenantRow {
        let rates = crate::Rates {
            server_time,
            requests_per_second: 1000.0,
            bytes_per_second: 1e6,
            ..Default::default()
        };
        let (id, pool, state) = ("acme".parse().unwrap(), "main".into(), "active".into());
        let (tier, memory_bytes, max_memory_bytes, keys, is_full, trend) = Default::default();
        TenantRow {
            id,
            pool,
            tier,
            state,
            rates,
            memory_bytes,
            max_memory_bytes,
            keys,
            is_full,
            trend,
        }
    }

    fn detail() -> Detail {
        let slow = json!({"at_ms": 0, "duration_us": 9, "arguments": ["hgetall", "feed"], "client": "", "client_name": ""});
        from_value(json!({
            "hot_keys": [{"tenant": "acme", "db": 0, "key": "flag", "requests_per_second": 900, "bytes_per_second": 9}],
            "big_keys": [{"tenant": "acme", "db": 0, "key": "feed", "key_hex": "66656564", "type": "hash", "elements": 5000, "bytes": 2048, "seen_ms": 0}],
            "slowlog": [slow],
        }))
        .unwrap()
    }

    #[test]
    fn a_big_key_is_blamed_while_it_is_slow_and_then_the_hot_one() {
        let (row, detail) = (row(0.1), detail());
        let culprit = Culprit::find(&row, &detail, 0).unwrap();
        assert_eq!(
            culprit.evidence(),
            "is a hash of 5,000 members (2.0 KiB) and is slow under HGETALL"
        );
        let titles = fixes(&row, &detail, Some(&culprit)).into_iter().map(|fix| fix.title);
        assert_eq!(
            Vec::from_iter(titles),
            [
                "Limit it to 200 requests a second",
                "Have the application use HMGET or HSCAN in place of HGETALL",
                "Split feed",
                "Purge feed"
            ]
        );
        assert_eq!(Culprit::find(&row, &detail, SLOW_WITHIN_MS).unwrap().key.key, "flag");
    }

    #[test]
    fn a_quiet_tenant_needs_no_fix() {
        let (row, detail) = (row(0.01), detail());
        assert_eq!(fixes(&row, &detail, Culprit::find(&row, &detail, 0).as_ref()), []);
    }
}
