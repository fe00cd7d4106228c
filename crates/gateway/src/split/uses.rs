//! What a request has to do with split keys, and which keys have lately been used in a way that a
//! split key refuses.

use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;
use std::time::{Duration, Instant};

use cotenant_commands::{Action, Command, Keys as KeySpec, glob};
use cotenant_jobs::keys::split::Stage;
use cotenant_resp::Request;
use cotenant_split::{Treatment, is_own_cursor, is_turn_in_place, treatment};
use cotenant_tenancy::{DATABASES, Prefix};

use super::{Key, Keys, is_routed};
use crate::tenant::Tenant;

pub(super) enum Use<'a> {
    None,
    Served(&'a Arc<Key>),
    /// DEL or UNLINK with several keys.
    Deletes,
    /// It names the use.
    Refused(String),
}

/// What the client has set up, as far as it rules out a split key.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Setting {
    Plain,
    Transaction,
    Tracking,
}

/// A use that a split key refuses.
#[derive(Clone, Copy)]
struct Misuse {
    command: &'static str,
    manner: &'static str,
}

impl Misuse {
    fn of(command: &Command, keys: usize, setting: Setting) -> Option<Self> {
        let manner = match (treatment(command.name), setting) {
            (Treatment::AsUsual, _) => return None,
            (Treatment::Refused, _) => "",
            (_, Setting::Transaction) => " in a transaction",
            (_, Setting::Tracking) => " with CLIENT TRACKING",
            _ if keys > 1 && !matches!(command.name, "del" | "unlink") => " with several keys",
            _ => return None,
        };
        Some(Self { command: command.name, manner })
    }

    fn text(self) -> String {
        self.command.to_uppercase().replace('|', " ") + self.manner
    }
}

fn count_keys(command: &Command, request: Request) -> usize {
    let mut count = 0;
    command.keys.for_each(request, |_| count += 1);
    if is_turn_in_place(command.name, request) { 1 } else { count }
}

impl Keys {
    /// It notes a misuse of a key that is being watched.
    pub(super) fn use_by(
        &self,
        (tenant, database): (&Tenant, u8),
        setting: Setting,
        command: &Command,
        request: Request,
    ) -> Use<'_> {
        let prefix = tenant.prefix(database);
        let (mut named, count) = (Vec::new(), count_keys(command, request));
        command.keys.for_each(request, |at| named.extend(self.named(prefix, request.arg(at))));
        let mut misuse = Misuse::of(command, count, setting).map(Misuse::text);
        for entry in self.0.iter().filter(|(record, _)| record.stage != Stage::Over) {
            if let Some(way) =
                reaches_unnamed(&entry.1, (tenant, prefix), setting, command, request)
            {
                misuse = Some(way.into());
                named.push(entry);
            }
        }
        let mut outcome = Use::None;
        for entry @ (record, key) in named {
            let is_routed = is_routed(entry);
            if misuse.is_some() && (is_routed || record.stage == Stage::Watching) {
                let mut noted = key.misuse.lock();
                *noted = noted.take().or(misuse.clone());
            }
            outcome = match &misuse {
                Some(misuse) if is_routed => Use::Refused(misuse.clone()),
                None if treatment(command.name) == Treatment::AsUsual => Use::None,
                None if is_routed && count > 1 => Use::Deletes,
                None if is_routed || is_own_cursor(command.name, request) => Use::Served(key),
                _ => outcome,
            };
        }
        outcome
    }
}

/// How a request could reach the key's stub without naming it in its own database.
fn reaches_unnamed(
    key: &Key,
    (tenant, prefix): (&Tenant, &Prefix),
    setting: Setting,
    command: &Command,
    request: Request,
) -> Option<&'static str> {
    let (stored, is_queued) = (key.split.stored_key(), setting == Setting::Transaction);
    let has = |option, from| (from..request.len()).any(|at| request.is(at, option));
    let (is_so, way) = match command.action {
        Action::FlushDb | Action::FlushAll => (is_queued, "A flush in a transaction"),
        Action::Scan => (is_queued && has("type", 2), "SCAN with TYPE in a transaction"),
        Action::Copy if has("db", 3) => {
            let is_target = |at| tenant.prefix(at).store(request.arg(2)).as_deref() == Some(stored);
            ((0..DATABASES).any(is_target), "COPY")
        }
        _ if command.keys == KeySpec::Sort => {
            let name = prefix.show(stored)?;
            let reads_field = |at: usize| {
                let pattern = request.arg(at);
                let arrow = pattern.windows(2).position(|pair| pair == b"->");
                arrow.is_some_and(|at| glob::matches(&pattern[..at], &name))
            };
            ((2..request.len()).any(reads_field), "A pattern of SORT")
        }
        _ => return None,
    };
    is_so.then_some(way)
}

/// One worker's, for all tenants. A use takes the place of any other with a like hash, so a busy
/// worker forgets sooner. What only the fast path has seen is not here: a split watches for that.
pub struct RecentUses {
    hasher: RandomState,
    slots: Box<[Option<(u64, Instant, Misuse)>]>,
}

impl Default for RecentUses {
    fn default() -> Self {
        Self { hasher: RandomState::new(), slots: vec![None; 4096].into() }
    }
}

impl RecentUses {
    const KEPT_FOR: Duration = Duration::from_secs(10 * 60);
    /// Of one request.
    const MOST_KEYS: usize = 8;

    fn place(&self, prefix: &Prefix, name: &[u8]) -> (u64, usize) {
        let hash = self.hasher.hash_one((prefix.stored(), name));
        (hash, hash as usize % self.slots.len())
    }

    pub(super) fn note(
        &mut self,
        (prefix, setting): (&Prefix, Setting),
        command: &Command,
        request: Request,
        now: Instant,
    ) {
        if command.keys == KeySpec::FIRST && setting == Setting::Plain {
            return;
        }
        let count = count_keys(command, request);
        let misuse =
            (1..=Self::MOST_KEYS).contains(&count).then(|| Misuse::of(command, count, setting));
        let Some(misuse) = misuse.flatten() else { return };
        command.keys.for_each(request, |at| {
            let (hash, slot) = self.place(prefix, request.arg(at));
            self.slots[slot] = Some((hash, now, misuse));
        });
    }

    /// `name` is as the tenant writes it.
    pub fn find(&self, prefix: &Prefix, name: &[u8], now: Instant) -> Option<String> {
        let (hash, slot) = self.place(prefix, name);
        let (_, at, misuse) = self.slots[slot].filter(|(found, ..)| *found == hash)?;
        let age = now.saturating_duration_since(at);
        (age < Self::KEPT_FOR).then(|| format!("{}, {} s ago", misuse.text(), age.as_secs()))
    }
}
