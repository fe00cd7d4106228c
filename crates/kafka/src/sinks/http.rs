//! Batches as POST requests.

use std::time::Duration;

use bytes::Bytes;
use http_body_util::{BodyExt, Full, Limited};
use hyper::header::{AUTHORIZATION, CONTENT_TYPE, HeaderValue};
use hyper::{Request, Uri};
use hyper_openssl::client::legacy::HttpsConnector;
use hyper_util::client::legacy::Client;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::{TokioExecutor, TokioTimer};
use openssl::ssl::{SslConnector, SslMethod};

use super::{Call, Handler, HandlerError};
use crate::{Error, Output, Result};

/// How much of a handler's answer is read.
const ANSWER_BYTES: usize = 64 << 10;

/// A pool of HTTP and HTTPS connections. Clones share it.
#[derive(Clone)]
pub struct HttpClient(Client<HttpsConnector<HttpConnector>, Full<Bytes>>);

impl HttpClient {
    pub fn new() -> Result<Self> {
        let mut plain = HttpConnector::new();
        plain.enforce_http(false);
        plain.set_nodelay(true);
        let connector = SslConnector::builder(SslMethod::tls_client())
            .and_then(|tls| HttpsConnector::with_connector(plain, tls))
            .map_err(|error| Error::Settings(format!("cannot set up TLS: {error}")))?;
        let mut builder = Client::builder(TokioExecutor::new());
        builder.pool_timer(TokioTimer::new()).pool_idle_timeout(Duration::from_secs(4));
        Ok(Self(builder.build(connector)))
    }

    /// The body of a successful answer, of `limit` bytes at most.
    pub async fn get(
        &self,
        url: &str,
        token: Option<&str>,
        limit: usize,
    ) -> Result<Bytes, HandlerError> {
        let mut request = Request::get(parse_url(url)?).body(Full::default())?;
        request.headers_mut().extend(bearer(token)?.map(|value| (AUTHORIZATION, value)));
        self.send(request, limit).await?
    }

    /// The outer error is a failed request, the inner a body that could not be read.
    async fn send(
        &self,
        request: Request<Full<Bytes>>,
        limit: usize,
    ) -> Result<Result<Bytes, HandlerError>, HandlerError> {
        let response = self.0.request(request).await.map_err(|error| {
            let causes =
                std::iter::successors(Some(&error as &dyn std::error::Error), |e| e.source());
            format!("the request failed: {}", causes.last().unwrap_or(&error))
        })?;
        let status = response.status();
        // Read to the end, or the connection cannot be used again.
        let body = Limited::new(response.into_body(), limit).collect().await;
        if !status.is_success() {
            return Err(format!("HTTP {status}").into());
        }
        Ok(body.map(|body| body.to_bytes()))
    }
}

/// Any 2xx answer takes the batch. Redirects are not followed.
pub struct HttpHandler {
    client: HttpClient,
    url: String,
    authorization: Option<HeaderValue>,
}

impl HttpHandler {
    /// `{tenant}` in the URL's path or query is filled in. `token` is sent as a bearer token.
    pub fn new(client: &HttpClient, url: &str, token: Option<&str>) -> Result<Self> {
        let [one, other] = ["a", "b"].map(|id| parse_url(&url.replace("{tenant}", id)));
        if one?.authority() != other?.authority() {
            return Err(Error::Settings(
                "a record must not choose a host: keep {tenant} out of it".into(),
            ));
        }
        Ok(Self { client: client.clone(), url: url.into(), authorization: bearer(token)? })
    }
}

impl Handler for HttpHandler {
    async fn handle(&self, call: Call<'_>) -> Result<(), HandlerError> {
        let mut request = Request::post(self.url.replace("{tenant}", call.tenant.as_str()))
            .header(CONTENT_TYPE, "application/json")
            .header(Output::TENANT_HEADER, call.tenant.as_str())
            .body(Full::from(call.to_json()))?;
        request
            .headers_mut()
            .extend(self.authorization.clone().map(|value| (AUTHORIZATION, value)));
        self.client.send(request, ANSWER_BYTES).await.map(drop)
    }
}

/// Errors leave the URL out: it may hold a secret.
fn parse_url(url: &str) -> Result<Uri> {
    let refuse = |reason: &str| Err(Error::Settings(reason.into()));
    match url.parse::<Uri>() {
        Ok(uri) if uri.authority().is_some_and(|authority| authority.as_str().contains('@')) => {
            refuse("a URL takes no user or password here: use a token")
        }
        Ok(uri) if matches!(uri.scheme_str(), Some("http" | "https")) => Ok(uri),
        _ => refuse("a URL starts with http:// or https:// and a host, and has no spaces"),
    }
}

fn bearer(token: Option<&str>) -> Result<Option<HeaderValue>> {
    let value = token.map(|token| HeaderValue::try_from(format!("Bearer {token}"))).transpose();
    value.map_err(|_| Error::Settings("a token cannot hold control characters".into()))
}
