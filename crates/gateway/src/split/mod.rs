//! The gateways' part in split keys. `cotenant_split` serves them, and `jobs` makes them.
//!
//! Each key has a record in the state, from which every gateway learns to look out for its name.

mod links;
mod probes;
mod records;
mod requests;
mod scan;
mod uses;
mod volleys;

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Release};

use cotenant_commands::Command;
use cotenant_jobs::keys::split::{Record, Stage};
use cotenant_resp::Request;
use cotenant_split::Split;
use cotenant_tenancy::{Namespace, Prefix};
use parking_lot::{Mutex, RwLock};

pub use probes::Volleys;
pub use records::{Followed, SPLIT, record_name};
pub use uses::RecentUses;

/// A tenant's split keys.
#[derive(Default)]
pub struct Splits {
    has_any: AtomicBool,
    keys: RwLock<Arc<Keys>>,
}

#[derive(Default)]
pub struct Keys(Vec<(Record, Arc<Key>)>);

struct Key {
    split: Split,
    /// The first use that a split key cannot serve.
    misuse: Mutex<Option<String>>,
    /// Whether a worker is renewing its lease.
    is_kept_leased: AtomicBool,
}

impl Splits {
    /// From before a split begins until some minutes after the key is an ordinary one again. It is
    /// all that other tenants pay.
    #[inline]
    pub fn any(&self) -> bool {
        self.has_any.load(Acquire)
    }

    #[inline]
    pub fn current(&self) -> Option<Arc<Keys>> {
        self.any().then(|| self.keys.read().clone())
    }

    fn follow(&self, records: Vec<Record>, namespace: &Namespace) {
        let mut keys = self.keys.write();
        let entry = |record: Record| {
            let is_same =
                |(old, _): &&(Record, _)| old.id == record.id && old.stage <= record.stage;
            let key =
                keys.0.iter().find(is_same).map(|(_, key)| key.clone()).unwrap_or_else(|| {
                    let (misuse, is_kept_leased) = Default::default();
                    Arc::new(Key { split: record.split(namespace), misuse, is_kept_leased })
                });
            (record, key)
        };
        *keys = Arc::new(Keys(records.into_iter().map(entry).collect()));
        self.has_any.store(!keys.0.is_empty(), Release);
    }

    /// Ends a script's context with the SHA-1 of each stored name that it may not use.
    pub fn tell_script(&self, context: &mut Vec<u8>) {
        let Some(keys) = self.current().filter(|keys| keys.routed().next().is_some()) else {
            return;
        };
        context.extend(b" ,");
        for key in keys.routed() {
            context.extend(cotenant_scripts::Sha::of(key.split.stored_key()).as_bytes());
            context.push(b',');
        }
    }

    /// After stubs have been erased, until no gateway serves their buckets any more.
    pub async fn outlast_leases(&self) {
        if self.current().is_some_and(|keys| keys.routed().next().is_some()) {
            crate::worker::task::sleep(cotenant_split::LEASE).await;
        }
    }
}

fn is_routed((record, key): &(Record, Arc<Key>)) -> bool {
    record.stage == Stage::Routed && !key.split.is_over()
}

impl Keys {
    fn routed(&self) -> impl Iterator<Item = &Arc<Key>> {
        self.0.iter().filter(|entry| is_routed(entry)).map(|(_, key)| key)
    }

    #[inline]
    fn named(&self, prefix: &Prefix, name: &[u8]) -> Option<&(Record, Arc<Key>)> {
        let name = name.strip_prefix(prefix.visible())?;
        self.0.iter().find(|(record, key)| {
            record.key.name == name
                && key.split.stored_key().strip_suffix(name) == Some(prefix.stored())
        })
    }

    /// Whether the request must leave the fast path.
    #[inline(never)]
    pub fn concern(&self, command: &Command, request: Request, prefix: &Prefix) -> bool {
        let mut is_named = command.keys == cotenant_commands::Keys::Sort;
        command.keys.for_each(request, |at| {
            is_named |= self.named(prefix, request.arg(at)).is_some_and(|(record, _)| {
                record.stage != Stage::Over || cotenant_split::is_own_cursor(command.name, request)
            });
        });
        is_named
    }
}
