//! Real client libraries, frameworks and the examples, each run as two tenants at once.

mod examples;
mod libraries;
mod pair;
mod runtimes;
mod tenants;
