//! CLIENT TRACKING and its kin: a client's settings, and telling it what has changed.

use std::sync::Arc;
use std::time::Duration;

use cotenant_commands::{Action, Command, Flags, Script};
use cotenant_resp::{Encode, Protocol, Request, parse_int};

use super::feeds::attach;
use crate::backend::{Commands, LinkId};
use crate::client::{Client, ClientId, Wait};
use crate::request::{Answer, NOT_AN_INTEGER, SYNTAX_ERROR, Stop, encoded};
use crate::tenant::Tenant;
use crate::worker::Worker;
use crate::worker::task::{gather, with};

const MAX_PREFIXES: usize = 256;
const MAX_PREFIX_BYTES: usize = 1024;

#[derive(Clone, Default)]
pub struct Tracking {
    pub bcast: bool,
    optin: bool,
    optout: bool,
    pub noloop: bool,
    pub(super) prefixes: Vec<Vec<u8>>,
    pub prefix_bytes: usize,
    redirect: Option<Redirect>,
    /// CLIENT CACHING has reversed the default for the next command.
    caching: bool,
    pub(super) feed: Option<LinkId>,
    /// Set while the client's own link keeps its writes out of its feed, for NOLOOP.
    pub holds_link: bool,
    /// How far a PING has got with waiting for the feed.
    catch_up: CatchUp,
}

#[derive(Clone, Copy, Default)]
enum CatchUp {
    #[default]
    NotAsked,
    Asked,
    Done,
}

#[derive(Clone, Copy)]
struct Redirect {
    number: u64,
    worker: usize,
    client: ClientId,
    is_broken: bool,
}

impl Tracking {
    /// As CLIENT GETREDIR gives it.
    pub fn redirection(tracking: Option<&Self>) -> i64 {
        tracking.map_or(-1, |tracking| tracking.redirect.map_or(0, |to| to.number as i64))
    }

    /// The settings, and the id to redirect to.
    fn parse(request: Request) -> Result<(Self, Option<i64>), Stop> {
        let (mut wanted, mut redirect, mut at) = (Self::default(), None, 3);
        while let Some(option) = request.get(at) {
            match (&option.to_ascii_lowercase()[..], request.get(at + 1)) {
                (b"bcast", _) => wanted.bcast = true,
                (b"optin", _) => wanted.optin = true,
                (b"optout", _) => wanted.optout = true,
                (b"noloop", _) => wanted.noloop = true,
                (b"redirect", Some(_)) if redirect.is_some() => {
                    return Err(Stop::error(
                        "ERR A client can only redirect to a single other client",
                    ));
                }
                (b"redirect", Some(number)) => {
                    (redirect, at) = (
                        Some(parse_int(number).ok_or_else(|| Stop::error(NOT_AN_INTEGER))?),
                        at + 1,
                    );
                }
                (b"prefix", Some(prefix)) => {
                    wanted.prefixes.push(prefix.to_vec());
                    at += 1;
                }
                _ => return Err(Stop::error(SYNTAX_ERROR)),
            }
            at += 1;
        }
        Ok((wanted, redirect))
    }

    /// Checks new settings against those in force, and takes over what carries on.
    fn follow(&mut self, current: Option<&Self>) -> Result<(), Stop> {
        const SWITCH: &str = "before disabling tracking for this client, and then re-enabling it with a different mode.";
        let refuse = |text: &str| Err(Stop::error(format!("ERR {text}")));
        let old_prefixes = current.map_or(&[][..], |current| &current.prefixes);
        if !self.bcast && !self.prefixes.is_empty() {
            return refuse("PREFIX option requires BCAST mode to be enabled");
        } else if current.is_some_and(|current| current.bcast != self.bcast) {
            return refuse(&format!("You can't switch BCAST mode on/off {SWITCH}"));
        } else if self.bcast && (self.optin || self.optout) {
            return refuse("OPTIN and OPTOUT are not compatible with BCAST");
        } else if self.optin && self.optout {
            return refuse("You can't specify both OPTIN mode and OPTOUT mode");
        } else if current
            .is_some_and(|now| (self.optin && now.optout) || (self.optout && now.optin))
        {
            return refuse(&format!("You can't switch OPTIN/OPTOUT mode {SWITCH}"));
        } else if self.prefixes.len() + old_prefixes.len() > MAX_PREFIXES
            || self.prefixes.iter().any(|prefix| prefix.len() > MAX_PREFIX_BYTES)
        {
            return refuse(&format!(
                "A client can have {MAX_PREFIXES} prefixes of {MAX_PREFIX_BYTES} bytes"
            ));
        }
        for (index, prefix) in self.prefixes.iter().enumerate() {
            let existing = old_prefixes.iter().map(|other| ("an existing", other));
            let mut others = existing
                .chain(self.prefixes[index + 1..].iter().map(|other| ("another provided", other)));
            if let Some((which, other)) =
                others.find(|(_, other)| prefix.starts_with(other) || other.starts_with(prefix))
            {
                let (prefix, other) =
                    (String::from_utf8_lossy(prefix), String::from_utf8_lossy(other));
                return refuse(&format!(
                    "Prefix '{prefix}' overlaps with {which} prefix '{other}'. Prefixes for a single client must not overlap."
                ));
            }
        }
        if self.bcast && self.prefixes.is_empty() {
            self.prefixes.push(Vec::new());
        }
        self.prefixes.extend_from_slice(old_prefixes);
        self.prefixes.sort();
        self.prefixes.dedup();
        self.prefix_bytes =
            self.prefixes.iter().map(|prefix| size_of::<Vec<u8>>() + prefix.len()).sum();
        Ok(())
    }

