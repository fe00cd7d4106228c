//! TTL rules: a default, a maximum and jitter.
//!
//! Where a command takes a TTL, that argument is changed or added, and keeps its unit. Otherwise
//! the command is followed by a conditional PEXPIRE. What a server would refuse is left as it is.

use std::time::Duration;

use cotenant_resp::{Request, RequestBuf, parse_int};
use cotenant_tenancy::config::TtlRule;

use crate::keys::is_keyword;
use crate::{Action, Command, Flags, Keys, glob};

/// What a command can do to the TTL of its keys.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TtlEffect {
    /// May create them, with a TTL or without.
    Creates(Targets),
    /// Gives them that of another key.
    Carries(Targets),
    /// Sets or removes that of a key which exists.
    Changes,
}

/// Which of a command's keys.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Targets {
    First,
    Rest,
    All,
}

impl TtlEffect {
    pub fn of(command: &Command) -> Option<Self> {
        Some(match command.name {
            "expire" | "pexpire" | "expireat" | "pexpireat" | "getex" | "persist" => Self::Changes,
            "rename" | "renamenx" | "copy" => Self::Carries(Targets::Rest),
            "move" => Self::Carries(Targets::All),
            "mset" | "msetnx" | "msetex" | "json.mset" => Self::Creates(Targets::All),
            "lmove" | "blmove" | "rpoplpush" | "brpoplpush" | "smove" | "sort" | "georadius"
            | "georadiusbymember" => Self::Creates(Targets::Rest),
            _ if command.keys == Keys::None || matches!(command.action, Action::Script(_)) => {
                return None;
            }
            _ if command.flags.has(Flags::DENYOOM) => Self::Creates(Targets::First),
            _ => return None,
        })
    }

    pub fn targets(self) -> Targets {
        match self {
            Self::Creates(targets) | Self::Carries(targets) => targets,
            Self::Changes => Targets::First,
        }
    }
}

pub struct TtlPlan {
    /// To send in the request's place.
    pub request: Option<RequestBuf>,
    /// To send in one transaction with it.
    pub follow_ups: Vec<FollowUp>,
}

pub struct FollowUp {
    /// A PEXPIRE, with the key as the tenant names it.
    pub request: RequestBuf,
    /// The argument that names the key's database, if it is not the selected one.
    pub database_at: Option<usize>,
}

/// An argument that holds a TTL.
#[derive(Clone, Copy)]
struct Given {
    at: usize,
    unit_ms: i64,
    is_absolute: bool,
}

/// What a request says about TTLs.
#[derive(Default)]
struct Asked {
    given: Vec<Given>,
    keeps: bool,
    persists: bool,
}

impl Asked {
    fn of(command: &Command, request: Request) -> Self {
        let one = |unit_ms, is_absolute| Self {
            given: vec![Given { at: 2, unit_ms, is_absolute }],
            ..Self::default()
        };
        match command.name {
            "setex" | "expire" => one(1000, false),
            "psetex" | "pexpire" => one(1, false),
            "expireat" => one(1000, true),
            "pexpireat" => one(1, true),
            "restore" if request.arg(2) == b"0" => Self::default(),
            "restore" => one(1, (4..request.len()).any(|at| is_keyword(request, at, "absttl"))),
            "persist" => Self { persists: true, ..Self::default() },
            "getex" | "increx" => Self::of_options(request, 2),
            "set" => Self::of_options(request, 3),
            "msetex" => {
                let pairs = parse_int(request.arg(1)).unwrap_or(0).clamp(0, request.len() as i64);
                Self::of_options(request, 2 + 2 * pairs as usize)
            }
            _ => Self::default(),
        }
    }

    fn of_options(request: Request, mut at: usize) -> Self {
        const FORMS: [(&str, i64, bool); 4] =
            [("ex", 1000, false), ("px", 1, false), ("exat", 1000, true), ("pxat", 1, true)];
        let mut asked = Self::default();
        while at < request.len() {
            let is = |keyword| is_keyword(request, at, keyword);
            asked.keeps |= is("keepttl");
            asked.persists |= is("persist");
            if let Some((_, unit_ms, is_absolute)) = FORMS.into_iter().find(|form| is(form.0)) {
                asked.given.push(Given { at: at + 1, unit_ms, is_absolute });
            }
            // What these compare with can be any text.
            at += if ["ifeq", "ifne", "ifdeq", "ifdne"].into_iter().any(is) { 2 } else { 1 };
        }
        asked
    }
}

fn millis(span: Duration) -> i64 {
    span.as_millis() as i64
}

/// Jitter never shortens a TTL that was asked for and is allowed: it may be a lock's.
fn jittered(rule: &TtlRule, ttl_ms: i64, was_asked: bool, chance: f64) -> i64 {
    let max = rule.max.map_or(i64::MAX / 2, millis);
    let base = ttl_ms.min(max);
    let spread = (base as f64 * f64::from(rule.jitter) / 10_000.0) as i64;
    let longest = base.saturating_add(spread).min(max);
    let shortest = if was_asked && ttl_ms <= max { base } else { (longest - spread).max(base / 2) };
    shortest + ((longest - shortest) as f64 * chance) as i64
}

