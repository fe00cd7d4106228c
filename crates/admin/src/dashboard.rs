//! The dashboard's files, which are built into the binary. They hold no data, so they need no token.

use axum::extract::Path;
use axum::http::{StatusCode, header};
use axum::response::IntoResponse;

use crate::answer::{Answer, Refusal};
use crate::route::Route;

/// Nothing loads from elsewhere, nothing inline runs, and no string can become markup.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
    connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; \
    require-trusted-types-for 'script'; trusted-types 'none'";

macro_rules! files {
    ($($name:literal),+ $(,)?) => { &[$(($name, include_str!(concat!("../dashboard/", $name)))),+] };
}

#[rustfmt::skip]
const FILES: &[(&str, &str)] = files![
    "index.html", "style.css", "icon.svg", "main.js", "session.js", "dom.js", "format.js",
    "chart.js", "widgets.js", "lists.js", "actions.js", "overview.js", "tenants.js", "tenant.js",
    "pools.js", "doctor.js", "background.js",
];

pub fn routes() -> Vec<Route> {
    vec![
        Route::open("/", async || file("index.html")),
        Route::open("/assets/{file}", async |Path(name): Path<String>| file(&name)),
    ]
}

fn file(name: &str) -> Answer {
    let missing = || Refusal::new(StatusCode::NOT_FOUND, "there is no such file");
    let (_, text) = FILES.iter().find(|(known, _)| *known == name).ok_or_else(missing)?;
    let media = match name.rsplit('.').next() {
        Some("js") => "text/javascript; charset=utf-8",
        Some("css") => "text/css; charset=utf-8",
        Some("svg") => "image/svg+xml",
        _ => "text/html; charset=utf-8",
    };
    let headers = [
        (header::CONTENT_TYPE, media),
        (header::CONTENT_SECURITY_POLICY, POLICY),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::REFERRER_POLICY, "no-referrer"),
        // An upgrade must not leave a browser with files of two versions.
        (header::CACHE_CONTROL, "no-cache"),
    ];
    Ok((headers, *text).into_response())
}
