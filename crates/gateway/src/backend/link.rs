//! One pipelined connection to a server: opening it, sending on it, and losing it.

use std::collections::VecDeque;
use std::mem;
use std::sync::Arc;
use std::time::Instant;

use cotenant_pools::cause_of;
use cotenant_resp::{Commands, Frames, Protocol, ReplyScanner};
use mio::Interest;
use mio::event::Event;
use mio::net::TcpStream;

use super::NodeId;
use crate::buffer::Buffer;
use crate::client::{ClientId, Ticket};
use crate::fairness::Charge;
use crate::state::Opening;
use crate::stream::Stream;
use crate::worker::task::defer;
use crate::worker::{Worker, link_token};

slotmap::new_key_type! { pub struct LinkId; }

/// Unsent bytes above which a link takes no more requests.
const CONGESTED_BYTES: usize = 8 << 20;

pub struct Link {
    pub(super) stream: Stream,
    pub node: NodeId,
    pub protocol: Protocol,
    /// The server's: 0, except on an exclusive pool.
    pub database: u8,
    pub role: Role,
    /// The server's id for this connection, once it has answered HELLO.
    pub server_id: Option<i64>,
    /// Cleared when something aimed at this link, such as CLIENT UNBLOCK, may still be on its way.
    pub is_reusable: bool,

    /// Whether the server may send frames that answer no request.
    pub has_pushes: bool,
    pub(super) is_in_push: bool,
    /// The start of a push that the last read cut short.
    pub(super) push: Vec<u8>,

    pub out: Buffer,
    /// Until HELLO is answered, only its own bytes are sent: how many of them are left.
    greeting_left: Option<usize>,
    pub pending: VecDeque<Pending>,
    /// The requests of the entries that follow redirects, until they are answered.
    pub retained: Buffer,
    pub(super) scanner: ReplyScanner,
    /// The start of a length line that the last read cut short.
    pub(super) carried: Vec<u8>,
    /// The replies so far to the first pending entry, if its handler needs them whole.
    pub(super) collected: Vec<u8>,
    /// When it last received anything, or began to wait.
    pub(super) heard_at: Instant,
    pub(super) is_connected: bool,
    pub(super) is_readable: bool,
    pub(super) hung_up: bool,
    is_unflushed: bool,
    /// While this stands still, nothing that is given to it has left.
    pub flushes: u64,
    /// Of the scripts that it was last given.
    pub closing: Option<crate::scripts::Closing>,
    /// Clones by which the pool, and any one tenant that it serves, count their links.
    _counted: Arc<()>,
    pub(super) charged_to: Option<Arc<()>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Shared,
    /// Held by a client that blocks or watches.
    Own(ClientId),
    /// Waiting to be someone's own.
    Spare,
    /// Carries the subscriptions of one tenant's clients.
    Subscriber,
    /// Reports a tenant's changed keys.
    Feed,
    /// Reports changes to the keys in the near cache.
    CacheFeed,
    /// Used by one task, which retires it.
    Errand,
    /// Closed as soon as its replies are in.
    Retired,
}

/// A run of consecutive replies that one handler takes.
pub struct Pending {
    pub replies: u32,
    pub handler: Handler,
    /// `None` for the gateway's own requests.
    pub client: Option<(ClientId, Ticket)>,
    /// What it added to its client's flight.
    pub weight: usize,
    pub request_bytes: usize,
    /// Its part of the link's `retained`.
    pub retained_bytes: usize,
    pub has_errors: bool,
    pub charge: Option<Charge>,
    pub lookups: cotenant_resp::Lookups,
    pub sample: Option<Box<crate::hot::Sample>>,
}

pub type Shaper = Box<dyn FnOnce(&[u8], &mut Vec<u8>)>;
pub type Callback = Box<dyn FnOnce(&mut Worker, Result<&[u8], Failure>)>;

pub enum Handler {
    /// Copies the replies to the client as they arrive.
    Forward,
    /// What `Forward` becomes when a reply may be a redirect: collects its last so many replies.
    Hold(u32),
    /// Turns the whole replies into the client's one.
    Shape(Shaper),
    Discard,
    /// Anything but these bytes means that replies may be out of step, and fails the link.
    Expect(Vec<u8>),
    /// Runs before the client's ticket, if there is one, is finished.
    Then(Callback),
}

