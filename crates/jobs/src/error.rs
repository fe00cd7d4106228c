//! Why a step of a job has not been done, by what the job should do about it.

use cotenant_pools::cause_of;
use cotenant_resp::Frame;

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    /// It may work later. A write may have run.
    #[error("{0}")]
    Unavailable(String),
    /// It will not work until somebody changes something.
    #[error("{0}")]
    Failed(String),
    /// A key was deleted or replaced between two steps on it.
    #[error("a key changed while it was being read")]
    KeyChanged,
}

impl Error {
    /// The reply, unless it is an error.
    pub(crate) fn check<'a>(reply: Frame<'a>, pool: &str) -> Result<Frame<'a>> {
        const PASSING: &str = "LOADING READONLY CLUSTERDOWN MASTERDOWN BUSY TRYAGAIN MOVED ASK \
                               NOREPLICAS MISCONF";
        let Some(error) = reply.error() else { return Ok(reply) };
        let cause = cause_of(error);
        let (code, text) = cause.split_once(' ').unwrap_or((&cause, ""));
        Err(match code {
            "WRONGTYPE" | "NOGROUP" => Self::KeyChanged,
            _ if text == "no such key" => Self::KeyChanged,
            _ if PASSING.split(' ').any(|passing| passing == code) => {
                Self::Unavailable(format!("pool {pool}: {cause}"))
            }
            _ => Self::Failed(format!("pool {pool}: {cause}")),
        })
    }

    pub(crate) fn malformed() -> Self {
        Self::Failed("a server's reply does not have the expected form".into())
    }
}

impl From<cotenant_pools::Error> for Error {
    fn from(error: cotenant_pools::Error) -> Self {
        Self::Unavailable(error.to_string())
    }
}
