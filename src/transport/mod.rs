//! The ways in which an attempt reaches its consumer.

pub(crate) mod handler;
pub(crate) mod lease;
pub(crate) mod webhook;

use std::time::Duration;

use crate::model::Failure;

/// The most that is kept of a failed answer.
pub(crate) const RESPONSE_BYTES: usize = 1024;

/// How an attempt ended.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum Verdict {
    Confirmed {
        status: Option<u16>,
    },
    Failed(Refusal),
    /// It never left, for want of something here, such as a file descriptor. It is not counted.
    NotSent,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Refusal {
    pub failure: Failure,
    /// At most [`RESPONSE_BYTES`] of the answer, or of what went wrong.
    pub response: Option<String>,
    pub retry_after: Option<Duration>,
    /// Whether the answer came from inside `allow_networks`.
    pub internal: bool,
}

impl Verdict {
    /// A failure with no answer from a receiver.
    pub fn failed(failure: Failure, mut reason: Option<String>) -> Self {
        if let Some(reason) = &mut reason {
            reason.truncate(reason.floor_char_boundary(RESPONSE_BYTES));
        }
        Self::Failed(Refusal { failure, response: reason, retry_after: None, internal: false })
    }
}