impl Pending {
    pub fn internal(replies: u32, handler: Handler) -> Self {
        Self {
            replies,
            handler,
            client: None,
            weight: 0,
            request_bytes: 0,
            retained_bytes: 0,
            has_errors: false,
            charge: None,
            lookups: Default::default(),
            sample: None,
        }
    }
}

/// Why a request has no reply. Tenants see these, so they name no address.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Failure {
    #[error("ERR backend unavailable: the command was not sent")]
    NotSent,
    #[error("ERR backend connection lost: the command may have run")]
    MayHaveRun,
    #[error("ERR the reply is larger than the gateway's client_buffer")]
    TooLarge,
}

/// Sends commands from a task, and returns their replies.
pub async fn call(link: LinkId, commands: Commands) -> Result<Vec<u8>, Failure> {
    defer(move |worker, resolver| {
        worker.send_then(link, commands, |worker, replies| {
            resolver.resolve(worker, replies.map(<[u8]>::to_vec));
        });
    })
    .await
}

impl Link {
    #[inline]
    pub fn is_congested(&self) -> bool {
        self.out.len() > CONGESTED_BYTES
    }

    pub fn shut_down_writes(&mut self) {
        self.stream.shut_down_writes();
    }

    /// Whether all that was given to it has left.
    pub fn has_sent_all(&self) -> bool {
        self.out.is_empty()
    }
}

impl Worker {
    /// The link can be given requests at once. They leave when the server has accepted its login.
    pub fn open_link(
        &mut self,
        node: NodeId,
        protocol: Protocol,
        database: u8,
        role: Role,
    ) -> std::io::Result<LinkId> {
        let socket = TcpStream::connect(self.nodes[node].address)?;
        socket.set_nodelay(true)?;
        let (pool, host) = (&self.nodes[node].pool, &self.nodes[node].server.endpoint.host);
        let tls = pool.servers.dialer.tls.as_ref().map(|tls| tls.session(host)).transpose()?;
        let stream = Stream::new(socket, tls.map(Into::into));
        let name = format!("cotenant-{}-{}", self.shared.name, self.index);
        let mut hello = pool.servers.dialer.hello(protocol, &name);
        if database != 0 {
            hello.add(&["SELECT", &database.to_string()]);
        }
        let id = self.links.insert(Link {
            stream,
            node,
            protocol,
            database,
            role,
            server_id: None,
            is_reusable: true,
            has_pushes: false,
            is_in_push: false,
            push: Vec::new(),
            out: Buffer::default(),
            greeting_left: Some(hello.bytes.len()),
            pending: VecDeque::new(),
            retained: Buffer::default(),
            scanner: ReplyScanner::default(),
            carried: Vec::new(),
            collected: Vec::new(),
            heard_at: self.now,
            is_connected: false,
            is_readable: false,
            hung_up: false,
            is_unflushed: false,
            flushes: 0,
            closing: None,
            _counted: self.nodes[node].server.open_links.clone(),
            charged_to: None,
        });
        let (stream, interest) =
            (&mut self.links[id].stream.socket, Interest::READABLE | Interest::WRITABLE);
        if let Err(error) = self.poll.registry().register(stream, link_token(id), interest) {
            self.links.remove(id);
            return Err(error);
        }
        let opening = self.shared.state.opening(&self.nodes[node].pool.name);
        self.send_then(id, hello, move |worker, reply| {
            if let Ok(reply) = reply {
                worker.finish_greeting(id, reply, opening);
            }
        });
        Ok(id)
    }

    fn finish_greeting(&mut self, id: LinkId, reply: &[u8], opening: Opening) {
        let mut replies = Frames::new(reply);
        let (reply, selected) = (replies.next(), replies.next());
        let Some(server_id) = reply.and_then(|reply| reply.field("id")?.int()) else {
            let error = cause_of(reply.and_then(|reply| reply.error()).unwrap_or_default());
            return self.fail_link(id, &format!("the server refused HELLO: {error}"));
        };
        if let Some(error) = selected.and_then(|selected| selected.error()) {
            return self.fail_link(id, &format!("the server refused SELECT: {}", cause_of(error)));
        }
        self.clear_link(id, opening, move |worker| {
            let link = &mut worker.links[id];
            (link.server_id, link.greeting_left) = (Some(server_id), None);
            worker.flush_link_later(id);
        });
    }

