//! Clients that keep a gateway busy, and what a server says of their commands.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::thread::{self, JoinHandle};

use cotenant_testkit::{Client, Pool, Value, encode};

/// Each client repeats a pipeline until this is dropped. An error reply fails the test.
pub struct Load {
    stop: Arc<AtomicBool>,
    replies: Arc<AtomicU64>,
    threads: Vec<JoinHandle<()>>,
}

impl Load {
    pub fn start(
        clients: impl IntoIterator<Item = Client>,
        command: &[&str],
        depth: usize,
    ) -> Self {
        let (stop, replies) = (Arc::<AtomicBool>::default(), Arc::<AtomicU64>::default());
        let threads = clients.into_iter().map(|mut client| {
            let (stop, replies, batch) =
                (stop.clone(), replies.clone(), encode(command).repeat(depth));
            thread::spawn(move || {
                // One batch ahead, so that the gateway has a backlog while this thread waits for a core.
                client.write(&batch);
                while !stop.load(Relaxed) {
                    client.write(&batch);
                    for _ in 0..depth {
                        let reply = client.read();
                        assert!(!matches!(reply, Value::Error(_)), "{reply:?}");
                        replies.fetch_add(1, Relaxed);
                    }
                }
            })
        });
        Self { threads: threads.collect(), stop, replies }
    }

    pub fn replies(&self) -> u64 {
        self.replies.load(Relaxed)
    }
}

impl Drop for Load {
    fn drop(&mut self) {
        self.stop.store(true, Relaxed);
        let failed = self.threads.drain(..).map(JoinHandle::join).filter(Result::is_err).count();
        assert!(failed == 0 || thread::panicking(), "{failed} clients failed");
    }
}

/// A tenant's section. On a cluster it is spread.
pub fn tenant(pool: &impl Pool, id: &str, settings: &str) -> String {
    let placement =
        if pool.settings().starts_with("cluster") { "placement = 'spread'" } else { "" };
    format!("[tenants.{id}]\npassword = 'secret-{id}'\npool = 'main'\n{placement}\n{settings}\n")
}

/// A command's `calls` or `usec`, over all of the pool's servers.
pub fn statistic(pool: &impl Pool, command: &str, field: &str) -> u64 {
    pool.servers().iter().map(|server| server.statistic(command, field)).sum()
}
