//! `serve`, `check` and `demo` as processes.

mod bills;
mod cli;
mod floods;
mod metered;
mod metrics;
mod served;
mod state;
mod tls;
