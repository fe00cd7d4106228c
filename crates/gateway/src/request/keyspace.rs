//! Commands about a whole database, confined to one tenant's keys.
//!
//! Alone, each runs as a walk in slices. Inside a transaction it has to run whole.

use std::collections::BTreeMap;

use cotenant_commands::glob::Scoped;
use cotenant_commands::{Action, Command};
use cotenant_resp::{Encode, Frame, Frames, Request, parse_int};
use rand::seq::IteratorRandom;

use super::{Answer, NOT_AN_INTEGER, SYNTAX_ERROR, Scope, Stop, Translation, encoded};
use crate::client::ClientId;

use crate::request::walk::{Filter, SLICE, Scan, Step, Walk};
use crate::worker::Worker;
use crate::worker::task::with;

const UNLINK_MATCHING: &str = "#!lua flags=allow-oom
for _, key in ipairs(redis.call('KEYS', ARGV[1])) do redis.call('UNLINK', key) end
return redis.status_reply('OK')";

struct ScanOptions {
    cursor: u64,
    pattern: Scoped,
    count: u64,
    filter: Filter,
}

impl ScanOptions {
    fn parse(request: Request, scope: &Scope) -> Result<Self, Stop> {
        let cursor =
            str::from_utf8(request.arg(1)).ok().and_then(|cursor| cursor.parse::<u64>().ok());
        let cursor = cursor.ok_or_else(|| Stop::error("ERR invalid cursor"))?;
        let (mut pattern, mut count, mut key_type) = (&b"*"[..], 10, None);
        for at in (2..request.len()).step_by(2) {
            match request.get(at + 1) {
                Some(value) if request.is(at, "match") => pattern = value,
                Some(value) if request.is(at, "type") => key_type = Some(value.to_vec()),
                Some(value) if request.is(at, "count") => match parse_int(value) {
                    Some(number @ 1..) => count = number as u64,
                    Some(_) => return Err(Stop::error(SYNTAX_ERROR)),
                    None => return Err(Stop::error(NOT_AN_INTEGER)),
                },
                _ => return Err(Stop::error(SYNTAX_ERROR)),
            }
        }
        let pattern = Scoped::new(pattern, scope.prefix());
        Ok(Self {
            cursor,
            count,
            filter: Filter { pattern: pattern.stored.clone(), key_type },
            pattern,
        })
    }
}

/// Key names on their way to a client.
#[derive(Default)]
struct Listing {
    encoded: Vec<u8>,
    count: usize,
}

impl Listing {
    fn add<T: AsRef<[u8]>>(
        &mut self,
        scope: &Scope,
        pattern: &Scoped,
        stored: impl IntoIterator<Item = T>,
    ) {
        for name in stored.into_iter().filter_map(|key| pattern.show(scope.prefix(), key.as_ref()))
        {
            self.encoded.bulk(name);
            self.count += 1;
        }
    }

    fn write(&self, out: &mut Vec<u8>) {
        out.array(self.count);
        out.raw(&self.encoded);
    }

    fn write_page(&self, cursor: Option<&[u8]>, out: &mut Vec<u8>) {
        out.array(2);
        out.bulk(cursor.unwrap_or(b"0"));
        self.write(out);
    }
}

impl Worker {
    pub(super) fn read_keyspace(
        &mut self,
        id: ClientId,
        command: Command,
        request: Request,
    ) -> Result<Answer, Stop> {
        self.require_idle(id)?;
        let scope = self.scope(id)?;
        match command.action {
            Action::Scan => Answer::later(scan(id, ScanOptions::parse(request, &scope)?, scope)),
            Action::KeysMatching => {
                Answer::later(keys(id, Scoped::new(request.arg(1), scope.prefix()), scope))
            }
            Action::RandomKey => Answer::later(random_key(id, scope)),
            _ => Answer::later(count_keys(id, scope)),
        }
    }

    pub(super) fn flush_keyspace(
        &mut self,
        id: ClientId,
        command: Command,
        request: Request,
    ) -> Result<Answer, Stop> {
        self.require_idle(id)?;
        let scope = self.scope(id)?;
        scope.flush_pattern(command, request)?;
        let hold = self.hold(&scope.tenant.shared)?;
        let database = (command.action == Action::FlushDb).then_some(scope.database);
        Answer::later(async move {
            super::flush::flush(hold, scope.tenant, database).await?;
            encoded(Encode::ok)
        })
    }
}

/// Charges a task's memory to its client, and stops the task if the client has gone.
pub async fn keep_going(id: ClientId, held_bytes: usize) -> Result<(), Stop> {
    let is_wanted = with(move |worker| {
        worker.clients[id].held_elsewhere = held_bytes;
        worker.charge(id);
        !worker.clients[id].is_closed()
    });
    if is_wanted.await { Ok(()) } else { Err(Stop::error("ERR the client has gone")) }
}

/// Neighbours' keys use up a server's COUNT, so this goes on until it has about as many as were
/// asked for. A default call gives up after ten slices, and returns its cursor.
async fn scan(id: ClientId, options: ScanOptions, scope: Scope) -> Result<Vec<u8>, Stop> {
    let ScanOptions { cursor, pattern, count, filter } = options;
    let mut walk = Scan::new(&scope.tenant, filter, cursor);
    let mut budget = count.saturating_mul(SLICE).clamp(10 * SLICE, count.max(100 * SLICE));
    let (mut listing, mut slice) = (Listing::default(), count.min(SLICE));
    while (listing.count as u64) < count.div_ceil(2).max(count.min(10))
        && budget > 0
        && let Some(found) = walk.step(slice).await?
    {
        listing.add(&scope, &pattern, found);
        keep_going(id, listing.encoded.len()).await?;
        budget = budget.saturating_sub(slice);
        slice = (slice * 4).min(SLICE);
    }
    encoded(|out| listing.write_page(Some(walk.cursor.unwrap_or(0).to_string().as_bytes()), out))
}