pub(super) fn rule_of<'a>(rules: &'a [TtlRule], key: &[u8]) -> Option<&'a TtlRule> {
    let matches = |pattern: &String| pattern == "*" || glob::matches(pattern.as_bytes(), key);
    rules.iter().find(|rule| rule.pattern.as_ref().is_none_or(matches))
}

pub(super) fn default_ms(rule: &TtlRule, chance: impl FnOnce() -> f64) -> Option<i64> {
    Some(jittered(rule, millis(rule.default?), false, chance()))
}

fn adjusted(rule: &TtlRule, given: Given, text: &[u8], now_ms: i64, chance: f64) -> Option<i64> {
    /// A server refuses a time that overflows, by a clock that may be behind ours.
    const SKEW_MS: i64 = 365 * 86_400_000;
    let (number, origin) = (parse_int(text)?, if given.is_absolute { now_ms } else { 0 });
    let ttl_ms = number.checked_mul(given.unit_ms)?.checked_sub(origin).filter(|ttl| *ttl > 0)?;
    ttl_ms.checked_add(now_ms - SKEW_MS)?;
    if rule.max.is_none() && ttl_ms > i64::MAX / 2 {
        return None;
    }
    Some(((origin + jittered(rule, ttl_ms, true, chance)) / given.unit_ms).max(1))
}

fn targets(effect: TtlEffect, command: &Command, request: Request) -> Vec<usize> {
    let mut keys = Vec::new();
    command.keys.for_each(request, |at| keys.push(at));
    match effect.targets() {
        // The others are patterns.
        _ if command.keys == Keys::Sort => {
            keys.retain(|at| *at > 2 && is_keyword(request, at - 1, "store"));
        }
        Targets::First => keys.truncate(1),
        Targets::Rest => drop(keys.drain(..keys.len().min(1))),
        Targets::All => {}
    }
    keys
}

pub(super) fn plan(
    rules: &[TtlRule],
    command: &Command,
    request: Request,
    now_ms: i64,
    chance: &mut dyn FnMut() -> f64,
) -> Option<TtlPlan> {
    let (effect, asked) = (TtlEffect::of(command)?, Asked::of(command, request));
    let keys = targets(effect, command, request).into_iter();
    let keys = Vec::from_iter(keys.map(|key| (key, rule_of(rules, request.arg(key)))));
    let common = keys.first()?.1.filter(|rule| keys.iter().all(|key| key.1 == Some(*rule)));

    let mut plan = TtlPlan { request: None, follow_ups: Vec::new() };
    if let Some(rule) = common {
        let mut numbers = Vec::new();
        for given in &asked.given {
            let number = (request.get(given.at))
                .and_then(|text| adjusted(rule, *given, text, now_ms, chance()));
            numbers.extend(number.map(|number| (given.at, number.to_string())));
        }
        let mut args: Vec<&[u8]> = request.args_from(0).collect();
        numbers.iter().for_each(|(at, number)| args[*at] = number.as_bytes());
        if command.name == "set" && asked.given.is_empty() && !asked.keeps {
            let default = default_ms(rule, chance)?.to_string();
            args.splice(3..3, [b"PX", default.as_bytes()]);
            return Some(TtlPlan { request: Some(RequestBuf::new(&args)), ..plan });
        }
        plan.request = (!numbers.is_empty()).then(|| RequestBuf::new(&args));
    }

    let database_at = match command.name {
        "move" => Some(2),
        "copy" => (4..request.len()).rfind(|at| request.is(at - 1, "db")),
        _ => None,
    };
    let (fills, caps) = match effect {
        _ if asked.persists => (false, false),
        TtlEffect::Changes => (false, false),
        // Only a key that they make may get one, so the gateway sends other commands for them.
        _ if matches!(command.name, "setnx" | "msetnx") => (false, false),
        TtlEffect::Carries(_) => (true, true),
        // One TTL for keys under several rules.
        _ if !asked.given.is_empty() => (false, common.is_none()),
        _ => (true, false),
    };
    for (key, rule) in keys {
        let Some(rule) = rule else { continue };
        let mut follow = |ttl_ms: i64, condition: &str| {
            let ttl_ms = ttl_ms.to_string();
            let args = [b"PEXPIRE", request.arg(key), ttl_ms.as_bytes(), condition.as_bytes()];
            plan.follow_ups.push(FollowUp { request: RequestBuf::new(&args), database_at });
        };
        if let Some(ttl) = if asked.persists { rule.max } else { rule.default.filter(|_| fills) } {
            follow(jittered(rule, millis(ttl), false, chance()), "NX");
        }
        if let Some(max) = rule.max.filter(|_| caps) {
            follow(millis(max), "LT");
        }
    }
    (plan.request.is_some() || !plan.follow_ups.is_empty()).then_some(plan)
}
