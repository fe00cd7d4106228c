//! The settings for a tenant's Lua scripts and functions.

use std::time::Duration;

use super::file::{TenantSection, TierSection};
use super::{Diagnostic, SecretSetting, Source};
use crate::Secret;

#[derive(Clone, Debug, PartialEq)]
pub struct Scripts {
    pub enabled: bool,
    pub budget: Duration,
    /// After a slow script, the tenant's next ones wait this many times as long as it ran.
    pub cooldown: u16,
    pub user: ScriptUser,
}

/// The backend user that a tenant's scripts run as.
#[derive(Clone, Debug, PartialEq)]
pub enum ScriptUser {
    /// Created by the gateway.
    Provisioned,
    /// Created by the operator.
    Supplied { name: String, password: Secret },
    /// The pool's own, so that the wrapper is the only wall.
    Trusted,
}

/// Just under the 5 s after which a server answers everyone with BUSY.
const DEFAULT_BUDGET: Duration = Duration::from_millis(4500);

pub(super) fn resolve(
    source: &Source,
    own: &TenantSection,
    tier: &TierSection,
) -> Result<Scripts, Diagnostic> {
    macro_rules! inherited {
        ($setting:ident) => {
            own.$setting.as_ref().or(tier.$setting.as_ref())
        };
    }
    let budget = match inherited!(script_budget) {
        Some(budget) if budget.get_ref().0 < Duration::from_millis(1) => {
            return Err((source.at(budget.span(), "`script_budget` is at least 1ms"))
                .help("to turn scripts off, set scripts = false"));
        }
        budget => budget.map_or(DEFAULT_BUDGET, |budget| budget.get_ref().0),
    };
    let password = SecretSetting {
        name: "backend_password",
        inline: &own.backend_password,
        env: &own.backend_password_env,
        file: &own.backend_password_file,
    };
    let user = match (&own.backend_user, password.read(source)?) {
        (Some(name), Some(password)) => {
            ScriptUser::Supplied { name: name.get_ref().clone(), password: password.into_inner() }
        }
        (Some(name), None) => {
            return Err((source.at(name.span(), "`backend_user` has no password")).help(
                "add `backend_password`, `backend_password_env` or `backend_password_file`",
            ));
        }
        (None, Some(password)) => {
            return Err(source.at(password.span(), "this password needs a `backend_user`"));
        }
        _ if inherited!(trusted).is_some_and(|trusted| *trusted.get_ref()) => ScriptUser::Trusted,
        _ => ScriptUser::Provisioned,
    };
    Ok(Scripts {
        enabled: inherited!(scripts).is_none_or(|enabled| *enabled.get_ref()),
        budget,
        cooldown: inherited!(script_cooldown).map_or(20, |times| *times.get_ref()),
        user,
    })
}
