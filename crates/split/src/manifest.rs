//! Reading the manifest under a lease, and changing it while the key is closed.
//!
//! Stored format 1. The stub is a stream with the one entry `0-1 cotenant-split <id>`, so that a
//! command for the key's real type cannot work on it by mistake. The manifest is a hash:
//!
//! | Field | |
//! |---|---|
//! | `format`, `kind` | 1, and the type's name |
//! | `version` | Rises whenever the key is closed or opened |
//! | `closed` | Until when, by the server's clock. A holder that dies is not waited for longer |
//! | `page` | How many members one command may handle |
//! | `layout`, `target` | `<generation>:<buckets>`: where the members are, and are being copied to |
//! | `owner`, `copied` | The version at which the copy was last taken over, and how far it has got |
//! | `length`, `middle`, `chunks`, `turn` | See `list` |

use std::sync::Arc;
use std::time::{Duration, Instant};

use cotenant_resp::Frame;
use cotenant_tenancy::Namespace;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use crate::backend::{first, int_of, item};
use crate::names::{Layout, Names};
use crate::replicas::Lag;
use crate::volley::{Habits, Targets};
use crate::{Backend, Batch, Bytes, Error, Result, digits};

/// How long a reading of the manifest may be acted on.
pub const LEASE: Duration = Duration::from_millis(250);
/// Longer than a key stays closed for a holder that has died.
const PATIENCE: Duration = Duration::from_secs(10);
pub(crate) const FORMAT: &str = "1";
/// Of the stub's one entry.
pub const STUB_FIELD: &str = "cotenant-split";

const SCRIPT: &str = concat!(
    "#!lua flags=allow-oom\n",
    include_str!("../lua/stub.lua"),
    include_str!("../lua/manifest.lua")
);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Kind {
    Hash,
    Set,
    Zset,
    List,
}

impl Kind {
    /// As TYPE gives it.
    pub fn name(self) -> &'static str {
        self.pick(["hash", "set", "zset", "list"])
    }

    pub fn from_name(name: &str) -> Option<Self> {
        [Self::Hash, Self::Set, Self::Zset, Self::List].into_iter().find(|it| it.name() == name)
    }

    pub(crate) fn pick<T: Copy>(self, choices: [T; 4]) -> T {
        choices[self as usize]
    }

    /// Looks for one member.
    pub(crate) fn probe_verb(self) -> &'static str {
        self.pick(["HEXISTS", "SISMEMBER", "ZSCORE", ""])
    }

    pub(crate) fn scan_verb(self) -> &'static str {
        self.pick(["HSCAN", "SSCAN", "ZSCAN", ""])
    }

    pub fn length_verb(self) -> &'static str {
        self.pick(["HLEN", "SCARD", "ZCARD", "LLEN"])
    }
}

/// The key as it was at one moment.
#[derive(Clone, Copy, Debug)]
pub(crate) struct View {
    pub version: u64,
    pub page: usize,
    /// `Layout::PLAIN` before the key has been taken over, and after it has gone or been merged.
    pub layout: Layout,
    pub target: Option<Layout>,
    pub owner: u64,
    /// It is an ordinary key for good.
    pub is_over: bool,
    pub good_until: Instant,
}

impl View {
    pub fn is_plain(&self) -> bool {
        self.layout == Layout::PLAIN
    }

    /// With whether the key was closed already.
    fn decode(reply: Frame, asked_at: Instant) -> Result<(Self, bool)> {
        let number = |at| int_of(item(reply, at)?);
        let (is_split, is_closed, ttl_ms) = (number(0)? == 1, number(1)? == 1, number(2)?);
        let fields: Vec<_> = item(reply, 3)?.items().map(Frame::text).collect();
        let [format, version, page, layout, target, owner] = fields[..] else {
            return Err(Error::malformed());
        };
        match format {
            None if is_split => return Err(Error::Lost),
            None | Some(FORMAT) => {}
            Some(_) => return Err(Error::malformed()),
        }
        let number = |text: Option<&str>| text.and_then(|text| text.parse().ok()).unwrap_or(0);
        let ttl = u64::try_from(ttl_ms).ok().filter(|_| is_split).map(Duration::from_millis);
        let view = Self {
            version: number(version),
            page: number(page).max(1) as usize,
            layout: match is_split {
                true => layout.and_then(Layout::decode).ok_or_else(Error::malformed)?,
                false => Layout::PLAIN,
            },
            target: target.filter(|_| is_split).and_then(Layout::decode),
            owner: number(owner),
            is_over: !is_split && (format.is_none() || layout.is_some()),
            good_until: asked_at + ttl.map_or(LEASE, |ttl| ttl.min(LEASE)),
        };
        Ok((view, is_closed && !view.is_over))
    }
}

