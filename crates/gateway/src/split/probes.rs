//! The volleys that a worker has fired since it last wrote to its links, and the probes that they
//! share. Those go last on each link, so they run after every command that they vouch for.

use std::cell::RefCell;
use std::mem;
use std::rc::Rc;

use cotenant_split::{Kind, Probes};

use super::volleys::Flight;
use crate::backend::LinkId;
use crate::client::ClientId;
use crate::worker::Worker;

/// A client's volley, and one of its lanes.
type Waiter = (ClientId, Rc<RefCell<Flight>>, u8);

#[derive(Default)]
pub struct Volleys {
    pub(super) fired: usize,
    /// What the worker's count of launches would be if it had launched nothing else since.
    pub(super) launches: u64,
    asked: Vec<(LinkId, Probes, Vec<Waiter>)>,
}

impl Volleys {
    pub(super) fn ask(&mut self, link: LinkId, kind: Kind, waiter: Waiter) {
        let flight = waiter.1.borrow();
        let known = self.asked.iter().rposition(|it| it.0 == link && it.1.serves(&flight.volley));
        let at = known.unwrap_or_else(|| {
            self.asked.push((link, Probes::new(kind, &flight.volley), Vec::new()));
            self.asked.len() - 1
        });
        flight.volley.ask(waiter.2, &mut self.asked[at].1);
        drop(flight);
        self.asked[at].2.push(waiter);
    }
}

impl Worker {
    /// At the end of a turn. Returns whether the links are to be written to now.
    #[inline]
    pub fn finish_volleys(&mut self) -> bool {
        let is_due = self.volleys.fired == 0 || self.send_probes_if_due();
        if is_due {
            self.volleys.launches = self.hot.launches;
        }
        is_due
    }

    #[inline(never)]
    fn send_probes_if_due(&mut self) -> bool {
        // Other requests are on the same links, and gain nothing by waiting.
        let (fired, others) = (self.volleys.fired, self.hot.launches - self.volleys.launches);
        let links = if others <= fired as u64 / 8 { self.unflushed_links.len() } else { 0 };
        if self.batching.holds_links(fired, links) {
            return false;
        }
        for (link, probes, waiters) in mem::take(&mut self.volleys).asked {
            self.send_then(link, probes.commands(), move |worker, replies| {
                let findings = probes.read(replies.unwrap_or_default());
                for (id, flight, lane) in waiters {
                    flight.borrow_mut().volley.learn(lane, &findings);
                    worker.arrive(id, flight, None);
                }
            });
        }
        true
    }
}
