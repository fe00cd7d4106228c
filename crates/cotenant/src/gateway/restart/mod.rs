//! Replacing the process without a client noticing.
//!
//! ```text
//! old ── starts its program again, with a socket pair as standard input ──> new
//!     ── the listening sockets, and the pools that are up ──>
//!     <── ready: it reaches those pools, and accepts too ──
//!     ── scripts, then each connection as it falls idle ──>
//! ```
//!
//! Until the new process is ready, the old one gives up nothing.

pub mod supervisor;
mod wire;

use std::io::{self, Read, Write};
use std::net::TcpListener;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::process::{Child, Command};
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};
use std::{env, thread};

use anyhow::{Context, Result, bail, ensure};
use cotenant_gateway::Gateway;
use tokio::sync::oneshot;

use wire::Message;

/// Its value is the version of the messages.
const VARIABLE: &str = "COTENANT_TAKE_OVER";
const READY: u8 = b'1';
const UNTIL_POOLS_ARE_UP: Duration = Duration::from_secs(10);
const UNTIL_READY: Duration = Duration::from_secs(60);

/// The new process, which is ready.
pub struct Successor {
    pub pid: u32,
    channel: UnixStream,
}

impl Successor {
    /// It blocks. `listeners` are those besides the gateway's.
    pub fn start(gateway: &Gateway, mut listeners: Vec<OwnedFd>) -> Result<Self> {
        ensure!(
            std::process::id() != 1,
            "this is a container's first process: replace the container"
        );
        listeners.extend(gateway.listeners()?);
        let (mut channel, theirs) = UnixStream::pair()?;
        channel.set_read_timeout(Some(UNTIL_READY))?;
        channel.set_write_timeout(Some(UNTIL_READY))?;
        let mut child = spawn(theirs.into())?;
        let greeted = (|| {
            listeners.into_iter().try_for_each(|it| wire::send(&channel, Message::Listener(it)))?;
            wire::send(&channel, Message::Start { pools_up: gateway.pools_up() })?;
            channel.read_exact(&mut [0])
        })();
        if greeted.is_err() {
            // One that has closed its end is about to say why.
            let deadline = Instant::now() + Duration::from_secs(5);
            while child.try_wait()?.is_none() && Instant::now() < deadline {
                thread::sleep(Duration::from_millis(10));
            }
            let _ = child.kill();
            bail!("the new process did not get ready ({})", child.wait()?);
        }
        Ok(Self { pid: child.id(), channel })
    }

    /// Drains the gateway into it. It blocks.
    pub fn hand_over(self, gateway: &Gateway) {
        let (heir, bequests) = mpsc::channel();
        thread::scope(|scope| {
            scope.spawn(|| {
                let sent = bequests
                    .into_iter()
                    .try_for_each(|it| wire::send(&self.channel, Message::Bequest(it)));
                _ = sent.inspect_err(
                    |error| tracing::error!(%error, "the new process takes no connections"),
                );
            });
            gateway.drain_into(heir);
        });
    }
}

/// By the name that this process was started under, which may lead to a new file by now.
fn spawn(channel: OwnedFd) -> Result<Child> {
    let mut args = env::args_os();
    let mut command = Command::new(args.next().context("this program has no name")?);
    command.args(args).stdin(channel).env(VARIABLE, wire::VERSION).env_remove("WATCHDOG_PID");
    command.spawn().context("cannot start the program again")
}

/// The process that this one is to replace.
pub struct Predecessor {
    channel: UnixStream,
    pools_up: Vec<String>,
}

impl Predecessor {
    /// With its listening sockets. `None` if this process was not started by one.
    pub fn meet() -> Result<Option<(Self, Vec<TcpListener>)>> {
        let Some(version) = env::var_os(VARIABLE) else { return Ok(None) };
        ensure!(
            version == wire::VERSION,
            "this version cannot take over from that one: restart it"
        );
        let channel = UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
        let mut listeners = Vec::new();
        loop {
            match wire::receive(&channel).context("cannot hear the old process")? {
                Some(Message::Listener(socket)) => listeners.push(socket.into()),
                Some(Message::Start { pools_up }) => {
                    return Ok(Some((Self { channel, pools_up }, listeners)));
                }
                _ => bail!("the old process has gone"),
            }
        }
    }

    /// Fails unless the gateway can serve what the old one does.
    pub async fn require_as_good(&self, gateway: &Gateway) -> Result<()> {
        let (deadline, config) = (Instant::now() + UNTIL_POOLS_ARE_UP, gateway.config());
        loop {
            let up = gateway.pools_up();
            let down =
                self.pools_up.iter().find(|it| config.pools.contains_key(*it) && !up.contains(it));
            let down = down.map(|pool| format!("pool `{pool}` cannot be used"));
            let unready = gateway.why_unready().filter(|_| !self.pools_up.is_empty());
            let Some(why) = down.or(unready.map(String::from)) else { return Ok(()) };
            ensure!(Instant::now() < deadline, "not taking over: {why}");
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
    }

    /// Takes its connections, in the background. The result ends when the last has come.
    pub fn succeed(mut self, gateway: &Arc<Gateway>) -> Result<oneshot::Receiver<()>> {
        self.channel.write_all(&[READY])?;
        let (gateway, (busy, done)) = (Arc::downgrade(gateway), oneshot::channel());
        thread::Builder::new().name("heir".into()).spawn(move || {
            let _busy: oneshot::Sender<()> = busy;
            loop {
                match (wire::receive(&self.channel), gateway.upgrade()) {
                    (Ok(Some(Message::Bequest(bequest))), Some(gateway)) => {
                        gateway.inherit(bequest)
                    }
                    (Err(error), _) => break tracing::error!(%error, "cannot hear the old process"),
                    _ => break tracing::info!("took over"),
                }
            }
        })?;
        Ok(done)
    }
}
