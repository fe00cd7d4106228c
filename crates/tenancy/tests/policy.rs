//! The settings of policy, TTL rules and prices.

use std::path::Path;
use std::time::Duration;

use cotenant_tenancy::config::{Config, Price};

fn parse(tier: &str, tenant: &str) -> Result<Config, String> {
    let text = format!("[tiers.free]\n{tier}\n[tenants.acme]\ntier = 'free'\n{tenant}\n");
    Config::parse(Path::new("c.toml"), &text).map_err(|error| error.to_string())
}

#[test]
fn a_ttl_rule_falls_back_to_its_tenant_and_then_to_the_tier() {
    let rules = "default_ttl = '1H'\nttl_rules = [\n\
        { pattern = 'short:*', max_ttl = '1m', ttl_jitter = '2.5 %' },\n\
        { pattern = 'kept:*', default_ttl = 'none', max_ttl = 'None' }]";
    let config = parse("max_ttl = '1d'\nttl_jitter = '10%'", rules).unwrap();
    let seconds = |span: Option<Duration>| span.map(|span| span.as_secs());
    let rules: Vec<_> = (config.tenants["acme"].policy.ttl.iter())
        .map(|rule| {
            (rule.pattern.as_deref(), seconds(rule.default), seconds(rule.max), rule.jitter)
        })
        .collect();
    let expected = [
        (Some("short:*"), Some(60), Some(60), 250),
        (Some("kept:*"), None, None, 1000),
        (None, Some(3600), Some(86_400), 1000),
    ];
    assert_eq!(rules, expected);
    let lifted = parse("max_ttl = '1d'", "max_ttl = 'none'").unwrap();
    assert!(lifted.tenants["acme"].policy.ttl.is_empty());
}

#[test]
fn prices_are_exact_and_inherited_one_by_one() {
    let own = "prices = { gib_hour = 0.1 }\n[prices]\ngib_in = 3\ngib_out = '.5'";
    let config = parse("prices = { gib_hour = 9, gib_out = '0.000000001' }", own).unwrap();
    let prices = config.billing.prices(&"acme".parse().unwrap(), Some("free"));
    assert_eq!(
        [prices.gib_hour, prices.million_requests, prices.gib_in, prices.gib_out],
        [Some(Price(100_000_000)), None, Some(Price(3_000_000_000)), Some(Price(1))]
    );
}

#[test]
fn unclear_settings_are_refused_at_their_line() {
    for (setting, complaint) in [
        ("max_ttl = '1m'\ndefault_ttl = '1h'", "6:15: `default_ttl` is longer"),
        ("max_ttl = '0s'", "5:11: this TTL is at least 1s"),
        ("default_ttl = '60'", "5:15: not a duration"),
        ("ttl_jitter = '0.1'", "5:14: expected a percentage"),
        ("ttl_rules = [{ pattern = 'a', max = '1h' }]", "unknown setting `max`"),
        ("max_value = 0", "5:13: `max_value` cannot be zero"),
        ("prices = { gib_in = '0,5' }", "expected a price"),
        ("prices = { gib_in = -1 }", "expected a price"),
        ("prices = { gib_in = nan }", "expected a price"),
        ("prices = { gib_in = 0.0000000001 }", "expected a price"),
        ("[usage]\nretention = '3M'", "6:13: `retention` is from"),
    ] {
        let error = parse("", setting).map(|_| ()).unwrap_err();
        assert!(error.contains(complaint), "{setting}: {error}");
    }
}
