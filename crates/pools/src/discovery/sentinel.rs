//! The primary that Sentinels name.
//!
//! The Sentinel with the highest epoch is believed. It takes up to a second to see a promotion
//! that it has ordered, and writes to the old primary are lost meanwhile. So the replica that it
//! has chosen is followed as soon as that says that it is a primary.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use cotenant_resp::{Commands, Frame, Protocol};
use cotenant_tenancy::config::{Endpoint, Sentinels};
use tokio::sync::{mpsc, watch};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, timeout};

use super::{Failures, Finder, LEAST_PERIOD, PATIENCE, PERIOD, Survey, poll};
use crate::{Connection, Dialer, Error, Layout, Shard};

#[derive(Clone)]
struct Opinion {
    /// The epoch, and whether this is the promotion that will end it.
    rank: (u64, bool),
    shard: Shard,
    other_sentinels: Vec<Endpoint>,
}

struct Primary {
    name: String,
    /// For the pool's servers, not for the Sentinels.
    dialer: Dialer,
    is_failing_over: bool,
}

fn endpoint(entry: Frame) -> Option<Endpoint> {
    let text = |name| entry.field(name)?.text();
    Some(Endpoint { host: text("ip")?.into(), port: text("port")?.parse().ok()? })
}

fn has_flag(entry: Frame, flag: &str) -> bool {
    entry.field("flags").and_then(Frame::text).is_some_and(|all| all.split(',').any(|f| f == flag))
}

async fn is_primary(dialer: &Dialer, at: &Endpoint) -> bool {
    let asking = async {
        let hello = Commands::one(&["HELLO", "2"]);
        let reply = dialer.open(at, Protocol::Resp2).await?.call(&hello).await?;
        Ok::<_, Error>(
            Error::check_all::<1>(&reply)?[0].field("role").and_then(Frame::text) == Some("master"),
        )
    };
    timeout(PATIENCE, asking).await == Ok(Ok(true))
}

impl Survey for Primary {
    type Answer = Opinion;

    async fn ask(
        &mut self,
        connection: &mut Connection,
        _: &Endpoint,
        _: bool,
    ) -> Result<Option<Opinion>, Error> {
        let about = |subject| ["SENTINEL", subject, &self.name];
        let questions = Commands::one(&about("MASTER")).and(&about("REPLICAS"));
        let replies = connection.call(&questions.and(&about("SENTINELS"))).await?;
        let [master, replicas, sentinels] = Error::check_all(&replies)?;
        self.is_failing_over = has_flag(master, "failover_in_progress");
        let text = |name| master.field(name).and_then(Frame::text).unwrap_or_default();
        let mut rank = (text("config-epoch").parse().unwrap_or(0), false);
        let mut primary = endpoint(master);
        if let Some(chosen) = replicas.items().find(|r| has_flag(*r, "promoted")).and_then(endpoint)
        {
            // From this stage on, the epoch is already the new one.
            let is_confirmed = matches!(text("failover-state"), "reconf_slaves" | "update_config");
            if is_confirmed || is_primary(&self.dialer, &chosen).await {
                (primary, rank.1) = (Some(chosen), !is_confirmed);
            }
        }
        let primary = primary.ok_or_else(|| Error::Refused("it names no primary".into()))?;
        let healthy = replicas.items().filter(|replica| !has_flag(*replica, "s_down"));
        let mut replicas: Vec<_> =
            healthy.filter_map(endpoint).filter(|at| *at != primary).collect();
        replicas.sort();
        let other_sentinels = sentinels.items().filter_map(endpoint).collect();
        Ok(Some(Opinion { rank, shard: Shard { primary, replicas }, other_sentinels }))
    }

    fn period(&self) -> Duration {
        if self.is_failing_over { LEAST_PERIOD } else { PERIOD }
    }
}

/// Only makes polling prompt, so a connection that dies unnoticed does no harm.
async fn relay_events(dialer: Dialer, at: Endpoint, doubts: watch::Sender<()>) {
    let subscribe = Commands::one(&["SUBSCRIBE", "+switch-master", "+selected-slave"]);
    loop {
        if let Ok(mut connection) = dialer.open(&at, Protocol::Resp2).await
            && connection.send(&subscribe).await.is_ok()
        {
            while connection.listen().await.is_ok() {
                doubts.send_replace(());
            }
        }
        sleep(PATIENCE).await;
    }
}

pub async fn follow(finder: Finder, settings: Sentinels, doubts: watch::Sender<()>) {
    let Sentinels { addresses, master, tls, username, password } = settings;
    let tls = tls.as_deref().map(cotenant_tls::Connector::start);
    let dialer = Dialer { username, password, tls, ..finder.dialer.clone() };
    let asker = Finder { dialer, ..finder.clone() };
    let (sender, mut answers) = mpsc::channel(64);
    let mut pollers = HashMap::<Endpoint, JoinSet<()>>::new();
    let (mut believed, mut failures) = (None::<Opinion>, Failures::default());
    let mut others = HashMap::<Endpoint, Vec<Endpoint>>::new();
    let mut upheld_at = Instant::now();
    loop {
        let wanted: HashSet<_> = others.values().flatten().chain(&addresses).cloned().collect();
        pollers.retain(|at, _| wanted.contains(at));
        others.retain(|at, _| wanted.contains(at));
        for at in wanted {
            pollers.entry(at).or_insert_with_key(|at| {
                let (name, dialer) = (master.clone(), finder.dialer.clone());
                let survey = Primary { name, dialer, is_failing_over: false };
                let mut tasks = JoinSet::new();
                tasks.spawn(poll(asker.clone(), at.clone(), survey, sender.clone()));
                tasks.spawn(relay_events(asker.dialer.clone(), at.clone(), doubts.clone()));
                tasks
            });
        }
        let Some((at, answer)) = answers.recv().await else { return };
        match answer {
            Ok(opinion) => {
                others.insert(at, opinion.other_sentinels.clone());
                let is_upheld = upheld_at.elapsed() < PATIENCE;
                if is_better(&finder.dialer, &opinion, believed.as_ref(), is_upheld).await {
                    upheld_at = Instant::now();
                    finder.publish(Layout::single(opinion.shard.clone()));
                    believed = Some(opinion);
                }
            }
            Err(error) => failures.note(&finder, &addresses, at, &error),
        }
    }
}

/// `is_upheld` says that some Sentinel still holds the believed opinion.
async fn is_better(
    dialer: &Dialer,
    opinion: &Opinion,
    believed: Option<&Opinion>,
    is_upheld: bool,
) -> bool {
    let Some(believed) = believed else { return true };
    if opinion.shard.primary == believed.shard.primary {
        return opinion.rank >= believed.rank;
    }
    // A lower rank is right if a failover was given up, or the Sentinels were set up anew.
    opinion.rank > believed.rank
        || (!is_upheld
            && !is_primary(dialer, &believed.shard.primary).await
            && is_primary(dialer, &opinion.shard.primary).await)
}
