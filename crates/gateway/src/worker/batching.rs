//! Waiting a moment for a fuller batch, when that costs clients little.
//!
//! Waking up and writing to a link cost the same for one request as for twenty. So a worker with
//! many busy clients naps instead of waking for each. It never does for a few clients, or for
//! those that come back so quickly that the nap would be much of their round trip. Clients that
//! pipeline wait mostly for the server, so when they are most of the load the nap grows.
//!
//! A split key scatters over several links what an ordinary key keeps on one, and each link wakes a
//! server. So such requests also wait on their links, for a few naps.

use std::time::{Duration, Instant};

const NAP: Duration = Duration::from_micros(50);
/// Among pipelines a nap is a fifth of a client's round trip, up to this.
const LONGEST_NAP: Duration = Duration::from_micros(150);
/// Requests in a run. With fewer, a longer nap saves nothing.
const LEAST_PIPELINE: u32 = 12;
const WINDOW: Duration = Duration::from_millis(10);
/// In a window. With fewer reads, a nap would seldom catch another.
const LEAST_READS: u32 = 200;
/// In a window. More would mean that a client's round trip is under eight naps.
const MOST_READS_PER_CLIENT: u32 = 25;
const LEAST_CLIENTS: u32 = 16;
/// A turn with this many events is full enough.
const FULL_TURN: usize = 16;
/// For which links are held.
const MOST_HELD_NAPS: u32 = 4;

pub struct Batching {
    window_start: Instant,
    reads: u32,
    clients: u32,
    pipelines: u32,
    /// `None` while naps are not worthwhile.
    nap: Option<Duration>,
    held_naps: u32,
}

impl Batching {
    pub fn new(now: Instant) -> Self {
        // By default the kernel may make a nap twice as long. If this fails, it merely does.
        #[cfg(target_os = "linux")]
        let _ = rustix::thread::set_current_timer_slack(std::num::NonZeroU64::new(5000));
        Self { window_start: now, reads: 0, clients: 0, pipelines: 0, nap: None, held_naps: 0 }
    }

    /// Whether links that have so many clients' scattered requests are to wait for more.
    pub fn holds_links(&mut self, clients: usize, links: usize) -> bool {
        let is_short = links > 1 && clients < FULL_TURN * links;
        let holds = self.nap.is_some() && is_short && self.held_naps < MOST_HELD_NAPS;
        self.held_naps = if holds { self.held_naps + 1 } else { 0 };
        holds
    }

    /// Its nap is then taken although the links are waiting.
    #[inline]
    pub fn is_holding(&self) -> bool {
        self.held_naps > 0
    }

    /// `last_read` is when this client was read before.
    #[inline]
    pub fn note_read(&mut self, last_read: Instant) {
        self.reads += 1;
        self.clients += u32::from(last_read < self.window_start);
    }

    #[inline]
    pub fn note_run(&mut self, requests: u32) {
        self.pipelines += u32::from(requests >= LEAST_PIPELINE);
    }

    /// How long to nap after a turn that had this many events.
    #[inline]
    pub fn nap(&mut self, now: Instant, events: usize) -> Option<Duration> {
        let elapsed = now - self.window_start;
        if elapsed >= WINDOW {
            let is_worthwhile = elapsed < 2 * WINDOW
                && self.clients >= LEAST_CLIENTS
                && (LEAST_READS..=self.clients * MOST_READS_PER_CLIENT).contains(&self.reads);
            self.nap = is_worthwhile.then(|| match 4 * self.pipelines >= 3 * self.reads {
                true => (WINDOW * self.clients / self.reads / 5).min(LONGEST_NAP),
                false => NAP,
            });
            (self.window_start, self.reads, self.clients, self.pipelines) = (now, 0, 0, 0);
        }
        match self.is_holding() {
            true => Some(NAP),
            false => self.nap.filter(|_| (1..FULL_TURN).contains(&events)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn before_the_end(clients: u32, reads_each: u32) -> Batching {
        let before = Instant::now();
        let start = before + WINDOW;
        let mut batching = Batching::new(start);
        for round in 0..reads_each {
            (0..clients).for_each(|_| batching.note_read(if round == 0 { before } else { start }));
        }
        batching
    }

    fn after(clients: u32, reads_each: u32) -> (Batching, bool) {
        let mut batching = before_the_end(clients, reads_each);
        let naps = batching.nap(batching.window_start + WINDOW, 1).is_some();
        (batching, naps)
    }

    fn naps_after(clients: u32, reads_each: u32) -> bool {
        after(clients, reads_each).1
    }

    #[test]
    fn links_are_held_briefly_and_only_for_a_crowd() {
        let mut batching = after(50, 10).0;
        assert_eq!(
            [0; 6].map(|_| batching.holds_links(5, 3)),
            [true, true, true, true, false, true]
        );
        assert!(!batching.holds_links(5, 1) && !batching.holds_links(48, 3));
        assert!(!after(8, 25).0.holds_links(5, 3));
    }

    #[test]
    fn naps_grow_only_among_pipelines() {
        let nap = |reads_each, pipelines| {
            let mut batching = before_the_end(50, reads_each);
            (0..pipelines).for_each(|_| batching.note_run(16));
            batching.nap(batching.window_start + WINDOW, 1).unwrap().as_micros()
        };
        assert_eq!([nap(20, 1000), nap(5, 250), nap(5, 125)], [100, 150, 50]);
    }

    #[test]
    fn only_many_busy_clients_are_made_to_wait() {
        assert!(naps_after(50, 10));
        assert!(!naps_after(1, 200) && !naps_after(8, 25), "few clients");
        assert!(!naps_after(50, 1), "a light load");
        assert!(!naps_after(20, 100), "quick round trips");
    }
}
