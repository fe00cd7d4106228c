//! Looking at one request in many.
//!
//! A run of the fast path ends where the tenant's countdown does. The next request goes alone, so
//! its key is at hand and its reply can be told from the others.

use std::cell::Cell;
use std::mem;
use std::rc::Rc;

use cotenant_commands::{Command, Flags};
use cotenant_resp::Request;
use rand::prelude::*;

use super::Name;
use super::window::{LEAST_GAP, Window, gap_for};
use crate::client::ClientId;
use crate::tenant::LocalTenant;
use crate::worker::Worker;

/// Longer names are cut. They are reported, but neither measured nor served as hot.
const LONGEST_NAME: usize = 1024;

pub struct Countdown {
    left: Cell<i64>,
    /// The requests that the next sample stands for.
    gap: Cell<u32>,
}

impl Default for Countdown {
    fn default() -> Self {
        Self { left: i64::from(LEAST_GAP).into(), gap: LEAST_GAP.into() }
    }
}

impl Countdown {
    /// How many requests may pass before the one that is sampled.
    #[inline]
    pub fn left(&self) -> u32 {
        self.left.get().max(0) as u32
    }

    #[inline]
    pub fn count(&self, requests: u32) {
        self.left.set(self.left.get() - i64::from(requests));
    }

    #[inline]
    pub(super) fn is_due(&self) -> bool {
        self.left.get() < 0
    }

    /// At random, so that it cannot fall in step with a pipeline's pattern.
    fn restart(&self, gap: u32, rng: &mut SmallRng) {
        self.gap.set(gap);
        self.left.set(rng.random_range(0..2 * gap - 1).into());
    }
}

/// A sampled request whose reply is to be added to its key's bytes.
pub struct Sample {
    tenant: Rc<LocalTenant>,
    name: Name,
    weight: u64,
}

impl Sample {
    pub fn add_bytes(&self, bytes: usize) {
        let window = &mut *self.tenant.hot.window.borrow_mut();
        window.keys.entry(self.name.clone()).or_default().bytes += self.weight * bytes as u64;
    }
}

/// A client just before a request off the fast path.
#[derive(Clone, Copy)]
pub struct Before {
    launches: u64,
    unsent_bytes: usize,
}

impl Worker {
    #[inline]
    pub fn before_request(&self, id: ClientId) -> Before {
        Before { launches: self.hot.launches, unsent_bytes: self.clients[id].outbox.len() }
    }

    /// For a request off the fast path that has been counted.
    #[inline]
    pub fn sample_if_due(&mut self, id: ClientId, request: Request, before: Before) {
        let client = &self.clients[id];
        let tenant = client.session.tenant.as_ref();
        let Some(tenant) = tenant.filter(|tenant| tenant.hot.countdown.is_due()).cloned() else {
            return;
        };
        let answered = client.outbox.len().saturating_sub(before.unsent_bytes);
        let command = self.nodes[tenant.node()].table.resolve(request).ok().copied();
        let Some(sample) = self.take_sample(id, &tenant, command, request) else { return };
        let link = self.links.get_mut(self.hot.last_link);
        let link = link.filter(|_| self.hot.launches != before.launches);
        let is_own = |client: Option<(ClientId, _)>| client.is_some_and(|(its, _)| its == id);
        match link.and_then(|link| link.pending.iter_mut().rfind(|it| is_own(it.client))) {
            Some(entry) => entry.sample = Some(sample.into()),
            None => sample.add_bytes(answered),
        }
    }

    /// `None` for a request that names no key. Of several keys, one stands for all.
    pub(super) fn take_sample(
        &mut self,
        id: ClientId,
        tenant: &Rc<LocalTenant>,
        command: Option<Command>,
        request: Request,
    ) -> Option<Sample> {
        let (countdown, mut window) = (&tenant.hot.countdown, tenant.hot.window.borrow_mut());
        // Identical reads that were served together can overshoot.
        let gap = countdown.gap.get();
        let weight = u64::from(gap) + (countdown.left.get() + 1).unsigned_abs();
        if !mem::replace(&mut window.is_listed, true) {
            self.hot.active.push(tenant.clone());
        }
        (window.samples, window.requests) = (window.samples + 1, window.requests + weight);
        self.hot.samples += 1;
        countdown.restart(window.gap_after_sample(gap, self.hot.samples), &mut self.hot.rng);

        let (command, mut keys) = (command?, Vec::new());
        command.keys.for_each(request, |at| keys.push(at));
        let at = *keys.choose(&mut self.hot.rng)?;
        let key = &request.arg(at)[..request.arg(at).len().min(LONGEST_NAME)];
        let name = Name { database: self.clients[id].session.database, key: key.into() };
        let all = (window.samples, window.requests);
        let (load, requests) = (window.keys.entry(name.clone()).or_default(), keys.len() as u64);
        load.samples += 1;
        load.requests += weight * requests;
        load.bytes += weight * request.bytes().len() as u64;
        if !command.flags.has(Flags::READONLY) {
            load.writes += weight * requests;
        } else if command.flags.has(Flags::REPEATABLE) && at == 1 {
            (load.read_samples, load.reads) =
                (load.read_samples + 1, load.reads + weight * requests);
            tenant.consider_hot(key, &command, *load, all);
        }
        Some(Sample { tenant: tenant.clone(), name, weight })
    }

    /// Hands the samples over, and lets go of keys that have cooled.
    pub fn sum_up_samples(&mut self) {
        let mut active = mem::take(&mut self.hot.active);
        let of_worker: u64 = active.iter().map(|it| it.hot.window.borrow().requests).sum();
        let mut windows = Vec::with_capacity(active.len());
        active.retain(|tenant| {
            let (hot, window) = (&tenant.hot, tenant.hot.window.take());
            hot.countdown.restart(gap_for(of_worker), &mut self.hot.rng);
            tenant.review_hot_keys(&window, self.now);
            let stays = self.is_current(tenant) && (window.samples > 0 || hot.keys.is_any());
            *hot.window.borrow_mut() = Window { is_listed: stays, ..Window::default() };
            windows.push((tenant.clone(), window));
            stays
        });
        (self.hot.active, self.hot.samples) = (active, 0);
        windows.retain(|(tenant, _)| self.is_current(tenant));
        self.tidy_cache_feeds();
        self.measure_keys(&windows);
        let findings = &self.shared.findings;
        for (tenant, window) in windows {
            findings.board.lock().add(&tenant.id, window);
        }
        if self.index == 0 {
            findings.close_tick();
        }
    }
}
