//! How far each tenant has come in one partition: see docs/kafka-formats.md.

use std::collections::HashSet;
use std::ops::Range;

use cotenant_tenancy::TenantId;
use serde::{Deserialize, Serialize};

const PREFIX: &str = "cotenant/";
const VERSION: &str = "1";

/// Every record below `head` has been delivered, but for those that a cursor names.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Checkpoint {
    /// The [`TenantSource`](crate::TenantSource) that gave records to tenants.
    pub by: String,
    /// The one tenant that was read, if the others were skipped.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub only: Option<TenantId>,
    pub head: i64,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub cursors: Vec<Cursor>,
}

/// The tenant's records in `from..to` are still to be delivered; its earlier ones are done.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Cursor {
    /// `None` for the records that have no tenant.
    pub tenant: Option<TenantId>,
    pub from: i64,
    pub to: i64,
    pub count: u64,
    pub oldest_ms: i64,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub hold: Option<Hold>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub spill: Option<Spilled>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub lost: Option<Range<i64>>,
}

/// Why a tenant's records wait, from the mildest cause to the worst.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Hold {
    /// Its lane was full, and it reads from the log behind the others.
    CatchingUp,
    Paused,
    Failing,
    /// Retention deleted records that it had not been given.
    Stopped,
}

/// The part of a backlog that has a copy in the spill topic.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Spilled {
    /// The copy ends before this source offset.
    pub through: i64,
    /// The source is read again from here: the tenant has nothing to read in `through..resume`.
    pub resume: i64,
    /// The spill topic's offsets that hold the copy.
    pub at: Range<i64>,
}

/// What is committed beside a group's offset.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(untagged)]
pub enum Note {
    Whole(Checkpoint),
    /// The checkpoint is the partition's first record in this topic at or after this offset.
    Stored {
        topic: String,
        offset: i64,
    },
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum BadNote {
    #[error("it was written in a newer format: upgrade cotenant")]
    Newer,
    #[error("it is damaged")]
    Damaged,
}

impl Hold {
    pub fn name(self) -> &'static str {
        match self {
            Self::CatchingUp => "catching-up",
            Self::Paused => "paused",
            Self::Failing => "failing",
            Self::Stopped => "stopped",
        }
    }
}

impl Checkpoint {
    /// The group's offset: an ordinary consumer that starts here misses nothing.
    pub fn offset(&self) -> i64 {
        self.cursors.iter().map(Cursor::lowest).fold(self.head, i64::min)
    }

    /// Forgets the tenants that have come as far as `head`, whose later records would then be
    /// repeated after a crash.
    pub fn rewound_to(&self, head: i64) -> Self {
        let needed = |c: &&Cursor| c.from < head || c.spill.is_some() || c.lost.is_some();
        let cursors = self.cursors.iter().filter(needed).cloned().collect();
        Self { by: self.by.clone(), only: self.only.clone(), head: head.min(self.head), cursors }
    }

    fn is_sound(&self) -> bool {
        let mut seen = HashSet::new();
        self.head >= 0
            && self.cursors.iter().all(|c| (0..=c.to).contains(&c.from) && seen.insert(&c.tenant))
    }
}

impl Cursor {
    pub fn lowest(&self) -> i64 {
        self.lost.as_ref().map_or(self.from, |lost| lost.start.min(self.from))
    }
}

impl Note {
    pub fn encode(&self) -> String {
        let json = serde_json::to_string(self).expect("a checkpoint has only plain fields");
        format!("{PREFIX}{VERSION} {json}")
    }

    /// `None` for metadata that some other program wrote.
    pub fn decode(text: &str) -> Result<Option<Self>, BadNote> {
        let Some(rest) = text.strip_prefix(PREFIX) else { return Ok(None) };
        match rest.split_once(' ') {
            Some((VERSION, json)) => match serde_json::from_str(json) {
                Ok(Self::Whole(checkpoint)) if !checkpoint.is_sound() => Err(BadNote::Damaged),
                Ok(note) => Ok(Some(note)),
                Err(_) => Err(BadNote::Damaged),
            },
            Some((version, _)) if version.parse::<u32>().is_ok() => Err(BadNote::Newer),
            _ => Err(BadNote::Damaged),
        }
    }
}
