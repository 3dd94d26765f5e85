//! The ways in which a request gets no answer.

use std::io;

use awc::error::{ConnectError, SendRequestError};
use rustix::io::Errno;

use crate::model::Failure;
use crate::transport::Verdict;

/// Why there is no answer. The texts are shown to users, so they quote no address and no response.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub(super) enum Fault {
    #[error("{0}")]
    Network(String),
    #[error("{0}")]
    Blocked(String),
    #[error("{0}")]
    Unsigned(String),
    /// A reused connection had been given up by the receiver; a new one may well work.
    #[error("the receiver closed an idle connection")]
    Stale,
    #[error("this machine is out of file descriptors, ports or memory")]
    Exhausted,
}

impl Fault {
    /// An error from before the request left, at the step that `step` names.
    pub fn before_sending(step: &str, error: &io::Error) -> Self {
        match Errno::from_io_error(error) {
            Some(Errno::MFILE | Errno::NFILE | Errno::NOBUFS | Errno::NOMEM) => Self::Exhausted,
            _ => Self::Network(format!("{step}: {error}")),
        }
    }
}

/// awc passes on nothing but `io::Error`, so a fault travels through it inside one.
impl From<Fault> for io::Error {
    fn from(fault: Fault) -> Self {
        Self::other(fault)
    }
}

impl From<SendRequestError> for Fault {
    fn from(error: SendRequestError) -> Self {
        match error {
            SendRequestError::Connect(ConnectError::Io(error))
            | SendRequestError::Send(error)
            | SendRequestError::Response(actix_http::error::ParseError::Io(error)) => {
                error.downcast().unwrap_or_else(|error| Self::Network(format!("http: {error}")))
            }
            error => Self::Network(format!("http: {error}")),
        }
    }
}

impl From<Fault> for Verdict {
    fn from(fault: Fault) -> Self {
        let failure = match fault {
            Fault::Network(_) | Fault::Stale => Failure::Network,
            Fault::Blocked(_) => Failure::DestinationBlocked,
            Fault::Unsigned(_) => Failure::SecretMissing,
            Fault::Exhausted => return Self::NotSent,
        };
        Self::failed(failure, Some(fault.to_string()))
    }
}
