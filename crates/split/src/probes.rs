//! What volleys need to know of their buckets, asked once for all that share a connection.
//!
//! Nothing ever puts a sentinel back. So one that is there *after* some commands was there for each
//! of them, whichever clients sent them. One that was there before them would prove nothing.

use std::sync::Arc;

use cotenant_resp::{Commands, Encode, Frame, Frames};

use crate::buckets::is_sentinel;
use crate::names::Layout;
use crate::volley::Targets;
use crate::{Kind, Volley};

struct Buckets([u64; Layout::MOST_BUCKETS / 64]);

impl Default for Buckets {
    fn default() -> Self {
        Self([0; _])
    }
}

impl Buckets {
    fn has(&self, bucket: u16) -> bool {
        self.0[usize::from(bucket / 64)] >> (bucket % 64) & 1 == 1
    }

    fn add(&mut self, bucket: u16) {
        self.0[usize::from(bucket / 64)] |= 1 << (bucket % 64);
    }
}

pub struct Probes {
    targets: Arc<Targets>,
    kind: Kind,
    in_order: Vec<u16>,
    probed: Buckets,
    /// Any bucket that has members shows that a removal has not emptied the key.
    measured: Option<u16>,
}

pub struct Findings {
    with_sentinel: Buckets,
    pub(crate) length: usize,
}

impl Findings {
    pub(crate) fn has_sentinel(&self, bucket: u16) -> bool {
        self.with_sentinel.has(bucket)
    }
}

impl Probes {
    pub fn new(kind: Kind, volley: &Volley) -> Self {
        let (targets, probed) = (volley.targets.clone(), Buckets::default());
        Self { targets, kind, in_order: Vec::new(), probed, measured: None }
    }

    /// Whether it is for the same buckets.
    pub fn serves(&self, volley: &Volley) -> bool {
        Arc::ptr_eq(&self.targets, &volley.targets)
    }

    pub(crate) fn probe(&mut self, bucket: u16) {
        if !self.probed.has(bucket) {
            self.probed.add(bucket);
            self.in_order.push(bucket);
        }
    }

    pub(crate) fn measure(&mut self, bucket: u16) {
        self.measured = Some(bucket);
    }

    pub fn commands(&self) -> Commands {
        let count = self.in_order.len() + usize::from(self.measured.is_some());
        let mut bytes = Vec::with_capacity(128 * count);
        let name = |bucket: u16| &self.targets.buckets[usize::from(bucket)].0;
        for bucket in &self.in_order {
            bytes.array(3);
            bytes.bulk(self.kind.probe_verb());
            bytes.raw(name(*bucket));
            bytes.raw(&self.targets.sentinel);
        }
        if let Some(bucket) = self.measured {
            bytes.array(2);
            bytes.bulk(self.kind.length_verb());
            bytes.raw(name(bucket));
        }
        Commands { bytes, count: count as u32 }
    }

    /// With no replies, nothing is proven.
    pub fn read(&self, replies: &[u8]) -> Findings {
        let (mut replies, mut with_sentinel) = (Frames::new(replies), Buckets::default());
        for bucket in &self.in_order {
            if replies.next().is_some_and(is_sentinel) {
                with_sentinel.add(*bucket);
            }
        }
        Findings {
            with_sentinel,
            length: replies.next().and_then(Frame::int).unwrap_or(0) as usize,
        }
    }
}
