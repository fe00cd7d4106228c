//! Which server holds what, at one moment.

use std::time::Duration;

use cotenant_tenancy::config::Endpoint;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Shard {
    pub primary: Endpoint,
    pub replicas: Vec<Endpoint>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Layout {
    /// Never empty. They are in the order of their first slots.
    pub shards: Vec<Shard>,
    /// The shard of each slot. Outside a cluster it is empty.
    owners: Vec<u16>,
}

impl Layout {
    /// How long a deposed primary has to answer what it has been sent. One that is alive does.
    pub const GRACE: Duration = Duration::from_millis(300);
    pub(crate) fn single(shard: Shard) -> Self {
        Self { shards: vec![shard], owners: Vec::new() }
    }

    /// A slot that nobody serves counts as the first shard's, which says so when it is asked.
    pub fn of_slots<'a>(slots: impl Iterator<Item = Option<&'a Shard>>) -> Option<Self> {
        let (mut shards, mut last) = (Vec::<Shard>::new(), None::<(&Shard, usize)>);
        let owners = slots.map(|shard| {
            let Some(shard) = shard else { return 0 };
            let index = (last.filter(|(last, _)| std::ptr::eq(*last, shard)).map(|(_, at)| at))
                .or_else(|| shards.iter().position(|known| known.primary == shard.primary))
                .unwrap_or_else(|| {
                    shards.push(shard.clone());
                    shards.len() - 1
                });
            last = Some((shard, index));
            index as u16
        });
        let owners = owners.collect();
        (!shards.is_empty()).then_some(Self { shards, owners })
    }

    pub fn is_cluster(&self) -> bool {
        !self.owners.is_empty()
    }

    /// An index into `shards`. Outside a cluster, any slot gives the only one.
    #[inline]
    pub fn owner(&self, slot: u16) -> usize {
        self.owners.get(usize::from(slot)).map_or(0, |owner| usize::from(*owner))
    }

    pub fn primary(&self, slot: u16) -> &Endpoint {
        &self.shards[self.owner(slot)].primary
    }

    /// The same index, if that shard has replicas.
    pub fn replicated_owner(&self, slot: u16) -> Option<usize> {
        Some(self.owner(slot)).filter(|owner| !self.shards[*owner].replicas.is_empty())
    }

    /// Whether a failover since `before` has taken this primary's place, as resharding does not.
    pub fn has_deposed(&self, before: &Self, primary: &Endpoint) -> bool {
        // Nodes leave a replica out of their lists for a while, so any newcomer counts as one.
        before.has_primary(primary)
            && !self.has_primary(primary)
            && self.primaries().any(|now| !before.has_primary(now))
    }

    pub fn has_primary(&self, endpoint: &Endpoint) -> bool {
        self.primaries().any(|primary| primary == endpoint)
    }

    pub fn primaries(&self) -> impl Iterator<Item = &Endpoint> {
        self.shards.iter().map(|shard| &shard.primary)
    }
}