    fn describe(tracking: Option<&Self>, protocol: Protocol, out: &mut Vec<u8>) {
        let flags = tracking.map_or(vec![(true, "off")], |t| {
            vec![
                (true, "on"),
                (t.bcast, "bcast"),
                (t.optin, "optin"),
                (t.optin && t.caching, "caching-yes"),
                (t.optout, "optout"),
                (t.optout && t.caching, "caching-no"),
                (t.noloop, "noloop"),
                (t.redirect.is_some_and(|to| to.is_broken), "broken_redirect"),
            ]
        });
        let flags: Vec<_> = flags.into_iter().filter(|(is_set, _)| *is_set).collect();
        out.map(protocol, 3);
        out.bulk("flags");
        out.set(protocol, flags.len());
        flags.iter().for_each(|(_, flag)| out.bulk(flag));
        out.bulk("redirect");
        out.int(Self::redirection(tracking));
        out.bulk("prefixes");
        out.bulks(tracking.map_or(&[][..], |tracking| &tracking.prefixes));
    }
}

impl Worker {
    pub fn tracking_command(
        &mut self,
        id: ClientId,
        command: Command,
        request: Request,
    ) -> Result<Answer, Stop> {
        let session = &mut self.clients[id].session;
        let current = session.tracking.as_deref_mut();
        match command.name {
            "client|getredir" => {
                Answer::now(|out| out.int(Tracking::redirection(current.as_deref())))
            }
            "client|trackinginfo" => {
                Answer::now(|out| Tracking::describe(current.as_deref(), session.protocol, out))
            }
            "client|caching" => set_caching(current, request),
            _ => {
                let (mut wanted, redirect) = Tracking::parse(request)?;
                if request.is(2, "off") {
                    self.stop_tracking(id);
                    return Answer::ok();
                } else if !request.is(2, "on") {
                    return Err(Stop::error(SYNTAX_ERROR));
                }
                wanted.follow(current.as_deref())?;
                Answer::later(start_tracking(id, self.tenant(id)?.shared.clone(), wanted, redirect))
            }
        }
    }

    pub(super) fn track_reads(&mut self, id: ClientId, command: Command, request: Request) {
        let Some(tracking) = self.clients[id].session.tracking.as_deref() else { return };
        // A script is taken to read the keys that it declares, as in Redis 7.0.
        let reads =
            command.flags.has(Flags::READONLY) || command.action == Action::Script(Script::Run);
        let is_wanted =
            if tracking.optin { tracking.caching } else { !tracking.bcast && !tracking.caching };
        if let Some(feed) = tracking.feed.filter(|_| reads && is_wanted) {
            command
                .keys
                .for_each(request, |index| self.remember_read(feed, id, request.arg(index)));
        }
    }

    /// Clients use PING to be sure that they have every invalidation so far, so it waits for the feed.
    pub fn catch_up_with_feed(&mut self, id: ClientId) -> Result<(), Stop> {
        if self.clients[id].session.tracking.is_some() {
            self.require_idle(id)?;
        }
        let Some(tracking) = self.clients[id].session.tracking.as_mut() else { return Ok(()) };
        match (std::mem::take(&mut tracking.catch_up), tracking.feed) {
            (CatchUp::Done, _) | (_, None) => return Ok(()),
            (CatchUp::Asked, _) => tracking.catch_up = CatchUp::Asked,
            (CatchUp::NotAsked, Some(feed)) => {
                tracking.catch_up = CatchUp::Asked;
                self.send_then(feed, Commands::one(&["PING"]), move |worker, _| {
                    let Some(client) = worker.clients.get_mut(id) else { return };
                    client.session.tracking.iter_mut().for_each(|its| its.catch_up = CatchUp::Done);
                    worker.wake(id);
                });
            }
        }
        Err(Stop::Wait(Wait::Replies))
    }

    /// CLIENT CACHING lasts for one command, or one transaction.
    pub fn end_caching(&mut self, id: ClientId) {
        let session = &mut self.clients[id].session;
        let lasts = session.transaction.is_some() || session.last_command.starts_with("client|");
        if let Some(tracking) = session.tracking.as_mut().filter(|_| !lasts) {
            tracking.caching = false;
        }
    }

