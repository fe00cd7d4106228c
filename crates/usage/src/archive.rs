//! Keeping a gateway's sheets in its folder and in the state pool, and reading everyone's back.
//!
//! Either place is enough. The gateway compares the pool with its own copies, a few at a time and
//! without end, and writes whatever the pool lacks: after an outage, a flush or a failover alike.

use std::collections::BTreeMap;
use std::ops::Bound;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use cotenant_pools::{Client, Error, Pool};
use parking_lot::Mutex;
use tokio::time::timeout;

use crate::folder::Folder;
use crate::sheet::SheetId;
use crate::{Bill, Hour, Report, Sheet, TooManyLines, pool};

/// Sheets that one `share` compares with the pool, besides those that have changed.
const AUDITED: usize = 256;
/// Sheets that wait in memory while neither the folder nor the pool takes them.
const MAX_HELD: usize = 1000;
const HOURS_PER_READ: usize = 6;
const READ_PATIENCE: Duration = Duration::from_secs(5);

#[derive(Clone)]
struct Copy {
    revision: u64,
    /// The sheet itself, if the folder could not take it.
    held: Option<Arc<Vec<u8>>>,
    is_shared: bool,
}

#[derive(Default)]
struct State {
    copies: BTreeMap<SheetId, Copy>,
    audited_up_to: Option<SheetId>,
    expired_at: Option<Hour>,
}

pub struct Archive {
    folder: Option<Folder>,
    state: Mutex<State>,
}

async fn blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    match tokio::task::spawn_blocking(work).await {
        Ok(result) => result,
        Err(error) if error.is_panic() => std::panic::resume_unwind(error.into_panic()),
        // The runtime is stopping, and drops this task next.
        Err(_) => std::future::pending().await,
    }
}

impl Archive {
    /// Finds the sheets of earlier runs. The folder is made when there is something to keep.
    pub fn open(folder: Option<PathBuf>) -> Self {
        let folder = folder.map(Folder);
        let sheets = folder.as_ref().map_or(Ok(Vec::new()), Folder::list).unwrap_or_else(|error| {
            tracing::warn!(%error, "cannot read the usage in the state_dir");
            Vec::new()
        });
        // The newest are the likeliest to be missing from the pool, so they do not wait their turn.
        let newest = sheets.iter().map(|(id, _)| id.hour).max();
        let copies = sheets.into_iter().map(|(id, revision)| {
            let is_shared = Some(id.hour) != newest;
            (id, Copy { revision, held: None, is_shared })
        });
        Self { folder, state: Mutex::new(State { copies: copies.collect(), ..State::default() }) }
    }

    /// Blocks. After an error the sheet is still kept, in memory.
    pub fn keep(&self, sheet: &Sheet) -> std::io::Result<()> {
        let bytes = sheet.encode();
        let written = self.folder.as_ref().map(|folder| folder.write(&sheet.id, &bytes));
        let is_held = !matches!(written, Some(Ok(())));
        let held = is_held.then(|| Arc::new(bytes));
        let copies = &mut self.state.lock().copies;
        copies.insert(sheet.id.clone(), Copy { revision: sheet.revision, held, is_shared: false });
        if is_held {
            // What the pool has need not be held, once its hour is over.
            let is_safe = |id: &SheetId, copy: &Copy| copy.is_shared && id.hour < sheet.id.hour;
            copies.retain(|id, copy| copy.held.is_none() || !is_safe(id, copy));
            let held = copies.iter().rev().filter(|(_, copy)| copy.held.is_some());
            if let Some(oldest) = held.map(|(id, _)| id.clone()).nth(MAX_HELD) {
                tracing::error!(hour = %oldest.hour, "usage is lost: there is nowhere to keep it");
                copies.remove(&oldest);
            }
        }
        written.unwrap_or(Ok(()))
    }

    /// How many sheets have changes that the pool has not taken.
    pub fn unshared(&self) -> usize {
        self.state.lock().copies.values().filter(|copy| !copy.is_shared).count()
    }

    /// Gives the pool what has changed, and what it has lost. It can be dropped at any point.
    pub async fn share(&self, client: &mut Client) -> Result<(), Error> {
        let due = self.due();
        if due.is_empty() {
            return Ok(());
        }
        let theirs = pool::revisions(client, due.keys()).await?;
        let mut lacking = Vec::new();
        for ((id, copy), theirs) in due.into_iter().zip(theirs) {
            self.mark(&id, copy.revision, theirs >= copy.revision);
            lacking.extend((theirs < copy.revision).then_some((id, copy)));
        }
        for (id, copy) in lacking.into_iter().rev() {
            let (folder, wanted) = (self.folder.clone(), (id.clone(), copy.clone()));
            let Some((sheet, bytes)) = blocking(move || load(&folder, &wanted.0, &wanted.1)).await
            else {
                tracing::warn!(hour = %id.hour, id.writer, "a usage file cannot be read");
                self.state.lock().copies.remove(&id);
                continue;
            };
            pool::write(client, &id, sheet.revision, &bytes).await?;
            self.mark(&id, copy.revision, true);
        }
        Ok(())
    }

