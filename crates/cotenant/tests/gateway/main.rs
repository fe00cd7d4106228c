//! `serve`, `check` and `demo` as processes.

mod cli;
mod floods;
mod served;
mod tls;
