//! From this gateway's running counters to what has happened since it last looked.

use std::collections::HashMap;

use cotenant_gateway::{Gateway, Observed};
use cotenant_tenancy::TenantId;

use crate::activity::Activity;
use crate::history::Frame;

/// In one report to the other gateways. The rest add up until their turn comes.
const REPORTED_TENANTS: usize = 1000;

#[derive(Default)]
pub struct Sampler {
    last: HashMap<TenantId, Reading>,
    round: u64,
}

struct Reading {
    activity: Activity,
    /// An id that is used again has another.
    life: u32,
    round: u64,
}

#[derive(Default)]
pub struct Sample {
    pub frame: Frame,
    pub clients: usize,
    /// Tenants that are gone, even if another has the id by now.
    pub gone: Vec<TenantId>,
}

impl Sampler {
    pub fn sample(&mut self, gateway: &Gateway) -> Sample {
        let (mut sample, mut memory) = (Sample::default(), 0);
        self.round += 1;
        gateway.each_tenant(|tenant| {
            let (id, life) = (tenant.id(), tenant.life());
            let new = || Reading { activity: Activity::default(), life, round: 0 };
            let last = self.last.entry(id.clone()).or_insert_with(new);
            if last.life != life {
                *last = new();
                sample.gone.push(id.clone());
            }
            last.round = self.round;
            let used = tenant.used().map(|used| used.bytes);
            (sample.clients, memory) =
                (sample.clients + tenant.clients(), memory + used.unwrap_or(0));
            if let Some(news) = news_of(tenant, used, &mut last.activity) {
                sample.frame.add(&news, [(id, &news)]);
            }
        });
        sample.gone.extend(self.last.extract_if(|_, it| it.round < self.round).map(|(id, _)| id));
        sample.frame.total.memory_bytes = Some(memory);
        sample
    }
}

fn news_of(tenant: Observed, memory_bytes: Option<u64>, last: &mut Activity) -> Option<Activity> {
    let totals = tenant.totals();
    let before = (last.requests, last.bytes, last.memory_bytes.unwrap_or(0));
    if (totals.commands, totals.in_bytes + totals.out_bytes, memory_bytes.unwrap_or(0)) == before {
        return None;
    }
    let now = Activity { memory_bytes, ..Activity::of(&totals, &tenant.incidents()) };
    Some(Activity { memory_bytes, ..now.since(&std::mem::replace(last, now)) })
}

/// Activity that the other gateways have not been told of, and for how many reports.
#[derive(Default)]
pub struct Unreported(HashMap<TenantId, (Activity, u32)>);

impl Unreported {
    /// Half of the places go to the tenants that matter most, and half to those that have waited longest.
    pub fn next_report(&mut self, frame: &Frame) -> Vec<(TenantId, Activity)> {
        for (id, activity) in &frame.tenants {
            let activity = Activity { memory_bytes: None, ..*activity };
            if activity != Activity::default() {
                self.0.entry(id.clone()).or_default().0.add(&activity);
            }
        }
        let mut all = Vec::from_iter(self.0.drain());
        if all.len() > REPORTED_TENANTS {
            let half = REPORTED_TENANTS / 2;
            let importance = |it: &(_, (Activity, _))| it.1.0.importance(&frame.total);
            all.select_nth_unstable_by(half, |a, b| importance(b).total_cmp(&importance(a)));
            all[half..].select_nth_unstable_by_key(half, |it| std::cmp::Reverse(it.1.1));
            let left = all.drain(REPORTED_TENANTS..);
            self.0.extend(left.map(|(id, (activity, waits))| (id, (activity, waits + 1))));
        }
        all.into_iter().map(|(id, (activity, _))| (id, activity)).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reports_are_bounded_always_name_the_largest_and_lose_nothing() {
        let (mut frame, mut unreported) = (Frame::default(), Unreported::default());
        for n in 0..3000 {
            let activity =
                Activity { requests: if n == 7 { 999 } else { 1 }, ..Default::default() };
            frame.add(&activity, [(&format!("t{n}").parse().unwrap(), &activity)]);
        }
        let (mut heard, idle) = (Frame::default(), Frame::default());
        for round in 0..20 {
            let report = unreported.next_report(if round < 10 { &frame } else { &idle });
            assert!(report.len() <= REPORTED_TENANTS);
            assert!(round >= 10 || report.iter().any(|(id, _)| id.as_str() == "t7"));
            heard.add(&Activity::default(), report.iter().map(|(id, activity)| (id, activity)));
            assert!(round < 7 || heard.tenants.len() == 3000);
        }
        assert!(
            frame.tenants.iter().all(|(id, it)| heard.tenants[id].requests == 10 * it.requests)
        );
    }
}
