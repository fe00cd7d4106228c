//! The admin port's connections: bounded in number and in idle time, since they share the process's
//! descriptors with tenants', and closed without failing a request.

use std::collections::VecDeque;
use std::io;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::Duration;

use axum::Router;
use axum::http::header::AUTHORIZATION;
use axum::http::{Request, StatusCode};
use axum::serve::Listener;
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::{Service, service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::sync::watch;
use tokio::task::JoinHandle;
use tokio::time::{sleep, timeout};

const MAX_CONNECTIONS: usize = 128;
/// For a request's head, from the connection's start or the last reply.
const IDLE: Duration = Duration::from_secs(30);
/// A shutdown closes a connection whose first request has not been read yet.
const FIRST_REQUEST: Duration = Duration::from_secs(1);

#[derive(Default)]
struct Use {
    has_asked: AtomicBool,
    /// Its latest request has a token that has not been refused.
    has_token: AtomicBool,
}

/// `shed` counts the connections that the limit has closed.
pub async fn serve_until(
    mut port: impl Listener,
    routes: Router,
    shed: &AtomicU64,
    stop: impl Future<Output = ()>,
) -> io::Result<()> {
    let ((stopped, has_stopped), mut stop) = (watch::channel(()), pin!(stop));
    let mut open = VecDeque::<(JoinHandle<()>, Arc<Use>)>::new();
    loop {
        let (socket, _) = tokio::select! {
            biased;
            () = &mut stop => break,
            accepted = port.accept() => accepted,
        };
        open.retain(|(task, _)| !task.is_finished());
        if open.len() >= MAX_CONNECTIONS {
            shed.fetch_add(1, Relaxed);
            // Callers without a token must not be able to keep the others out.
            let oldest = open.iter().position(|(_, it)| !it.has_token.load(Relaxed));
            let Some((task, _)) = oldest.and_then(|at| open.remove(at)) else { continue };
            task.abort();
            let _ = task.await;
        }
        let usage = Arc::<Use>::default();
        let serving = serve(socket, routes.clone(), usage.clone(), has_stopped.clone());
        open.push_back((tokio::spawn(serving), usage));
    }
    drop(stopped);
    for (task, _) in open {
        let _ = task.await;
    }
    Ok(())
}

async fn serve(
    socket: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    routes: Router,
    usage: Arc<Use>,
    mut has_stopped: watch::Receiver<()>,
) {
    let (routes, seen) = (TowerToHyperService::new(routes), usage.clone());
    let service = service_fn(move |request: Request<Incoming>| {
        seen.has_asked.store(true, Relaxed);
        let is_guarded = request.uri().path().starts_with("/api") || request.uri() == "/metrics";
        seen.has_token.store(is_guarded && request.headers().contains_key(AUTHORIZATION), Relaxed);
        let (answering, seen) = (routes.call(request), seen.clone());
        async move {
            answering.await.inspect(|reply| {
                seen.has_token.fetch_and(reply.status() != StatusCode::UNAUTHORIZED, Relaxed);
            })
        }
    });
    let mut builder = http1::Builder::new();
    builder.timer(TokioTimer::new()).header_read_timeout(IDLE);
    let mut connection = pin!(builder.serve_connection(TokioIo::new(socket), service));
    let closing = async {
        let _ = has_stopped.changed().await;
        let first_request = async {
            while !usage.has_asked.load(Relaxed) {
                sleep(FIRST_REQUEST / 20).await;
            }
        };
        timeout(FIRST_REQUEST, first_request).await.is_ok()
    };
    let has_asked = tokio::select! { _ = &mut connection => return, asked = closing => asked };
    if has_asked {
        connection.as_mut().graceful_shutdown();
        let _ = connection.await;
    }
}
