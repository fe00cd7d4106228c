//! A client connection.

mod closing;
mod io;
mod memory;
mod outbox;
mod parting;
mod passing;
mod session;

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Instant;

use cotenant_resp::RequestParser;
use cotenant_tls::Peer;

use crate::backend::LinkId;
use crate::buffer::Buffer;
use crate::request::{Blocked, Detours, OwnWrites, Reach, Redirected};
use crate::slicing::Verdict;
use crate::stats::Timings;
use crate::stream::Stream;
pub use closing::Reason;
pub use memory::STRANGER_BYTES;
pub use outbox::{Outbox, Ticket};
pub use passing::Passport;
pub use session::{Replies, Session};

slotmap::new_key_type! { pub struct ClientId; }

/// A client stays in its worker's table after its socket is closed, until its requests in flight
/// and its task have ended. So their ids are always valid.
pub struct Client {
    /// `None` once closed.
    stream: Option<Stream>,
    pub certificate: Option<Arc<Peer>>,
    /// What CLIENT ID reports.
    pub number: u64,
    pub peer: SocketAddr,
    pub connected_at: Instant,
    /// When it connected, or last logged out.
    pub stranger_since: Instant,
    /// When bytes last moved in either direction.
    pub active_at: Instant,
    pub read_at: Instant,

    pub input: Buffer,
    pub parser: RequestParser,
    pub outbox: Outbox,
    pub session: Session,
    pub wait: Wait,
    pub flight: Flight,
    pub timings: Timings,
    /// Set while its next request is one that has been counted before.
    pub is_repeating: bool,
    /// Set while a task answers the client's current request.
    pub in_task: bool,
    /// Set while it waits for a rate, or for its tenant's turn at a server.
    pub is_queued: bool,
    /// What a look at its key has found for its next request, a whole read.
    pub verdict: Option<Verdict>,
    pub blocked: Option<Box<Blocked>>,
    /// How many more times it blocks before a pop is tried on a shared link again.
    pub untried_pops: u8,
    /// Set while it has requests that a cluster has redirected.
    pub detours: Option<Box<Detours>>,
    /// Where its next request, one that may block, has been redirected.
    pub redirected: Option<Box<Redirected>>,
    pub own_writes: OwnWrites,
    /// Its writes that the near cache has yet to hear of.
    pub unsettled: Option<Box<crate::hot::Unsettled>>,
    /// The link that it holds while it blocks or watches.
    pub own_link: Option<LinkId>,

    pub readable: bool,
    /// The peer has closed its side, though what it sent may not all have been read.
    pub hung_up: bool,
    /// Set when no more input will be read: close once what has been read is answered.
    pub ending: Option<Reason>,
    /// Set once a drain has closed its side, while the client has yet to.
    is_lingering: bool,
    is_runnable: bool,
    is_parked: bool,
    is_unflushed: bool,

    /// Bytes held for it elsewhere: by its task, or by a link that collects its reply.
    pub held_elsewhere: usize,
    charged_bytes: usize,
    has_upload_turn: bool,
}

/// Why a client's next request is not running.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Wait {
    /// It has not all arrived.
    Input,
    /// For replies to earlier requests.
    Replies,
    /// For the client to read what it has been sent.
    Output,
    /// For something that `Worker::unpark` follows.
    Parked,
}

/// The requests that a client has on a link, and how many more it may add.
///
/// A reply's size is unknown until it arrives, and a shared link cannot be paused. So each request
/// weighs its own size plus the size expected of its reply, and the total is bounded.
pub struct Flight {
    /// The link of all its requests, or no link's id if they have several.
    pub link: LinkId,
    /// The greatest among its requests.
    pub reach: Reach,
    /// The worker's count when the first of them was sent.
    pub routing_changes: u32,
    /// The worker's count of entries when the last of them was sent.
    pub last_launch: u64,
    /// Entries in links' queues.
    pub runs: u32,
    pub weight: usize,
    pub request_bytes: usize,
    reply_estimate: usize,
    /// Received since a reply last ended.
    unfinished_bytes: usize,
}

impl Flight {
    const MAX_WEIGHT: usize = 2 << 20;
    /// However small its replies have been, a client has at most 128 reads or 1,024 writes in flight.
    const LEAST_READ: usize = Self::MAX_WEIGHT / 128;
    const LEAST_WRITE: usize = Self::MAX_WEIGHT / 1024;

