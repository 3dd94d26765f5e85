//! Bulk work that runs in the background and survives a restart.

use serde::{Deserialize, Serialize};

use super::{Cursor, JobId, Period, SubscriptionId, Timestamp};

/// A bulk replay for one subscription. It is stored until it has finished.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Job {
    pub id: JobId,
    pub subscription: SubscriptionId,
    pub task: Task,
    /// It ends no later than `created_at`, so that the job never feeds on its own results.
    pub period: Period,
    pub created_at: Timestamp,
    /// Deliveries queued so far.
    pub replayed: u64,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Task {
    /// Replay the letters that died in the period.
    Dead,
    /// Send the period's matching events again, going on from the cursor.
    History(Option<Cursor>),
}
