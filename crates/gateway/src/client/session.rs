//! What a client has set up on its connection.

use std::rc::Rc;
use std::sync::atomic::Ordering::Relaxed;

use cotenant_resp::Protocol;
use cotenant_tenancy::config::Rights;
use cotenant_tenancy::{PasswordHash, TenantId};

use crate::messaging::{Subscriptions, Tracking};
use crate::request::{Transaction, Watch};
use crate::tenant::LocalTenant;

#[derive(Default)]
pub struct Session {
    /// `None` until it has logged in.
    pub tenant: Option<Rc<LocalTenant>>,
    pub protocol: Protocol,
    pub database: u8,
    pub replies: Replies,
    pub transaction: Option<Box<Transaction>>,
    pub watch: Watch,
    /// On a cluster, the slot of the keys that it watches.
    pub watched_slot: Option<u16>,
    /// `None` when it has none.
    pub subscriptions: Option<Box<Subscriptions>>,
    pub tracking: Option<Box<Tracking>>,
    pub is_monitor: bool,
    pub last_command: &'static str,

    /// The tenant whose own port it came through.
    pub port_tenant: Option<TenantId>,
    /// The password that it logged in with. The connection ends when that does.
    pub credential: Option<PasswordHash>,
    pub rights: Rights,
    pub name: Vec<u8>,
    pub library_name: Vec<u8>,
    pub library_version: Vec<u8>,
}

/// The state of CLIENT REPLY.
#[derive(Clone, Copy, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub enum Replies {
    #[default]
    On,
    Off,
    SkipNext,
}

impl Session {
    /// Whether its plain commands need nothing but their prefix.
    #[inline]
    pub fn is_plain(&self) -> bool {
        self.transaction.is_none()
            && self.replies == Replies::On
            && self.rights == Rights::Full
            && self.tracking.is_none()
            && (self.subscriptions.is_none() || self.protocol == Protocol::Resp3)
            && self.tenant.as_ref().is_some_and(|tenant| tenant.monitors.load(Relaxed) == 0)
    }
}
