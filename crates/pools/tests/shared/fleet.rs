use std::sync::Arc;
use std::time::Duration;

use cotenant_pools::{Fleet, Pool};
use cotenant_testkit::{Cluster, Flavor, Server};
use tokio::runtime::Handle;

use crate::{clustered, standalone, until};

const PATIENT: Duration = Duration::from_secs(60);

/// Gateways that know each other, and answer the topic `name` with theirs.
async fn gateways<const N: usize>(pools: &[Arc<Pool>]) -> [Arc<Fleet>; N] {
    let fleets = std::array::from_fn(|n| Fleet::new(&format!("g{n}"), Handle::current()));
    for fleet in fleets.clone() {
        fleet.meet_on(pools.iter().cloned());
        let mut questions = fleet.subscribe("name");
        tokio::spawn(async move {
            while let Some(question) = questions.recv().await {
                fleet.answer(&question, fleet.name.as_bytes());
            }
        });
    }
    let has_met = |fleet: &Arc<Fleet>| fleet.is_connected() && fleet.peers().len() == N - 1;
    until("all have met", || fleets.iter().all(has_met)).await;
    fleets
}

#[tokio::test]
async fn a_question_tells_answers_from_silence_and_waits_for_no_leaver() {
    let cluster = Cluster::start(Flavor::Redis70, 2, &[]);
    let [asker, _, deaf] = gateways(&[clustered("big", &cluster)]).await;
    let answers = asker.ask("name", b"", PATIENT).await;
    assert_eq!(Vec::from_iter(answers.bodies.into_values()), [b"g1", b"g2"]);

    let _unread = deaf.subscribe("name");
    assert!(asker.ask("name", b"", Duration::from_millis(200)).await.silent.contains(&deaf.name));
    let (answers, ()) = tokio::join!(asker.ask("name", b"", PATIENT), deaf.leave());
    assert_eq!((answers.bodies.len(), answers.silent.len()), (1, 0));
    assert_eq!(asker.peers(), ["g1"]);
}

#[tokio::test]
async fn messages_arrive_once_and_take_another_pool_when_one_is_down() {
    let [mut first, second] = [Flavor::Redis8, Flavor::Valkey9].map(Server::start);
    let [a, b] = gateways(&[standalone("first", &first), standalone("second", &second)]).await;
    let mut heard = b.subscribe("count");
    for count in 0..100 {
        a.broadcast("count", &[count]);
        let message = heard.recv().await.unwrap();
        assert_eq!((message.from.as_str(), message.body), ("g0", vec![count]));
    }
    first.process().freeze();
    until("broadcasts go round the frozen pool", || {
        a.broadcast("count", b"again");
        heard.try_recv().is_ok_and(|message| message.body == b"again")
    })
    .await;
    assert_eq!(a.ask("name", b"", PATIENT).await.bodies["g1"], b"g1");
}

#[tokio::test]
async fn a_gateway_without_pools_is_alone() {
    let fleet = Fleet::new("only", Handle::current());
    let answers = fleet.ask("name", b"", PATIENT).await;
    assert!(answers.bodies.is_empty() && answers.silent.is_empty() && !fleet.is_connected());
}
