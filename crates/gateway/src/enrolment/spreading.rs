//! Having every gateway take up a change before its caller is answered.

use std::sync::Arc;
use std::time::Duration;

use cotenant_tenancy::TenantId;

use super::{Denial, Result, Tenants};
use crate::shared::Shared;
use crate::state::{ask_peers, serve_peers};

const TOPIC: &str = "tenants";
const PATIENCE: Duration = Duration::from_secs(1);
const DONE: &[u8] = b"done";
const DECLARED: &[u8] = b"declared";

/// The gateways that have not said in time that a change is in force. Each takes it up as soon as
/// it can read the state.
pub type Unconfirmed = Vec<String>;

/// The question is whether the file declares a tenant, or else to catch up with the state.
pub(super) fn serve(shared: &Arc<Shared>) {
    serve_peers(shared, TOPIC, |shared, tenant: Option<TenantId>| async move {
        if let Some(id) = tenant {
            let is_declared = shared.directory().file.tenants.contains_key(&id);
            return if is_declared { DECLARED.into() } else { Vec::new() };
        }
        let is_current = shared.store.refresh().await.is_ok();
        shared.apply_state();
        if is_current { DONE.into() } else { Vec::new() }
    });
}

impl Tenants {
    pub(super) async fn spread(&self) -> Unconfirmed {
        self.shared.apply_state();
        if self.shared.fleet.peers().is_empty() {
            return Vec::new();
        }
        let answers = ask_peers(&self.shared, TOPIC, &None::<TenantId>, PATIENCE).await;
        let behind = answers.bodies.into_iter().filter(|(_, body)| body != DONE);
        behind.map(|(gateway, _)| gateway).chain(answers.silent).collect()
    }

    /// For a change that takes a right away. It then holds even if the state pool and this process
    /// are both lost at once. A failure is logged by the store.
    pub(super) async fn make_lasting(&self, spread: Result<Unconfirmed>) -> Result<Unconfirmed> {
        if spread.is_ok() {
            let _ = self.shared.store.save().await;
        }
        spread
    }

    pub(super) async fn require_undeclared(&self, id: &TenantId) -> Result<()> {
        let answers = ask_peers(&self.shared, TOPIC, id, PATIENCE).await;
        let other = answers.bodies.into_iter().find(|(_, body)| body == DECLARED);
        let whose = match other {
            _ if self.shared.directory().file.tenants.contains_key(id) => "the file".into(),
            Some((gateway, _)) => format!("the file of gateway {gateway}"),
            None => return Ok(()),
        };
        Err(Denial::Conflict(format!("{whose} declares `{id}`: take it out and reload first")))
    }
}