/// One split key, as all of a gateway's workers share it.
pub struct Split {
    pub(crate) names: Names,
    pub kind: Kind,
    pub(crate) habits: Habits,
    pub(crate) lag: Lag,
    lease: Mutex<Option<Lease>>,
}

struct Lease {
    view: View,
    asked_at: Instant,
    is_being_renewed: bool,
    targets: Option<Arc<Targets>>,
}

impl Split {
    /// `key` is the stored name. `id` is random, and tells this split from any other of that name.
    pub fn new(namespace: &Namespace, key: Bytes, kind: Kind, id: u64) -> Self {
        let names = Names::new(namespace, key, id);
        Self {
            names,
            kind,
            habits: Habits::default(),
            lag: Lag::default(),
            lease: Mutex::default(),
        }
    }

    /// The split key whose stub is stored under this name, if that is one.
    pub async fn find(
        namespace: &Namespace,
        key: &[u8],
        backend: &mut impl Backend,
    ) -> Result<Option<Self>> {
        let reply = backend.send(&Batch::one("XRANGE", key, &["0-1", "0-1"])).await?;
        let marker = || first(&reply).ok()?.item(0)?.item(1)?.field(STUB_FIELD)?.text();
        let Some(id) = marker().and_then(|id| u64::from_str_radix(id, 16).ok()) else {
            return Ok(None);
        };
        let names = Names::new(namespace, key.into(), id);
        let reply = backend.send(&Batch::one("HGET", &names.beside("manifest"), &["kind"])).await?;
        let kind = first(&reply)?.text().and_then(Kind::from_name).ok_or(Error::Lost)?;
        Ok(Some(Self::new(namespace, key.into(), kind, id)))
    }

    /// Whether the key has been seen to be an ordinary one again.
    pub fn is_over(&self) -> bool {
        self.lease.lock().as_ref().is_some_and(|lease| lease.view.is_over)
    }

    pub fn id(&self) -> u64 {
        self.names.seed
    }

    pub fn stored_key(&self) -> &[u8] {
        &self.names.key
    }

    /// A glob for all its parts.
    pub fn pattern(&self) -> Bytes {
        self.names.pattern()
    }

    pub fn on<'a, B: Backend>(&'a self, backend: &'a mut B) -> Session<'a, B> {
        Session { split: self, names: &self.names, kind: self.kind, backend }
    }

    /// One caller is sent to renew the lease early, so that the others never wait for that.
    fn leased(&self) -> Option<View> {
        let (mut lease, now) = (self.lease.lock(), Instant::now());
        let lease = lease.as_mut().filter(|it| it.view.is_over || now < it.view.good_until)?;
        let is_due = !lease.view.is_over && now > lease.asked_at + LEASE / 2;
        (!is_due || std::mem::replace(&mut lease.is_being_renewed, true)).then_some(lease.view)
    }

    /// While the lease holds, and plain commands can go to the buckets.
    pub(crate) fn open_buckets(&self, now: Instant) -> Option<(View, Arc<Targets>)> {
        let mut lease = self.lease.lock();
        let Lease { view, targets, .. } = lease.as_mut()?;
        if now >= view.good_until || view.is_plain() || view.target.is_some() {
            return None;
        }
        targets.take_if(|targets| targets.layout != view.layout);
        let targets = targets.get_or_insert_with(|| Targets::new(&self.names, view.layout).into());
        Some((*view, targets.clone()))
    }

    fn remember(&self, view: View, asked_at: Instant) {
        let mut lease = self.lease.lock();
        if lease.as_ref().is_none_or(|it| !it.view.is_over && it.asked_at <= asked_at) {
            let targets = lease.take().and_then(|lease| lease.targets);
            *lease = Some(Lease { view, asked_at, is_being_renewed: false, targets });
        }
    }
}

/// A split key with a way to its servers.
pub struct Session<'a, B> {
    pub(crate) split: &'a Split,
    pub(crate) names: &'a Names,
    pub(crate) kind: Kind,
    pub(crate) backend: &'a mut B,
}

/// Waits, a little longer each time, for what another is doing.
pub(crate) struct Patience {
    deadline: Instant,
    pause: Duration,
}

