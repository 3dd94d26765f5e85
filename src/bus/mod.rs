//! The public handle, and the one door to the engine: every rule, limit and permission is here.

mod access;
mod backup;
mod blocking;
mod builder;
#[cfg(feature = "server")]
mod causes;
mod consume;
mod dead;
mod handlers;
mod history;
#[cfg(feature = "server")]
mod journey;
mod keys;
pub mod limits;
mod options;
mod paging;
mod portal;
mod publish;
mod replays;
mod secrets;
#[cfg(feature = "server")]
mod sessions;
pub(crate) mod shapes;
mod subscriptions;
#[cfg(test)]
mod tests;
#[cfg(feature = "server")]
mod trends;
#[cfg(feature = "server")]
mod trouble;
mod validate;
mod views;
mod visit;
mod workspaces;

use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use arc_swap::ArcSwapOption;
use serde::Serialize;

pub use self::access::{Caller, Identity, Role, Workspace};
pub use self::blocking::{BlockingBus, block_on};
pub use self::builder::Builder;
pub use self::consume::{EventStream, PullOptions};
pub use self::handlers::HandlerError;
pub use self::keys::{CreatedKey, KeyInfo};
pub use self::options::SubscriptionOptions;
pub use self::portal::{PortalLink, PortalOptions, PortalSession};
pub use self::publish::NewEvent;
pub use self::replays::{Replay, ReplayKind};
pub use self::secrets::Rotation;
pub use self::views::{DeliveryInfo, Health, SubscriptionInfo};
pub use self::workspaces::NewWorkspace;
#[cfg(feature = "server")]
pub(crate) use self::{
    causes::{Cause, Causes},
    journey::{JOURNEY_ATTEMPTS, JOURNEY_SUBSCRIPTIONS, Journey, Leg, Miss, Summary},
    trends::{Sample, Trends},
    trouble::LastSurvey,
};
use crate::engine::{DEFAULT_WORKSPACE, Engine, Running};
use crate::error::{Error, Result};
use crate::metrics::Snapshot;
use crate::model::{Event, EventId, KeyHash, Published, SubscriptionId};

/// A running engine. Clones share it, and its futures run under any executor.
///
/// The calls here use the workspace `default`; [`Bus::workspace`] has them for any workspace,
/// with everything else that the HTTP API can do.
///
/// Dropping the last handle stops the engine at once and loses nothing. A handler that holds a
/// clone counts as a handle, so a program with one ends by calling [`Bus::shutdown`].
#[derive(Clone)]
pub struct Bus(Arc<Shared>);

struct Shared {
    running: Running,
    admin_key: ArcSwapOption<KeyHash>,
    /// The `source` of events that no workspace's key published.
    admin_source: Arc<str>,
    closed: Arc<AtomicBool>,
}

impl Bus {
    /// Opens the store in `data_dir`, creating it and its key file `<data_dir>.key` if need be.
    pub fn open(data_dir: impl Into<PathBuf>) -> impl Future<Output = Result<Self>> + Send {
        Self::builder().data_dir(data_dir).open()
    }

    /// Opens an empty bus whose files are removed when it is shut down or dropped.
    pub async fn temporary() -> Result<Self> {
        Self::builder().temporary().open().await
    }

    /// Starts on a bus with other settings than the defaults.
    pub fn builder() -> Builder {
        Builder::default()
    }

    /// A workspace, with every permission. If it does not exist, its calls are [`Error::NotFound`].
    pub fn workspace(&self, id: impl Into<String>) -> Workspace {
        self.admin().into_workspace(id.into())
    }

    /// Publishes `data` as JSON. When this returns, the event would survive a power cut.
    pub fn publish(
        &self,
        event_type: &str,
        data: impl Serialize,
    ) -> impl Future<Output = Result<EventId>> + Send {
        let event = NewEvent::new(event_type, data);
        async move { Ok(self.publish_event(event).await?.event_id) }
    }

    /// As [`Workspace::publish_event`].
    pub async fn publish_event(&self, event: NewEvent) -> Result<Published> {
        self.workspace(DEFAULT_WORKSPACE).publish_event(event).await
    }

    /// As [`Workspace::publish_batch`].
    pub async fn publish_batch(&self, events: Vec<NewEvent>) -> Result<Vec<Published>> {
        self.workspace(DEFAULT_WORKSPACE).publish_batch(events).await
    }

    /// As [`Workspace::on`].
    pub fn on<F, Fut>(
        &self,
        name: &str,
        patterns: impl IntoIterator<Item: AsRef<str>>,
        handler: F,
    ) -> impl Future<Output = Result<SubscriptionId>> + Send
    where
        F: Fn(Event) -> Fut + Send + 'static,
        Fut: Future<Output = Result<(), HandlerError>> + Send + 'static,
    {
        self.on_with(name, SubscriptionOptions::handler(patterns), handler)
    }

    /// As [`Workspace::on_with`].
    pub async fn on_with<F, Fut>(
        &self,
        name: &str,
        options: SubscriptionOptions,
        handler: F,
    ) -> Result<SubscriptionId>
    where
        F: Fn(Event) -> Fut + Send + 'static,
        Fut: Future<Output = Result<(), HandlerError>> + Send + 'static,
    {
        self.workspace(DEFAULT_WORKSPACE).on_with(name, options, handler).await
    }

    /// Fails while the bus should be sent no new work: its store cannot write, or it is stopping.
    pub fn readiness(&self) -> Result<()> {
        self.engine()?.readiness()
    }

    /// The engine's metrics, as OpenMetrics text.
    pub async fn metrics(&self) -> Result<String> {
        let engine = self.engine()?;
        let tenants = engine.catalog.all_tenants();
        // An outage is when storage_ready is needed most.
        let stats = engine.stats(&tenants).await.ok();
        let snapshot = Snapshot {
            stats,
            workspaces: tenants.len() as u64,
            subscriptions: tenants.iter().map(|it| it.contents().live_subscriptions as u64).sum(),
            storage_ready: stats.is_some() && engine.store.health().is_ok(),
        };
        Ok(engine.metrics.render(&snapshot))
    }

    /// Gives attempts under way `shutdown_grace` to end, and frees the folder.
    ///
    /// Handlers may still publish meanwhile. Afterwards, every call is [`Error::ShutDown`].
    /// From one of this bus's own handlers it only begins the stop, which waits for that handler.
    pub async fn shutdown(&self) -> Result<()> {
        self.0.running.shutdown().await
    }

    fn engine(&self) -> Result<&Arc<Engine>> {
        if self.0.closed.load(Ordering::Relaxed) {
            Err(Error::ShutDown)
        } else {
            Ok(&self.0.running.engine)
        }
    }
}

impl fmt::Debug for Bus {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let data_dir = &self.0.running.engine.settings.data_dir;
        f.debug_struct("Bus").field("data_dir", data_dir).finish_non_exhaustive()
    }
}
