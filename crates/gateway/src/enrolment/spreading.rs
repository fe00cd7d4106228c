//! Having every gateway take up a change before its caller is answered.

use std::sync::Arc;
use std::time::Duration;

use cotenant_tenancy::{PasswordHash, TenantId};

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

/// What the other gateways' files say of a tenant.
#[derive(Default)]
pub(super) struct OtherFiles {
    /// Each gateway, with the password that its file gives.
    pub declaring: Vec<(String, Option<PasswordHash>)>,
    pub silent: Vec<String>,
}

/// The question is whether the file declares a tenant and with which password, or else to catch up with the state.
pub(super) fn serve(shared: &Arc<Shared>) {
    serve_peers(shared, TOPIC, |shared, tenant: Option<TenantId>| async move {
        if let Some(id) = tenant {
            let password = shared.directory().file.tenants.get(&id).map(|it| it.password);
            let hash = password.map(|it| it.map(PasswordHash::to_hex).unwrap_or_default());
            return hash.map(|it| [DECLARED, it.as_bytes()].concat()).unwrap_or_default();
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

    pub(super) async fn other_files(&self, id: &TenantId) -> OtherFiles {
        if self.shared.fleet.peers().is_empty() {
            return OtherFiles::default();
        }
        let answers = ask_peers(&self.shared, TOPIC, id, PATIENCE).await;
        let declaring = answers.bodies.into_iter().filter_map(|(gateway, body)| {
            let hash = String::from_utf8_lossy(body.strip_prefix(DECLARED)?).into_owned();
            Some((gateway, PasswordHash::try_from(hash).ok()))
        });
        OtherFiles { declaring: declaring.collect(), silent: answers.silent.into_iter().collect() }
    }

    pub(super) async fn require_undeclared(&self, id: &TenantId) -> Result<()> {
        let others = self.other_files(id).await;
        let whose = match (others.declaring.first(), others.silent.first()) {
            _ if self.shared.directory().file.tenants.contains_key(id) => "the file".into(),
            (Some((gateway, _)), _) => format!("the file of gateway {gateway}"),
            (None, Some(gateway)) => {
                let why = format!("gateway {gateway} has not said whether its file has `{id}`");
                return Err(Denial::Unavailable(why));
            }
            (None, None) => return Ok(()),
        };
        Err(Denial::Conflict(format!("{whose} declares `{id}`: take it out and reload first")))
    }
}
