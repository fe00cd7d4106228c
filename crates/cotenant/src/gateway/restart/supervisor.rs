//! What systemd gives a service, and what it is told. Without it, all of this does nothing.

use std::env;
use std::io;
use std::net::TcpListener;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use cotenant_gateway::Gateway;
use listenfd::ListenFd;

/// The sockets of socket activation. It changes the environment, so there must be no thread yet.
pub fn listeners() -> anyhow::Result<Vec<TcpListener>> {
    let mut given = ListenFd::from_env();
    let all = (0..given.len()).filter_map(|index| given.take_tcp_listener(index).transpose());
    all.collect::<Result<_, _>>().context("a socket from systemd is not a TCP listener")
}

/// `state` is such as `READY=1`.
pub fn notify(state: &str) {
    let Some(name) = env::var_os("NOTIFY_SOCKET") else { return };
    let send = || -> io::Result<usize> {
        let address = match name.as_bytes().strip_prefix(b"@") {
            Some(name) => SocketAddr::from_abstract_name(name)?,
            None => SocketAddr::from_pathname(&name)?,
        };
        let socket = UnixDatagram::unbound()?;
        socket.set_write_timeout(Some(Duration::from_secs(1)))?;
        socket.send_to_addr(state.as_bytes(), &address)
    };
    _ = send().inspect_err(|error| tracing::warn!(%error, "cannot notify systemd"));
}

/// Says that the gateway is alive for as long as it is, if the unit has `WatchdogSec`.
pub async fn feed_watchdog(gateway: Arc<Gateway>) {
    let micros = env::var("WATCHDOG_USEC").ok().and_then(|text| text.parse().ok());
    let Some(period) = micros.filter(|micros| *micros > 0).map(|it| Duration::from_micros(it) / 4)
    else {
        return;
    };
    loop {
        if gateway.is_alive(period).await {
            notify("WATCHDOG=1");
            tokio::time::sleep(period).await;
        }
    }
}
