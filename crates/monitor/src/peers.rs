//! The report that each gateway sends the others at every step, and which of them leads.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use cotenant_tenancy::TenantId;
use serde::{Deserialize, Serialize};
use tokio::time::sleep;

use crate::activity::Activity;
use crate::history::STEP;
use crate::sampler::{Sample, Sampler, Unreported};
use crate::{Monitor, encode, now_ms};

const TOPIC: &str = "monitor-report";
/// Steps are aligned on the clock, so the others' reports arrive within this.
const GRACE: Duration = Duration::from_millis(250);
/// A gateway that has not reported for this long is taken to have no monitor.
const SILENCE: Duration = Duration::from_secs(10);

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Member {
    pub name: String,
    pub started_ms: u64,
    pub clients: usize,
    pub requests_per_second: f64,
    pub has_webhook: bool,
    /// The pools that it is scanning, or is about to.
    pub scanning: Vec<String>,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct Report {
    from: Member,
    total: Activity,
    tenants: Vec<(TenantId, Activity)>,
}

pub struct Peers {
    own: Member,
    started: Instant,
    heard: BTreeMap<String, Member>,
}

impl Peers {
    pub fn new(name: &str) -> Self {
        let own = Member { name: name.into(), started_ms: now_ms(), ..Member::default() };
        Self { own, started: Instant::now(), heard: BTreeMap::new() }
    }

    /// This gateway and those of `live` that have reported, the leader first: the oldest, whose
    /// history is the longest, unless another has a webhook and it has none.
    fn members(&self, live: &[String]) -> Vec<Member> {
        let others = live.iter().filter_map(|name| self.heard.get(name));
        let mut all = Vec::from_iter(others.chain([&self.own]).cloned());
        all.sort_by_key(|it| (!it.has_webhook, it.started_ms, it.name.clone()));
        all
    }

    /// A new gateway first waits to hear of older ones.
    fn leads(&self, live: &[String], now: Instant) -> bool {
        let (age, members) = (now - self.started, self.members(live));
        let knows_all = members.len() > live.len();
        age >= if knows_all { STEP } else { SILENCE } && members[0].name == self.own.name
    }
}

impl Monitor {
    pub(crate) fn members(&self) -> Vec<Member> {
        self.peers.lock().members(&self.gateway.peers())
    }

    pub(crate) fn leads(&self) -> bool {
        self.peers.lock().leads(&self.gateway.peers(), Instant::now())
            && !self.gateway.is_draining()
    }

    pub(crate) async fn keep_reporting(self: Arc<Self>) {
        let (mut sampler, mut unreported) = (Sampler::default(), Unreported::default());
        let (step_ms, mut before) = (STEP.as_millis() as u64, Instant::now());
        loop {
            sleep(Duration::from_millis(step_ms - now_ms() % step_ms)).await;
            let Sample { frame, clients, gone } = sampler.sample(&self.gateway);
            gone.iter().for_each(|tenant| self.history.lock().forget(tenant));
            let start_ms = now_ms().saturating_sub(step_ms / 2);
            let seconds = std::mem::replace(&mut before, Instant::now()).elapsed().as_secs_f64();
            let (live, scanning) = (self.gateway.peers(), self.scans.queued());
            let from = {
                let peers = &mut *self.peers.lock();
                peers.heard.retain(|name, _| live.contains(name));
                peers.own.clients = clients;
                peers.own.requests_per_second = frame.total.rates(seconds).requests_per_second;
                peers.own.has_webhook = self.gateway.config().alerts.webhook.is_some();
                peers.own.scanning = scanning;
                peers.own.clone()
            };
            if !live.is_empty() {
                let report =
                    Report { from, total: frame.total, tenants: unreported.next_report(&frame) };
                self.gateway.fleet().broadcast(TOPIC, &encode(&report));
            }
            self.history.lock().incoming.add(&frame.total, &frame.tenants);
            sleep(GRACE).await;
            self.history.lock().close(start_ms, seconds);
        }
    }

    pub(crate) async fn keep_listening(self: Arc<Self>) {
        let mut reports = self.gateway.fleet().subscribe(TOPIC);
        while let Some(message) = reports.recv().await {
            let Ok(report) = serde_json::from_slice::<Report>(&message.body) else { continue };
            let tenants = report.tenants.iter().map(|(id, activity)| (id, activity));
            self.history.lock().incoming.add(&report.total, tenants);
            self.peers.lock().heard.insert(message.from, report.from);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_oldest_gateway_with_a_webhook_leads_and_a_new_one_listens_first() {
        let mut peers = Peers::new("own");
        let (start, live) = (peers.started, ["other".to_owned()]);
        assert!(!peers.leads(&[], start) && peers.leads(&[], start + STEP));
        assert!(!peers.leads(&live, start + STEP) && peers.leads(&live, start + SILENCE));
        peers.heard.insert("other".into(), Member { name: "other".into(), ..Member::default() });
        assert!(!peers.leads(&live, start + SILENCE) && peers.leads(&[], start + SILENCE));
        peers.own.has_webhook = true;
        assert!(peers.leads(&live, start + STEP));
    }
}
