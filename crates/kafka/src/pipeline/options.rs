//! What to read, and from where.

use std::collections::{BTreeMap, HashSet};

use cotenant_tenancy::TenantId;

use crate::engine::Limits;
use crate::names::{check_topic_name, collision_key};
use crate::{Error, Result, SideTopics, TenantSource};

#[derive(Clone, Debug)]
pub struct Reader {
    pub topic: String,
    pub group: String,
    pub tenant: TenantSource,
    pub side_topics: SideTopics,
    /// Return once the group has committed the end offsets as they were at the start.
    pub until_idle: bool,
    /// Write and commit in transactions.
    pub exactly_once: bool,
    /// See [`Limits::buffer_bytes`].
    pub buffer_bytes: usize,
    /// Move the group here first.
    pub replay: Option<Replay>,
    /// Pause every other tenant, and be idle when this one is done.
    pub just: Option<TenantId>,
    /// Stopped tenants that are to go on without what they have lost so far.
    pub accept_loss: Vec<Option<TenantId>>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Replay {
    /// Milliseconds since 1970.
    Since(i64),
    /// The same offset in every partition.
    Offset(i64),
    /// By partition. The others go on from where the group is.
    Offsets(BTreeMap<i32, i64>),
}

impl Reader {
    pub fn new(topic: &str, group: &str, tenant: TenantSource) -> Self {
        Self {
            topic: topic.into(),
            group: group.into(),
            tenant,
            side_topics: SideTopics::of(group, topic),
            until_idle: false,
            exactly_once: false,
            buffer_bytes: Limits::default().buffer_bytes,
            replay: None,
            just: None,
            accept_loss: Vec::new(),
        }
    }

    /// The source and the side topics, none of which may be a destination.
    pub fn own_topics(&self) -> impl Iterator<Item = &str> {
        self.side_topics.names().into_iter().chain([self.topic.as_str()])
    }

    pub(super) fn check(&self) -> Result<()> {
        let refuse = |reason: String| Err(Error::Settings(reason));
        let mut seen = HashSet::new();
        for name in self.own_topics() {
            check_topic_name(name)?;
            if !seen.insert(collision_key(name)) {
                return refuse(format!("{name} is named for two jobs, and can serve only one"));
            }
        }
        if !(1..=1000).contains(&self.group.len()) {
            return refuse("a group's name has 1 to 1,000 bytes".into());
        }
        if !(64 << 10..=64 << 30).contains(&(self.buffer_bytes as u64)) {
            return refuse("the buffer must be between 64kb and 64gb".into());
        }
        Ok(())
    }
}
