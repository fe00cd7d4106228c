//! What can go wrong, and whether trying again can help.

use std::io;

use kafka_protocol::ResponseError;
use kafka_protocol::protocol::StrBytes;

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    /// The caller asked for something that cannot work.
    #[error("{0}")]
    Settings(String),
    /// A request may or may not have reached the broker.
    #[error("cannot talk to the broker at {address}: {reason}")]
    Connection { address: String, reason: String },
    /// TLS or SASL failed.
    #[error("cannot log in to the broker at {address}: {reason}")]
    Login { address: String, reason: String },
    #[error("cannot {action}: {code}{}", detail.as_ref().map_or(String::new(), |d| format!(" {d:?}")))]
    Refused { action: String, code: ResponseError, detail: Option<String> },
    /// What Kafka holds cannot be read, or contradicts itself.
    #[error("{0}")]
    Data(String),
    /// Retention deleted records that had not been delivered.
    #[error("{0}")]
    Lost(String),
    #[error("cannot write the output: {0}")]
    Output(io::ErrorKind),
}

impl Error {
    pub fn code(&self) -> Option<ResponseError> {
        match self {
            Self::Refused { code, .. } => Some(*code),
            _ => None,
        }
    }

    pub fn is_transient(&self) -> bool {
        match self {
            Self::Connection { .. } => true,
            Self::Refused { code, .. } => {
                code.is_retriable()
                    || matches!(
                        code,
                        ResponseError::ConcurrentTransactions
                            | ResponseError::OperationNotAttempted
                    )
            }
            _ => false,
        }
    }

    pub fn is_missing_topic(&self) -> bool {
        self.code() == Some(ResponseError::UnknownTopicOrPartition)
    }

    pub(crate) fn refused(code: ResponseError, action: String) -> Self {
        Self::Refused { action, code, detail: None }
    }

    pub(crate) fn unanswered(action: &str) -> Self {
        Self::Data(format!("cannot {action}: the broker's answer leaves it out"))
    }
}

/// Turns a response's error code into an error that says what was being done.
pub(crate) fn check(
    code: i16,
    detail: Option<&StrBytes>,
    action: impl FnOnce() -> String,
) -> Result<()> {
    let Some(code) = ResponseError::try_from_code(code) else { return Ok(()) };
    let detail = detail.filter(|text| !text.is_empty()).map(ToString::to_string);
    Err(Error::Refused { action: action(), code, detail })
}
