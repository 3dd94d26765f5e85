//! The one error type of the crate.

use std::time::Duration;

/// A result whose error is hookloft's [`Error`].
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a call failed. Messages never hold a key, a secret or a payload.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The text is not JSON, or does not have the shape that was asked for.
    #[error("{0}")]
    InvalidJson(String),
    /// A value breaks a rule. Nothing was changed.
    #[error("{field}: {message}")]
    Invalid {
        /// The value's path, such as `delivery.url`.
        field: String,
        /// The rule that it breaks.
        message: String,
    },
    /// A URL points somewhere that deliveries may not go.
    #[error("{field}: {message}")]
    DestinationBlocked {
        /// The URL's path in the request.
        field: String,
        /// The rule that refuses it.
        message: String,
    },
    /// A value is larger than its limit.
    #[error("{field}: {message}")]
    TooLarge {
        /// The value's path.
        field: String,
        /// The limit.
        message: String,
    },
    /// The key is missing, unknown, expired or revoked.
    #[error("the key is missing, unknown or revoked")]
    Unauthorized,
    /// The key lacks a permission.
    #[error("{0}")]
    Forbidden(String),
    /// There is no such thing in this workspace.
    #[error("no such {0}")]
    NotFound(&'static str),
    /// The name is taken.
    #[error("{0}")]
    AlreadyExists(String),
    /// A count is at its limit.
    #[error("{0}")]
    LimitReached(String),
    /// The idempotency key was already used for an event with another type or other data.
    #[error("this idempotency key was already used with another type or other data")]
    IdempotencyConflict {
        /// The event's place in its batch.
        index: usize,
    },
    /// The call does not fit the subscription's delivery mode.
    #[error("{0}")]
    WrongDeliveryMode(String),
    /// The call goes beyond `max_publish_rate`, or a test beyond its subscription's rate limit.
    #[error("{message}")]
    RateLimited {
        /// The limit.
        message: String,
        /// How long until the call would fit.
        retry_after: Duration,
    },
    /// Too much work is waiting. Nothing was changed; try again shortly.
    #[error("too much work is waiting; try again shortly")]
    Overloaded,
    /// The store cannot be used right now. A write may or may not have been kept.
    #[error("storage is unavailable: {0}")]
    StorageUnavailable(String),
    /// The engine has been shut down.
    #[error("the engine is shutting down")]
    ShutDown,
    /// The engine could not start: a bad setting, a wrong master key, a folder in use.
    #[error("{0}")]
    Startup(String),
}

impl Error {
    /// The code that the HTTP API gives this error.
    pub fn code(&self) -> &'static str {
        match self {
            Self::InvalidJson(_) => "invalid_json",
            Self::Invalid { .. } => "validation_failed",
            Self::DestinationBlocked { .. } => "url_destination_blocked",
            Self::TooLarge { .. } => "payload_too_large",
            Self::Unauthorized => "unauthorized",
            Self::Forbidden(_) => "forbidden",
            Self::NotFound(_) => "not_found",
            Self::AlreadyExists(_) => "already_exists",
            Self::LimitReached(_) => "limit_reached",
            Self::IdempotencyConflict { .. } => "idempotency_conflict",
            Self::WrongDeliveryMode(_) => "wrong_delivery_mode",
            Self::RateLimited { .. } => "rate_limited",
            Self::Overloaded | Self::ShutDown => "overloaded",
            Self::StorageUnavailable(_) | Self::Startup(_) => "storage_unavailable",
        }
    }

    /// The path of the value at fault, where one is.
    pub fn field(&self) -> Option<&str> {
        match self {
            Self::Invalid { field, .. }
            | Self::DestinationBlocked { field, .. }
            | Self::TooLarge { field, .. } => Some(field),
            _ => None,
        }
    }

    /// Whether the same call may succeed later.
    pub fn is_temporary(&self) -> bool {
        matches!(self, Self::RateLimited { .. } | Self::Overloaded | Self::StorageUnavailable(_))
    }

    pub(crate) fn invalid(field: impl Into<String>, message: impl ToString) -> Self {
        Self::Invalid { field: field.into(), message: message.to_string() }
    }

    pub(crate) fn too_large(field: &str, most_bytes: usize) -> Self {
        Self::TooLarge {
            field: field.into(),
            message: format!("must be at most {most_bytes} bytes"),
        }
    }

    /// Changes the path of the value at fault.
    pub(crate) fn relocate(mut self, path: impl FnOnce(&str) -> String) -> Self {
        if let Self::Invalid { field, .. }
        | Self::DestinationBlocked { field, .. }
        | Self::TooLarge { field, .. } = &mut self
        {
            *field = path(field);
        }
        self
    }

    pub(crate) fn storage(cause: impl ToString) -> Self {
        Self::StorageUnavailable(cause.to_string())
    }
}
