//! An HTTP handler whose answers a test chooses.

use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use axum::Router;
use axum::extract::DefaultBodyLimit;
use axum::http::{HeaderMap, StatusCode, Uri};
use serde::Deserialize;
use tokio::sync::oneshot;

use super::Received;

#[derive(Clone, Copy, PartialEq)]
pub enum Answer {
    Take,
    TakeAfter(Duration),
    Refuse,
    Hang,
}

#[derive(Deserialize)]
pub struct Call {
    #[serde(skip)]
    pub path: String,
    #[serde(skip)]
    pub authorization: Option<String>,
    pub tenant: String,
    pub topic: String,
    pub attempt: u32,
    pub records: Vec<Item>,
}

#[derive(Deserialize)]
pub struct Item {
    pub offset: i64,
    pub key: String,
    pub value: String,
    pub headers: Vec<serde::de::IgnoredAny>,
}

type Rule = Box<dyn FnMut(&Call) -> Answer + Send>;

pub struct Endpoint {
    pub url: String,
    rule: Arc<Mutex<Rule>>,
    received: Arc<Mutex<Received>>,
    _stop: oneshot::Sender<()>,
}

impl Endpoint {
    pub fn start(rule: impl FnMut(&Call) -> Answer + Send + 'static) -> Self {
        let rule = Arc::new(Mutex::new(Box::new(rule) as Rule));
        let received = Arc::new(Mutex::new(Received::default()));
        let (shared_rule, shared_received) = (rule.clone(), received.clone());
        let handle = async move |uri: Uri, headers: HeaderMap, body: String| {
            let mut call: Call = serde_json::from_str(&body).unwrap();
            call.path = uri.path().into();
            call.authorization =
                headers.get("authorization").map(|value| value.to_str().unwrap().into());
            let answer = shared_rule.lock().unwrap()(&call);
            match answer {
                Answer::Take => {}
                Answer::TakeAfter(delay) => tokio::time::sleep(delay).await,
                Answer::Refuse => return StatusCode::SERVICE_UNAVAILABLE,
                Answer::Hang => std::future::pending().await,
            }
            let mut received = shared_received.lock().unwrap();
            call.records.iter().for_each(|item| received.add(&call.tenant, &item.key, &item.value));
            StatusCode::NO_CONTENT
        };
        let (url, _stop) =
            Self::serve(Router::new().fallback(handle).layer(DefaultBodyLimit::disable()));
        Self { url, rule, received, _stop }
    }

    /// Serves on loopback until the sender is dropped.
    pub fn serve(router: Router) -> (String, oneshot::Sender<()>) {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        let listener = runtime.block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let (stop, stopped) = oneshot::channel();
        runtime.spawn(async { axum::serve(listener, router).await });
        std::thread::spawn(move || runtime.block_on(stopped));
        (url, stop)
    }

    /// Gives this answer to the tenants whose names start with `stuck`, and takes the rest.
    pub fn with_stuck(answer: Answer) -> Self {
        Self::start(
            move |call| if call.tenant.starts_with("stuck") { answer } else { Answer::Take },
        )
    }

    pub fn take_everything(&self) {
        *self.rule.lock().unwrap() = Box::new(|_| Answer::Take);
    }

    pub fn received(&self) -> MutexGuard<'_, Received> {
        self.received.lock().unwrap()
    }
}
