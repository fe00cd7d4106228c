//! A tenant's rates and its limit on connections, as all workers of one gateway share them.

use std::time::{Duration, Instant};

use cotenant_tenancy::config::Rates;

use super::rate::{Rate, Report};

/// A gateway that says nothing for this long wants nothing, or has no clients.
const WANTS_LAST: Duration = Duration::from_secs(1);
const CLIENTS_LAST: Duration = Duration::from_secs(6);
const REPEAT_CLIENTS: Duration = Duration::from_secs(2);
const LOGIN_BURST: Duration = Duration::from_millis(20);
/// Well below the connect timeouts of common clients.
const LONGEST_LOGIN: Duration = Duration::from_secs(1);

pub struct Limiter {
    /// Requests, and bytes.
    rates: [Option<Rate>; 2],
    logins: Rate,
    max_clients: Option<usize>,
    peers: Vec<Peer>,
    last_told: (Usage, Instant),
}

struct Peer {
    name: String,
    usage: Usage,
    heard_at: Instant,
}

/// What a gateway tells the others about a tenant.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Usage {
    pub rates: [Report; 2],
    pub clients: usize,
}

impl Limiter {
    pub fn new(settings: &Rates, now: Instant) -> Self {
        let mut limiter = Self {
            rates: [None, None],
            logins: Rate::new(settings.login_rate.into(), LOGIN_BURST, now),
            max_clients: None,
            peers: Vec::new(),
            last_told: (Usage::default(), now),
        };
        limiter.configure(settings, now);
        limiter
    }

    pub fn configure(&mut self, settings: &Rates, now: Instant) {
        let limits = [settings.max_ops, settings.max_bandwidth.map(|size| size.0)];
        for (rate, limit) in self.rates.iter_mut().zip(limits) {
            match (&mut *rate, limit) {
                (Some(rate), Some(limit)) => rate.change(limit as f64, settings.burst, now),
                _ => *rate = limit.map(|limit| Rate::new(limit as f64, settings.burst, now)),
            }
        }
        self.logins.change(settings.login_rate.into(), LOGIN_BURST, now);
        self.max_clients = settings.max_clients;
    }

    /// How many requests and bytes may go now. Zero of either means none.
    #[inline]
    pub fn available(&mut self, now: Instant) -> [u64; 2] {
        let whole = |rate: &mut Rate| rate.available(now).ceil() as u64;
        self.rates.each_mut().map(|rate| rate.as_mut().map_or(u64::MAX, whole))
    }

    #[inline]
    pub fn take(&mut self, requests: u32, bytes: i64) {
        for (rate, amount) in self.rates.iter_mut().zip([requests.into(), bytes as f64]) {
            rate.iter_mut().for_each(|rate| rate.take(amount));
        }
    }

    /// Until a request may go, from when that was last asked.
    pub fn wait(&self) -> Duration {
        self.rates.iter().flatten().map(Rate::wait).max().unwrap_or_default()
    }

    /// Books a login, and returns how long it has to wait.
    pub fn book_login(&mut self, now: Instant) -> Duration {
        self.logins.available(now);
        let wait = self.logins.wait();
        self.logins.take(if wait < LONGEST_LOGIN { 1.0 } else { 0.0 });
        wait.min(LONGEST_LOGIN)
    }

    /// How many clients this gateway may have, beside those of the others.
    pub fn room_for_clients(&self, now: Instant) -> usize {
        let present = self.peers.iter().filter(|peer| now - peer.heard_at < CLIENTS_LAST);
        let elsewhere = present.fold(0usize, |sum, peer| sum.saturating_add(peer.usage.clients));
        self.max_clients.map_or(usize::MAX, |most| most.saturating_sub(elsewhere))
    }

    pub fn hear(&mut self, name: &str, usage: Usage, now: Instant) {
        for (rate, report) in self.rates.iter_mut().zip(usage.rates) {
            rate.iter_mut().for_each(|rate| rate.hear(report));
        }
        match self.peers.iter_mut().find(|peer| peer.name == name) {
            Some(peer) => (peer.usage, peer.heard_at) = (usage, now),
            None => self.peers.push(Peer { name: name.into(), usage, heard_at: now }),
        }
    }

