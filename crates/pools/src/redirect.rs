//! The errors by which a cluster's node says that a command has not run, and where it can.

use std::time::Duration;

use cotenant_resp::{Commands, Frames};
use cotenant_tenancy::config::Endpoint;

use crate::{Discovered, Pool};

const SPLIT_KEYS: &[u8] = b"-TRYAGAIN Multiple keys request during rehashing of slot\r\n";

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Redirect {
    /// The slot is there now.
    Moved(Endpoint),
    /// The slot is on its way there, and these keys are not here.
    Ask(Endpoint),
    /// The slot is on its way, and its keys are in two places.
    TryAgain,
}

impl Redirect {
    /// Whether `of` could find one in a reply that starts like this.
    #[inline]
    pub fn starts(reply: &[u8]) -> bool {
        [&b"-MOVED "[..], b"-ASK ", b"-TRYAGAIN "].iter().any(|code| reply.starts_with(code))
    }

    /// Whether the reply says that this command has not run. On an exclusive pool a script's own
    /// errors reach us as they are, so only the server's very words count for a script.
    pub fn refuses(command: &[u8], reply: &[u8]) -> bool {
        Self::starts(reply) && (!is_script(command) || is_in_servers_words(reply))
    }

    /// `from` sent the reply.
    pub fn of(reply: &[u8], from: &Endpoint) -> Option<Self> {
        let line = reply.split(|byte| *byte == b'\r').next().filter(|_| Self::starts(reply))?;
        let mut words = str::from_utf8(line).ok()?.split(' ');
        let (code, address) = (words.next()?, words.nth(1));
        let target =
            address.and_then(|address| address.rsplit_once(':')).and_then(|(host, port)| {
                Some(Endpoint { host: announced(host, from), port: port.parse().ok()? })
            });
        Some(match (code, target) {
            ("-MOVED", Some(target)) => Self::Moved(target),
            ("-ASK", Some(target)) => Self::Ask(target),
            _ => Self::TryAgain,
        })
    }
}

/// Follows one command's redirects.
pub struct Chase {
    owner: Endpoint,
    hops: u32,
    patience: Duration,
    is_script: bool,
}

/// Where and when to send the command next.
pub struct Hop {
    pub at: Endpoint,
    pub is_asking: bool,
    pub pause: Duration,
}

impl Chase {
    pub const LONGEST_PAUSE: Duration = Duration::from_millis(32);
    /// Unlike the server's redirects, it names no address.
    pub const GIVEN_UP: &[u8] =
        b"-TRYAGAIN The keys are moving between servers: the command did not run\r\n";

    /// The command was first sent to `owner`. Its pauses add up to `patience` at most.
    pub fn new(owner: Endpoint, patience: Duration) -> Self {
        Self { owner, hops: 0, patience, is_script: false }
    }

    /// For a tenant's command. A script can name any address, which would be sent the pool's
    /// password, so it goes only to a node of the layout. Until that has the node, it waits.
    pub fn of_command(command: &[u8], owner: Endpoint, patience: Duration) -> Self {
        Self { is_script: is_script(command), ..Self::new(owner, patience) }
    }

    /// `None` when the reply is final, or has been replaced by `GIVEN_UP`.
    pub fn next(&mut self, pool: &Pool, reply: &mut Vec<u8>, from: &Endpoint) -> Option<Hop> {
        let redirect = match Redirect::of(reply, from)? {
            _ if self.is_script && !is_in_servers_words(reply) => return None,
            Redirect::Moved(at) | Redirect::Ask(at) if self.is_script && !is_known(pool, &at) => {
                pool.doubt_layout();
                Redirect::TryAgain
            }
            redirect => redirect,
        };
        // The first two hops may be all that it takes: to the new owner, and on from there.
        let pause = Duration::from_millis((1 << self.hops.min(16)) / 4).min(Self::LONGEST_PAUSE);
        let Some(patience) = self.patience.checked_sub(pause) else {
            *reply = Self::GIVEN_UP.to_vec();
            return None;
        };
        (self.hops, self.patience) = (self.hops + 1, patience);
        let (at, is_asking) = match redirect {
            Redirect::Moved(owner) => {
                pool.doubt_layout();
                self.owner = owner;
                (&self.owner, false)
            }
            Redirect::Ask(ref target) => (target, true),
            Redirect::TryAgain => (&self.owner, false),
        };
        Some(Hop { at: at.clone(), is_asking, pause })
    }
}

impl Hop {
    /// The last reply to these is the command's.
    pub fn commands(&self, command: &[u8]) -> Commands {
        let mut commands =
            if self.is_asking { Commands::one(&["ASKING"]) } else { Commands::default() };
        commands.add_encoded(command);
        commands
    }
}

fn is_script(command: &[u8]) -> bool {
    let name = Frames::new(command).next().and_then(|command| command.item(0)?.string());
    let start = name.and_then(|name| name.get(..4)).unwrap_or_default();
    start.eq_ignore_ascii_case(b"eval") || start.eq_ignore_ascii_case(b"fcal")
}

fn is_in_servers_words(reply: &[u8]) -> bool {
    let is_number = |word: &str| word.parse::<u16>().is_ok();
    match Vec::from_iter(str::from_utf8(reply).unwrap_or_default().trim_end().split(' '))[..] {
        ["-MOVED" | "-ASK", slot, address] => {
            is_number(slot) && address.rsplit_once(':').is_some_and(|(_, port)| is_number(port))
        }
        _ => reply == SPLIT_KEYS || reply == Chase::GIVEN_UP,
    }
}

fn is_known(pool: &Pool, at: &Endpoint) -> bool {
    matches!(pool.discovered(), Discovered::Layout(layout) if layout.has_primary(at))
}

/// A node that does not know how it is reached leaves its host out.
pub(crate) fn announced(host: &str, from: &Endpoint) -> String {
    if matches!(host, "" | "?") { from.host.clone() } else { host.into() }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_form_of_address_is_read() {
        let at = |host: &str, port| Endpoint { host: host.into(), port };
        let read = |reply: &str| Redirect::of(reply.as_bytes(), &at("asked", 1));
        assert_eq!(read("-MOVED 3 a.example:7\r\n"), Some(Redirect::Moved(at("a.example", 7))));
        assert_eq!(read("-ASK 3 ::1:7\r\n+OK\r\n"), Some(Redirect::Ask(at("::1", 7))));
        assert_eq!(read("-MOVED 3 :7\r\n"), Some(Redirect::Moved(at("asked", 7))));
        assert_eq!(read("-TRYAGAIN Multiple keys request\r\n"), Some(Redirect::TryAgain));
        assert_eq!(read("-ERR MOVED 3 a:7\r\n"), None);
    }
}
