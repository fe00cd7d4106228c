//! What an operator asks for to start a job.

use cotenant_tenancy::{DATABASES, TenantId};
use serde::{Deserialize, Serialize};

use crate::Pace;
use crate::keys::{Oldest, Purge, Rule, Scope};

const LONGEST_NAME: usize = 4096;
const LONGEST_WATCH_MS: u64 = 24 * 3600 * 1000;
const LARGEST_STEP: u64 = 100_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    Split,
    Merge,
    Purge,
    Migration,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Request {
    pub kind: Kind,
    pub tenant: TenantId,
    /// As the tenant writes it.
    pub key: Option<String>,
    /// In place of `key`, for a name that is not UTF-8.
    pub key_hex: Option<String>,
    #[serde(default)]
    pub db: u8,
    pub pace: Option<Pace>,
    #[serde(default)]
    pub dry_run: bool,
    pub watch_ms: Option<u64>,
    #[serde(default)]
    pub pattern: bool,
    pub keep: Option<u64>,
    pub oldest: Option<Oldest>,
    pub before: Option<String>,
    pub members: Option<String>,
    pub step: Option<u64>,
}

impl Request {
    pub fn new(kind: Kind, tenant: TenantId, (db, name): (u8, &[u8])) -> Self {
        let key = str::from_utf8(name).ok().map(String::from);
        Self {
            kind,
            tenant,
            key_hex: key.is_none().then(|| hex::encode(name)),
            key,
            db,
            pace: None,
            dry_run: false,
            watch_ms: None,
            pattern: false,
            keep: None,
            oldest: None,
            before: None,
            members: None,
            step: None,
        }
    }

    /// Returns the key's name, or what is wrong with the request.
    pub fn check(&self) -> Result<Vec<u8>, &'static str> {
        let name = match (&self.key, &self.key_hex) {
            (Some(key), None) => key.as_bytes().to_vec(),
            (None, Some(digits)) => {
                hex::decode(digits).map_err(|_| "key_hex is not hexadecimal")?
            }
            _ => return Err("give either key or key_hex"),
        };
        let scopes =
            [self.pattern, self.keep.is_some(), self.before.is_some(), self.members.is_some()];
        let scopes = scopes.into_iter().filter(|is_given| *is_given).count();
        let texts = [&self.before, &self.members].map(|it| it.as_ref().map_or(0, String::len));
        let problems = [
            (self.kind == Kind::Migration, "a move has a route of its own"),
            (self.db >= DATABASES, "databases go from 0 to 15"),
            (name.len().max(texts[0]).max(texts[1]) > LONGEST_NAME, "a name can have 4096 bytes"),
            (self.kind == Kind::Merge && self.dry_run, "a merge has no dry run"),
            (self.kind != Kind::Split && self.watch_ms.is_some(), "only a split watches"),
            (self.watch_ms > Some(LONGEST_WATCH_MS), "a split can watch for a day"),
            (
                self.kind != Kind::Purge && (scopes > 0 || self.step.is_some()),
                "pattern, keep, before, members and step are for a purge",
            ),
            (scopes > 1, "give only one of pattern, keep, before and members"),
            (self.oldest.is_some() && self.keep.is_none(), "oldest goes with keep"),
            (!(1..=LARGEST_STEP).contains(&self.step.unwrap_or(1)), "step goes from 1 to 100000"),
        ];
        problems.into_iter().find(|(is_so, _)| *is_so).map_or(Ok(name), |(_, why)| Err(why))
    }

    /// `name` is what `check` gives.
    pub fn purge(&self, name: Vec<u8>) -> Purge {
        let rule = (self.keep.map(|kept| Rule::Keep(kept, self.oldest)))
            .or(self.before.as_ref().map(|bound| Rule::Before(bound.trim().into())))
            .or(self.members.as_ref().map(|pattern| Rule::Matching(pattern.as_bytes().into())));
        let whole = if self.pattern { Scope::Pattern } else { Scope::Key };
        Purge {
            database: self.db,
            name,
            scope: rule.map_or(whole, Scope::Members),
            step: self.step.unwrap_or(500),
            is_dry_run: self.dry_run,
        }
    }
}
