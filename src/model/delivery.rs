//! What has become of a delivery.

use serde::{Deserialize, Serialize};

use super::{DeliveryId, Event, EventId, Failure, SubscriptionId, Timestamp};

/// Where a delivery stands.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "server", derive(utoipa::ToSchema))]
#[serde(rename_all = "snake_case")]
pub enum DeliveryState {
    /// Waiting, or in flight.
    Pending,
    /// Confirmed by its consumer.
    Delivered,
    /// Given up on, until it is replayed.
    Dead,
}

/// One event's delivery to one subscription.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "server", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct DeliveryStatus {
    /// The delivery's id.
    pub delivery_id: DeliveryId,
    /// The event.
    pub event_id: EventId,
    /// The subscription.
    pub subscription_id: SubscriptionId,
    /// Where it stands.
    pub state: DeliveryState,
    /// Attempts that have ended, since it was published or last replayed.
    pub attempts: u32,
    /// When it is, or was, due. `None` once it has ended, and while it waits behind its ordering key.
    pub next_attempt_at: Option<Timestamp>,
}

impl DeliveryStatus {
    pub(crate) fn new(
        id: DeliveryId,
        state: DeliveryState,
        attempts: u32,
        next_attempt_at: Option<Timestamp>,
    ) -> Self {
        Self {
            delivery_id: id,
            event_id: id.event,
            subscription_id: id.subscription,
            state,
            attempts,
            next_attempt_at,
        }
    }
}

/// A delivery that was given up on.
#[derive(Debug, Clone, Serialize)]
#[cfg_attr(feature = "server", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct DeadLetter {
    /// The event.
    pub event: Event,
    /// The subscription that did not get it.
    pub subscription_id: SubscriptionId,
    /// The delivery's id, to replay it by.
    pub delivery_id: DeliveryId,
    /// Attempts since it was published or last replayed.
    pub attempts: u32,
    /// When it died.
    pub dead_at: Timestamp,
    /// How often it has been replayed.
    pub replay_count: u32,
    /// Why it died.
    pub last_error: Failure,
}
