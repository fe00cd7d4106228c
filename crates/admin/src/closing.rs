//! Leaving a port to another process without failing a request.

use std::future::pending;
use std::io;
use std::time::Duration;

use axum::Router;
use axum::serve::Listener;
use tokio::sync::watch;

/// A shutdown closes a connection whose first request has not been read yet.
const FIRST_REQUEST: Duration = Duration::from_secs(1);

struct Until<L> {
    port: L,
    has_stopped: watch::Receiver<bool>,
}

impl<L: Listener> Listener for Until<L> {
    type Io = L::Io;
    type Addr = L::Addr;

    async fn accept(&mut self) -> (L::Io, L::Addr) {
        tokio::select! {
            biased;
            () = async { drop(self.has_stopped.wait_for(|stopped| *stopped).await) } => pending().await,
            accepted = self.port.accept() => accepted,
        }
    }

    fn local_addr(&self) -> io::Result<L::Addr> {
        self.port.local_addr()
    }
}

pub async fn serve_until(
    port: impl Listener<Addr: std::fmt::Debug>,
    routes: Router,
    stop: impl Future<Output = ()> + Send + 'static,
) -> io::Result<()> {
    let (stopped, has_stopped) = watch::channel(false);
    let shutdown = async move {
        stop.await;
        stopped.send_replace(true);
        tokio::time::sleep(FIRST_REQUEST).await;
    };
    axum::serve(Until { port, has_stopped }, routes).with_graceful_shutdown(shutdown).await
}
