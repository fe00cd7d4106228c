//! A route, declared once. Its guard, its entry in the OpenAPI document and its place in the audit
//! log all follow from the declaration.

use axum::handler::Handler;
use axum::http::{Method, StatusCode};
use axum::routing::{MethodFilter, MethodRouter, on};

use crate::Admin;

/// Whose tokens may call a route.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Readers {
    Admins,
    /// Admin and read-only tokens.
    Operators,
    /// Operators, and the tenant that the path's `{id}` names.
    OwnTenant,
    /// Every token. The handler must ask its `Caller` what may be shown.
    Anyone,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Audit {
    Never,
    AtEnd,
    /// For a request that may outlast the process.
    AlsoAtStart,
}

pub struct Route {
    pub about: About,
    pub handler: MethodRouter<Admin>,
}

pub struct About {
    pub method: Method,
    pub path: &'static str,
    /// `None` if it needs no token.
    pub callers: Option<Readers>,
    pub summary: &'static str,
    pub query: Vec<Field>,
    pub body: Vec<Field>,
    pub reply: Vec<Field>,
    pub status: StatusCode,
    /// Of the reply.
    pub media: &'static str,
    /// The media type of a body that is a file. The handler bounds it, and it is not logged.
    pub upload: Option<&'static str>,
    pub audit: Audit,
}

pub struct Field {
    pub name: &'static str,
    /// A type of JSON Schema.
    pub kind: &'static str,
    pub help: &'static str,
}

pub const JSON: &str = "application/json";

impl Route {
    pub fn read<T: 'static>(
        path: &'static str,
        readers: Readers,
        summary: &'static str,
        handler: impl Handler<T, Admin>,
    ) -> Self {
        assert!(readers != Readers::OwnTenant || path.contains("{id}"), "{path} names no tenant");
        Self::new(Method::GET, path, Some(readers), summary, handler)
    }

    /// For admin tokens only, and written to the audit log.
    pub fn change<T: 'static>(
        method: Method,
        path: &'static str,
        summary: &'static str,
        handler: impl Handler<T, Admin>,
    ) -> Self {
        assert!(method != Method::GET, "GET {path} must change nothing");
        Self::new(method, path, Some(Readers::Admins), summary, handler)
    }

    /// Needs no token: only for static files and health checks.
    pub fn open<T: 'static>(path: &'static str, handler: impl Handler<T, Admin>) -> Self {
        assert!(!path.starts_with("/api"), "{path} needs a token");
        Self::new(Method::GET, path, None, "", handler)
    }

    fn new<T: 'static>(
        method: Method,
        path: &'static str,
        callers: Option<Readers>,
        summary: &'static str,
        handler: impl Handler<T, Admin>,
    ) -> Self {
        let filter = MethodFilter::try_from(method.clone()).expect("a standard method");
        let (query, body, reply, upload) = Default::default();
        let (status, media) = (StatusCode::OK, JSON);
        let audit = if method == Method::GET { Audit::Never } else { Audit::AtEnd };
        let about = About {
            method,
            path,
            callers,
            summary,
            query,
            body,
            reply,
            status,
            media,
            upload,
            audit,
        };
        Self { about, handler: on(filter, handler) }
    }

    pub fn query(mut self, name: &'static str, help: &'static str) -> Self {
        self.about.query.push(Field { name, kind: "string", help });
        self
    }

    /// Of the request's JSON body.
    pub fn field(mut self, name: &'static str, kind: &'static str, help: &'static str) -> Self {
        self.about.body.push(Field { name, kind, help });
        self
    }

    /// A field at the top of the reply.
    pub fn reply(mut self, name: &'static str, kind: &'static str, help: &'static str) -> Self {
        self.about.reply.push(Field { name, kind, help });
        self
    }

    pub fn upload(mut self, media: &'static str) -> Self {
        self.about.upload = Some(media);
        self
    }

    pub fn audit(mut self, audit: Audit) -> Self {
        self.about.audit = audit;
        self
    }

    pub fn status(mut self, status: StatusCode) -> Self {
        self.about.status = status;
        self
    }

    pub fn media(mut self, media: &'static str) -> Self {
        self.about.media = media;
        self
    }
}
