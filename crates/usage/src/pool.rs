//! The sheets of all gateways, in the state pool.
//!
//! The hash `usage:<hour>` holds each sheet under its writer, and its revision under
//! `<writer>:revision`. The sorted set `usage:hours` lists the hours, for deleting old ones. They
//! have no TTL, which would make them the first to be evicted.

use cotenant_pools::state::{key, slot};
use cotenant_pools::{Client, Error};
use cotenant_resp::{Commands, Frame, Frames};

use crate::Hour;
use crate::sheet::SheetId;

const REVISION: &str = ":revision";

fn hour_key(hour: Hour) -> String {
    key(&format!("usage:{}", hour.0))
}

fn hours_key() -> String {
    key("usage:hours")
}

async fn call(client: &mut Client, commands: &Commands) -> Result<Vec<u8>, Error> {
    let replies = client.call(slot(), commands).await?;
    Frames::new(&replies).try_for_each(|reply| Error::check(reply).map(drop))?;
    Ok(replies)
}

fn number<T: std::str::FromStr>(frame: Frame) -> Option<T> {
    frame.text()?.parse().ok()
}

pub(crate) async fn write(
    client: &mut Client,
    id: &SheetId,
    revision: u64,
    sheet: &[u8],
) -> Result<(), Error> {
    let (hour, key) = (id.hour.0.to_string(), hour_key(id.hour));
    let (field, revision) = (id.writer.clone() + REVISION, revision.to_string());
    let start = ["HSET", &key, &field, &revision, &id.writer].map(str::as_bytes);
    let commands = Commands::one(&["ZADD", &hours_key(), &hour, &hour]);
    call(client, &commands.and(&[&start[..], &[sheet]].concat())).await.map(drop)
}

/// The revision that the pool has of each sheet, or 0.
pub(crate) async fn revisions(
    client: &mut Client,
    ids: impl Iterator<Item = &SheetId>,
) -> Result<Vec<u64>, Error> {
    let questions = ids.fold(Commands::default(), |all, id| {
        all.and(&["HGET", &hour_key(id.hour), &(id.writer.clone() + REVISION)])
    });
    let replies = call(client, &questions).await?;
    Ok(Frames::new(&replies).map(|reply| number(reply).unwrap_or(0)).collect())
}

/// The stored sheets of each hour.
pub(crate) async fn read(client: &mut Client, hours: &[Hour]) -> Result<Vec<Vec<Vec<u8>>>, Error> {
    let questions =
        hours.iter().fold(Commands::default(), |all, hour| all.and(&["HGETALL", &hour_key(*hour)]));
    let sheets = |hash: Frame| {
        let sheets =
            hash.pairs().filter(|(field, _)| !field.text().is_some_and(|f| f.ends_with(REVISION)));
        sheets.filter_map(|(_, sheet)| Some(sheet.string()?.to_vec())).collect()
    };
    Ok(Frames::new(&call(client, &questions).await?).map(sheets).collect())
}

/// Deletes the hours that are past retention by both clocks, so that one wrong clock erases nothing.
/// Returns the oldest hour that is kept.
pub(crate) async fn expire(
    client: &mut Client,
    now_seconds: u64,
    retention_seconds: u64,
) -> Result<Hour, Error> {
    let time = call(client, &Commands::one(&["TIME"])).await?;
    let theirs = Frames::new(&time).next().and_then(|time| number(time.item(0)?)).unwrap_or(0);
    let oldest = Hour::at(now_seconds.min(theirs).saturating_sub(retention_seconds));
    let (index, before) = (hours_key(), format!("({}", oldest.0));
    let old = call(client, &Commands::one(&["ZRANGEBYSCORE", &index, "-inf", &before])).await?;
    let old = Frames::new(&old).flat_map(Frame::items).filter_map(number).map(Hour);
    let deletions = old.fold(Commands::default(), |all, hour| {
        all.and(&["UNLINK", &hour_key(hour)]).and(&["ZREM", &index, &hour.0.to_string()])
    });
    if deletions.count > 0 {
        call(client, &deletions).await?;
    }
    Ok(oldest)
}
