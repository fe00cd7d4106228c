//! Commands for keys of any type.

use std::time::{Duration, SystemTime};

use cotenant_resp::{Encode, Frames};

use crate::backend::first;
use crate::{Backend, Batch, Bytes, Call, Error, Kind, LEASE, Result, Session, encoded};

/// How far a gateway's clock may be from a server's.
pub(crate) const CLOCK_SKEW: Duration = Duration::from_secs(60);

impl<B: Backend> Session<'_, B> {
    pub(crate) async fn generic(&mut self, call: &Call) -> Result<Bytes> {
        if may_end_key(call) {
            return self.alone(call).await;
        }
        let reply = self.send_on(&self.names.key, call).await?;
        let describes_stub = match call.name {
            "type" | "object|encoding" => first(&reply)?.text() == Some("stream"),
            "memory|usage" => first(&reply)?.int().is_some(),
            _ => false,
        };
        if !describes_stub {
            return Ok(reply);
        }
        if self.fresh_view().await?.is_plain() {
            return self.send_on(&self.names.key, call).await;
        }
        match call.name {
            "type" => Ok(encoded(|out| out.line(b'+', self.kind.name().as_bytes()))),
            "object|encoding" => {
                let encoding = self.kind.pick(["hashtable", "hashtable", "skiplist", "quicklist"]);
                Ok(encoded(|out| out.bulk(encoding)))
            }
            _ => self.memory_usage().await.map(|bytes| encoded(|out| out.int(bytes))),
        }
    }

    /// Runs the command on the stub once nobody has a lease, so that it takes effect at one moment
    /// for all. `tend` then frees the buckets.
    async fn alone(&mut self, call: &Call) -> Result<Bytes> {
        let closed = match self.close().await {
            Ok(closed) => Some(closed),
            // With no manifest there are no new leases either.
            Err(Error::Lost) => None,
            Err(error) => return Err(error),
        };
        if closed.is_none_or(|closed| !closed.is_plain()) {
            self.backend.sleep(LEASE + LEASE / 50).await;
        }
        let reply = match call.name {
            "del" => self.backend.send(&Batch::one::<&str>("UNLINK", &self.names.key, &[])).await,
            _ => self.send_on(&self.names.key, call).await,
        };
        if let Some(closed) = closed {
            self.open_unchanged(&closed).await;
        }
        _ = self.fresh_view().await;
        reply
    }

    /// Its members, and about how many bytes its parts take. Nothing for an ordinary key.
    pub async fn size(&mut self) -> Result<(u64, u64)> {
        if self.fresh_view().await?.is_plain() {
            return Ok((0, 0));
        }
        let members = match self.kind {
            Kind::List => self.list_length().await? as u64,
            _ => self.lengths().await?.1.iter().sum::<usize>() as u64,
        };
        Ok((members, self.memory_usage().await? as u64))
    }

    async fn memory_usage(&mut self) -> Result<i64> {
        let mut batch = Batch::default();
        self.parts().await?.iter().for_each(|part| batch.add_bare("MEMORY USAGE", part));
        Ok(Frames::new(&self.backend.send(&batch).await?).filter_map(|reply| reply.int()).sum())
    }
}

/// Before a lease that is out now has ended.
fn may_end_key(call: &Call) -> bool {
    let since_epoch = || SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default() + CLOCK_SKEW;
    let (unit_ms, earliest) = match call.name {
        "del" | "unlink" | "setex" | "psetex" => return true,
        "set" => return !call.args().is(3, "nx"),
        "expire" => (1000, LEASE),
        "pexpire" => (1, LEASE),
        "expireat" => (1000, since_epoch()),
        "pexpireat" => (1, since_epoch()),
        _ => return false,
    };
    call.int(2).is_ok_and(|time| time.saturating_mul(unit_ms) <= earliest.as_millis() as i64)
}
