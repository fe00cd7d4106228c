//! Following a pool through failovers and resharding.
//!
//! Every server that can be asked has a task of its own, so that a frozen one delays no other.

pub mod cluster;
pub mod replicas;
pub mod sentinel;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use cotenant_resp::Protocol;
use cotenant_tenancy::config::Endpoint;
use tokio::sync::{mpsc, watch};
use tokio::time::{sleep, timeout};

use crate::{Connection, Dialer, Discovered, Error, Layout};

/// Short enough that a promotion which nobody announces is followed well within a second.
const PERIOD: Duration = Duration::from_millis(200);
/// However often the layout is doubted.
const LEAST_PERIOD: Duration = Duration::from_millis(10);
const PATIENCE: Duration = Duration::from_secs(2);

#[derive(Clone)]
pub struct Finder {
    pub pool: String,
    pub dialer: Dialer,
    pub found: watch::Sender<Discovered>,
    pub doubts: watch::Receiver<()>,
}

impl Finder {
    pub fn publish(&self, layout: Layout) {
        self.found.send_if_modified(|found| {
            if let Discovered::Layout(old) = found {
                if **old == layout {
                    return false;
                }
                for primary in layout.primaries().filter(|new| !old.has_primary(new)) {
                    tracing::warn!(pool = self.pool, %primary, "the pool has a new primary");
                }
            }
            *found = Discovered::Layout(Arc::new(layout));
            true
        });
    }

    fn fail(&self, problem: String) {
        let problem = Discovered::Nothing(problem);
        self.found.send_if_modified(|found| {
            let is_news = !matches!(found, Discovered::Layout(_)) && *found != problem;
            is_news.then(|| *found = problem).is_some()
        });
    }
}

/// What is asked of one server, again and again.
trait Survey: Send + 'static {
    type Answer: Send;

    /// `None` if nothing has changed.
    fn ask(
        &mut self,
        connection: &mut Connection,
        at: &Endpoint,
        is_doubted: bool,
    ) -> impl Future<Output = Result<Option<Self::Answer>, Error>> + Send;

    fn period(&self) -> Duration {
        PERIOD
    }
}

type Answers<T> = mpsc::Sender<(Endpoint, Result<T, Error>)>;

async fn poll<S: Survey>(
    mut finder: Finder,
    at: Endpoint,
    mut survey: S,
    answers: Answers<S::Answer>,
) {
    let (mut kept, mut is_doubted) = (None, true);
    loop {
        let asking = async {
            let mut connection = match kept.take() {
                Some(connection) => connection,
                None => finder.dialer.open(&at, Protocol::Resp2).await?,
            };
            connection.patience = PATIENCE;
            let answer = survey.ask(&mut connection, &at, is_doubted).await?;
            kept = Some(connection);
            Ok(answer)
        };
        if let Some(answer) = asking.await.transpose() {
            drop(answers.send((at.clone(), answer)).await);
        }
        sleep(if kept.is_some() { LEAST_PERIOD } else { PERIOD / 2 }).await;
        is_doubted =
            timeout(survey.period(), finder.doubts.changed()).await.is_ok() || kept.is_none();
    }
}

/// The last error of each configured address.
#[derive(Default)]
struct Failures(BTreeMap<Endpoint, String>);

impl Failures {
    /// Once all have failed, the pool has. Until then, requests wait.
    fn note(&mut self, finder: &Finder, configured: &[Endpoint], at: Endpoint, error: &Error) {
        let problem = match error {
            Error::Refused(cause) => format!("{at}: {cause}"),
            other => other.to_string(),
        };
        self.0.extend(configured.contains(&at).then_some((at, problem)));
        if configured.iter().all(|address| self.0.contains_key(address)) {
            finder.fail(Vec::from_iter(self.0.values().cloned()).join("; "));
        }
    }
}
