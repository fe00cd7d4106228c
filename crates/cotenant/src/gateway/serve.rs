//! The gateway's process: its admin listener and its signals.

use std::net::TcpListener;
use std::os::fd::OwnedFd;
use std::path::Path;
use std::sync::Arc;

use anyhow::Context;
use cotenant_admin::Admin;
use cotenant_gateway::{Gateway, listen_on};
use cotenant_tenancy::config::Config;

use rustix::process::{Pid, kill_process};
use tokio::runtime::Runtime;
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::sync::{Notify, oneshot};
use tokio::task::{JoinSet, spawn_blocking};

use super::restart::{Predecessor, Successor, supervisor};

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

    /// Notes the first signal, and lets the work finish. The second ends the process.
    async fn during<T>(&mut self, work: impl Future<Output = T>, is_stopping: &mut bool) -> T {
        let mut work = std::pin::pin!(work);
        loop {
            tokio::select! {
                biased;
                () = self.next() => if std::mem::replace(is_stopping, true) {
                    std::process::exit(1)
                },
                outcome = &mut work => return outcome,
            }
        }
    }
}

/// A gateway and its admin API, whose ports are bound.
struct Service {
    gateway: Arc<Gateway>,
    admin: Admin,
    admin_port: Option<TcpListener>,
    stop_admin: Arc<Notify>,
}

impl Service {
    fn prepare(config: &Config, mut inherited: Vec<TcpListener>) -> anyhow::Result<Self> {
        let admin_port = config.admin.as_ref().map(|settings| {
            listen_on(settings.listen, &mut inherited)
                .with_context(|| format!("cannot listen on {} for [admin]", settings.listen))
        });
        let admin_port = admin_port.transpose()?;
        let gateway = Arc::new(Gateway::prepare(config, inherited)?);
        let mut admin = Admin::new(gateway.clone());
        let tls = config.admin.as_ref().and_then(|settings| settings.tls.as_ref());
        admin.tls = tls.map(cotenant_tls::Server::start).transpose()?;
        Ok(Self { gateway, admin, admin_port, stop_admin: Arc::default() })
    }

    /// The set has the admin API's task.
    fn open(&self) -> anyhow::Result<JoinSet<std::io::Result<()>>> {
        self.gateway.open()?;
        let mut serving = JoinSet::new();
        if let Some(port) = &self.admin_port {
            let (port, stop) = (port.try_clone()?.try_into()?, self.stop_admin.clone());
            serving.spawn(self.admin.clone().serve(port, async move { stop.notified().await }));
        }
        Ok(serving)
    }

    /// It first waits for the last of its own predecessor's connections.
    async fn find_successor(
        &self,
        inheriting: Option<oneshot::Receiver<()>>,
    ) -> anyhow::Result<Successor> {
        if let Some(inheriting) = inheriting {
            let _ = inheriting.await;
        }
        let admin_port = self.admin_port.iter().map(|port| port.try_clone().map(OwnedFd::from));
        let (gateway, admin_port) = (self.gateway.clone(), admin_port.collect::<Result<_, _>>()?);
        spawn_blocking(move || Successor::start(&gateway, admin_port)).await?
    }
}

pub async fn start(config: &Config) -> anyhow::Result<(Arc<Gateway>, Admin)> {
    let service = Service::prepare(config, Vec::new())?;
    service.open()?.detach_all();
    service.admin.monitor.start(None);
    Ok((service.gateway, service.admin))
}

pub fn run(path: &Path) -> anyhow::Result<()> {
    // A process that has lost one worker would go on accepting clients that nobody serves.
    let report = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        report(panic);
        std::process::abort();
    }));
    let activated = supervisor::listeners()?;
    runtime()?.block_on(serve(path, activated))
}

async fn serve(path: &Path, activated: Vec<TcpListener>) -> anyhow::Result<()> {
    let (mut stop, mut hang_up) = (StopSignals::install()?, signal(SignalKind::hangup())?);
    let mut upgrade = signal(SignalKind::user_defined2())?;
    // Unless it is handled, a write past the limit on file sizes ends the process.
    let _too_large = signal(SignalKind::from_raw(rustix::process::Signal::XFSZ.as_raw()))?;
    let (predecessor, inherited) = Predecessor::meet()?.unzip();
    let config = Config::load(path)?;
    config.warnings.iter().for_each(|warning| tracing::warn!("{warning}"));
    let mut service = Service::prepare(&config, inherited.unwrap_or(activated))?;
    service.admin.file = Some(path.into());
    let gateway = service.gateway.clone();
    if let Some(old) = &predecessor {
        old.require_as_good(&gateway).await?;
    }
    let serving = service.open()?;
    let mut inheriting = predecessor.map(|old| old.succeed(&gateway)).transpose()?;
    if inheriting.is_none() {
        supervisor::notify("READY=1");
    }
    tokio::spawn(supervisor::feed_watchdog(gateway.clone()));
    #[cfg(feature = "kafka")]
    service.admin.monitor.start(crate::kafka::watch::source(&config, path));
    #[cfg(not(feature = "kafka"))]
    service.admin.monitor.start(None);
    let listen = gateway.address().map(tracing::field::display);
    tracing::info!(listen, tenants = config.tenants.len(), "serving");

    let mut is_stopping = false;
    let successor = loop {
        tokio::select! {
            () = stop.next() => is_stopping = true,
            _ = hang_up.recv() => service.admin.reload_on_signal().await,
            _ = upgrade.recv() => {
                tracing::info!("starting a new process");
                let finding = service.find_successor(inheriting.take());
                match stop.during(finding, &mut is_stopping).await {
                    Ok(successor) => break Some(successor),
                    Err(error) => tracing::error!(error = format!("{error:#}"), "upgrade refused; nothing changed"),
                }
            }
        }
        if is_stopping {
            break None;
        }
    };
    let heir = successor.as_ref().and_then(|it| Pid::from_raw(it.pid.try_into().ok()?));
    let patience = gateway.config().limits.drain_timeout;
    let finishing_requests = async {
        service.stop_admin.notify_one();
        serving.join_all().await
    };
    let draining = async {
        let deadline = tokio::time::Instant::now() + patience;
        let finishing = tokio::time::timeout_at(deadline, finishing_requests);
        let (drained, finished) = match successor {
            Some(successor) => {
                tracing::info!(pid = successor.pid, "handing over");
                supervisor::notify(&format!("MAINPID={}", successor.pid));
                tokio::join!(spawn_blocking(move || successor.hand_over(&gateway)), finishing)
            }
            None => {
                tracing::info!("draining");
                supervisor::notify("STOPPING=1");
                // Until it has drained, `/readyz` says so.
                (spawn_blocking(move || gateway.drain()).await, finishing.await)
            }
        };
        if finished.is_err() {
            tracing::warn!(
                "`drain_timeout` has passed: any admin request still running is cut off"
            );
        }
        drained
    };
    stop.during(draining, &mut is_stopping).await?;
    // The signal was meant for the gateway, whichever process that is by now.
    if let Some(heir) = heir.filter(|_| is_stopping) {
        let _ = kill_process(heir, rustix::process::Signal::TERM);
    }
    tracing::info!("stopped");
    Ok(())
}
