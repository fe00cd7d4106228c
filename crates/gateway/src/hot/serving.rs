//! A read of a hot key, before the fast path sees it: from the cache, or with an identical read.

use std::rc::Rc;

use cotenant_commands::{Command, Flags};
use cotenant_resp::{Lookups, ReplyScanner, Request, RequestParser};

use super::keys::{Key, Read};
use crate::client::{ClientId, Wait};
use crate::request::{Tally, Watch};
use crate::tenant::LocalTenant;
use crate::worker::Worker;

/// Of cached replies, for one client before its limits are looked at again.
const BURST_BYTES: usize = 256 << 10;

/// A client's next request, a hot read, and the identical ones right behind it.
#[derive(Clone, Copy)]
pub(super) struct Asked<'a> {
    pub client: ClientId,
    pub tenant: &'a Rc<LocalTenant>,
    pub command: &'a Command,
    pub request: Request<'a>,
    pub key: &'a Key,
    pub read: &'a Read,
    pub count: u32,
}

/// One reply, for any number of requests.
pub(super) struct Reply {
    pub bytes: Vec<u8>,
    hits: u32,
    misses: u32,
}

impl Reply {
    pub fn new(command: &Command, bytes: Vec<u8>) -> Self {
        let scanned = match command.flags.has(Flags::LOOKUP) {
            true => {
                ReplyScanner::default().scan_lookups(&bytes, 1, Lookups::ALL).unwrap_or_default()
            }
            false => Default::default(),
        };
        Self { bytes, hits: scanned.hits, misses: scanned.misses }
    }

    /// For requests that got it without a request of their own to the server.
    pub fn meter(&self, tenant: &LocalTenant, requests: u32) {
        tenant.counts.hits.add(u64::from(self.hits) * u64::from(requests));
        tenant.counts.misses.add(u64::from(self.misses) * u64::from(requests));
        tenant.fair.take(0, self.bytes.len() as i64 * i64::from(requests));
    }
}

impl Worker {
    /// The bytes of input that have been served. With 0, the first request is to go alone, so that
    /// others can join it. `None` if it is no hot read.
    #[inline]
    pub fn serve_hot_reads(
        &mut self,
        id: ClientId,
        parser: &mut RequestParser,
        input: &[u8],
    ) -> Option<Result<usize, Wait>> {
        let tenant = self.clients[id].session.tenant.as_ref();
        let tenant = tenant.filter(|tenant| tenant.hot.keys.is_any())?.clone();
        self.serve_if_hot(id, &tenant, parser, input)
    }

    /// Whether nothing but the reply matters to the client's reads.
    pub(super) fn reads_plainly(&self, id: ClientId, tenant: &LocalTenant) -> bool {
        let client = &self.clients[id];
        client.session.is_plain() && client.session.watch == Watch::None && tenant.gates.are_open()
    }

    #[inline(never)]
    fn serve_if_hot(
        &mut self,
        id: ClientId,
        tenant: &Rc<LocalTenant>,
        parser: &mut RequestParser,
        input: &[u8],
    ) -> Option<Result<usize, Wait>> {
        if !self.reads_plainly(id, tenant) || self.clients[id].verdict.is_some() {
            return None;
        }
        let parsed = parser.parse(input, self.allowance(tenant).limits).ok()?;
        let (request, length) = parsed.filter(|(request, _)| !request.is_empty())?;
        let command = *self.nodes[tenant.node()].table.resolve(request).ok()?;
        let (key, read) = tenant.hot_read(&self.clients[id].session, &command, request)?;
        tenant.policy.borrow().rules.check(&command, request).ok()?;

        let [requests, bytes] = self.rate_allowance(id, tenant);
        let allowed = requests.min(bytes.div_ceil((length + read.reply_bytes.get()) as u64));
        let most = allowed.min(Lookups::MOST.into()) as usize;
        let alike = input.chunks_exact(length).take(most).take_while(|it| **it == input[..length]);
        let count = Some(alike.count() as u32).filter(|count| *count > 0)?;
        let (command, key, read) = (&command, &*key, &*read);
        let asked = Asked { client: id, tenant, command, request, key, read, count };
        let served = match self.answer_from_near_cache(asked) {
            Some(served) => served,
            None => match self.join_read(asked)? {
                Ok(joined @ 1..) => joined,
                other => return Some(other.map(|_| 0)),
            },
        };

        let (used, suspect) = (length * served as usize, request.bytes());
        self.clients[id].session.last_command = command.name;
        tenant.fair.take(served, used as i64);
        self.account(id, Tally { requests: served, bytes: used, suspect, may_write: &[] });
        if tenant.hot.countdown.is_due()
            && let Some(sample) = self.take_sample(id, tenant, Some(*command), request)
        {
            sample.add_bytes(read.reply_bytes.get());
        }
        Some(Ok(used))
    }

    /// How many of the requests have been answered.
    fn answer_from_near_cache(&mut self, asked: Asked) -> Option<u32> {
        let reply = self.cached_reply(asked)?;
        let count = asked.count.min((BURST_BYTES / reply.bytes.len()).max(1) as u32);
        let outbox = &mut self.clients[asked.client].outbox;
        self.spares.lend(&mut outbox.ready);
        outbox.reply(|out| (0..count).for_each(|_| out.extend_from_slice(&reply.bytes)));
        reply.meter(asked.tenant, count);
        asked.tenant.counts.cached_reads.add(count.into());
        self.flush_later(asked.client);
        Some(count)
    }
}
