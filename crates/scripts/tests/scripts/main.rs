//! Wrapped scripts on real servers. The oracle is a private server that runs the bare script.

mod budget;
mod differential;
mod escapes;
mod fixture;
mod libraries;
mod syntax;
