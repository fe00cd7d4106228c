//! The gateway's process: its admin listener and its signals.

use std::path::Path;
use std::sync::Arc;

use anyhow::Context;
use cotenant_admin::Admin;
use cotenant_gateway::Gateway;
use cotenant_tenancy::config::Config;
use tokio::net::TcpListener;
use tokio::runtime::Runtime;
use tokio::signal::unix::{Signal, SignalKind, signal};

pub fn runtime() -> std::io::Result<Runtime> {
    tokio::runtime::Builder::new_current_thread().enable_all().build()
}

/// SIGTERM and SIGINT.
pub struct StopSignals([Signal; 2]);

impl StopSignals {
    pub fn install() -> std::io::Result<Self> {
        Ok(Self([signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?]))
    }

    pub async fn next(&mut self) {
        let [terminate, interrupt] = &mut self.0;
        tokio::select! { _ = terminate.recv() => {}, _ = interrupt.recv() => {} }
    }
}

pub async fn start(config: &Config) -> anyhow::Result<(Arc<Gateway>, Admin)> {
    let gateway = Arc::new(Gateway::start(config)?);
    let mut admin = Admin::new(gateway.clone());
    if let Some(settings) = &config.admin {
        let listener = (TcpListener::bind(settings.listen).await)
            .with_context(|| format!("cannot listen on {} for [admin]", settings.listen))?;
        admin.set_token(Some(&settings.token));
        admin.tls = settings.tls.as_ref().map(cotenant_tls::Server::start).transpose()?;
        tokio::spawn(admin.clone().serve(listener));
    }
    Ok((gateway, admin))
}

pub fn run(path: &Path) -> anyhow::Result<()> {
    // A process that has lost one worker would go on accepting clients that nobody serves.
    let report = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        report(panic);
        std::process::abort();
    }));
    runtime()?.block_on(async {
        let (mut stop, mut hang_up) = (StopSignals::install()?, signal(SignalKind::hangup())?);
        let first = load(path)?;
        let (gateway, admin) = start(&first).await?;
        let listen = gateway.address().map(tracing::field::display);
        tracing::info!(listen, tenants = first.tenants.len(), "serving");
        loop {
            tokio::select! {
                () = stop.next() => break,
                _ = hang_up.recv() => match reload(path, &first, &gateway, &admin) {
                    Ok(tenants) => tracing::info!(tenants, "reloaded"),
                    Err(error) => tracing::error!(error = format!("{error:#}"), "reload refused; nothing changed"),
                },
            }
        }
        tracing::info!("draining");
        tokio::select! {
            drained = tokio::task::spawn_blocking(move || gateway.drain()) => drained?,
            () = stop.next() => std::process::exit(1),
        }
        tracing::info!("stopped");
        Ok(())
    })
}

fn load(path: &Path) -> anyhow::Result<Config> {
    let config = Config::load(path)?;
    config.warnings.iter().for_each(|warning| tracing::warn!("{warning}"));
    Ok(config)
}

fn reload(path: &Path, first: &Config, gateway: &Gateway, admin: &Admin) -> anyhow::Result<usize> {
    let config = load(path)?;
    gateway.reload(&config)?;
    admin.set_token(config.admin.as_ref().map(|admin| &admin.token));
    if let Some((tls, settings)) =
        admin.tls.as_ref().zip(config.admin.as_ref().and_then(|admin| admin.tls.as_ref()))
    {
        tls.configure(settings);
    }
    let fixed = |config: &Config| {
        (config.workers, config.admin.as_ref().map(|admin| (admin.listen, admin.tls.is_some())))
    };
    if fixed(&config) != fixed(first) {
        tracing::warn!(
            "`workers`, the admin address and whether it takes TLS change only on a restart"
        );
    }
    Ok(config.tenants.len())
}