    fn new() -> Self {
        let reply_estimate = Self::MAX_WEIGHT / 32;
        Self {
            link: LinkId::default(),
            reach: Reach::Read,
            routing_changes: 0,
            last_launch: 0,
            runs: 0,
            weight: 0,
            request_bytes: 0,
            reply_estimate,
            unfinished_bytes: 0,
        }
    }

    #[inline(always)]
    pub fn add(&mut self, link: LinkId, reach: Reach, routing_changes: u32) {
        if self.runs == 0 {
            (self.link, self.reach, self.routing_changes) = (link, reach, routing_changes);
        } else if self.link != link {
            self.link = LinkId::default();
        }
        self.reach = self.reach.max(reach);
        self.runs += 1;
    }

    #[inline(always)]
    pub fn remove(&mut self, weight: usize, request_bytes: usize) {
        self.runs -= 1;
        self.weight -= weight;
        self.request_bytes -= request_bytes;
    }

    #[inline(always)]
    pub fn room(&self) -> usize {
        Self::MAX_WEIGHT.saturating_sub(self.weight)
    }

    #[inline(always)]
    pub fn expected_reply(&self, is_write: bool) -> usize {
        self.reply_estimate.max(if is_write { Self::LEAST_WRITE } else { Self::LEAST_READ })
    }

    #[inline]
    pub fn observe(&mut self, reply_bytes: usize, replies: u32) {
        self.unfinished_bytes += reply_bytes;
        if replies == 0 {
            return;
        }
        let (reply_bytes, fading) =
            (std::mem::take(&mut self.unfinished_bytes), self.reply_estimate / 4);
        // Small replies, the usual case, need no division.
        let is_small = reply_bytes <= Self::LEAST_WRITE * replies as usize;
        let average = if is_small { 0 } else { reply_bytes / replies as usize };
        self.reply_estimate = average.max(fading);
    }
}

impl Client {
    fn new(stream: Stream, number: u64, peer: SocketAddr, now: Instant) -> Self {
        Self {
            stream: Some(stream),
            certificate: None,
            number,
            peer,
            connected_at: now,
            stranger_since: now,
            active_at: now,
            read_at: now,
            input: Buffer::default(),
            parser: RequestParser::default(),
            outbox: Outbox::default(),
            session: Session::default(),
            wait: Wait::Input,
            flight: Flight::new(),
            timings: Timings::default(),
            is_repeating: false,
            in_task: false,
            is_queued: false,
            verdict: None,
            blocked: None,
            untried_pops: 0,
            detours: None,
            redirected: None,
            own_writes: OwnWrites::default(),
            unsettled: None,
            own_link: None,
            readable: false,
            hung_up: false,
            ending: None,
            is_lingering: false,
            is_runnable: false,
            is_parked: false,
            is_unflushed: false,
            held_elsewhere: 0,
            charged_bytes: 0,
            has_upload_turn: false,
        }
    }

    #[inline]
    pub fn is_closed(&self) -> bool {
        self.stream.is_none()
    }

    /// For a reply made from so many bytes of the server's. Decompressed, it can be far larger.
    #[inline]
    pub fn write_reply(&mut self, ticket: Ticket, bytes: usize, write: impl FnOnce(&mut Vec<u8>)) {
        let before = self.outbox.len();
        self.outbox.write(ticket, write);
        self.flight.observe(bytes.max(self.outbox.len() - before), 1);
    }

    /// Whether every request that it has started has been answered.
    #[inline]
    pub fn is_idle(&self) -> bool {
        self.flight.runs == 0 && !self.in_task && self.detours.is_none()
    }

    /// Whether it is neither in the middle of a request nor of a transaction.
    pub fn is_at_rest(&self) -> bool {
        self.input.is_empty() && self.session.transaction.is_none()
    }

    pub fn local_address(&self) -> Option<SocketAddr> {
        self.stream.as_ref()?.socket.local_addr().ok()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_large_reply_that_arrives_in_small_pieces_counts_as_large() {
        let mut flight = Flight::new();
        (0..99).for_each(|_| flight.observe(1000, 0));
        flight.observe(1000, 1);
        assert_eq!(flight.expected_reply(false), 100_000);
    }
}
