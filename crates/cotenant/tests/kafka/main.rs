//! `cotenant kafka` against a real broker. Run `scripts/install-kafka` first.
#![cfg(feature = "kafka")]

mod batch;
mod dispatch;
mod faults;
mod handlers;
mod library;
mod provision;
mod retention;
mod route;
mod security;
mod support;
mod tail;
mod usage;
mod watched;
