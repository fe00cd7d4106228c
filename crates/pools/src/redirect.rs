//! The errors by which a cluster's node says that a command has not run, and where it can.

use cotenant_tenancy::config::Endpoint;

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
