//! A tenant's policy, in the form that lua/policy.lua reads.
//!
//! It is one word of the context: `<seed>;<max_value>;<max_elements>;<list>;<TTL rules>;
//! <max_collection>;<1 if values may be compressed>`. The list is `+,a,b,` for the only commands
//! that are allowed, or `-,a,b,` for those that are not. A rule is
//! `<pattern in hex, or *>:<default ms>:<max ms>:<jitter>/`. A limit of 0 is none.

use cotenant_commands::policy::{Breach, Rules, Targets, TtlEffect, element_width, holds_values};
use cotenant_commands::{Command, Table};
use cotenant_tenancy::config::{Policy, TtlRule};

use crate::specs::{Handling, is_plain_name};

/// All of the word but its seed. Empty if the policy means nothing to scripts.
#[derive(Default)]
pub struct ScriptPolicy(String);

impl ScriptPolicy {
    pub fn new(rules: &Rules, table: &Table) -> Self {
        let callable = (table.commands().iter())
            .filter(|c| Handling::of(c) != Handling::Refused && is_plain_name(c.name));
        let (denied, allowed): (Vec<&Command>, Vec<_>) = callable.partition(|c| rules.denies(c));
        let Policy { max_value, max_elements, ttl, .. } = &rules.policy;
        // Redis 6.2 cannot tell when a key expires.
        let ttl = if table.get("pexpiretime").is_some() { &ttl[..] } else { &[] };
        let collection = rules.policy.max_collection.unwrap_or(0);
        let compresses = usize::from(!rules.policy.compression.stored_patterns.is_empty());
        let has_limits = max_value.is_some() || max_elements.is_some() || collection > 0;
        if denied.is_empty() && !has_limits && ttl.is_empty() && compresses == 0 {
            return Self::default();
        }
        let (sign, listed) =
            if allowed.len() < denied.len() { ("+,", allowed) } else { ("-,", denied) };
        let list = listed.iter().fold(sign.to_owned(), |list, command| list + command.name + ",");
        let (value, elements) = (max_value.map_or(0, |size| size.0), max_elements.unwrap_or(0));
        let ttl: String = ttl.iter().map(rule).collect();
        Self(format!("{value};{elements};{list};{ttl};{collection};{compresses}"))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The seed decides the jitter of one call.
    pub fn word(&self, seed: impl FnOnce() -> u32) -> String {
        if self.0.is_empty() { String::new() } else { format!("{};{}", seed(), self.0) }
    }

    /// What a script's error reply says of the policy. The limit is not read from it.
    pub fn breach_in(&self, reply: &[u8]) -> Option<Breach> {
        let errors: [(&[u8], _); 4] = [
            (b"-ERR tenant quota exceeded: max_collection", Breach::Collection(0)),
            (b"-NOPERM This tenant has no permissions", Breach::Denied),
            (b"-ERR tenant quota exceeded: max_value", Breach::Value(0)),
            (b"-ERR tenant quota exceeded: max_elements", Breach::Elements(0)),
        ];
        let found = errors.into_iter().find(|(start, _)| reply.starts_with(start));
        found.map(|(_, breach)| breach).filter(|_| !self.0.is_empty())
    }
}

fn rule(rule: &TtlRule) -> String {
    let pattern =
        rule.pattern.as_ref().filter(|pattern| *pattern != "*").map_or("*".into(), hex::encode);
    let [default, max] = [rule.default, rule.max].map(|ttl| ttl.map_or(0, |ttl| ttl.as_millis()));
    format!("{pattern}:{default}:{max}:{}/", rule.jitter)
}

/// The arguments in an element, whether it holds values, and what it does to which keys' TTLs.
pub(crate) fn traits(command: &Command) -> String {
    let effect = TtlEffect::of(command).map_or(String::new(), |effect| {
        let kind = match effect {
            TtlEffect::Creates(_) => 's',
            TtlEffect::Carries(_) => 'm',
            TtlEffect::Changes => 'x',
        };
        let targets = match effect.targets() {
            Targets::First => 'f',
            Targets::Rest => 'r',
            Targets::All => 'a',
        };
        String::from_iter([kind, targets])
    });
    format!("{}{}{effect}", element_width(command).unwrap_or(0), u8::from(holds_values(command)))
}
