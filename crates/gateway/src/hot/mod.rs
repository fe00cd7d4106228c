//! Finding hot and big keys, and taking the load of hot ones off the server.
//!
//! ```text
//! one request in many ─> sampling ─> window ─┬─> board ──> API, metrics, events
//!                                            ├─> measuring ─> sizes ─┘
//!                                            └─> keys ─> serving ─┬─> sharing (coalescing)
//!                                                                 └─> cache <─ writes, the server
//! ```
//!
//! What must stay true: a tenant without hot keys pays one countdown and one flag for each run.

mod board;
mod cache;
mod keys;
mod measuring;
mod report;
mod sampling;
mod serving;
mod sharing;
mod sizes;
mod window;
mod writes;

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::time::Duration;

use parking_lot::Mutex;
use rand::rngs::SmallRng;

use crate::backend::LinkId;
use crate::tenant::LocalTenant;
pub use report::{BigKey, HotKey, KeyEvent, KeyEventKind, KeyPeaks};
pub use sampling::Sample;
pub use writes::Unsettled;

/// How often each worker sums its samples up.
pub const TICK: Duration = Duration::from_millis(500);

/// A key as its tenant names it.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct Name {
    database: u8,
    key: Box<[u8]>,
}

/// What all workers have found.
#[derive(Default)]
pub struct Findings {
    board: Mutex<board::Board>,
    sizes: Mutex<sizes::Sizes>,
    events: Mutex<report::Events>,
    cached_bytes: Arc<AtomicUsize>,
}

/// A tenant's part, which all workers share.
#[derive(Default)]
pub struct Heat {
    versions: Arc<writes::Versions>,
    pub cached_bytes: Arc<AtomicUsize>,
}

/// A tenant's part on one worker.
#[derive(Default)]
pub struct LocalHeat {
    pub countdown: sampling::Countdown,
    window: RefCell<window::Window>,
    pub keys: keys::HotKeys,
}

/// A worker's part.
pub struct Hot {
    pub rng: SmallRng,
    /// The tenants that have samples or hot keys.
    active: Vec<Rc<LocalTenant>>,
    /// Since the last tick.
    samples: u32,
    /// Counts the entries that clients have put on links, so that any two can be ordered.
    pub launches: u64,
    /// That of the latest.
    pub last_link: LinkId,
    feeds: cache::Feeds,
}

impl Default for Hot {
    fn default() -> Self {
        let (active, samples, launches, last_link, feeds) = Default::default();
        Self { rng: rand::make_rng(), active, samples, launches, last_link, feeds }
    }
}
