//! Loading a file's keys into a tenant. The whole file is checked before anything is written.

use std::io::Read;

use cotenant_commands::glob::matches_any;
use cotenant_compression::{MARK, pack};
use cotenant_resp::Commands;
use cotenant_snapshot::contents::{Contents, Members};
use cotenant_snapshot::{Key, Kind, Reader};
use cotenant_tenancy::{ByteSize, DATABASES};

use super::Totals;
use crate::collections::End;
use crate::info::table_of;
use crate::values::{BIG_BYTES, Item, Value};
use crate::{Error, Keyspace, Result, now_ms};

/// What to do if the tenant has data.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Existing {
    Refuse,
    Erase,
    /// The file's keys and libraries replace those of the same names.
    Merge,
}

/// Reading a file blocks the thread.
pub struct Import<'a> {
    target: &'a mut Keyspace,
    existing: Existing,
    /// Of the keys that have not expired.
    pub totals: Totals,
}

fn unreadable(error: cotenant_snapshot::Error) -> Error {
    Error::Failed(format!("cannot read the file: {error}"))
}

fn has_expired(key: &Key) -> bool {
    key.expires_at_ms.is_some_and(|at| at <= now_ms())
}

impl<'a> Import<'a> {
    /// Reads the file through, and fails if the tenant cannot take all of it.
    pub async fn check(
        target: &'a mut Keyspace,
        file: impl Read,
        existing: Existing,
        max_memory: Option<ByteSize>,
    ) -> Result<Self> {
        let refuse = |why: String| Err(Error::Failed(why));
        target.learn_versions().await?;
        let at = target.primaries().await?.swap_remove(0);
        let table = table_of(target.ask(&at, &Commands::one(&["COMMAND"])).await?.first()?);
        let databases = if target.is_exclusive() && target.is_cluster() { 1 } else { DATABASES };
        let (mut reader, mut key) = (Reader::new(file).map_err(unreadable)?, Key::default());
        let (visible, mut totals) = (target.namespace.channels().visible(), Totals::default());
        reader.keep_values();
        while reader.read_key(&mut key).map_err(unreadable)? {
            if has_expired(&key) {
                continue;
            }
            let name = || format!("{:?}", String::from_utf8_lossy(&key.name));

            let contents =
                reader.value().map(|it| it.contents()).transpose().map_err(unreadable)?;
            let is_lacking = match &key.kind {
                Kind::Array => table.get("arset").is_none(),
                Kind::Module(module) => &**module == "vectorset" && table.get("vadd").is_none(),
                _ => false,
            };
            if key.db >= u32::from(databases) {
                return refuse(format!(
                    "key {} is in database {}, which the tenant lacks",
                    name(),
                    key.db
                ));
            } else if !key.name.starts_with(visible) {
                return refuse(format!("key {} lacks the prefix that the tenant must use", name()));
            } else if is_lacking {
                let (kind, version) = (key.kind.name(), target.version());
                return refuse(format!("key {} is of type {kind}, which {version} lacks", name()));
            } else if contents.flatten().is_some_and(|it| it.first_field_expiry_ms().is_some()) {
                target.require_field_expiry()?;
            }
            totals.keys += 1;
            totals.bytes += key.cost.reported;
        }
        if reader.metadata().is_aof_base && reader.metadata().trailing_bytes > 0 {
            return refuse(
                "the file is an AOF with commands after its snapshot: run BGSAVE".into(),
            );
        }
        totals.libraries = reader.libraries().len() as u64;
        reader.libraries().iter().try_for_each(|it| target.stored_library(it, &table).map(drop))?;
        if totals.libraries > 0 && !target.version().is_from(7, 0) {
            return refuse(format!("the file has functions, which {} lacks", target.version()));
        }
        if let Some(quota) = max_memory.filter(|quota| quota.0 < totals.bytes) {
            let bytes = totals.bytes;
            return refuse(format!(
                "the data takes {bytes} bytes, over the tenant's max_memory of {quota}"
            ));
        }
        if existing == Existing::Refuse && target.holds_any_key(None).await? {
            return refuse("the tenant has keys: give --replace to erase them, or --merge".into());
        }
        Ok(Self { target, existing, totals })
    }

    /// `file` has the same bytes again. `progress` is told how many keys have been written.
    pub async fn run(mut self, file: impl Read, mut progress: impl FnMut(u64)) -> Result<()> {
        if self.existing == Existing::Erase {
            self.target.purge(drop).await?;
            self.target.purge_libraries().await?;
        }
        let (mut reader, mut key) = (Reader::new(file).map_err(unreadable)?, Key::default());
        let (mut database, mut items, mut bytes, mut count) = (0_u8, Vec::new(), 0, 0);
        let (pace, visible) =
            (self.target.pace(), self.target.namespace.channels().visible().to_vec());
        reader.keep_values();
        while reader.read_key(&mut key).map_err(unreadable)? {
            if key.db != u32::from(database) || items.len() >= pace.keys() || bytes >= pace.bytes()
            {
                self.target.write(database, &std::mem::take(&mut items), &[]).await?;
                bytes = 0;
                progress(count);
            }
            let is_wanted = key.db < u32::from(DATABASES) && !has_expired(&key);
            let name = key.name.strip_prefix(&visible[..]).filter(|_| is_wanted);
            let Some((name, payload)) = name.zip(reader.value()) else { continue };
            (database, count) = (key.db as u8, count + 1);
            let is_big = key.cost.reported > BIG_BYTES;
            let may_need_wrapping = matches_any(&self.target.compressed, &key.name);
            let contents = (is_big || may_need_wrapping).then(|| payload.contents());
            let contents = match contents.transpose().map_err(unreadable)?.flatten() {
                Some(Contents::String(text)) if may_need_wrapping && text.starts_with(MARK) => {
                    Some(Contents::String(pack(&text, None).into()))
                }
                contents => contents.filter(|_| is_big),
            };
            if let Some(contents) = contents {
                self.write_in_parts(database, name, &key, contents).await?;
                continue;
            }
            let (name, expires_at_ms) = (name.to_vec(), key.expires_at_ms);
            items.push(Item {
                name,
                bytes: 0,
                expires_at_ms,
                value: Value::Dumped(payload.seal()),
            });
            bytes += payload.body.len();
        }
        self.target.write(database, &items, &[]).await?;
        let libraries: Vec<_> = reader.libraries().iter().collect();
        for at in self.target.pool.layout().await?.primaries() {
            self.target.load_libraries(at, &libraries).await?;
        }
        progress(count);
        Ok(())
    }

    async fn write_in_parts(
        &mut self,
        database: u8,
        name: &[u8],
        read: &Key,
        contents: Contents,
    ) -> Result<()> {
        let (mut key, target) = (self.target.key(database, name), &mut *self.target);
        key.member_bytes = (read.cost.reported / read.elements.max(1)) as usize;
        target.delete(&key).await?;
        match contents {
            Contents::String(text) => {
                for part in text.chunks(target.pace().bytes()) {
                    target.on(&key, "APPEND", &[part]).await?;
                }
            }
            Contents::List(elements) => target.push(&key, End::Tail, &elements).await?,
            Contents::Members(kind, all) => {
                let mut rest = all.into_iter();
                while let part = rest.by_ref().take(target.step(&key)).collect::<Members>()
                    && !part.is_empty()
                {
                    target.change_members(&key, &kind, &part, &[]).await?;
                }
            }
            Contents::Stream(stream) => target.put_stream(&key, &stream).await?,
        }
        target.expire(&key, read.expires_at_ms).await
    }
}
