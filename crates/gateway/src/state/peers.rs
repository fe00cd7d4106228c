//! Questions between gateways, in JSON.

use std::sync::Arc;
use std::time::{Duration, Instant};

use cotenant_pools::Answers;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::shared::Shared;

/// After this long a question is asked again, in case it or its answer was lost.
const REPEAT: Duration = Duration::from_millis(500);

pub fn tell_peers(shared: &Shared, topic: &str, news: &impl Serialize) {
    shared.fleet.broadcast(topic, &encode(news));
}

/// Asks until each gateway has answered or is gone, or `patience` is over. The first answer counts.
pub async fn ask_peers(
    shared: &Shared,
    topic: &str,
    question: &impl Serialize,
    patience: Duration,
) -> Answers {
    let (body, deadline) = (encode(question), Instant::now() + patience);
    let (mut answers, mut wait) = (Answers::default(), REPEAT);
    loop {
        let left = deadline.saturating_duration_since(Instant::now());
        let mut round = shared.fleet.ask(topic, &body, wait.min(left)).await;
        round.bodies.append(&mut answers.bodies);
        let live = shared.fleet.peers();
        round.silent.retain(|name| live.contains(name) && !round.bodies.contains_key(name));
        answers = round;
        if answers.silent.is_empty() || Instant::now() >= deadline {
            return answers;
        }
        wait += REPEAT / 2;
    }
}

fn encode(message: &impl Serialize) -> Vec<u8> {
    serde_json::to_vec(message).expect("messages have text for keys")
}

/// `take` is called in the order of arrival, and what it returns runs as a task of its own.
pub fn serve_peers<Q: DeserializeOwned, F: Future<Output = Vec<u8>> + Send + 'static>(
    shared: &Arc<Shared>,
    topic: &str,
    mut take: impl FnMut(Arc<Shared>, Q) -> F + Send + 'static,
) {
    let (mut questions, shared) = (shared.fleet.subscribe(topic), shared.clone());
    shared.control.clone().spawn(async move {
        while let Some(message) = questions.recv().await {
            let Ok(question) = serde_json::from_slice(&message.body) else { continue };
            let (answer, fleet) = (take(shared.clone(), question), shared.fleet.clone());
            tokio::spawn(async move { fleet.answer(&message, &answer.await) });
        }
    });
}
