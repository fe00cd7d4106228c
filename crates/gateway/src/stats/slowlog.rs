//! A tenant's slow log: requests whose round trip from the gateway took long.

use std::collections::VecDeque;
use std::net::SocketAddr;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use cotenant_commands::{Command, CostClass, Flags, Table};
use cotenant_resp::{Encode, Request, RequestBuf, parse_int, split_words};
use cotenant_usage::unix_seconds;
use parking_lot::Mutex;

use crate::client::ClientId;
use crate::request::{Answer, Stop};
use crate::worker::Worker;

/// Each tenant keeps an equal share of these entries, within `LENGTHS`.
const GATEWAY_ENTRIES: usize = 65_536;
const LENGTHS: (usize, usize) = (8, 128);
/// As in Redis.
const SHOWN_BYTES: usize = 128;

/// The start of a request as the tenant sent it. Other requests may follow.
#[derive(Clone, Copy)]
pub struct Excerpt {
    bytes: [u8; 255],
    length: u8,
}

impl Excerpt {
    #[inline(always)]
    pub fn of(request: &[u8]) -> Self {
        let mut bytes = [0; 255];
        let length = request.len().min(bytes.len());
        bytes[..length].copy_from_slice(&request[..length]);
        Self { bytes, length: length as u8 }
    }

    /// What is left out is noted in the words of Redis.
    fn arguments(&self) -> Vec<Vec<u8>> {
        fn header(bytes: &[u8]) -> Option<(usize, &[u8])> {
            let end = bytes.iter().position(|byte| *byte == b'\n')?;
            Some((parse_int(bytes.get(1..end.checked_sub(1)?)?)? as usize, &bytes[end + 1..]))
        }
        let bytes = &self.bytes[..self.length.into()];
        let Some((count, mut rest)) = header(bytes).filter(|_| bytes[0] == b'*') else {
            let line = bytes.split(|byte| *byte == b'\n').next().unwrap_or_default();
            // It may have been cut off between quotes.
            let name = || line.split(u8::is_ascii_whitespace).take(1).map(Vec::from).collect();
            return split_words(line.trim_ascii()).unwrap_or_else(name);
        };
        let mut args = Vec::new();
        while let Some((length, after)) = header(rest).filter(|_| args.len() < count) {
            let mut arg = after[..length.min(after.len()).min(SHOWN_BYTES)].to_vec();
            if arg.len() < length {
                arg.extend(format!("... ({} more bytes)", length - arg.len()).bytes());
            }
            args.push(arg);
            rest = after.get(length + 2..).unwrap_or_default();
        }
        if args.len() < count {
            args.push(format!("... ({} more arguments)", count - args.len()).into());
        }
        args
    }
}

#[derive(Clone)]
pub struct SlowEntry {
    pub id: u64,
    pub unix_seconds: u64,
    pub duration_us: u64,
    request: Excerpt,
    pub client: SocketAddr,
    pub client_name: Vec<u8>,
}

impl SlowEntry {
    pub fn arguments(&self) -> Vec<Vec<u8>> {
        self.request.arguments()
    }
}

pub fn without_values(table: &Table, arguments: &[String]) -> Vec<String> {
    let mut shown = Vec::from_iter(arguments.iter().map(|_| "(hidden)".to_owned()));
    let mut show = |at: usize| shown[at].clone_from(&arguments[at]);
    if !arguments.is_empty() {
        show(0);
        let request = RequestBuf::new(arguments);
        if let Ok(command) = table.resolve(request.request()) {
            command.keys.for_each(request.request(), show);
        }
    }
    shown
}

#[derive(Default)]
pub struct SlowLog {
    threshold_us: AtomicU64,
    /// How many there have been, and the latest, newest first.
    entries: Mutex<(u64, VecDeque<SlowEntry>)>,
}

impl SlowLog {
    #[inline(always)]
    pub fn threshold_us(&self) -> u64 {
        self.threshold_us.load(Relaxed)
    }

    pub fn set_threshold(&self, threshold: Duration) {
        self.threshold_us.store(threshold.as_micros() as u64, Relaxed);
    }

    pub fn count(&self) -> u64 {
        self.entries.lock().0
    }

    pub fn latest(&self, most: usize) -> Vec<SlowEntry> {
        self.entries.lock().1.iter().take(most).cloned().collect()
    }
}