    /// The sheets that are not shared, and the next ones to audit.
    fn due(&self) -> BTreeMap<SheetId, Copy> {
        let state = &mut *self.state.lock();
        let after = state.audited_up_to.take().map_or(Bound::Unbounded, Bound::Excluded);
        let audited: Vec<_> = state.copies.range((after, Bound::Unbounded)).take(AUDITED).collect();
        state.audited_up_to = audited.get(AUDITED - 1).map(|(id, _)| (*id).clone());
        let unshared = state.copies.iter().filter(|(_, copy)| !copy.is_shared);
        unshared.chain(audited).map(|(id, copy)| (id.clone(), copy.clone())).collect()
    }

    fn mark(&self, id: &SheetId, revision: u64, is_shared: bool) {
        let copies = &mut self.state.lock().copies;
        if let Some(copy) = copies.get_mut(id).filter(|copy| copy.revision == revision) {
            copy.is_shared = is_shared;
        }
    }

    /// Deletes what is past retention, once an hour.
    pub async fn expire(
        &self,
        client: Option<&mut Client>,
        now_seconds: u64,
        retention: Duration,
    ) -> Result<(), Error> {
        if self.state.lock().expired_at == Some(Hour::at(now_seconds)) {
            return Ok(());
        }
        let oldest = match client {
            Some(client) => pool::expire(client, now_seconds, retention.as_secs()).await?,
            None => Hour::at(now_seconds.saturating_sub(retention.as_secs())),
        };
        let (folder, old) = {
            let state = &mut *self.state.lock();
            state.expired_at = Some(Hour::at(now_seconds));
            let old = state.copies.extract_if(.., |id, _| id.hour < oldest);
            (self.folder.clone(), old.collect::<Vec<_>>())
        };
        blocking(move || {
            old.iter().for_each(|(id, _)| folder.iter().for_each(|folder| folder.remove(id)))
        })
        .await;
        Ok(())
    }

    /// Fills a bill from the pool and from this gateway's copies.
    pub async fn report(
        &self,
        mut bill: Bill,
        state_pool: Option<Arc<Pool>>,
        now_seconds: u64,
    ) -> Result<Report, TooManyLines> {
        let mut client = state_pool.map(|pool| pool.client());
        // Another gateway's clock may be ahead.
        let (period, last) = (bill.period(), Hour::at(now_seconds).0 + 24);
        let first = period.from.max(bill.oldest_kept(now_seconds));
        let hours: Vec<Hour> = (first.0..period.to.0.min(last)).map(Hour).collect();
        for hours in hours.chunks(HOURS_PER_READ) {
            let mut theirs = vec![Vec::new(); hours.len()];
            if let Some(reachable) = &mut client {
                let read = timeout(READ_PATIENCE, pool::read(reachable, hours)).await;
                match read.unwrap_or_else(|_| Err(Error::Lost("it does not answer".into()))) {
                    Ok(sheets) => theirs = sheets,
                    Err(error) => {
                        bill.note_gap(format!(
                            "the state pool cannot be read, so other gateways' usage is missing ({error})"
                        ));
                        client = None;
                    }
                }
            }
            for (hour, theirs) in hours.iter().zip(theirs) {
                let (hour, folder, own) = (*hour, self.folder.clone(), self.copies_of(*hour));
                if !theirs.is_empty() || !own.is_empty() {
                    bill = blocking(move || add_hour(bill, hour, &theirs, &own, &folder)).await?;
                }
            }
        }
        Ok(bill.finish(now_seconds))
    }

    fn copies_of(&self, hour: Hour) -> Vec<(SheetId, Copy)> {
        let [from, to] =
            [hour, Hour(hour.0 + 1)].map(|hour| SheetId { hour, writer: String::new() });
        let state = self.state.lock();
        state.copies.range(from..to).map(|(id, copy)| (id.clone(), copy.clone())).collect()
    }
}

fn load(folder: &Option<Folder>, id: &SheetId, copy: &Copy) -> Option<(Sheet, Vec<u8>)> {
    let bytes = copy.held.as_deref().cloned().or_else(|| folder.as_ref()?.read(id).ok())?;
    Some((Sheet::decode(&bytes)?, bytes))
}

fn add_hour(
    mut bill: Bill,
    hour: Hour,
    theirs: &[Vec<u8>],
    own: &[(SheetId, Copy)],
    folder: &Option<Folder>,
) -> Result<Bill, TooManyLines> {
    let mut sheets: Vec<Option<Sheet>> = theirs.iter().map(|bytes| Sheet::decode(bytes)).collect();
    for (id, copy) in own {
        let is_current = |sheet: &Sheet| sheet.id == *id && sheet.revision >= copy.revision;
        if !sheets.iter().flatten().any(is_current) {
            sheets.push(load(folder, id, copy).map(|(sheet, _)| sheet));
        }
    }
    if sheets.contains(&None) {
        bill.note_gap(format!("a record of {hour} is damaged, or from a later version"));
    }
    bill.add(hour, sheets.into_iter().flatten().collect())?;
    Ok(bill)
}
