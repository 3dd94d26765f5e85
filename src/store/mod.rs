//! Where everything is kept. The engine sees only the [`Store`] and [`Queue`] traits.

pub(crate) mod backup;
mod cipher;
#[cfg_attr(not(feature = "postgres"), expect(dead_code, reason = "only PostgreSQL is shared"))]
mod cluster;
mod document;
mod embedded;
mod naming;
#[cfg(feature = "postgres")]
mod postgres;
mod queue;
mod rotation;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use async_trait::async_trait;

pub(crate) use self::cluster::{
    Call, Caller, Cluster, Duty, HealthNote, News, Publication, Reply, Response, Revision, Turn,
};
pub(crate) use self::document::{Change, Document, DocumentId};
pub(crate) use self::queue::{
    Delivery, Fate, Outcome, Pick, Queue, Signal, Taken, Tenure, Ticket, Want,
};
pub(crate) use self::rotation::rotate_master_key;
use crate::error::Result;
use crate::metrics::Metrics;
use crate::model::{
    Attempt, DeadLetter, DeliveryId, DeliveryStatus, Draft, Event, EventId, Page, Paging, Pattern,
    Period, Published, Stats, SubscriptionId, Timestamp, WorkspaceInfo, WorkspaceNo,
};
use crate::policy::{Clock, Moment};
use crate::settings::Settings;

/// Opens the store that the settings name. Its background work runs on the calling runtime.
pub(crate) async fn open(settings: &Settings, metrics: Arc<Metrics>) -> Result<Arc<dyn Store>> {
    match &settings.database_url {
        None => Ok(Arc::new(embedded::Embedded::open(settings, metrics)?)),
        #[cfg(feature = "postgres")]
        Some(url) => Ok(Arc::new(postgres::Postgres::open(url.expose(), settings, metrics).await?)),
        #[cfg(not(feature = "postgres"))]
        Some(_) => Err(without_postgres()),
    }
}

#[cfg(not(feature = "postgres"))]
fn without_postgres() -> crate::Error {
    crate::Error::Startup("database_url: this build leaves out the postgres feature".into())
}

/// How long an idempotency key holds.
const IDEMPOTENCY_WINDOW: std::time::Duration = std::time::Duration::from_secs(86_400);

/// A page ends early once its events weigh this much.
pub(crate) const PAGE_BYTES: usize = 8 << 20;

/// Durable storage for one installation.
///
/// A write that returns `Ok` would survive a power cut, and the next call sees it. Dropping a
/// write's future leaves it done or undone, never half done. Ids of another workspace are not found.
#[async_trait]
pub(crate) trait Store: Send + Sync {
    /// The clock that stored due times are read by.
    fn clock(&self) -> Clock;

    /// The way to the other nodes, if there can be any.
    fn cluster(&self) -> Option<Arc<dyn Cluster>> {
        None
    }

    /// Fails while a publish would.
    fn health(&self) -> Result<()>;

    /// Gives `watcher` every stored document, each workspace before its contents, and from then
    /// on each change, before the call that made it returns.
    async fn watch(&self, watcher: Watcher) -> Result<()>;

    /// Makes a number, and an encryption key, for a workspace that is about to be put.
    async fn reserve_workspace(&self) -> Result<WorkspaceNo>;

    /// Removing a workspace or a subscription also erases all that belongs to it.
    async fn change(&self, change: Change) -> Result<()>;

    /// Stores all of the events and their deliveries, or none.
    async fn publish(
        &self,
        workspace: &Arc<WorkspaceInfo>,
        events: Vec<Routed>,
    ) -> Result<Vec<Published>>;

    /// Opens a subscription's pending deliveries to its actor. What an earlier queue of the same
    /// subscription had taken and not settled can be taken again.
    fn queue(
        &self,
        workspace: &Arc<WorkspaceInfo>,
        subscription: SubscriptionId,
        signal: Arc<Signal>,
    ) -> Arc<dyn Queue>;

    /// Waits until every outcome given to a queue so far is durable.
    async fn flush(&self) -> Result<()>;

