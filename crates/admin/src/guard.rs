//! Turns declared routes into a router in which each is behind its guard.

use std::sync::Arc;

use axum::extract::rejection::RawPathParamsRejection;
use axum::extract::{RawPathParams, Request};
use axum::http::header::{AUTHORIZATION, CACHE_CONTROL, WWW_AUTHENTICATE};
use axum::http::{HeaderMap, HeaderValue, StatusCode};
use axum::middleware::{self, Next};
use axum::response::{IntoResponse, Response};
use axum::{Extension, Router};

use crate::answer::Refusal;
use crate::caller::Caller;
use crate::route::{About, Audit, Readers, Route};
use crate::{Admin, audit, error, openapi};

type Params = Result<RawPathParams, RawPathParamsRejection>;

pub fn router(admin: Admin, routes: Vec<Route>) -> Router {
    let document = openapi::document(routes.iter().map(|route| &route.about));
    let mut router = Router::new();
    for Route { about, mut handler } in routes {
        let path = about.path;
        if let Some(readers) = about.callers {
            let (admin, about) = (admin.clone(), Arc::new(about));
            handler = handler.route_layer(middleware::from_fn(move |params, request, next| {
                guard(admin.clone(), (about.clone(), readers), params, request, next)
            }));
        }
        router = router.route(path, handler);
    }
    // Without a token, nothing tells which routes there are.
    let refuse = |status, message: &'static str| {
        let admin = admin.clone();
        async move |headers: HeaderMap| match identify(&admin, &headers) {
            Some(_) => error(status, message),
            None => unauthorized(),
        }
    };
    router
        .fallback(refuse(StatusCode::NOT_FOUND, "there is no such route"))
        .method_not_allowed_fallback(refuse(
            StatusCode::METHOD_NOT_ALLOWED,
            "this route does not take that method",
        ))
        .layer(Extension(openapi::Document(Arc::new(document))))
        .with_state(admin)
}

fn identify(admin: &Admin, headers: &HeaderMap) -> Option<Caller> {
    let (scheme, token) =
        headers.get(AUTHORIZATION)?.as_bytes().split_at_checked("Bearer ".len())?;
    scheme.eq_ignore_ascii_case(b"Bearer ").then_some(())?;
    admin.holder_of(token.trim_ascii())
}

fn unauthorized() -> Response {
    let refusal = error(StatusCode::UNAUTHORIZED, "send a token as `Authorization: Bearer TOKEN`");
    ([(WWW_AUTHENTICATE, "Bearer")], refusal).into_response()
}

async fn guard(
    admin: Admin,
    (about, readers): (Arc<About>, Readers),
    params: Params,
    mut request: Request,
    next: Next,
) -> Response {
    let Some(caller) = identify(&admin, request.headers()) else { return unauthorized() };
    let named = params.iter().flatten().find(|(name, _)| *name == "id").map(|(_, id)| id);
    if !caller.is_among(readers, named) {
        // Not in the audit log, which any token could then flood.
        tracing::debug!(who = caller.name, route = about.path, "a token was refused");
        let message = format!("a {} token may not do this", caller.role());
        return Refusal::new(StatusCode::FORBIDDEN, message).into_response();
    }
    request.extensions_mut().insert(caller.clone());
    let mut response = match about.audit {
        Audit::Never => next.run(request).await,
        _ => {
            audit::record(
                admin,
                about,
                (caller.name.clone(), named.map(String::from)),
                request,
                next,
            )
            .await
        }
    };
    if readers == Readers::Anyone && response.status().is_success() && caller.was_overlooked() {
        return error(StatusCode::INTERNAL_SERVER_ERROR, "the reply was not limited to one tenant");
    }
    response.headers_mut().entry(CACHE_CONTROL).or_insert(HeaderValue::from_static("no-store"));
    response
}
