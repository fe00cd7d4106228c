//! Reading a big collection in slices, as it was at one moment.
//!
//! ```text
//! WATCH, length ─> slice ─> ... ─> MULTI, length, EXEC ─> unchanged and complete? ─> reply
//! ```
//! It tries twice, and then once more with the key's writers held. Writes through other gateways,
//! and expiring fields, can spoil that too. Then the read runs whole.

use std::rc::Rc;

use cotenant_resp::{Commands, Frame, Frames, Protocol};

use super::assembly::Assembly;
use super::big_keys::KeyHold;
use super::read::{BIG, WholeRead};
use crate::backend::{LinkId, NodeId, call, on_errand};
use crate::client::ClientId;
use crate::fairness::call_in_turn;
use crate::request::{Stop, keep_going, quiesce, single};
use crate::tenant::LocalTenant;
use crate::worker::task::with;

const SLICE_COST: u64 = 250_000;
const MEASURE_COST: u64 = 3000;
/// Slices between looks at whether the watch has already failed.
const CHECK_EVERY: usize = 8;

pub struct SlicedRead {
    pub client: ClientId,
    pub tenant: Rc<LocalTenant>,
    pub node: NodeId,
    pub protocol: Protocol,
    pub read: WholeRead,
}

impl SlicedRead {
    pub async fn is_big(&self) -> bool {
        let measure = self.read.measure();
        let replies = call_in_turn(&self.tenant, self.node, None, measure, MEASURE_COST).await;
        let extent = replies.ok().and_then(|replies| self.read.extent(Frames::new(&replies)));
        let Some(extent) = extent else { return false };
        self.tenant.fair.big_keys.set(&self.read.key, extent.length >= BIG);
        extent.elements() >= BIG
    }

    /// `None` if the read has to run whole. Any error is then the server's own to give.
    pub async fn reply(&self) -> Option<Vec<u8>> {
        let _turn = self.tenant.fair.big_keys.reads.acquire().await.ok()?;
        keep_going(self.client, 0).await.ok()?;
        let attempts = async |link| {
            for _ in 0..2 {
                if let Some(reply) = self.attempt(link).await? {
                    return Ok(Some(reply));
                }
            }
            let shared = with(|worker| worker.shared.clone()).await;
            let _hold = KeyHold::new(&self.read.key, self.tenant.shared.clone(), shared);
            quiesce(self.tenant.shared.clone()).await;
            self.attempt(link).await
        };
        on_errand(self.node, self.protocol, attempts).await.ok()?
    }

    async fn attempt(&self, link: LinkId) -> Result<Option<Vec<u8>>, Stop> {
        let watch = Commands::one(&["UNWATCH"]).and(&[b"WATCH", &self.read.key[..]]);
        let replies = call(link, watch.then(&self.read.measure())).await?;
        let mut replies = Frames::new(&replies);
        let is_watching = replies.by_ref().take(2).all(Frame::is_ok);
        let extent = self.read.extent(replies).filter(|_| is_watching);
        let extent = extent.ok_or_else(|| Stop::error("ERR the key cannot be read in slices"))?;

        let (mut assembly, mut slices) = (Assembly::new(&self.read, extent, self.protocol), 0);
        while let Some(slice) = assembly.next_slice() {
            let reply =
                call_in_turn(&self.tenant, self.node, Some(link), slice, SLICE_COST).await?;
            slices += 1;
            if assembly.add(single(&reply)?).is_none()
                || (slices % CHECK_EVERY == 0 && has_lost_watch(link).await?)
            {
                return Ok(None);
            }
            keep_going(self.client, assembly.bytes()).await?;
        }
        let check = Commands::one(&["MULTI"]).then(&self.read.measure()).and(&["EXEC"]);
        let replies = call(link, check).await?;
        let extent = Frames::new(&replies).last().and_then(|exec| self.read.extent(exec.items()));
        Ok(extent.and_then(|extent| assembly.finish(&extent)))
    }
}

async fn has_lost_watch(link: LinkId) -> Result<bool, Stop> {
    let reply = call(link, Commands::one(&["CLIENT", "INFO"])).await?;
    let info = Frames::new(&reply).next().and_then(Frame::text).unwrap_or_default();
    let flags = info.split(' ').find_map(|field| field.strip_prefix("flags="));
    Ok(flags.is_some_and(|flags| flags.contains('d')))
}
