//! Checking and reloading the gateway's own file. No caller can name another.

use std::error::Error;
use std::sync::LazyLock;
use std::time::Duration;

use axum::Json;
use axum::extract::State;
use axum::http::{Method, StatusCode};
use axum::response::IntoResponse;
use cotenant_tenancy::config::Config;
use serde_json::{Value, json};
use tokio::runtime::{Builder, Runtime};

use crate::Admin;
use crate::answer::{Answer, Refusal};
use crate::audit::Entry;
use crate::route::{Readers, Route};

/// One thread for good: the allocator keeps what a large file has taken for each that has read it.
static READER: LazyLock<Runtime> = LazyLock::new(|| {
    let mut builder = Builder::new_current_thread();
    builder.max_blocking_threads(1).thread_keep_alive(Duration::MAX);
    builder.build().expect("a runtime without drivers needs no resources")
});

pub fn routes() -> Vec<Route> {
    let routes = [
        Route::read("/api/v1/config/check", Readers::Admins, "Check the file as it is now", check),
        Route::change(Method::POST, "/api/v1/config/reload", "Reload this gateway's file", reload),
    ];
    let described = routes.map(|route| {
        route.reply("tenants", "integer", "How many the file declares").reply(
            "warnings",
            "array",
            "What is accepted, but may not do what is meant",
        )
    });
    described.into()
}

fn refusal(error: impl Error) -> Refusal {
    let cause = error.source().map(|cause| format!(": {cause}")).unwrap_or_default();
    Refusal::new(StatusCode::CONFLICT, format!("{error}{cause}"))
}

impl Admin {
    /// Reads the file, and gives it to `take` off the runtime.
    async fn with_file(
        &self,
        take: fn(&Self, &Config) -> Result<(), cotenant_gateway::Error>,
    ) -> Result<(Config, Vec<String>), Refusal> {
        let no_file =
            || Refusal::new(StatusCode::CONFLICT, "this gateway was started without a file");
        let (admin, path) = (self.clone(), self.file.clone().ok_or_else(no_file)?);
        let work = READER.spawn_blocking(move || {
            let config = Config::load(&path).map_err(refusal)?;
            take(&admin, &config).map_err(refusal)?;
            let mut warnings = Vec::from_iter(config.warnings.iter().map(ToString::to_string));
            if Fixed::of(&config) != admin.fixed {
                warnings.push("`workers`, the admin address and whether it takes TLS change only on a restart".into());
            }
            Ok((config, warnings))
        });
        work.await.map_err(refusal)?
    }

    async fn reload(&self) -> Result<Value, Refusal> {
        let reloaded = self.with_file(|admin, config| {
            admin.gateway.reload(config)?;
            let settings = config.admin.as_ref().and_then(|admin| admin.tls.as_ref());
            admin.tls.iter().zip(settings).for_each(|(tls, settings)| tls.configure(settings));
            Ok(())
        });
        let (config, warnings) = reloaded.await.inspect_err(|refusal| {
            tracing::error!(error = refusal.message, "reload refused; nothing changed");
        })?;
        warnings.iter().for_each(|warning| tracing::warn!("{warning}"));
        tracing::info!(tenants = config.tenants.len(), "reloaded");
        Ok(json!({ "tenants": config.tenants.len(), "warnings": warnings }))
    }

    pub async fn reload_on_signal(&self) {
        let refusal = self.reload().await.err();
        let mut entry = Entry { who: "SIGHUP".into(), action: "reload".into(), ..Entry::default() };
        let status = refusal.as_ref().map_or(StatusCode::OK, |refusal| refusal.status);
        entry.end(status, refusal.as_ref().map(|refusal| refusal.message.as_str()));
        self.audit.add(&self.gateway, entry).await;
    }
}

/// What no reload changes.
#[derive(Clone, PartialEq)]
pub struct Fixed(Option<usize>, Option<(std::net::SocketAddr, bool)>);

impl Fixed {
    pub fn of(config: &Config) -> Self {
        Self(config.workers, config.admin.as_ref().map(|admin| (admin.listen, admin.tls.is_some())))
    }
}

async fn reload(State(admin): State<Admin>) -> Answer {
    Ok(Json(admin.reload().await?).into_response())
}

async fn check(State(admin): State<Admin>) -> Answer {
    let (config, mut warnings) =
        admin.with_file(|admin, config| admin.gateway.check(config)).await?;
    let findings = cotenant_quotas::check(&admin.gateway.tenants().in_force(&config)).await;
    let unchecked = findings.unchecked.into_iter();
    warnings.extend(findings.warnings);
    warnings.extend(
        unchecked.map(|(pool, why)| format!("the memory of pool `{pool}` was not checked: {why}")),
    );
    Ok(Json(json!({ "tenants": config.tenants.len(), "warnings": warnings })).into_response())
}
