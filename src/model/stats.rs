//! Counts of what has happened and what is waiting.

use serde::{Deserialize, Serialize};

/// The counts of a subscription, a workspace, or several workspaces together.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "server", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct Stats {
    /// Events published so far, not counting duplicates or the engine's own.
    pub published: u64,
    /// Deliveries confirmed so far.
    pub delivered: u64,
    /// Attempts that have failed so far.
    pub failed_attempts: u64,
    /// Deliveries that are waiting, scheduled or in flight.
    pub pending: u64,
    /// Dead letters.
    pub dead: u64,
    /// Deliveries that died in the last hour.
    pub dlq_inflow: u64,
    /// Subscriptions whose circuit is not closed.
    pub open_circuits: u64,
    /// How long ago the oldest pending delivery first fell due.
    pub oldest_pending_ms: u64,
}

impl std::iter::Sum for Stats {
    fn sum<I: Iterator<Item = Self>>(parts: I) -> Self {
        parts.fold(Self::default(), |sum, part| Self {
            published: sum.published + part.published,
            delivered: sum.delivered + part.delivered,
            failed_attempts: sum.failed_attempts + part.failed_attempts,
            pending: sum.pending + part.pending,
            dead: sum.dead + part.dead,
            dlq_inflow: sum.dlq_inflow + part.dlq_inflow,
            open_circuits: sum.open_circuits + part.open_circuits,
            oldest_pending_ms: sum.oldest_pending_ms.max(part.oldest_pending_ms),
        })
    }
}