    /// Queues the handler for requests that have just been appended to the link's `out`.
    #[inline]
    pub fn expect(&mut self, id: LinkId, pending: Pending) {
        let link = &mut self.links[id];
        if link.pending.is_empty() {
            link.heard_at = self.now;
        }
        link.pending.push_back(pending);
        self.flush_link_later(id);
    }

    /// Sends commands of the gateway's own.
    pub fn send(&mut self, id: LinkId, commands: Commands, handler: Handler) {
        match (self.links.get_mut(id), handler) {
            (Some(link), handler) => {
                link.out.bytes.extend(commands.bytes);
                self.expect(id, Pending::internal(commands.count, handler));
            }
            (None, Handler::Then(callback)) => callback(self, Err(Failure::NotSent)),
            (None, _) => {}
        }
    }

    /// For commands that the server answers only with pushes.
    pub fn send_unanswered(&mut self, id: LinkId, commands: Commands) {
        if let Some(link) = self.links.get_mut(id) {
            link.out.bytes.extend(commands.bytes);
            self.flush_link_later(id);
        }
    }

    pub fn send_then(
        &mut self,
        id: LinkId,
        commands: Commands,
        then: impl FnOnce(&mut Worker, Result<&[u8], Failure>) + 'static,
    ) {
        self.send(id, commands, Handler::Then(Box::new(then)));
    }

    pub fn note_link(&mut self, id: LinkId, event: &Event) {
        let Some(link) = self.links.get_mut(id) else { return };
        link.hung_up |= event.is_read_closed() || event.is_error();
        if (event.is_readable() || link.hung_up) && !mem::replace(&mut link.is_readable, true) {
            self.readable_links.push(id);
        }
        if event.is_writable() && !link.hung_up {
            link.is_connected = true;
            if !link.out.is_empty() {
                self.flush_link_later(id);
            }
        }
    }

    #[inline]
    fn flush_link_later(&mut self, id: LinkId) {
        if !mem::replace(&mut self.links[id].is_unflushed, true) {
            self.unflushed_links.push(id);
        }
    }

    pub fn flush_link(&mut self, id: LinkId) {
        let Some(link) = self.links.get_mut(id) else { return };
        (link.is_unflushed, link.flushes, link.closing) = (false, link.flushes + 1, None);
        let most = link.greeting_left.unwrap_or(link.out.len());
        if !link.is_connected || most == 0 {
            return;
        }
        let was_congested = link.is_congested();
        match link.out.write_to(&mut link.stream, most) {
            Ok(written) => {
                link.greeting_left = link.greeting_left.map(|left| left - written);
                if was_congested && written > 0 {
                    // A long upload is progress too, though the server has nothing to say yet.
                    link.heard_at = self.now;
                    self.unpark();
                }
            }
            Err(error) => self.break_link(id, &error),
        }
    }

    pub(super) fn break_link(&mut self, id: LinkId, error: &std::io::Error) {
        let link = &self.links[id];
        let is_unanswered = link.is_connected && link.server_id.is_none();
        let hint = match link.stream.is_tls() {
            _ if !is_unanswered || error.get_ref().is_some() => "",
            true => "; the server may want a `tls_cert_file`",
            false => "; if this port takes only TLS, use rediss:// or tls = true",
        };
        self.fail_link(id, &(cotenant_tls::explain(error) + hint));
    }

    /// Closes the link, and fails every request on it. None is ever sent again.
    pub fn fail_link(&mut self, id: LinkId, why: &str) {
        let Some(mut link) = self.links.remove(id) else { return };
        let failure = if link.server_id.is_some() { Failure::MayHaveRun } else { Failure::NotSent };
        self.forget_link(id, &link, why);
        let mut is_torn = link.scanner.is_mid_reply() && !link.is_in_push;
        for pending in link.pending.drain(..) {
            self.fail_pending(pending, failure, mem::take(&mut is_torn));
        }
    }
}