async fn keys(id: ClientId, pattern: Scoped, scope: Scope) -> Result<Vec<u8>, Stop> {
    let (mut walk, mut listing) =
        (Walk::new(&scope.tenant, pattern.stored.clone()), Listing::default());
    while let Some(step) = walk.next().await? {
        match step {
            Step::Found(keys) => listing.add(&scope, &pattern, keys),
            Step::Retracted(slots) => {
                let stored = |name: Frame| scope.prefix().store(name.string()?);
                let names = std::mem::take(&mut listing).encoded;
                let keys = Frames::new(&names).filter_map(stored);
                listing.add(
                    &scope,
                    &pattern,
                    keys.filter(|key| !slots.contains(walk.slot_of(key))),
                );
            }
        }
        keep_going(id, listing.encoded.len()).await?;
    }
    encoded(|out| listing.write(out))
}

async fn count_keys(id: ClientId, scope: Scope) -> Result<Vec<u8>, Stop> {
    let mut walk = Walk::new(&scope.tenant, scope.every_key().stored);
    let mut by_slot = BTreeMap::<u16, i64>::new();
    while let Some(step) = walk.next().await? {
        match step {
            Step::Found(keys) => {
                keys.iter().for_each(|key| *by_slot.entry(walk.slot_of(key)).or_default() += 1)
            }
            Step::Retracted(slots) => by_slot.retain(|slot, _| !slots.contains(*slot)),
        }
        keep_going(id, 0).await?;
    }
    encoded(|out| out.int(by_slot.values().sum()))
}

async fn random_key(id: ClientId, scope: Scope) -> Result<Vec<u8>, Stop> {
    let mut walk = Walk::new(&scope.tenant, scope.every_key().stored).at_random();
    while let Some(step) = walk.next().await? {
        match step {
            Step::Found(keys) if !keys.is_empty() => {
                return encoded(|out| scope.write_random(keys.iter().map(Vec::as_slice), out));
            }
            _ => keep_going(id, 0).await?,
        }
    }
    encoded(|out| out.null(scope.protocol))
}

impl Scope {
    fn every_key(&self) -> Scoped {
        Scoped { stored: [self.prefix().stored(), b"*"].concat(), residual: None }
    }

    fn write_random<'a>(&self, stored: impl Iterator<Item = &'a [u8]>, out: &mut Vec<u8>) {
        let name = stored.choose(&mut rand::rng()).and_then(|key| self.prefix().show(key));
        out.bulk_or_null(self.protocol, name.as_deref());
    }

    fn flush_pattern(&self, command: Command, request: Request) -> Result<Vec<u8>, Stop> {
        let has_mode = request.is(1, "sync") || request.is(1, "async");
        if request.len() > 1 + usize::from(has_mode) {
            return Err(Stop::error(SYNTAX_ERROR));
        }
        Ok(match command.action {
            Action::FlushAll => self.tenant.namespace.all_keys_pattern(),
            _ => self.every_key().stored,
        })
    }

    /// The one-command forms, for transactions.
    pub(super) fn whole_keyspace(
        &self,
        command: Command,
        request: Request,
        out: &mut Vec<u8>,
    ) -> Result<Translation, Stop> {
        fn strings(array: Frame<'_>) -> impl Iterator<Item = &[u8]> {
            array.items().filter_map(Frame::string)
        }
        let (scope, mut listing) = (self.clone(), Listing::default());
        match command.action {
            Action::FlushDb | Action::FlushAll => {
                out.bulks(&[
                    &b"EVAL"[..],
                    UNLINK_MATCHING.as_bytes(),
                    b"0",
                    &self.flush_pattern(command, request)?[..],
                ]);
                Ok(Translation::Plain)
            }
            Action::Scan => {
                let ScanOptions { cursor, pattern, count, filter } =
                    ScanOptions::parse(request, self)?;
                out.raw(&filter.command(cursor, count.max(SLICE)).bytes);
                Ok(Translation::shaped(move |page, out| {
                    listing.add(&scope, &pattern, page.item(1).into_iter().flat_map(strings));
                    listing.write_page(page.item(0).and_then(Frame::string), out);
                }))
            }
            Action::KeysMatching => {
                let pattern = Scoped::new(request.arg(1), self.prefix());
                out.bulks(&[b"KEYS", &pattern.stored[..]]);
                Ok(Translation::shaped(move |keys, out| {
                    listing.add(&scope, &pattern, strings(keys));
                    listing.write(out);
                }))
            }
            Action::DbSize | Action::RandomKey => {
                out.bulks(&[b"KEYS", &self.every_key().stored[..]]);
                Ok(Translation::shaped(move |keys, out| match command.action {
                    Action::DbSize => out.int(keys.items().count() as i64),
                    _ => scope.write_random(strings(keys), out),
                }))
            }
            _ => Err(super::refuse(&self.tenant, command, cotenant_commands::Refusal::Unreviewed)),
        }
    }
}