impl Patience {
    pub fn new() -> Self {
        Self { deadline: Instant::now() + PATIENCE, pause: Duration::ZERO }
    }

    pub async fn wait(&mut self, backend: &mut impl Backend) -> Result<()> {
        if Instant::now() > self.deadline {
            return Err(Error::Busy);
        }
        if !self.pause.is_zero() {
            backend.sleep(self.pause).await;
        }
        self.pause = (self.pause + Duration::from_micros(500)).min(Duration::from_millis(10));
        Ok(())
    }
}

/// Commands on keys in the stub's slot, which run in one step with the key's opening.
#[derive(Default)]
pub(crate) struct Changes {
    keys: Vec<Bytes>,
    words: Vec<Bytes>,
}

impl Changes {
    pub fn and<T: AsRef<[u8]>>(mut self, verb: &str, key: &[u8], rest: &[T]) -> Self {
        self.keys.push(key.into());
        self.words.extend([digits(2 + rest.len()), verb.into(), key.into()]);
        self.words.extend(rest.iter().map(|word| word.as_ref().to_vec()));
        self
    }
}

#[derive(Clone, Copy)]
pub(crate) enum Opening {
    Commit,
    /// Renames the key to the first that the changes name, and puts the stub in its place.
    Adopt,
    /// The changes replace the stub, whose TTL is kept.
    Restore,
}

impl<B: Backend> Session<'_, B> {
    pub(crate) async fn view(&mut self) -> Result<View> {
        match self.split.leased() {
            Some(view) => Ok(view),
            None => self.fresh_view().await,
        }
    }

    /// Takes a new lease, so that no request has to.
    pub async fn renew(&mut self) -> Result<()> {
        self.fresh_view().await.map(drop)
    }

    /// It waits while the key is closed.
    pub(crate) async fn fresh_view(&mut self) -> Result<View> {
        let (view, asked_at) = self.when_open("read").await?;
        self.split.remember(view, asked_at);
        Ok(view)
    }

    /// From now on nobody gets a lease. The caller must `open` the key.
    pub(crate) async fn close(&mut self) -> Result<View> {
        Ok(self.when_open("close").await?.0)
    }

    async fn when_open(&mut self, action: &str) -> Result<(View, Instant)> {
        let mut patience = Patience::new();
        loop {
            let asked_at = Instant::now();
            let reply = self.on_manifest(action, 0, &Changes::default()).await?;
            match View::decode(first(&reply)?, asked_at)? {
                (view, false) => return Ok((view, asked_at)),
                _ => patience.wait(self.backend).await?,
            }
        }
    }

    /// For a holder whose work is long.
    pub(crate) async fn stay_closed(&mut self, closed: &View) -> Result<()> {
        let reply = self.on_manifest("extend", closed.version, &Changes::default()).await?;
        if int_of(first(&reply)?)? == 1 { Ok(()) } else { Err(Error::Busy) }
    }

    /// Nothing is changed if the key has gone, or was closed for so long that it opened by itself.
    pub(crate) async fn open(&mut self, closed: &View, how: Opening, with: Changes) -> Result<()> {
        let action = ["commit", "adopt", "restore"][how as usize];
        match int_of(first(&self.on_manifest(action, closed.version, &with).await?)?)? {
            1 => Ok(()),
            0 => Err(Error::Busy),
            _ => Err(Error::Changed),
        }
    }

    /// Should this fail, the key opens by itself.
    pub(crate) async fn open_unchanged(&mut self, closed: &View) {
        _ = self.open(closed, Opening::Commit, Changes::default()).await;
    }

    pub(crate) fn manifest(&self) -> Bytes {
        self.names.beside("manifest")
    }

    async fn on_manifest(&mut self, action: &str, version: u64, with: &Changes) -> Result<Bytes> {
        let mut keys = [&[self.names.key.clone(), self.manifest()], &with.keys[..]].concat();
        // While its slot moves, a script fails halfway at a key that it has emptied. A key that never
        // exists makes it wait for the move instead.
        keys.extend((!with.keys.is_empty()).then(|| self.names.beside("absent")));
        let version = digits(version);
        let mut args = vec![self.names.id.as_bytes(), action.as_bytes(), &version];
        args.extend(with.words.iter().map(Vec::as_slice));
        let mut batch = Batch::default();
        batch.add_script(SCRIPT, &keys, &args);
        self.backend.send(&batch).await
    }
}
