//! CLIENT TRACKING and its kin: a client's settings.

use std::sync::Arc;

use cotenant_commands::Command;
use cotenant_resp::{Encode, Protocol, Request, parse_int};

use super::feeds::attach;
use super::invalidation::{CatchUp, Redirect};
use crate::backend::LinkId;
use crate::client::ClientId;
use crate::request::{Answer, NOT_AN_INTEGER, SYNTAX_ERROR, Stop, encoded};
use crate::tenant::Tenant;
use crate::worker::Worker;
use crate::worker::task::{gather, with};

const MAX_PREFIXES: usize = 256;
const MAX_PREFIX_BYTES: usize = 1024;

#[derive(Clone, Default, serde::Serialize, serde::Deserialize)]
pub struct Tracking {
    pub bcast: bool,
    pub(super) optin: bool,
    optout: bool,
    pub noloop: bool,
    pub(super) prefixes: Vec<Vec<u8>>,
    pub prefix_bytes: usize,
    #[serde(skip)]
    pub(super) redirect: Option<Redirect>,
    /// CLIENT CACHING has reversed the default for the next command.
    pub(super) caching: bool,
    #[serde(skip)]
    pub(super) feed: Option<LinkId>,
    /// Set while the client's own link keeps its writes out of its feed, for NOLOOP.
    #[serde(skip)]
    pub holds_link: bool,
    /// How far a PING has got with waiting for the feed.
    #[serde(skip)]
    pub(super) catch_up: CatchUp,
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

    /// CLIENT CACHING lasts for one command, or one transaction.
    pub fn end_caching(&mut self, id: ClientId) {
        let session = &mut self.clients[id].session;
        let lasts = session.transaction.is_some() || session.last_command.starts_with("client|");
        if let Some(tracking) = session.tracking.as_mut().filter(|_| !lasts) {
            tracking.caching = false;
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

pub(super) async fn start_tracking(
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