    /// `keys` is an encoded array, or `None` to say that everything may have changed.
    pub(super) fn invalidate(&mut self, id: ClientId, keys: Option<&[u8]>) {
        let Some(session) = self.clients.get(id).map(|client| &client.session) else { return };
        let (Some(tracking), Some(tenant)) = (&session.tracking, &session.tenant) else { return };
        let Some(redirect) = tracking.redirect else {
            return self.push_invalidation(id, keys, false);
        };
        let (tenant, keys, home) = (tenant.id.clone(), keys.map(Vec::from), self.index);
        self.shared.workers[redirect.worker].post(move |worker| {
            let target = worker.clients.get(redirect.client).filter(|target| !target.is_closed());
            // The target may since have logged in as another tenant.
            match target
                .and_then(|target| target.session.tenant.as_ref())
                .is_some_and(|its| its.id == tenant)
            {
                true => worker.push_invalidation(redirect.client, keys.as_deref(), true),
                false => worker.shared.workers[home]
                    .post(move |worker| worker.break_redirect(id, redirect.number)),
            }
        });
    }

    fn push_invalidation(&mut self, id: ClientId, keys: Option<&[u8]>, is_redirected: bool) {
        let session = &self.clients[id].session;
        let mut frame = match session.protocol {
            Protocol::Resp3 => b">2\r\n$10\r\ninvalidate\r\n".to_vec(),
            Protocol::Resp2 if is_redirected && session.subscriptions.is_some() => {
                b"*3\r\n$7\r\nmessage\r\n$20\r\n__redis__:invalidate\r\n".to_vec()
            }
            Protocol::Resp2 => return,
        };
        match keys {
            Some(keys) => frame.raw(keys),
            None => frame.null(session.protocol),
        }
        // If the change came from its own blocked command, that reply is about to arrive.
        let client = &self.clients[id];
        let login = move |client: &Client| {
            (
                client.session.tenant.as_ref().map(|tenant| tenant.id.clone()),
                client.session.protocol,
            )
        };
        let Some(before) = client.blocked.as_ref().map(|_| login(client)) else {
            return self.push_to(id, &frame);
        };
        self.after(Duration::from_millis(2), move |worker| {
            if worker.clients.get(id).is_some_and(|client| login(client) == before) {
                worker.push_to(id, &frame);
            }
        });
    }

    fn break_redirect(&mut self, id: ClientId, number: u64) {
        let Some(session) = self.clients.get_mut(id).map(|client| &mut client.session) else {
            return;
        };
        let redirect = session.tracking.as_mut().and_then(|tracking| tracking.redirect.as_mut());
        let Some(redirect) = redirect.filter(|redirect| redirect.number == number) else { return };
        redirect.is_broken = true;
        if session.protocol == Protocol::Resp3 {
            self.push_to(
                id,
                format!(">2\r\n$21\r\ntracking-redir-broken\r\n:{number}\r\n").as_bytes(),
            );
        }
    }
}

fn set_caching(tracking: Option<&mut Tracking>, request: Request) -> Result<Answer, Stop> {
    let tracking = tracking.ok_or_else(|| {
        Stop::error(
            "ERR CLIENT CACHING can be called only when the client is in tracking mode with OPTIN or OPTOUT mode enabled",
        )
    })?;
    let choices = [("YES", "OPTIN", tracking.optin), ("NO", "OPTOUT", tracking.optout)];
    match choices.into_iter().find(|(word, ..)| request.is(2, word)) {
        Some((.., true)) => tracking.caching = true,
        Some((word, mode, false)) => {
            return Err(Stop::error(format!(
                "ERR CLIENT CACHING {word} is only valid when tracking is enabled in {mode} mode."
            )));
        }
        None => return Err(Stop::error(SYNTAX_ERROR)),
    }
    Answer::ok()
}

async fn start_tracking(
    id: ClientId,
    tenant: Arc<Tenant>,
    mut wanted: Tracking,
    redirect: Option<i64>,
) -> Result<Vec<u8>, Stop> {
    if let Some(number) = redirect.map(|number| number as u64) {
        let found = gather(move |worker| {
            let client = worker
                .clients_of(&tenant)
                .into_iter()
                .find(|id| worker.clients[*id].number == number)?;
            Some(Redirect { number, worker: worker.index, client, is_broken: false })
        });
        let missing = || Stop::error("ERR The client ID you want redirect to does not exist");
        wanted.redirect = Some(found.await.into_iter().flatten().next().ok_or_else(missing)?);
    }
    let noloop = wanted.noloop;
    let needs_feed = with(move |worker| {
        let current = worker.clients[id].session.tracking.as_deref();
        match current.filter(|current| current.noloop == noloop) {
            Some(current) => (wanted.feed, wanted.holds_link) = (current.feed, current.holds_link),
            None => {
                // What it has read is remembered in the feed that it is leaving.
                worker.invalidate_if_reading(id);
                worker.stop_tracking(id);
            }
        }
        let needs_feed = wanted.feed.is_none();
        worker.clients[id].session.tracking = Some(Box::new(wanted));
        needs_feed
    });
    if needs_feed.await
        && let Err(stop) = attach(id, noloop).await
    {
        with(move |worker| worker.stop_tracking(id)).await;
        return Err(stop);
    }
    encoded(Encode::ok)
}
