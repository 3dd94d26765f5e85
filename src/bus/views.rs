//! Subscriptions as callers see them: with their health, and without their secrets.

use serde::{Deserialize, Serialize};

use crate::engine::Subscriber;
use crate::model::{
    Mode, Pattern, Stats, Status, Subscription, SubscriptionId, Target, Timestamp, WebhookBody,
};
use crate::policy::{CircuitPolicy, CircuitState, RateLimit, RetryPolicy};
use crate::signing::{Algorithm, Format, Secret, public_key};

/// A subscription.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "server", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct SubscriptionInfo {
    /// Its id.
    pub subscription_id: SubscriptionId,
    /// The patterns that pick its events.
    pub types: Vec<Pattern>,
    /// Whether it takes and sends events.
    pub status: Status,
    /// When it was created.
    pub created_at: Timestamp,
    /// When it was deleted.
    pub deleted_at: Option<Timestamp>,
    /// How its events reach their consumer.
    pub delivery: DeliveryInfo,
    /// Its retry schedule.
    pub retry: RetryPolicy,
    /// How fast attempts may start.
    pub rate_limit: Option<RateLimit>,
    /// The most attempts under way at once.
    pub max_in_flight: u32,
    /// When its circuit opens.
    pub circuit: Option<CircuitPolicy>,
    /// Whether the events with one ordering key go one at a time.
    pub ordered: bool,
    /// The CEL expression that its events must pass.
    pub filter: Option<String>,
    /// Free text.
    pub description: Option<String>,
    /// How it is doing.
    pub health: Health,
    /// A webhook's HMAC secret, only in the answer that creates it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub signing_secret: Option<Secret>,
    /// A webhook's newest Ed25519 public key.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub public_key: Option<String>,
}

/// How a subscription's events reach their consumer. Fields that its mode lacks are left out.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "server", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct DeliveryInfo {
    /// The mode.
    pub mode: Mode,
    /// A webhook's URL, whose path and query may hold a token.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub url: Option<Secret>,
    /// `managed` for a webhook: the engine keeps its secret.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub secret_ref: Option<String>,
    /// A webhook's format.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub format: Option<Format>,
    /// What a webhook's body holds.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub body: Option<WebhookBody>,
    /// How a webhook is signed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub signature: Option<Algorithm>,
    /// The names of a webhook's extra headers.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub header_names: Option<Vec<String>>,
    /// The deadline of a webhook's or a handler's attempt.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub timeout_ms: Option<u64>,
    /// A handler's name.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
}

/// How a subscription is doing.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "server", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct Health {
    /// Whether attempts are going out.
    pub circuit: CircuitState,
    /// Deliveries that are waiting, scheduled or in flight.
    pub pending: u64,
    /// Dead letters.
    pub dead: u64,
    /// Deliveries confirmed so far.
    pub delivered: u64,
    /// Attempts that have failed so far.
    pub failed_attempts: u64,
    /// How long ago the oldest pending delivery first fell due.
    pub oldest_pending_ms: u64,
    /// Events that the filter has failed on since the engine started.
    pub filter_errors: u64,
}

impl SubscriptionInfo {
    pub(super) fn new(subscriber: &Subscriber, tally: Stats) -> Self {
        let config = subscriber.config();
        Self {
            subscription_id: config.id,
            types: config.types.clone(),
            status: config.status(),
            created_at: config.created_at,
            deleted_at: config.deleted_at,
            delivery: DeliveryInfo::new(&config),
            retry: config.retry,
            rate_limit: config.rate_limit,
            max_in_flight: config.max_in_flight,
            circuit: config.circuit,
            ordered: config.ordered,
            filter: config.filter.clone(),
            description: config.description.clone(),
            health: Health {
                circuit: subscriber.circuit(),
                pending: tally.pending,
                dead: tally.dead,
                delivered: tally.delivered,
                failed_attempts: tally.failed_attempts,
                oldest_pending_ms: tally.oldest_pending_ms,
                filter_errors: subscriber.filter_errors(),
            },
            signing_secret: None,
            public_key: match &config.target {
                Target::Webhook(webhook) => {
                    webhook.keys.first().and_then(|key| public_key(&key.secret))
                }
                _ => None,
            },
        }
    }
}

impl DeliveryInfo {
    fn new(config: &Subscription) -> Self {
        let (webhook, name, timeout_ms) = match &config.target {
            Target::Webhook(webhook) => (Some(webhook), None, Some(webhook.timeout_ms)),
            Target::Handler { name, timeout_ms } => (None, Some(name.clone()), Some(*timeout_ms)),
            Target::Pull | Target::Stream => (None, None, None),
        };
        Self {
            mode: config.mode(),
            url: webhook.map(|it| it.url.clone()),
            secret_ref: webhook.map(|_| "managed".into()),
            format: webhook.map(|it| it.format),
            body: webhook.map(|it| it.body),
            signature: webhook.map(|it| it.algorithm),
            header_names: webhook.map(|it| it.headers.keys().cloned().collect()),
            timeout_ms,
            name,
        }
    }
}
