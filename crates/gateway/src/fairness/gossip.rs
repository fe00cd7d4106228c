//! What gateways tell each other, off the request path, so that limits hold across them.
//!
//! A message is lines of text, and its topic holds the format's version:
//! - `t TENANT OPS_USED OPS_WANTED BYTES_USED BYTES_WANTED CLIENTS`
//! - `s SERVER TENANT`: who has used a server lately, with `*` for several tenants.

use std::fmt::Write;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use cotenant_pools::Fleet;

use super::limiter::Usage;
use super::rate::Report;
use crate::shared::Shared;

const TOPIC: &str = "fairness.1";
const PERIOD: Duration = Duration::from_millis(50);
const SERVERS_PERIOD: Duration = Duration::from_millis(500);

pub fn start_gossip(shared: &Arc<Shared>) {
    let (mut heard, weak) = (shared.fleet.subscribe(TOPIC), Arc::downgrade(shared));
    shared.control.spawn(tell(weak.clone()));
    shared.control.spawn(async move {
        while let Some(message) = heard.recv().await
            && let Some(shared) = weak.upgrade()
        {
            hear(&shared, &message.from, &String::from_utf8_lossy(&message.body));
        }
    });
}

async fn tell(shared: Weak<Shared>) {
    let (mut told_at, mut servers_told_at) = (Instant::now(), Instant::now());
    loop {
        tokio::time::sleep(PERIOD).await;
        let Some(shared) = shared.upgrade() else { return };
        let (now, mut text) = (Instant::now(), String::new());
        let period = now - std::mem::replace(&mut told_at, now);
        for tenant in shared.directory().tenants.values().filter(|t| t.fair.is_used.load(Relaxed)) {
            let mut limiter = tenant.fair.limiter.lock();
            match limiter.report(tenant.clients.load(Relaxed), period, now) {
                Some(usage) => write_usage(tenant.id.as_str(), usage, &mut text),
                None if limiter.rest(now) => tenant.fair.is_used.store(false, Relaxed),
                None => {}
            }
            if text.len() > Fleet::MAX_BODY / 2 {
                shared.fleet.broadcast(TOPIC, std::mem::take(&mut text).as_bytes());
            }
        }
        if now - servers_told_at >= SERVERS_PERIOD {
            servers_told_at = now;
            for (server, scheduler) in shared.schedulers.all() {
                let scheduler = scheduler.lock();
                let users = scheduler.recent_users(SERVERS_PERIOD, now);
                text.extend(users.map(|users| format!("s {server} {users}\n")));
            }
        }
        if !text.is_empty() {
            shared.fleet.broadcast(TOPIC, text.as_bytes());
        }
    }
}

fn hear(shared: &Shared, gateway: &str, text: &str) {
    let (directory, now) = (shared.directory(), Instant::now());
    for line in text.lines() {
        let mut words = line.split(' ');
        match (words.next(), words.next()) {
            (Some("t"), Some(id)) => {
                if let Some((tenant, usage)) = directory.tenants.get(id).zip(read_usage(words)) {
                    tenant.fair.limiter.lock().hear(gateway, usage, now);
                    tenant.fair.note_use();
                }
            }
            (Some("s"), Some(server)) if let Some(users) = words.next() => {
                shared.schedulers.of(server.into()).lock().note_remote(users, now);
            }
            _ => {}
        }
    }
}

fn write_usage(tenant: &str, Usage { rates: [ops, bytes], clients }: Usage, text: &mut String) {
    let [a, b, c, d] = [ops.used, ops.wanted, bytes.used, bytes.wanted];
    let _ = writeln!(text, "t {tenant} {a:.0} {b:.0} {c:.0} {d:.0} {clients}");
}

fn read_usage<'a>(mut words: impl Iterator<Item = &'a str>) -> Option<Usage> {
    let mut report = || {
        let used = words.next()?.parse::<i64>().ok()? as f64;
        Some(Report { used, wanted: words.next()?.parse().ok().filter(|wanted| *wanted >= 0.0)? })
    };
    Some(Usage { rates: [report()?, report()?], clients: words.next()?.parse().ok()? })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn usage_survives_the_trip_and_nonsense_is_ignored() {
        let rates =
            [(3.0, f64::INFINITY), (-70.0, 0.0)].map(|(used, wanted)| Report { used, wanted });
        let (usage, mut text) = (Usage { rates, clients: 4 }, String::new());
        write_usage("acme", usage, &mut text);
        assert_eq!(read_usage(text.trim_end().split(' ').skip(2)), Some(usage));
        for bad in ["", "1 1 1 1", "NaN 1 1 1 1", "1 NaN 1 1 1", "1 -1 1 1 1", "inf 1 1 1 1"] {
            assert_eq!(read_usage(bad.split(' ')), None, "{bad}");
        }
    }
}
