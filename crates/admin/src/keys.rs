//! Hot and big keys, as this gateway has found them.

use axum::Json;
use axum::extract::{RawQuery, State};
use axum::response::IntoResponse;
use cotenant_gateway::{BigKey, HotKey};
use cotenant_tenancy::TenantId;
use serde_json::{Value, json};

use crate::Admin;
use crate::answer::{Answer, Refusal, parameters};
use crate::caller::Caller;
use crate::route::{Readers, Route};

pub fn routes() -> Vec<Route> {
    let listing = |route: Route, orders| {
        (route.query("tenant", "Only this tenant's keys"))
            .query("node", "Only the keys on the primary at this HOST:PORT")
            .query("by", orders)
            .query("limit", "At most so many; 100 by default")
            .reply("keys", "array", "Each with `key`, or `key_hex` if its name is not UTF-8")
    };
    vec![
        listing(
            Route::read("/api/v1/keys/hot", Readers::Anyone, "The hottest keys", hot),
            "`requests` (the default) or `bytes`",
        ),
        listing(
            Route::read("/api/v1/keys/big", Readers::Anyone, "The biggest keys", big),
            "`bytes` (the default) or `growth`",
        ),
        Route::read("/api/v1/keys/events", Readers::Anyone, "Keys that became notable", events)
            .query("tenant", "Only this tenant's keys")
            .query("after", "Only events with a higher number")
            .reply("events", "array", "Oldest first: `hot_key`, `big_key` or `growing_key`"),
    ]
}

struct Choice {
    tenant: Option<String>,
    node: Option<String>,
    /// Whether the keys are wanted in the second of the route's two orders.
    is_reordered: bool,
    limit: usize,
}

fn number(name: &str, text: Option<String>) -> Result<Option<usize>, Refusal> {
    let invalid = |_| Refusal::invalid(format!("`{name}` is a whole number"));
    text.map(|text| text.parse().map_err(invalid)).transpose()
}

impl Choice {
    fn parse(query: Option<String>, [usual, other]: [&str; 2]) -> Result<Self, Refusal> {
        let [tenant, node, by, limit] = parameters(query, ["tenant", "node", "by", "limit"])?;
        if by.as_ref().is_some_and(|by| by != usual && by != other) {
            return Err(Refusal::invalid(format!("`by` is {usual} or {other}")));
        }
        let (is_reordered, limit) = (by.is_some_and(|by| by == other), number("limit", limit)?);
        Ok(Self { tenant, node, is_reordered, limit: limit.unwrap_or(100) })
    }

    fn takes(&self, own: Option<&TenantId>, tenant: &TenantId, node: &Option<String>) -> bool {
        own.is_none_or(|own| own == tenant)
            && self.tenant.as_ref().is_none_or(|wanted| wanted == tenant.as_str())
            // A tenant is not told its nodes, so it may not try guesses either.
            && (self.node.is_none() || (own.is_none() && self.node == *node))
    }

    fn list<Key>(&self, keys: &[Key], show: impl Fn(&Key) -> Value) -> Answer {
        let keys: Vec<_> = keys.iter().take(self.limit).map(show).collect();
        Ok(Json(json!({ "keys": keys })).into_response())
    }
}

/// An object that starts with a key's name, as `scan` gives it.
fn named(tenant: &TenantId, db: u8, key: &[u8], rest: Value) -> Value {
    let mut object = json!({ "tenant": tenant, "db": db });
    match str::from_utf8(key) {
        Ok(text) => object["key"] = text.into(),
        Err(_) => object["key_hex"] = hex::encode(key).into(),
    }
    rest.as_object().into_iter().flatten().for_each(|(name, value)| object[name] = value.clone());
    object
}

async fn hot(State(admin): State<Admin>, caller: Caller, RawQuery(query): RawQuery) -> Answer {
    let choice = Choice::parse(query, ["requests", "bytes"])?;
    let (mut keys, own) = (admin.gateway.hot_keys(), caller.tenant());
    keys.retain(|key| choice.takes(own, &key.tenant, &key.node));
    if choice.is_reordered {
        keys.sort_by(|a, b| b.bytes_per_second.total_cmp(&a.bytes_per_second));
    }
    choice.list(&keys, |key: &HotKey| {
        let figures = json!({
            "pool": key.pool, "node": key.node.as_ref().filter(|_| own.is_none()),
            "requests_per_second": key.requests_per_second.round(),
            "writes_per_second": key.writes_per_second.round(),
            "bytes_per_second": key.bytes_per_second.round(),
            "share": (key.share * 1000.0).round() / 1000.0,
        });
        named(&key.tenant, key.db, &key.key, figures)
    })
}

async fn big(State(admin): State<Admin>, caller: Caller, RawQuery(query): RawQuery) -> Answer {
    let choice = Choice::parse(query, ["bytes", "growth"])?;
    let (mut keys, own) = (admin.gateway.big_keys(), caller.tenant());
    keys.retain(|key| choice.takes(own, &key.tenant, &key.node));
    if choice.is_reordered {
        keys.sort_by(|a, b| b.growth_bytes_per_second.total_cmp(&a.growth_bytes_per_second));
    }
    choice.list(&keys, |key: &BigKey| {
        let figures = json!({
            "pool": key.pool, "node": key.node.as_ref().filter(|_| own.is_none()),
            "type": key.kind, "bytes": key.bytes, "elements": key.elements,
            "growth_bytes_per_second": key.growth_bytes_per_second.round(),
            "measured_at": humantime::format_rfc3339_seconds(key.measured_at).to_string(),
        });
        named(&key.tenant, key.db, &key.key, figures)
    })
}

async fn events(State(admin): State<Admin>, caller: Caller, RawQuery(query): RawQuery) -> Answer {
    let [tenant, after] = parameters(query, ["tenant", "after"])?;
    let after = number("after", after)?.unwrap_or(0) as u64;
    let choice = Choice { tenant, node: None, is_reordered: false, limit: usize::MAX };
    let (mut events, own) = (admin.gateway.key_events(), caller.tenant());
    events.retain(|it| choice.takes(own, &it.tenant, &None) && it.number > after);
    let events = events.iter().map(|event| {
        let at = humantime::format_rfc3339_seconds(event.at).to_string();
        let rest = json!({
            "number": event.number, "at": at, "event": event.kind.as_str(), "figure": event.figure,
        });
        named(&event.tenant, event.db, &event.key, rest)
    });
    Ok(Json(json!({ "events": Vec::from_iter(events) })).into_response())
}
