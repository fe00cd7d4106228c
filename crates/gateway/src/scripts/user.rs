//! The backend user that a tenant's scripts run as.
//!
//! A failed AUTH costs every tenant the link that it was on. So the user is set up and tried on a
//! link of its own first, and again whenever the worker has reconnected.

use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use cotenant_resp::{Frames, Protocol};
use cotenant_scripts::acl_rules;
use cotenant_tenancy::TenantId;
use cotenant_tenancy::config::ScriptUser;
use sha2::{Digest, Sha256};

use crate::backend::{Commands, Facts, Failure, LinkId, NodeId, Pool, call, on_errand};
use crate::client::Wait;
use crate::request::Stop;
use crate::tenant::LocalTenant;
use crate::worker::Worker;
use crate::worker::task::with;

/// How long a refusal stands before the server is asked again.
const RETRY_AFTER: Duration = Duration::from_secs(1);

/// The two AUTH commands that go around a script.
pub struct Logins {
    pub enter: Vec<u8>,
    pub leave: Vec<u8>,
}

pub enum State {
    Checking,
    Checked(Check),
}

pub struct Check {
    user: ScriptUser,
    /// Each reconnection learns these anew.
    facts: Arc<Facts>,
    at: Instant,
    outcome: Result<Rc<Logins>, Vec<u8>>,
}

impl Worker {
    /// `None` for a trusted tenant.
    pub(super) fn script_logins(
        &mut self,
        tenant: &Rc<LocalTenant>,
        id: NodeId,
        wanted: &ScriptUser,
    ) -> Result<Option<Rc<Logins>>, Stop> {
        if *wanted == ScriptUser::Trusted {
            return Ok(None);
        }
        let node = &self.nodes[id];
        let current = node.facts.as_ref().ok_or(Failure::NotSent)?;
        match tenant.local_scripts.users.borrow().get(&id) {
            Some(State::Checked(check))
                if check.user == *wanted
                    && Arc::ptr_eq(&check.facts, current)
                    && (check.outcome.is_ok() || self.now < check.at + RETRY_AFTER) =>
            {
                return check.outcome.clone().map(Some).map_err(Stop::Error);
            }
            Some(State::Checking) => return Err(Stop::Wait(Wait::Parked)),
            _ => {}
        }
        tenant.local_scripts.users.borrow_mut().insert(id, State::Checking);
        let (pool, facts) = (node.pool.clone(), current.clone());
        let (tenant, user) = (tenant.clone(), wanted.clone());
        self.spawn(async move {
            let prepared = on_errand(id, Protocol::Resp2, async |link| {
                prepare(link, &tenant, &user, &pool, &facts).await
            });
            let prepared = prepared.await;
            with(move |worker| {
                let check =
                    |outcome| State::Checked(Check { user, facts, at: worker.now, outcome });
                let mut users = tenant.local_scripts.users.borrow_mut();
                match prepared {
                    Ok(logins) => users.insert(id, check(Ok(logins.into()))),
                    Err(Stop::Error(error)) => users.insert(id, check(Err(error))),
                    Err(Stop::Wait(_)) => users.remove(&id),
                };
                worker.unpark();
            })
            .await;
        });
        Err(Stop::Wait(Wait::Parked))
    }
}

async fn prepare(
    link: LinkId,
    tenant: &LocalTenant,
    user: &ScriptUser,
    pool: &Pool,
    facts: &Facts,
) -> Result<Logins, Stop> {
    // One at a time: Redis 8 drops the reply to a failed AUTH in mid-pipeline.
    let step = async |what: &str, command: Commands| {
        let reply = call(link, command).await.map_err(|_| Failure::NotSent)?;
        match Frames::new(&reply).next().and_then(|reply| reply.error()) {
            Some(error) => Err(refusal(tenant, what, error)),
            None => Ok(()),
        }
    };
    let (name, password) = match user {
        ScriptUser::Supplied { name, password } => (name.clone(), password.expose().to_owned()),
        _ => {
            let (name, password) = provisioned_login(tenant, pool, facts);
            let hash = format!("#{}", hex::encode(Sha256::digest(&password)));
            let start = ["ACL", "SETUSER", &name, "reset", "on", &hash].map(Vec::from);
            let rules = acl_rules(&tenant.namespace, &facts.table);
            step("create a user for them", Commands::one(&[&start[..], &rules].concat())).await?;
            (name, password)
        }
    };
    let [pool_user, pool_password] = pool.servers.dialer.login();
    let enter = || Commands::one(&["AUTH", &name, &password]);
    let leave = || Commands::one(&[b"AUTH", pool_user, pool_password]);
    step("accept their user's login", enter()).await?;
    step("let their user run MULTI", Commands::one(&["MULTI"])).await?;
    step("let their user run EXEC", Commands::one(&["EXEC"])).await?;
    step("accept the pool's login again", leave()).await?;
    Ok(Logins { enter: enter().bytes, leave: leave().bytes })
}

/// The same on every gateway, and known only to those who can log in as the pool's user. The run
/// id keeps it secret if a server that had no password is given one.
fn provisioned_login(tenant: &LocalTenant, pool: &Pool, facts: &Facts) -> (String, String) {
    let ([_, pool_password], name) =
        (pool.servers.dialer.login(), provisioned_name(pool, &tenant.id));
    let secret =
        Sha256::new().chain_update(&name).chain_update(&facts.run_id).chain_update(pool_password);
    (name, hex::encode(secret.finalize()))
}

pub fn provisioned_name(pool: &Pool, tenant: &TenantId) -> String {
    let [pool_user, _] = pool.servers.dialer.login();
    format!("cotenant:{}:{tenant}", hex::encode(&Sha256::digest(pool_user)[..4]))
}

fn refusal(tenant: &LocalTenant, what: &str, error: &[u8]) -> Stop {
    // The rest of an error may repeat the command's arguments.
    let cause = error.split(|byte| matches!(byte, b',' | b'\'')).next().unwrap_or_default();
    let cause = cause.escape_ascii();
    tracing::warn!(tenant = %tenant.id, %cause, "scripts are refused: the server does not {what}");
    Stop::error(format!(
        "NOPERM Scripts are refused: the pool's server does not {what}. The operator can give this \
         tenant a `backend_user` that is confined to its keys, or mark it as `trusted`"
    ))
}