impl Worker {
    /// Of runs that end together, those that cannot be slow in themselves were only held up. They
    /// are left out if another is to blame, and otherwise the first stands for all. Each
    /// comes with its duration, and whether it is known to have been held up.
    #[cold]
    pub(super) fn log_slow(&self, id: ClientId, mut slow: Vec<(Excerpt, u64, bool)>) {
        let client = &self.clients[id];
        let Some(tenant) = &client.session.tenant else { return };
        let command = |excerpt: &Excerpt| {
            let name = excerpt.arguments().into_iter().next()?;
            self.shared.known_commands.get(str::from_utf8(&name).ok()?)
        };
        // Logins hold passwords.
        slow.retain(|(request, ..)| !command(request).is_some_and(|c| c.flags.has(Flags::NO_AUTH)));
        let is_suspect = |(request, ..): &(Excerpt, u64, bool)| {
            command(request).is_none_or(|c| c.cost.class != CostClass::STEADY || c.name == "exec")
        };
        if slow.iter().any(is_suspect) {
            slow.retain(is_suspect)
        } else {
            slow.retain(|(.., is_held_up)| !is_held_up);
            slow.truncate(1)
        }

        let share = GATEWAY_ENTRIES / self.directory.tenants.len().max(1);
        let name = &client.session.name;
        let (count, entries) = &mut *tenant.stats.slowlog.entries.lock();
        for (request, duration_us, _) in slow {
            entries.truncate(share.clamp(LENGTHS.0, LENGTHS.1) - 1);
            // Doubling could take twice the share.
            entries.reserve_exact(1);
            entries.push_front(SlowEntry {
                id: *count,
                unix_seconds: unix_seconds(),
                duration_us,
                request,
                client: client.peer,
                client_name: name[..name.len().min(64)].to_vec(),
            });
            *count += 1;
        }
    }

    pub fn slowlog(
        &mut self,
        id: ClientId,
        command: Command,
        request: Request,
    ) -> Result<Answer, Stop> {
        // The client's earlier requests have ended, but perhaps in this very turn.
        self.meter_replies(id, 0);
        let tenant = self.tenant(id)?;
        let log = &tenant.stats.slowlog;
        let most = match (command.name, request.get(2).map(parse_int)) {
            ("slowlog|len", _) => {
                return Answer::now(|out| out.int(log.entries.lock().1.len() as i64));
            }
            ("slowlog|reset", _) => {
                log.entries.lock().1 = VecDeque::new();
                return Answer::ok();
            }
            _ if request.len() > 3 => {
                return Err(Stop::error(
                    "ERR unknown subcommand or wrong number of arguments for 'get'. Try SLOWLOG HELP.",
                ));
            }
            (_, None) => 10,
            (_, Some(Some(count @ -1..))) => usize::try_from(count).unwrap_or(usize::MAX),
            _ => return Err(Stop::error("ERR count should be greater than or equal to -1")),
        };
        let entries = log.latest(most);
        Answer::now(|out| {
            out.array(entries.len());
            for entry in entries {
                out.array(6);
                [entry.id, entry.unix_seconds, entry.duration_us]
                    .iter()
                    .for_each(|n| out.int(*n as i64));
                out.bulks(&entry.arguments());
                out.bulk(entry.client.to_string());
                out.bulk(entry.client_name);
            }
        })
    }
}

#[cfg(test)]
mod tests {
    use cotenant_resp::Commands;

    use super::*;

    fn shown(request: &[u8]) -> String {
        String::from_utf8(Excerpt::of(request).arguments().join(&b'|')).unwrap()
    }

    #[test]
    fn an_excerpt_shows_one_request_and_says_what_it_leaves_out() {
        assert_eq!(shown(&Commands::one(&["GET", "a\nb"]).and(&["PING"]).bytes), "GET|a\nb");
        assert_eq!(shown(b"GET  k\r\nPING\r\n"), "GET|k");
        let long = Commands::one(&["SET", "k", &"v".repeat(1000), "EX", "5"]).bytes;
        let cut = format!("SET|k|{}... (872 more bytes)|... (2 more arguments)", "v".repeat(128));
        assert_eq!(shown(&long), cut);
        assert!((0..300).all(|end| shown(&long[..end]).len() < 200));
    }
}
