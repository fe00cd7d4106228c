//! What a move needs of the gateways. All of it concerns one tenant.

use std::time::Duration;

use cotenant_tenancy::{ByteSize, TenantId, config};

use super::{Place, Record};
use crate::{Databases, Journal, Lease, Pace, Result};

/// What any gateway can answer, whichever of them runs the job.
pub trait Registry: Send + Sync {
    fn tenant(&self) -> &TenantId;

    /// Where the tenant is. It asks the stored state, and no `switch` that was called earlier, by
    /// any gateway, can take effect after it has returned: data is erased on its word.
    fn place(&self) -> impl Future<Output = Result<Place>> + Send;

    /// The tenant's SWAPDB map where it is now.
    fn databases(&self) -> impl Future<Output = Result<Databases>> + Send;

    fn max_memory(&self) -> Option<ByteSize>;

    /// Globs of the keys whose values may be stored compressed.
    fn compressed(&self) -> Vec<String> {
        Vec::new()
    }

    fn pool(&self, name: &str) -> Option<config::Pool>;

    fn pool_names(&self) -> Vec<String>;

    /// The letters of the tenant's `notify-keyspace-events`.
    fn event_classes(&self) -> impl Future<Output = Result<String>> + Send;

    /// Another tenant that is on this exclusive pool, is being moved to it, or has a copy there.
    fn other_tenant_on(&self, pool: &str) -> Option<TenantId>;

    /// The id of a split, merge or purge of the tenant's that has not ended.
    fn job_in_the_way(&self) -> Option<String> {
        None
    }

    fn split_keys(&self) -> usize {
        0
    }

    /// The local copy, or the default if there is none. It is asked for often.
    fn record(&self) -> Record;

    /// Changes the stored record, atomically: on a conflict `change` runs again on the newer one.
    /// If that fails, nothing is stored. Afterwards `record` gives this one or a later one.
    fn update(
        &self,
        change: impl Fn(&mut Record) -> Result<()> + Send + Sync,
    ) -> impl Future<Output = Result<Record>> + Send;
}

/// All gateways, as the one that runs the job drives them.
pub trait Gateways: Registry {
    /// It ends before another gateway can take the job over. `update` fails once it has.
    fn lease(&self) -> Lease;

    /// Returns once the tenant has no split key.
    fn merge_split_keys(&self, _pace: Pace) -> impl Future<Output = Result<()>> + Send {
        async { Ok(()) }
    }

    /// Starts journals on all gateways, empty. Every write that runs after it has returned is
    /// noted, a blocked client's too.
    fn start_journals(&self) -> impl Future<Output = Result<()>> + Send;

    /// Empties the journals into one. It notes every write that ran before this call and that no
    /// earlier call gave *after it had run*: one that may still be in flight is given again later.
    /// It is incomplete if a gateway may have taken writes that it cannot account for.
    fn drain_journals(&self) -> impl Future<Output = Result<Journal>> + Send;

    /// Has some reads repeated on this place, and counted in the journals, or stops that.
    fn mirror_reads(&self, to: Option<&Place>) -> impl Future<Output = Result<()>> + Send;

    /// Does what needs no pause. It fails if a gateway that may still serve the tenant cannot be
    /// heard, or has other servers than the record's.
    fn prepare_cutover(&self) -> impl Future<Output = Result<()>> + Send;

    /// Makes the tenant's requests wait. When it returns none is in flight, blocked ones included,
    /// and any silent gateway is fenced. Should the job die, the hold ends soon after `limit`.
    fn hold(&self, limit: Duration) -> impl Future<Output = Result<()>> + Send;

    /// Ends a hold without a switch. It does no harm when there is none.
    fn release(&self) -> impl Future<Output = ()> + Send;

    /// Has every gateway promise to wait for the switch. If it fails, there is none. A shared
    /// target gets the tenant's own settings as they are, the SWAPDB map among them; an exclusive
    /// one gets the event classes, and has its databases in order already.
    fn pledge(&self, to: &Place) -> impl Future<Output = Result<()>> + Send;
    /// Places the tenant there and ends the hold. It changes nothing if any gateway's has ended.
    fn switch(&self, to: &Place) -> impl Future<Output = Result<()>> + Send;

    /// Stops the journals and the mirroring. It does no harm when there are none.
    fn stop_journals(&self) -> impl Future<Output = ()> + Send;
}
