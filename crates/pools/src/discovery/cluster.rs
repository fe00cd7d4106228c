//! A cluster's layout, from what each node says of itself.
//!
//! A slot belongs to the node that claims it with the highest epoch, as in the cluster itself. What
//! nodes say of each other lags, and counts only for slots whose owner has not answered.

use std::collections::{HashMap, HashSet};
use std::ops::Range;
use std::time::Duration;

use cotenant_resp::{Commands, Frame};
use cotenant_tenancy::config::Endpoint;
use cotenant_tenancy::slots::SLOTS;
use tokio::sync::mpsc;
use tokio::task::{AbortHandle, JoinSet};
use tokio::time::Instant;

use super::{Failures, Finder, Survey, poll};
use crate::redirect::announced;
use crate::{Connection, Error, Layout, Shard};

/// A slot can move without any change to what CLUSTER INFO shows.
const FULL_PERIOD: Duration = Duration::from_secs(1);
/// How long a silent node's claims stand.
const MEMORY: Duration = Duration::from_secs(10);

#[derive(PartialEq)]
struct View {
    epoch: u64,
    spans: Vec<Span>,
}

#[derive(PartialEq)]
struct Span {
    slots: Range<usize>,
    shard: Shard,
    is_own: bool,
}

#[derive(Default)]
struct Slots {
    signs: Vec<u64>,
    read_at: Option<Instant>,
}

impl Survey for Slots {
    type Answer = View;

    async fn ask(
        &mut self,
        connection: &mut Connection,
        at: &Endpoint,
        is_doubted: bool,
    ) -> Result<Option<View>, Error> {
        let info = Commands::one(&["CLUSTER", "INFO"]);
        if !is_doubted && self.read_at.is_some_and(|read_at| read_at.elapsed() < FULL_PERIOD) {
            let reply = connection.call(&info).await?;
            if signs(Error::check_all::<1>(&reply)?[0]) == self.signs {
                return Ok(None);
            }
        }
        let all = info.and(&["CLUSTER", "MYID"]).and(&["CLUSTER", "SLOTS"]);
        let replies = connection.call(&all).await?;
        let [info, id, slots] = Error::check_all(&replies)?;
        (self.signs, self.read_at) = (signs(info), Some(Instant::now()));
        let spans = slots.items().filter_map(|entry| span(entry, id, at)).collect();
        Ok(Some(View { epoch: self.signs[0], spans }))
    }
}

/// The node's own epoch, and then what a failover changes.
fn signs(info: Frame) -> Vec<u64> {
    let lines = info.text().unwrap_or_default().lines();
    let read = |name| lines.clone().find_map(|line| line.strip_prefix(name)?.parse().ok());
    ["cluster_my_epoch:", "cluster_current_epoch:", "cluster_slots_ok:"]
        .map(|name| read(name).unwrap_or(0))
        .to_vec()
}

fn span(entry: Frame, own_id: Frame, asked: &Endpoint) -> Option<Span> {
    let slot = |index| usize::try_from(entry.item(index)?.int()?).ok().filter(|slot| *slot < SLOTS);
    let endpoint = |node: Frame| {
        let host = announced(node.item(0)?.text().unwrap_or_default(), asked);
        Some(Endpoint { host, port: node.item(1)?.int()?.try_into().ok()? })
    };
    let mut replicas: Vec<_> = entry.items().skip(3).filter_map(endpoint).collect();
    replicas.sort();
    Some(Span {
        slots: slot(0)?..slot(1)? + 1,
        shard: Shard { primary: endpoint(entry.item(2)?)?, replicas },
        is_own: entry.item(2)?.item(2)?.string() == own_id.string(),
    })
}

/// `views` are oldest first.
fn merge(views: &[(Endpoint, View, Instant)]) -> Option<Layout> {
    let mut views: Vec<_> = views.iter().map(|(_, view, _)| view).collect();
    let hearsay = views.iter().rev().find(|view| !view.spans.is_empty()).copied()?;
    views.sort_by_key(|view| view.epoch);
    let claims = views.iter().flat_map(|view| &view.spans).filter(|span| span.is_own);
    let mut owners = vec![None; SLOTS];
    for span in hearsay.spans.iter().chain(claims) {
        owners.get_mut(span.slots.clone()).unwrap_or_default().fill(Some(&span.shard));
    }
    Layout::of_slots(owners.into_iter())
}

pub async fn follow(finder: Finder, seeds: Vec<Endpoint>) {
    let (sender, mut answers) = mpsc::channel(64);
    let (mut tasks, mut pollers) = (JoinSet::new(), HashMap::<Endpoint, AbortHandle>::new());
    let mut views: Vec<(Endpoint, View, Instant)> = Vec::new();
    let mut failures = Failures::default();
    loop {
        let shards = views.iter().flat_map(|(_, view, _)| &view.spans).map(|span| &span.shard);
        let known = shards.flat_map(|shard| shard.replicas.iter().chain([&shard.primary]));
        let wanted: HashSet<_> = known.chain(&seeds).cloned().collect();
        pollers.extract_if(|at, _| !wanted.contains(at)).for_each(|(_, poller)| poller.abort());
        views.retain(|(at, ..)| wanted.contains(at));
        while tasks.try_join_next().is_some() {}
        for at in wanted {
            let start = |at: &Endpoint| {
                tasks.spawn(poll(finder.clone(), at.clone(), Slots::default(), sender.clone()))
            };
            pollers.entry(at).or_insert_with_key(start);
        }

        while let Some((at, answer)) = answers.recv().await {
            let old = views.iter().position(|(known, ..)| *known == at);
            match (answer, old) {
                (Ok(view), Some(old)) if views[old].1 == view => views[old].2 = Instant::now(),
                (Ok(view), _) => {
                    views.retain(|(known, ..)| *known != at);
                    views.push((at, view, Instant::now()));
                    break;
                }
                // With no other view, the last one still says whom to ask.
                (Err(_), Some(old)) if views[old].2.elapsed() > MEMORY && views.len() > 1 => {
                    views.remove(old);
                    break;
                }
                (Err(error), _) => failures.note(&finder, &seeds, at, &error),
            }
        }
        match merge(&views) {
            Some(layout) => finder.publish(layout),
            None => finder.fail("the cluster has no slots assigned".into()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(port: u16) -> Endpoint {
        Endpoint { host: "node".into(), port }
    }

    /// Node `own` says that all slots are `owner`'s.
    fn view(own: u16, epoch: u64, owner: u16) -> (Endpoint, View, Instant) {
        let shard = Shard { primary: at(owner), replicas: Vec::new() };
        let spans = vec![Span { slots: 0..SLOTS, shard, is_own: own == owner }];
        (at(own), View { epoch, spans }, Instant::now())
    }

    #[test]
    fn the_claim_with_the_highest_epoch_wins_over_later_word() {
        let owner = |views: &[_]| merge(views).unwrap().primary(7).port;
        assert_eq!(owner(&[view(2, 6, 2), view(1, 5, 1), view(3, 9, 1)]), 2);
        assert_eq!(owner(&[view(3, 9, 1)]), 1, "the owner has not answered");
    }
}
