//! Owner markers: each tenant's placement, kept beside its data so that it shares its fate.
//!
//! Stored format 1: the hash `cotenant:owners` has a field for each tenant, in JSON. A tenant that
//! has moved has one on every shared pool. The field `@stamp` changes with each write
//! but that of a first marker for a tenant added at run time.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use cotenant_resp::{Commands, Frame};
use cotenant_tenancy::TenantId;
use cotenant_tenancy::slots::slot_of;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::time::timeout;

use super::Place;
use crate::state::table::json;
use crate::{Client, Error, Pool};

pub const OWNERS_KEY: &str = "cotenant:owners";
const STAMP: &str = "@stamp";
const FORMAT: u32 = 1;
const PATIENCE: Duration = Duration::from_secs(2);

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Marker {
    format: u32,
    pub epoch: u64,
    pub place: Place,
    /// Whether the data is on this very server, whatever its pool is called by now.
    pub is_here: bool,
}

impl Marker {
    pub fn new(epoch: u64, place: Place, is_here: bool) -> Self {
        Self { format: FORMAT, epoch, place, is_here }
    }

    fn decode(field: Frame) -> Option<Self> {
        let marker: Self = serde_json::from_slice(field.string()?).ok()?;
        (marker.format == FORMAT && marker.epoch >> 53 == 0).then_some(marker)
    }
}

/// One shared pool's markers, as last read.
pub struct Markers {
    pub pool: Arc<Pool>,
    client: tokio::sync::Mutex<Client>,
    seen: Mutex<Arc<Seen>>,
}

#[derive(Clone, Default)]
pub struct Seen {
    /// `None` stands for one that cannot be read.
    pub by_tenant: HashMap<String, Option<Marker>>,
    /// The server's reply, or nothing if it has never given one.
    pub stamp: Vec<u8>,
    /// Whether the last attempt to read them worked.
    pub has_answered: Option<bool>,
}

impl Markers {
    pub fn new(pool: Arc<Pool>) -> Self {
        Self { client: pool.client().into(), pool, seen: Mutex::default() }
    }

    /// It is another object whenever anything in it has changed.
    pub fn seen(&self) -> Arc<Seen> {
        self.seen.lock().clone()
    }

    /// Returns whether there is news. Reading also keeps the markers from being evicted.
    pub async fn refresh(&self) -> bool {
        let mut client = self.client.lock().await;
        let before = self.seen();
        let after = match read(&mut client, &before).await {
            Ok(None) => return false,
            Ok(Some(seen)) => seen,
            Err(_) if before.has_answered == Some(false) => return false,
            Err(_) => Seen { has_answered: Some(false), ..Seen::clone(&before) },
        };
        *self.seen.lock() = after.into();
        true
    }

    pub async fn write(&self, markers: &[(TenantId, Marker)]) -> Result<(), Error> {
        let mut command = vec!["HSET".into(), OWNERS_KEY.into(), STAMP.into(), new_stamp()];
        for (tenant, marker) in markers {
            command.extend([tenant.to_string(), json(marker)]);
        }
        call(&mut *self.client.lock().await, &command).await.map(drop)
    }

    /// Leaves the stamp, so that no gateway reads all markers again. There must be one, for the
    /// loss of the hash to be noticed.
    pub async fn add(&self, tenant: &TenantId, marker: &Marker) -> Result<(), Error> {
        let client = &mut *self.client.lock().await;
        call(client, &["HSETNX", OWNERS_KEY, tenant.as_str(), &json(marker)]).await?;
        call(client, &["HSETNX", OWNERS_KEY, STAMP, &new_stamp()]).await.map(drop)
    }

    pub async fn remove(&self, tenant: &TenantId) -> Result<(), Error> {
        call(&mut *self.client.lock().await, &["HDEL", OWNERS_KEY, tenant.as_str()]).await?;
        self.write(&[]).await
    }
}

fn new_stamp() -> String {
    rand::random::<u64>().to_string()
}

/// For a pool that the file calls exclusive, but that may once have been shared. Its tenant can
/// write anything there, so no other's marker is read.
pub async fn own_marker(pool: &Arc<Pool>, tenant: &TenantId) -> Result<Option<Marker>, Error> {
    match call(&mut pool.client(), &["HGET", OWNERS_KEY, tenant.as_str()]).await {
        Ok(reply) => Ok(Marker::decode(Error::check_all::<1>(&reply)?[0])),
        Err(Error::Refused(cause)) if !cause.starts_with("LOADING") => Ok(None),
        Err(error) => Err(error),
    }
}

async fn read(client: &mut Client, before: &Seen) -> Result<Option<Seen>, Error> {
    let stamp = call(client, &["HGET", OWNERS_KEY, STAMP]).await?;
    if stamp == before.stamp && before.has_answered == Some(true) {
        return Ok(None);
    }
    let reply = call(client, &["HGETALL", OWNERS_KEY]).await?;
    let [fields] = Error::check_all(&reply)?;
    let markers =
        fields.pairs().filter_map(|(id, marker)| Some((id.text()?.into(), Marker::decode(marker))));
    Ok(Some(Seen { by_tenant: markers.collect(), stamp, has_answered: Some(true) }))
}

async fn call(client: &mut Client, command: &[impl AsRef<[u8]>]) -> Result<Vec<u8>, Error> {
    let command = Commands::one(command);
    let reply = timeout(PATIENCE, client.call(slot_of(OWNERS_KEY.as_bytes()), &command)).await;
    let reply = reply.map_err(|_| Error::Lost("no reply in time".into()))??;
    Error::check_all::<1>(&reply)?;
    Ok(reply)
}
