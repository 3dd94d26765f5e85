//! What a store that several nodes share adds to [`Store`](super::Store).

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use serde::{Deserialize, Serialize};
use tokio::sync::oneshot;

use super::{Change, Routed};
use crate::error::Result;
use crate::model::{
    Attempt, Event, Published, Receipt, SubscriptionId, WorkspaceInfo, WorkspaceNo,
};
use crate::policy::CircuitState;

/// This node's dealings with the others. Its futures run under any executor.
#[async_trait]
pub(crate) trait Cluster: Send + Sync {
    /// Gives the watcher every change made so far, on any node, and wakes the queues that have
    /// more. Concurrent callers share one look at the database.
    async fn refresh(&self) -> Result<Revision>;

    /// Waits for the sole right to change a workspace or, with `None`, to create one. By then the
    /// watcher has been given every earlier change.
    async fn take_turn(&self, workspace: Option<WorkspaceNo>) -> Result<Box<dyn Turn>>;

    /// Publishes events that were routed by the catalog as of `revision`, or a later one.
    async fn publish_as_of(
        &self,
        revision: Revision,
        workspace: &Arc<WorkspaceInfo>,
        events: Vec<Routed>,
    ) -> Result<Publication>;

    /// Whether this node is the one to do it.
    fn owns(&self, duty: Duty) -> bool;

    /// Makes this node a candidate to own a handler subscription, ahead of nodes without its function.
    fn offer_handler(&self, subscription: SubscriptionId);

    /// Has the subscription's owner serve a call. `Overloaded` while it has none.
    async fn call(&self, subscription: SubscriptionId, call: Call) -> Result<Reply>;

    /// Stores what this node knows of subscriptions' health, and returns what the others know.
    async fn trade_health(&self, own: Vec<HealthNote>) -> Result<Vec<HealthNote>>;

    /// Waits for the next thing that the engine must act on.
    async fn news(&self) -> News;

    /// Takes on nothing more, and hands over each shard as soon as its queues have been dropped.
    fn leave(&self);
}

/// The right that [`Cluster::take_turn`] gives. Dropping it gives it up.
#[async_trait]
pub(crate) trait Turn: Send + Sync {
    /// As [`Store::change`](super::Store::change), unless the turn has been lost meanwhile.
    async fn change(self: Box<Self>, change: Change) -> Result<()>;
}

/// Counts the changes to documents, across the cluster.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Revision(pub i64);

pub(crate) enum Publication {
    Stored(Vec<Published>),
    /// The workspace's subscriptions have changed since. Nothing was stored.
    Stale(Vec<Routed>),
}

/// Work that one node does at a time.
#[derive(Debug, Clone, Copy)]
pub(crate) enum Duty {
    /// Its actor, its jobs and its housekeeping.
    Subscription(SubscriptionId),
    /// The housekeeping of its keys.
    Workspace(WorkspaceNo),
}

pub(crate) enum News {
    /// The watcher has been given every change up to this.
    Revised(Revision),
    /// The node owns subscriptions that it did not.
    Gained,
    /// Another node's [`Cluster::call`].
    Called(Caller),
}

pub(crate) struct Caller {
    pub workspace: Arc<WorkspaceInfo>,
    pub subscription: SubscriptionId,
    pub call: Call,
    pub reply: oneshot::Sender<Result<Reply>>,
}

/// A request that only a subscription's actor can serve.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) enum Call {
    Pull { max: usize, wait: Duration, lease: Duration },
    Answer(Vec<Receipt>, Response),
    Test,
}

/// What a consumer says of its leases.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub(crate) enum Response {
    Ack,
    Nack,
    /// It had left before they reached it.
    Unseen,
}

pub(crate) enum Reply {
    /// Each with the number of its attempt.
    Leased(Vec<(Receipt, u32, Event)>),
    /// How many of the leases were open.
    Ended(usize),
    Tested(Attempt),
}

/// What one node knows of a subscription's health, where that is not the default.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct HealthNote {
    pub subscription: SubscriptionId,
    pub circuit: CircuitState,
    /// The subscription's `circuit_resets` at the time, so that a later reset voids `circuit`.
    pub circuit_resets: u32,
    pub filter_errors: u64,
}
