//! Work that takes several steps, such as KEYS, written as `async` code and run by its worker.
//!
//! A task cannot borrow the worker across an `await`. It leaves a closure instead, which the
//! worker runs once the task has yielded. Plain requests never come here.

use std::cell::Cell;
use std::future::{Future, poll_fn};
use std::pin::Pin;
use std::rc::Rc;
use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker};
use std::time::Duration;

use futures_channel::oneshot;

use super::Worker;
use crate::shared::Shared;

slotmap::new_key_type! { pub struct TaskId; }

pub type Boxed<T> = Pin<Box<dyn Future<Output = T>>>;
type Effect = Box<dyn FnOnce(&mut Worker, TaskId)>;

thread_local! {
    static EFFECT: Cell<Option<Effect>> = const { Cell::new(None) };
}

pub struct Task {
    future: Boxed<()>,
    waker: Waker,
}

/// Wakes a task from any thread.
struct Remote {
    shared: Arc<Shared>,
    worker: usize,
    task: TaskId,
}

impl Wake for Remote {
    fn wake(self: Arc<Self>) {
        let task = self.task;
        self.shared.workers[self.worker].post(move |worker| worker.woken_tasks.push(task));
    }
}

impl Worker {
    pub fn spawn(&mut self, future: impl Future<Output = ()> + 'static) {
        let id = self.tasks.insert_with_key(|task| {
            let remote = Remote { shared: self.shared.clone(), worker: self.index, task };
            Some(Task { future: Box::pin(future), waker: Arc::new(remote).into() })
        });
        self.woken_tasks.push(id);
    }

    pub(super) fn resume(&mut self, id: TaskId) {
        let Some(mut task) = self.tasks.get_mut(id).and_then(Option::take) else { return };
        while task.future.as_mut().poll(&mut Context::from_waker(&task.waker)).is_pending() {
            let Some(effect) = EFFECT.take() else {
                self.tasks[id] = Some(task);
                return;
            };
            effect(self, id);
        }
        self.tasks.remove(id);
    }
}

/// Gives a waiting task its value.
pub struct Resolver<T> {
    value: Rc<Cell<Option<T>>>,
    task: TaskId,
}

impl<T> Resolver<T> {
    pub fn resolve(self, worker: &mut Worker, value: T) {
        self.value.set(Some(value));
        // A task that is running has left its slot, and is polled again anyway.
        if worker.tasks.get(self.task).is_some_and(Option::is_some) {
            worker.woken_tasks.push(self.task);
        }
    }
}

/// Runs `start` on the worker, and waits until its resolver is used.
pub async fn defer<T: 'static>(start: impl FnOnce(&mut Worker, Resolver<T>) + 'static) -> T {
    let result = Rc::new(Cell::new(None));
    let value = result.clone();
    EFFECT.set(Some(Box::new(|worker, task| start(worker, Resolver { value, task }))));
    poll_fn(|_| result.take().map_or(Poll::Pending, Poll::Ready)).await
}

/// Runs `action` on the worker, with nothing else in between.
pub async fn with<T: 'static>(action: impl FnOnce(&mut Worker) -> T + 'static) -> T {
    defer(|worker, resolver| {
        let value = action(worker);
        resolver.resolve(worker, value);
    })
    .await
}

pub async fn sleep(delay: Duration) {
    defer(move |worker, resolver| worker.after(delay, |worker| resolver.resolve(worker, ()))).await;
}

/// Runs a task on every worker, this one included, and collects the results.
pub async fn everywhere<T, F>(start: impl FnOnce() -> F + Clone + Send + 'static) -> Vec<T>
where
    T: Send + 'static,
    F: Future<Output = T> + 'static,
{
    with(|worker| worker.shared.clone()).await.on_workers(start).await
}

impl Shared {
    /// Like `everywhere`, from any thread. A worker that has finished draining gives no result.
    pub async fn on_workers<T, F>(
        &self,
        start: impl FnOnce() -> F + Clone + Send + 'static,
    ) -> Vec<T>
    where
        T: Send + 'static,
        F: Future<Output = T> + 'static,
    {
        let mut answers = Vec::new();
        for mailbox in &self.workers {
            let (start, (sender, answer)) = (start.clone(), oneshot::channel());
            mailbox.post(|worker| worker.spawn(async { drop(sender.send(start().await)) }));
            answers.push(answer);
        }
        let mut results = Vec::new();
        for answer in answers {
            results.extend(answer.await);
        }
        results
    }
}

/// Asks every worker a question that needs no waiting.
pub async fn gather<T: Send + 'static>(
    ask: impl FnOnce(&mut Worker) -> T + Clone + Send + 'static,
) -> Vec<T> {
    everywhere(|| with(ask)).await
}

/// Runs a blocking call on a thread of its own. `None` if no thread can be started.
pub async fn off_thread<T: Send + 'static>(call: impl FnOnce() -> T + Send + 'static) -> Option<T> {
    let (sender, answer) = oneshot::channel();
    std::thread::Builder::new().spawn(|| drop(sender.send(call()))).ok()?;
    answer.await.ok()
}
