//! CLIENT: a tenant sees and controls its own connections, and no others.

use std::os::fd::RawFd;

use cotenant_commands::Command;
use cotenant_resp::{Encode, Request, parse_int};

use serde::{Deserialize, Serialize};

use super::all_clients::{Order, Verb};
use crate::client::{Client, ClientId, Replies};
use crate::messaging::Tracking;
use crate::request::{Answer, NOT_AN_INTEGER, SYNTAX_ERROR, Stop, encoded};
use crate::worker::Worker;

const MAX_NAME_BYTES: usize = 1024;

/// `what` starts the error's sentence.
pub(super) fn check_name(name: &[u8], what: &str) -> Result<Vec<u8>, Stop> {
    if !name.iter().all(u8::is_ascii_graphic) {
        Err(Stop::error(format!(
            "ERR {what} cannot contain spaces, newlines or special characters."
        )))
    } else if name.len() > MAX_NAME_BYTES {
        Err(Stop::error(format!("ERR {what} cannot be longer than {MAX_NAME_BYTES} bytes.")))
    } else {
        Ok(name.to_vec())
    }
}

/// The conditions of CLIENT LIST and CLIENT KILL.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Filter {
    pub numbers: Option<Vec<u64>>,
    address: Option<Vec<u8>>,
    local_address: Option<Vec<u8>>,
    kind: Option<String>,
    min_age_seconds: u64,
    except: Option<u64>,
}

impl Filter {
    fn parse(request: Request, caller: u64, tenant: &str) -> Result<Self, Stop> {
        let is_kill = request.is(1, "kill");
        let mut filter = Self { except: is_kill.then_some(caller), ..Self::default() };
        let number = |text: &[u8]| {
            let message = if is_kill {
                "ERR client-id should be greater than 0"
            } else {
                "ERR Invalid client ID"
            };
            parse_int(text)
                .filter(|n| *n > 0 || !is_kill)
                .map(|n| n as u64)
                .ok_or_else(|| Stop::error(message))
        };
        if !is_kill && request.is(2, "id") && request.len() > 3 {
            filter.numbers = Some(request.args_from(3).map(number).collect::<Result<_, _>>()?);
            return Ok(filter);
        }
        for at in (2..request.len()).step_by(2) {
            let value = request.get(at + 1).ok_or_else(|| Stop::error(SYNTAX_ERROR))?;
            let quoted =
                |before: &str| Stop::error([before.as_bytes(), b" '", value, b"'"].concat());
            match &request.arg(at).to_ascii_lowercase()[..] {
                b"id" => filter.numbers = Some(vec![number(value)?]),
                b"addr" => filter.address = Some(value.to_vec()),
                b"laddr" => filter.local_address = Some(value.to_vec()),
                b"type" => {
                    let kinds = ["normal", "pubsub", "master", "primary", "replica", "slave"];
                    let kind = kinds.into_iter().find(|kind| request.is(at + 1, kind));
                    filter.kind =
                        Some(kind.ok_or_else(|| quoted("ERR Unknown client type"))?.into());
                }
                b"user" if value == tenant.as_bytes() || value == b"default" => {}
                b"user" => return Err(quoted("ERR No such user")),
                b"maxage" => {
                    let age = parse_int(value).and_then(|age| u64::try_from(age).ok());
                    filter.min_age_seconds = age.ok_or_else(|| Stop::error(NOT_AN_INTEGER))?;
                }
                b"skipme" if request.is(at + 1, "yes") => filter.except = Some(caller),
                b"skipme" if request.is(at + 1, "no") => filter.except = None,
                _ => return Err(Stop::error(SYNTAX_ERROR)),
            }
        }
        Ok(filter)
    }

    pub fn admits(&self, client: &Client, now: std::time::Instant) -> bool {
        let is = |wanted: &Option<Vec<u8>>, address: &dyn Fn() -> String| {
            wanted.as_ref().is_none_or(|wanted| wanted == address().as_bytes())
        };
        self.except != Some(client.number)
            && self.numbers.as_ref().is_none_or(|numbers| numbers.contains(&client.number))
            && is(&self.address, &|| client.peer.to_string())
            && is(&self.local_address, &|| local_address(client))
            && self.kind.as_deref().is_none_or(|kind| {
                kind == if client.session.subscriptions.is_some() { "pubsub" } else { "normal" }
            })
            && (now - client.connected_at).as_secs() >= self.min_age_seconds
    }
}

fn local_address(client: &Client) -> String {
    client.local_address().map(|address| address.to_string()).unwrap_or_default()
}

