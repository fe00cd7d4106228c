//! Structured logs on standard error.

use std::io;

use clap::{Args, ValueEnum};
use tracing::Level;

#[derive(Args)]
#[group(id = "logging")]
pub struct Flags {
    /// error, warn, info or debug
    #[arg(
        long,
        value_name = "LEVEL",
        default_value = "info",
        env = "COTENANT_LOG_LEVEL",
        global = true
    )]
    log_level: Level,
    #[arg(
        long,
        value_name = "FORMAT",
        default_value = "text",
        ignore_case = true,
        env = "COTENANT_LOG_FORMAT",
        global = true
    )]
    log_format: Format,
}

#[derive(Clone, Copy, ValueEnum)]
enum Format {
    /// A message, then name=value fields
    Text,
    /// One object per line
    Json,
}

impl Flags {
    pub fn install(&self) {
        let logs = tracing_subscriber::fmt().with_writer(io::stderr).with_target(false);
        // Reporting a line that cannot be written, as on a full disk, would panic.
        let logs = logs.with_max_level(self.log_level).log_internal_errors(false);
        match self.log_format {
            Format::Text => logs.init(),
            Format::Json => logs.json().flatten_event(true).init(),
        }
    }
}
