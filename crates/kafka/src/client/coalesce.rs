//! One request for all who ask at about the same time.

use std::collections::HashMap;
use std::hash::Hash;
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;

use crate::{Error, Result};

type Answer<T> = Arc<OnceLock<Result<T>>>;

pub(crate) struct Coalescer<K, T> {
    asked: Mutex<HashMap<K, Answer<T>>>,
    turn: tokio::sync::Mutex<()>,
}

impl<K, T> Default for Coalescer<K, T> {
    fn default() -> Self {
        Self { asked: Mutex::default(), turn: tokio::sync::Mutex::default() }
    }
}

impl<K: Clone + Eq + Hash, T: Clone> Coalescer<K, T> {
    /// `request` gets every key that is waited for. If its caller is cancelled, the next one asks.
    pub async fn get<F>(&self, key: K, request: impl FnOnce(Vec<K>) -> F) -> Result<T>
    where
        F: Future<Output = Result<HashMap<K, Result<T>>>>,
    {
        let answer = self.asked.lock().entry(key).or_default().clone();
        let _turn = self.turn.lock().await;
        if answer.get().is_none() {
            tokio::task::yield_now().await;
            let keys: Vec<K> = self.asked.lock().keys().cloned().collect();
            let mut answers = request(keys.clone()).await;
            let mut asked = self.asked.lock();
            for key in keys {
                let result = match &mut answers {
                    Ok(answers) => answers.remove(&key),
                    Err(error) => Some(Err(error.clone())),
                };
                let result = result.unwrap_or_else(|| Err(Error::unanswered("look up a topic")));
                asked.remove(&key).map(|waiter| waiter.set(result));
            }
        }
        answer.get().expect("the request had this key").clone()
    }
}
