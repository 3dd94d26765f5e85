//! Attempts, and the ways in which they fail.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use super::{DeliveryId, EventId, ParseError, SubscriptionId, Timestamp, serde_as_text};

/// Why an attempt failed, or why a delivery died.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Failure {
    /// The receiver answered with this status, which is not 2xx.
    Status(u16),
    /// No answer came before the deadline.
    Timeout,
    /// The name, the connection or TLS failed.
    Network,
    /// No address of the receiver is allowed.
    DestinationBlocked,
    /// The signing secret could not be used.
    SecretMissing,
    /// The consumer gave the event back.
    Nacked,
    /// The consumer did not answer in time.
    LeaseExpired,
    /// The handler returned an error, panicked or ran out of time.
    Handler,
    /// The delivery was due for longer than `pending_ttl`.
    Expired,
}

/// A failure's place here, from 1, is its stored code: add only at the end.
const NAMED: [(Failure, &str); 8] = [
    (Failure::Timeout, "webhook_timeout"),
    (Failure::Network, "webhook_network"),
    (Failure::DestinationBlocked, "url_destination_blocked"),
    (Failure::SecretMissing, "secret_missing"),
    (Failure::Nacked, "nacked"),
    (Failure::LeaseExpired, "lease_expired"),
    (Failure::Handler, "handler_error"),
    (Failure::Expired, "expired"),
];
const STATUS_PREFIX: &str = "webhook_status_";

impl Failure {
    /// Whether it shows an unwell endpoint, rather than an event that was not wanted.
    pub(crate) fn is_unwell(self) -> bool {
        matches!(
            self,
            Self::Status(408 | 429 | 500..) | Self::Timeout | Self::Network | Self::Handler
        )
    }

    /// The number that stores keep for it: the HTTP status, or one below 100. Never 0.
    pub(crate) fn code(self) -> u16 {
        match self {
            Self::Status(status) => status,
            _ => NAMED.iter().take_while(|(failure, _)| *failure != self).count() as u16 + 1,
        }
    }

    pub(crate) fn from_code(code: u16) -> Option<Self> {
        let named = NAMED.get(usize::from(code.checked_sub(1)?));
        Some(named.map_or(Self::Status(code), |(failure, _)| *failure))
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match NAMED.iter().find(|(failure, _)| failure == self) {
            Some((_, name)) => f.write_str(name),
            None => write!(f, "{STATUS_PREFIX}{}", self.code()),
        }
    }
}

impl FromStr for Failure {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        let named = NAMED.iter().find(|(_, name)| *name == text).map(|(failure, _)| *failure);
        named
            .or_else(|| text.strip_prefix(STATUS_PREFIX)?.parse().ok().map(Self::Status))
            .ok_or(ParseError("expected a failure's name, such as webhook_timeout"))
    }
}

serde_as_text!(Failure);

/// One try at a delivery.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "server", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct Attempt {
    /// The event that was sent.
    pub event_id: EventId,
    /// The subscription that it was sent to.
    pub subscription_id: SubscriptionId,
    /// The delivery that this attempt belongs to.
    pub delivery_id: DeliveryId,
    /// Counts from 1, and again from 1 after a replay.
    pub attempt: u32,
    /// When it started.
    pub at: Timestamp,
    /// How long it took.
    pub duration_ms: u32,
    /// The HTTP status, if the receiver answered.
    pub status: Option<u16>,
    /// `None` on success.
    pub error: Option<Failure>,
    /// The first 1 KiB of a failed answer, or what went wrong if there was none.
    pub response: Option<String>,
    /// Whether `response` came from inside `allow_networks`, so that only the admin may see it.
    #[serde(skip)]
    pub(crate) internal: bool,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn failures_survive_their_code_and_their_name() {
        for failure in NAMED.map(|(failure, _)| failure).into_iter().chain([Failure::Status(302)]) {
            assert_eq!(Failure::from_code(failure.code()), Some(failure));
            assert_eq!(failure.to_string().parse(), Ok(failure));
        }
        assert_eq!(Failure::from_code(0), None);
    }
}