    /// Ends a period. Returns what the other gateways need to hear, if anything.
    pub fn report(&mut self, clients: usize, period: Duration, now: Instant) -> Option<Usage> {
        self.peers.retain(|peer| now - peer.heard_at < CLIENTS_LAST);
        let mut usage =
            Usage { clients: self.max_clients.map_or(0, |_| clients), ..Usage::default() };
        for (index, rate) in self.rates.iter_mut().enumerate() {
            let Some(rate) = rate else { continue };
            let fresh = self.peers.iter().filter(|peer| now - peer.heard_at < WANTS_LAST);
            let mut others: Vec<f64> = fresh.map(|peer| peer.usage.rates[index].wanted).collect();
            usage.rates[index] = rate.report(period, &mut others, now);
        }
        let (told, told_at) = self.last_told;
        let is_news = usage != told
            || usage.rates != [Report::default(); 2]
            || (usage.clients > 0 && now - told_at >= REPEAT_CLIENTS);
        is_news.then(|| {
            self.last_told = (usage, now);
            usage
        })
    }

    /// Whether reports can stop until the tenant is used again, here or elsewhere.
    pub fn rest(&mut self, now: Instant) -> bool {
        let (told, told_at) = self.last_told;
        let is_at_rest =
            self.peers.is_empty() && told == Usage::default() && now - told_at >= WANTS_LAST;
        if is_at_rest {
            self.rates.iter_mut().flatten().for_each(Rate::start_afresh);
        }
        is_at_rest
    }
}

#[cfg(test)]
mod tests {
    use cotenant_tenancy::config::WhenOverRate;

    use super::*;

    const PERIOD: Duration = Duration::from_millis(50);
    const SETTINGS: Rates = Rates {
        max_ops: Some(1000),
        max_bandwidth: None,
        when_over: WhenOverRate::Slow,
        burst: Duration::from_millis(100),
        max_clients: Some(10),
        login_rate: 100,
    };

    #[test]
    fn a_reload_does_not_refill_the_bucket() {
        let now = Instant::now();
        let mut limiter = Limiter::new(&SETTINGS, now);
        assert_eq!(limiter.available(now), [100, u64::MAX]);
        limiter.take(100, 0);
        limiter.configure(&SETTINGS, now);
        assert_eq!(limiter.available(now)[0], 0);
        limiter.configure(&Rates { max_ops: None, ..SETTINGS }, now);
        assert_eq!(limiter.available(now)[0], u64::MAX);
    }

    #[test]
    fn a_silent_gateway_gives_up_its_share_and_its_clients() {
        let now = Instant::now();
        let mut limiter = Limiter::new(&SETTINGS, now);
        let busy = Report { used: 0.0, wanted: f64::INFINITY };
        limiter.hear("other", Usage { rates: [busy; 2], clients: 7 }, now);
        assert_eq!(limiter.report(0, PERIOD, now), None);
        assert_eq!((limiter.available(now)[0], limiter.room_for_clients(now)), (50, 3));
        assert!(!limiter.rest(now));

        let later = now + CLIENTS_LAST;
        limiter.report(0, PERIOD, later);
        assert_eq!((limiter.available(later + WANTS_LAST)[0], limiter.rest(later)), (100, true));
        assert_eq!(limiter.room_for_clients(later), 10);
    }

    #[test]
    fn logins_are_spaced_out_but_never_wait_long() {
        let now = Instant::now();
        let mut limiter = Limiter::new(&SETTINGS, now);
        let waits: Vec<_> = (0..500).map(|_| limiter.book_login(now).as_millis()).collect();
        assert_eq!((waits[2], waits[52], waits[499]), (0, 500, 1000));
        assert_eq!(limiter.book_login(now + Duration::from_millis(1100)), Duration::ZERO);
    }
}
