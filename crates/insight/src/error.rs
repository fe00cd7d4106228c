//! Why an analysis stopped. No message holds a password.

use std::io;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{name}: {cause}")]
    Snapshot { name: String, cause: cotenant_snapshot::Error },
    #[error("{name}: {cause}")]
    File { name: String, cause: io::Error },
    /// A server could not be reached, or stopped answering.
    #[error("{address}: {cause}")]
    Connection { address: String, cause: String },
    #[error("{address} refused {command}: {reply}")]
    Refused { address: String, command: String, reply: String },
    /// What was asked for cannot be done with these inputs.
    #[error("{0}")]
    Input(String),
    /// The observer could not write.
    #[error(transparent)]
    Output(io::Error),
}
