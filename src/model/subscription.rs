//! Subscriptions, as they are stored.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{Pattern, SubscriptionId, Timestamp};
use crate::policy::{CircuitPolicy, RateLimit, RetryPolicy};
use crate::signing::{Algorithm, Format, Secret};

/// How a subscription's events reach their consumer.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "server", derive(utoipa::ToSchema))]
#[serde(rename_all = "snake_case")]
pub enum Mode {
    /// As signed HTTP requests.
    Webhook,
    /// The consumer asks for them.
    Pull,
    /// As Server-Sent Events.
    Stream,
    /// To a function in this process.
    Handler,
}

impl Mode {
    /// Whether the engine starts each attempt, which then has a timeout and a circuit.
    pub(crate) fn is_pushed(self) -> bool {
        matches!(self, Self::Webhook | Self::Handler)
    }
}

/// Whether a subscription takes and sends events.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "server", derive(utoipa::ToSchema))]
#[serde(rename_all = "snake_case")]
pub enum Status {
    /// It does both.
    Active,
    /// Events queue up, and none is sent.
    Paused,
    /// It does neither, and can be restored.
    Deleted,
}

/// What a webhook's body holds.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "server", derive(utoipa::ToSchema))]
#[serde(rename_all = "snake_case")]
pub enum WebhookBody {
    /// The event's data, inside the object that the format prescribes.
    #[default]
    Wrapped,
    /// The event's data alone, as Svix sends a message's payload.
    Data,
}

/// A validated subscription, secrets included.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Subscription {
    pub id: SubscriptionId,
    #[serde(deserialize_with = "without_spare_room")]
    pub types: Vec<Pattern>,
    pub target: Target,
    pub retry: RetryPolicy,
    pub rate_limit: Option<RateLimit>,
    pub max_in_flight: u32,
    pub circuit: Option<CircuitPolicy>,
    pub ordered: bool,
    /// CEL source that is known to compile.
    pub filter: Option<String>,
    pub description: Option<String>,
    pub created_at: Timestamp,
    pub paused: bool,
    pub deleted_at: Option<Timestamp>,
    /// Raised by each change that closes the circuit: a resume, or a new URL.
    pub circuit_resets: u32,
    /// Whether the circuit was open when it was last announced. A new actor takes it up from there.
    #[serde(default)]
    pub circuit_open: bool,
}

impl Subscription {
    pub fn status(&self) -> Status {
        match self {
            Self { deleted_at: Some(_), .. } => Status::Deleted,
            Self { paused: true, .. } => Status::Paused,
            _ => Status::Active,
        }
    }

    pub fn mode(&self) -> Mode {
        self.target.mode()
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Target {
    Webhook(Webhook),
    Pull,
    Stream,
    Handler { name: String, timeout_ms: u64 },
}

impl Target {
    pub fn mode(&self) -> Mode {
        match self {
            Self::Webhook(_) => Mode::Webhook,
            Self::Pull => Mode::Pull,
            Self::Stream => Mode::Stream,
            Self::Handler { .. } => Mode::Handler,
        }
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Webhook {
    /// A URL's path and query often hold a token.
    pub url: Secret,
    pub format: Format,
    #[serde(default)]
    pub body: WebhookBody,
    pub algorithm: Algorithm,
    /// Newest first.
    #[serde(deserialize_with = "without_spare_room")]
    pub keys: Vec<SigningKey>,
    /// By lower-case name.
    pub headers: BTreeMap<String, Secret>,
    pub timeout_ms: u64,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct SigningKey {
    /// `whsec_…` or an imported text for HMAC; `whsk_…` for Ed25519.
    pub secret: Secret,
    /// Set once a rotation has replaced it.
    pub valid_until: Option<Timestamp>,
}

/// Every subscription stays in memory, and a list of one would have room for four.
fn without_spare_room<'de, D: serde::Deserializer<'de>, T: Deserialize<'de>>(
    deserializer: D,
) -> Result<Vec<T>, D::Error> {
    Box::<[T]>::deserialize(deserializer).map(Vec::from)
}