impl Worker {
    pub(super) fn own_client(
        &mut self,
        id: ClientId,
        command: Command,
        request: Request,
    ) -> Result<Answer, Stop> {
        let client = &mut self.clients[id];
        let (protocol, session) = (client.session.protocol, &mut client.session);
        match command.name {
            "client|id" => return Answer::now(|out| out.int(client.number as i64)),
            "client|info" => {
                return Answer::now(|out| out.verbatim(protocol, self.describe(id).as_bytes()));
            }
            "client|getname" => {
                let name = Some(&session.name[..]).filter(|name| !name.is_empty());
                return Answer::now(|out| out.bulk_or_null(protocol, name));
            }
            "client|setname" => session.name = check_name(request.arg(2), "Client names")?,
            "client|setinfo" if request.is(2, "lib-name") => {
                session.library_name = check_name(request.arg(3), "lib-name")?;
            }
            "client|setinfo" if request.is(2, "lib-ver") => {
                session.library_version = check_name(request.arg(3), "lib-ver")?;
            }
            "client|setinfo" => {
                return Err(Stop::error(
                    [b"ERR Unrecognized option '", request.arg(2), b"'"].concat(),
                ));
            }
            "client|reply" => {
                session.replies = match &request.arg(2).to_ascii_lowercase()[..] {
                    b"on" => Replies::On,
                    b"skip" if session.replies != Replies::Off => Replies::SkipNext,
                    b"off" | b"skip" => Replies::Off,
                    _ => return Err(Stop::error(SYNTAX_ERROR)),
                };
                client.outbox.muted = session.replies != Replies::On;
            }
            // CLIENT CAPA: a tenant is never redirected, whatever it is capable of.
            _ => {}
        }
        Answer::ok()
    }

    pub(super) fn other_clients(
        &mut self,
        id: ClientId,
        command: Command,
        request: Request,
    ) -> Result<Answer, Stop> {
        let (scope, caller) = (self.scope(id)?, self.clients[id].number);
        let tenant = scope.tenant.shared.clone();
        // The oldest form of CLIENT KILL takes only an address, and has other replies.
        let is_old_kill = command.name == "client|kill" && request.len() == 3;
        let filter = match command.name {
            "client|unblock" if request.len() > 4 => return Err(Stop::error(SYNTAX_ERROR)),
            "client|unblock" => {
                let number =
                    parse_int(request.arg(2)).ok_or_else(|| Stop::error(NOT_AN_INTEGER))?;
                Filter { numbers: Some(vec![number as u64]), ..Filter::default() }
            }
            _ if is_old_kill => {
                Filter { address: Some(request.arg(2).to_vec()), ..Filter::default() }
            }
            _ => Filter::parse(request, caller, tenant.id.as_str())?,
        };
        let verb = match command.name {
            "client|list" => Verb::List,
            "client|kill" => Verb::Kill,
            _ if request.len() == 3 || request.is(3, "timeout") => {
                Verb::Unblock { with_error: false }
            }
            _ if request.is(3, "error") => Verb::Unblock { with_error: true },
            _ => return Err(Stop::error("ERR CLIENT UNBLOCK reason should be TIMEOUT or ERROR")),
        };
        let order = Order { tenant: tenant.id.clone(), caller, filter, verb };
        Answer::later(async move {
            let found = order.carry_out().await;
            match verb {
                Verb::List => {
                    let text: String = found.into_iter().map(|(_, line)| line).collect();
                    encoded(|out| out.verbatim(scope.protocol, text.as_bytes()))
                }
                _ if is_old_kill && found.is_empty() => Err(Stop::error("ERR No such client")),
                _ if is_old_kill => encoded(Encode::ok),
                _ => encoded(|out| out.int(found.len() as i64)),
            }
        })
    }

    /// A line of CLIENT LIST, with every field that client libraries parse.
    pub(super) fn describe(&self, id: ClientId) -> String {
        let client = &self.clients[id];
        let session = &client.session;
        let flags = [
            (session.is_monitor, 'O'),
            (session.subscriptions.is_some(), 'P'),
            (session.transaction.is_some(), 'x'),
            (client.blocked.is_some(), 'b'),
            (session.tracking.is_some(), 't'),
            (session.tracking.as_ref().is_some_and(|tracking| tracking.bcast), 'B'),
        ];
        let [sub, psub, ssub] = session.subscriptions.as_ref().map_or([0; 3], |own| own.counts());
        let redir = Tracking::redirection(session.tracking.as_deref());
        let flags: String =
            flags.iter().filter(|(is_set, _)| *is_set).map(|(_, flag)| flag).collect();
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        // A real descriptor would count the connections of all tenants.
        const FD: RawFd = 0;
        format!(
            "id={} addr={} laddr={} fd={FD} name={} age={} idle={} flags={} db={} \
             sub={sub} psub={psub} ssub={ssub} \
             multi={} qbuf={} qbuf-free=0 argv-mem=0 multi-mem={} rbs=0 rbp=0 obl=0 oll=0 omem={} \
             tot-mem={} events=r cmd={} user={} redir={redir} resp={} lib-name={} lib-ver={}\n",
            client.number,
            client.peer,
            local_address(client),
            text(&session.name),
            (self.now - client.connected_at).as_secs(),
            (self.now - client.active_at).as_secs(),
            if flags.is_empty() { "N" } else { &flags },
            session.database,
            session.transaction.as_ref().map_or(-1, |transaction| transaction.len() as i64),
            client.input.len(),
            session.transaction.as_ref().map_or(0, |transaction| transaction.bytes),
            client.outbox.len(),
            client.held_bytes(),
            if session.last_command.is_empty() { "NULL" } else { session.last_command },
            session.tenant.as_ref().map_or("", |tenant| tenant.id.as_str()),
            session.protocol.version(),
            text(&session.library_name),
            text(&session.library_version),
        )
    }
}