    async fn event(&self, workspace: &Arc<WorkspaceInfo>, id: EventId) -> Result<Option<Event>>;

    /// A page does bounded work, however rare the matches.
    async fn events(
        &self,
        workspace: &Arc<WorkspaceInfo>,
        search: Search,
        paging: Paging,
    ) -> Result<Page<Event>>;

    /// Newest first.
    async fn attempts(
        &self,
        workspace: WorkspaceNo,
        of: AttemptsOf,
        paging: Paging,
    ) -> Result<Page<Attempt>>;

    async fn delivery(
        &self,
        workspace: WorkspaceNo,
        id: DeliveryId,
    ) -> Result<Option<DeliveryStatus>>;

    /// Next first; those behind a busy ordering key come last.
    async fn pending(
        &self,
        subscription: SubscriptionId,
        paging: Paging,
    ) -> Result<Page<DeliveryStatus>>;

    /// The dead letters of these subscriptions together, newest first.
    async fn dead(
        &self,
        workspace: &Arc<WorkspaceInfo>,
        subscriptions: Vec<SubscriptionId>,
        paging: Paging,
    ) -> Result<Page<DeadLetter>>;

    /// Replays or discards deliveries, and returns how many. A pending one is left as it is.
    async fn repair(
        &self,
        workspace: WorkspaceNo,
        subscription: SubscriptionId,
        repair: Repair,
    ) -> Result<u64>;

    /// Makes dead letters of deliveries that wait behind their ordering key and were due before
    /// `due_by`. A key whose first delivery is as late is passed over: its deliveries expire in
    /// turn, which keeps their order for a replay. The page leaves out the engine's own events.
    async fn expire_parked(
        &self,
        subscription: SubscriptionId,
        due_by: Moment,
        paging: Paging,
    ) -> Result<Page<EventId>>;

    /// The sum of each workspace's `published`, `delivered` and `failed_attempts`.
    async fn totals(&self, workspaces: Vec<WorkspaceNo>) -> Result<Stats>;

    /// Each subscription's counts, in order: all but `published` and `open_circuits`.
    async fn tallies(&self, subscriptions: Vec<SubscriptionId>) -> Result<Vec<Stats>>;

    /// Writes all that it held at one moment, and then finishes `out`. Other calls go on meanwhile.
    async fn export(&self, out: backup::Export) -> Result<()>;

    /// Stores the outcomes that it still holds, and lets go of its threads and files.
    async fn close(&self) -> Result<()>;
}

pub(crate) type Watcher = Box<dyn Fn(Vec<Change>) + Send + Sync>;

/// An event, and the subscriptions that it goes to.
pub(crate) struct Routed {
    pub draft: Draft,
    pub recipients: Vec<SubscriptionId>,
}

/// When a draft that is published at `time`, which is `now`, falls due, if that is later.
fn delayed_until(draft: &Draft, time: Timestamp, now: Moment) -> Option<Moment> {
    let at = draft.deliver_at.filter(|at| *at > time)?;
    // Both clocks are rounded down, and a delayed event must not come early.
    Some(Moment(now.0 + (at.unix_ms() - time.unix_ms()) + 1))
}

/// Which events of the history to list.
#[derive(Debug, Clone, Default)]
pub(crate) struct Search {
    /// Empty for every type.
    pub types: Vec<Pattern>,
    pub period: Period,
    pub direction: Direction,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum Direction {
    #[default]
    NewestFirst,
    OldestFirst,
}

#[derive(Debug, Clone, Copy)]
pub(crate) enum AttemptsOf {
    Event(EventId),
    Subscription(SubscriptionId),
    FailuresOf(SubscriptionId),
}

#[derive(Debug, Clone)]
pub(crate) enum Repair {
    ReplayDead(Letters),
    DiscardDead(Letters),
    /// Queues these events again, whether they were delivered, died, or never went here.
    Resend(Vec<EventId>),
}

/// Some of a subscription's dead letters.
#[derive(Debug, Clone, Copy)]
pub(crate) enum Letters {
    Of(EventId),
    /// The oldest that died in the period, up to a limit.
    DiedIn(Period, usize),
}
