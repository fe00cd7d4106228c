//! What is built from files, and built again when they change. A failure keeps the last good one.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::{Arc, Weak};
use std::thread;
use std::time::Duration;

use cotenant_tenancy::config::{Diagnostic, PemFile};
use parking_lot::{Mutex, RwLock};

/// Contents are compared, which also sees a swapped symbolic link, as in a Kubernetes secret.
const PERIOD: Duration = Duration::from_secs(1);

pub trait Files {
    type Loaded: Clone;

    fn files(&self) -> Vec<&PemFile>;
    fn load(&self) -> Result<Self::Loaded, Diagnostic>;
}

pub struct Watched<S: Files> {
    /// With the digest of its files, as they were before the last attempt to load them.
    settings: Mutex<(S, u64)>,
    loaded: RwLock<Result<S::Loaded, Diagnostic>>,
}

fn digest(settings: &impl Files) -> u64 {
    let mut hasher = DefaultHasher::new();
    settings.files().iter().for_each(|file| crate::pem::read(file).ok().hash(&mut hasher));
    hasher.finish()
}

impl<S: Files + PartialEq> Watched<S> {
    pub fn new(settings: S) -> Self {
        let (digest, loaded) = (digest(&settings), RwLock::new(settings.load()));
        Self { settings: Mutex::new((settings, digest)), loaded }
    }

    /// An error only if the files have never been good.
    pub fn current(&self) -> Result<S::Loaded, Diagnostic> {
        self.loaded.read().clone()
    }

    /// Takes up changed files, and other settings if given. Returns whether `current` is new.
    pub fn refresh(&self, settings: Option<S>) -> bool {
        let (current, last) = &mut *self.settings.lock();
        let is_other = settings.as_ref().is_some_and(|settings| settings != current);
        if let Some(settings) = settings {
            *current = settings;
        }
        let now = digest(current);
        if std::mem::replace(last, now) == now && !is_other {
            return false;
        }
        let loaded = current.load();
        let is_good = loaded.is_ok();
        match &loaded {
            Ok(_) => tracing::info!("reloaded certificates"),
            Err(error) => tracing::error!(%error, "kept the certificates in use"),
        }
        let mut kept = self.loaded.write();
        if is_good || kept.is_err() {
            *kept = loaded;
        }
        is_good
    }
}

/// Calls `refresh` for as long as `owner` lives. It has a thread, since a file system can stall.
pub fn keep_fresh<T: Send + Sync + 'static>(owner: &Arc<T>, refresh: fn(&T)) {
    let owner: Weak<T> = Arc::downgrade(owner);
    let started = thread::Builder::new().name("certificates".into()).spawn(move || {
        loop {
            thread::sleep(PERIOD);
            let Some(owner) = owner.upgrade() else { return };
            refresh(&owner);
        }
    });
    if let Err(error) = started {
        tracing::error!(%error, "cannot watch certificate files");
    }
}
